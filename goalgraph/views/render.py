"""Draws a run's task graph as terminal text, Mermaid, Graphviz DOT or SVG, with no other program."""

from __future__ import annotations

import re
from collections import Counter
from html import escape

from goalgraph.errors import InputError, did_you_mean
from goalgraph.record import RunRecord
from goalgraph.views.formatting import GLYPHS, SIGNS, duration, id_list, one_line, status_counts
from goalgraph.views.graph import Box, Graph, flattened, graph_at
from goalgraph.views.layout import BOX_HEIGHT, BOX_WIDTH, COLUMN_GAP, Layout, lay_out, levels
from goalgraph.views.page import report_html
from goalgraph.views.terminal import code_block, paint, plain, table, text_width
from goalgraph.wording import clipped, count

FORMATS = ("text", "mermaid", "dot", "svg", "html")


def render_graph(record: RunRecord, format: str, revision: int | None = None, *, color: bool = False) -> str:
    """The graph in one of the `FORMATS`, as it stood at the end of a revision (by default the last)."""
    if format not in FORMATS:
        hint = did_you_mean(format, FORMATS)
        raise InputError(f"unknown format {format!r}{hint}; the formats are {', '.join(FORMATS)}")
    if format == "html":
        return report_html(record, revision)
    draw = {"text": text_graph, "mermaid": mermaid, "dot": dot, "svg": svg}[format]
    drawing = draw(flattened(graph_at(record, revision)))
    return drawing if color else plain(drawing)


_MAX_RAILS = 12


def text_graph(graph: Graph) -> str:
    """The graph for a terminal: one step a line, level by level, with edges drawn as rails if they fit."""
    level = levels(graph.boxes.values())
    boxes = sorted(graph.boxes.values(), key=lambda box: level[box.id])
    size = f"{count(len(boxes), 'step')} in {count(len(set(level.values())), 'level')}"
    if graph.revisions > 1:
        size += f", revision {graph.revision} of {graph.revisions}"
    lines = [paint(graph.title, "bold"), paint(size, "dim"), ""]
    if not boxes:
        return "\n".join([*lines, "There is no plan."])

    rails = _rails(boxes)
    started = any(box.status != "pending" for box in boxes)
    rows = [_text_row(box, rails[row][0] if rails else _glyph(box), started) for row, box in enumerate(boxes)]
    width = max(text_width(row[0]) for row in rows) + 3 * any(box.mark for box in boxes)
    for row, line in enumerate(table(rows, indent="", right=[4])):
        if not rails and (row == 0 or level[boxes[row].id] != level[boxes[row - 1].id]):
            lines.append(paint(f"level {level[boxes[row].id] + 1}", "dim"))
        box = boxes[row]
        onward = rails[row][1] if rails else ""
        margin = paint(onward, "dim") + " " * (width - len(onward) + 2)
        lines += [line, *(margin + text for text in code_block(box.code, box.checks, box.calls))]
    marks = dict.fromkeys(f"{SIGNS[box.mark]} {box.mark}" for box in boxes if box.mark)
    return "\n".join([*lines, "", paint("   ".join(["* critical path", "← needs", *marks]), "dim")])


def _glyph(box: Box) -> str:
    return paint(GLYPHS[box.status], box.status)


def _text_row(box: Box, rail: str, started: bool) -> list[str]:
    name = paint(one_line(box.id, 200), "bold") + (paint(" *", "critical") if box.critical else "")
    remark = paint(one_line(box.problem, 80), box.status) or box.folded or one_line(box.caption, 60)
    needs = paint(f"← {id_list(box.needs)}", "dim") if box.needs else ""
    untrusted = paint("untrusted", "waiting") if box.untrusted else ""
    return [
        rail,
        paint(SIGNS.get(box.mark, ""), box.mark),
        name,
        paint(box.status, box.status) + (paint(f", {box.undo}", "changed") if box.undo else "")
        if started
        else "",
        "" if box.seconds is None else duration(box.seconds),
        "  ".join(filter(None, [untrusted, remark, needs])),
    ]


def _rails(boxes: list[Box]) -> list[tuple[str, str]] | None:
    """The lines left of each row and left of the text beneath it, as in `git log --graph`.

    None if too many would run side by side.
    """
    readers = Counter(need for box in boxes for need in box.needs)
    rails: list[str | None] = []
    lines = []
    for box in boxes:
        readers.subtract(box.needs)
        joined = [place for place, source in enumerate(rails) if source in box.needs]
        ending = [place for place in joined if not readers[rails[place] or ""]]
        if not ending and None not in rails:
            rails.append(None)
        own = ending[0] if ending else rails.index(None)
        if len(rails) > _MAX_RAILS:
            return None

        first, last = min(own, *joined, own), max(own, *joined, own)
        parts = []
        for place, source in enumerate(rails):
            if place in joined:
                corners = "╰┴╯" if place in ending else "├┼┤"
                parts.append(corners[0 if place == first else 2 if place == last else 1])
            else:
                parts.append("─" if first < place < last else " " if source is None else "│")
            parts.append("─" if first <= place < last else " ")
        before, after = "".join(parts[: own * 2]), "".join(parts[own * 2 + 1 :]).rstrip()
        for place in ending:
            rails[place] = None
        rails[own] = box.id if readers[box.id] else None
        onward = " ".join(" " if source is None else "│" for source in rails).rstrip()
        lines.append((paint(before, "dim") + _glyph(box) + paint(after, "dim"), onward))
    return lines


# Fill and outline by status.
COLORS = {
    "pending": ("#ffffff", "#9aa3b2"),
    "running": ("#e8f0fe", "#2563eb"),
    "waiting": ("#fef5dd", "#b45309"),
    "done": ("#e9f7ef", "#15803d"),
    "failed": ("#fdecec", "#d12d2d"),
    "skipped": ("#f1f3f6", "#6b7482"),
    "cancelled": ("#f1f3f6", "#6b7482"),
}
INK, MUTED, EDGE, CRITICAL = "#1a2130", "#5b6575", "#9aa3b2", "#7c3aed"

# Mermaid reads markup, Markdown and its own directives in labels, but not if they are entities.
_MERMAID_SPECIAL = re.compile(r"[^\w ,./()=+?'·…✓✗○▶↷■\[\]-]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|(?<=www)\.")
# Mermaid finds maths and icons even in entities, so an invisible word joiner breaks up their markers.
_MERMAID_SIGNS = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)")


def mermaid(graph: Graph) -> str:
    node = _node_names(graph)
    lines = ["flowchart LR"]
    for box in graph.boxes.values():
        label = "<br/>".join(_mermaid_text(line.removesuffix("\n")) for line in _label(box))
        lines.append(f'  {node[box.id]}("{label}"):::{box.status}')
    arrows = {"": "-->", "critical": "==>", "removed": "-.->"}
    lines += [f"  {node[source]} {arrows[kind]} {node[target]}" for source, target, kind in graph.edges()]
    for status in dict.fromkeys(box.status for box in graph.boxes.values()):
        fill, outline = COLORS[status]
        lines.append(f"  classDef {status} fill:{fill},stroke:{outline},color:{INK}")
    for name, style, members in (
        ("code", "text-align:left", [box for box in graph.boxes.values() if box.code]),
        ("critical", "stroke-width:3px", [box for box in graph.boxes.values() if box.critical]),
        ("removed", "stroke-dasharray:5 4", [box for box in graph.boxes.values() if box.mark == "removed"]),
    ):
        if members:
            lines += [f"  classDef {name} {style}", f"  class {','.join(node[b.id] for b in members)} {name}"]
    return "\n".join(lines)


def _mermaid_text(text: str) -> str:
    text = _MERMAID_SIGNS.sub("\u2060", text)
    return _MERMAID_SPECIAL.sub(lambda match: f"#{ord(match[0])};", text)


def dot(graph: Graph) -> str:
    node = _node_names(graph)
    lines = [
        "digraph plan {",
        f'  graph [rankdir=LR, fontname="Helvetica", labelloc=t, label={_dot_label([graph.title])}]',
        f'  node [shape=box, fontname="Helvetica", fontsize=11, fontcolor="{INK}", margin="0.16,0.1"]',
        f'  edge [color="{EDGE}", arrowsize=0.7]',
    ]
    for box in graph.boxes.values():
        fill, outline = COLORS[box.status]
        style = "rounded,filled,dashed" if box.mark == "removed" else "rounded,filled"
        lines.append(
            f'  {node[box.id]} [label={_dot_label(_label(box))}, style="{style}", fillcolor="{fill}", '
            f'color="{outline}", penwidth={2.5 if box.critical else 1}]'
        )
    styles = {"": "", "critical": f' [color="{CRITICAL}", penwidth=2.5]', "removed": " [style=dashed]"}
    lines += [f"  {node[source]} -> {node[target]}{styles[kind]}" for source, target, kind in graph.edges()]
    return "\n".join([*lines, "}"])


def _node_names(graph: Graph) -> dict[str, str]:
    """A generated node name for each step, so that any step id is safe: it appears only in a label."""
    return {step_id: f"n{number}" for number, step_id in enumerate(graph.boxes)}


def _label(box: Box) -> list[str]:
    """The lines of a box. Those of the source and the calls end in a newline, to be set flush left."""
    name = f"{GLYPHS[box.status]} {one_line(box.id, 200)}"
    # Ordinary spaces at the start of a line would be dropped.
    code = ["\xa0" * (len(line) - len(line.lstrip())) + line.lstrip() for line in box.code if line.strip()]
    block = [clipped(line, 64) + "\n" for line in (*code, *box.checks, *box.calls)]
    return [line for line in (name, one_line(box.caption, 48), *block, box.folded, box.facts) if line]


def _dot_label(lines: list[str]) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    ended = (line[:-1] + "\\l" if line.endswith("\n") else line + "\\n" for line in escaped)
    return '"' + "".join(ended).removesuffix("\\n") + '"'


_MARGIN, _HEADER = 24, 76
_PITCH = BOX_WIDTH + COLUMN_GAP
_EDGE_STYLES = {
    "": (EDGE, 'stroke-width="1.3"'),
    "removed": (EDGE, 'stroke-width="1.3" stroke-dasharray="5 4"'),
    "critical": (CRITICAL, 'stroke-width="2.6"'),
}


def svg(graph: Graph) -> str:
    """The graph as an SVG image. It uses no style sheet and no ids, so many can share one notebook."""
    layout = lay_out(graph.boxes.values())
    width = max(layout.columns * _PITCH - COLUMN_GAP, 460) + 2 * _MARGIN
    height = layout.height + _HEADER + _MARGIN
    facts = [status_counts(box.status for box in graph.boxes.values()), "the critical path is drawn thick"]
    if graph.revisions > 1:
        facts.insert(0, f"revision {graph.revision} of {graph.revisions}")
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="system-ui, Helvetica, Arial, sans-serif">',
        f"<title>{escape(graph.title)}</title>",
        f'<rect width="{width}" height="{height}" rx="12" fill="#f8f9fb"/>',
        text_element(_MARGIN, 34, _fitted(graph.title, (width - 2 * _MARGIN) // 9), 15, INK, bold=True),
        text_element(_MARGIN, 54, " · ".join(facts) if graph.boxes else "There is no plan.", 12, MUTED),
        f'<g transform="translate({_MARGIN} {_HEADER})">',
        *(_svg_edge(layout, *edge) for edge in sorted(graph.edges(), key=lambda edge: edge[2] == "critical")),
        *(_svg_box(box, *layout.places[box.id]) for box in graph.boxes.values()),
        "</g>",
        "</svg>",
    ]
    return "\n".join(parts)


def _svg_edge(layout: Layout, source: str, target: str, kind: str) -> str:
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


def _svg_box(box: Box, column: int, middle: int) -> str:
    fill, outline = COLORS[box.status]
    stroke = f'stroke="{CRITICAL}" stroke-width="2"' if box.critical else f'stroke="{outline}"'
    if box.mark == "removed":
        stroke += ' stroke-dasharray="5 4"'
    about = [one_line(box.id, 500), box.caption, *box.code, *box.checks, *box.calls, box.problem]
    tip = "\n".join(filter(None, about))
    checks = " ".join(line.partition(" ")[0] for line in box.checks)
    # A tab on the upper edge names the checks, for which the box has no room.
    tab_width = 6 * len(checks) + 15
    tab = (
        f'<rect x="12" y="-7" width="{tab_width}" height="14" rx="7" fill="#ffffff" stroke="{outline}"/>'
        + text_element(18, 3, checks, 10, MUTED)
    )
    return (
        f'<g transform="translate({column * _PITCH} {middle - BOX_HEIGHT // 2})"><title>{escape(tip)}</title>'
        f'<rect width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="10" fill="{fill}" {stroke}/>'
        + text_element(12, 22, GLYPHS[box.status], 13, outline, bold=True)
        + text_element(29, 22, _fitted(one_line(box.id, 500), 20, keep_end=True), 13, INK, bold=True)
        + text_element(12, 40, _fitted(box.folded or box.problem or box.action, 30), 11, MUTED)
        + text_element(12, 57, box.facts, 11, outline if box.status != "pending" else MUTED)
        + (tab if checks else "")
        + "</g>"
    )


def text_element(x: int, y: int, text: str, size: int, color: str, *, bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x}" y="{y}" font-size="{size}" fill="{color}"{weight}>{escape(text)}</text>'


def _fitted(text: str, room: int, *, keep_end: bool = False) -> str:
    """The text cut to `room` columns. `keep_end` is for ids, since long ones tend to differ at their end."""
    if text_width(text) <= room:
        return text
    text = text[-room:] if keep_end else text[:room]
    while text_width(text) >= room:
        text = text[1:] if keep_end else text[:-1]
    return f"…{text}" if keep_end else f"{text}…"
