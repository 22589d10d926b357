"""`team`: agents that work in parallel and talk to each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, Literal

from goalgraph.agent.prompting import bullets, prompt
from goalgraph.errors import InputError, did_you_mean
from goalgraph.patterns.agents import Agent
from goalgraph.patterns.base import ANY_INPUT, Pattern, by_name, checked_name, members
from goalgraph.patterns.builder import PlanBuilder, Template, step_of
from goalgraph.patterns.team_tools import MEMBER_TOOLS, close_team, leave_team, open_team
from goalgraph.plan.references import literal

Name = Agent | str


def team(
    *agents: Agent,
    talk: Literal["all"] | Iterable[Sequence[Name]] = "all",
    hub: Name | None = None,
    name: str = "team",
) -> Pattern:
    """All agents get the input at once, with tools for messages and a blackboard.

    The output maps each agent's name to its output.

    Args:
        *agents: The members.
        talk: "all", or the pairs that may talk.
        hub: The one member that the others talk to. They may hand their tasks over to it.
        name: Its name in the plan and in pictures.
    """
    named = by_name(members(agents, "team", 2))
    if non_agent := next((each for each in named.values() if not isinstance(each, Agent)), None):
        raise InputError(f"the members of a team are Agents, and {non_agent.name} is not")

    def known(given: Name) -> str:
        wanted = given.name if isinstance(given, Agent) else str(given)
        if wanted not in named:
            raise InputError(f"{wanted!r} is not in the team{did_you_mean(wanted, named)}")
        return wanted

    lead = None if hub is None else known(hub)
    if talk == "all":
        pairs = [list(pair) for pair in combinations(named, 2) if lead is None or lead in pair]
    elif isinstance(talk, str) or lead is not None:
        raise InputError('talk is "all" or a list of pairs, and only "all" goes with a hub')
    else:
        pairs = [[known(each) for each in pair] for pair in talk]
        if any(len(pair) != 2 for pair in pairs):
            raise InputError("each entry of talk is a pair of members")
    return _Team(checked_name(name), list(agents), pairs, lead)


class _Team(Pattern):
    def __init__(self, name: str, agents: list[Agent], pairs: list[list[str]], hub: str | None) -> None:
        self.name, self._hub, self._agents = name, hub, agents
        self._reach = {
            agent.name: [
                other.name for other in agents if sorted((agent.name, other.name)) in map(sorted, pairs)
            ]
            for agent in agents
        }
        about = {agent.name: agent._summary for agent in agents}
        self._members = [
            agent._with_role(
                prompt("patterns", "team")
                + f"\n{bullets(f'{other}: {about[other]}' for other in self._reach[agent.name]) or 'nobody'}",
                tools=MEMBER_TOOLS,
            )
            for agent in agents
        ]
        self._advisers = [Agent(agent.name, agent.instructions, model=agent._model) for agent in agents]

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        inner, scratch = builder.inner(), PlanBuilder(builder.namespace)
        if builder.preview:
            for agent in self._agents:
                agent._build(inner, given)
            return builder.add(self.name, description="They talk as they work", steps=inner.steps)

        seats: dict[str, Any] = {}
        for agent, adviser in zip(self._agents, self._advisers, strict=True):
            seats[agent.name] = {
                "reach": self._reach[agent.name],
                "part": literal(agent.instructions),
                "timeout": agent._timeout,
            }
            for role, substitute in (("delegate", agent), ("consult", adviser)):
                substitute._build(scratch, ANY_INPUT)
                seats[agent.name][role] = scratch.steps[-1]["agent"]
        opening = {"seats": seats, "hub": self._hub}
        opened = step_of(inner.call("meeting", builder.namespace.tool(open_team), opening))
        left = []
        for member in self._members:
            # A member that fails must still leave, or the others would wait for its messages.
            step = step_of(member._build(inner, given, depends_on=[opened], optional=True))
            seats[member.name]["step"] = literal(step)
            left.append(
                step_of(
                    inner.call(f"{step} leaves", builder.namespace.tool(leave_team), {}, depends_on=[step])
                )
            )
        inner.call("outputs", builder.namespace.tool(close_team), {}, depends_on=left)
        return builder.add(self.name, description="They talk as they work", steps=inner.steps)
