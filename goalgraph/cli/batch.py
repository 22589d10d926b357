"""A file of goals, run one after another or several at once, with the results in the file's order."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from goalgraph.cli.common import BAD_INPUT, FAILED, INTERRUPTED, SUCCEEDED, WAITING, echo_json
from goalgraph.cli.outcome import exit_status
from goalgraph.cli.session import Session, finish
from goalgraph.errors import InputError
from goalgraph.plan.goal import Goal
from goalgraph.plan.loading import load_batch
from goalgraph.record import RunRecord, result_json
from goalgraph.threads import in_thread
from goalgraph.views.phrases import safe
from goalgraph.views.terminal import headline


def run_batch(path: str, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> NoReturn:
    batch = _Batch(path, keys, flags)
    finish(batch.run(batch.work))


class _Batch(Session):
    def __init__(self, path: str, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        file = Path(path).expanduser()
        super().__init__(flags, folder=file.absolute().parent, shows_steps=False, single_run=False)
        self._path, self._keys = path, dict(keys)
        self._goals = load_batch(file)
        self._unprinted: dict[int, dict[str, Any] | None] = {}  # by line; None while it runs
        self._line_of: dict[str, int] = {}
        self._statuses: set[int] = set()

    async def work(self) -> int:
        if self._keys["after"]:  # `last` would otherwise move on with each line
            self._keys["after"] = await in_thread(self.engine.store.resolve, self._keys["after"])
        await asyncio.gather(*(self._take_goals() for _ in range(self.flags["jobs"])))
        if self.interrupted:
            self.leave_soon(INTERRUPTED)
            return INTERRUPTED
        if len(self._statuses) == 1:
            return self._statuses.pop()
        return WAITING if self._statuses == {SUCCEEDED, WAITING} else FAILED

    async def _take_goals(self) -> None:
        for line, goal in self._goals:
            if self.interrupted:
                return
            self._unprinted[line] = None
            try:
                await self._run(line, goal)
            except InputError as error:
                place = "" if error is goal else f"{self._path}, line {line}: "
                if self.talks:
                    self.display.show(safe(f"error: {place}{error}"))
                self._settle(line, {"error": place + error.message, "faults": error.faults}, BAD_INPUT)

    async def _run(self, line: int, goal: Goal | InputError) -> None:
        if isinstance(goal, InputError):
            raise goal
        handle = await self.engine.start(goal, **self._keys)
        self._line_of[handle.run_id] = line
        self.report(await self.follow(handle))

    def report(self, record: RunRecord) -> None:
        line = self._line_of.pop(record.run_id)
        if self.gives_hints:
            self.display.show(f"Line {line}: {headline(record)}")
        self._settle(line, result_json(record), exit_status(record))

    def _settle(self, line: int, document: dict[str, Any], status: int) -> None:
        self._statuses.add(status)
        self._unprinted[line] = document
        for number, result in list(self._unprinted.items()):
            if result is None:
                break
            echo_json({**result, "line": number}, one_line=True)
            del self._unprinted[number]
