"""A case's `judge`: a goal in which a model holds a run to a rubric. So it is journaled like any other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import paragraphs, prompt, section, to_json
from goalgraph.agent.schemas import closed_object
from goalgraph.evals.plain import plain_goal
from goalgraph.evals.scoring import calls_of
from goalgraph.plan.goal import Goal
from goalgraph.runs.goals import with_keys

if TYPE_CHECKING:
    from goalgraph.runs.result import Result

_VERDICT = closed_object({"reason": {"type": "string"}, "passed": {"type": "boolean"}})


def judge_goal(rubric: str, goal: Goal, result: Result, model: Any) -> Goal:
    """The judge has no tools, and none of the goal's instructions. `model` defaults to the goal's."""
    # Parallel calls begin in any order. Sorted, they give the same request each time, which can be replayed.
    calls = sorted(calls_of(result.record), key=to_json)
    work = {"answer": result.answer, "goal": goal.goal, "input": goal.context}
    judge = Goal.read(
        {
            "goal": paragraphs(prompt("evals", "judge"), section("Rubric", rubric)),
            "context": {**work, "calls": calls},
            "output_schema": _VERDICT,
            "tools": [],
            "deny": ["*"],
        }
    ).located(goal.workspace)
    chosen = goal.limits.model_dump(include={"total_timeout"}, exclude_unset=True)
    limits = judge.limits.model_copy(update=chosen)
    judge = judge.model_copy(update={"model": goal.model, "now": goal.now, "limits": limits})
    return plain_goal(with_keys(judge, {} if model is None else {"model": model})[0])


def objection(verdict: Result) -> str:
    """Why the judge fails the run, or nothing. A judge that gives no verdict passes nothing."""
    if not verdict.ok:
        return f"the judge gave no verdict: {verdict.stop_reason}"
    return "" if verdict.answer["passed"] else f"the judge says: {verdict.answer['reason']}"
