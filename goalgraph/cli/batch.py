"""Runs a batch, which is a file of goals or a goal with a file of inputs, and prints its results in order."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import click

from goalgraph.cli.display.batch import BarDisplay, CountDisplay, Tally
from goalgraph.cli.display.listeners import is_live, logs_json
from goalgraph.cli.display.output import echo_err, echo_json
from goalgraph.cli.display.progress import Display
from goalgraph.cli.inputs import context_of, with_context
from goalgraph.cli.process.exit import BAD_INPUT, FAILED, INTERRUPTED, SUCCEEDED, WAITING, exit_status
from goalgraph.cli.rows import Rows
from goalgraph.cli.runner import CommandRunner
from goalgraph.errors import InputError
from goalgraph.journal.batch_keys import BatchKeys, latest_batch
from goalgraph.plan.goal import Goal
from goalgraph.plan.loading import load_batch
from goalgraph.plan.reuse_settings import PlanReuse
from goalgraph.planner.reuse import missing_fields, needed_fields
from goalgraph.record import RunRecord, result_json
from goalgraph.record.shared_plan import MISFIT, is_misfit
from goalgraph.threads import in_thread
from goalgraph.views.formatting import one_line, printable
from goalgraph.views.terminal import headline

_MOST_UNPRINTED = 1000  # results that wait for a slow line above them
_MOST_UNPLANNED = 5  # rows in a row for which no plan could be made
_REFUSED = "refused"


@dataclass
class Batch:
    name: str  # of its file, for messages
    job: str  # the same whenever the command is given again
    goals: Iterator[tuple[int, Goal | InputError]]
    folder: Path
    rows: Rows | None = None


def goals_batch(path: str, fields: Mapping[str, Any]) -> Batch:
    """The batch in a file with a goal on each line. `fields` are laid over each goal's context."""

    def with_fields(goal: Goal | InputError) -> Goal | InputError:
        try:
            return goal if isinstance(goal, InputError) else with_context(goal, fields)
        except InputError as error:
            return error

    file = Path(path).expanduser()
    goals = ((line, with_fields(goal)) for line, goal in load_batch(file))
    return Batch(path, os.path.realpath(file), goals, file.absolute().parent)


def inputs_batch(goal: Goal, path: str, flags: Mapping[str, Any]) -> Batch:
    """The batch that runs the goal once for each row of a file."""

    def warn(text: str) -> None:
        if not logs_json(flags):
            echo_err(f"Warning: {text}")

    rows = Rows(path, context_of(goal), warn)
    place = rows.path and os.path.realpath(rows.path)
    job = json.dumps([goal.goal, goal.context, str(goal.workspace), None if rows.is_pipe else place])
    changes: dict[str, Any] = {}
    if not isinstance(goal.reuse_plan, PlanReuse) and goal.plan is None:
        changes["reuse_plan"] = PlanReuse(fields=rows.fields, optional=rows.optional) if rows.fields else True
    if place and Path(place).is_relative_to(goal.workspace):
        changes["survey_omits"] = [*goal.survey_omits, Path(place).relative_to(goal.workspace).as_posix()]
    goal = goal.model_copy(update=changes)
    needed = needed_fields({"steps": [step.to_spec() for step in goal.plan.steps]}) if goal.plan else []

    def goal_for(row: dict[str, Any] | InputError) -> Goal | InputError:
        if isinstance(row, InputError):
            return row
        given = with_context(goal, row)
        missing = missing_fields(needed, context_of(given))
        return InputError(missing) if missing else given

    return Batch(rows.name, job, ((line, goal_for(row)) for line, row in rows), goal.workspace, rows)


def run_batch(batch: Batch, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> NoReturn:
    runner = _BatchRunner(batch, keys, flags)
    raise click.exceptions.Exit(runner.run(runner.work))


class _BatchRunner(CommandRunner):
    def __init__(self, batch: Batch, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        super().__init__(flags, folder=batch.folder, show_steps=False, single_run=False)
        self._batch, self._keys = batch, dict(keys)
        if batch.rows and keys.get("reuse_plan"):  # it is on already, with what the rows have in common
            del self._keys["reuse_plan"]
        self._tally = Tally("row", batch.rows.total) if batch.rows else Tally("goal", None)
        self._unprinted: dict[int, dict[str, Any] | None] = {}  # None: that line still runs
        self._line_of: dict[str, int] = {}
        self._statuses: set[int] = set()
        self._printed, self._reading = asyncio.Event(), asyncio.Lock()
        self._has_begun = False  # whether any run has started
        self._unplanned = 0
        self._fault: InputError | None = None  # what ended the batch early
        if batch.rows:
            batch.rows.warn = self._warn

    def make_display(self) -> Display:
        if not self.prints_hints:
            return super().make_display()
        return (BarDisplay if is_live(self.flags) else CountDisplay)(self._tally)

    async def work(self) -> int:
        if self._keys["after"]:  # resolve it once, or `last` would name another run on each line
            self._keys["after"] = await in_thread(self.engine.store.resolve, self._keys["after"])
        with closing(await self._batch_keys()) as keys:
            try:
                await asyncio.gather(*(self._run_goals(keys) for _ in range(self.flags["jobs"])))
            finally:
                self._summarise()
        if self.interrupted:
            self.exit_soon(INTERRUPTED)
            return INTERRUPTED
        if self._fault:
            raise self._fault
        if len(self._statuses) <= 1:
            return next(iter(self._statuses), SUCCEEDED)
        return WAITING if self._statuses == {SUCCEEDED, WAITING} else FAILED

    async def _batch_keys(self) -> BatchKeys:
        job = self._batch.job
        name, was_cut_off = await in_thread(latest_batch, self.engine.store, job) or (None, False)
        if not self.flags["resume"]:
            if was_cut_off:
                self._warn("the last batch of this file did not end. This one begins anew; --resume goes on")
            return BatchKeys(job)
        if name is None:
            raise InputError(f"there is no batch of {self._batch.name} with this goal and context to resume")
        return BatchKeys(job, name)

    async def _run_goals(self, keys: BatchKeys) -> None:
        while entry := await self._next():
            line, goal = entry
            try:
                if isinstance(goal, InputError):
                    raise goal
                content = goal.context if self._batch.rows else goal.to_dict()
                await self._run(line, goal, keys.key_of(json.dumps(content, sort_keys=True)))
            except InputError as error:
                is_the_goals = error is not goal and not self._has_begun and "context" not in str(error)
                if self._batch.rows and is_the_goals:  # every row would fail alike
                    self._fault = error
                else:
                    self._refuse(line, error)

    async def _next(self) -> tuple[int, Goal | InputError] | None:
        """The next line, whose place among the results is then held. None when no more are to start."""
        goals, rows = self._batch.goals, self._batch.rows
        async with self._reading:
            while len(self._unprinted) >= max(_MOST_UNPRINTED, self.flags["jobs"]) and not self._fault:
                self._printed.clear()
                await self._printed.wait()
            if self.interrupted or self._fault or self._unplanned >= _MOST_UNPLANNED:
                return None
            try:
                entry = await in_thread(next, goals, None) if rows and rows.is_pipe else next(goals, None)
            except InputError as error:
                self._fault, entry = error, None
            if entry:
                self._unprinted[entry[0]] = None
            return entry

    async def _run(self, line: int, goal: Goal, key: str) -> None:
        store = self.engine.store
        run_id = await in_thread(store.run_for_key, key) if self.flags["resume"] else None
        if run_id is None:
            handle = await self.engine.start(goal, key=key, **self._keys)
        else:
            handle = await self.engine.attach(run_id)
            if _is_unfinished(handle.record):
                keys = {name: value for name, value in self._keys.items() if name not in ("role", "after")}
                handle = await self.engine.resume(run_id, goal=goal, **keys)
            elif handle.record.status != "running":
                self._has_begun = True
                self._report(line, handle.record, is_earlier=True)
                return
        self._has_begun = True
        self._line_of[handle.run_id] = line
        self.report(await self.follow(handle))

    def report(self, record: RunRecord) -> None:
        if (line := self._line_of.pop(record.run_id, None)) is not None:
            self._report(line, record, is_earlier=False)

    def _report(self, line: int, record: RunRecord, *, is_earlier: bool) -> None:
        if is_misfit(record):
            self._tally.add(record, _REFUSED, is_earlier=is_earlier)
            reason = MISFIT + record.stop_reason.partition(MISFIT)[2]
            self._print_error(line, InputError(reason), result_json(record))
            return
        self._tally.add(record, record.status, is_earlier=is_earlier)
        if self._batch.rows and self._unplanned < _MOST_UNPLANNED:
            self._unplanned = self._unplanned + 1 if _was_not_planned(record) else 0
        is_expected = record.status == "succeeded" and (self._batch.rows or is_earlier)
        if self.prints_hints and not is_expected:
            reason = "" if record.status == "succeeded" else f". {one_line(record.stop_reason, 300)}"
            self.display.show(f"Line {line}: {headline(record)}{reason}")
        self._print_in_order(line, result_json(record), exit_status(record))

    def _refuse(self, line: int, error: InputError) -> None:
        self._tally.statuses[_REFUSED] += 1
        self._print_error(line, error, {})

    def _print_error(self, line: int, error: InputError, document: dict[str, Any]) -> None:
        place = "" if f", line {line} " in error.message else f"{self._batch.name}, line {line}: "
        if self.prints_text:
            self.display.show(printable(f"error: {place}{error}"))
        self._print_in_order(
            line, {**document, "error": place + error.message, "faults": error.faults}, BAD_INPUT
        )

    def _print_in_order(self, line: int, document: dict[str, Any], status: int) -> None:
        self._statuses.add(status)
        self._unprinted[line] = document
        display = self.display if isinstance(self.display, CountDisplay) else None
        while self._unprinted:
            number, result = next(iter(self._unprinted.items()))
            if result is None:
                break
            with display.cleared() if display else nullcontext():
                echo_json({**result, "line": number}, one_line=True)
            del self._unprinted[number]
            self._printed.set()
        if display:
            display.advance()

    def _warn(self, text: str) -> None:
        if self.prints_text:
            self.display.show(printable(f"Warning: {text}"))

    def _summarise(self) -> None:
        self.display.close()
        gave_up = self._unplanned >= _MOST_UNPLANNED
        if gave_up:
            self._warn(
                f"the batch has stopped, since no plan could be made for {_MOST_UNPLANNED} rows in a row"
            )
        if self.prints_hints and self._tally.ended:
            echo_err(self._tally.summary())
            if gave_up or self.interrupted:
                echo_err("Next: the same command with --resume goes on with what is left")
            elif self._tally.statuses["waiting"]:
                echo_err("Next: goalgraph runs --status waiting")


def _was_not_planned(record: RunRecord) -> bool:
    return record.status == "failed" and not record.revisions and not is_misfit(record)


def _is_unfinished(record: RunRecord) -> bool:
    """Whether a resume of its batch goes on with this run. One that has failed at its work is left alone."""
    return record.status == "interrupted" or _was_not_planned(record)
