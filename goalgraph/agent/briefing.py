"""What a model is told of the goal, and what a sub-agent is told of its step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import bullets, paragraphs, section, to_json
from goalgraph.agent.remarks import input_remarks
from goalgraph.agent.schemas import schema_request
from goalgraph.agent.skills import skills_in_use
from goalgraph.agent.untrusted import inline_data, shown_context
from goalgraph.plan.references import ABSENT, Reference, follow, parse, references
from goalgraph.tools.call.stopped_commands import was_stopped
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.agent.audience import Audience
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.excerpts import Excerpts
    from goalgraph.agent.kit import Kit
    from goalgraph.agent.task import Task
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord

_SKIPPED = (
    "This call was interrupted, and its outcome is unknown. A person chose to go on without its result."
)
_MOST_LISTED = 20
_MOST_CONTEXT = 16_000  # characters
_MOST_INLINE = 200


def background(conversation: Conversation, kit: Kit) -> str:
    """The run's date, which a small model would only work into its reply, and the context."""
    day = kit.goal.clock(conversation.scope.record.started)
    most = min(max(_MOST_CONTEXT, conversation.excerpts.most), conversation.room_for_outputs // 2)
    shown = shown_context(kit.goal)
    context = "" if shown is None else conversation.excerpts.show("context", shown, most=most)
    return paragraphs(
        "" if conversation.traits.small else f"Today is {day:%A, %Y-%m-%d}.", section("Context", context)
    )


async def advice(scope: Scope, kit: Kit) -> str:
    """What documents, memory and earlier runs have to say about the goal."""
    return paragraphs(*[await adviser.brief(scope, kit.models) for adviser in kit.advisers])


def information_section(record: RunRecord, *, after: float = -math.inf, until: float = math.inf) -> str:
    """What the person has added to the goal within these times."""
    starts = (replan.started for replan in record.replans if after < replan.started.at <= until)
    told = dict.fromkeys(text for started in starts for text in started.information)
    return section("The person who set the goal has since added", bullets(told))


def unknown_outcomes_section(record: RunRecord) -> str:
    unknown: list[str] = []
    stopped: list[str] = []
    for (step, _, _), call in record.unsettled.items():
        if call.returned is not None:
            line = f"step {to_json(step)}: {call.called.tool} {clipped(to_json(call.called.args), 500)}"
            (stopped if was_stopped(call.returned) else unknown).append(line)
    title = "Calls with an unknown outcome. They may have taken effect, and must not be repeated"
    return paragraphs(
        section(title, bullets(unknown[-_MOST_LISTED:])),
        section("Commands that timed out, and may be partly done", bullets(stopped[-_MOST_LISTED:])),
    )


def result_text(excerpts: Excerpts, tool: str, returned: ev.ToolReturned) -> str:
    if returned.outcome == "ok":
        value = excerpts.show(tool, returned.value, name=returned.call)
        return f"{value}\n{_SKIPPED}" if returned.unknown else value
    error = excerpts.show(tool, returned.error or returned.outcome, name=returned.call)
    return f"Error: the call failed.\n{error}"


def task_text(conversation: Conversation, kit: Kit, task: Task, audience: Audience, *closing: str) -> str:
    """What all steps share comes first, so that a provider's cache serves it to each of them."""
    step, excerpts, small = task.step, conversation.excerpts, conversation.traits.small
    # A small model that is shown the whole goal sets out to do all of it.
    with_goal = not small and kit.goal.goal != task.description
    title = "The user's goal" if audience.is_user else "The plan's overall goal, for background"
    quoted = {reference.name for reference in references(step.description) if not reference.path}
    unquoted = {step_id: output for step_id, output in task.inputs.items() if step_id not in quoted}
    needs = [f"{step_id}: {need}" for step_id, need in step.input_from.items() if need]
    outputs = excerpts.show_all(unquoted, conversation.room_for_outputs, _labels(conversation, unquoted))
    return paragraphs(
        section(title, kit.goal.goal) if with_goal else "",
        background(conversation, kit),
        information_section(conversation.scope.record, until=conversation.next_call_time),
        skills_in_use(kit.skills, step.skills),
        section("Outputs of earlier steps", outputs),
        input_remarks(excerpts, conversation.scope, kit.toolbox.untrusted),
        section("What is needed from them", bullets(needs)),
        section("This item", [excerpts.show(name, value) for name, value in (task.bindings or {}).items()]),
        section("Your task", description(conversation, kit, task) or "Do what the call below was for."),
        section("Expected output", step.expected_output),
        f"A tool that is likely to help: {step.tool_hint}" if step.tool_hint else "",
        schema_request(step.output_schema, "The output"),
        "" if small or not step.expect else f"The output, as `output`, must pass this check: {step.expect}",
        "" if small else audience.request,
        *closing,
        section("An earlier try was not accepted. Do better in this", task.lesson),
    )


def _labels(conversation: Conversation, outputs: Iterable[str]) -> dict[str, str]:
    """What each output is, for a compact model, whose plans name their steps by single letters."""
    own, steps = conversation.scope.step, conversation.scope.record.steps
    if not conversation.traits.compact or own is None or steps[own].node.parent:
        return {}
    described = ((name, steps[name].node.spec.get("description")) for name in outputs if name in steps)
    return {name: f"{name}: {clipped(text, 100)}" for name, text in described if text}


def description(conversation: Conversation, kit: Kit, task: Task) -> str:
    known = {"context": kit.goal.context, **task.inputs, **(task.bindings or {})}
    return quoting(conversation.scope, kit, conversation.excerpts, task.step.description, known)


def quoting(scope: Scope, kit: Kit, excerpts: Excerpts, template: str, known: dict[str, Any]) -> str:
    """A step's own words in full. What they quote is marked as data, unless it is a short trusted phrase."""

    def piece(part: str | Reference) -> str:
        if isinstance(part, str):
            return part
        value = follow(part, lambda name: ABSENT if known.get(name) is None else known[name])
        text = excerpts.text_of(value)
        if len(text) <= _MOST_INLINE and "\n" not in text:
            return inline_data(str(part)[2:-2], text) if _is_data(scope, kit, part) else text
        return f"\n{excerpts.show(str(part)[2:-2], value)}\n"

    return "".join(map(piece, parse(template)))


def _is_data(scope: Scope, kit: Kit, reference: Reference) -> bool:
    """Whether a short value is untrusted or may be a tool's."""
    record, step_id = scope.record, scope.step
    guard = kit.toolbox.untrusted
    if guard and step_id is not None and guard.labels(record).of(step_id, [reference]):
        return True
    while reference.name == "item" and step_id is not None:
        node = record.steps[step_id].node
        if "for_each" in node.spec:
            return any(each.name in record.steps for each in references(node.spec["for_each"]))
        step_id = node.parent
    if (source := record.steps.get(reference.name)) is None:
        return False
    is_said = source.node.spec.keys().isdisjoint(("tool", "code", "steps", "subgoal", "for_each"))
    return not is_said or source.reused or any(each.tool_calls for each in source.attempts.values())
