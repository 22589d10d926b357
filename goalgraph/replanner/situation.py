"""The state of a run, in words for the replanner."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from goalgraph import events as ev
from goalgraph.agent.prompting import bullets, paragraphs, section, to_json
from goalgraph.plan.analysis import downstream
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.excerpts import Shelf
    from goalgraph.record.shapes import Replan, RunRecord

_MOST_STEPS = 80
_MOST_FAILURES = 20
_MOST_CALLS = 5
_MOST_TRIES = 6


def plan_state(
    conversation: Conversation, record: RunRecord, statuses: Mapping[str, str], failures: Collection[str]
) -> str:
    """The plan with its statuses and outputs. Of a large plan, the part around the failures."""
    shown = _steps_to_show(record, statuses, failures)
    lines = [f"[{statuses[step_id]}] {_written(record.steps[step_id].node)}" for step_id in shown]
    if len(shown) < len(statuses):
        lines.append(f"… and {len(statuses) - len(shown)} more steps, which are kept")
    outputs = {step_id: record.steps[step_id].output for step_id in shown if statuses[step_id] == "done"}
    template = record.answer_template
    return paragraphs(
        section("The plan", lines),
        section("The answer template", "" if template is None else to_json(template)),
        section("Outputs so far", conversation.shelf.show_all(outputs, conversation.room_for_outputs)),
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


def _written(node: ev.Node) -> str:
    bound = f" with {clipped(to_json(node.bindings), 300)}" if node.bindings else ""
    return clipped(to_json({**node.spec, "id": node.id}), 2000) + bound


def failures_section(shelf: Shelf, record: RunRecord, errors: Mapping[str, str]) -> str:
    reports = []
    for step_id, error in list(errors.items())[:_MOST_FAILURES]:
        step = record.steps[step_id]
        calls = list(step.attempts[step.attempt].tool_calls.values()) if step.attempt else []
        made = [
            f"{call.called.tool} {clipped(to_json(call.called.args), 300)}: {call.returned.outcome}"
            for call in calls[-_MOST_CALLS:]
            if call.returned
        ]
        reports.append(f"Step {to_json(step_id)} failed:\n{shelf.show(f'error of {step_id}', error)}")
        reports.append(section("Its last calls, of which those that are ok have taken effect", bullets(made)))
    if len(errors) > _MOST_FAILURES:
        reports.append(f"These failed too: {clipped(to_json(list(errors)[_MOST_FAILURES:]), 2000)}")
    return "\n".join(filter(None, reports))


def earlier_tries(record: RunRecord, replan: Replan) -> str:
    earlier = [each for each in record.replans if each.started.number != replan.started.number]
    return section("Your earlier replies", bullets(filter(None, map(_try, earlier[-_MOST_TRIES:]))))


def _try(replan: Replan) -> str:
    cause = clipped(to_json(replan.errors or replan.started.information), 500)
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
