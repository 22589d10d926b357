"""A run's task graph in each format."""

from __future__ import annotations

from goalgraph.errors import InputError, did_you_mean
from goalgraph.record import RunRecord
from goalgraph.views.diagrams import dot, mermaid
from goalgraph.views.picture import flattened, picture_at
from goalgraph.views.report import report_html
from goalgraph.views.svg import svg
from goalgraph.views.terminal import plain
from goalgraph.views.text_graph import text_graph

_DRAW = {"text": text_graph, "mermaid": mermaid, "dot": dot, "svg": svg}
FORMATS = (*_DRAW, "html")


def render_graph(record: RunRecord, format: str, revision: int | None = None, *, color: bool = False) -> str:
    """The graph as it stood at the end of a revision, by default the last."""
    if format not in FORMATS:
        hint = did_you_mean(format, FORMATS)
        raise InputError(f"unknown format {format!r}{hint}; the formats are {', '.join(FORMATS)}")
    if format == "html":
        return report_html(record, revision)
    drawing = _DRAW[format](flattened(picture_at(record, revision)))
    return drawing if color else plain(drawing)
