"""How values, times, statuses and steps are put into words, alike in every view."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from goalgraph.events import Node
from goalgraph.plan.references import BadReference, fill, references
from goalgraph.record import Usage
from goalgraph.wording import count, some_of

# A status never shows by colour alone.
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


def safe(text: str) -> str:
    """The text with its control codes spelled out. Line ends and tabs stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 120) -> str:
    line = _BREAK.sub(" ", safe(text[: most * 4].strip()))
    return line if len(line) <= most and len(text) <= most * 4 else line[: most - 1] + "…"


def brief(value: Any, most: int = 120) -> str:
    """A value on one line, as JSON, so that 4 and "4" differ."""
    return one_line(
        json.dumps(value[: most * 4] if isinstance(value, str) else value, ensure_ascii=False), most
    )


def in_full(value: Any) -> str:
    return safe(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms"
    if seconds < 59.95:
        return f"{seconds:.{2 if seconds < 10 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def names(ids: Sequence[str], most: int = 6) -> str:
    return some_of([*(one_line(step_id, 60) for step_id in ids[:most]), *ids[most:]], most)


def tally(statuses: Iterable[str]) -> str:
    """Such as `4 done, 1 failed`."""
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {status}" for status in GLYPHS if counts[status])


def usage_phrase(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{count(usage.model_calls, 'model call')}, {tokens}" + (
        f", ${usage.cost:.4f}" if usage.cost else ""
    )


def call_phrase(tool: str, args: dict[str, Any] | None, most: int = 120) -> str:
    arguments = ", ".join(f"{name}={brief(value, most)}" for name, value in list((args or {}).items())[:20])
    return one_line(f"{tool}({arguments})", most)


def _bound(template: Any, bindings: dict[str, Any] | None) -> Any:
    """With `{{item}}` filled in, which tells a fan-out's items apart, if it needs nothing else."""
    if bindings and all(reference.name in bindings for reference in references(template)):
        with suppress(BadReference):
            return fill(template, bindings.__getitem__)
    return template


def action(node: Node, most: int = 120, bindings: dict[str, Any] | None = None) -> str:
    """What a step does, in a line."""
    spec = node.spec
    for key in ("description", "ask", "subgoal"):
        if spec.get(key) and isinstance(spec[key], str):
            return one_line(_bound(spec[key], bindings), most)
    if spec.get("tool"):
        return call_phrase(spec["tool"], _bound(spec.get("args"), bindings), most)
    return f"for each of {brief(spec['for_each'], most)}" if spec.get("for_each") else ""
