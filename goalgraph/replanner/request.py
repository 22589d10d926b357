"""What the replanner is asked, and in which form it replies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import context_section, information_section, unknown_outcomes_section
from goalgraph.agent.prompting import clipped, prompt, section, system, to_json, user, worked_examples
from goalgraph.agent.schemas import closed_object
from goalgraph.models.protocol import Message
from goalgraph.planner.forms import steps_schema
from goalgraph.planner.request import means
from goalgraph.planner.small_forms import SmallForms

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit
    from goalgraph.record.shapes import Replan, RunRecord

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
        context_section(kit, conversation.shelf),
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


def small_patch_request(kit: Kit, record: RunRecord, replan: Replan) -> Request | None:
    """The one repair that a small model can make: another tool for each failed call. None if it won't do."""
    failed = [record.steps[step_id].node for step_id in replan.errors]
    plain_calls = all("tool" in node.spec and "for_each" not in node.spec for node in failed)
    if replan.started.information or not plain_calls or not 0 < len(failed) <= _MOST_SMALL_FAILURES:
        return None
    tried = {
        attempt.node.spec.get("tool")
        for node in failed
        for attempt in record.steps[node.id].attempts.values()
        if attempt.node
    }
    tools = [tool for tool in kit.toolbox.select(kit.goal.goal) if tool.name not in tried]
    if not tools:
        return None
    lines = [means(kit, tools, small=True)]
    for node in failed:
        call = {"tool": node.spec["tool"], "args": node.spec.get("args", {}), "id": node.id}
        lines += [f"Failed: {to_json(call)}", f"Error: {clipped(replan.errors[node.id], 300)}"]
    opening = [system(prompt("replanner", "replanner_small")), *worked_examples("replanner")]
    inputs = {node.id: [*node.needs, *(node.bindings or ())] for node in failed}
    return [*opening, user("\n".join(lines))], SmallForms(tools).replacements(inputs)
