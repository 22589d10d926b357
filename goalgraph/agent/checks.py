"""Checks of a step's output: its schema, and a model's verdict on whether it is of use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph.agent.briefing import description
from goalgraph.agent.conversation import Conversation, json_in
from goalgraph.agent.prompting import prompt, section, system, to_json, user
from goalgraph.agent.schemas import closed_object, schema_violations
from goalgraph.errors import InputError, WorkError
from goalgraph.models.protocol import Message
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.agent.task import Task
    from goalgraph.models.protocol import Reply
    from goalgraph.record.scope import Scope

_VERDICT = closed_object(
    {"ok": {"type": "boolean"}, "problems": {"type": "array", "items": {"type": "string"}, "maxItems": 5}}
)


async def check_output(scope: Scope, kit: Kit, task: Task, output: Any, key: str) -> str | None:
    """What is wrong with the output, if anything."""
    step = task.step
    if step.output_schema is not None and (faults := schema_violations(output, step.output_schema)):
        return f"the output does not fit output_schema: {'; '.join(faults)}"
    if not (kit.goal.reflect.steps and step.expected_output and kit.models.has("executor")):
        return None
    conversation = Conversation(scope, kit, "executor", f"verify-{key}", retries=step.retries)
    call = f"A call of {step.tool} with {clipped(to_json(step.args), 1000)}" if step.tool else ""
    request = user(
        section("The step", description(conversation, kit, task) or call),
        section("Expected output", step.expected_output),
        section("Its output", conversation.excerpts.show(step.id, output)),
    )
    problems = await verdict(conversation, "verifier", system(prompt("agent", "verifier")), request)
    return f"the verifier refused the output: {'; '.join(problems)}" if problems else None


async def verdict(conversation: Conversation, judge: str, *opening: Message) -> list[str]:
    """What a judging model objects to. One that gives no verdict is noted, and holds nothing up."""
    conversation.open(*opening)
    try:
        problems: list[str] = await conversation.valid_reply(_problems, schema=_VERDICT)
    except (InputError, WorkError) as error:
        conversation.scope.note(f"the {judge} gave no verdict: {error}", "warning", judge)
        return []
    found = f"objects: {'; '.join(problems)}" if problems else "found nothing wrong"
    conversation.scope.note(f"the {judge} {found}", topic=judge, data=problems)
    return problems


def _problems(reply: Reply) -> list[str]:
    data = json_in(
        reply,
        lambda value: isinstance(value, dict) and isinstance(value.get("ok"), bool),
        'JSON object with "ok": true or false',
    )
    if data["ok"]:
        return []
    problems = data.get("problems") or data.get("reason") or "no reason was given"
    return [str(problem) for problem in (problems if isinstance(problems, list) else [problems])]
