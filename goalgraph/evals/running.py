"""Runs the cases of an evaluation on an engine, and scores each run."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goalgraph.engine import Engine, split_options
from goalgraph.errors import InputError
from goalgraph.evals import scoring
from goalgraph.evals.cases import Case, Cases, read_cases
from goalgraph.evals.judge import judge_goal, objection
from goalgraph.evals.plain import plain_goal
from goalgraph.evals.report import CaseReport, Report, Trial, read_baseline
from goalgraph.evals.stand_ins import StandIns
from goalgraph.interpreter import Interpreter
from goalgraph.loops import block_on
from goalgraph.plan.goal import Goal
from goalgraph.runs.backend import check_backend
from goalgraph.runs.goals import GoalLike, read_goal, with_keys
from goalgraph.runs.handle import RunHandle
from goalgraph.runs.result import Result
from goalgraph.runs.start import holds_objects

_START_OPTIONS = ("deps", "role", "origin", "load_code")


async def aevaluate(
    goal: GoalLike,
    cases: Cases,
    *,
    repeat: int = 1,
    plain: bool = False,
    baseline: str | os.PathLike[str] | Mapping[str, Any] | Report | None = None,
    min_pass: float | None = None,
    jobs: int = 1,
    judge_model: Any = None,
    stand_ins: Iterable[Any] = (),
    **options: Any,
) -> Report:
    """Run a goal on each case, and score the runs. The goal's real tools run, with their side effects.

    Args:
        goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`.
        cases: The path of a file of cases, or `Case`s or dicts.
        repeat: Runs of each case.
        plain: Also run each case as one plain agent, with no plan.
        baseline: An earlier report, or the path of its JSON. A case that passed there and fails now has
            regressed.
        min_pass: The share of runs, from 0 to 1, that must pass for `report.ok`. No case may have regressed.
        jobs: Runs at once.
        judge_model: The model for a case's `judge`. The default is the goal's executor.
        stand_ins: Functions that run in place of the tools of the same names.
        **options: The options of `arun`.
    """
    if repeat < 1 or jobs < 1 or not 0 <= (min_pass or 0) <= 1:
        raise InputError("`repeat` and `jobs` are at least 1, and `min_pass` is from 0 to 1")
    listed, earlier = read_cases(cases), read_baseline(baseline)
    for_engine, keys = split_options(options)
    async with Engine(**for_engine) as engine:
        evaluation = Evaluation(engine, goal, keys, repeat, jobs, judge_model, for_engine.get("backend"))
        files = (cases, baseline, for_engine.get("record"), for_engine.get("replay"))
        evaluation.hide(files)
        await evaluation.use_stand_ins(stand_ins, listed)
        return await evaluation.report(listed, plain=plain, baseline=earlier, min_pass=min_pass)


def evaluate(goal: GoalLike, cases: Cases, **options: Any) -> Report:
    """`aevaluate` for sync code, such as a test: `assert report.ok, str(report)`.

    Args:
        goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`.
        cases: The path of a file of cases, or `Case`s or dicts.
        **options: The options of `aevaluate`.
    """
    return block_on(lambda: aevaluate(goal, cases, **options))


@dataclass
class Evaluation:
    """A goal under evaluation. `keys` are those of `Engine.start`, and override the goal's and a case's."""

    engine: Engine
    goal: GoalLike
    keys: Mapping[str, Any] = field(default_factory=dict)
    repeat: int = 1
    jobs: int = 1
    judge_model: Any = None
    backend: str | None = None  # the engine's
    follow: Callable[[RunHandle], Awaitable[Result]] = lambda handle: handle.result()
    on_trial: Callable[[Case, Trial, bool], None] = lambda case, trial, is_plain: None

    def __post_init__(self) -> None:
        self._start_options = {name: self.keys[name] for name in _START_OPTIONS if name in self.keys}
        if holds_objects(self.keys.get("model")):  # no goal can hold those
            self._start_options["model"] = self.keys["model"]
        self._keys = {name: value for name, value in self.keys.items() if name not in self._start_options}
        self._goal, self._tools = read_goal(self.goal)
        self._goal = with_keys(self._goal, self._keys)[0]  # a fault in these is not one case's fault
        self._keys.pop("context", None)
        self._is_local = self.backend in (None, "local")

    def hide(self, files: Iterable[Any]) -> None:
        """Keep the files that hold right answers from the models. Whatever is not a path is passed over.

        A worker takes the built-ins' settings from its operator, so there only the survey leaves them out.
        """
        goal = self._goal
        paths = [Path(file).expanduser().resolve() for file in files if isinstance(file, str | os.PathLike)]
        names = [p.relative_to(goal.workspace).as_posix() for p in paths if goal.workspace in p.parents]
        if not self._is_local:
            self._goal = goal.model_copy(update={"survey_omits": [*goal.survey_omits, *names]})
        elif names:
            builtins = goal.builtins.model_copy(deep=True)
            builtins.files.hide += names
            self._goal = goal.model_copy(update={"builtins": builtins})

    async def use_stand_ins(self, given: Iterable[Any], cases: Sequence[Case]) -> None:
        """Put stand-ins in place of the engine's tools. Raises InputError if one replaces nothing."""
        check_backend(self.backend, stand_ins=given)
        if not (stand_ins := StandIns(given, Path.cwd())):
            return
        self.engine.registry.substitute = stand_ins.replace
        role = self._start_options.get("role")
        await self.engine.list_tools(_WithTools(*self._goal_of(Case())), role=role)
        for case in cases:
            if not case.fault and (case.tools or isinstance(case.goal, Mapping)):
                with suppress(InputError):  # its own run will report it
                    await self.engine.list_tools(_WithTools(*self._goal_of(case)), role=role)
        stand_ins.check_all_used()

    async def report(
        self, cases: Sequence[Case], *, plain: bool, baseline: Mapping[str, bool], min_pass: float | None
    ) -> Report:
        planned = await self.run(cases)
        return Report(
            planned, Report(await self.run(cases, plain=True)) if plain else None, baseline, min_pass
        )

    async def run(self, cases: Sequence[Case], *, plain: bool = False) -> list[CaseReport]:
        """Run each case `repeat` times, `jobs` runs at once.

        Raises InputError if one fault keeps all of several cases from starting: it is the goal's fault.
        """
        waiting = iter([(case, number) for number in range(self.repeat) for case in cases])
        trials: dict[tuple[str, int], Trial] = {}
        refusals: list[InputError] = []

        async def work() -> None:
            for case, number in waiting:
                try:
                    trial = await self._trial(case, plain, interpreter)
                except InputError as error:
                    refusals.append(error)
                    trial = Trial(f"{case.place}: {'; '.join([error.message, *error.faults])}")
                trials[case.name, number] = trial
                self.on_trial(case, trial, plain)

        interpreter = Interpreter()
        workers = [asyncio.create_task(work()) for _ in range(min(self.jobs, len(cases) * self.repeat))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await interpreter.close()
        tried = self.repeat * sum(not case.fault for case in cases)
        if len(refusals) == tried > self.repeat and len({str(error) for error in refusals}) == 1:
            raise refusals[0]
        return [CaseReport(case, [trials[case.name, n] for n in range(self.repeat)]) for case in cases]

    async def _trial(self, case: Case, plain: bool, interpreter: Interpreter) -> Trial:
        if case.fault:
            return Trial(case.fault)
        goal, tools = self._goal_of(case)
        if plain and self._is_local:  # on a worker only its operator can set this
            goal = goal.model_copy(update={"max_tools": sys.maxsize})
        result = await self._result(plain_goal(goal) if plain else goal, tools)
        if plain and goal.output_schema is None:
            result.answer = scoring.plain_answer(case, result.answer)
        reason = (
            scoring.wrong_status(case, result)
            or scoring.wrong_answer(case, result)
            or await scoring.false_expectation(case, result, goal, interpreter)
            or scoring.failed_check(case, result)
        )
        if reason or case.judge is None:
            return Trial(reason, result)
        try:
            verdict = await self._result(judge_goal(case.judge, goal, result, self.judge_model), [])
        except InputError as error:
            return Trial(f"the judge could not start: {error}", result)
        return Trial(objection(verdict), result, verdict)

    def _goal_of(self, case: Case) -> tuple[Goal, list[Any]]:
        own = {"goal": case.goal} if isinstance(case.goal, str) else case.goal or {}
        goal, case_tools = with_keys(self._goal, own)
        if case.context is not None:
            is_layered = isinstance(case.context, Mapping) and isinstance(goal.context, dict)
            goal = with_keys(
                goal, {"context": goal.context | dict(case.context) if is_layered else case.context}
            )[0]
        goal, more_tools = with_keys(goal, self._keys)
        return goal, [*self._tools, *case_tools, *more_tools, *case.tools]

    async def _result(self, goal: Goal, tools: list[Any]) -> Result:
        return await self.follow(await self.engine.start(_WithTools(goal, tools), **self._start_options))


@dataclass(frozen=True)
class _WithTools:
    goal: Goal
    tools: list[Any]

    def to_goal(self) -> tuple[Goal, list[Any]]:
        return self.goal, self.tools
