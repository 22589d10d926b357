"""The kit: the goal, models and tools that every piece of work in a run uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from goalgraph.interpreter import Interpreter
from goalgraph.plan.untrusted import context_fields
from goalgraph.plan.validation import Rules

if TYPE_CHECKING:
    from goalgraph.agent.skills import Skill
    from goalgraph.models.calls import RunModels
    from goalgraph.plan.goal import Goal, Limits
    from goalgraph.planner.reuse import PlanSource
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord
    from goalgraph.tools.call.toolbox import Toolbox


class Adviser(Protocol):
    """A source of extra prompt text and answer checks: documents, memory or an earlier run."""

    @property
    def answer_rules(self) -> str:
        """Instructions for whoever writes the answer, or nothing."""

    async def brief(self, scope: Scope, models: RunModels) -> str:
        """Text for the planner, the replanner and the synthesizer. It is the same after a resume."""

    def answer_faults(self, record: RunRecord, answer: Any) -> list[str]:
        """What is wrong with a model's answer, which then goes back for repair."""


@dataclass(frozen=True)
class Kit:
    goal: Goal
    models: RunModels
    toolbox: Toolbox
    advisers: Sequence[Adviser] = ()
    estimates: Mapping[str, float] = field(default_factory=dict)  # tool -> seconds in earlier runs
    interpreter: Interpreter = field(default_factory=Interpreter, kw_only=True)
    skills: Mapping[str, Skill] = field(default_factory=dict, kw_only=True)
    plans: PlanSource | None = field(default=None, kw_only=True)  # for `reuse_plan`

    @property
    def limits(self) -> Limits:
        """The goal's limits. A local model may take minutes for a reply, so it lifts the default timeouts."""
        limits = self.goal.limits
        if not self.models.any_local:
            return limits
        lifted = {"total_timeout": None, "step_timeout": None}
        return limits.model_copy(update={**lifted, **limits.chosen_timeouts()})

    def rules(self, *, model_written: bool = False) -> Rules:
        """What a plan or patch for this run is validated against."""
        agents = self.goal.open_agents if model_written else self.goal.agents
        return Rules(
            tools=self.toolbox.tools,
            agents={name: agent.tools for name, agent in agents.items()},
            skills=self.skills,
            context=self.goal.context,
            untrusted=list(context_fields(self.goal.untrusted, self.goal.context).values()),
            has_executor=self.models.has("executor"),
            has_planner=self.models.has("planner"),
            max_steps=self.goal.limits.max_steps if model_written else None,
            estimates=self.estimates,
        )

    def permitted_tools(self, own: list[str] | None, agent: str | None) -> list[str] | None:
        """A step may narrow its specialist's tools, but never widen them. None means all tools."""
        specialists = self.goal.agents[agent].tools if agent else None
        if own is None or specialists is None:
            return specialists if own is None else own
        return [tool.name for tool in self.toolbox.matching(own) if tool.is_among(specialists)]
