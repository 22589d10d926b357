"""A run's effects: its calls that changed something, and how far each has been undone.

All of it is read off the record. The calls that undo are the run's own work, and their ids name the effect.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from goalgraph import events as ev
from goalgraph.record.types import RunRecord, ToolCall
from goalgraph.wording import clipped, some_of

EffectState = Literal["done", "unknown", "undone", "undo_failed"]
INHERITED_TOPIC = "effects"  # the note holds the effects of the steps that a rerun reuses
UNDONE_TOPIC = "undone"  # the note holds the ids of effects that another run, or a step, has undone
SHORTFALLS = ("failed", "partial", "timed_out", "cancelled")  # an atomic run that ends so is undone
_UNDO = "undo"
_MOST_NAMED = 8


class Effect(msgspec.Struct, omit_defaults=True, gc=False):
    """A call that has changed something, or may have. A rerun stores these, so the field names are kept."""

    run: str  # the run that made the call
    step: str
    attempt: int
    call: str
    tool: str
    args: dict[str, Any]
    state: EffectState
    value: Any = None
    undo: str = ""  # the tool that was its undo when it was made
    error: str = ""  # why the undo failed
    within: tuple[str, ...] = ()  # if it is inherited, the steps that it lay in

    @property
    def id(self) -> str:
        return effect_id(self.run, self.step, self.attempt, self.call)

    def undo_call(self, number: int) -> str:
        """The id of the call that undoes it in this pass over the effects."""
        return f"{_UNDO}{number}{self.id}"

    def to_dict(self) -> dict[str, Any]:
        return {"step": self.step, "tool": self.tool, "args": self.args, "state": self.state}


def effect_id(run: str, step: str | None, attempt: int, call: str) -> str:
    return json.dumps([step, attempt, call, run], separators=(",", ":"))


def effects_of(record: RunRecord) -> list[Effect]:
    """The run's effects in the order of their completion, the inherited ones first."""
    effects: list[Effect] = []
    undone: set[str] = set()
    for note in record.notes:
        if note.topic == INHERITED_TOPIC:
            effects += msgspec.convert(note.data, list[Effect])
        elif note.topic == UNDONE_TOPIC:
            undone.update(note.data)
    effects += _own_effects(record)
    if undone or record.undoing:
        undos = {undone_by(call_id): call for call_id, call in record.own.tool_calls.items()}
        for effect in effects:
            if effect.id in undone:
                effect.state = "undone"
            elif call := undos.get(effect.id):
                _apply_undo(effect, call)
    return effects


def _own_effects(record: RunRecord) -> Iterator[Effect]:
    guarded, run = _tools_asked_about(record), record.run_id
    # By the event with which each call ended or, failing that, began.
    calls = {
        id(call.returned or call.called): call
        for call in record.tool_calls()
        if not call.called.idempotent or call.called.acts or call.called.tool in guarded
    }
    for event in record.events if calls else ():
        if (call := calls.get(id(event))) and (state := _state_of(call.returned)):
            called, value = call.called, call.returned.value if call.returned and state == "done" else None
            key = called.step or "", called.attempt, called.call
            yield Effect(run, *key, called.tool, called.args, state, value, called.undo)


def _tools_asked_about(record: RunRecord) -> set[str | None]:
    """The tools that needed approval for their permission. Older journals hold it nowhere else."""
    asked = (question.asked for question in record.questions.values())
    return {
        each.tool
        for each in asked
        if each.text.startswith((f"{each.tool} is a sensitive tool", f"{each.tool} is a dangerous tool"))
    }


def _state_of(returned: ev.ToolReturned | None) -> EffectState | None:
    """None if the call had no effect. A fallback is a call of its own, and a cached result made none."""
    if returned is None or returned.may_have_run:
        return "unknown"
    if returned.fallback or returned.cached:
        return None
    if returned.unknown:
        return "unknown"
    return "done" if returned.outcome == "ok" else None


def _apply_undo(effect: Effect, call: ToolCall) -> None:
    returned = call.returned
    if returned is None or returned.unknown or returned.outcome == "cancelled":
        effect.state = "unknown"
    elif returned.outcome == "ok":
        effect.state = "undone"
    else:
        effect.state, effect.error = "undo_failed", returned.error or ""


def undone_by(call_id: str | None) -> str | None:
    """The id of the effect that a call of the run's own work undoes. A fallback's id has a suffix."""
    if call_id is None or not call_id.startswith(_UNDO) or "[" not in call_id:
        return None
    return call_id[call_id.index("[") : call_id.rindex("]") + 1]


def undone_step(step: str | None, call_id: str | None) -> str | None:
    """The step whose effect a call undoes, or None if it is no undo."""
    effect = undone_by(call_id) if step is None else None
    return None if effect is None else str(json.loads(effect)[0])


def step_concerned(asked: ev.Asked) -> str | None:
    """The step by which people know a question: the one that asks, or the one that is being undone."""
    return asked.step or undone_step(asked.step, asked.call)


def steps_around(record: RunRecord, effect: Effect) -> tuple[str, ...]:
    """The step that had the effect, and those that it lies in, innermost first."""
    if effect.within:
        return effect.within
    steps = [effect.step]
    while parent := record.steps[steps[-1]].node.parent:
        steps.append(parent)
    return tuple(steps)


def undone_elsewhere(record: RunRecord) -> ev.Noted | None:
    """The note that some of the run's effects were undone, though not by its own undoing."""
    return next((note for note in record.notes if note.topic == UNDONE_TOPIC), None)


def undo_marks(record: RunRecord) -> dict[str, EffectState]:
    """For each step that undoing has reached, `undone` if all of its effects are, else the worst state."""
    if not (record.undoing or undone_elsewhere(record)):
        return {}
    states: dict[str, set[EffectState]] = {}
    for effect in effects_of(record):
        for step_id in steps_around(record, effect):
            states.setdefault(step_id, set()).add(effect.state)
    worst: tuple[EffectState, ...] = ("undo_failed", "unknown", "done", "undone")
    return {step_id: min(found, key=worst.index) for step_id, found in states.items()}


def can_be_undone(record: RunRecord) -> bool:
    return any(effect.undo and effect.state != "undone" for effect in effects_of(record))


def undoes_itself(record: RunRecord, status: ev.RunStatus) -> bool:
    """Whether the run is to be undone if it stops with this status."""
    return status in SHORTFALLS and bool(record.goal.get("atomic")) and bool(effects_of(record))


def undo_report(record: RunRecord) -> str:
    """What was undone and what remains, in a few sentences."""
    assert record.undoing is not None
    finished = record.undoing.finished
    groups: dict[str, list[str]] = {
        "Undone": [],
        "Remains": [],
        "May remain": [],
        "Still to be undone": [],
    }
    for effect in reversed(effects_of(record)):
        name = f"{effect.tool} in step {effect.step!r}"
        if effect.state == "undone":
            groups["Undone"].append(name)
        elif effect.state == "unknown":
            groups["May remain"].append(f"{name} (the outcome is unknown)")
        elif effect.state == "undo_failed":
            groups["Remains"].append(f"{name} (its undo failed: {clipped(effect.error, 200)})")
        elif effect.undo and not finished:
            groups["Still to be undone"].append(name)
        else:
            groups["Remains"].append(f"{name} (it has no undo)")
    sentences = [f"{title}: {some_of(names, _MOST_NAMED)}." for title, names in groups.items() if names]
    if len(sentences) == 1 and groups["Undone"]:
        sentences.append("No effect remains.")
    if asked := [each for each in record.open_questions() if undone_step(each.step, each.call)]:
        sentences.append(f"The undoing waits for a person: {clipped(asked[0].text, 300)}")
    return " ".join(sentences)
