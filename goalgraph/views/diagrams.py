"""The task graph as Mermaid and as Graphviz DOT. Steps get made-up node names, so any id is only a label."""

from __future__ import annotations

import re

from goalgraph.views.phrases import GLYPHS, one_line
from goalgraph.views.picture import Box, Picture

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
INK, EDGE, CRITICAL = "#1a2130", "#9aa3b2", "#7c3aed"

# Mermaid reads markup, Markdown and its own directives in labels, but not if they are entities.
_MERMAID_SPECIAL = re.compile(r"[^\w ,./()=+?'·…✓✗○▶↷■\[\]-]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|(?<=www)\.")
# Maths and icons are found even then, so an invisible word joiner goes into their signs.
_MERMAID_SIGNS = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)")


def mermaid(picture: Picture) -> str:
    node = _node_names(picture)
    lines = ["flowchart LR"]
    for box in picture.boxes.values():
        label = "<br/>".join(map(_mermaid_text, _label(box)))
        lines.append(f'  {node[box.id]}("{label}"):::{box.status}')
    arrows = {"": "-->", "critical": "==>", "removed": "-.->"}
    lines += [f"  {node[source]} {arrows[kind]} {node[target]}" for source, target, kind in picture.edges()]
    for status in dict.fromkeys(box.status for box in picture.boxes.values()):
        fill, outline = COLORS[status]
        lines.append(f"  classDef {status} fill:{fill},stroke:{outline},color:{INK}")
    for name, style, members in (
        ("critical", "stroke-width:3px", [box for box in picture.boxes.values() if box.critical]),
        ("removed", "stroke-dasharray:5 4", [box for box in picture.boxes.values() if box.mark == "removed"]),
    ):
        if members:
            lines += [f"  classDef {name} {style}", f"  class {','.join(node[b.id] for b in members)} {name}"]
    return "\n".join(lines)


def _mermaid_text(text: str) -> str:
    text = _MERMAID_SIGNS.sub("\u2060", text)
    return _MERMAID_SPECIAL.sub(lambda match: f"#{ord(match[0])};", text)


def dot(picture: Picture) -> str:
    node = _node_names(picture)
    lines = [
        "digraph plan {",
        f'  graph [rankdir=LR, fontname="Helvetica", labelloc=t, label={_quoted([picture.title])}]',
        f'  node [shape=box, fontname="Helvetica", fontsize=11, fontcolor="{INK}", margin="0.16,0.1"]',
        f'  edge [color="{EDGE}", arrowsize=0.7]',
    ]
    for box in picture.boxes.values():
        fill, outline = COLORS[box.status]
        style = "rounded,filled,dashed" if box.mark == "removed" else "rounded,filled"
        lines.append(
            f'  {node[box.id]} [label={_quoted(_label(box))}, style="{style}", fillcolor="{fill}", '
            f'color="{outline}", penwidth={2.5 if box.critical else 1}]'
        )
    styles = {"": "", "critical": f' [color="{CRITICAL}", penwidth=2.5]', "removed": " [style=dashed]"}
    lines += [f"  {node[source]} -> {node[target]}{styles[kind]}" for source, target, kind in picture.edges()]
    return "\n".join([*lines, "}"])


def _node_names(picture: Picture) -> dict[str, str]:
    return {step_id: f"n{number}" for number, step_id in enumerate(picture.boxes)}


def _label(box: Box) -> list[str]:
    lines = [f"{GLYPHS[box.status]} {one_line(box.id, 200)}", one_line(box.action, 48), box.folded, box.facts]
    return [line for line in lines if line]


def _quoted(lines: list[str]) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
