"""A step's `when`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from goalgraph.plan.references import Lookup, as_text, fill, whole_reference
from goalgraph.plan.verdicts import is_yes_or_no, read_verdict, same_label, verdict_in

if TYPE_CHECKING:
    from goalgraph.record.types import RunRecord

_EMPTY = ("", "null", "0")
# In a tool's text only these words are a verdict: "Failed: disk full" is an error that is there, so true.
_YES_OR_NO = re.compile(r"\W*(?:yes|no|not|true|false)\b", re.IGNORECASE)


def why_false(when: Any, lookup: Lookup, record: RunRecord) -> str | None:
    """Why the step is ruled out, or None if it is to run. Raises UnclearVerdict."""
    if when is False:
        return "its `when` is false"
    if when is True:
        return None
    test = when if isinstance(when, dict) else {"ref": when}
    value = fill(test["ref"], lookup)
    is_worded = isinstance(value, str) and bool(value.strip()) and _is_reply(test["ref"], record)
    other = fill(test.get("equals", test.get("not_equals")), lookup)
    what = f"its `when` could not be checked: {test['ref']}"
    if len(test) == 1:
        holds = read_verdict(value, what) if is_worded else is_true(value)
    elif is_worded and is_yes_or_no(other):
        holds = (read_verdict(value, what) == verdict_in(other)) == ("equals" in test)
    else:
        is_same = _same(value, other) or (is_worded and same_label(value, as_text(other)))
        holds = is_same == ("equals" in test)
    return None if holds else f"its `when` is false: {test['ref']} is {as_text(value)[:80]!r}"


def _is_reply(template: str, record: RunRecord) -> bool:
    """Whether the reference is to all that a sub-agent or a person said."""
    reference = whole_reference(template)
    step = record.steps.get(reference.name) if reference and not reference.path else None
    return step is not None and step.node.spec.keys().isdisjoint(("tool", "code", "steps", "subgoal"))


def is_true(value: Any) -> bool:
    """The truth of data. Text is true unless it is empty or says no."""
    if not isinstance(value, str):
        return bool(value)
    return value.strip().rstrip(".").lower() not in _EMPTY and _yes_or_no(value) is not False


def _yes_or_no(value: Any) -> bool | None:
    is_readable = isinstance(value, bool) or (isinstance(value, str) and _YES_OR_NO.match(value))
    return verdict_in(value) if is_readable else None


def _same(left: Any, right: Any) -> bool:
    if is_yes_or_no(right) and (verdict := _yes_or_no(left)) is not None:
        return verdict == verdict_in(right)
    if isinstance(left, str) or isinstance(right, str):
        return as_text(left).strip() == as_text(right).strip()
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
