"""Benchmark workloads: graphs of steps that only wait. They come from shapes, workflow files or past runs."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.plan.fields import Form, Seconds
from goalgraph.plan.node import Node
from goalgraph.plan.steps import StepId, StepIds
from goalgraph.plan.validation import Rules, Validator
from goalgraph.record import RunRecord
from goalgraph.views.simulate import Task, simulate

_SPREAD = 0.6  # sigma of the log-normal step times


@dataclass(frozen=True)
class Workload:
    name: str
    tasks: dict[str, Task]
    scale: float = 1.0  # what its original times were multiplied by

    @property
    def work(self) -> float:
        return sum(task.seconds for task in self.tasks.values())

    @property
    def critical_path(self) -> float:
        return simulate(self.tasks).seconds

    def lower_bound(self, slots: int | None) -> float:
        """The least time of any schedule: the critical path, or the work shared evenly among the slots."""
        return max(self.critical_path, self.work / slots if slots else 0.0)

    def scaled(self, factor: float) -> Workload:
        tasks = {name: task._replace(seconds=task.seconds * factor) for name, task in self.tasks.items()}
        return Workload(self.name, tasks, self.scale * factor)


def _diamond(step: int, steps: int, _: random.Random) -> list[int]:
    return [] if step == 0 else list(range(1, step)) if step == steps - 1 and step > 1 else [0]


def _layered(step: int, steps: int, rng: random.Random) -> list[int]:
    width = math.ceil(math.sqrt(steps))
    start = (step // width - 1) * width
    return sorted(rng.sample(range(start, start + width), 2)) if start >= 0 else []


SHAPES: dict[str, Callable[[int, int, random.Random], list[int]]] = {
    "chain": lambda step, steps, rng: [step - 1] if step else [],
    "fan-out": lambda step, steps, rng: [0] if step else [],
    "diamond": _diamond,
    "layered": _layered,
    "random": lambda step, steps, rng: sorted(rng.sample(range(step), min(step, rng.randint(0, 2)))),
}


def from_shape(shape: str, steps: int, mean_seconds: float, seed: int = 0) -> Workload:
    """A workload of one of the `SHAPES`, with log-normal step times."""
    rng = random.Random(seed)
    tasks = {}
    for step in range(steps):
        seconds = mean_seconds * rng.lognormvariate(-(_SPREAD**2) / 2, _SPREAD)
        tasks[f"s{step}"] = Task(seconds, [f"s{need}" for need in SHAPES[shape](step, steps, rng)])
    return Workload(shape, tasks)


class _TimedTask(Form):
    id: StepId
    depends_on: StepIds = Field(default_factory=list)
    seconds: Seconds


class _Workflow(Form):
    name: str = ""
    tasks: list[_TimedTask]


def is_workflow(data: Any) -> bool:
    tasks = data.get("tasks") if isinstance(data, dict) else None
    return isinstance(tasks, list) and any(isinstance(task, dict) and "seconds" in task for task in tasks)


def from_workflow(data: Any, name: str) -> Workload:
    """A workload from `{name, tasks: [{id, depends_on, seconds}]}`. Other keys are ignored."""
    workflow = _Workflow.read(data, what=f"the workflow {name}", lenient=True)
    specs = [{"id": task.id, "tool": "wait", "depends_on": task.depends_on} for task in workflow.tasks]
    check = Validator(Rules())
    check.size(specs)
    check.graph(specs, dict.fromkeys(task.id for task in workflow.tasks))
    check.finish(f"the workflow {name}")
    return Workload(workflow.name or name, {t.id: Task(t.seconds, t.depends_on) for t in workflow.tasks})


def from_run(record: RunRecord, name: str) -> Workload:
    """A run's finished steps, each as long as it held a slot. A parent comes after its children."""
    done = {step.id: step for step in record.plan_steps() if step.status == "done"}
    if not done:
        raise InputError(f"{name} has no finished step to take times from: {record.stop_reason}")

    def inputs(node: Node) -> list[str]:
        winner = record.steps[node.id].winner
        inherited = [] if node.parent is None else inputs(record.steps[node.parent].node)
        return [need for need in ([winner] if winner else node.needs) if need in done] + inherited

    needs = {step_id: inputs(step.node) for step_id, step in done.items()}
    for step in done.values():
        if step.node.parent in needs:
            needs[step.node.parent].append(step.id)
    tasks = {}
    for step_id, step in done.items():
        spans = step.attempts[step.attempt].spans if step.attempt else []
        tasks[step_id] = Task(sum((end or start) - start for start, end in spans), needs[step_id])
    return Workload(name, tasks)


def from_estimates(record: RunRecord, name: str) -> Workload | None:
    """A workload from a plan that has not run. None unless every step has an estimate and none fans out."""
    nodes = [step.node for step in record.plan_steps()]
    if not nodes or any("estimate" not in node.spec or "for_each" in node.spec for node in nodes):
        return None
    return Workload(name, {node.id: Task(node.spec["estimate"], node.needs) for node in nodes})
