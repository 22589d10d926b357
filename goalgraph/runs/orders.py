"""From a caller's request to an order for the launcher: a start, a resume or a rerun."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.executor.opening import first_plan
from goalgraph.hashing import digest
from goalgraph.journal.errors import RunConflict, UnknownRun
from goalgraph.journal.leases import Lease, StartKey
from goalgraph.journal.store import Store
from goalgraph.models.protocol import Model
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord
from goalgraph.runs.goals import GoalLike, read_goal, with_keys
from goalgraph.runs.launching import Order, Unstored
from goalgraph.runs.openings import inherited, run_started, tool_digests
from goalgraph.runs.recall import Again, Recalled, recall, with_earlier_models
from goalgraph.runs.resuming import StepNames, UnknownOutcomes, listed, needs_model, resume_opening
from goalgraph.runs.reuse import Reuse, last_plan
from goalgraph.runs.secrets import Veil
from goalgraph.threads import in_thread
from goalgraph.tools.hooks import refusal
from goalgraph.wiring import Equipment, WiredKit


def holds_objects(model: Any) -> bool:
    """Whether a choice of models has any that a goal file could not name."""
    return any(
        isinstance(each, Model) for each in (model.values() if isinstance(model, Mapping) else [model])
    )


class Orders:
    """`model` is the engine's default. `unstored` is what the engine has kept of its unfinished runs."""

    def __init__(
        self, store: Store, equipment: Equipment, model: Any, unstored: Mapping[str, Unstored]
    ) -> None:
        self._store, self._equipment, self._unstored = store, equipment, unstored
        self._has_model = model is not None
        self._named_model = (
            None if holds_objects(model) else with_keys(read_goal("any goal")[0], {"model": model})[0]
        )

    async def start(
        self,
        given: GoalLike,
        keys: Mapping[str, Any],
        *,
        deps: Any = None,
        role: str | None = None,
        after: str | None = None,
        key: str | None = None,
        load_code: bool = True,
    ) -> Order:
        goal, tools = read_goal(given)
        goal, more_tools = with_keys(goal, keys)
        earlier = None if after is None else await self._stopped(after, "followed up")
        order = Order(goal, Start(earlier), deps, role, [*tools, *more_tools], load_code, earlier)
        if key is not None:
            request = json.dumps([goal.to_dict(), role, earlier.run_id if earlier else None], sort_keys=True)
            order.key = StartKey(key, digest(request, 64))
        order.goal = self._completed(goal, order.tools)
        return order

    async def admit(self, order: Order) -> Order:
        if reason := await refusal(self._equipment.hooks.on_goal, order.goal):
            raise InputError(f"the goal was refused: {reason}")
        return order

    async def resume(
        self,
        lease: Lease,
        again: Again,
        events: Sequence[ev.Event] = (),
        retry: StepNames = (),
        skip: StepNames = (),
    ) -> Order:
        if lease.record.status in ("succeeded", "cancelled"):
            ended = "has succeeded" if lease.record.status == "succeeded" else "was cancelled"
            raise RunConflict(f"run {lease.run_id} {ended} and can't go on. A rerun reuses what it finished")
        recalled = await self._recall(lease.record, again)
        if recalled.record.revisions and again.keys.get("plan") is not None:
            raise InputError("a resume keeps the run's plan. To run an edited one, rerun")
        record = lease.record = recalled.record
        unknown = UnknownOutcomes(record, retry, skip)
        goal = self._completed(recalled.goal, recalled.tools, record)
        opening = Resume(record, [*events, *unknown.already_asked()], again.force)
        order = Order(goal, opening, again.deps, recalled.started.role, recalled.tools, lease=lease)
        order.earlier = await self._followed(recalled.started)
        order.backend = recalled.started.backend
        order.needs_model = needs_model(goal, record)
        order.decided = unknown.decide if unknown else None
        return await self.admit(order) if again.keys else order

    async def rerun(
        self, run: str, from_steps: StepNames, again: Again, *, repeat: bool
    ) -> tuple[Order, Rerun]:
        if isinstance(again.goal, str):  # new words for the same tools and settings
            again = replace(again, goal=None, keys={**again.keys, "goal": again.goal})
        earlier = await self._stopped(run, "rerun")
        recalled = await self._recall(earlier, again, replaced=again.goal is not None)
        goal = recalled.goal
        if goal.source is None and not isinstance(again.goal, Goal):
            goal = goal.located(recalled.before.workspace)
        if goal.plan is None or goal.plan is recalled.before.plan:
            goal = with_keys(goal, {"plan": last_plan(recalled.record) or recalled.before.plan})[0]
        rerun = Rerun(recalled, listed(from_steps), repeat)
        order = Order(
            self._completed(goal, recalled.tools, recalled.record),
            rerun,
            again.deps,
            recalled.started.role,
            recalled.tools,
            earlier=await self._followed(recalled.started),
            backend=recalled.started.backend,
        )
        return order, rerun

    def without_default_model(self, goal: Goal) -> Goal:
        """For a goal that is handed out: the engine's model settings, and any key in them, are its own."""
        is_default = self._named_model is not None and goal.model is self._named_model.model
        return goal.model_copy(update={"model": None}) if is_default else goal

    async def _recall(self, record: RunRecord, again: Again, *, replaced: bool = False) -> Recalled:
        default = self._named_model.to_dict().get("model") if self._named_model else None
        unstored = self._unstored.get(record.run_id, Unstored())
        return await in_thread(lambda: recall(record, again, unstored, default, replaced=replaced))

    def _completed(self, goal: Goal, tools: Sequence[Any], record: RunRecord | None = None) -> Goal:
        """The goal with those of the engine's settings that a resume in another process will need."""
        changes: dict[str, Any] = {}
        if goal.model is None and self._named_model:
            changes["model"] = self._named_model.model
        if tools or self._equipment.registry.names():
            changes["tools"] = list(dict.fromkeys([*self._equipment.named_tools, *(goal.tools or ())]))
        goal = goal.model_copy(update=changes)
        if record is None or self._has_model or (record.started and record.started.backend):
            return goal  # workers choose for themselves
        return with_earlier_models(goal, record)

    async def _stopped(self, run: str, purpose: str) -> RunRecord:
        record = await in_thread(self._store.record, run)
        if record.status == "running":
            raise RunConflict(f"run {record.run_id} is still running, so it can't be {purpose} yet")
        return record

    async def _followed(self, started: ev.RunStarted) -> RunRecord | None:
        if started.after is None:
            return None
        try:
            return await in_thread(self._store.record, started.after)
        except UnknownRun:  # what the models were told of it is in this run's own notes
            return RunRecord()


# The three openings are data, so that a worker elsewhere can make them too.


@dataclass
class Start:
    earlier: RunRecord | None

    def __call__(self, kit: WiredKit, veil: Veil) -> list[ev.Event]:
        plan, earlier = first_plan(kit), self.earlier
        started = run_started(kit, veil, keep_plan=plan is None, after=earlier.run_id if earlier else None)
        state = inherited(earlier.state) if earlier else []
        return [started, *kit.opening_notes(), *([plan] if plan else []), *state]


@dataclass
class Resume:
    record: RunRecord
    events: Sequence[ev.Event]
    force: bool

    def __call__(self, kit: WiredKit, veil: Veil) -> list[ev.Event]:
        if not self.record.revisions:
            first_plan(kit)  # for its refusals
        return resume_opening(kit, veil, self.record, self.events, force=self.force)


@dataclass
class Rerun:
    recalled: Recalled
    from_steps: Sequence[str]
    repeat: bool

    def preview(self, kit: WiredKit) -> dict[str, Any]:
        plan, reuse = self._reuse(kit)
        return reuse.preview(plan)

    def _reuse(self, kit: WiredKit) -> tuple[ev.PlanPatched | None, Reuse]:
        # The plan was reviewed in the earlier run, or is the person's own edit.
        was_accepted = self.recalled.record.revisions
        plan = first_plan(
            replace(kit, goal=kit.goal.model_copy(update={"review": False})) if was_accepted else kit
        )
        earlier, before = self.recalled.record, self.recalled.before
        nodes = plan.nodes if plan else []
        return plan, Reuse(earlier, before, kit.goal, nodes, tool_digests(kit), self.from_steps)

    def __call__(self, kit: WiredKit, veil: Veil) -> list[ev.Event]:
        plan, reuse = self._reuse(kit)
        earlier = self.recalled.started
        started = run_started(kit, veil, keep_plan=plan is None, after=earlier.after, rerun_of=earlier.run_id)
        return [started, *kit.opening_notes(), *reuse.events(plan, repeat=self.repeat)]
