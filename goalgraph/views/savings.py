"""What would have saved time. Each saving is the run simulated with and without one change."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise
from typing import Any

from msgspec import Struct, structs

from goalgraph import events as ev
from goalgraph.executor.inputs import lineage
from goalgraph.executor.machine.graph import extend
from goalgraph.executor.machine.state import Settings, State, rule_of
from goalgraph.plan.scoping import names_read
from goalgraph.record import RunRecord
from goalgraph.views.calls import call_limits, without_waits
from goalgraph.views.formatting import one_line
from goalgraph.views.simulate import CallLimit, Task, simulate
from goalgraph.views.timeline import Activity, scheduling_of, spec_of

_MAX_SAVINGS, _MAX_EDGES = 8, 3
_MIN_SAVING = 0.02  # as a share of the simulated run's time
_MAX_SIMULATED = 30_000  # bounds the work of trying edges, and of trying locks
_INSTANT = 0.001  # shorter work counts as none, or its noise would decide who is first in a queue
_LOCK, _LOAN, _LANE = "lock", "loan", "lane"  # a resource, a parent's lock as lent, a parent's `max_parallel`


class Saving(Struct, omit_defaults=True):
    """The time that one change, such as lifting a limit or dropping an edge, would have saved."""

    kind: str
    text: str
    seconds: float = 0.0
    edge: tuple[str, str] | None = None
    remark: str = ""


class Scenario(Struct):
    """A run's activities as tasks, with all the limits that they are under."""

    tasks: dict[int, Task]
    slots: int | None
    schedule: str
    resources: dict[str, int]
    call_limits: dict[str, CallLimit]

    def seconds(self) -> float:
        return simulate(
            self.tasks,
            slots=self.slots,
            schedule=self.schedule,
            resources=self.resources,
            call_limits=self.call_limits,
        ).seconds


Trial = tuple[Saving, Scenario]


def savings(record: RunRecord, activities: list[Activity], critical: list[int]) -> list[Saving]:
    """The changes that would have saved most time, largest first. They don't add up."""
    trials = _Trials(record, activities)
    baseline = trials.run.seconds()
    found = [
        structs.replace(saving, seconds=baseline - changed.seconds())
        for kind in (trials.of_limits(), trials.of_calls(), trials.of_phases(), trials.of_edges(critical))
        for saving, changed in kind
    ]
    worthwhile = [saving for saving in found if saving.seconds >= max(baseline * _MIN_SAVING, 0.001)]
    worthwhile.sort(key=lambda saving: -round(saving.seconds, 6))
    lesser_edges = [saving for saving in worthwhile if saving.edge][_MAX_EDGES:]
    return [saving for saving in worthwhile if saving not in lesser_edges][:_MAX_SAVINGS]


class _Trials:
    """The run as it was, and the changes to try on it."""

    def __init__(self, record: RunRecord, activities: list[Activity]) -> None:
        self._record, self._activities = record, activities
        self._most = max(3, _MAX_SIMULATED // max(len(activities), 1))
        settings = scheduling_of(record)
        limits = call_limits(record, (call for activity in activities for call in activity.calls))
        tasks = {}
        for index, activity in enumerate(activities):
            seconds, calls = without_waits(activity.calls, activity.start, activity.end)
            if seconds < _INSTANT and not any(call.limit in limits for call in calls):
                seconds, calls = 0.0, []
            needs, is_step = list(activity.needs), activity.kind == "step"
            tasks[index] = Task(seconds, needs, is_step, release=activity.release, calls=calls)
        resources = {f"{_LOCK}:{name}": slots for name, slots in settings.resources.items()}
        self.run = Scenario(tasks, settings.slots, settings.schedule, resources, limits)
        self._add_locks()
        self.run = self._ranked(self.run)

    def _add_locks(self) -> None:
        """A step keeps its locks until it ends, and its place in its parent until it asks a person."""
        record, activities, tasks = self._record, self._activities, self.run.tasks
        attempts: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for index, activity in enumerate(activities):
            if activity.step is not None:
                attempts[activity.step, activity.attempt].append(index)

        def hold(lock: str, first: int, last: int) -> None:
            task = tasks[first]
            tasks[first] = task._replace(
                locks=[*task.locks, lock], kept_until={**task.kept_until, lock: last}
            )

        for (step, _), indexes in attempts.items():
            above = list(lineage(record, record.steps[step].node.parent))
            if above and (size := above[0].node.spec.get("max_parallel")):
                self.run.resources[lane := f"{_LANE}:{above[0].id}"] = size
                for working, group in groupby(indexes, lambda index: activities[index].kind == "step"):
                    if stretch := list(group) if working else None:
                        hold(lane, stretch[0], stretch[-1])
            for name in rule_of(spec_of(record, activities[indexes[0]])).locks:
                lender = next((each.id for each in above if name in rule_of(each.node.spec).locks), None)
                lock = f"{_LOCK}:{name}" if lender is None else f"{_LOAN}:{lender}:{name}"
                hold(lock, indexes[0], indexes[-1])

    def _ranked(self, scenario: Scenario, dropped: Collection[tuple[str, str]] = ()) -> Scenario:
        """The scenario with the levels and priorities that the scheduler itself gives to the steps."""
        tasks = scenario.tasks
        plenty = scenario.schedule == "eager" and (scenario.slots or len(tasks)) >= len(tasks)
        if plenty and not scenario.call_limits and not any(task.locks for task in tasks.values()):
            return scenario
        state = State(Settings(scenario.schedule))
        for batch in _batches(self._record):
            added = [state.add(node) for node in batch]
            for slot in added:
                slot.needs = [n for n in slot.needs if n in state.slots and (n, slot.id) not in dropped]
            extend(state, added)
        queue = sorted(state.slots.values(), key=lambda slot: (-slot.priority, slot.arrival))
        places = {slot.id: (place, slot.level) for place, slot in enumerate(queue, 1)}
        ranked = dict(tasks)
        for index, activity in enumerate(self._activities):
            if activity.step is not None:
                place, level = places[activity.step]
                ranked[index] = tasks[index]._replace(priority=0 if activity.goes_on else -place, level=level)
        return structs.replace(scenario, tasks=ranked)

    def of_limits(self) -> Iterator[Trial]:
        run = self.run
        if run.schedule != "eager":
            text = f"the eager schedule in place of {run.schedule}"
            yield Saving("schedule", text), self._ranked(structs.replace(run, schedule="eager"))
        if run.slots and run.slots < len(run.tasks):
            text = f"lifting max_parallel, which is {run.slots}"
            yield Saving("max_parallel", text), structs.replace(run, slots=None)
        changes: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for lock in (lock for task in run.tasks.values() for lock in task.locks):
            kind, _, name = lock.partition(":")
            if kind == _LOCK:
                changes["lock", f"more slots for the resource {one_line(name)}"][lock] = len(run.tasks)
            elif kind == _LANE:
                name = _as_written(self._record, name)
                changes["max_parallel", f"lifting the max_parallel of {one_line(name)}"][lock] = len(
                    run.tasks
                )
        for (kind, text), lifted in list(changes.items())[: self._most]:
            yield Saving(kind, text), structs.replace(run, resources=run.resources | lifted)

    def of_calls(self) -> Iterator[Trial]:
        run = self.run
        for key, limit in list(run.call_limits.items())[: self._most]:
            kind, _, name = key.partition(":")
            if limit.concurrency:
                setting = "concurrency" if kind == "tool" else "max_concurrency"
                text = f"lifting the {setting} of {one_line(name)}, which is {limit.concurrency}"
                lifted = run.call_limits | {key: limit._replace(concurrency=None)}
                yield Saving("concurrency", text), structs.replace(run, call_limits=lifted)
            if limit.rates:
                text = f"lifting the rate_limit of {one_line(name)}"
                lifted = run.call_limits | {key: limit._replace(rates=())}
                yield Saving("rate_limit", text), structs.replace(run, call_limits=lifted)
        for reason, text in (
            ("rate_limit", "no waits for rate limits"),
            ("concurrency", "no waits for the budget, or behind other runs' calls"),
            ("retry", "no waits before retries"),
        ):
            shorter = {}
            for index, activity in enumerate(self._activities):
                if any(w.reason == reason and not w.own for call in activity.calls for w in call.waits):
                    seconds, calls = without_waits(activity.calls, activity.start, activity.end, [reason])
                    shorter[index] = run.tasks[index]._replace(seconds=seconds, calls=calls)
            if shorter:
                yield Saving(reason, text), structs.replace(run, tasks=run.tasks | shorter)

    def of_phases(self) -> Iterator[Trial]:
        record, run = self._record, self.run
        replanned = {step for replan in record.replans for step in replan.errors}

        def belongs(activity: Activity, kind: str) -> bool:
            if kind == "replanning" and activity.step in replanned:
                return record.attempt(activity.step, activity.attempt).status == "failed"
            return activity.kind == kind and (kind != "answering" or "synthesizer" in record.usage_by_role)

        for kind, text in (
            ("person", "no waits for people"),
            ("planning", "a ready plan, as `goalgraph plan` writes it"),
            ("looking", "a plan that needs no look at its results"),
            ("answering", "an answer template in the plan"),
            ("replanning", "a first plan that needs no replan"),
        ):
            gone = [index for index, activity in enumerate(self._activities) if belongs(activity, kind)]
            if any(run.tasks[index].seconds for index in gone):
                tasks = run.tasks | {n: run.tasks[n]._replace(seconds=0.0, calls=()) for n in gone}
                if kind == "planning":
                    tasks |= {n: t._replace(release=0) for n, t in tasks.items() if t.release and t.slot}
                yield Saving(kind, text), structs.replace(run, tasks=tasks)

    def of_edges(self, critical: list[int]) -> Iterator[Trial]:
        """Try dropping each edge of the critical path. Those near its middle can save most, and go first."""
        record, activities, tasks = self._record, self._activities, self.run.tasks
        middle = activities[critical[-1]].end / 2 if critical else 0
        links = [
            (source, target) for source, target in pairwise(critical) if activities[target].needs[source]
        ]
        links.sort(key=lambda link: abs(activities[link[0]].end - middle))
        for source, target in links[: self._most]:
            need, step = activities[target].needs[source] or "", activities[target].step or ""
            no_data = _carries_no_data(spec_of(record, activities[target]), need)
            remark = "which carries no data" if no_data else "if the step can do without that input"
            edge = _as_written(record, need), _as_written(record, step)
            remark = f"in every item, {remark}" if edge[1] != step else remark
            text = f"dropping the edge {one_line(need, 200)} → {one_line(step, 200)}, {remark}"
            changed, dropped = dict(tasks), set()
            for index, activity in enumerate(activities):
                if activity.step is not None and _as_written(record, activity.step) == edge[1]:
                    inputs = {n for n in activity.needs.values() if n and _as_written(record, n) == edge[0]}
                    needs = [other for other, through in activity.needs.items() if through not in inputs]
                    changed[index] = tasks[index]._replace(needs=needs)
                    dropped |= {(each, activity.step) for each in inputs}
            scenario = self._ranked(structs.replace(self.run, tasks=changed), dropped)
            yield Saving("edge", text, edge=(need, step), remark=remark), scenario


def _as_written(record: RunRecord, step: str) -> str:
    """One name for a step's copies in the items of a fan-out, since a change to the plan meets them all."""
    return re.sub(r"\[\d+\](?=/)", "[…]", step) if record.steps[step].node.parent else step


def _batches(record: RunRecord) -> Iterator[list[ev.Node]]:
    """The steps in the groups in which the scheduler ranks them: the plan's own, and each set of children."""
    yield [step.node for step in record.steps.values() if step.node.parent is None]
    seen: set[str] = set()
    for event in record.events:
        if isinstance(event, ev.PlanPatched):
            fresh = [node for node in event.nodes if node.parent is not None and node.id not in seen]
            seen.update(node.id for node in fresh)
            yield fresh


def _carries_no_data(spec: dict[str, Any], need: str) -> bool:
    """Whether the edge carries no data. A sub-agent reads all its inputs; a call or code, those it names."""
    return ("tool" in spec or "code" in spec) and need not in names_read(spec)
