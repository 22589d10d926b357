"""Validating a patch against a running plan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from goalgraph.errors import did_you_mean
from goalgraph.plan.node import Node
from goalgraph.plan.rules import Rules
from goalgraph.plan.steps import Patch
from goalgraph.plan.validation import Change, Validator

_STARTED = ("done", "running")
_UNSTARTED = ("pending", "skipped", "cancelled")
_EDGE_KEYS = ("depends_on", "input_from")
_REMARKS = ("expected_output", "tool_hint", "estimate")


def compile_patch(
    patch: Patch,
    rules: Rules,
    nodes: Mapping[str, Node],
    statuses: Mapping[str, str],
    failures: Collection[str] = (),
    answer: Any = None,
) -> Change:
    """The patch as a change to `nodes`, the present plan, whose `failures` its writer was shown.

    Raises InputError with all the faults of the patched plan.
    """
    plan = _RunningPlan(nodes, statuses, failures)
    check = Validator(rules)
    written = [step.to_spec() for step in patch.steps]
    check.unique(spec["id"] for spec in written)
    specs = {spec["id"]: spec for spec in written if plan.accepts(spec, check)}
    check.size(list(specs.values()), len(nodes.keys() - specs.keys()))
    drop = plan.dropped(patch, specs, check)

    known = dict.fromkeys(step_id for step_id in [*nodes, *specs] if step_id not in drop)
    nameable = {**known, **drop}  # a dropped step gets a better message than an unknown one
    compiled = []
    for step_id, spec in specs.items():
        old = nodes.get(step_id)
        bound = any(nodes[each].bindings for each in plan.lineage(step_id))
        node = check.node(spec, nameable, bound=bound)
        if old is not None:
            node.parent, node.bindings = old.parent, old.bindings
        compiled.append(node)
    after = {
        **{step_id: nodes[step_id] for step_id in known if step_id in nodes},
        **{n.id: n for n in compiled},
    }
    template = answer if patch.answer is None else patch.answer
    answer_needs = check.answer(template, nameable)

    users = {f"step {n.id!r}": n.needs for n in after.values() if n.id in specs or not plan.started(n.id)}
    for user, needs in {**users, "the answer": answer_needs}.items():
        for need in needs:
            if need in drop:
                check.faults.append(f"{user} needs {need!r}, which {drop[need]}: rewrite one of the two")
    if not after:
        check.faults.append("the patched plan has no steps")
    check.acyclic(_waits_for(after))
    check.finish("the patch")
    answer_needs = answer_needs if patch.answer is not None else []
    return Change(compiled, list(drop), patch.answer, answer_needs, patch.more, patch.unmet)


def compile_answer(patch: Patch, rules: Rules, steps: Mapping[str, Any]) -> Change:
    """A reply without steps, whose answer may refer to these. Raises InputError."""
    check = Validator(rules)
    if patch.more and patch.answer is None and not patch.unmet:
        check.faults.append('"more" needs further steps to look at')
    needs = check.answer(patch.answer, steps)
    check.finish("the reply")
    return Change([], [], patch.answer, needs, unmet=patch.unmet)


def _waits_for(nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    """The edges, and one from each parent to each of its children."""
    edges = {step_id: list(node.needs) for step_id, node in nodes.items()}
    for node in nodes.values():
        if node.parent in edges:
            edges[node.parent].append(node.id)
    return edges


class _RunningPlan:
    def __init__(
        self, nodes: Mapping[str, Node], statuses: Mapping[str, str], failures: Collection[str]
    ) -> None:
        self.nodes, self.statuses = nodes, statuses
        self.failures = [step_id for step_id in failures if step_id in nodes]
        # A parent counts as running, but one that is stuck behind a failed child has to be open to repair.
        self.stuck = {step_id for failure in self.failures for step_id in self.lineage(failure)}
        self.children: dict[str | None, list[str]] = {}
        for node in nodes.values():
            self.children.setdefault(node.parent, []).append(node.id)

    def status(self, step_id: str) -> str:
        return self.statuses.get(step_id, "pending")

    def started(self, step_id: str) -> bool:
        return self.status(step_id) in _STARTED

    def lineage(self, step_id: str | None) -> Iterator[str]:
        while step_id is not None and step_id in self.nodes:
            yield step_id
            step_id = self.nodes[step_id].parent

    def accepts(self, spec: dict[str, Any], check: Validator) -> bool:
        """Whether the step changes the plan."""
        step_id = spec["id"]
        if step_id not in self.nodes:
            return True
        if not self.started(step_id) or step_id in self.stuck:
            return self.status(step_id) not in ("pending", "waiting") or spec != self.nodes[step_id].spec
        if _action(spec) != _action(self.nodes[step_id].spec):
            status = self.status(step_id)
            check.faults.append(f"step {step_id!r} is {status} and can't be rewritten: use a new id")
        return False

    def dropped(self, patch: Patch, specs: Mapping[str, Any], check: Validator) -> dict[str, str]:
        """The steps that leave the plan, each with the reason."""
        drop: dict[str, str] = {}
        restated = {step.id for step in patch.steps}
        for step_id in patch.drop:
            if step_id not in self.nodes:
                if step_id not in restated:
                    hint = did_you_mean(step_id, self.nodes)
                    check.faults.append(f"drop: unknown step {step_id!r}{hint}")
            elif self.started(step_id) and step_id not in self.stuck:
                check.faults.append(f"step {step_id!r} is {self.status(step_id)} and can't be dropped")
            elif step_id not in restated:
                drop[step_id] = "the patch drops"
        if patch.replaces_unstarted:
            for step_id in self.children.get(None, ()):
                if self.status(step_id) in _UNSTARTED and step_id not in restated:
                    drop[step_id] = "the new list of steps leaves out"
        for failure in self.failures:
            if not any(step_id in specs or step_id in drop for step_id in self.lineage(failure)):
                drop[failure] = "has failed and is not replaced"

        frontier = list(drop)
        while frontier:
            for child in self.children.get(frontier.pop(), ()):
                drop[child] = "goes with its parent"
                frontier.append(child)
        # A rewritten parent keeps its finished children, and makes the others anew.
        for step_id in specs:
            for child in self.children.get(step_id, ()):
                if self.status(child) in _UNSTARTED and child not in restated and child not in self.children:
                    drop[child] = "goes with the old version of its parent"
        check.faults += (f"step {each!r} is written, but {drop[each]}" for each in specs if each in drop)
        return drop


def _action(spec: dict[str, Any]) -> dict[str, Any]:
    """What a step does, without the wording that a model changes when it restates one."""
    ignored = (*_EDGE_KEYS, *_REMARKS, *(("description",) if "tool" in spec or "code" in spec else ()))
    return {key: value for key, value in spec.items() if key not in ignored}
