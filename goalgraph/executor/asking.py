"""Putting a live run's questions to a callback."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from goalgraph import events as ev
from goalgraph.record.log import RunLog

Asking = Callable[[ev.Asked], Awaitable[ev.Answered | None]]


class Asker:
    def __init__(self, log: RunLog, callback: Asking | None, on_silence: Callable[[], None]) -> None:
        self._log, self._callback, self._on_silence = log, callback, on_silence
        self.pending: dict[str, asyncio.Task[None]] = {}

    def offer(self, asked: ev.Asked) -> None:
        if self._callback is not None and asked.kind != "message" and asked.question not in self.pending:
            self.pending[asked.question] = asyncio.create_task(self._ask(self._callback, asked))

    def withdraw(self, question: str) -> None:
        if task := self.pending.pop(question, None):
            task.cancel()

    async def _ask(self, callback: Asking, asked: ev.Asked) -> None:
        answered = None
        try:
            answered = await callback(asked)
        except Exception as error:
            text = f"the question stays open, since its callback raised {type(error).__name__}: {error}"
            self._log.emit(ev.Noted(text=text, level="warning"))
        self.pending.pop(asked.question, None)
        if answered is None:
            self._on_silence()
        else:
            self._log.emit(answered)
