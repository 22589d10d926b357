"""What the replanner is asked, and in which form it replies."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import background, information_section, unknown_outcomes_section
from goalgraph.agent.prompting import prompt, section, system, to_json, user, worked_examples
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import WorkError
from goalgraph.models.protocol import Message
from goalgraph.planner.forms import steps_schema
from goalgraph.planner.request import means
from goalgraph.planner.small_forms import SmallForms
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit
    from goalgraph.record.shapes import RunRecord, StepRecord
    from goalgraph.tools.definition import Tool

PatchRequest = tuple[list[Message], dict[str, Any]]  # the opening messages, and the schema of the reply

_MOST_SMALL_FAILURES = 4


def patch_request(
    conversation: Conversation, kit: Kit, job: str, advice: str, *situation: str
) -> PatchRequest:
    """`job` names the prompt that says why a patch is wanted."""
    record, goal = conversation.scope.log.record, kit.goal
    tools = kit.toolbox.select(" ".join([goal.goal, clipped(situation[-1], 2000)]))
    instructions = system(
        prompt("replanner", job), prompt("replanner", "patch"), prompt("planner", "steps"), means(kit, tools)
    )
    request = user(
        background(conversation, kit),
        advice,
        section("Goal", goal.goal),
        information_section(record),
        unknown_outcomes_section(record),
        *situation,
    )
    fields = {
        "reason": {"type": "string"},
        "steps": steps_schema(list(goal.open_agents)),
        "drop": {"type": "array", "items": {"type": "string"}},
        "answer": {"type": "string"},
    }
    return [instructions, request], closed_object(fields, optional=("drop", "answer"))


def small_patch_request(kit: Kit, record: RunRecord, errors: Mapping[str, str]) -> PatchRequest:
    """The one repair that a small model can make: another tool for each failed call.

    It uses any tool that it is offered and can't tell when to give up, so it gets only tools that are like
    the failed one. Raises WorkError if a step has none.
    """
    failed = [record.steps[step_id] for step_id in errors]
    choices = [_stand_ins(kit, step) for step in failed[:_MOST_SMALL_FAILURES]]
    if not all(choices) or len(choices) < len(failed):
        raise WorkError("a small model can only swap a failed tool for a similar one, and there is none")
    tools = list({tool.name: tool for tools in choices for tool in tools}.values())
    lines = [means(kit, tools, small=True)]
    for step in failed:
        shown = {key: step.node.spec[key] for key in ("description", "tool", "args") if key in step.node.spec}
        lines += [f"Failed: {to_json({**shown, 'id': step.id})}", f"Error: {clipped(errors[step.id], 300)}"]
    opening = [system(prompt("replanner", "replanner_small")), *worked_examples("replanner")]
    inputs = {step.id: [*step.node.needs, *(step.node.bindings or ())] for step in failed}
    return [*opening, user("\n".join(lines))], SmallForms(tools).replacements(inputs)


def _stand_ins(kit: Kit, step: StepRecord) -> list[Tool]:
    failed = kit.toolbox.tools.get(step.node.spec.get("tool", ""))
    if failed is None or "for_each" in step.node.spec:
        return []
    tried = {attempt.node.spec.get("tool") for attempt in step.attempts.values() if attempt.node}
    others = kit.toolbox.select(f"{failed.name} {failed.description}")
    return [tool for tool in others if tool.name not in tried and _alike(tool, failed)]


def _alike(one: Tool, other: Tool) -> bool:
    """Whether they return the same type, and the words of one's name or summary are mostly the other's."""
    if one.returns and other.returns and one.returns != other.returns:
        return False
    for texts in ((one.name, other.name), (one.description[:200], other.description[:200])):
        first, second = (set(re.findall(r"[^\W_]{4,}", text.lower())) for text in texts)
        if len(first & second) * 2 > min(len(first), len(second)):
            return True
    return False
