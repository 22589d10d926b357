"""A step's `when`."""

from __future__ import annotations

from typing import Any

from goalgraph.plan.references import Lookup, as_text, fill
from goalgraph.plan.scoping import BOUND_NAMES, condition_reads

_NO = ("", "false", "no", "null")  # a sub-agent's output is text


def is_per_item(when: Any) -> bool:
    return any(reference.name in BOUND_NAMES for reference in condition_reads(when))


def why_false(when: Any, lookup: Lookup) -> str | None:
    """Why the step is ruled out, or None if it is to run."""
    if when is False:
        return "its `when` is false"
    if when is True:
        return None
    test = when if isinstance(when, dict) else {"ref": when}
    value = fill(test["ref"], lookup)
    if "equals" in test:
        holds = _same(value, fill(test["equals"], lookup))
    elif "not_equals" in test:
        holds = not _same(value, fill(test["not_equals"], lookup))
    else:
        holds = is_true(value)
    return None if holds else f"its `when` is false: {test['ref']} is {as_text(value)[:80]!r}"


def is_true(value: Any) -> bool:
    return value.strip().rstrip(".").lower() not in _NO if isinstance(value, str) else bool(value)


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, str) or isinstance(right, str):
        return as_text(left).strip() == as_text(right).strip()
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
