"""Which of an earlier run's outputs a rerun can keep."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, WorkError, did_you_mean
from goalgraph.plan.goal import Goal
from goalgraph.plan.references import follow, references
from goalgraph.record import RunRecord, StepRecord
from goalgraph.runs.consent import RERUN_TOPIC, Effect, effects_of, lineage
from goalgraph.runs.openings import inherited

_NO_BEARING = ("timeout", "retries", "estimate", "locks", "max_parallel")  # on what a step puts out
_A_MODEL = ""  # among a step's tools, it says that a model had a hand in the output


def last_plan(record: RunRecord) -> dict[str, Any] | None:
    """The plan as it stood in the end, replans included."""
    if not record.revisions:
        return None
    steps = [step.node.spec for step in record.plan_steps() if step.node.parent is None]
    return {"steps": steps} | ({} if record.answer_template is None else {"answer": record.answer_template})


@dataclass
class Reuse:
    earlier: RunRecord
    outputs: dict[str, Any]
    again: dict[str, str]  # step -> why
    made_with: dict[str, dict[str, Any]]  # reused step -> the digests of the tools that it called
    nodes: Sequence[ev.Node]

    def preview(self) -> dict[str, Any]:
        return {
            "rerun_of": self.earlier.run_id,
            "run": [{"id": step_id, "why": why} for step_id, why in self.again.items()],
            "reuse": list(self.outputs),
            "side_effects": [effect for effect in effects_of(self.earlier) if self._may_recur(effect)],
        }

    def events(self, *, repeat: bool) -> list[ev.Event]:
        """The note from which the new run knows its past, and the state that the reused steps wrote."""
        text = f"Rerun of {self.earlier.run_id}: reusing {len(self.outputs)} of {len(self.nodes)} steps"
        writes = [
            event
            for event in self.earlier.events
            if isinstance(event, ev.StateWritten) and event.step is not None
        ]
        known = lineage(self.earlier.notes)
        given = {
            event.key: event.value
            for event in self.earlier.events
            if isinstance(event, ev.StateWritten) and event.step is None
        }
        given = known.get("given", given)
        written = [
            write
            for write in [
                *known.get("written", ()),
                *([_top(self.earlier, w.step), w.key, w.value] for w in writes),
            ]
            if write[0] in self.outputs
        ]
        data = {
            "effects": effects_of(self.earlier),
            "repeat": repeat,
            "made_with": self.made_with,
            "given": given,
            "written": written,
        }
        state = {**given, **{key: value for _, key, value in written}}
        return [ev.Noted(text=text, topic=RERUN_TOPIC, data=data), *inherited(state)]

    def _may_recur(self, effect: Effect) -> bool:
        step = _top(self.earlier, effect["step"])
        if step in self.again or step in self.outputs:
            return step in self.again
        return any(node.spec.get("tool") == effect["tool"] for node in self.nodes if node.id in self.again)


def find_reuse(
    earlier: RunRecord,
    before: Goal,
    goal: Goal,
    nodes: Sequence[ev.Node],
    digests: Mapping[str, dict[str, str]],
    from_steps: Iterable[str],
) -> Reuse:
    """`before` is the earlier run's goal; the rest describes the new run."""
    by_id = {node.id: node for node in nodes}
    chosen = {_chosen(earlier, by_id, step_id) for step_id in from_steps}
    made_with = _made_with(earlier)
    again: dict[str, str] = {}
    for step_id in TopologicalSorter({node.id: node.needs for node in nodes}).static_order():
        node, step = by_id[step_id], earlier.steps.get(step_id)
        if step_id in chosen:
            again[step_id] = "it was asked for"
        elif step is None or not step.in_plan:
            again[step_id] = "it is new"
        elif _essence(step.node) != _essence(node):
            again[step_id] = "the step was edited"
        elif need := next((need for need in _inputs(step) if need in again), None):
            again[step_id] = f"it needs {need!r}"
        elif step.status != "done" and not _is_ruled_out(step):
            again[step_id] = f"it was not done, but {step.status}"
        elif why := _changed_means(node, made_with.get(step_id, {}), before, goal, digests):
            again[step_id] = why
    kept = [node.id for node in nodes if node.id not in again and earlier.steps[node.id].status == "done"]
    return Reuse(
        earlier,
        outputs={step_id: earlier.steps[step_id].output for step_id in kept},
        again={node.id: again[node.id] for node in nodes if node.id in again},
        made_with={step_id: made_with[step_id] for step_id in kept if made_with.get(step_id)},
        nodes=nodes,
    )


def _chosen(earlier: RunRecord, nodes: Mapping[str, ev.Node], step_id: str) -> str:
    top = step_id if step_id in nodes else _top(earlier, step_id)
    if top not in nodes:
        cause = "was replaced in a replan" if top in earlier.steps else "does not exist"
        raise InputError(f"can't rerun from step {step_id!r}, which {cause}{did_you_mean(step_id, nodes)}")
    return top


def _top(record: RunRecord, step_id: str | None) -> str:
    """The step of the plan that this one is, or is a child of."""
    while (step := record.steps.get(step_id or "")) and step.node.parent:
        step_id = step.node.parent
    return step_id or ""


def _essence(node: ev.Node) -> dict[str, Any]:
    return {key: value for key, value in node.spec.items() if key not in _NO_BEARING}


def _inputs(step: StepRecord) -> list[str]:
    return [step.winner] if step.winner and step.status == "done" else step.node.needs


def _is_ruled_out(step: StepRecord) -> bool:
    """Its `when` is tested again, and on the same inputs comes out the same."""
    return step.status == "skipped" and step.skip_cause is None


def _made_with(record: RunRecord) -> dict[str, dict[str, Any]]:
    """For each step of the plan, the tools that it and its children called, as they were at the time."""
    made_with: dict[str, dict[str, Any]] = {
        step_id: dict(tools) for step_id, tools in lineage(record.notes).get("made_with", {}).items()
    }
    digests: Mapping[str, dict[str, str]] = {}
    for event in record.events:
        if isinstance(event, ev.RunStarted | ev.RunResumed):
            digests = event.tools
        elif isinstance(event, ev.ToolCalled | ev.ModelCalled) and event.step is not None:
            tool = event.tool if isinstance(event, ev.ToolCalled) else _A_MODEL
            if event.attempt == record.steps[event.step].attempt:
                made_with.setdefault(_top(record, event.step), {}).setdefault(tool, digests.get(tool))
    return made_with


def _changed_means(
    node: ev.Node, tools: Mapping[str, Any], before: Goal, goal: Goal, digests: Mapping[str, dict[str, str]]
) -> str | None:
    for tool, digest in tools.items():
        if digest is not None and digests.get(tool) != digest:
            return f"the tool {tool} has changed" if tool in digests else f"the tool {tool} is gone"
    if _A_MODEL in tools:
        agent = node.spec.get("agent")
        if agent and goal.agents.get(agent) != before.agents.get(agent):
            return f"the agent {agent!r} has changed"
    if goal.context != before.context and (_A_MODEL in tools or _reads_other_context(node, before, goal)):
        return "the context has changed"
    return None


def _reads_other_context(node: ev.Node, before: Goal, goal: Goal) -> bool:
    try:
        return any(
            follow(reference, lambda _: before.context) != follow(reference, lambda _: goal.context)
            for reference in references(node.spec)
            if reference.name == "context"
        )
    except WorkError:
        return True
