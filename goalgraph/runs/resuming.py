"""The first events of a resume, and what must hold before it goes on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.goal import Goal
from goalgraph.plan.scoping import nested
from goalgraph.record import RunRecord, StepRecord, ToolCall
from goalgraph.runs.heritage import family
from goalgraph.runs.openings import launches, stored_goal, tool_digests
from goalgraph.runs.secrets import Veil
from goalgraph.wiring import WiredKit, any_step_needs_model

StepNames = str | Iterable[str]
_ENDED = ("done", "failed")


def listed(names: StepNames) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


class UnknownOutcomes:
    """`retry` and `skip`, which hold for the calls that were unsettled when they were said, once each."""

    def __init__(self, record: RunRecord, retry: StepNames, skip: StepNames) -> None:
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
        questions = {(a.step, a.attempt, a.call): a.question for a in record.open_questions()}
        cut_off = {key: call for key, call in record.unsettled.items() if _is_cut_off(record, call)}
        for key in cut_off:
            # A question's id names one call of several, and a parent's id covers its children.
            names = [questions.get(key, ""), *family(record, key[0])]
            if name := next((name for name in names if name in decisions), None):
                self._decisions[key] = decisions[name]
                used.add(name)
        if unused := [name for name in decisions if name not in used]:
            raise _nothing_to_settle(record, unused[0], cut_off.values())

    def __bool__(self) -> bool:
        return bool(self._decisions)

    def decide(self, asked: ev.Asked) -> ev.Answered | None:
        if asked.kind != "unknown_outcome":
            return None
        decision = self._decisions.pop((asked.step, asked.attempt, asked.call), None)
        return ev.Answered(question=asked.question, decision=decision) if decision else None

    def already_asked(self) -> list[ev.Event]:
        return [answered for asked in self._record.open_questions() if (answered := self.decide(asked))]


def _is_cut_off(record: RunRecord, call: ToolCall) -> bool:
    """Whether a resume comes back to the call. After a timeout, its step has moved on or failed."""
    step = record.steps.get(call.called.step or "")
    is_open = (
        step is not None
        and step.in_plan
        and step.attempt == call.called.attempt
        and step.status not in _ENDED
    )
    return is_open and (call.returned is None or call.returned.outcome == "cancelled")


def _nothing_to_settle(record: RunRecord, name: str, cut_off: Iterable[ToolCall]) -> InputError:
    if any(name in family(record, step_id) for step_id, _, _ in record.unsettled):
        return InputError(
            f"step {name!r} has moved on from its call of unknown outcome. "
            f"To make that call again, rerun from {name!r}"
        )
    calls = {call.called.step or "": call.called.tool for call in cut_off}
    others = ". These have one" if calls else ", and no other step has"
    return InputError(
        f"step {name!r}{did_you_mean(name, calls)} has no call whose outcome is unknown{others}",
        [f"step {step_id!r}: {tool}" for step_id, tool in calls.items()],
    )


def _unfinished(record: RunRecord) -> list[StepRecord]:
    return [step for step in record.plan_steps() if step.status not in _ENDED]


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
    needed = {spec["tool"] for step in unfinished for spec in nested(step.node.spec) if "tool" in spec}
    needed |= {asked.tool for asked in record.open_questions() if asked.tool}
    needed |= {
        call.called.tool
        for step in unfinished
        if step.attempt
        for call in step.attempts[step.attempt].tool_calls.values()
        if call.returned is None
    }
    models_choose = kit.models.has("executor") and needs_model(kit.goal, record) is not False
    warnings: list[str] = []
    faults: list[str] = []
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
