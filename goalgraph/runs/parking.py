"""Keeps a run that kills its process from being resumed automatically for ever. Such a run is parked.

Deaths are counted for each piece of work, since it last made progress. Work that merely ran beside the
culprit has died as often, so a last try is made alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from goalgraph import events as ev
from goalgraph.journal import leases
from goalgraph.journal.store import Store, stopping_events
from goalgraph.record import RunRecord

MOST_DEATHS = 3
PROGRESS = (ev.ToolReturned, ev.ModelReplied)
_TOPIC = "parked"
_OWN_WORK_BEGINS = (ev.PlanningStarted, ev.ReplanStarted, ev.AnswerStarted, ev.ModelCalled, ev.ToolCalled)
_OWN_WORK_ENDS = (ev.ReplanAbandoned, ev.PlanningSuspended, ev.AnswerWritten, ev.UndoFinished)


def deaths(events: Sequence[ev.Event]) -> Counter[str | None]:
    """How often the process has died under each step, or under the run's own work (None).

    The run must have no owner: if its events end without RunFinished, that is a death too.
    """
    counts: Counter[str | None] = Counter()
    working: set[str | None] = set()
    was_parked = False
    for event in events:
        step = getattr(event, "step", None)
        if isinstance(event, ev.StepStarted) or (step is None and isinstance(event, _OWN_WORK_BEGINS)):
            working.add(step)
        elif isinstance(event, PROGRESS):
            del counts[step]
        elif isinstance(event, ev.RunResumed):
            counts.update(working)
            working, was_parked = set(), False
        elif isinstance(event, ev.Noted) and event.topic == _TOPIC:
            counts.update(working)
            working, was_parked = set(), True
        elif was_parked:
            continue
        elif isinstance(event, ev.RunFinished):
            counts, working = Counter(), set()
        elif isinstance(event, (ev.StepEvent, *_OWN_WORK_ENDS)) or _is_whole_plan(event):
            working.discard(step)
            del counts[step]
    counts.update(working)
    return counts


def _is_whole_plan(event: ev.Event) -> bool:
    return isinstance(event, ev.PlanPatched) and event.cause not in ("stream", "children")


def reason(record: RunRecord, step: str | None, count: int) -> str:
    """Why the run is parked, with the tools that the step was in the middle of."""
    where = "its undoing" if record.undoing else "its planning or answer"
    if step is not None:
        calls = record.attempt(step, record.steps[step].attempt).tool_calls.values()
        tools = ", ".join(dict.fromkeys(call.called.tool for call in calls if call.returned is None))
        where = f"step {step!r}" + (f", in a call of {tools}" if tools else "")
    return (
        f"parked, since its process died {count} times in a row during {where}. "
        "Mend the cause, or set `isolate` on the tool, then resume the run"
    )


def park(store: Store, run_id: str) -> str | None:
    """Record why a run is not resumed, and return that. Returns None if someone else has resumed it."""
    lease = leases.claim(store, run_id)
    if lease is None:
        return None
    try:
        record = lease.record
        worst = deaths(record.events).most_common(1)
        if record.status == "running" and worst:  # else the reason is there already
            text = reason(record, *worst[0])
            ending = stopping_events(record, "interrupted", text, at=record.seconds)
            lease.append([ev.Noted(text=text, topic=_TOPIC), *ending])
        return record.stop_reason
    finally:
        lease.release()
