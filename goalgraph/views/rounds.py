"""The order of a loop's rounds. The plan has no edges for it: a round is added when the last has ended."""

from __future__ import annotations

from math import inf

from goalgraph.record import RunRecord


def round_needs(record: RunRecord) -> dict[str, list[str]]:
    """The steps that each step of a later round comes after, in place of those that it names.

    A round's first steps come after the last steps of the round before. What they read from earlier rounds
    follows from that, and is left out.
    """
    needs: dict[str, list[str]] = {}
    for step in record.plan_steps():
        batches = step.attempts[step.attempt].batches if step.attempt else None
        if not batches or "for_each" in step.node.spec:
            continue
        seen: set[str] = set()
        behind: set[str] = set()  # the steps that every later round comes after
        last: dict[str, None] = {}
        for batch in batches.values():
            members = [node for node in batch.nodes if node.id not in seen and record.steps[node.id].in_plan]
            if not members:
                continue
            ended = [need for need in last if _end(record, need) <= batch.at]
            if len(ended) == len(last):
                behind |= seen
            ids = {node.id for node in members}
            for node in members:
                own = [need for need in node.needs if need not in behind]
                needs[node.id] = own if ids.intersection(own) else list(dict.fromkeys([*own, *ended]))
            seen |= ids
            last |= dict.fromkeys(node.id for node in members)
            for need in (need for node in members for need in needs[node.id]):
                last.pop(need, None)
    return needs


def _end(record: RunRecord, step_id: str) -> float:
    step = record.steps[step_id]
    return inf if step.status in ("pending", "running", "waiting") else step.finished or 0.0
