"""From written steps to a validated graph. All faults are reported at once, each with its step."""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.analysis import Edges, cycles
from goalgraph.plan.bounds import MAX_RUN_STEPS
from goalgraph.plan.gc import gc_paused
from goalgraph.plan.node import Node
from goalgraph.plan.references import BadReference, OptionalReference, Reference, Variable, follow, references
from goalgraph.plan.rules import Rules as Rules
from goalgraph.plan.rules import code_faults, step_faults
from goalgraph.plan.scoping import BOUND_NAMES, code_in, mentions, stated_needs
from goalgraph.plan.steps import Plan, Step
from goalgraph.plan.untrusted import overlaps
from goalgraph.wording import capped

_MOST_FAULTS = 100
_MOST_HINTED = 2000  # searching more ids than this for a near one takes too long
_CYCLE_SHOWN = 20
_REPORTED_ABOVE = re.compile("reference |is no step's id")


class Change(NamedTuple):
    """A validated plan or patch."""

    nodes: list[Node]
    drop: list[str]
    answer: Any
    answer_needs: list[str]
    more: bool = False
    unmet: str = ""


@gc_paused()
def compile_plan(plan: Plan, rules: Rules, outer: Collection[str] = ()) -> Change:
    """`outer` holds the names that the steps may use besides their own ids, for a plan within a step."""
    specs = [step.to_spec() for step in plan.steps]
    check = Validator(rules)
    check.size(specs)
    ids = dict.fromkeys(spec["id"] for spec in specs)
    known = ChainMap(ids, dict.fromkeys(outer)) if outer else ids
    is_only_a_reply = not specs and (plan.answer is not None or plan.unmet)
    nodes = [] if is_only_a_reply else check.graph(specs, known)
    if plan.more and nodes and not rules.has_planner:
        check.faults.append("`more` needs a model to look at the results, and the model is 'none'")
    if outer:
        for node in nodes:
            node.needs = [need for need in node.needs if need in ids]
    answer_needs = check.answer(plan.answer, known)
    check.finish("the plan")
    answer_needs = [need for need in answer_needs if need in ids]
    return Change(nodes, [], plan.answer, answer_needs, plan.more and bool(nodes), plan.unmet)


def expect_faults(expect: str) -> list[str]:
    """The faults of an expression over a run's answer, which may read `output` and `context`."""
    spec = {"expect": expect}
    unknown = (read.name for read in mentions(spec)[1] if type(read) is Variable)
    return [
        *code_faults(spec, Rules()),
        *(f"expect: the name {name!r} is not defined; it can read output and context" for name in unknown),
    ]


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
        if "code" in spec or "expect" in spec or "when" in spec:
            faults = [*_references_in_code(spec, known), *faults]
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
        self.faults += (
            fault for fault in inner.faults if not _REPORTED_ABOVE.search(fault.removeprefix(place))
        )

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
            elif type(reference) is OptionalReference:
                continue
            elif type(reference) is Variable:
                hint = " outside for_each" if name in BOUND_NAMES else self._hint(name, known)
                faults.append(f"the name {name!r} in its code is no step's id, and is not defined{hint}")
            elif name == "context":
                try:
                    follow(self._checked_part(reference), lambda _: self.rules.context)
                except BadReference as error:
                    faults.append(f"the reference {error}")
            elif name in BOUND_NAMES:
                faults.append(f"the reference {reference} only works in a step with for_each")
            else:
                faults.append(f"the reference {reference} names no step{self._hint(name, known, reference)}")
        return faults

    def _checked_part(self, reference: Reference) -> Reference:
        """The reference, up to where it enters an untrusted field. Faults go to the planner."""
        ends = (len(field) for field in self.rules.untrusted if overlaps(field, reference.path))
        return Reference(reference.name, reference.path[: min(ends, default=None)])

    def _hint(self, name: str, known: Mapping[str, Any], reference: Reference | None = None) -> str:
        if reference and reference.path and (whole := str(reference)[2:-2]) in known:
            return f" (write {Reference(whole)} for an id with dots or brackets)"
        if len(self.faults) > _MOST_FAULTS or len(known) > _MOST_HINTED:
            return ""
        return did_you_mean(name, known)


def _references_in_code(spec: dict[str, Any], known: Mapping[str, Any]) -> Iterator[str]:
    for key, code in code_in(spec):
        for text, name in code.templates():
            if name in known or name in ("context", "output", *BOUND_NAMES):
                variable = name if name.isidentifier() else f'steps["{name}"]'
                yield f"{key}: {text} is not filled in within code; use the variable {variable}"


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
