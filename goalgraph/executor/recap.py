"""What the answer's writer is told of the run: outputs, the calls really made, and what went wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from goalgraph.agent.prompting import bullets, section, to_json
from goalgraph.agent.remarks import remarks_section
from goalgraph.executor.steps import DIRECT_CALL
from goalgraph.plan.references import as_text
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.record.types import RunRecord, StepRecord, ToolCall

_MOST_STEPS = 200


def recap(conversation: Conversation) -> list[str]:
    """The sections of the writer's request. A small model gets only the outputs and the gaps."""
    record, excerpts, small = conversation.scope.record, conversation.excerpts, conversation.traits.small
    steps = _steps_to_show(record)
    outputs = {step.id: step.output for step in steps if step.status == "done"}
    labels = {step.id: _label(step, small=small) for step in steps}
    missing = [
        f"{labels[step.id]} ({step.status}): {clipped(step.error or step.skip_reason or 'never run', 500)}"
        for step in steps
        if step.falls_short or step.status == "failed"
    ]
    lists = {"Steps that are not done": ("steps not done", missing)}
    if not small:
        ruled_out = [labels[step.id] for step in steps if step.status == "skipped" and not step.falls_short]
        lists |= {
            "Not needed, because a condition ruled them out": ("ruled out", ruled_out),
            "Other calls that were made": ("calls", list(_other_calls(record, set(labels)))),
            "Changes of plan": ("changes", list(_changes(record))),
        }
    return [
        section("Results of the steps", excerpts.show_all(outputs, conversation.room_for_outputs, labels)),
        remarks_section(excerpts, record),
        *(
            section(title, lines and excerpts.show(name, bullets(lines)))
            for title, (name, lines) in lists.items()
        ),
    ]


def _steps_to_show(record: RunRecord) -> list[StepRecord]:
    """Children count only where their parent has no output to stand for them, or they have failed."""
    steps = [
        step
        for step in record.plan_steps()
        if step.node.parent is None
        or step.status == "failed"
        or record.steps[step.node.parent].status != "done"
    ]
    if len(steps) <= _MOST_STEPS:
        return steps
    needed = {need for step in steps for need in step.node.needs}
    steps.sort(key=lambda step: (step.status != "failed", step.id in needed, step.status != "done"))
    return steps[:_MOST_STEPS]


def _label(step: StepRecord, *, small: bool) -> str:
    spec = step.node.spec
    asked = next(
        (text for key in ("description", "subgoal", "ask") if isinstance(text := spec.get(key), str)), ""
    )
    planned = f"{spec['tool']} {to_json(spec.get('args', {}))}" if "tool" in spec else ""
    parts = [clipped(asked or planned, 160)]
    if not small and (call := _own_call(step)):
        parts = [clipped(asked, 160), _written(call)]
    elif not small and not asked and "code" in spec:
        parts = [clipped(spec["code"], 300)]
    return ": ".join(filter(None, [step.id, *parts]))


def _own_call(step: StepRecord) -> ToolCall | None:
    """The step's direct call, if that is where its output or its error comes from."""
    attempt = step.attempts.get(step.attempt)
    return attempt.tool_calls.get(DIRECT_CALL) if attempt and len(attempt.tool_calls) == 1 else None


def _written(call: ToolCall) -> str:
    return f"{call.called.tool} {clipped(to_json(call.called.args), 600)}"


def _other_calls(record: RunRecord, shown: set[str]) -> Iterator[str]:
    """The calls that no label shows: of fan-out items, code, takeovers and replaced steps.

    A sub-agent's successful reads are left out, since its output stands for them.
    """
    for step in record.steps.values():
        own = _own_call(step) if step.id in shown else None
        for attempt in step.attempts.values():
            is_delegated = bool(attempt.model_calls) and DIRECT_CALL not in attempt.tool_calls
            for call in attempt.tool_calls.values():
                if call is own or call.returned is None:
                    continue
                if call.returned.outcome != "ok":
                    yield f"{step.id}: {_written(call)} failed: {clipped(call.returned.error or '', 300)}"
                elif not call.called.idempotent:
                    yield f"{step.id}: {_written(call)} -> {clipped(as_text(call.returned.value), 100)}"
                elif not is_delegated:
                    yield f"{step.id}: {_written(call)}"


def _changes(record: RunRecord) -> Iterator[str]:
    for replan in record.replans:
        failures = "; ".join(f"{name} failed: {clipped(error, 300)}" for name, error in replan.errors.items())
        reason = getattr(replan.ended, "reason", "")
        if failures or reason:
            yield " ".join(filter(None, [failures and f"{failures}.", reason and f"The replanner: {reason}"]))
    for revision in record.revisions:
        if revision.patch.cause == "check" and revision.patch.reason:
            yield f"A check of the answer: {revision.patch.reason}"
    if record.unmet:
        yield f"The goal can't be reached in full: {record.unmet}"
