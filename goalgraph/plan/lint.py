"""Remarks on a valid plan that is slower or dearer than it need be."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from operator import or_

from goalgraph.plan.analysis import dependents_of, edges_of, topological
from goalgraph.plan.node import Node
from goalgraph.plan.scoping import mentions
from goalgraph.wording import capped

_MOST_REMARKS = 50
_MOST_FOR_REACH = 5000  # steps; the sets of ancestors grow with the square
_JOBS_IN_ONE = 3
_NEXT_JOB = re.compile(r"\b(?:then|after that|afterwards|finally|and also)\b|;|\n\s*(?:\d+[.)]|[-*])\s", re.I)
_REMARK_KEYS = ("id", "estimate", "expected_output", "tool_hint")


def lint(
    nodes: Iterable[Node] | Mapping[str, Node],
    answer_needs: Collection[str] = (),
    read_only: Collection[str] = (),
) -> list[str]:
    """Needless edges, duplicate steps, outputs that nobody reads, and one step that does everything.

    `read_only` names the tools that have no effect. Any other call may be there for its effect, so an edge
    from it, or an output of it that goes unread, is no fault.
    """
    plan = {node.id: node for node in (nodes.values() if isinstance(nodes, Mapping) else nodes)}
    effectless = {step_id for step_id, node in plan.items() if node.spec.get("tool") in read_only}
    effectless |= {step_id for step_id, node in plan.items() if _is_pure_code(node)}
    remarks = [
        *_needless_edges(plan, effectless),
        *_duplicates(plan),
        *_unread_outputs(plan, answer_needs, effectless),
        *_catch_all(plan),
    ]
    return capped(remarks, _MOST_REMARKS)


def _is_pure_code(node: Node) -> bool:
    return "code" in node.spec and not node.spec.get("tools") and "expect" not in node.spec


def _unread_needs(node: Node) -> list[str]:
    """A sub-agent reads all its inputs, and a direct call or code only those that it refers to."""
    if not ("tool" in node.spec or "code" in node.spec) or node.spec.get("join") == "any":
        return []
    read = {reference.name for reference in mentions(node.spec)[1]}
    return [need for need in node.needs if need not in read]


def _needless_edges(plan: dict[str, Node], effectless: set[str]) -> Iterator[str]:
    ancestors = _sure_ancestors(plan) if len(plan) <= _MOST_FOR_REACH else {}
    place = {step_id: index for index, step_id in enumerate(plan)}
    for node in plan.values():
        earlier = reduce(or_, (ancestors.get(need, 0) for need in node.needs), 0)
        for need in _unread_needs(node):
            if need not in plan or "when" in plan[need].spec:  # the edge passes a skip on
                continue
            if earlier >> place[need] & 1:
                through = next(other for other in node.needs if ancestors.get(other, 0) >> place[need] & 1)
                yield f"step {node.id!r}: needless edge from {need!r}, which {through!r} already waits for"
            elif need in effectless and not plan[need].needs:
                yield f"step {node.id!r} waits for {need!r} without using its output: both could run at once"


def _sure_ancestors(plan: dict[str, Node]) -> dict[str, int]:
    """For each step, the steps that have surely ended before it starts, as bits in the plan's order."""
    bit = {step_id: 1 << index for index, step_id in enumerate(plan)}
    ancestors: dict[str, int] = {}
    for step_id in topological(edges_of(plan)):
        node, ancestors[step_id] = plan[step_id], 0
        for need in () if node.spec.get("join") == "any" else node.needs:
            ancestors[step_id] |= ancestors.get(need, 0) | bit.get(need, 0)
    return ancestors


def work_of(node: Node) -> str:
    """The same for two steps that differ only in their ids and remarks."""
    ignored = (*_REMARK_KEYS, "description") if "tool" in node.spec else _REMARK_KEYS
    return json.dumps({key: value for key, value in node.spec.items() if key not in ignored}, sort_keys=True)


def _duplicates(plan: dict[str, Node]) -> Iterator[str]:
    first_with: dict[str, str] = {}
    for node in plan.values():
        first = first_with.setdefault(work_of(node), node.id)
        if first != node.id:
            yield f"step {node.id!r} does the same as step {first!r}"


def _unread_outputs(
    plan: dict[str, Node], answer_needs: Collection[str], effectless: set[str]
) -> Iterator[str]:
    if not answer_needs:  # without a template, the answer is made from all outputs
        return
    for step_id, dependents in dependents_of(edges_of(plan)).items():
        spec = plan[step_id].spec
        may_act = "expect" in spec or (("tool" in spec or "code" in spec) and step_id not in effectless)
        if not dependents and step_id not in answer_needs and not may_act:
            yield f"step {step_id!r}: neither a step nor the answer reads its output"


def _catch_all(plan: dict[str, Node]) -> Iterator[str]:
    if len(plan) != 1:
        return
    (node,) = plan.values()
    if node.spec.keys().isdisjoint(("tool", "code", "for_each", "steps", "subgoal", "ask")):
        jobs = len([part for part in _NEXT_JOB.split(node.spec.get("description", "")) if part.strip()])
        if jobs >= _JOBS_IN_ONE:
            yield f"step {node.id!r} does everything: as separate steps, its parts could run and fail apart"
