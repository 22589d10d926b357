"""What a rerun inherits: the side effects that have happened, and what its reused outputs were made with.

A rerun begins with a note that holds this for all the runs before it. So a side effect is repeated only with
consent after a resume too, in a rerun of the rerun, and when those runs have been deleted.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec

from goalgraph import events as ev
from goalgraph.executor.inputs import lineage
from goalgraph.record import RunRecord

RERUN_TOPIC = "rerun"
A_MODEL = ""  # among a step's tools, it says that a model had a hand in the output
Digests = dict[str, str]


class Effect(msgspec.Struct):
    """A call that has changed something or, if its outcome is `unknown`, may have."""

    run: str
    step: str
    tool: str
    args: dict[str, Any]
    unknown: bool


class Write(msgspec.Struct):
    """A write to the tools' shared state, by these steps or, with none, before the run began."""

    steps: list[str]
    key: str
    value: Any


class Heritage(msgspec.Struct):
    effects: list[Effect] = []
    made_with: dict[str, dict[str, Digests | None]] = {}  # step -> tool -> as it was when called
    writes: list[Write] = []
    repeat: bool = False  # consent to repeat every effect

    @classmethod
    def noted_in(cls, events: Iterable[ev.Event]) -> Self:
        notes = (event for event in events if isinstance(event, ev.Noted) and event.topic == RERUN_TOPIC)
        return msgspec.convert(next((note.data for note in notes), {}), cls)

    @classmethod
    def left_by(cls, record: RunRecord) -> Self:
        """What the run inherited, and what it did itself."""
        heritage = cls.noted_in(record.notes)
        heritage.effects += _effects(record)
        is_rerun = bool(record.started and record.started.rerun_of)
        digests: Mapping[str, Digests] = {}
        for event in record.events:
            if isinstance(event, ev.RunStarted | ev.RunResumed):
                digests = event.tools
            elif isinstance(event, ev.StateWritten) and (event.step is not None or not is_rerun):
                heritage.writes.append(Write(outermost(record, event.step), event.key, event.value))
            elif isinstance(event, ev.ToolCalled | ev.ModelCalled) and event.step is not None:
                tool = event.tool if isinstance(event, ev.ToolCalled) else A_MODEL
                is_latest = event.attempt == record.steps[event.step].attempt
                for step_id in outermost(record, event.step) if is_latest else ():
                    heritage.made_with.setdefault(step_id, {}).setdefault(tool, digests.get(tool))
        return heritage

    def passed_on(self, reused: Collection[str], *, repeat: bool) -> Heritage:
        writes = [write for write in self.writes if not write.steps or any(s in reused for s in write.steps)]
        made_with = {step_id: self.made_with.get(step_id, {}) for step_id in reused}
        return Heritage(self.effects, made_with, writes, repeat)

    def confirmer(self) -> Callable[[str | None, str, dict[str, Any]], str | None] | None:
        """What the guard asks before a call that is not idempotent: why a person must approve it, if so."""
        if self.repeat or not self.effects:
            return None
        by_step: dict[tuple[str | None, str], Effect] = {(e.step, e.tool): e for e in self.effects}
        by_args = {_fingerprint(effect.tool, effect.args): effect for effect in self.effects}

        def confirm(step: str | None, tool: str, args: dict[str, Any]) -> str | None:
            same = by_args.get(_fingerprint(tool, args))
            effect = same or by_step.get((step, tool))
            if effect is None:
                return None
            called = "may already have called" if effect.unknown else "already called"
            how = "these arguments" if same else json.dumps(effect.args, ensure_ascii=False)[:200]
            return f"Step {effect.step!r} of run {effect.run} {called} {tool} with {how}. Call it again?"

        return confirm


def family(record: RunRecord, step_id: str | None) -> list[str]:
    """The ids of a step's lineage. A step that the run doesn't have stands alone."""
    if step_id is not None and step_id not in record.steps:
        return [step_id]
    return [step.id for step in lineage(record, step_id)]


def outermost(record: RunRecord, step_id: str | None) -> list[str]:
    """The step of the plan that holds this one, then its child that does. A rerun looks no deeper."""
    return family(record, step_id)[:-3:-1]


def _effects(record: RunRecord) -> Iterator[Effect]:
    for call in record.tool_calls():
        called, returned = call.called, call.returned
        unknown = returned is None or returned.unknown
        if not called.idempotent and (unknown or (returned and returned.outcome == "ok")):
            yield Effect(record.run_id, called.step or "", called.tool, called.args, unknown)


def _fingerprint(tool: str, args: dict[str, Any]) -> str:
    return json.dumps([tool, args], sort_keys=True)
