"""Checking and planning a goal without running or storing anything."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import anyio

from goalgraph import events as ev
from goalgraph.errors import WorkError
from goalgraph.executor.opening import first_plan
from goalgraph.plan.lint import lint
from goalgraph.record import RunLog, RunRecord, Scope
from goalgraph.runs.listeners import Listener
from goalgraph.runs.openings import run_started, veil_for
from goalgraph.runs.reuse import last_plan
from goalgraph.wiring import WiredKit


class _Draft(RunLog):
    def __init__(self, kit: WiredKit, listeners: Sequence[Listener] = ()) -> None:
        super().__init__()
        self._listeners = listeners
        self.kit = replace(kit, goal=kit.goal.model_copy(update={"review": False}))
        plan = first_plan(self.kit)
        for event in [run_started(kit, veil_for(kit), keep_plan=False), *kit.opening_notes()]:
            self.emit(event)
        if plan:
            self.adopt(plan)

    def emit(self, event: ev.Event) -> None:
        super().emit(event)
        for listener in self._listeners:
            listener(self.record, event)

    def adopt(self, plan: ev.PlanPatched) -> None:
        self.emit(plan)
        read_only = {
            name
            for name, tool in self.kit.toolbox.tools.items()
            if tool.idempotent and tool.permission == "safe"
        }
        for remark in lint(plan.nodes, plan.answer_needs, read_only):
            self.emit(ev.Noted(text=remark, topic="lint"))


def checked(kit: WiredKit) -> RunRecord:
    """A record that holds the given plan, if there is one, with every step pending."""
    return _Draft(kit).record


async def planned(kit: WiredKit, listeners: Sequence[Listener]) -> dict[str, Any] | None:
    """The goal's plan as data. Raises WorkError or RunStopped if the planner fails."""
    from goalgraph.planner.planning import make_plan

    draft = _Draft(kit, listeners)
    if not draft.record.revisions:
        draft.emit(ev.PlanningStarted())
        seconds = kit.goal.limits.total_timeout
        with anyio.move_on_after(seconds) as clock:
            plan = await make_plan(Scope(draft), draft.kit)
        if clock.cancelled_caught:
            raise WorkError(f"planning took longer than total_timeout, {seconds:g} s")
        ids = {node.id for node in plan.nodes}
        # Steps that were streamed, and that a repair then left out.
        plan.drop = [step_id for step_id in draft.record.steps if step_id not in ids]
        draft.adopt(plan)
    return last_plan(draft.record)
