"""The task graph in a terminal: a step a line, level by level, with rails where they fit."""

from __future__ import annotations

from collections import Counter

from goalgraph.views.layout import levels
from goalgraph.views.phrases import GLYPHS, SIGNS, duration, names, one_line
from goalgraph.views.picture import Box, Picture
from goalgraph.views.terminal import paint, table
from goalgraph.wording import count

_MOST_RAILS = 12


def text_graph(picture: Picture) -> str:
    level = levels(picture.boxes.values())
    boxes = sorted(picture.boxes.values(), key=lambda box: level[box.id])
    size = f"{count(len(boxes), 'step')} in {count(len(set(level.values())), 'level')}"
    if picture.revisions > 1:
        size += f", revision {picture.revision} of {picture.revisions}"
    lines = [paint(picture.title, "bold"), paint(size, "dim"), ""]
    if not boxes:
        return "\n".join([*lines, "There is no plan."])

    rails = _rails(boxes)
    started = any(box.status != "pending" for box in boxes)
    rows = [_row(box, rails[row] if rails else _glyph(box), started) for row, box in enumerate(boxes)]
    for row, line in enumerate(table(rows, indent="", right=[4])):
        if not rails and (row == 0 or level[boxes[row].id] != level[boxes[row - 1].id]):
            lines.append(paint(f"level {level[boxes[row].id] + 1}", "dim"))
        lines.append(line)
    marks = dict.fromkeys(f"{SIGNS[box.mark]} {box.mark}" for box in boxes if box.mark)
    return "\n".join([*lines, "", paint("   ".join(["* critical path", "← needs", *marks]), "dim")])


def _glyph(box: Box) -> str:
    return paint(GLYPHS[box.status], box.status)


def _row(box: Box, rail: str, started: bool) -> list[str]:
    name = paint(one_line(box.id, 200), "bold") + (paint(" *", "critical") if box.critical else "")
    remark = paint(one_line(box.problem, 80), box.status) or box.folded or one_line(box.action, 60)
    needs = paint(f"← {names(box.needs)}", "dim") if box.needs else ""
    return [
        rail,
        paint(SIGNS.get(box.mark, ""), box.mark),
        name,
        paint(box.status, box.status) if started else "",
        "" if box.seconds is None else duration(box.seconds),
        "  ".join(filter(None, [remark, needs])),
    ]


def _rails(boxes: list[Box]) -> list[str] | None:
    """A rail carries a step's output down to the last step that needs it. None if there are too many."""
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
        if len(rails) > _MOST_RAILS:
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
        lines.append(paint(before, "dim") + _glyph(box) + paint(after, "dim"))
        for place in ending:
            rails[place] = None
        rails[own] = box.id if readers[box.id] else None
    return lines
