"""Explains why a run took as long as it did, what would have saved time, and why it failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msgspec import Struct, structs, to_builtins

from goalgraph import events as ev
from goalgraph.plan.scoping import names_read
from goalgraph.record import RunRecord
from goalgraph.views.formatting import duration, one_line, printable
from goalgraph.views.simulate import Task, simulate
from goalgraph.views.terminal import headline, indented, omitted_line, paint, table
from goalgraph.views.timeline import (
    Activity,
    Row,
    Scheduling,
    activities_of,
    as_task,
    critical_path,
    fan_out_limit,
    length,
    ready_at,
    scheduling_of,
    spec_of,
    stops,
    timeline,
)

WAITS = {
    "input": "an input",
    "slot": "a slot",
    "lock": "a lock",
    "level": "its level",
    "replan": "a replan",
    "rate_limit": "a rate limit",
    "concurrency": "a cap on calls",
    "retry": "a retry",
    "person": "a person",
    "message": "a message",
    "stopped": "a resume",
    "scheduler": "the scheduler",
}


def why_json(record: RunRecord) -> dict[str, Any]:
    activities = activities_of(record)
    return explain(record, activities, timeline(record, activities))


def explain(record: RunRecord, activities: list[Activity], rows: list[Row]) -> dict[str, Any]:
    """Like `why_json`, for a caller that already has the activities and the timeline."""
    path = critical_path(activities)
    parts = _parts([activities[index] for index in path.chain])
    steps = _steps(record, activities, rows)
    waits: Counter[str] = Counter()
    for step in steps:
        waits.update(step["waits"])
    work = [(activity.start, activity.end) for activity in activities if activity.kind not in WAITS]
    total_work = sum(end - start for start, end in work)
    saved = [] if record.status == "running" else savings(record, activities, path.chain)
    return {
        "run_id": record.run_id,
        "status": record.status,
        "stop_reason": record.stop_reason,
        "seconds": record.seconds,
        "stopped": length(stops(record)),
        "overhead": record.seconds - length([*stops(record), *((a.start, a.end) for a in activities)]),
        "total_work": total_work,
        "parallelism": total_work / (length(work) or 1),
        "critical_path": {
            "seconds": path.seconds,
            "steps": list(dict.fromkeys(part["step"] for part in parts if part["step"] is not None)),
            "parts": parts,
        },
        "model_seconds": sum(row.spent("model") for row in rows),
        "tool_seconds": sum(row.spent("tool") for row in rows),
        "waits": {kind: waits[kind] for kind in WAITS if waits[kind]},
        "steps": steps,
        "savings": to_builtins(saved),
        "failures": _failures(record),
    }


def _parts(chain: list[Activity]) -> list[dict[str, Any]]:
    """The parts of the critical path. The stretches of one attempt make one part, placed at the last."""
    parts: dict[object, dict[str, Any]] = {}
    if chain and chain[0].release:  # a step that began while the plan was written, or new information
        kind = "planning" if chain[0].kind == "step" else "person"
        parts["release"] = {"kind": kind, "step": None, "seconds": chain[0].release}
    for number, activity in enumerate(chain):
        key = number if activity.step is None else (activity.kind, activity.step, activity.attempt)
        before = parts.pop(key, {"seconds": 0.0})
        parts[key] = {
            "kind": activity.kind,
            "step": activity.step,
            "seconds": before["seconds"] + activity.seconds,
        }
    return list(parts.values())


def _steps(record: RunRecord, activities: list[Activity], rows: list[Row]) -> list[dict[str, Any]]:
    """Each step's working time, and how long it waited for what."""
    steps: dict[str, dict[str, Any]] = {}
    for activity in activities:
        if activity.step is not None and activity.step not in steps:
            inputs = [need for need, through in activity.needs.items() if through]
            last = max(inputs, key=lambda need: activities[need].end, default=None)
            others = [activities[need].end for need, through in activity.needs.items() if not through]
            waited = ready_at(activity, activities) - max([activity.release, *others])
            steps[activity.step] = {
                "id": activity.step,
                "seconds": 0.0,
                "waits": {"input": waited} if last is not None and waited > 0 else {},
                "last_input": None if last is None else activity.needs[last],
            }
    for row in rows:
        if row.step is not None:
            step = steps[row.step]
            step["seconds"] += row.spent("step")
            for kind in dict.fromkeys(kind for kind, _, _ in row.segments if kind in WAITS):
                step["waits"][kind] = step["waits"].get(kind, 0.0) + row.spent(kind)
    return list(steps.values())


def _failures(record: RunRecord) -> list[dict[str, Any]]:
    """Each step that is still failed, with the outcome of its replan and the steps skipped because of it."""
    if record.status == "succeeded":
        return []
    failed = {step.id: step for step in record.plan_steps() if step.status == "failed"}
    skipped: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for step in record.plan_steps():
        if step.status == "skipped" and (cause := step.skip_cause) is not None:
            fallen = (n for n in step.node.needs if n == cause or record.steps[n].skip_cause == cause)
            skipped[cause].append({"step": step.id, "through": next(fallen, cause)})
    abandoned = {
        step_id: replan.ended.reason
        for replan in record.replans
        if isinstance(replan.ended, ev.ReplanAbandoned)
        for step_id in replan.errors
    }
    return [
        {
            "step": step.id,
            "error": step.error,
            "optional": bool(step.node.spec.get("optional")),
            "replan_abandoned": abandoned.get(step.id),
            "skipped": skipped[step.id],
        }
        for step in sorted(failed.values(), key=lambda step: (not skipped[step.id], step.finished or 0))
    ]


_MAX_SAVINGS, _MAX_EDGES = 8, 3
_MIN_SAVING = 0.02  # as a share of the simulated run's time
_MAX_SIMULATED = 40_000  # bounds the work of trying edges, and of trying locks


class Saving(Struct, omit_defaults=True):
    """The time that one change, such as lifting a limit or dropping an edge, would have saved."""

    kind: str
    text: str
    seconds: float = 0.0
    edge: tuple[str, str] | None = None
    remark: str = ""


Trial = tuple[Saving, dict[int, Task], Scheduling]


def savings(record: RunRecord, activities: list[Activity], critical: list[int]) -> list[Saving]:
    """The changes that would have saved most time, largest first.

    Each is found by simulating the recorded times with and without that one change, so savings don't add up.
    """
    tasks, settings = _as_it_ran(record, activities)
    baseline = _simulated_seconds(tasks, settings)
    trials = (
        _limit_trials(tasks, settings),
        _wait_trials(record, activities, tasks, settings),
        _edge_trials(record, activities, critical, tasks, settings),
    )
    found = [
        structs.replace(saving, seconds=baseline - _simulated_seconds(changed, lifted))
        for kind in trials
        for saving, changed, lifted in kind
    ]
    worthwhile = [saving for saving in found if saving.seconds >= max(baseline * _MIN_SAVING, 0.001)]
    worthwhile.sort(key=lambda saving: -round(saving.seconds, 6))
    lesser_edges = [saving for saving in worthwhile if saving.edge][_MAX_EDGES:]
    return [saving for saving in worthwhile if saving not in lesser_edges][:_MAX_SAVINGS]


def _simulated_seconds(tasks: dict[int, Task], settings: Scheduling) -> float:
    return simulate(
        tasks, slots=settings.slots, schedule=settings.schedule, resources=settings.resources
    ).seconds


def _as_it_ran(record: RunRecord, activities: list[Activity]) -> tuple[dict[int, Task], Scheduling]:
    """The run's tasks and limits. A fan-out's `max_parallel` becomes a lock, told apart by its prefix."""
    settings = scheduling_of(record)
    resources = {f"lock:{name}": slots for name, slots in settings.resources.items()}
    tasks = {}
    for index, activity in enumerate(activities):
        locks = []
        if activity.kind == "step" and activity.step is not None:
            locks = [f"lock:{name}" for name in dict.fromkeys(spec_of(record, activity).get("locks", ()))]
            if limit := fan_out_limit(record, activity.step):
                locks.append(f"items:{limit[0]}")
                resources[locks[-1]] = limit[1]
        tasks[index] = as_task(activity)._replace(locks=locks)
    return tasks, structs.replace(settings, resources=resources)


def _limit_trials(tasks: dict[int, Task], settings: Scheduling) -> Iterator[Trial]:
    if settings.schedule != "eager":
        text = f"the eager schedule in place of {settings.schedule}"
        yield Saving("schedule", text), tasks, structs.replace(settings, schedule="eager")
    if settings.slots and settings.slots < len(tasks):
        text = f"lifting max_parallel, which is {settings.slots}"
        yield Saving("max_parallel", text), tasks, structs.replace(settings, slots=None)
    locks = list(dict.fromkeys(lock for task in tasks.values() for lock in task.locks))
    for lock in locks[: max(3, _MAX_SIMULATED // max(len(tasks), 1))]:
        kind, _, name = lock.partition(":")
        text = f"more slots for the resource {one_line(name)}"
        if kind == "items":
            kind, text = "max_parallel", f"lifting the max_parallel of {one_line(name)}"
        lifted = structs.replace(settings, resources={**settings.resources, lock: len(tasks)})
        yield Saving(kind, text), tasks, lifted


def _wait_trials(
    record: RunRecord, activities: list[Activity], tasks: dict[int, Task], settings: Scheduling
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
        yield from trial(
            reason, text, {n: _waited(record, activity, reason) for n, activity in enumerate(activities)}
        )
    for kind, text in (
        ("person", "no waits for people"),
        ("planning", "a ready plan, as `goalgraph plan` writes it"),
        ("looking", "a plan that needs no look at its results"),
        ("answering", "an answer template in the plan"),
    ):
        if kind != "answering" or "synthesizer" in record.usage_by_role:
            yield from trial(kind, text, {n: p.seconds for n, p in enumerate(activities) if p.kind == kind})
    replanned = {step for replan in record.replans for step in replan.errors}
    wasted = {
        index: activity.seconds
        for index, activity in enumerate(activities)
        if activity.kind == "replanning"
        or (activity.step in replanned and record.attempt(activity.step, activity.attempt).status == "failed")
    }
    yield from trial("replanning", "a first plan that needs no replan", wasted)


def _waited(record: RunRecord, activity: Activity, reason: str) -> float:
    waits = record.attempt(activity.step, activity.attempt).waits
    if not waits:
        return 0.0
    return length(
        (max(wait.since, activity.start), min(wait.since + wait.seconds, activity.end))
        for wait in waits
        if wait.reason == reason
    )


def _edge_trials(
    record: RunRecord,
    activities: list[Activity],
    critical: list[int],
    tasks: dict[int, Task],
    settings: Scheduling,
) -> Iterator[Trial]:
    """Try dropping each edge of the critical path. Those near its middle can save most, and go first."""
    middle = activities[critical[-1]].end / 2 if critical else 0
    links = [(source, target) for source, target in pairwise(critical) if activities[target].needs[source]]
    links.sort(key=lambda link: abs(activities[link[0]].end - middle))
    for source, target in links[: max(3, _MAX_SIMULATED // max(len(tasks), 1))]:
        need, step = activities[target].needs[source] or "", activities[target].step or ""
        no_data = _carries_no_data(spec_of(record, activities[target]), need)
        remark = "which carries no data" if no_data else "if the step can do without that input"
        text = f"dropping the edge {one_line(need, 200)} → {one_line(step, 200)}, {remark}"
        needs = [other for other in tasks[target].needs if other != source]
        changed = tasks | {target: tasks[target]._replace(needs=needs)}
        yield Saving("edge", text, edge=(need, step), remark=remark), changed, settings


def _carries_no_data(spec: dict[str, Any], need: str) -> bool:
    """Whether the edge carries no data. A sub-agent reads all its inputs; a call or code, those it names."""
    return ("tool" in spec or "code" in spec) and need not in names_read(spec)


_MAX_LINES = 15
_BAR = 24


def why_text(record: RunRecord) -> str:
    why = why_json(record)
    lines = [headline(record)]
    if record.status != "succeeded" and record.stop_reason:
        lines.append(indented(printable(record.stop_reason)))
    sections = {
        "What went wrong": list(_failure_lines(why["failures"])),
        "Time": _total_lines(why),
        "Critical path": _path_lines(why["critical_path"]["parts"]),
        "What steps waited for": _wait_lines(why["steps"]),
        "What would save time (simulated on the recorded times, one change at a time)": table(
            [[duration(saving["seconds"]), saving["text"]] for saving in why["savings"]], right=[0]
        ),
    }
    for title, body in sections.items():
        if body:
            lines += ["", paint(title, "bold"), *body]
    return "\n".join(lines)


def _bar(seconds: float, longest: float) -> str:
    return "█" * round(_BAR * seconds / longest) or "▏" if longest else ""


def _total_lines(why: dict[str, Any]) -> list[str]:
    wall, path, work = why["seconds"], why["critical_path"]["seconds"], why["total_work"]
    if not (wall and path):
        return []
    calls = [
        f"{duration(why[f'{kind}_seconds'])} in {kind}s"
        for kind in ("model", "tool")
        if why[f"{kind}_seconds"]
    ]
    idle = {"stopped": "stopped", "overhead": "in start-up and scheduling"}
    shares = [f"{duration(why[key])} {words}" for key, words in idle.items() if why[key] > wall * 0.05]
    rows = [
        ("wall time", wall, "; ".join([f"{wall / path:.2f} × the critical path", *shares])),
        ("critical path", path, "the least that this plan could have taken"),
        ("total work", work, "; ".join([f"{why['parallelism']:.1f} at once on average", *calls])),
    ]
    longest = max(wall, work)
    cells = [[n, duration(s), paint(_bar(s, longest), "running"), paint(note, "dim")] for n, s, note in rows]
    return table(cells, right=[1])


def _path_lines(parts: list[dict[str, Any]]) -> list[str]:
    longest = sorted(range(len(parts)), key=lambda number: -parts[number]["seconds"])[:_MAX_LINES]
    rows = [
        [
            _part_name(part),
            duration(part["seconds"]),
            paint(_bar(part["seconds"], parts[longest[0]]["seconds"]), "critical"),
        ]
        for part in (parts[number] for number in sorted(longest))
    ]
    return table(rows, right=[1]) + omitted_line(len(parts) - len(rows), "shorter part")


def _part_name(part: dict[str, Any]) -> str:
    step = one_line(part["step"] or "", 200)
    if part["kind"] in WAITS:
        return f"({WAITS[part['kind']]}, for {step or 'the plan'})"
    return step or ("(looking at the results)" if part["kind"] == "looking" else f"({part['kind']})")


def _wait_lines(steps: list[dict[str, Any]]) -> list[str]:
    def held_up(step: dict[str, Any]) -> tuple[float, float]:
        waits = step["waits"]
        return sum(waits[kind] for kind in waits if kind != "input"), waits.get("input", 0)

    waiting = sorted((step for step in steps if step["waits"]), key=held_up, reverse=True)
    rows = [[one_line(step["id"], 200), "; ".join(_reasons(step))] for step in waiting[:_MAX_LINES]]
    return table(rows) + omitted_line(len(waiting) - len(rows))


def _reasons(step: dict[str, Any]) -> Iterator[str]:
    for kind, seconds in step["waits"].items():
        what = f"its input {one_line(step['last_input'], 200)}" if kind == "input" else WAITS[kind]
        yield f"{duration(seconds)} for {what}"


def _failure_lines(failures: list[dict[str, Any]]) -> Iterator[str]:
    for failure in failures[:_MAX_LINES]:
        optional = " (optional)" if failure["optional"] else ""
        title = paint(f"✗ {one_line(failure['step'], 200)} failed{optional}:", "failed")
        yield f"  {title} {one_line(failure['error'] or '', 500)}"
        if failure["replan_abandoned"] is not None:
            yield f"    The replan came to nothing: {one_line(failure['replan_abandoned'], 500)}"
        after: defaultdict[str, list[str]] = defaultdict(list)
        for skipped in failure["skipped"]:
            after[skipped["through"]].append(skipped["step"])
        stack, shown = [(step, 0) for step in reversed(after[failure["step"]])], 0
        while stack and shown < _MAX_LINES:
            step, depth = stack.pop()
            yield f"    {'   ' * depth}└─ {one_line(step, 200)} {paint('was skipped', 'dim')}"
            stack += [(other, depth + 1) for other in reversed(after[step])]
            shown += 1
        yield from omitted_line(len(failure["skipped"]) - shown, "more skipped step")
    yield from omitted_line(len(failures) - _MAX_LINES, "more failure")
