"""A run's result as HTML for Jupyter. It has no script, so untrusted notebooks and exports show it."""

from __future__ import annotations

from html import escape

from goalgraph.record import RunRecord
from goalgraph.views.formatting import full_text
from goalgraph.views.graph import flattened, graph_at
from goalgraph.views.history import history_text
from goalgraph.views.render import svg
from goalgraph.views.terminal import headline, plain, result_text
from goalgraph.wording import clipped

_MAX_DRAWN = 300
_MAX_ANSWER = 20_000


def notebook_html(record: RunRecord) -> str:
    parts = [f"<p><strong>{escape(plain(headline(record)))}</strong></p>"]
    if record.answer is not None:
        parts.append(_verbatim(clipped(full_text(record.answer), _MAX_ANSWER)))
    graph = flattened(graph_at(record))
    if len(graph.boxes) <= _MAX_DRAWN:
        parts.append(f'<div style="overflow:auto;max-height:36em">{svg(graph)}</div>')
    else:
        parts.append(f"<p>For the graph: goalgraph graph {escape(record.run_id)} -o report.html</p>")
    parts.append(_folded("Steps", result_text(record, answer=False)))
    if len(record.revisions) > 1:
        parts.append(_folded("Replan history", plain(history_text(record))))
    # The classes keep MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _verbatim(text: str) -> str:
    return f'<pre style="white-space:pre-wrap">{escape(text)}</pre>'


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{title}</summary>{_verbatim(text)}</details>"
