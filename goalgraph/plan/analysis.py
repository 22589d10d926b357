"""The shape of a task graph. Edges to steps outside the given ones are ignored."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from goalgraph.plan.node import Node

_Key = TypeVar("_Key", bound=Hashable)
Edges = Mapping[str, Sequence[str]]  # step -> the steps that it needs


def edges_of(nodes: Iterable[Node] | Mapping[str, Node]) -> dict[str, list[str]]:
    return {node.id: node.needs for node in (nodes.values() if isinstance(nodes, Mapping) else nodes)}


def dependents_of(edges: Mapping[_Key, Sequence[_Key]]) -> dict[_Key, list[_Key]]:
    dependents: dict[_Key, list[_Key]] = {step: [] for step in edges}
    for step, needs in edges.items():
        for need in needs:
            if need in dependents:
                dependents[need].append(step)
    return dependents


def topological(edges: Mapping[_Key, Sequence[_Key]]) -> list[_Key]:
    """Each step after those it needs. Steps on or behind a cycle are left out.

    Every run passes through here, and importing networkx takes longer than most runs without a model.
    """
    seen: set[_Key] = set()
    for step, needs in edges.items():
        if not seen.issuperset(needs):
            break
        seen.add(step)
    else:
        return list(edges)
    dependents = dependents_of(edges)
    missing = {step: sum(need in edges for need in needs) for step, needs in edges.items()}
    order = [step for step, count in missing.items() if not count]
    for step in order:
        for dependent in dependents[step]:
            missing[dependent] -= 1
            if not missing[dependent]:
                order.append(dependent)
    return order


def cycles(edges: Edges) -> list[list[str]]:
    """A closed path through each knot of the graph, with every step followed by one that it needs."""
    ordered = set(topological(edges))
    if len(ordered) == len(edges):
        return []
    import networkx as nx

    position = {step: index for index, step in enumerate(edges)}
    graph = nx.DiGraph((step, need) for step in edges if step not in ordered for need in edges[step])
    paths = []
    for knot in nx.strongly_connected_components(graph):
        first = min(knot, key=lambda step: position.get(step, 0))
        if len(knot) > 1 or graph.has_edge(first, first):
            following = next(need for need in edges[first] if need in knot)
            paths.append([first, *nx.shortest_path(graph, following, first)])
    return sorted(paths, key=lambda path: position[path[0]])


def levels(edges: Edges) -> dict[str, int]:
    """Each step's longest chain of dependencies, from 0."""
    level: dict[str, int] = {}
    for step in topological(edges):
        level[step] = 1 + max((level[need] for need in edges[step] if need in level), default=-1)
    return level


def downstream(nodes: Iterable[Node] | Mapping[str, Node], ids: Iterable[str]) -> list[str]:
    """These steps and all that need them, directly or not, in the plan's order."""
    dependents = dependents_of(edges_of(nodes))
    reached = {step for step in ids if step in dependents}
    frontier = list(reached)
    while frontier:
        fresh = [step for step in dependents[frontier.pop()] if step not in reached]
        reached.update(fresh)
        frontier += fresh
    return [step for step in dependents if step in reached]
