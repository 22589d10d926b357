"""The request to the replanner: its instructions, the state of the run, and the schema of its reply."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.agent.briefing import background, information_section, unknown_outcomes_section
from goalgraph.agent.prompting import (
    as_data,
    bullets,
    paragraphs,
    prompt,
    section,
    system,
    to_json,
    user,
    worked_examples,
)
from goalgraph.agent.remarks import remarks_section
from goalgraph.agent.schemas import closed_object
from goalgraph.agent.tool_choice import planning_tools
from goalgraph.agent.untrusted import inline_data, kind_of
from goalgraph.errors import WorkError
from goalgraph.models.protocol import Message
from goalgraph.plan.analysis import downstream
from goalgraph.planner.compact import compact_code_schema, compact_repair_schema
from goalgraph.planner.replies import SmallSchemas, steps_schema
from goalgraph.planner.request import capabilities, compact_opening, run_objective, step_rules
from goalgraph.planner.survey import survey
from goalgraph.record.fold import effects_of_failure
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.excerpts import Excerpts
    from goalgraph.agent.kit import Kit
    from goalgraph.record.types import Replan, RunRecord, StepRecord
    from goalgraph.tools.define.tool import Tool

PatchRequest = tuple[list[Message], dict[str, Any]]  # the opening messages, and the schema of the reply

_MOST_SMALL_FAILURES = 4


async def patch_request(
    conversation: Conversation, kit: Kit, job: str, advice: str, *situation: str
) -> PatchRequest:
    """`job` names the prompt that says why a patch is wanted."""
    record, goal = conversation.scope.record, kit.goal
    tools = planning_tools(conversation, kit, " ".join([goal.goal, clipped(situation[-1], 2000)]))
    instructions = system(
        prompt("replanner", job),
        prompt("replanner", "patch"),
        step_rules(kit),
        capabilities(kit, record, tools),
    )
    request = user(
        "" if conversation.traits.small else await survey(conversation.scope, kit),
        background(conversation, kit),
        advice,
        section("Goal", goal.goal),
        information_section(record),
        unknown_outcomes_section(record),
        *situation,
    )
    fields = {
        "reason": {"type": "string"},
        "steps": steps_schema(list(goal.open_agents), list(kit.skills)),
        "drop": {"type": "array", "items": {"type": "string"}},
        "answer": {"type": "string"},
        "more": {"type": "boolean"},
        "unmet": {"type": "string"},
    }
    return [instructions, request], closed_object(fields, optional=("drop", "answer", "more", "unmet"))


async def compact_patch_request(conversation: Conversation, kit: Kit, replan: Replan) -> PatchRequest:
    """The repair that a compact model can make: another step in the place of each that failed."""
    scope = conversation.scope
    failed = [scope.record.steps[step_id].node for step_id in replan.errors]
    all_code = all("code" in node.spec for node in failed)
    if all_code and all(map(_reads_only_steps, failed)) and not _were_repaired(scope.record, replan):
        return _compact_code_request(conversation, kit, replan)
    tools = planning_tools(conversation, kit, kit.goal.goal)
    opening = await compact_opening(
        conversation,
        kit,
        tools,
        await run_objective(scope, kit),
        information_section(scope.record),
        unknown_outcomes_section(scope.record),
        plan_state(conversation, scope.record, replan.statuses, replan.errors),
        earlier_tries(scope.record, replan),
        failures_section(conversation.excerpts, scope.record, replan.errors),
        prompt("replanner", "replanner_compact"),
    )
    # In the place of faulty code it would repeat an earlier call, whose value then passes for the result.
    tools = [] if all_code else tools
    return opening, compact_repair_schema(kit, tools, list(replan.errors))


def _reads_only_steps(node: ev.Node) -> bool:
    """Whether the code's inputs are all outputs. The short request shows neither an item nor the context."""
    return node.parent is None and "context" not in node.spec["code"]


def _were_repaired(record: RunRecord, replan: Replan) -> bool:
    earlier = [each for each in record.replans if each.started.number < replan.started.number]
    return any(step_id in each.errors for each in earlier for step_id in replan.errors)


def _compact_code_request(conversation: Conversation, kit: Kit, replan: Replan) -> PatchRequest:
    """The first repair of faulty code. Shown the whole plan, a compact model copies the code or gives up."""
    steps, excerpts = conversation.scope.record.steps, conversation.excerpts
    inputs = {need: steps[need].output for step_id in replan.errors for need in steps[step_id].node.needs}
    shown = zip(inputs, excerpts.show_all(inputs, conversation.room_for_outputs), strict=True)
    lines = [f"Goal: {kit.goal.goal}"]
    lines += (f"Variable {name} ({kind_of(inputs[name])}): {value}" for name, value in shown)
    for step_id, error in replan.errors.items():
        spec = steps[step_id].node.spec
        purpose = f" ({spec['description']})" if spec.get("description") else ""
        lines.append(f"Faulty code of step {to_json(step_id)}{purpose}: {spec['code']}")
        lines.append(f"Error: {excerpts.show(f'error of {step_id}', error)}")
    instructions = system(prompt("replanner", "code_compact"))
    opening = [instructions, *worked_examples("replanner", "compact"), user("\n".join(lines))]
    return opening, compact_code_schema(list(replan.errors))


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
    lines = [capabilities(kit, record, tools, small=True)]
    for step in failed:
        shown = {key: step.node.spec[key] for key in ("description", "tool", "args") if key in step.node.spec}
        lines += [f"Failed: {to_json({**shown, 'id': step.id})}", f"Error: {clipped(errors[step.id], 300)}"]
    opening = [system(prompt("replanner", "replanner_small")), *worked_examples("replanner")]
    inputs = {step.id: [*step.node.needs, *(step.node.bindings or ())] for step in failed}
    return [*opening, user("\n".join(lines))], SmallSchemas(tools).replacements(inputs)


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


_MOST_STEPS = 80
_MOST_FAILURES = 20
_MOST_CALLS = 5
_MOST_FINDINGS = 20
_MOST_TRIES = 6


def plan_state(
    conversation: Conversation, record: RunRecord, statuses: Mapping[str, str], failures: Collection[str]
) -> str:
    """The plan with its statuses and outputs. Of a large plan, the part around the failures."""
    shown = _steps_to_show(record, statuses, failures)
    lines = [f"[{statuses[step_id]}] {written_step(record.steps[step_id].node)}" for step_id in shown]
    if len(shown) < len(statuses):
        lines.append(f"… and {len(statuses) - len(shown)} more steps, which are kept")
    outputs = {step_id: record.steps[step_id].output for step_id in shown if statuses[step_id] == "done"}
    template = record.answer_template
    return paragraphs(
        section("The plan", lines),
        section("The answer template", "" if template is None else to_json(template)),
        "The planner will see the results of this plan, and go on from there." if record.more else "",
        section("Outputs so far", conversation.excerpts.show_all(outputs, conversation.room_for_outputs)),
        remarks_section(conversation.excerpts, record),
    )


def _steps_to_show(record: RunRecord, statuses: Mapping[str, str], failures: Collection[str]) -> list[str]:
    nodes = {step_id: record.steps[step_id].node for step_id in statuses}
    failed = list(failures)[:_MOST_FAILURES]
    parents = []
    for step_id in failed:
        while parent := nodes[step_id].parent:
            parents.append(step_id := parent)
    inputs = [need for step_id in failed for need in nodes[step_id].needs[:_MOST_FAILURES] if need in nodes]
    top_level = [step_id for step_id, node in nodes.items() if node.parent is None]
    by_interest = [*failed, *parents, *inputs, *downstream(nodes, [*failed, *parents]), *top_level]
    chosen = set(list(dict.fromkeys(by_interest))[:_MOST_STEPS])
    return [step_id for step_id in nodes if step_id in chosen]


def written_step(node: ev.Node) -> str:
    bound = f" with {inline_data('item', clipped(to_json(node.bindings), 300))}" if node.bindings else ""
    return clipped(to_json({**node.spec, "id": node.id}), 2000) + bound


def failures_section(excerpts: Excerpts, record: RunRecord, errors: Mapping[str, str]) -> str:
    reports = []
    for step_id, error in list(errors.items())[:_MOST_FAILURES]:
        step = record.steps[step_id]
        calls = list(step.attempts[step.attempt].tool_calls.values()) if step.attempt else []
        effects = effects_of_failure(record, step_id)
        calls = [call for call in calls if all(call is not effect for effect in effects)]
        made = [
            f"{call.called.tool} {clipped(to_json(call.called.args), 300)}: {call.returned.outcome}"
            for call in calls[-_MOST_CALLS:]
            if call.returned
        ]
        reports.append(f"Step {to_json(step_id)} failed:\n{excerpts.show(f'error of {step_id}', error)}")
        if effects:
            took = bullets(
                f"{call.called.tool} {clipped(to_json(call.called.args), 300)}" for call in effects
            )
            title = "These calls of it were made, and to repeat one needs a person's approval"
            reports.append(section(title, excerpts.show(f"calls of {step_id}", took)))
        listed = as_data(f"last calls of {step_id}", bullets(made)) if made else ""
        reports.append(section("Its last calls, of which those that are ok have taken effect", listed))
        room = excerpts.most // min(len(errors), _MOST_FAILURES)
        reports.append(section("What its sub-agent had found", _findings(excerpts, step, room)))
    if len(errors) > _MOST_FAILURES:
        reports.append(f"These failed too: {clipped(to_json(list(errors)[_MOST_FAILURES:]), 2000)}")
    return "\n".join(filter(None, reports))


def _findings(excerpts: Excerpts, step: StepRecord, room: int) -> list[str]:
    """The results of a failed sub-agent's calls, so that the repair need not fetch them again."""
    attempt = step.attempts.get(step.attempt)
    if attempt is None or not attempt.model_calls:
        return []
    found = [
        (f"{call.called.tool} {clipped(to_json(call.called.args), 300)}", call.returned.value)
        for call in attempt.tool_calls.values()
        if call.returned and call.returned.outcome == "ok"
    ]
    return excerpts.show_all(dict(found[-_MOST_FINDINGS:]), room)


def earlier_tries(record: RunRecord, replan: Replan) -> str:
    earlier = [each for each in record.replans if each.started.number != replan.started.number]
    return section("Your earlier replies", bullets(filter(None, map(_try, earlier[-_MOST_TRIES:]))))


def _try(replan: Replan) -> str:
    cause = clipped(to_json(replan.errors or replan.started.information), 500)
    cause = inline_data("errors", cause) if replan.errors else cause
    match replan.ended:
        case ev.PlanPatched(nodes=nodes, reason=reason):
            steps = clipped(to_json([node.spec for node in nodes]), 1500)
            return f"After {cause} you wrote {steps}, because: {reason}"
        case ev.ReplanClashed(started=started):
            return (
                f"After {cause} your patch was not applied, because {to_json(started)} had started meanwhile."
            )
        case ev.ReplanAbandoned(reason=reason):
            return f"After {cause} the plan was left as it was: {reason}"
    return ""
