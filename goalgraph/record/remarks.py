"""Remarks: what a tool left out, converted or assumed, and which outputs that bears on.

A remark is a `Noted` event with the topic `remark`, whose `data` is the id of its call.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from goalgraph import events as ev
from goalgraph.record.types import RunRecord

REMARK_TOPIC = "remark"


def remarks_of(record: RunRecord, step_ids: Collection[str]) -> Iterator[ev.Noted]:
    """The remarks of these steps and of the steps within them, without those of replaced attempts."""
    for step_id, notes in record.remarks.items():
        step = record.steps[step_id]
        owner: str | None = step_id
        while owner is not None and owner not in step_ids:
            owner = record.steps[owner].node.parent
        if owner is not None and step.in_plan:
            yield from (note for note in notes if note.attempt == step.attempt)
