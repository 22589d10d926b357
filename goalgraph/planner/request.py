"""What the planner is told. Rules and tools come before the goal, so that a provider's cache serves them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import advice, background
from goalgraph.agent.limits import sandbox_limits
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
from goalgraph.agent.remarks import input_remarks
from goalgraph.agent.signatures import signatures
from goalgraph.agent.skills import skills_on_offer
from goalgraph.agent.tool_choice import planning_tools
from goalgraph.agent.untrusted import planning_rules
from goalgraph.models.protocol import Message
from goalgraph.planner.compact import assistant_signature, compact_plan_schema
from goalgraph.planner.replies import SmallSchemas, plan_schema
from goalgraph.planner.survey import survey
from goalgraph.record.shapes import noted_shapes
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit
    from goalgraph.plan.goal import Limits
    from goalgraph.planner.reuse import Inputs
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord
    from goalgraph.tools.define.tool import Tool

_OWN_TOOLS = ("goalgraph.tools.builtin.", "goalgraph.memory.")


@dataclass(frozen=True)
class Objective:
    """What a plan is wanted for: the run's goal, or a subgoal with its inputs."""

    text: str
    advice: str = ""
    inputs: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    written_answer: bool = False  # the answer has rules that a template can't follow
    every_input: Inputs | None = None  # set if the plan must fit them all, and so may know none of them

    def known(self, conversation: Conversation, kit: Kit) -> str:
        if self.every_input:
            return self.every_input.text()
        excerpts = conversation.excerpts
        inputs = excerpts.show_all(self.inputs or {}, conversation.room_for_outputs)
        return paragraphs(
            background(conversation, kit),
            self.advice,
            section("Known from earlier steps", inputs),
            input_remarks(excerpts, conversation.scope, kit.toolbox.untrusted),
        )


async def run_objective(scope: Scope, kit: Kit, every_input: Inputs | None = None) -> Objective:
    """The run's own goal."""
    goal, written_answer = kit.goal, any(adviser.answer_rules for adviser in kit.advisers)
    known = "" if every_input else await advice(scope, kit)
    return Objective(goal.goal, known, None, goal.output_schema, written_answer, every_input)


async def plan_request(
    conversation: Conversation, kit: Kit, objective: Objective
) -> tuple[list[Message], dict[str, Any]]:
    """The opening messages, and the schema of the reply."""
    agents = list(kit.goal.open_agents)
    template = not (objective.written_answer or objective.output_schema)
    if conversation.traits.compact:
        tools = planning_tools(conversation, kit, objective.text)
        note = _answer_note(objective, kit) if template else ""
        opening = await compact_opening(conversation, kit, tools, objective, note)
        return opening, compact_plan_schema(kit, tools, template=template)
    if not conversation.traits.small:
        return await full_plan_request(conversation, kit, objective), plan_schema(agents, list(kit.skills))
    tools, known = planning_tools(conversation, kit, objective.text), objective.known(conversation, kit)
    request = "\n".join(
        filter(
            None,
            [
                capabilities(kit, conversation.scope.record, tools, small=True),
                known,
                f"Goal: {objective.text}",
            ],
        )
    )
    return (
        [system(prompt("planner", "planner_small")), *worked_examples("planner"), user(request)],
        SmallSchemas(tools, agents).plan(kit.goal.limits.max_steps, template=template),
    )


async def compact_opening(
    conversation: Conversation, kit: Kit, tools: Sequence[Tool], objective: Objective, *more: str
) -> list[Message]:
    """A plan's and a repair's begin alike, since a processor takes minutes to read a prompt that is new."""
    scope = conversation.scope
    listed = [signatures(tools, noted_shapes(scope.record), kit.goal.allow), assistant_signature(kit)]
    request = user(
        section("Tools", "\n".join(filter(None, listed))),
        capabilities(kit, scope.record, (), small=True),
        planning_rules(kit, tools),
        _undo_note(kit, tools),
        skills_on_offer(kit.skills),
        await survey(scope, kit),
        objective.known(conversation, kit),
        f"Goal: {objective.text}",
        *more,
    )
    return [system(prompt("planner", "planner_compact")), *worked_examples("planner", "compact"), request]


async def full_plan_request(conversation: Conversation, kit: Kit, objective: Objective) -> list[Message]:
    """The opening messages for a model that can use every kind of step."""
    scope, tools = conversation.scope, planning_tools(conversation, kit, objective.text)
    instructions = system(
        prompt("planner", "planner"), step_rules(kit), capabilities(kit, scope.record, tools)
    )
    known = paragraphs(await survey(scope, kit), objective.known(conversation, kit))
    return [instructions, user(known, _answer_note(objective, kit), f"Goal: {objective.text}")]


def step_rules(kit: Kit) -> str:
    """How steps are written, without the kinds that this run can't do."""
    absent = () if kit.models.has("executor") else ("- A sub-agent:",)
    return "\n".join(line for line in prompt("planner", "steps").split("\n") if not line.startswith(absent))


def capabilities(kit: Kit, record: RunRecord, tools: Sequence[Tool], *, small: bool = False) -> str:
    """The tools, specialists and limits that a plan or patch can use."""
    goal = kit.goal
    specialists = bullets(
        f"{name}: {clipped(' '.join(agent.instructions.split()), 160 if small else 600)}"
        + ("" if small or agent.tools is None else f" (its tools: {', '.join(agent.tools) or 'none'})")
        for name, agent in goal.open_agents.items()
    )
    if small:
        listed = [section("Tools", tool_list(tools, brief=True)), section("Agents", specialists)]
        listed.append(_undo_note(kit, tools, small=True))
        return "\n".join(filter(None, listed))
    return paragraphs(
        section("Tools", signatures(tools, noted_shapes(record), goal.allow)) or "There are no tools.",
        _undo_note(kit, tools),
        section('Specialists. Give a sub-agent step to one with "agent": "name"', specialists),
        skills_on_offer(kit.skills),
        section("Resources for locks, with their slots", to_json(goal.resources) if goal.resources else ""),
        "" if kit.models.has("executor") else "There are no sub-agents in this run: use calls and code.",
        "" if kit.models.has("synthesizer") else 'There is no writer in this run: a plan needs an "answer".',
        _limits(kit.limits),
        sandbox_limits(kit, tools),
        planning_rules(kit, tools),
    )


def _undo_note(kit: Kit, tools: Sequence[Tool], *, small: bool = False) -> str:
    """Which effects can be taken back. The built-ins' own undos are worth a word only under `atomic`."""
    acting = [tool for tool in tools if tool.has_effect]
    undoable = [tool for tool in acting if tool.undo is not None]
    is_users = (not str(getattr(tool.function, "__module__", "")).startswith(_OWN_TOOLS) for tool in undoable)
    if not (acting and kit.goal.atomic) and not any(is_users):
        return ""
    parts = [f"Tools that have an undo: {', '.join(tool.name for tool in undoable) or 'none'}."]
    if len(undoable) < len(acting):
        parts.append("Put an effect that can't be undone last: it depends on every other step that may fail.")
    if kit.goal.atomic and not small:
        parts.append("If the run falls short, its effects are undone for you. Plan no steps for that.")
    return " ".join(parts)


def _limits(limits: Limits) -> str:
    named = {
        "{} steps in a reply": limits.max_steps,
        '{} rounds of "more"': limits.max_rounds,
        "{:g} s for a call": limits.tool_timeout,
        "{:g} s for a step": limits.step_timeout,
        "{} turns for a sub-agent": limits.max_turns,
    }
    listed = ", ".join(text.format(limit) for text, limit in named.items() if limit)
    return f"Limits: {listed}." if listed else ""


def _answer_note(objective: Objective, kit: Kit) -> str:
    if objective.inputs is not None:
        return prompt("planner", "subgoal")
    notes = []
    if objective.output_schema:
        schema = to_json(objective.output_schema)
        notes.append(f'The answer must fit this schema, so build it in code or leave "answer" out: {schema}')
    if objective.written_answer:
        rules = " ".join(filter(None, (adviser.answer_rules for adviser in kit.advisers)))
        notes.append(
            'No template can follow the rules below. Use "more": true and then write the answer yourself, '
            'or make "answer" just "{{id}}" of a last sub-agent, if you need one anyway.\n' + rules
        )
    if kit.goal.expect:
        notes.append(f"The answer, as `output`, must pass this check: {kit.goal.expect}")
    return "\n".join(notes)
