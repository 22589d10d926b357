"""The first events of a resume, and what must hold before it goes on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, StepRecord
from goalgraph.runs.heritage import family
from goalgraph.runs.openings import launches, stored_goal, tool_digests
from goalgraph.runs.secrets import Veil
from goalgraph.wiring import WiredKit, any_step_needs_model

Names = str | Iterable[str]


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


class UnknownOutcomes:
    """`retry` and `skip`, which hold for the calls that were unsettled when they were said, once each."""

    def __init__(self, record: RunRecord, retry: Names, skip: Names) -> None:
        retried, skipped = listed(retry), listed(skip)
        if both := set(retried) & set(skipped):
            raise InputError(f"step {min(both)!r} can be retried or skipped, not both")
        decisions: dict[str, ev.Decision] = {
            **dict.fromkeys(retried, "approve"),
            **dict.fromkeys(skipped, "skip"),
        }
        self._record = record
        self._decisions: dict[tuple[str | None, int, str | None], ev.Decision] = {}
        used = set()
        for step_id, attempt, call in record.unsettled:
            # A parent's name covers its children.
            if name := next((name for name in family(record, step_id) if name in decisions), None):
                self._decisions[step_id, attempt, call] = decisions[name]
                used.add(name)
        for name in decisions.keys() - used:
            unsettled = {
                step: f"step {step!r}: {c.called.tool}" for (step, *_), c in record.unsettled.items()
            }
            hint = did_you_mean(name, filter(None, unsettled))
            others = ". These have one" if unsettled else ", and no other step has"
            raise InputError(
                f"step {name!r}{hint} has no call whose outcome is unknown{others}", list(unsettled.values())
            )

    def __bool__(self) -> bool:
        return bool(self._decisions)

    def decide(self, asked: ev.Asked) -> ev.Answered | None:
        if asked.kind != "unknown_outcome":
            return None
        decision = self._decisions.pop((asked.step, asked.attempt, asked.call), None)
        return ev.Answered(question=asked.question, decision=decision) if decision else None

    def already_asked(self) -> list[ev.Event]:
        return [answered for asked in self._record.open_questions() if (answered := self.decide(asked))]


def _unfinished(record: RunRecord) -> list[StepRecord]:
    return [step for step in record.plan_steps() if step.status not in ("done", "failed")]


def needs_model(goal: Goal, record: RunRecord) -> bool | None:
    if not record.revisions:
        return None
    return any_step_needs_model(goal, (step.node.spec for step in _unfinished(record)))


def resume_opening(
    kit: WiredKit, veil: Veil, record: RunRecord, events: Sequence[ev.Event], *, force: bool
) -> list[ev.Event]:
    """`events` are the decisions and the information with which the run goes on."""
    check_edits(kit, record, events)
    warnings = _tool_changes(kit, record, force=force)
    resumed = ev.RunResumed(
        goal=stored_goal(kit, veil, keep_plan=not record.revisions),
        models=dict(kit.models.names),
        tools=tool_digests(kit),
    )
    return [resumed, *(ev.Noted(text=text, level="warning", topic="tools") for text in warnings), *events]


def check_edits(kit: WiredKit, record: RunRecord, events: Sequence[ev.Event]) -> None:
    """A slip in edited arguments is refused while the question is still open."""
    for event in events:
        if isinstance(event, ev.Answered) and event.decision == "approve" and event.value is not None:
            asked = record.questions[event.question].asked
            tool = kit.toolbox.tools.get(asked.tool or "")
            if asked.kind == "approval" and tool and (faults := tool.argument_faults(event.value)):
                raise InputError(f"the edited arguments don't fit {asked.tool}", faults)


def _tool_changes(kit: WiredKit, record: RunRecord, *, force: bool) -> list[str]:
    """Warnings for what has changed. Raises InputError where the rest of the run counts on it."""
    now = tool_digests(kit)
    unfinished = _unfinished(record)
    needed = {tool for step in unfinished for tool in _tools_named(step.node.spec)}
    needed |= {asked.tool for asked in record.open_questions() if asked.tool}
    needed |= {
        call.called.tool
        for step in unfinished
        if step.attempt
        for call in step.attempts[step.attempt].tool_calls.values()
        if call.returned is None
    }
    models_choose = kit.models.has("executor") and needs_model(kit.goal, record) is not False
    warnings, faults = [], []
    for name, before in launches(record)[-1].tools.items():
        if name not in now:
            (faults if name in needed or models_choose else warnings).append(f"the tool {name} is gone")
        elif before["schema"] != now[name]["schema"]:
            (faults if name in needed else warnings).append(f"the tool {name} has changed its schema")
        elif before["code"] != now[name]["code"] and name in needed:
            warnings.append(f"the code of the tool {name} has changed")
    if faults and not force:
        raise InputError(
            f"run {record.run_id} began with other tools. Offer them as they were, or resume with `force`",
            faults,
        )
    return faults + warnings


def _tools_named(spec: dict[str, Any]) -> Iterator[str]:
    if "tool" in spec:
        yield spec["tool"]
    for child in spec.get("steps", ()):
        yield from _tools_named(child)
