"""Groups of horizontal bars as an SVG image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from goalgraph.views.diagrams import INK
from goalgraph.views.phrases import one_line
from goalgraph.views.svg import text_element

_WIDTH, _MARGIN, _LABELS, _NOTES, _ROW = 760, 24, 210, 150, 22
_STRONG, _PLAIN, _MUTED = "#2563eb", "#a3adbd", "#5b6575"


class Bar(NamedTuple):
    label: str
    value: float
    note: str
    strong: bool = False
    mark: float | None = None  # a tick across the bar


def bar_chart(title: str, legend: str, groups: Mapping[str, Sequence[Bar]]) -> str:
    """Each group has a scale of its own, which starts at zero."""
    parts = [_text(_MARGIN, 34, title, 16, bold=True), _text(_MARGIN, 54, legend, 12, _MUTED)]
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
                _text(round(left + length) + 8, y, bar.note, 12, _MUTED),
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
