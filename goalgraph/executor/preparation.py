"""What a run needs before it starts: its given plan, validated, and the scheduler's settings."""

from __future__ import annotations

from goalgraph.agent.kit import Kit
from goalgraph.errors import InputError
from goalgraph.events import PlanPatched
from goalgraph.executor.machine.state import Settings
from goalgraph.plan.rules import schema_faults
from goalgraph.plan.validation import compile_plan, expect_faults


def first_plan(kit: Kit) -> PlanPatched | None:
    """The given plan, unless a person is to review it first. Raises InputError if the run can't start."""
    goal = kit.goal
    if goal.output_schema is not None and (faults := schema_faults(goal.output_schema)):
        raise InputError("the goal is not valid", faults)
    if goal.expect is not None and (faults := expect_faults(goal.expect)):
        raise InputError("the goal is not valid", faults)
    if goal.plan is None:
        if not kit.models.has("planner"):
            raise InputError("the goal has no `plan`, and with the model 'none' nothing can write one")
        return None
    change = compile_plan(goal.plan, kit.rules())
    return None if goal.review else PlanPatched(cause="plan", reason="given plan", **change._asdict())


def settings_of(kit: Kit) -> Settings:
    goal, limits = kit.goal, kit.limits
    return Settings(
        schedule=goal.schedule,
        replan=goal.replan if kit.models.has("replanner") else "never",
        max_parallel=limits.max_parallel,
        max_replans=limits.max_replans,
        step_timeout=limits.step_timeout,
        total_timeout=limits.total_timeout,
        resources=goal.resources,
        atomic=goal.atomic,
    )
