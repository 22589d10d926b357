"""The rules that both drivers follow to cancel a step without cutting off a side effect."""

from __future__ import annotations

from goalgraph.record.types import Attempt

GRACE = 0.4  # seconds that cancelled work gets to record what became of its calls
CANCELLED = "its work was cancelled"


def has_side_effect_in_flight(attempt: Attempt) -> bool:
    return not all(call.returned or call.called.idempotent for call in attempt.tool_calls.values())
