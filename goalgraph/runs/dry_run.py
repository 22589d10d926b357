"""Checking and planning a goal without running or storing anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import anyio

from goalgraph import events as ev
from goalgraph.errors import WorkError
from goalgraph.executor.atomic import undo_warnings
from goalgraph.executor.preparation import first_plan
from goalgraph.plan.lint import lint
from goalgraph.record import Recorder, RunRecord, Scope
from goalgraph.runs.handle import Listener, event_for
from goalgraph.runs.rerun import last_plan
from goalgraph.runs.resources import RunKit, masker_for
from goalgraph.runs.start import run_started
from goalgraph.runs.untrusted import foreseen_approvals


class _DryRun(Recorder):
    """Records the opening and the plan of a run in memory, with the linter's remarks."""

    def __init__(self, kit: RunKit, listeners: Sequence[Listener] = ()) -> None:
        super().__init__()
        self._listeners, self._masker = listeners, masker_for(kit)
        self.kit = kit.without_review()
        plan = first_plan(self.kit)
        for event in [run_started(kit, self._masker, keep_plan=False), *kit.opening_notes()]:
            self.emit(event)
        if plan:
            self.adopt(plan)

    def emit(self, event: ev.Event) -> None:
        super().emit(event)
        for listener in self._listeners:
            listener(self.record, event_for(listener, event, self._masker.redact))

    def adopt(self, plan: ev.PlanPatched) -> None:
        self.emit(plan)
        for warning in undo_warnings(self.kit, (step.node for step in self.record.plan_steps())):
            self.emit(warning)
        read_only = {
            name
            for name, tool in self.kit.toolbox.tools.items()
            if tool.idempotent and tool.permission == "safe"
        }
        for remark in lint(plan.nodes, plan.answer_needs, read_only):
            self.emit(ev.Noted(text=remark, topic="lint"))
        for note in foreseen_approvals(self.kit, plan):
            self.emit(note)


def checked(kit: RunKit) -> RunRecord:
    """A record that holds the given plan, if there is one, with every step pending."""
    return _DryRun(kit).record


async def planned(kit: RunKit, listeners: Sequence[Listener]) -> dict[str, Any] | None:
    """The goal's plan as data. Raises WorkError or RunStopped if the planner fails."""
    from goalgraph.planner.planning import make_plan

    dry_run = _DryRun(kit, listeners)
    if not dry_run.record.revisions:
        dry_run.emit(ev.PlanningStarted())
        seconds = kit.limits.total_timeout
        with anyio.move_on_after(seconds) as clock:
            plan = await make_plan(Scope(dry_run), dry_run.kit)
        if clock.cancelled_caught:
            raise WorkError(f"planning took longer than total_timeout, {seconds:g} s")
        ids = {node.id for node in plan.nodes}
        # Drop the steps that were streamed, and that a repair then left out.
        plan.drop = [step_id for step_id in dry_run.record.steps if step_id not in ids]
        dry_run.adopt(plan)
    return last_plan(dry_run.record)
