"""The explanation of a run, for a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from goalgraph.record import RunRecord
from goalgraph.views.phrases import duration, one_line, safe
from goalgraph.views.terminal import headline, indented, left_out, paint, table
from goalgraph.views.why import WAITS, why_json

_MOST_LINES = 15
_BAR = 24


def why_text(record: RunRecord) -> str:
    why = why_json(record)
    lines = [headline(record)]
    if record.status != "succeeded" and record.stop_reason:
        lines.append(indented(safe(record.stop_reason)))
    sections = {
        "What went wrong": list(_failures(why["failures"])),
        "Time": _totals(why),
        "Critical path": _path(why["critical_path"]["parts"]),
        "What steps waited for": _waits(why["steps"]),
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


def _totals(why: dict[str, Any]) -> list[str]:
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
    return table(
        [
            [name, duration(s), paint(_bar(s, longest), "running"), paint(note, "dim")]
            for name, s, note in rows
        ],
        right=[1],
    )


def _path(parts: list[dict[str, Any]]) -> list[str]:
    longest = sorted(range(len(parts)), key=lambda number: -parts[number]["seconds"])[:_MOST_LINES]
    rows = [
        [
            _part_name(part),
            duration(part["seconds"]),
            paint(_bar(part["seconds"], parts[longest[0]]["seconds"]), "critical"),
        ]
        for part in (parts[number] for number in sorted(longest))
    ]
    return table(rows, right=[1]) + left_out(len(parts) - len(rows), "shorter part")


def _part_name(part: dict[str, Any]) -> str:
    step = one_line(part["step"] or "", 200)
    if part["kind"] in WAITS:
        return f"({WAITS[part['kind']]}, for {step or 'the plan'})"
    return step or f"({part['kind']})"


def _waits(steps: list[dict[str, Any]]) -> list[str]:
    def held_up(step: dict[str, Any]) -> tuple[float, float]:
        waits = step["waits"]
        return sum(waits[kind] for kind in waits if kind != "input"), waits.get("input", 0)

    waiting = sorted((step for step in steps if step["waits"]), key=held_up, reverse=True)
    rows = [[one_line(step["id"], 200), "; ".join(_reasons(step))] for step in waiting[:_MOST_LINES]]
    return table(rows) + left_out(len(waiting) - len(rows))


def _reasons(step: dict[str, Any]) -> Iterator[str]:
    for kind, seconds in step["waits"].items():
        what = f"its input {one_line(step['last_input'], 200)}" if kind == "input" else WAITS[kind]
        yield f"{duration(seconds)} for {what}"


def _failures(failures: list[dict[str, Any]]) -> Iterator[str]:
    for failure in failures[:_MOST_LINES]:
        optional = " (optional)" if failure["optional"] else ""
        title = paint(f"✗ {one_line(failure['step'], 200)} failed{optional}:", "failed")
        yield f"  {title} {one_line(failure['error'] or '', 500)}"
        if failure["replan_abandoned"] is not None:
            yield f"    The replan came to nothing: {one_line(failure['replan_abandoned'], 500)}"
        after: defaultdict[str, list[str]] = defaultdict(list)
        for skipped in failure["skipped"]:
            after[skipped["through"]].append(skipped["step"])
        stack, shown = [(step, 0) for step in reversed(after[failure["step"]])], 0
        while stack and shown < _MOST_LINES:
            step, depth = stack.pop()
            yield f"    {'   ' * depth}└─ {one_line(step, 200)} {paint('was skipped', 'dim')}"
            stack += [(other, depth + 1) for other in reversed(after[step])]
            shown += 1
        yield from left_out(len(failure["skipped"]) - shown, "more skipped step")
    yield from left_out(len(failures) - _MOST_LINES, "more failure")
