"""The measured rows as a table and as a chart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

from goalgraph.views.formatting import duration, one_line
from goalgraph.views.render import INK, MUTED, text_element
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
    if any(row["limited"] for row in rows):
        lines.append("The plan's own locks and limits hold in every row, and count towards the bound.")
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


_WIDTH, _MARGIN, _LABELS, _NOTES, _ROW = 760, 24, 210, 150, 22
_STRONG, _PLAIN = "#2563eb", "#a3adbd"


class Bar(NamedTuple):
    label: str
    value: float
    note: str
    strong: bool = False
    mark: float | None = None  # a tick across the bar


def bar_chart(title: str, legend: str, groups: Mapping[str, Sequence[Bar]]) -> str:
    """Groups of horizontal bars as an SVG image. Each group has its own scale, which starts at zero."""
    parts = [_text(_MARGIN, 34, title, 16, bold=True), _text(_MARGIN, 54, legend, 12, MUTED)]
    left, y = _MARGIN + _LABELS, 62
    for heading, bars in groups.items():
        y += _ROW + 8
        parts.append(_text(_MARGIN, y, heading, 13, bold=True))
        unit = (_WIDTH - left - _NOTES - _MARGIN) / (max(bar.value for bar in bars) or 1)
        for bar in bars:
            y += _ROW
            length = max(bar.value * unit, 1)
            fill = _STRONG if bar.strong else _PLAIN
            parts += [
                _text(_MARGIN, y, bar.label, 12, bold=bar.strong),
                f'<rect x="{left}" y="{y - 12}" width="{length:.1f}" height="15" rx="2" fill="{fill}"/>',
                _text(round(left + length) + 8, y, bar.note, 12, MUTED),
            ]
            if bar.mark is not None:
                parts.append(f'<path d="M{left + bar.mark * unit:.1f} {y - 14}v19" stroke="{INK}"/>')
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="system-ui, Helvetica, Arial, sans-serif">',
            f"<title>{escape(title)}</title>",
            f'<rect width="{_WIDTH}" height="{height}" rx="12" fill="#f8f9fb"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, size: int, fill: str = INK, *, bold: bool = False) -> str:
    return text_element(x, y, one_line(text, 110), size, fill, bold=bold)
