"""Explains why a run took as long as it did, what would have saved time, and why it failed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from goalgraph import events as ev
from goalgraph.record import RunRecord
from goalgraph.views.formatting import duration, one_line, printable
from goalgraph.views.savings import savings
from goalgraph.views.terminal import headline, indented, omitted_line, paint, table
from goalgraph.views.timeline import (
    Activity,
    Row,
    activities_of,
    critical_path,
    length,
    ready_at,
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
    work = [span for activity in activities if activity.kind not in WAITS for span in activity.work()]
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
        "model_seconds": sum(activity.spent("model") for activity in activities),
        "tool_seconds": sum(activity.spent("tool") for activity in activities),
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
        if activity.step is not None and activity.kind == "step":
            steps[activity.step]["seconds"] += length(activity.work())
    for row in rows:
        if row.step is not None:
            step = steps[row.step]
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
        return f"({WAITS[part['kind']]}, for {step or 'the run'})"
    return step or ("(looking at the results)" if part["kind"] == "looking" else f"({part['kind']})")


def held_up(step: dict[str, Any]) -> tuple[float, float]:
    """How long a step waited once it had its inputs, and how long for those."""
    waits = step["waits"]
    return sum(waits[kind] for kind in waits if kind != "input"), waits.get("input", 0)


def _wait_lines(steps: list[dict[str, Any]]) -> list[str]:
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
