"""What the planner is told. Rules and tools come before the goal, so that a provider's cache serves them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import background
from goalgraph.agent.prompting import (
    bullets,
    paragraphs,
    prompt,
    section,
    system,
    to_json,
    tool_list,
    user,
    worked_examples,
)
from goalgraph.models.protocol import Message, ToolSpec
from goalgraph.planner.replies import SmallSchemas, plan_schema
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit


@dataclass(frozen=True)
class Objective:
    """What a plan is wanted for: the run's goal, or a subgoal with its inputs."""

    text: str
    advice: str = ""
    inputs: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    written_answer: bool = False  # the answer has rules that a template can't follow

    def known(self, conversation: Conversation, kit: Kit) -> str:
        excerpts = conversation.excerpts
        inputs = excerpts.show_all(self.inputs or {}, conversation.room_for_outputs)
        return paragraphs(
            background(conversation, kit), self.advice, section("Known from earlier steps", inputs)
        )


def plan_request(
    conversation: Conversation, kit: Kit, objective: Objective
) -> tuple[list[Message], dict[str, Any]]:
    """The opening messages, and the schema of the reply."""
    tools, known = kit.toolbox.select(objective.text), objective.known(conversation, kit)
    agents, most_steps = list(kit.goal.open_agents), kit.goal.limits.max_steps
    if conversation.traits.small:
        request = "\n".join(
            filter(None, [capabilities(kit, tools, small=True), known, f"Goal: {objective.text}"])
        )
        template = not (objective.written_answer or objective.output_schema)
        return (
            [system(prompt("planner", "planner_small")), *worked_examples("planner"), user(request)],
            SmallSchemas(tools, agents).plan(most_steps, template=template),
        )
    instructions = system(prompt("planner", "planner"), prompt("planner", "steps"), capabilities(kit, tools))
    return [instructions, user(known, _answer_note(objective), f"Goal: {objective.text}")], plan_schema(
        agents
    )


def capabilities(kit: Kit, tools: Sequence[ToolSpec], *, small: bool = False) -> str:
    """The tools, specialists and limits that a plan or patch can use."""
    goal = kit.goal
    specialists = bullets(
        f"{name}: {clipped(' '.join(agent.instructions.split()), 160 if small else 600)}"
        + ("" if small or agent.tools is None else f" (its tools: {', '.join(agent.tools) or 'none'})")
        for name, agent in goal.open_agents.items()
    )
    if small:
        listed = [section("Tools", tool_list(tools, brief=True)), section("Agents", specialists)]
        return "\n".join(filter(None, listed))
    return paragraphs(
        section("Tools", tool_list(tools)) or "There are no tools.",
        section('Specialists. Give a sub-agent step to one with "agent": "name"', specialists),
        section("Resources for locks, with their slots", to_json(goal.resources) if goal.resources else ""),
        "" if kit.models.has("executor") else "There are no sub-agents in this run: use direct calls.",
        "" if kit.models.has("synthesizer") else 'There is no writer in this run: a plan needs an "answer".',
        f"Write at most {goal.limits.max_steps} steps." if goal.limits.max_steps else "",
    )


def _answer_note(objective: Objective) -> str:
    if objective.inputs is not None:
        return prompt("planner", "subgoal")
    if objective.output_schema:
        return (
            f'Leave "answer" out. A writer will compose it in this form: {to_json(objective.output_schema)}'
        )
    return 'A writer will compose the answer, so leave "answer" out.' if objective.written_answer else ""
