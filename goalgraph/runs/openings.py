"""The first events of a new run."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from goalgraph import events as ev
from goalgraph.journal.leases import new_run_id
from goalgraph.record import RunRecord
from goalgraph.runs.goals import without_plan
from goalgraph.runs.secrets import Veil
from goalgraph.wiring import WiredKit


def veil_for(kit: WiredKit) -> Veil:
    return Veil(without_plan(kit.goal), kit.toolbox.secrets, has_file=kit.goal.source is not None)


def run_started(
    kit: WiredKit, veil: Veil, *, keep_plan: bool, after: str | None = None, rerun_of: str | None = None
) -> ev.RunStarted:
    goal = kit.goal
    return ev.RunStarted(
        run_id=new_run_id(),
        created=time.time(),
        goal=stored_goal(kit, veil, keep_plan=keep_plan),
        workspace=str(goal.workspace),
        source=str(goal.source) if goal.source else None,
        role=kit.toolbox.role,
        models=dict(kit.models.names),
        tools=tool_digests(kit),
        rerun_of=rerun_of,
        after=after,
    )


def stored_goal(kit: WiredKit, veil: Veil, *, keep_plan: bool) -> dict[str, Any]:
    """A plan is kept in the goal only until it is an event of its own."""
    return veil.cover_goal(kit.goal.to_dict() if keep_plan else without_plan(kit.goal))


def tool_digests(kit: WiredKit) -> dict[str, dict[str, str]]:
    return {name: dict(tool.digests) for name, tool in kit.toolbox.tools.items()}


def launches(record: RunRecord) -> list[ev.RunStarted | ev.RunResumed]:
    """The start and each resume, which say what models and tools the run had from then on."""
    return [event for event in record.events if isinstance(event, ev.RunStarted | ev.RunResumed)]


def inherited(state: Mapping[str, Any]) -> list[ev.Event]:
    return [ev.StateWritten(key=key, value=value) for key, value in state.items()]
