"""Formats values, times, statuses and steps in the same way for every view."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from goalgraph.events import Node
from goalgraph.plan.images import with_images_as
from goalgraph.plan.references import BadReference, fill, references
from goalgraph.record import Usage
from goalgraph.wording import count, some_of

# Each status has a glyph, so that none is shown by colour alone.
GLYPHS = {
    "pending": "○",
    "running": "▶",
    "waiting": "?",
    "done": "✓",
    "failed": "✗",
    "skipped": "↷",
    "cancelled": "■",
}
SIGNS = {"added": "+", "changed": "~", "removed": "-"}

# Control codes, codes that reorder a line, and what UTF-8 or XML can't carry.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BREAK = re.compile(r"\s*\n\s*|\t")


def printable(text: str) -> str:
    """The text with its control codes escaped, except for line ends and tabs."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 120) -> str:
    """The text on one printable line of at most `limit` characters."""
    line = _BREAK.sub(" ", printable(text[: limit * 4].strip()))
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def _with_images_named(value: Any) -> Any:
    """JSON data with a few words in place of each image, whose base64 would say nothing to a reader."""

    def words(uri: str) -> str:
        kind, _, data = uri.removeprefix("data:image/").partition(";base64,")
        return f"(a {kind.upper()} image, {-(-len(data) * 3 // 4000):,} kB)"

    return with_images_as(value, words)


def short_json(value: Any, limit: int = 120) -> str:
    """A value on one line, as JSON, so that 4 and "4" differ."""
    text = json.dumps(value[: limit * 4] if isinstance(value, str) else value, ensure_ascii=False)
    if '"data:image/' in text[: limit * 4]:
        text = json.dumps(_with_images_named(value), ensure_ascii=False)
    return one_line(text, limit)


def full_text(value: Any, *, with_images: bool = False) -> str:
    """A whole value as printable text: a string as it is, and anything else as indented JSON."""
    value = value if with_images else _with_images_named(value)
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms"
    if seconds < 59.95:
        return f"{seconds:.{2 if seconds < 10 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def id_list(ids: Sequence[str], limit: int = 6) -> str:
    """The first step ids and a count of the rest, such as `a, b and 7 more`."""
    return some_of([*(one_line(step_id, 60) for step_id in ids[:limit]), *ids[limit:]], limit)


def status_counts(statuses: Iterable[str]) -> str:
    """How many steps have each status, such as `4 done, 1 failed`."""
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {status}" for status in GLYPHS if counts[status])


def usage_phrase(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    cost = f", ${usage.cost:.4f}" if usage.cost else ""
    return f"{count(usage.model_calls, 'model call')}, {tokens}{cost}"


def call_phrase(tool: str, args: dict[str, Any] | None, limit: int = 120) -> str:
    arguments = ", ".join(
        f"{name}={short_json(value, limit)}" for name, value in list((args or {}).items())[:20]
    )
    return one_line(f"{tool}({arguments})", limit)


def _bound(template: Any, bindings: dict[str, Any] | None) -> Any:
    """The template with `{{item}}` filled in, to tell a fan-out's items apart. Unchanged if it needs more."""
    if bindings and all(reference.name in bindings for reference in references(template)):
        with suppress(BadReference):
            return fill(template, bindings.__getitem__)
    return template


def step_label(node: Node, limit: int = 120, bindings: dict[str, Any] | None = None) -> str:
    """What a step does, in one line."""
    spec = node.spec
    for key in ("description", "ask", "subgoal"):
        if spec.get(key) and isinstance(spec[key], str):
            return one_line(_bound(spec[key], bindings), limit)
    if isinstance(spec.get("code"), str):
        return one_line(" ↵ ".join(filter(None, map(str.strip, spec["code"].split("\n")))), limit)
    if spec.get("tool"):
        return call_phrase(spec["tool"], _bound(spec.get("args"), bindings), limit)
    return f"for each of {short_json(spec['for_each'], limit)}" if spec.get("for_each") else ""
