"""What a step, or the answer, can see of the run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from goalgraph.plan.node import Node
from goalgraph.plan.references import ABSENT, BadReference, Lookup
from goalgraph.plan.scoping import mentions
from goalgraph.record.types import RunRecord, StepRecord


def lineage(record: RunRecord, step_id: str | None) -> Iterator[StepRecord]:
    """The step, its parent, and so on."""
    while step_id is not None:
        step = record.steps[step_id]
        yield step
        step_id = step.node.parent


def lookup_for(record: RunRecord, context: Any, node: Node | None = None) -> Lookup:
    def lookup(name: str) -> Any:
        for step in lineage(record, node.id if node else None):
            if step.node.bindings and name in step.node.bindings:
                return step.node.bindings[name]
            # A loser may be done by now, but what the step sees must not depend on timing.
            if step.winner not in (None, name) and name in step.node.needs:
                return ABSENT
        source = record.steps.get(name)
        if source is not None:
            return source.output if _has_output(source) else ABSENT
        if name == "context":
            return context
        raise BadReference(f"the reference {{{{{name}}}}} names no step")

    return lookup


def _has_output(step: StepRecord) -> bool:
    """A step whose call of unknown outcome a person skipped is done, but its null is that of a skip."""
    if step.status != "done" or step.output is not None or not step.attempt:
        return step.status == "done"
    ends = (call.returned for call in step.attempts[step.attempt].tool_calls.values())
    return not any(end and end.unknown and end.outcome == "ok" for end in ends)


def bindings_of(record: RunRecord, node: Node) -> dict[str, Any] | None:
    """The `item` and `index` of the nearest fan-out that the step is in."""
    return next((step.node.bindings for step in lineage(record, node.id) if step.node.bindings), None)


def inputs_of(record: RunRecord, node: Node, lookup: Lookup) -> dict[str, Any]:
    """The outputs of the steps that this one names, and no others."""
    stated, found = mentions(node.spec)
    bound = bindings_of(record, node) or {}
    names = [*stated, *(reference.name for reference in found)]
    outputs = {name: lookup(name) for name in names if name in record.steps and name not in bound}
    return {name: None if output is ABSENT else output for name, output in outputs.items()}
