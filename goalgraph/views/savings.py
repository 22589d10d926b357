"""What lifting one limit or edge would have saved: the recorded times, simulated with and without it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msgspec import Struct, structs

from goalgraph.plan.references import references
from goalgraph.record import RunRecord
from goalgraph.views.phrases import one_line
from goalgraph.views.pieces import Piece, as_task
from goalgraph.views.simulate import Task, simulate
from goalgraph.views.timeline import Scheduling, fan_out_limit, length, scheduling_of, spec_of

_MOST_SAVINGS, _MOST_EDGES = 8, 3
_WORTH_SAYING = 0.02  # of the simulated run
_SIMULATED_PIECES = 40_000  # spent on trying edges


class Saving(Struct, omit_defaults=True):
    kind: str
    text: str
    seconds: float = 0.0
    edge: tuple[str, str] | None = None
    remark: str = ""


Trial = tuple[Saving, dict[int, Task], Scheduling]


def savings(record: RunRecord, pieces: list[Piece], critical: list[int]) -> list[Saving]:
    """The largest first. Each stands alone: they don't add up."""
    tasks, settings = _as_it_ran(record, pieces)
    baseline = _seconds(tasks, settings)
    trials = (
        _limits(tasks, settings),
        _waits(record, pieces, tasks, settings),
        _edges(record, pieces, critical, tasks, settings),
    )
    found = [
        structs.replace(saving, seconds=baseline - _seconds(changed, lifted))
        for kind in trials
        for saving, changed, lifted in kind
    ]
    worthwhile = [saving for saving in found if saving.seconds >= max(baseline * _WORTH_SAYING, 0.001)]
    worthwhile.sort(key=lambda saving: -round(saving.seconds, 6))
    lesser_edges = [saving for saving in worthwhile if saving.edge][_MOST_EDGES:]
    return [saving for saving in worthwhile if saving not in lesser_edges][:_MOST_SAVINGS]


def _seconds(tasks: dict[int, Task], settings: Scheduling) -> float:
    return simulate(
        tasks, slots=settings.slots, schedule=settings.schedule, resources=settings.resources
    ).seconds


def _as_it_ran(record: RunRecord, pieces: list[Piece]) -> tuple[dict[int, Task], Scheduling]:
    """A fan-out's own limit is one more lock. The prefixes keep it apart from the goal's resources."""
    settings = scheduling_of(record)
    resources = {f"lock:{name}": slots for name, slots in settings.resources.items()}
    tasks = {}
    for index, piece in enumerate(pieces):
        locks = []
        if piece.kind == "step" and piece.step is not None:
            locks = [f"lock:{name}" for name in dict.fromkeys(spec_of(record, piece).get("locks", ()))]
            if limit := fan_out_limit(record, piece.step):
                locks.append(f"items:{limit[0]}")
                resources[locks[-1]] = limit[1]
        tasks[index] = as_task(piece)._replace(locks=locks)
    return tasks, structs.replace(settings, resources=resources)


def _limits(tasks: dict[int, Task], settings: Scheduling) -> Iterator[Trial]:
    if settings.schedule != "eager":
        text = f"the eager schedule in place of {settings.schedule}"
        yield Saving("schedule", text), tasks, structs.replace(settings, schedule="eager")
    if settings.slots and settings.slots < len(tasks):
        text = f"lifting max_parallel, which is {settings.slots}"
        yield Saving("max_parallel", text), tasks, structs.replace(settings, slots=None)
    locks = list(dict.fromkeys(lock for task in tasks.values() for lock in task.locks))
    for lock in locks[: max(3, _SIMULATED_PIECES // max(len(tasks), 1))]:
        kind, _, name = lock.partition(":")
        text = f"more slots for the resource {one_line(name)}"
        if kind == "items":
            kind, text = "max_parallel", f"lifting the max_parallel of {one_line(name)}"
        lifted = structs.replace(settings, resources={**settings.resources, lock: len(tasks)})
        yield Saving(kind, text), tasks, lifted


def _waits(
    record: RunRecord, pieces: list[Piece], tasks: dict[int, Task], settings: Scheduling
) -> Iterator[Trial]:
    def trial(kind: str, text: str, lost: dict[int, float]) -> Iterator[Trial]:
        if any(lost.values()):
            shorter = {n: tasks[n]._replace(seconds=max(0, tasks[n].seconds - s)) for n, s in lost.items()}
            if kind == "planning":
                shorter |= {n: t._replace(release=0) for n, t in tasks.items() if t.release and t.slot}
            yield Saving(kind, text), tasks | shorter, settings

    for reason, text in (
        ("rate_limit", "no waits for rate limits"),
        ("concurrency", "no cap on a tool's or provider's calls at once"),
        ("retry", "no waits before retries"),
    ):
        yield from trial(reason, text, {n: _waited(record, piece, reason) for n, piece in enumerate(pieces)})
    for kind, text in (
        ("person", "no waits for people"),
        ("planning", "a ready plan, as `goalgraph plan` writes it"),
        ("answering", "an answer template in the plan"),
    ):
        if kind != "answering" or "synthesizer" in record.usage_by_role:
            yield from trial(kind, text, {n: p.seconds for n, p in enumerate(pieces) if p.kind == kind})
    replanned = {step for replan in record.replans for step in replan.errors}
    wasted = {
        index: piece.seconds
        for index, piece in enumerate(pieces)
        if piece.kind == "replanning"
        or (piece.step in replanned and record.attempt(piece.step, piece.attempt).status == "failed")
    }
    yield from trial("replanning", "a first plan that needs no replan", wasted)


def _waited(record: RunRecord, piece: Piece, reason: str) -> float:
    waits = record.attempt(piece.step, piece.attempt).waits
    if not waits:
        return 0.0
    return length(
        (max(wait.since, piece.start), min(wait.since + wait.seconds, piece.end))
        for wait in waits
        if wait.reason == reason
    )


def _edges(
    record: RunRecord, pieces: list[Piece], critical: list[int], tasks: dict[int, Task], settings: Scheduling
) -> Iterator[Trial]:
    """Only an edge of the critical path can shorten it. Those near its middle can save most."""
    middle = pieces[critical[-1]].end / 2 if critical else 0
    links = [(source, target) for source, target in pairwise(critical) if pieces[target].needs[source]]
    links.sort(key=lambda link: abs(pieces[link[0]].end - middle))
    for source, target in links[: max(3, _SIMULATED_PIECES // max(len(tasks), 1))]:
        need, step = pieces[target].needs[source] or "", pieces[target].step or ""
        only_orders = _only_orders(spec_of(record, pieces[target]), need)
        remark = "which carries no data" if only_orders else "if the step can do without that input"
        text = f"dropping the edge {one_line(need, 200)} → {one_line(step, 200)}, {remark}"
        needs = [other for other in tasks[target].needs if other != source]
        yield (
            Saving("edge", text, edge=(need, step), remark=remark),
            tasks | {target: tasks[target]._replace(needs=needs)},
            settings,
        )


def _only_orders(spec: dict[str, Any], need: str) -> bool:
    """A sub-agent reads all its inputs; a direct call only those that it refers to."""
    return bool(spec.get("tool")) and all(reference.name != need for reference in references(spec))
