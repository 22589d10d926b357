"""What the replanner is asked, and in which form it replies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import context_section, information_section, unknown_outcomes_section
from goalgraph.agent.prompting import clipped, prompt, section, system, to_json, user, worked_examples
from goalgraph.agent.schemas import closed_object
from goalgraph.errors import WorkError
from goalgraph.models.protocol import Message
from goalgraph.planner.forms import steps_schema
from goalgraph.planner.request import means
from goalgraph.planner.small_forms import SmallForms

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit
    from goalgraph.record.shapes import RunRecord

Request = tuple[list[Message], dict[str, Any]]  # the opening messages, and the schema of the reply

_MOST_SMALL_FAILURES = 4


def patch_request(conversation: Conversation, kit: Kit, job: str, advice: str, *situation: str) -> Request:
    """`job` names the prompt that says why a patch is wanted."""
    record, goal = conversation.scope.log.record, kit.goal
    tools = kit.toolbox.select(" ".join([goal.goal, clipped(situation[-1], 2000)]))
    instructions = system(
        prompt("replanner", job), prompt("replanner", "patch"), prompt("planner", "steps"), means(kit, tools)
    )
    request = user(
        context_section(conversation, kit),
        advice,
        section("Goal", goal.goal),
        information_section(record),
        unknown_outcomes_section(record),
        *situation,
    )
    fields = {
        "reason": {"type": "string"},
        "steps": steps_schema(list(goal.agents)),
        "drop": {"type": "array", "items": {"type": "string"}},
        "answer": {"type": "string"},
    }
    return [instructions, request], closed_object(fields, optional=("drop", "answer"))


def small_patch_request(kit: Kit, record: RunRecord, errors: Mapping[str, str]) -> Request:
    """The one repair that a small model can make: another tool for each failed step.

    Raises WorkError if there is none to try. It would use any tool that it is offered, so it gets only those
    whose value could stand in for the failed call's.
    """
    failed = [record.steps[step_id] for step_id in errors]
    attempts = [attempt for step in failed for attempt in step.attempts.values()]
    tried = {attempt.node.spec.get("tool") for attempt in attempts if attempt.node}
    shapes = {kit.toolbox.tools[name].returns if name in kit.toolbox.tools else "" for name in tried}
    tools = [
        tool
        for tool in kit.toolbox.select(kit.goal.goal)
        if tool.name not in tried and ("" in shapes or tool.returns in ("", *shapes))
    ]
    if (
        not tools
        or len(failed) > _MOST_SMALL_FAILURES
        or any("for_each" in step.node.spec for step in failed)
    ):
        raise WorkError("a small model can only swap one tool for another, and here that won't do")
    lines = [means(kit, tools, small=True)]
    for step in failed:
        shown = {key: step.node.spec[key] for key in ("description", "tool", "args") if key in step.node.spec}
        lines += [f"Failed: {to_json({**shown, 'id': step.id})}", f"Error: {clipped(errors[step.id], 300)}"]
    opening = [system(prompt("replanner", "replanner_small")), *worked_examples("replanner")]
    inputs = {step.id: [*step.node.needs, *(step.node.bindings or ())] for step in failed}
    return [*opening, user("\n".join(lines))], SmallForms(tools).replacements(inputs)
