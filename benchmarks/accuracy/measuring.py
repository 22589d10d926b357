"""Samples a set's questions, and runs them as the cases of an evaluation."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from benchmarks.accuracy.questions import Call, Question
from goalgraph import Engine, Goal, Result
from goalgraph.evals import Case
from goalgraph.evals.cases import read_cases
from goalgraph.evals.report import CaseReport, Trial
from goalgraph.evals.running import Evaluation
from goalgraph.record.types import RunRecord

SIDES = ("goalgraph", "plain")
PARTS = ("all", "tuning", "final")


def sampled(questions: Sequence[Question], part: str, seed: int) -> list[Question]:
    """A part's questions, shuffled so that any first few come from as many groups as they can.

    The split into `tuning` and `final` does not depend on the seed, so the two never share a group.
    """
    groups = defaultdict(list)
    for question in questions:
        groups[question.group or question.id].append(question)
    chosen = list(groups.values())
    if part != "all":
        random.Random("split").shuffle(chosen)
        chosen = chosen[part == "final" :: 2]
    chance = random.Random(seed)
    for each in (chosen, *chosen):
        chance.shuffle(each)
    return [question for turn in zip_longest(*chosen) for question in turn if question]


async def measure(
    engine: Engine,
    questions: Sequence[Question],
    side: str,
    *,
    workspace: Path,
    keys: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    on_trial: Callable[[Case, Trial, bool], None] = lambda *_: None,
) -> list[dict[str, Any]]:
    """Run the questions, by default all at once. Each gives a case of `goalgraph eval --json`, with more."""
    goal = Goal.read({"goal": "Each case has its own."}).located(workspace)
    evaluation = Evaluation(engine, goal, keys or {}, jobs=jobs or len(questions), on_trial=on_trial)
    reports = await evaluation.run(read_cases(map(_case, questions)), plain=side == "plain")
    return [_row(question, report) for question, report in zip(questions, reports, strict=True)]


def _case(question: Question) -> Case:
    def check(result: Result) -> None:
        assert not _broke_off(result.record), f"the run broke off: {result.stop_reason}"
        assert question.is_right(result.answer, _successful_calls(result.record)), "wrong"

    tools = list(question.tools)
    names = [tool for tool in tools if isinstance(tool, str)]
    goal = {"goal": question.text, "tools": names, **(question.keys or {})}
    own = [tool for tool in tools if not isinstance(tool, str)]
    return Case(name=question.id, goal=goal, tools=own, status="any", check=check)


def _broke_off(record: RunRecord) -> bool:
    """Whether a limit or a failed model call ended the run. That is wrong, whatever the state."""
    if record.status == "succeeded":
        return False
    attempts = [record.own, *(each for step in record.steps.values() for each in step.attempts.values())]
    return (
        record.status not in ("partial", "failed")
        or "limits." in record.stop_reason
        or not record.revisions
        or any(not call.replied for attempt in attempts for call in attempt.model_calls.values())
    )


def _successful_calls(record: RunRecord) -> list[Call]:
    distinct = {
        json.dumps([call.called.tool, call.called.args], sort_keys=True): (call.called.tool, call.called.args)
        for step in record.plan_steps()
        for attempt in step.attempts.values()
        for call in attempt.tool_calls.values()
        if call.returned and call.returned.outcome == "ok"
    }
    return list(distinct.values())


def _row(question: Question, report: CaseReport) -> dict[str, Any]:
    record = report.shown.result.record if report.shown.result else RunRecord()
    return {
        "name": question.id,
        "question": question.text,
        "expected": question.expected,
        **report.shown.to_dict(),
        "stop_reason": record.stop_reason,
        "valid_at_first": bool(record.revisions) and all(r.replan or r.step for r in record.refusals),
        "valid": bool(record.revisions),
        "calls_by_role": {role: usage.model_calls for role, usage in record.usage_by_role.items()},
        "tool_calls": sum(1 for _ in record.tool_calls()),
        "effects": sum(not call.called.idempotent for call in record.tool_calls()),
        "approvals": sum(bool(question.asked.untrusted_from) for question in record.questions.values()),
        "calls": _successful_calls(record),
        "errors": [step.error for step in record.steps.values() if step.error],
    }
