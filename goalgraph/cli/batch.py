"""Runs a file of goals, one or several at a time, and prints the results in the file's order."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from goalgraph.cli.display.output import echo_json
from goalgraph.cli.process.exit import BAD_INPUT, FAILED, INTERRUPTED, SUCCEEDED, WAITING, exit_status
from goalgraph.cli.runner import CommandRunner
from goalgraph.errors import InputError
from goalgraph.plan.goal import Goal
from goalgraph.plan.loading import load_batch
from goalgraph.record import RunRecord, result_json
from goalgraph.threads import in_thread
from goalgraph.views.formatting import printable
from goalgraph.views.terminal import headline


def run_batch(path: str, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> NoReturn:
    batch = _BatchRunner(path, keys, flags)
    raise click.exceptions.Exit(batch.run(batch.work))


class _BatchRunner(CommandRunner):
    def __init__(self, path: str, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        file = Path(path).expanduser()
        super().__init__(flags, folder=file.absolute().parent, show_steps=False, single_run=False)
        self._path, self._keys = path, dict(keys)
        self._goals = load_batch(file)
        self._unprinted: dict[int, dict[str, Any] | None] = {}  # None: that line still runs
        self._line_of: dict[str, int] = {}
        self._statuses: set[int] = set()

    async def work(self) -> int:
        if self._keys["after"]:  # resolve it once, or `last` would name another run on each line
            self._keys["after"] = await in_thread(self.engine.store.resolve, self._keys["after"])
        await asyncio.gather(*(self._run_goals() for _ in range(self.flags["jobs"])))
        if self.interrupted:
            self.exit_soon(INTERRUPTED)
            return INTERRUPTED
        if len(self._statuses) == 1:
            return self._statuses.pop()
        return WAITING if self._statuses == {SUCCEEDED, WAITING} else FAILED

    async def _run_goals(self) -> None:
        for line, goal in self._goals:
            if self.interrupted:
                return
            self._unprinted[line] = None
            try:
                await self._run(line, goal)
            except InputError as error:
                place = "" if error is goal else f"{self._path}, line {line}: "
                if self.prints_text:
                    self.display.show(printable(f"error: {place}{error}"))
                self._print_in_order(
                    line, {"error": place + error.message, "faults": error.faults}, BAD_INPUT
                )

    async def _run(self, line: int, goal: Goal | InputError) -> None:
        if isinstance(goal, InputError):
            raise goal
        handle = await self.engine.start(goal, **self._keys)
        self._line_of[handle.run_id] = line
        self.report(await self.follow(handle))

    def report(self, record: RunRecord) -> None:
        line = self._line_of.pop(record.run_id)
        if self.prints_hints:
            self.display.show(f"Line {line}: {headline(record)}")
        self._print_in_order(line, result_json(record), exit_status(record))

    def _print_in_order(self, line: int, document: dict[str, Any], status: int) -> None:
        self._statuses.add(status)
        self._unprinted[line] = document
        for number, result in list(self._unprinted.items()):
            if result is None:
                break
            echo_json({**result, "line": number}, one_line=True)
            del self._unprinted[number]
