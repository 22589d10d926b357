"""Runs an evaluation for the command line: its progress, its report and the files that it writes."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from goalgraph.cli.display.output import echo, echo_json, json_text, report_error, write_output
from goalgraph.cli.inputs import goal_from
from goalgraph.cli.options import goal_keys
from goalgraph.cli.process.exit import FAILED, INTERRUPTED, SUCCEEDED
from goalgraph.cli.runner import CommandRunner
from goalgraph.errors import InputError, did_you_mean
from goalgraph.evals.cases import Case, read_cases
from goalgraph.evals.formats import junit_xml, report_text
from goalgraph.evals.report import Report, Trial, read_baseline
from goalgraph.evals.running import Evaluation
from goalgraph.runs.result import Result
from goalgraph.views.formatting import one_line

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal
    from goalgraph.record import RunRecord
    from goalgraph.runs.handle import RunHandle


def evaluate_and_exit(goal_argument: str, cases_file: str, flags: Mapping[str, Any]) -> NoReturn:
    goal = goal_from(goal_argument)
    cases = _chosen(read_cases(Path(cases_file).expanduser()), flags["names"])
    baseline = read_baseline(flags["baseline"])
    if flags["names"]:
        baseline = {case.name: baseline[case.name] for case in cases if case.name in baseline}
    for path in filter(None, (flags["junit"], flags["output"])):  # now, before the runs are paid for
        if Path(path) in (Path(cases_file).resolve(), goal.source and goal.source.resolve()):
            raise InputError(f"{path} is an input of this evaluation, so no report is written over it")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    runner = _EvaluationRunner(goal, cases, flags)
    files = [Path(name).expanduser().resolve() for name in (cases_file, flags["baseline"]) if name]
    files += [flags[name] for name in ("output", "junit", "record", "replay") if flags[name]]
    report = runner.run(lambda: runner.evaluate(baseline, files))
    if flags["junit"]:
        write_output(junit_xml(report, Path(cases_file).stem), flags["junit"])
    if flags["output"]:
        write_output(json_text(report.to_dict()), flags["output"])
    if flags["as_json"]:
        echo_json(report.to_dict())
    else:
        echo(report_text(report), styled=True)
    raise click.exceptions.Exit(SUCCEEDED if report.ok else FAILED)


def _chosen(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    def fits(case: Case, pattern: str) -> bool:
        return case.name == pattern or fnmatchcase(case.name, pattern)

    for pattern in patterns:
        if not any(fits(case, pattern) for case in cases):
            raise InputError(f"there is no case {pattern!r}{did_you_mean(pattern, [c.name for c in cases])}")
    return [case for case in cases if not patterns or any(fits(case, pattern) for pattern in patterns)]


class _EvaluationRunner(CommandRunner):
    def __init__(self, goal: Goal, cases: list[Case], flags: Mapping[str, Any]) -> None:
        super().__init__(
            {**flags, "no_input": True}, folder=goal.workspace, show_steps=False, single_run=False
        )
        self._goal, self._cases = goal, cases
        self._keys = goal_keys(flags) | {"role": flags["role"]}
        self._done, self._total = 0, len(cases) * flags["repeat"] * (1 + flags["plain"])

    async def evaluate(self, baseline: Mapping[str, bool], files: Sequence[Path]) -> Report:
        flags = self.flags
        evaluation = Evaluation(
            self.engine,
            self._goal,
            self._keys,
            repeat=flags["repeat"],
            jobs=flags["jobs"],
            judge_model=flags["judge_model"],
            backend=flags["backend"],
            follow=self._result,
            on_trial=self._show,
        )
        evaluation.hide(files)
        await evaluation.use_stand_ins(flags["stand_ins"] or (), self._cases)
        return await evaluation.report(
            self._cases, plain=flags["plain"], baseline=baseline, min_pass=flags["min_pass"]
        )

    async def _result(self, handle: RunHandle) -> Result:
        record = await self.follow(handle)
        if self.interrupted:  # a report of some of the cases would pass for one of all
            raise asyncio.CancelledError
        return Result(record)

    def _show(self, case: Case, trial: Trial, is_plain: bool) -> None:
        self._done += 1
        if self.prints_hints:
            name = one_line(case.name, 60) + " as a plain agent" * is_plain
            self.display.show(
                f"[{self._done}/{self._total}] {name}: {'passed' if trial.passed else 'failed'}"
            )

    def report(self, record: RunRecord) -> None:
        """The watchdog calls this for each run when a tool has blocked the loop, and then exits."""
        if self._status is None:
            message = f"the evaluation was cut short in run {record.run_id}: {record.stop_reason}"
            self._status = report_error(
                message, self.flags["as_json"], INTERRUPTED if self.interrupted else FAILED
            )
