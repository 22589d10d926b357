"""The plain agent, beside which planning is measured: one model loop that is given the whole goal."""

from __future__ import annotations

from typing import Any

from goalgraph.agent.controls import RETURN_RESULT
from goalgraph.agent.skills import load_skills
from goalgraph.plan.goal import Goal, Reflection
from goalgraph.plan.model_settings import RoleModels
from goalgraph.plan.references import literal
from goalgraph.plan.steps import Plan

_TURNS = 30  # one loop does the work of a whole plan, so it gets more than a step's default


def plain_goal(goal: Goal) -> Goal:
    """The goal as one sub-agent step. No planner, replanner or writer is called."""
    step: dict[str, Any] = {"id": "agent", "description": literal(goal.goal)}
    if goal.output_schema is not None:
        step["output_schema"] = goal.output_schema
    if goal.skills:
        step["skills"] = list(load_skills(goal))
    turns = goal.limits.max_turns and max(goal.limits.max_turns, _TURNS)
    return goal.model_copy(
        update={
            "plan": Plan.read({"steps": [step], "answer": "{{agent}}"}),
            "model": executor_only(goal),
            "limits": goal.limits.model_copy(update={"max_turns": turns, "step_timeout": None}),
            # A plain loop has no shortcut for its last turn. `deny` takes a pattern for what is no real tool.
            "deny": [*goal.deny, f"{RETURN_RESULT.name}*"],
            "replan": "never",
            "reflect": Reflection(),
            "review": False,
            "reuse_plan": False,
        }
    )


def executor_only(goal: Goal) -> RoleModels:
    """The goal's models, with every role but the executor's turned off."""
    model = goal.model
    if isinstance(model, RoleModels):
        model = model.executor or model.default or model.synthesizer or model.planner or model.replanner
    return RoleModels(executor=model, planner="none", replanner="none", synthesizer="none")
