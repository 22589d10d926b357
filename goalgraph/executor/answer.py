"""The run's answer: its template filled in, else a model's writing, else the last outputs.

If the planner has asked to see the results, it sees them first, and either adds steps or gives the template.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.errors import WorkError
from goalgraph.executor.inputs import lineage, lookup_for
from goalgraph.plan.references import as_text, fill, whole_reference
from goalgraph.plan.scoping import names_read
from goalgraph.tools.call.hooks import refusal
from goalgraph.wording import clipped, some_of

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.plan.goal import Goal
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord

PLANNERS_TEMPLATE_TOPIC = "planner's template"
_FAILURE = re.compile(
    r"^\W*(error|fail(ed|ure)|invalid|unable to|cannot|can't|could not|couldn't)\b"
    r"|\b(not (found|provided|valid|allowed|sent)|denied|failed|does not exist|missing \w+)\W*($|[.:])",
    re.IGNORECASE,
)
_LONGEST_NOTICE = 300  # characters; a longer text is content, and may speak of failures for any reason


async def write_answer(scope: Scope, kit: Kit) -> ev.AnswerWritten | ev.PlanPatched:
    """The answer, or more steps if its check finds a gap. Raises Suspended while those are reviewed."""
    record, reflect = scope.record, kit.goal.reflect
    closing = Closing(None if _template_is_stale(record) else record.answer_template, record.answer_needs)
    closing.unmet = record.unmet
    if has_planners_template(record, kit.goal) and _template_assumed_success(record):
        closing.template = None
    if record.more:
        from goalgraph.executor.synthesizer import state_key
        from goalgraph.replanner.rounds import next_round

        looked = await next_round(scope, kit, f"round{state_key(scope)}")
        if isinstance(looked, ev.PlanPatched):
            return looked
        closing = Closing(looked.answer, looked.answer_needs, looked.unmet)
    written = await _answer(scope, kit, closing)
    if reflect.answer and written.answer is not None and kit.models.has("replanner"):
        checked = await _reflect(scope, kit, written.answer)
        if isinstance(checked, ev.PlanPatched):
            return checked
        closing.unmet = closing.unmet or checked
    if closing.unmet:
        return ev.AnswerWritten(answer=written.answer, error=closing.unmet, unmet=True)
    if kit.goal.expect is not None and written.error is None:
        from goalgraph.executor.code import unmet_expectation

        lookup = lookup_for(record, kit.goal.context)
        written.error = await unmet_expectation(scope, kit, kit.goal.expect, lookup, written.answer, "answer")
    return written


async def _reflect(scope: Scope, kit: Kit, answer: Any) -> ev.PlanPatched | str:
    """`check_answer`, for as long as it has rounds left."""
    from goalgraph.executor.synthesizer import state_key
    from goalgraph.replanner.replanning import check_answer

    checks = [revision.patch for revision in scope.record.revisions if revision.patch.cause == "check"]
    if len(checks) < kit.goal.reflect.rounds:
        return await check_answer(scope, kit, f"check{state_key(scope)}", answer)
    text = "the check of the answer objected in its last round, and the new answer was not checked"
    scope.note(f"{text} (reflect.rounds): {checks[-1].reason}".rstrip(": "), "warning", "check")
    return ""


@dataclass
class Closing:
    """What the planner has said about the answer."""

    template: Any
    needs: list[str]
    unmet: str = ""


async def _answer(scope: Scope, kit: Kit, closing: Closing) -> ev.AnswerWritten:
    record = scope.record
    has_template = closing.template is not None
    can_write, is_planners = _synthesizer_can_write(record, kit), has_planners_template(record, kit.goal)
    if closing.unmet and not has_template and not can_write:
        return ev.AnswerWritten()
    # A planner that has seen the results has checked them itself.
    if has_template and not record.more and (doubt := _unchecked_failure(record)):
        instead = "" if not is_planners or not can_write else "; the synthesizer writes the answer instead"
        scope.note(doubt + instead, "warning", "answer")
        has_template = not instead
    is_blank = closing.needs and all(record.steps[need].status == "skipped" for need in closing.needs)
    if is_blank and can_write and is_planners:  # the planner did not foresee this branch
        has_template = False
    if has_template or not can_write:
        try:
            answer = _from_template(record, kit, closing) if has_template else _last_outputs(record)
            _check(answer, record, kit)
        except WorkError as error:
            if not can_write:
                return ev.AnswerWritten(error=str(error))
            scope.note(f"{error}; the synthesizer writes the answer instead", "warning", "answer")
        else:
            refused = await refusal(kit.toolbox.hooks.on_answer, answer)
            if refused:
                return ev.AnswerWritten(error=f"the answer was refused: {refused}")
            return ev.AnswerWritten(answer=answer)
    from goalgraph.executor.synthesizer import synthesize

    return await synthesize(scope, kit)


def _synthesizer_can_write(record: RunRecord, kit: Kit) -> bool:
    statuses = {step.status for step in record.plan_steps()}
    if not kit.models.has("synthesizer") or not ("done" in statuses or not (statuses or record.unmet)):
        return False
    # A small model does not say what is missing: it makes something up.
    gaps = (step.falls_short for step in record.plan_steps() if step.node.parent is None)
    return not (kit.models.traits("synthesizer").small and any(gaps))


def has_planners_template(record: RunRecord, goal: Goal) -> bool:
    """A rerun is given its plan, so a note says if the template in it was a planner's."""
    return goal.plan is None or any(note.topic == PLANNERS_TEMPLATE_TOPIC for note in record.notes)


def _template_is_stale(record: RunRecord) -> bool:
    """Whether the last check has added steps that the template knows nothing of."""
    for revision in reversed(record.revisions):
        if revision.patch.answer is not None:
            return False
        if revision.patch.cause == "check":
            return True
    return False


def _template_assumed_success(record: RunRecord) -> bool:
    """Whether the template was written before a failure, and might say "Done" in spite of it."""
    writer = next((each.patch for each in reversed(record.revisions) if each.patch.answer is not None), None)
    if writer is None or writer.unmet:
        return False
    failed = (
        step.status == "failed" and step.falls_short for step in record.plan_steps() if not step.node.parent
    )
    has_own_words = whole_reference(writer.answer) is None
    return bool(record.unmet) or (has_own_words and any(failed))


def _unchecked_failure(record: RunRecord) -> str | None:
    """Many tools report a failure as an ordinary value. A template would claim success in spite of it."""
    suspects = [
        (step, call)
        for step in record.plan_steps()
        if step.status == "done" and step.attempt and "expect" not in step.node.spec
        for call in step.attempts[step.attempt].tool_calls.values()
        if not call.called.idempotent and call.returned and reads_like_failure(call.returned.value)
    ]
    read = {name for step in record.plan_steps() for name in names_read(step.node.spec)} if suspects else ()
    for step, call in suspects:
        family = list(lineage(record, step.id))
        is_checked = any(each.id in read or "expect" in each.node.spec for each in family)
        if not is_checked and not step.attempts[step.attempt].model_calls and call.returned:
            said = clipped(as_text(call.returned.value), 200)
            return f"{call.called.tool} in step {step.id!r} may have failed, and no step checked it: {said}"
    return None


def reads_like_failure(value: Any) -> bool:
    if isinstance(value, dict):
        said_no = value.get("ok") is False or value.get("success") is False
        return said_no or bool(value.get("error")) or value.get("status") in ("error", "failed")
    return isinstance(value, str) and len(value) <= _LONGEST_NOTICE and bool(_FAILURE.search(value))


def _from_template(record: RunRecord, kit: Kit, closing: Closing) -> Any:
    missing = [step_id for step_id in closing.needs if record.steps[step_id].falls_short]
    if missing:
        raise WorkError(
            f"the answer template needs {some_of([*map(repr, missing)], 10)}, which did not finish"
        )
    try:
        return fill(closing.template, lookup_for(record, kit.goal.context))
    except WorkError as error:
        raise WorkError(f"the answer template can't be filled in: {error}") from None


def _last_outputs(record: RunRecord) -> Any:
    steps = [step for step in record.plan_steps() if step.node.parent is None]
    needed = {need for step in steps for need in step.node.needs}
    last = {
        step.id: step.output if step.status == "done" else None for step in steps if step.id not in needed
    }
    return next(iter(last.values())) if len(last) == 1 else last


def _check(answer: Any, record: RunRecord, kit: Kit) -> None:
    if kit.goal.output_schema is not None:
        from goalgraph.agent.schemas import schema_violations

        if faults := schema_violations(answer, kit.goal.output_schema):
            raise WorkError(f"the answer does not fit output_schema: {'; '.join(faults)}")
    # A template passes on what a sub-agent wrote, an invented citation included.
    advisers = kit.advisers if kit.models.has("synthesizer") else ()
    if faults := [fault for adviser in advisers for fault in adviser.answer_faults(record, answer)]:
        raise WorkError(f"the answer falls short: {'; '.join(faults)}")
