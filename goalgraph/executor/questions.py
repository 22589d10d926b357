"""Forwards a live run's questions to the caller's `on_question` callback."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from goalgraph import events as ev
from goalgraph.record.scope import Recorder

QuestionCallback = Callable[[ev.Asked], Awaitable[ev.Answered | None]]


class QuestionForwarder:
    def __init__(
        self, recorder: Recorder, callback: QuestionCallback | None, on_silence: Callable[[], None]
    ) -> None:
        self._recorder, self._callback, self._on_silence = recorder, callback, on_silence
        self.pending: dict[str, asyncio.Task[None]] = {}

    def offer(self, asked: ev.Asked) -> None:
        if self._callback is not None and asked.kind != "message" and asked.question not in self.pending:
            self.pending[asked.question] = asyncio.create_task(self._ask(self._callback, asked))

    def withdraw(self, question: str) -> None:
        if task := self.pending.pop(question, None):
            task.cancel()

    async def _ask(self, callback: QuestionCallback, asked: ev.Asked) -> None:
        answered = None
        try:
            answered = await callback(asked)
        except Exception as error:
            text = f"the question stays open, since its callback raised {type(error).__name__}: {error}"
            self._recorder.emit(ev.Noted(text=text, level="warning"))
        self.pending.pop(asked.question, None)
        if answered is None:
            self._on_silence()
        else:
            self._recorder.emit(answered)
