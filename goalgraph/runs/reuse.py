"""Which of an earlier run's outputs a rerun can keep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from goalgraph import events as ev
from goalgraph.errors import InputError, WorkError, did_you_mean
from goalgraph.plan.analysis import dependents_of, downstream, edges_of, topological
from goalgraph.plan.goal import Goal
from goalgraph.plan.references import follow, references
from goalgraph.plan.scoping import nested
from goalgraph.record import RunRecord
from goalgraph.runs.heritage import A_MODEL, RERUN_TOPIC, Digests, Effect, Heritage, outermost
from goalgraph.runs.openings import inherited

_NO_BEARING = ("timeout", "retries", "estimate", "locks", "max_parallel")  # on what a step puts out
_NEVER_RUN = {"description": "Dropped by a replan", "ask": True, "when": False}  # needs no tool or model


def last_plan(record: RunRecord) -> dict[str, Any] | None:
    """The plan as it stood in the end, replans included."""
    if not record.revisions:
        return None
    nodes = [step.node for step in record.plan_steps() if step.node.parent is None]
    # A race that was won may still name a loser that a replan has dropped since. It reads as null.
    dropped = dict.fromkeys(need for node in nodes for need in node.needs if not record.steps[need].in_plan)
    steps = [*(node.spec for node in nodes), *({"id": step_id, **_NEVER_RUN} for step_id in dropped)]
    return {"steps": steps} | ({} if record.answer_template is None else {"answer": record.answer_template})


class Reuse:
    """`before` is the goal of the `earlier` run. The other arguments describe the new one."""

    def __init__(
        self,
        earlier: RunRecord,
        before: Goal,
        goal: Goal,
        nodes: Sequence[ev.Node],
        digests: Mapping[str, Digests],
        from_steps: Iterable[str],
    ) -> None:
        self._earlier, self._before, self._goal, self._digests = earlier, before, goal, digests
        self._nodes = {node.id: node for node in nodes}
        self._heritage = Heritage.left_by(earlier)
        self._context_changed = goal.context != before.context
        self._chosen: set[str] = set()
        self._chosen_within: dict[str, str] = {}
        for step_id in from_steps:
            self._choose(step_id)
        self._asked_for = set(downstream(nodes, [*(self._chosen & self._nodes.keys()), *self._chosen_within]))
        self._children_of: dict[str | None, list[ev.Node]] = defaultdict(list)
        for step in earlier.plan_steps():
            self._children_of[step.node.parent].append(step.node)
        self._again: dict[str, str] = {}  # step -> why
        self._kept_children: list[ev.Node] = []
        for node in _in_order(nodes):
            why = self._why_all_again(node)
            if why is None and ("for_each" in node.spec or "steps" in node.spec):
                self._keep_children(node)
            if why := why or self._why_output_is_void(node):
                self._again[node.id] = why

    def preview(self, plan: ev.PlanPatched | None) -> dict[str, Any]:
        running = self._again.keys() - self._losers(plan.answer_needs if plan else ())
        kept = {node.id for node in self._kept_children}
        return {
            "rerun_of": self._earlier.run_id,
            "run": [{"id": step, "why": self._again[step]} for step in self._nodes if step in running],
            "reuse": [*self._outputs(self._nodes.values()), *self._outputs(self._kept_children)],
            "side_effects": msgspec.to_builtins(
                [e for e in self._heritage.effects if self._may_recur(e, kept)]
            ),
        }

    def events(self, plan: ev.PlanPatched | None, *, repeat: bool) -> list[ev.Event]:
        """The plan with its reused outputs, the heritage, and the state that the reused steps wrote."""
        outputs, children = self._outputs(self._nodes.values()), self._outputs(self._kept_children)
        events: list[ev.Event] = []
        if plan:
            plan.reused, plan.reason = outputs, f"rerun of {self._earlier.run_id}"
            events.append(plan)
        if children:  # like streamed steps they are no revision, and their parent keeps those that fit
            events.append(ev.PlanPatched(cause="stream", nodes=self._kept_children, reused=children))
        heritage = self._heritage.passed_on({**outputs, **children}, repeat=repeat)
        text = f"Rerun of {self._earlier.run_id}: reusing {len(outputs)} of {len(self._nodes)} steps"
        events.append(ev.Noted(text=text, topic=RERUN_TOPIC, data=msgspec.to_builtins(heritage)))
        return [*events, *inherited({write.key: write.value for write in heritage.writes})]

    def _outputs(self, nodes: Iterable[ev.Node]) -> dict[str, Any]:
        kept = (self._earlier.steps[node.id] for node in nodes if node.id not in self._again)
        return {step.id: step.output for step in kept if step.status == "done"}

    def _choose(self, step_id: str) -> None:
        top, *within = [step_id] if step_id in self._nodes else outermost(self._earlier, step_id)
        if top not in self._nodes:
            cause = "is no longer in the plan" if top in self._earlier.steps else "does not exist"
            hint = did_you_mean(step_id, self._nodes)
            raise InputError(f"can't rerun from step {step_id!r}, which {cause}{hint}")
        self._chosen.add(within[0] if within else top)
        if within:
            self._chosen_within[top] = step_id

    def _why_all_again(self, node: ev.Node) -> str | None:
        """A reason for which nothing of the step is kept, not even its children."""
        step = self._earlier.steps.get(node.id)
        if node.id in self._chosen:
            return "it was asked for"
        if step is None or not step.in_plan:
            return "it is new"
        if _essence(step.node) != _essence(node):
            return "the step was edited"
        won = step.status == "done" and node.spec.get("join") == "any"
        inputs = (need for need in node.needs if not (won and self._was_left_behind(need)))
        if need := next((need for need in inputs if need in self._again), None):
            return f"it needs {need!r}"
        return "the context has changed" if self._context_changed and self._reads_a_change(node) else None

    def _was_left_behind(self, step_id: str) -> bool:
        """A race that was won without this step stands, unless the rerun is asked to go through it."""
        step = self._earlier.steps.get(step_id)
        return step is not None and step.status != "done" and step_id not in self._asked_for

    def _losers(self, answer_needs: Collection[str]) -> set[str]:
        """Steps that only reused races wanted. The scheduler drops them again."""
        dependents = dependents_of(edges_of(self._nodes.values()))
        losers: set[str] = set()
        for step_id in reversed(self._again):
            users = dependents[step_id]
            is_wanted = step_id in answer_needs or not users or not self._was_left_behind(step_id)
            if not is_wanted and all(user in losers or user not in self._again for user in users):
                losers.add(step_id)
        return losers

    def _why_output_is_void(self, node: ev.Node) -> str | None:
        step = self._earlier.steps[node.id]
        if node.id in self._chosen_within:
            return f"{self._chosen_within[node.id]!r} was asked for"
        # A step that its `when` ruled out is tested again, and on the same inputs comes out the same.
        if step.status != "done" and not (step.status == "skipped" and step.skip_cause is None):
            return f"its status was {step.status}"
        tools = self._heritage.made_with.get(node.id, {})
        for tool, digests in tools.items():
            if digests is not None and self._digests.get(tool) != digests:
                return f"the tool {tool} has changed" if tool in self._digests else f"the tool {tool} is gone"
        if A_MODEL in tools:
            for agent in (spec["agent"] for spec in nested(node.spec) if "agent" in spec):
                if self._goal.agents.get(agent) != self._before.agents.get(agent):
                    return f"the agent {agent!r} has changed"
            if self._context_changed:
                return "the context has changed"
        return None

    def _keep_children(self, parent: ev.Node) -> None:
        children = self._children_of[parent.id]
        kept: set[str] = set()
        for child in _in_order(children):
            is_done = self._earlier.steps[child.id].status == "done"
            holds = is_done and child.id not in self._chosen and not self._why_output_is_void(child)
            if holds and kept.issuperset(child.needs):
                kept.add(child.id)
        self._kept_children += [child for child in children if child.id in kept]

    def _reads_a_change(self, node: ev.Node) -> bool:
        before, now = self._before.context, self._goal.context
        try:
            return any(
                follow(reference, lambda _: before) != follow(reference, lambda _: now)
                for reference in references(node.spec)
                if reference.name == "context"
            )
        except WorkError:
            return True

    def _may_recur(self, effect: Effect, kept_children: set[str]) -> bool:
        top, *within = outermost(self._earlier, effect.step)
        if top in self._nodes:
            return top in self._again and kept_children.isdisjoint(within)
        return any(self._nodes[step].spec.get("tool") in (effect.tool, None) for step in self._again)


def _in_order(nodes: Sequence[ev.Node]) -> list[ev.Node]:
    by_id = {node.id: node for node in nodes}
    return [by_id[step_id] for step_id in topological(edges_of(nodes))]


def _essence(node: ev.Node) -> dict[str, Any]:
    return {key: value for key, value in node.spec.items() if key not in _NO_BEARING}
