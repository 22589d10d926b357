"""What the front end draws, as JSON data. The report embeds it and the live page fetches it."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

from msgspec import structs

from goalgraph.record import RunRecord
from goalgraph.record.summary import open_questions, question_json
from goalgraph.views import layout
from goalgraph.views.changes import FieldChange
from goalgraph.views.history import Chapter, chapters
from goalgraph.views.picture import Picture, pictures
from goalgraph.views.pieces import pieces_of
from goalgraph.views.timeline import Row, timeline
from goalgraph.views.why import WAITS, explain

_IMAGE = re.compile(r"data:image/")
MOST_PER_VALUE = 200_000
_MOST_IMAGE = 4 * 2**20
_MOST_CHANGES = 200
_MOST_WAITING = 50


def page_data(record: RunRecord) -> dict[str, Any]:
    pieces = pieces_of(record)
    rows = timeline(record, pieces)
    why = explain(record, pieces, rows)
    why["steps"] = sorted(why["steps"], key=lambda step: -sum(step["waits"].values()))[:_MOST_WAITING]
    why["failures"] = why["failures"][:_MOST_WAITING]
    started = record.started
    return {
        "id": record.run_id,
        "goal": shortened(record.goal.get("goal", ""), 20_000),
        "status": record.status,
        "stopReason": record.stop_reason,
        "created": started.created if started else None,
        "models": list(dict.fromkeys(name for name in started.models.values() if name != "none"))
        if started
        else [],
        "events": len(record.events),
        "seconds": record.seconds,
        "usage": record.usage.to_dict(),
        "answer": shortened(record.answer, MOST_PER_VALUE),
        "warnings": record.warnings()[:20],
        "waiting": [question_json(asked) for asked in open_questions(record)],
        "box": {"width": layout.BOX_WIDTH, "height": layout.BOX_HEIGHT, "gap": layout.COLUMN_GAP},
        "revisions": [_graph(picture) for picture in pictures(record, pieces)],
        "chapters": [_chapter(chapter) for chapter in chapters(record)],
        "timeline": [_row(row) for row in rows],
        "why": why,
        "waitNames": WAITS,
    }


def _graph(picture: Picture) -> list[dict[str, Any]]:
    """The plan's own steps, and each step's children, are each a group with a layout of its own."""
    families = picture.families()
    layouts = {parent: layout.lay_out(boxes) for parent, boxes in families.items()}
    edges: dict[str | None, list[Any]] = {parent: [] for parent in families}
    for source, target, kind in picture.edges():
        parent = picture.boxes[target].parent
        if picture.boxes[source].parent == parent:
            edges[parent].append([source, target, kind, layouts[parent].routes.get((source, target), [])])
    return [
        {
            "parent": parent,
            "columns": layouts[parent].columns,
            "height": layouts[parent].height,
            "edges": edges[parent],
            "steps": [
                {
                    name: value
                    for name, value in structs.asdict(box).items()
                    if value and name not in ("needs", "lost_needs")
                }
                | {"place": layouts[parent].places[box.id]}
                for box in boxes
            ],
        }
        for parent, boxes in families.items()
    ]


def _row(row: Row) -> dict[str, Any]:
    segments = [(kind, round(start, 5), round(end, 5)) for kind, start, end in row.segments]
    return structs.asdict(row) | {"segments": segments}


def _chapter(chapter: Chapter) -> dict[str, Any]:
    def field(change: FieldChange) -> list[str | None]:
        return [change.field, *change.excerpts()]

    changes = [
        {
            "step": change.step,
            "mark": change.mark,
            "action": change.action,
            "fields": [*map(field, change.fields)],
        }
        for change in chapter.changes[:_MOST_CHANGES]
    ]
    return structs.asdict(chapter) | {
        "failures": list(chapter.failures.items())[:_MOST_CHANGES],
        "changes": changes,
        "moreChanges": len(chapter.changes) - len(changes),
        "answer": chapter.answer and field(chapter.answer),
        "kept": len(chapter.kept),
    }


def shortened(value: Any, most: int) -> Any:
    """The value within about `most` characters. Images stay whole, or go."""
    if isinstance(value, str):
        if len(value) <= most or (_IMAGE.match(value) and len(value) <= _MOST_IMAGE):
            return value
        return f"{value[:most]}… ({len(value) - most:,} more characters)"
    if isinstance(value, int) and abs(value) >= 2**53:
        return str(value)  # JavaScript would round it
    if not isinstance(value, dict | list) or not value:
        return value
    if isinstance(value, dict) and str(value.get("mimeType")).startswith("image/"):
        return {key: shortened(item, _MOST_IMAGE if key == "data" else most) for key, item in value.items()}
    kept = min(len(value), max(most // 100, 20))
    each, rest = max(most // kept, 200), f"{len(value) - kept:,} more"
    if isinstance(value, list):
        return [shortened(item, each) for item in value[:kept]] + [f"… {rest}"] * (kept < len(value))
    items = {key: shortened(item, each) for key, item in islice(value.items(), kept)}
    return items | ({"…": rest} if kept < len(value) else {})


def shortened_details(details: dict[str, Any], most: int) -> dict[str, Any]:
    """A step's details with each value that a user, model or tool wrote held to `most` characters."""

    def trimmed(data: dict[str, Any]) -> dict[str, Any]:
        return {key: part(key, value) for key, value in data.items()}

    def part(key: str, value: Any) -> Any:
        if key in ("transcript", "entries", "sent"):
            return [trimmed(item) for item in value]
        if key == "inputs":  # an output is shown again with each step that needs it, so keep these small
            each = max(most // 10 // max(len(value), 1), 200)
            return [
                source | {"output": shortened(_without_image(source["output"]), each)} for source in value
            ]
        if key == "reply" and value:
            return trimmed(value)
        return value[-20:] if key == "progress" else value if key == "id" else shortened(value, most)

    return trimmed(details)


def _without_image(value: Any) -> Any:
    return "(an image)" if isinstance(value, str) and _IMAGE.match(value) else value
