"""The task graph as an SVG image, with no program but Python."""

from __future__ import annotations

from html import escape

from goalgraph.views.diagrams import COLORS, CRITICAL, EDGE, INK
from goalgraph.views.layout import BOX_HEIGHT, BOX_WIDTH, COLUMN_GAP, Layout, lay_out
from goalgraph.views.phrases import GLYPHS, one_line, tally
from goalgraph.views.picture import Box, Picture
from goalgraph.views.terminal import cells

_MARGIN, _HEADER = 24, 76
_PITCH = BOX_WIDTH + COLUMN_GAP
_MUTED = "#5b6575"
_EDGE_STYLES = {
    "": (EDGE, 'stroke-width="1.3"'),
    "removed": (EDGE, 'stroke-width="1.3" stroke-dasharray="5 4"'),
    "critical": (CRITICAL, 'stroke-width="2.6"'),
}


def svg(picture: Picture) -> str:
    """Styles are attributes and nothing has an id, so any number of these can share a notebook."""
    layout = lay_out(picture.boxes.values())
    width = max(layout.columns * _PITCH - COLUMN_GAP, 460) + 2 * _MARGIN
    height = layout.height + _HEADER + _MARGIN
    facts = [tally(box.status for box in picture.boxes.values()), "the critical path is drawn thick"]
    if picture.revisions > 1:
        facts.insert(0, f"revision {picture.revision} of {picture.revisions}")
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui, Helvetica, Arial, sans-serif">',
        f"<title>{escape(picture.title)}</title>",
        f'<rect width="{width}" height="{height}" rx="12" fill="#f8f9fb"/>',
        text_element(_MARGIN, 34, _fitted(picture.title, (width - 2 * _MARGIN) // 9), 15, INK, bold=True),
        text_element(_MARGIN, 54, " · ".join(facts) if picture.boxes else "There is no plan.", 12, _MUTED),
        f'<g transform="translate({_MARGIN} {_HEADER})">',
        *(_edge(layout, *edge) for edge in sorted(picture.edges(), key=lambda edge: edge[2] == "critical")),
        *(_box(box, *layout.places[box.id]) for box in picture.boxes.values()),
        "</g>",
        "</svg>",
    ]
    return "\n".join(parts)


def _edge(layout: Layout, source: str, target: str, kind: str) -> str:
    column, y = layout.places[source]
    x = column * _PITCH + BOX_WIDTH
    path = f"M{x} {y}"
    for lane in layout.routes.get((source, target), []):
        path += f"{_curve(x, y, x + COLUMN_GAP, lane)}h{BOX_WIDTH}"
        x, y = x + _PITCH, lane
    column, end_y = layout.places[target]
    end_x = column * _PITCH - 7
    color, stroke = _EDGE_STYLES[kind]
    return (
        f'<path d="{path}{_curve(x, y, end_x, end_y)}" fill="none" stroke="{color}" {stroke}/>'
        f'<path d="M{end_x} {end_y - 4}l7 4l-7 4z" fill="{color}"/>'
    )


def _curve(x: int, y: int, end_x: int, end_y: int) -> str:
    middle = (x + end_x) // 2
    return f"C{middle} {y} {middle} {end_y} {end_x} {end_y}"


def _box(box: Box, column: int, middle: int) -> str:
    fill, outline = COLORS[box.status]
    stroke = f'stroke="{CRITICAL}" stroke-width="2"' if box.critical else f'stroke="{outline}"'
    if box.mark == "removed":
        stroke += ' stroke-dasharray="5 4"'
    tip = "\n".join(filter(None, [one_line(box.id, 500), box.action, box.problem]))
    return (
        f'<g transform="translate({column * _PITCH} {middle - BOX_HEIGHT // 2})"><title>{escape(tip)}</title>'
        f'<rect width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="10" fill="{fill}" {stroke}/>'
        + text_element(12, 22, GLYPHS[box.status], 13, outline, bold=True)
        + text_element(29, 22, _fitted(one_line(box.id, 500), 20, keep_end=True), 13, INK, bold=True)
        + text_element(12, 40, _fitted(box.folded or box.problem or box.action, 30), 11, _MUTED)
        + text_element(12, 57, box.facts, 11, outline if box.status != "pending" else _MUTED)
        + "</g>"
    )


def text_element(x: int, y: int, text: str, size: int, color: str, *, bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x}" y="{y}" font-size="{size}" fill="{color}"{weight}>{escape(text)}</text>'


def _fitted(text: str, room: int, *, keep_end: bool = False) -> str:
    """Long ids tend to differ at their end, and sentences at their start."""
    if cells(text) <= room:
        return text
    text = text[-room:] if keep_end else text[:room]
    while cells(text) >= room:
        text = text[1:] if keep_end else text[:-1]
    return f"…{text}" if keep_end else f"{text}…"
