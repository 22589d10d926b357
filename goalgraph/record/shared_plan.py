"""A plan that several runs share under `reuse_plan`, and what a run's record says about it."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from goalgraph.record.types import RunRecord

TOPIC = "shared_plan"
MISFIT = "the input does not fit the plan"
Verdict = Literal["worked", "failed", "open", "none"]


class SharedPlan(msgspec.Struct):
    """A first plan that was written for every input of a job. It is a draft until a run of it succeeds."""

    id: str  # a digest of all that the plan was written for
    goal: str
    plan: dict[str, Any]
    fields: dict[str, str]  # the context's, with their types
    optional: list[str]
    model: str
    author: str  # the run that wrote it
    kept: bool = False


def shared_plan(record: RunRecord) -> SharedPlan | None:
    """The shared plan that the run wrote or took."""
    note = next((note for note in reversed(record.notes) if note.topic == TOPIC), None)
    return msgspec.convert(note.data, SharedPlan) if note else None


def reused_plan_id(record: RunRecord) -> str | None:
    """The id of the plan that the run took from another run, if it did."""
    shared = shared_plan(record)
    return shared.id if shared and shared.author != record.run_id else None


def is_misfit(record: RunRecord) -> bool:
    """Whether the run failed because its context lacks something that its shared plan needs."""
    return record.status == "failed" and not record.revisions and MISFIT in record.stop_reason


def verdict(record: RunRecord) -> Verdict:
    """What a run that has stopped shows of its shared plan. A plan that a model had to repair has failed."""
    if record.status == "waiting" or is_misfit(record):
        return "open"
    said = next(note.text for note in reversed(record.notes) if note.topic == TOPIC)
    if not record.revisions or record.revisions[0].patch.reason != said:  # a reviewer changed or refused it
        return "none"
    if record.status in ("interrupted", "cancelled"):
        return "none"
    if record.undoing and (record.undoing.by_hand or record.is_undoing):  # a run counts once
        return "none"
    taken_over = any(
        attempt.model_calls
        and any(c.returned and c.returned.outcome != "ok" for c in attempt.tool_calls.values())
        for step in record.steps.values()
        if "tool" in step.node.spec
        for attempt in step.attempts.values()
    )
    repaired = taken_over or any(replan.started.failures for replan in record.replans)
    return "worked" if record.status == "succeeded" and not repaired else "failed"
