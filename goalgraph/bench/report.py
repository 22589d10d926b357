"""The measured rows as a table and as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from goalgraph.bench.chart import Bar, bar_chart
from goalgraph.views.phrases import duration, one_line
from goalgraph.views.terminal import paint, table
from goalgraph.wording import count

Row = dict[str, Any]
_BAR_CELLS = 24
_HEADINGS = ("schedule", "slots", "wall time", "spread", "speed-up", "over bound", "")


def report_text(rows: Sequence[Row]) -> str:
    lines = []
    for heading, group in _groups(rows).items():
        longest = max(row["seconds"] for row in group)
        cells = [[paint(name, "dim") for name in _HEADINGS], *(_cells(row, longest) for row in group)]
        lines += [paint(heading, "bold"), *table(cells, right=range(1, 6)), ""]
    lines.append("Wall time is the median, and spread is half the range of the repeats.")
    lines.append(
        "The bound is the critical path, or the work shared evenly among the slots if that is longer."
    )
    return "\n".join(lines)


def report_chart(rows: Sequence[Row]) -> str:
    groups = {heading: [_bar(row) for row in group] for heading, group in _groups(rows).items()}
    return bar_chart("Wall time by schedule", "Shorter is better. The tick marks the lower bound.", groups)


def _groups(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {heading: list(group) for heading, group in groupby(rows, _heading)}


def _heading(row: Row) -> str:
    scaled = "" if row["time_scale"] == 1 else f", times scaled by {row['time_scale']:.3g}"
    sizes = f"work {duration(row['work'])}, critical path {duration(row['critical_path'])}"
    return f"{one_line(row['workload'], 40)}: {count(row['steps'], 'step')}, {sizes}{scaled}"


def _cells(row: Row, longest: float) -> list[str]:
    return [
        row["schedule"],
        str(row["max_parallel"] or "any"),
        duration(row["seconds"]),
        f"±{(row['slowest'] - row['fastest']) / 2 / row['seconds']:.0%}",
        f"{row['speedup']:.2f}×",
        "-" if row["over_lower_bound"] is None else f"{row['over_lower_bound']:.2f}",
        "█" * max(1, round(_BAR_CELLS * row["seconds"] / longest)),
    ]


def _bar(row: Row) -> Bar:
    slots = count(row["max_parallel"], "slot") if row["max_parallel"] else "no limit"
    note = f"{duration(row['seconds'])}, {row['speedup']:.1f}× speed-up"
    return Bar(
        f"{row['schedule']}, {slots}", row["seconds"], note, row["schedule"] == "eager", row["lower_bound"]
    )
