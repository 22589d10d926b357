"""How the views word the state of a step's effects."""

from __future__ import annotations

from goalgraph.record import RunRecord
from goalgraph.record.effects import undo_marks

_LABELS = {"undone": "undone", "undo_failed": "undo failed", "unknown": "may stand", "done": "not undone"}


def undo_labels(record: RunRecord) -> dict[str, str]:
    """A label for each step that had an effect. There are none until something has been undone."""
    return {step_id: _LABELS[state] for step_id, state in undo_marks(record).items()}
