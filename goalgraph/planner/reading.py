"""What a model means by the plan that it wrote."""

from __future__ import annotations

from typing import Any

from goalgraph.agent.prompting import to_json

_BLANKS: tuple[Any, ...] = ("", [], {})


def holds_steps(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key.lower() in ("steps", "tasks") for key in value)
    return isinstance(value, list) and bool(value) and all(isinstance(s, dict) and "id" in s for s in value)


def without_blanks(written: Any) -> Any:
    """A plan, patch or step without the fields that a model filled in only because the schema has them."""
    if isinstance(written, list):
        return [without_blanks(step) for step in written]
    if not isinstance(written, dict):
        return written
    # An empty list does mean something as a plan's steps, and in a step that really loops.
    meant = ("steps", "tasks") if "id" not in written else ("for_each",) * ("{{item" in to_json(written))
    return {
        key: without_blanks(value) if key in ("steps", "tasks") else value
        for key, value in written.items()
        if value not in _BLANKS or (value == [] and key in meant)
    }
