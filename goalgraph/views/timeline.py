"""What each attempt did from moment to moment, and what it waited for."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.plan.goal import Limits
from goalgraph.record import Attempt, RunRecord
from goalgraph.views.pieces import Piece

Span = tuple[float, float]
Segment = tuple[str, float, float]

# A gap shorter than this is the scheduler's own doing, whatever else was the case.
_NOTICEABLE = 0.002


class Row(Struct, gc=False):
    """An attempt at a step or, with no step, the run's own work. Later segments cover earlier ones."""

    step: str | None
    attempt: int
    status: str
    segments: list[Segment]

    def spent(self, *kinds: str) -> float:
        return length((start, end) for kind, start, end in self.segments if kind in kinds)


class Scheduling(Struct):
    """The limits under which the run was scheduled."""

    slots: int | None
    schedule: str
    resources: dict[str, int]


def scheduling_of(record: RunRecord) -> Scheduling:
    default = Limits.model_fields["max_parallel"].default
    slots = (record.goal.get("limits") or {}).get("max_parallel", default)
    return Scheduling(slots, record.goal.get("schedule", "eager"), record.goal.get("resources") or {})


def merged(spans: Iterable[Span]) -> list[Span]:
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = (union[-1][0], max(end, union[-1][1]))
        elif end > start:
            union.append((start, end))
    return union


def length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in merged(spans))


def stops(record: RunRecord) -> list[Span]:
    """The times in which the run had no process."""
    events = record.events
    return [
        (events[n - 1].at, event.at) for n, event in enumerate(events) if isinstance(event, ev.RunResumed)
    ]


def spec_of(record: RunRecord, piece: Piece) -> dict[str, Any]:
    node = record.attempt(piece.step, piece.attempt).node
    return node.spec if node else {}


def fan_out_limit(record: RunRecord, step: str) -> tuple[str, int] | None:
    """The step's parent and how many of its items may run at once, if it says."""
    parent = record.steps[step].node.parent
    most = record.steps[parent].node.spec.get("max_parallel") if parent in record.steps else None
    return (parent, most) if parent and most else None


def timeline(record: RunRecord, pieces: list[Piece]) -> list[Row]:
    queues = _Queues(record, pieces)
    rows: dict[tuple[str | None, int], Row] = {}
    for piece in pieces:
        key = piece.step, piece.attempt
        if key not in rows:
            rows[key] = Row(*key, record.attempt(*key).status, [])
        segments = rows[key].segments
        if piece.kind == "step":
            ready = ready_at(piece, pieces)
            if segments and ready > segments[-1][2]:
                segments.append(("children", segments[-1][2], ready))
            if piece.start - ready >= _NOTICEABLE:
                segments.append((queues.reason(piece, ready), ready, piece.start))
        segments.append((piece.kind, piece.start, piece.end))
    for (step, attempt), row in rows.items():
        end = row.segments[-1][2]
        if step is not None and row.status == "running" and end < record.seconds:
            row.segments.append(("children", end, record.seconds))
        row.segments += _calls(record.attempt(step, attempt), end)
    return list(rows.values())


def ready_at(piece: Piece, pieces: list[Piece]) -> float:
    return min(piece.start, max([piece.release, *(pieces[need].end for need in piece.needs)]))


def _calls(attempt: Attempt, end: float) -> Iterator[Segment]:
    for call in attempt.model_calls.values():
        ended = call.replied or call.failed
        yield "model", call.called.at, ended.at if ended else max(end, call.called.at)
    for tool in attempt.tool_calls.values():
        start = tool.called.at
        stop = tool.returned.at if tool.returned else max(end, start)
        # A call that gives the step children stays open while they run, but takes no time of its own then.
        for first, last in attempt.spans or [(start, stop)]:
            if first <= stop and (last is None or start <= last):
                yield "tool", max(start, first), stop if last is None else min(stop, last)
    for wait in attempt.waits:
        yield wait.reason, wait.since, max(wait.since, min(wait.since + wait.seconds, end))


class _Queues:
    """Why a step that had its inputs did not start, judged by the middle of its wait."""

    def __init__(self, record: RunRecord, pieces: list[Piece]) -> None:
        self._record, self._settings, self._stops = record, scheduling_of(record), stops(record)
        self._starts = sorted(piece.start for piece in pieces if piece.kind == "step")
        self._ends = sorted(piece.end for piece in pieces if piece.kind == "step")
        self._held = {step for replan in record.replans for step in replan.started.held}

    def reason(self, piece: Piece, ready: float) -> str:
        middle = (ready + piece.start) / 2
        working = bisect_right(self._starts, middle) - bisect_right(self._ends, middle)
        slots, schedule = self._settings.slots, self._settings.schedule
        if any(start <= middle <= end for start, end in self._stops):
            return "stopped"
        if schedule == "sequential" or (slots and working >= slots):
            return "slot"
        if spec_of(self._record, piece).get("locks"):
            return "lock"
        if piece.step is not None and fan_out_limit(self._record, piece.step):
            return "slot"
        if piece.step in self._held:
            return "replan"
        return "level" if schedule == "levels" else "scheduler"
