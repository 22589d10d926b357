"""The HTML page and its data. With a run's data embedded it is the report, and without, the live page.

There is no build step. The browser loads the modules of `web/` itself, through an import map that holds them.
"""

from __future__ import annotations

import json
import re
from base64 import b64encode
from functools import cache
from html import escape
from importlib.resources import files
from itertools import islice
from string import Template
from typing import Any

from msgspec import structs

from goalgraph.hashing import digest
from goalgraph.record import RunRecord
from goalgraph.record.effects import Effect, effects_of
from goalgraph.views import layout
from goalgraph.views.details import StepDetails
from goalgraph.views.diff import FieldChange
from goalgraph.views.files import files_data
from goalgraph.views.formatting import one_line
from goalgraph.views.graph import Graph, check_revision, revision_graphs
from goalgraph.views.history import PlanningRound, planning_rounds
from goalgraph.views.markdown import markdown_tree
from goalgraph.views.questions import questions_data
from goalgraph.views.timeline import Row, activities_of, timeline
from goalgraph.views.why import WAITS, explain, held_up

_WEB = files("goalgraph.views") / "web"
_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)(?=";)')
_DETAILS_CHARACTERS = 10_000_000  # shared among the steps
_MIN_PER_VALUE = 1_000


def report_html(record: RunRecord, revision: int | None = None) -> str:
    """The run as one HTML file that needs no server."""
    check_revision(record, revision)
    details = StepDetails(record)
    limit = max(_MIN_PER_VALUE, min(MAX_PER_VALUE, _DETAILS_CHARACTERS // (5 * len(record.steps) + 1)))
    steps = [(step, shortened_details(details.over_time(step), limit)) for step in record.steps]
    run = page_data(record) | {"revision": revision}
    if record.status == "running" and not run["timeline"]:
        run["status"] = "pending"  # the plan of a goal file
    data = _json_script("run", run)
    data += _json_script("details", [(None, shortened_details(details.of_planning(), MAX_PER_VALUE)), *steps])
    return _page("report.js", one_line(str(record.goal.get("goal", "")), 80), data, connect="'none'")


def live_html() -> str:
    """The page that the server shows. It fetches its data."""
    return _page("live.js", "goalgraph", "", connect="'self'")


def _page(entry: str, title: str, data: str, connect: str) -> str:
    # The nonce is a hash of the data, so the same run gives the same file and the data can't contain it.
    nonce = digest(title + data, 32)
    return Template((_WEB / "page.html").read_text("utf-8")).substitute(
        title=escape(title),
        nonce=nonce,
        connect=connect,
        styles=_styles(),
        modules=_import_map(entry),
        data=data,
        entry=entry,
    )


def _json_script(name: str, data: Any) -> str:
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>\n'


@cache
def _styles() -> str:
    sheets = sorted((_WEB / "styles").iterdir(), key=lambda sheet: sheet.name)
    return "\n".join(sheet.read_text("utf-8") for sheet in sheets)


@cache
def _import_map(entry: str) -> str:
    """An import map that holds the entry module and all that it imports, as data: URLs.

    A data: URL can't import a relative path, so `./x.js` is rewritten to `goalgraph/x.js`.
    """
    imports: dict[str, str] = {}
    names = [entry]
    for name in names:
        source = (_WEB / name).read_text("utf-8")
        names += [other for other in dict.fromkeys(_IMPORT.findall(source)) if other not in names]
        source = _IMPORT.sub(r"goalgraph/\1", source) + f"\n//# sourceURL={name}"
        imports[f"goalgraph/{name}"] = f"data:text/javascript;base64,{b64encode(source.encode()).decode()}"
    return json.dumps({"imports": imports}, indent=1)


_IMAGE = re.compile(r"data:image/")
MAX_PER_VALUE = 200_000
_MAX_IMAGE = 4 * 2**20
_MAX_CHANGES = 200
_MAX_WAITING = 50


def page_data(record: RunRecord) -> dict[str, Any]:
    """All that the front end knows of a run, as JSON data. The report embeds it; the live page fetches it."""
    activities = activities_of(record)
    rows = timeline(record, activities)
    why = explain(record, activities, rows)
    why["steps"] = sorted(why["steps"], key=held_up, reverse=True)[:_MAX_WAITING]
    why["failures"] = why["failures"][:_MAX_WAITING]
    started = record.started
    models = started.models if started else {}
    return {
        "id": record.run_id,
        "goal": shortened(record.goal.get("goal", ""), 20_000),
        "status": record.status,
        "stopReason": record.stop_reason,
        "created": started.created if started else None,
        "models": [name for name in dict.fromkeys(models.values()) if name != "none"],
        "events": len(record.events),
        "seconds": record.seconds,
        "usage": record.usage.to_dict(),
        **answer_data(record.answer),
        "warnings": record.warnings()[:20],
        "files": files_data(record),
        "waiting": questions_data(record),
        "effects": [_effect(effect) for effect in effects_of(record)],
        "box": {"width": layout.BOX_WIDTH, "height": layout.BOX_HEIGHT, "gap": layout.COLUMN_GAP},
        "revisions": [_graph(graph) for graph in revision_graphs(record, activities)],
        "chapters": [_planning_round(entry) for entry in planning_rounds(record)],
        "timeline": [_row(row) for row in rows],
        "why": why,
        "waitNames": WAITS,
    }


def answer_data(answer: Any) -> dict[str, Any]:
    shown = shortened(answer, MAX_PER_VALUE)
    is_text = isinstance(shown, str) and not _IMAGE.match(shown)
    return {"answer": shown, "formattedAnswer": markdown_tree(shown) if is_text else None}


def _effect(effect: Effect) -> dict[str, Any]:
    return effect.to_dict() | {
        "args": shortened(effect.args, 200),
        "undo": effect.undo,
        "error": effect.error,
    }


def _graph(graph: Graph) -> list[dict[str, Any]]:
    """The graph as groups that are laid out separately: the top-level steps, and each step's children."""
    by_parent = graph.by_parent()
    layouts = {parent: layout.lay_out(boxes) for parent, boxes in by_parent.items()}
    edges: dict[str | None, list[Any]] = {parent: [] for parent in by_parent}
    for source, target, kind in graph.edges():
        parent = graph.boxes[target].parent
        if graph.boxes[source].parent == parent:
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
        for parent, boxes in by_parent.items()
    ]


def _row(row: Row) -> dict[str, Any]:
    segments = [(kind, round(start, 5), round(end, 5)) for kind, start, end in row.segments]
    return structs.asdict(row) | {"segments": segments}


def _planning_round(entry: PlanningRound) -> dict[str, Any]:
    def field(change: FieldChange) -> list[str | None]:
        return [change.field, *change.excerpts()]

    changes = [
        {
            "step": change.step,
            "mark": change.mark,
            "action": change.action,
            "code": change.code,
            "checks": change.checks,
            "fields": [*map(field, change.fields)],
        }
        for change in entry.changes[:_MAX_CHANGES]
    ]
    return structs.asdict(entry) | {
        "failures": list(entry.failures.items())[:_MAX_CHANGES],
        "changes": changes,
        "moreChanges": len(entry.changes) - len(changes),
        "answer": entry.answer and field(entry.answer),
        "kept": len(entry.kept),
    }


def shortened(value: Any, limit: int) -> Any:
    """The value cut to about `limit` characters. An image is kept whole unless it is too large to show."""
    if isinstance(value, str):
        if len(value) <= limit or (_IMAGE.match(value) and len(value) <= _MAX_IMAGE):
            return value
        return f"{value[:limit]}… ({len(value) - limit:,} more characters)"
    if not isinstance(value, dict | list) or not value:
        return value
    if isinstance(value, dict) and str(value.get("mimeType")).startswith("image/"):
        return {key: shortened(item, _MAX_IMAGE if key == "data" else limit) for key, item in value.items()}
    kept = min(len(value), max(limit // 100, 20))
    each, rest = max(limit // kept, 200), f"{len(value) - kept:,} more"
    if isinstance(value, list):
        return [shortened(item, each) for item in value[:kept]] + [f"… {rest}"] * (kept < len(value))
    items = {key: shortened(item, each) for key, item in islice(value.items(), kept)}
    return items | ({"…": rest} if kept < len(value) else {})


def shortened_details(details: dict[str, Any], limit: int) -> dict[str, Any]:
    """A step's details, with each value that a user, model or tool wrote cut to `limit` characters."""

    def trimmed(data: dict[str, Any]) -> dict[str, Any]:
        return {key: part(key, value) for key, value in data.items()}

    def part(key: str, value: Any) -> Any:
        if key in ("transcript", "entries", "sent", "earlier_definitions"):
            return [trimmed(item) for item in value]
        if key == "inputs":  # an output is shown again with each step that needs it, so keep these small
            each = max(limit // 10 // max(len(value), 1), 200)
            return [
                source | {"output": shortened(_without_image(source["output"]), each)} for source in value
            ]
        if key == "reply" and value:
            return trimmed(value)
        return (
            value[-20:] if key == "progress" else value if key in ("id", "needs") else shortened(value, limit)
        )

    return trimmed(details)


def _without_image(value: Any) -> Any:
    return "(an image)" if isinstance(value, str) and _IMAGE.match(value) else value
