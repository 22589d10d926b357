"""The run's answer: its template filled in, else a model's writing, else the last outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.errors import WorkError
from goalgraph.executor.inputs import lookup_for
from goalgraph.plan.references import fill
from goalgraph.tools.call.hooks import refusal
from goalgraph.wording import some_of

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.record.scope import Scope
    from goalgraph.record.types import RunRecord


async def write_answer(scope: Scope, kit: Kit) -> ev.AnswerWritten | ev.PlanPatched:
    """The answer, or more steps if its check finds a gap. Raises Suspended while those are reviewed."""
    written = await _answer(scope, kit)
    record, reflect = scope.record, kit.goal.reflect
    checks = sum(revision.patch.cause == "check" for revision in record.revisions)
    if (
        reflect.answer
        and checks < reflect.rounds
        and written.answer is not None
        and kit.models.has("replanner")
    ):
        from goalgraph.executor.synthesizer import state_key
        from goalgraph.replanner.replanning import check_answer

        return await check_answer(scope, kit, f"check{state_key(scope)}", written.answer) or written
    return written


async def _answer(scope: Scope, kit: Kit) -> ev.AnswerWritten:
    record = scope.record
    has_template = record.answer_template is not None and not _template_is_stale(record)
    can_write = _synthesizer_can_write(record, kit)
    if has_template or not can_write:
        try:
            answer = _from_template(record, kit) if has_template else _last_outputs(record)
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
    if not kit.models.has("synthesizer") or not any(step.status == "done" for step in record.plan_steps()):
        return False
    # A small model does not say what is missing: it makes something up.
    gaps = (step.falls_short for step in record.plan_steps() if step.node.parent is None)
    return not (kit.models.traits("synthesizer").small and any(gaps))


def _template_is_stale(record: RunRecord) -> bool:
    """Whether the last check has added steps that the template knows nothing of."""
    for revision in reversed(record.revisions):
        if revision.patch.answer is not None:
            return False
        if revision.patch.cause == "check":
            return True
    return False


def _from_template(record: RunRecord, kit: Kit) -> Any:
    missing = [step_id for step_id in record.answer_needs if record.steps[step_id].falls_short]
    if missing:
        raise WorkError(
            f"the answer template needs {some_of([*map(repr, missing)], 10)}, which did not finish"
        )
    try:
        return fill(record.answer_template, lookup_for(record, kit.goal.context))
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
