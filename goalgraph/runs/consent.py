"""A rerun repeats a side effect only with consent.

A rerun begins with a note that lists the effects of all the runs before it, so that the rule holds after a
resume, in a rerun of the rerun, and when those runs have been deleted.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

from goalgraph import events as ev
from goalgraph.record import RunRecord

RERUN_TOPIC = "rerun"
Effect = dict[str, Any]  # run, step, tool, args, unknown


def lineage(events: Iterable[ev.Event]) -> dict[str, Any]:
    """The data of a rerun's note, or nothing for another run."""
    return next((e.data for e in events if isinstance(e, ev.Noted) and e.topic == RERUN_TOPIC), {})


def effects_of(record: RunRecord) -> list[Effect]:
    """The calls of this run and of those before it that have changed something, or may have."""
    effects: list[Effect] = list(lineage(record.notes).get("effects", ()))
    for step in record.steps.values():
        for attempt in step.attempts.values():
            for call in attempt.tool_calls.values():
                called, returned = call.called, call.returned
                unknown = returned is None or returned.unknown
                if not called.idempotent and (unknown or (returned and returned.outcome == "ok")):
                    effect = {"run": record.run_id, "step": step.id, "tool": called.tool, "args": called.args}
                    effects.append({**effect, "unknown": unknown})
    return effects


def confirmer(
    events: Iterable[ev.Event],
) -> Callable[[str | None, str, dict[str, Any]], str | None] | None:
    """What the guard asks before a call that is not idempotent: why a person must approve it, if at all."""
    known = lineage(events)
    if not known.get("effects") or known.get("repeat"):
        return None
    by_step = {(effect["step"], effect["tool"]): effect for effect in known["effects"]}
    by_args = {_fingerprint(effect["tool"], effect["args"]): effect for effect in known["effects"]}

    def confirm(step: str | None, tool: str, args: dict[str, Any]) -> str | None:
        same = by_args.get(_fingerprint(tool, args))
        effect = same or by_step.get((step, tool))
        if effect is None:
            return None
        called = "may already have called" if effect["unknown"] else "already called"
        how = "these arguments" if same else json.dumps(effect["args"], ensure_ascii=False)[:200]
        return f"Step {effect['step']!r} of run {effect['run']} {called} {tool} with {how}. Call it again?"

    return confirm


def _fingerprint(tool: str, args: dict[str, Any]) -> str:
    return json.dumps([tool, args], sort_keys=True)
