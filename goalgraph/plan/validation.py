"""From written steps to a validated graph. All faults are reported at once, each with its step."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.analysis import Edges, cycles
from goalgraph.plan.bounds import MAX_RUN_STEPS
from goalgraph.plan.gc import gc_paused
from goalgraph.plan.node import Node
from goalgraph.plan.references import BadReference, Reference, follow, references
from goalgraph.plan.rules import Rules as Rules
from goalgraph.plan.rules import step_faults
from goalgraph.plan.scoping import BOUND_NAMES, mentions, stated_needs
from goalgraph.plan.steps import Plan, Step
from goalgraph.wording import capped

_MOST_FAULTS = 100
_MOST_HINTED = 2000  # searching more ids than this for a near one takes too long
_CYCLE_SHOWN = 20


class Change(NamedTuple):
    """A validated plan or patch."""

    nodes: list[Node]
    drop: list[str]
    answer: Any
    answer_needs: list[str]


@gc_paused()
def compile_plan(plan: Plan, rules: Rules, outer: Collection[str] = ()) -> Change:
    """`outer` holds the names that the steps may use besides their own ids, for a plan within a step."""
    specs = [step.to_spec() for step in plan.steps]
    check = Validator(rules)
    check.size(specs)
    ids = dict.fromkeys(spec["id"] for spec in specs)
    known = ChainMap(ids, dict.fromkeys(outer)) if outer else ids
    nodes = check.graph(specs, known)
    if outer:
        for node in nodes:
            node.needs = [need for need in node.needs if need in ids]
    answer_needs = check.answer(plan.answer, known)
    check.finish("the plan")
    return Change(nodes, [], plan.answer, [need for need in answer_needs if need in ids])


def compile_step(step: Step, rules: Rules) -> Node:
    """A step whose plan is not whole yet. Every name that it uses is taken for a step."""
    spec, check = step.to_spec(), Validator(rules)
    try:
        stated, found = mentions(spec)
    except BadReference:
        stated, found = [], []
    names = [*stated, *(reference.name for reference in found if reference.name != "context")]
    node = check.node(spec, dict.fromkeys(names))
    check.finish("the step")
    return node


class Validator:
    """Collects the faults of one plan or patch."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.faults: list[str] = []

    def finish(self, what: str) -> None:
        if self.faults:
            raise InputError(f"{what} is not valid", capped(dict.fromkeys(self.faults), _MOST_FAULTS))

    def size(self, specs: Sequence[dict[str, Any]], present: int = 0) -> None:
        count = _count(specs)
        if (total := max(present + count, _count_with_items(specs))) > MAX_RUN_STEPS:
            raise InputError(f"{total:,} steps are over the limit of {MAX_RUN_STEPS:,} in a run")
        if self.rules.max_steps is not None and count > self.rules.max_steps:
            self.faults.append(f"it has {count} steps, and max_steps allows {self.rules.max_steps}")

    def graph(
        self, specs: Sequence[dict[str, Any]], known: Mapping[str, Any], place: str = "", bound: bool = False
    ) -> list[Node]:
        if not specs:
            self.faults.append(f"{place}it has no steps" if place else "the plan has no steps")
        nodes = [self.node(spec, known, place, bound) for spec in specs]
        edges = {node.id: node.needs for node in nodes}
        if len(edges) < len(nodes):
            self.unique((node.id for node in nodes), place)
        self.acyclic(edges, place)
        return nodes

    def unique(self, ids: Iterable[str], place: str = "") -> None:
        for step_id, count in Counter(ids).items():
            if count > 1:
                self.faults.append(f"{place}step {step_id!r}: duplicate id, used by {count} steps")

    def acyclic(self, edges: Edges, place: str = "") -> None:
        for path in cycles(edges):
            shown = path if len(path) <= _CYCLE_SHOWN else [*path[: _CYCLE_SHOWN - 2], "…", *path[-2:]]
            self.faults.append(f"{place}step {path[0]!r}: cycle {' -> '.join(shown)} (each needs the next)")

    def node(
        self, spec: dict[str, Any], known: Mapping[str, Any], place: str = "", bound: bool = False
    ) -> Node:
        """`bound` says that the step is inside a fan-out, where `item` and `index` are not steps."""
        faults = step_faults(spec, self.rules)
        try:
            stated, found = mentions(spec)
        except BadReference as error:
            stated, found = stated_needs(spec), []
            faults = [*faults, str(error)]
        needs = [name for name in stated if name in known]
        if len(needs) < len(stated):
            unknown = (name for name in stated_needs(spec) if name not in known)
            faults = [*faults, *(f"depends on unknown step {n!r}{self._hint(n, known)}" for n in unknown)]
        if found:
            faults = [*faults, *self._resolve(found, known, bound, needs)]
        if faults or "steps" in spec:
            place = f"{place}step {spec['id']!r}: "
            self.faults += (place + fault for fault in faults)
        if "steps" in spec:
            self._nested(spec, known, place, bound or "for_each" in spec)
        estimate = spec.get("estimate", self.rules.estimates.get(spec.get("tool", "")))
        return Node(spec["id"], list(dict.fromkeys(needs)), spec, None, None, estimate)

    def answer(self, template: Any, known: Mapping[str, Any]) -> list[str]:
        needs: list[str] = []
        try:
            faults = self._resolve(references(template), known, False, needs)
        except BadReference as error:
            faults = [str(error)]
        self.faults += (f"answer: {fault}" for fault in faults)
        return list(dict.fromkeys(needs))

    def _nested(self, spec: dict[str, Any], known: Mapping[str, Any], place: str, bound: bool) -> None:
        inner = Validator(self.rules)
        siblings = dict.fromkeys(child["id"] for child in spec["steps"])
        inner.graph(spec["steps"], ChainMap(siblings, known), place, bound)  # type: ignore[arg-type]
        # A child's bad reference reaches outside, so it has been reported for the parent.
        self.faults += (fault for fault in inner.faults if "reference " not in fault.removeprefix(place))

    def _resolve(
        self, found: list[Reference], known: Mapping[str, Any], bound: bool, needs: list[str]
    ) -> list[str]:
        """Add the steps that the references name to `needs`, and return the faults of the others."""
        faults = []
        for reference in found:
            name = reference.name
            if bound and name in BOUND_NAMES:
                continue
            if name in known:
                needs.append(name)
            elif name == "context":
                try:
                    follow(reference, lambda _: self.rules.context)
                except BadReference as error:
                    faults.append(f"the reference {error}")
            elif name in BOUND_NAMES:
                faults.append(f"the reference {reference} only works in a step with for_each")
            else:
                faults.append(f"the reference {reference} names no step{self._hint(name, known, reference)}")
        return faults

    def _hint(self, name: str, known: Mapping[str, Any], reference: Reference | None = None) -> str:
        if reference and reference.path and (whole := str(reference)[2:-2]) in known:
            return f" (write {Reference(whole)} for an id with dots or brackets)"
        if len(self.faults) > _MOST_FAULTS or len(known) > _MOST_HINTED:
            return ""
        return did_you_mean(name, known)


def _count(specs: Sequence[dict[str, Any]]) -> int:
    return len(specs) + sum(_count(spec["steps"]) for spec in specs if "steps" in spec)


def _count_with_items(specs: Sequence[dict[str, Any]]) -> int:
    """The steps that are sure to be made: those of fan-outs over lists that are written out, too."""
    count = len(specs)
    for spec in specs:
        if ("steps" in spec or "for_each" in spec) and "when" not in spec:
            within, items = _count_with_items(spec.get("steps", ())), spec.get("for_each")
            count += len(items) * (1 + within) if isinstance(items, list) else 0 if items else within
    return count
