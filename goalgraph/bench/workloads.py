"""Benchmark workloads: graphs of steps that only wait. They come from shapes, workflow files or past runs."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.executor.machine.state import rule_of
from goalgraph.plan.fields import Form, PositiveCount, Seconds
from goalgraph.plan.scoping import nested
from goalgraph.plan.steps import Names, StepId, StepIds
from goalgraph.plan.validation import Rules, Validator
from goalgraph.record import RunRecord, StepRecord
from goalgraph.views.calls import call_limits, tool_limit, without_waits
from goalgraph.views.rounds import round_needs
from goalgraph.views.simulate import Call, CallLimit, Task, simulate
from goalgraph.views.timeline import activities_of, scheduling_of

_SPREAD = 0.6  # sigma of the log-normal step times
_BOOKKEEPING = 0.005  # a parent that worked for fewer seconds only added and collected its children


class Group(NamedTuple):
    """The steps within a step."""

    tasks: list[str]
    max_parallel: int | None


@dataclass(frozen=True)
class Workload:
    """A task needs only tasks of its own group. One that has a group does its own work after that group."""

    name: str
    tasks: dict[str, Task]
    scale: float = 1.0  # what its original times were multiplied by
    groups: dict[str, Group] = field(default_factory=dict)
    resources: dict[str, int] = field(default_factory=dict)
    call_limits: dict[str, CallLimit] = field(default_factory=dict)
    estimates: dict[str, float] = field(default_factory=dict)  # what the scheduler knew; default: the times

    @property
    def top(self) -> list[str]:
        """The tasks that are in no group."""
        within = {name for group in self.groups.values() for name in group.tasks}
        return [name for name in self.tasks if name not in within]

    @property
    def is_limited(self) -> bool:
        lanes = any(group.max_parallel for group in self.groups.values())
        return bool(lanes or self.call_limits or any(task.locks for task in self.tasks.values()))

    @property
    def work(self) -> float:
        return sum(task.seconds for task in self.tasks.values())

    @property
    def critical_path(self) -> float:
        def longest(names: list[str]) -> float:
            inner = {name: longest(self.groups[name].tasks) for name in names if name in self.groups}
            return self._path({name: self.tasks[name].seconds + inner.get(name, 0) for name in names})

        return longest(self.top)

    def lower_bound(self, slots: int | None) -> float:
        """The least time of any schedule: the critical path, or the work shared evenly under some limit."""
        seconds, locked = self._least(Group(self.top, None), ())
        shared = (held / self.resources.get(lock, 1) for lock, held in locked.items())
        return max(seconds, self.work / slots if slots else 0.0, *shared, *self._call_bounds())

    def _path(self, seconds: dict[str, float]) -> float:
        return simulate({name: Task(seconds[name], self.tasks[name].needs) for name in seconds}).seconds

    def _least(self, group: Group, lent: tuple[str, ...]) -> tuple[float, dict[str, float]]:
        """The least time of a group, and for how long its tasks hold each lock."""
        seconds: dict[str, float] = {}
        locked: defaultdict[str, float] = defaultdict(float)
        for name in group.tasks:
            task = self.tasks[name]
            inner, within = (
                self._least(self.groups[name], tuple(task.locks)) if name in self.groups else (0, {})
            )
            seconds[name] = task.seconds + inner
            for lock, held in (within | dict.fromkeys(task.locks, seconds[name])).items():
                locked[lock] += held
        in_lanes = sum(seconds.values()) / group.max_parallel if group.max_parallel else 0.0
        borrowed = (locked.get(lock, 0.0) for lock in lent)  # a parent lends a lock to one child at a time
        return max(self._path(seconds), in_lanes, *borrowed), locked

    def _call_bounds(self) -> Iterator[float]:
        calls: Counter[str] = Counter()
        busy: defaultdict[str, float] = defaultdict(float)
        for call in (call for task in self.tasks.values() for call in task.calls):
            calls[call.limit] += 1
            busy[call.limit] += call.seconds
        for name, limit in self.call_limits.items():
            yield busy[name] / limit.concurrency if limit.concurrency else 0.0
            yield from ((calls[name] - 1) // starts * period for starts, period in limit.rates)

    def scaled(self, factor: float) -> Workload:
        tasks = {
            name: task._replace(
                seconds=task.seconds * factor,
                calls=[Call(call.at * factor, call.seconds * factor, call.limit) for call in task.calls],
            )
            for name, task in self.tasks.items()
        }
        limits = {
            name: limit._replace(rates=[(starts, period * factor) for starts, period in limit.rates])
            for name, limit in self.call_limits.items()
        }
        return replace(self, tasks=tasks, call_limits=limits, scale=self.scale * factor)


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
    locks: Names = Field(default_factory=list)


class _Workflow(Form):
    name: str = ""
    tasks: list[_TimedTask]
    resources: dict[str, PositiveCount] = Field(default_factory=dict)


def is_workflow(data: Any) -> bool:
    tasks = data.get("tasks") if isinstance(data, dict) else None
    return isinstance(tasks, list) and any(isinstance(task, dict) and "seconds" in task for task in tasks)


def from_workflow(data: Any, name: str) -> Workload:
    """From `{name, resources, tasks: [{id, depends_on, seconds, locks}]}`. Other keys are ignored."""
    workflow = _Workflow.read(data, what=f"the workflow {name}", lenient=True)
    specs = [{"id": task.id, "tool": "wait", "depends_on": task.depends_on} for task in workflow.tasks]
    check = Validator(Rules())
    check.size(specs)
    check.graph(specs, dict.fromkeys(task.id for task in workflow.tasks))
    check.finish(f"the workflow {name}")
    tasks = {t.id: Task(t.seconds, t.depends_on, locks=list(dict.fromkeys(t.locks))) for t in workflow.tasks}
    return Workload(workflow.name or name, tasks, resources=workflow.resources)


def from_run(record: RunRecord, name: str) -> Workload:
    """A run's steps under its limits. Each is as long as it held a slot, less the queues of its own calls."""
    if not any(step.status == "done" for step in record.plan_steps()):
        raise InputError(f"{name} has no finished step to take times from: {record.stop_reason}")
    steps: dict[str, StepRecord] = {}
    members: defaultdict[str | None, list[str]] = defaultdict(list)
    for step in record.plan_steps():
        if (step.attempt or step.status == "done") and (
            step.node.parent is None or step.node.parent in steps
        ):
            steps[step.id] = step
            members[step.node.parent].append(step.id)
    rounds = round_needs(record)

    def inputs(step: StepRecord) -> list[str]:
        """The steps of its group that it came after, also by way of those that were skipped."""
        found = [step.winner] if step.winner else list(rounds.get(step.id, step.node.needs))
        for need in found:
            if need not in steps:
                found += (other for other in record.steps[need].node.needs if other not in found)
        return [need for need in found if need in steps and steps[need].node.parent == step.node.parent]

    activities = activities_of(record)
    limits = call_limits(record, (call for activity in activities for call in activity.calls))
    tasks = {step.id: Task(0.0, inputs(step), locks=rule_of(step.node.spec).locks) for step in steps.values()}
    for activity in activities:
        timed = steps.get(activity.step or "")
        if timed and activity.kind == "step" and activity.attempt == timed.attempt:
            task = tasks[timed.id]
            seconds, calls = without_waits(activity.calls, activity.start, activity.end)
            later = [call._replace(at=call.at + task.seconds) for call in calls]
            tasks[timed.id] = task._replace(seconds=task.seconds + seconds, calls=[*task.calls, *later])
    for parent in filter(None, members):
        if tasks[parent].seconds < _BOOKKEEPING:  # the benchmark's own group spends that again
            tasks[parent] = tasks[parent]._replace(seconds=0.0, calls=())

    estimates: dict[str, float] = {}
    for names in members.values():
        known = {each: estimate for each in names if (estimate := steps[each].node.estimate) is not None}
        estimates |= dict.fromkeys(names, fmean(known.values()) if any(known.values()) else 1.0) | known
    groups = {
        parent: Group(names, steps[parent].node.spec.get("max_parallel"))
        for parent, names in members.items()
        if parent is not None
    }
    return Workload(name, tasks, 1.0, groups, scheduling_of(record).resources, limits, estimates)


def from_estimates(record: RunRecord, name: str) -> Workload | None:
    """A workload from a plan that has not run. None unless every step has an estimate and none fans out.

    A step with `steps` of its own is one task, which holds all their locks.
    """
    nodes = [step.node for step in record.plan_steps()]
    if not nodes or any("estimate" not in node.spec or "for_each" in node.spec for node in nodes):
        return None
    tools = {node.spec["tool"] for node in nodes if "tool" in node.spec}
    limits = {tool: limit for tool in tools if (limit := tool_limit(record, tool)) != CallLimit()}
    tasks = {}
    for node in nodes:
        seconds = node.spec["estimate"]
        locks = list(dict.fromkeys(lock for spec in nested(node.spec) for lock in spec.get("locks", ())))
        calls = [Call(0.0, seconds, node.spec.get("tool", ""))]
        tasks[node.id] = Task(seconds, node.needs, locks=locks, calls=calls)
    return Workload(name, tasks, resources=scheduling_of(record).resources, call_limits=limits)
