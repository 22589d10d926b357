"""Events in, record out. The live run and every reader of the journal use this one fold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from goalgraph import events as ev
from goalgraph.plan.gc import gc_paused
from goalgraph.plan.references import as_text
from goalgraph.record.effects import effects_of, undo_report
from goalgraph.record.files import FILES_TOPIC
from goalgraph.record.remarks import REMARK_TOPIC
from goalgraph.record.types import (
    Attempt,
    ModelCall,
    Replan,
    Revision,
    RunRecord,
    StepRecord,
    ToolCall,
    Undoing,
    Usage,
)

_STOPS_NAMED = 5


@gc_paused()
def fold(events: Iterable[ev.Event]) -> RunRecord:
    record = RunRecord()
    for event in events:
        fold_event(record, event)
    return record


def fold_event(record: RunRecord, event: ev.Event) -> None:
    record.events.append(event)
    if event.at > record.seconds:
        record.seconds = event.at
    handler = _HANDLERS.get(type(event))
    if handler is not None:
        handler(record, event)


def _run_started(record: RunRecord, event: ev.RunStarted) -> None:
    record.started, record.goal = event, event.goal


def _run_resumed(record: RunRecord, event: ev.RunResumed) -> None:
    # A crash leaves spans open; the last thing heard before the resume is the best end known.
    last_heard = record.events[-2].at
    for step in record.steps.values():
        if step.status == "running":
            _end_span(step, last_heard)
    record.goal, record.status, record.stop_reason, record.answer = event.goal, "running", "", None


def _run_finished(record: RunRecord, event: ev.RunFinished) -> None:
    record.status, record.stop_reason = event.status, event.reason
    if record.undoing is not None:
        _report_undoing(record, record.undoing)
    elif event.status == "succeeded":
        stops = (record.steps[note.step] for note in record.notes if note.topic == "stop" and note.step)
        reasons = {step.id: step.stop_reason for step in stops if step.in_plan and not step.node.parent}
        named = [f"{step_id}: {reason}" for step_id, reason in reasons.items() if reason]
        record.stop_reason = "; ".join([event.reason, *named[:_STOPS_NAMED]])


def _undo_started(record: RunRecord, event: ev.UndoStarted) -> None:
    if record.undoing is not None:
        record.undoing.number, record.undoing.finished = record.undoing.number + 1, False
    elif effects_of(record):  # a run that has changed nothing can still go on
        answer = _answer_before_resume(record) if event.by_hand else record.answer
        record.undoing = Undoing(event.status, event.reason, answer, event.by_hand)


def _answer_before_resume(record: RunRecord) -> Any:
    resumes = 0
    for event in reversed(record.events):
        resumes += type(event) is ev.RunResumed
        if type(event) is ev.AnswerWritten and resumes < 2:
            return event.answer
    return None


def _undo_finished(record: RunRecord, event: ev.UndoFinished) -> None:
    if record.undoing is not None:
        record.undoing.finished = True


def _report_undoing(record: RunRecord, undoing: Undoing) -> None:
    """The earlier answer may speak of effects that are gone. One with a schema has no room to say so."""
    undoing.finished &= record.status != "interrupted"
    report = undo_report(record)
    record.stop_reason = f"{record.stop_reason.rstrip('.')}. {report}"
    if record.goal.get("output_schema") is not None:
        record.answer = undoing.answer
    elif undoing.answer is None:
        record.answer = report
    else:
        record.answer = f"{report}\n\nBefore that, the answer was: {as_text(undoing.answer)}"


def _noted(record: RunRecord, event: ev.Noted) -> None:
    record.notes.append(event)
    if event.topic == "stop" and event.step is not None:
        record.steps[event.step].stop_reason = event.text
    elif event.topic == REMARK_TOPIC and event.step is not None:
        record.remarks.setdefault(event.step, []).append(event)
    elif event.topic == FILES_TOPIC:
        record.files.add(event.step, event.data)


def _answer_written(record: RunRecord, event: ev.AnswerWritten) -> None:
    record.answer = event.answer


def _plan_patched(record: RunRecord, event: ev.PlanPatched) -> None:
    if event.cause in ("round", "check"):
        _keep_effects(record, [step.id for step in record.plan_steps() if step.status == "failed"])
    replaced: dict[str, ev.Node] = {}
    for node in event.nodes:
        step = record.steps.get(node.id)
        if step is None:
            record.steps[node.id] = StepRecord(node)
            continue
        if step.in_plan:
            replaced[node.id] = step.node
        record.steps[node.id] = StepRecord(node, attempts=step.attempts)
    for step_id in event.drop:
        replaced[step_id] = record.steps[step_id].node
        record.steps[step_id].in_plan = False
    for step_id, output in event.reused.items():
        step = record.steps[step_id]
        step.status, step.output, step.reused = "done", output, True

    if event.cause == "children":
        attempt = record.attempt(event.step, event.attempt)
        if attempt.batches is None:
            attempt.batches = {}
        attempt.batches[event.key] = event
    elif event.cause != "stream":
        if event.answer is not None or event.cause == "round":  # an earlier round's template is out of date
            record.answer_template, record.answer_needs = event.answer, event.answer_needs
        if event.cause in ("plan", "round"):
            record.more, record.unmet = event.more, event.unmet
        else:  # a repair does not take back what the planner has said
            record.more, record.unmet = record.more or event.more, event.unmet or record.unmet
        _add_revision(record, event, replaced)


def _add_revision(record: RunRecord, event: ev.PlanPatched, replaced: dict[str, ev.Node]) -> None:
    nodes = {step.node.id: step.node for step in record.plan_steps()}
    replan = record.replans[-1] if event.cause == "replan" else None
    if replan:
        replan.ended = event
    if event.cause == "plan":  # steps that were streamed ahead belong to the first plan
        named, replaced = nodes, {}
    else:
        named = {node.id: node for node in event.nodes}
    record.revisions.append(
        Revision(
            number=len(record.revisions) + 1,
            patch=event,
            replan=replan,
            added=[step_id for step_id in named if step_id not in replaced],
            changed=[step_id for step_id in named if step_id in replaced],
            removed=[step_id for step_id in replaced if step_id not in named],
            kept=[step_id for step_id, node in nodes.items() if step_id not in named and not node.parent],
            nodes=nodes,
            replaced=replaced,
            answer=record.answer_template,
        )
    )


def _replan_started(record: RunRecord, event: ev.ReplanStarted) -> None:
    errors = {step_id: record.steps[step_id].error or "" for step_id in event.failures}
    statuses = {step.id: step.status for step in record.plan_steps()}
    record.replans.append(Replan(event, errors, statuses))
    _keep_effects(record, event.failures)


def _keep_effects(record: RunRecord, failures: Iterable[str]) -> None:
    """A model is about to write steps in place of these, which must not repeat their effects unasked."""
    for step_id in failures:
        for call in effects_of_failure(record, step_id):
            record.effects_of_failures.setdefault(call.called.tool, []).append(call.called)


def effects_of_failure(record: RunRecord, step_id: str) -> list[ToolCall]:
    """The calls that took effect in a failed step with `code` or `expect`, and in the steps within it."""
    step = record.steps[step_id]
    if "code" not in step.node.spec and "expect" not in step.node.spec:
        return []
    calls: list[ToolCall] = []
    steps = [step]
    for each in steps:
        if attempt := each.attempts.get(each.attempt):
            calls += attempt.tool_calls.values()
            steps += (
                record.steps[node.id] for batch in (attempt.batches or {}).values() for node in batch.nodes
            )
    return [c for c in calls if not c.called.idempotent and c.returned and c.returned.outcome == "ok"]


def _replan_ended(record: RunRecord, event: ev.Event) -> None:
    record.replans[-1].ended = event
    if isinstance(event, ev.ReplanAbandoned) and event.unmet:
        record.unmet = event.unmet


def _step_started(record: RunRecord, event: ev.StepStarted) -> None:
    step = record.steps[event.step]
    if step.attempt != event.attempt:
        step.attempt, step.started = event.attempt, event.at
        step.attempts[event.attempt] = Attempt(event.attempt, "running", None, step.node, [(event.at, None)])
    else:
        attempt = step.attempts[event.attempt]
        attempt.status, attempt.error = "running", None
        attempt.spans.append((event.at, None))
    step.status, step.winner = "running", event.winner
    step.finished = step.error = step.skip_reason = None


def _end_span(step: StepRecord, at: float) -> None:
    if step.attempt:
        spans = step.attempts[step.attempt].spans
        if spans[-1][1] is None:
            spans[-1] = (spans[-1][0], at)


def _leave_slot(record: RunRecord, event: ev.StepEvent, status: ev.StepStatus) -> StepRecord:
    step = record.steps[event.step]
    step.status = status
    if step.attempt:
        _end_span(step, event.at)
        step.attempts[step.attempt].status = status
        if status not in ("running", "waiting", "pending"):
            step.finished = event.at
    return step


def _step_suspended(record: RunRecord, event: ev.StepSuspended) -> None:
    step = _leave_slot(record, event, "waiting" if event.questions else "running")
    step.skip_reason = step.finished = None  # a cancelled parent goes on without being started


def _step_done(record: RunRecord, event: ev.StepDone) -> None:
    _leave_slot(record, event, "done").output = event.output


def _step_failed(record: RunRecord, event: ev.StepFailed) -> None:
    step = _leave_slot(record, event, "failed")
    step.error = step.attempts[event.attempt].error = event.error


def _step_skipped(record: RunRecord, event: ev.StepSkipped) -> None:
    step = _leave_slot(record, event, "skipped")
    step.skip_reason, step.skip_cause = event.reason, event.cause
    step.started = step.finished = None  # testing its `when` is not running it


def _step_cancelled(record: RunRecord, event: ev.StepCancelled) -> None:
    _leave_slot(record, event, "cancelled").skip_reason = event.reason


def _step_reopened(record: RunRecord, event: ev.StepReopened) -> None:
    step = _leave_slot(record, event, "pending")
    step.skip_reason = step.skip_cause = step.finished = None


def _model_called(record: RunRecord, event: ev.ModelCalled) -> None:
    record.attempt(event.step, event.attempt).model_calls[event.key] = ModelCall(event)


def _model_replied(record: RunRecord, event: ev.ModelReplied) -> None:
    call = record.attempt(event.step, event.attempt).model_calls[event.key]
    call.replied = event
    record.usage.add(event)
    record.usage_by_role.setdefault(call.called.role, Usage()).add(event)


def _model_failed(record: RunRecord, event: ev.ModelFailed) -> None:
    record.attempt(event.step, event.attempt).model_calls[event.key].failed = event


def _tool_called(record: RunRecord, event: ev.ToolCalled) -> None:
    calls = record.attempt(event.step, event.attempt).tool_calls
    before = calls.get(event.call)
    calls[event.call] = call = ToolCall(event, None, before.tries + 1 if before else 1)
    if not event.idempotent:
        record.unsettled[event.step, event.attempt, event.call] = call


def _tool_progressed(record: RunRecord, event: ev.ToolProgressed) -> None:
    call = record.attempt(event.step, event.attempt).tool_calls[event.call]
    if call.progress is None:
        call.progress = []
    call.progress.append(event)


def _tool_returned(record: RunRecord, event: ev.ToolReturned) -> None:
    record.attempt(event.step, event.attempt).tool_calls[event.call].returned = event
    if record.unsettled and not event.unknown:
        record.unsettled.pop((event.step, event.attempt, event.call), None)


def _waited(record: RunRecord, event: ev.Waited) -> None:
    record.attempt(event.step, event.attempt).waits += (event,)


def _state_written(record: RunRecord, event: ev.StateWritten) -> None:
    record.state[event.key] = event.value


def _answered(record: RunRecord, event: ev.Answered) -> None:
    record.questions[event.question].answered = event


_HANDLERS: dict[type[ev.Event], Callable[[RunRecord, Any], None]] = {
    ev.RunStarted: _run_started,
    ev.RunResumed: _run_resumed,
    ev.RunFinished: _run_finished,
    ev.AnswerWritten: _answer_written,
    ev.UndoStarted: _undo_started,
    ev.UndoFinished: _undo_finished,
    ev.BackupKept: lambda record, event: record.backups.setdefault(event.target, []).append(event),
    ev.Noted: _noted,
    ev.PlanRefused: lambda record, event: record.refusals.append(event),
    ev.PlanPatched: _plan_patched,
    ev.ReplanStarted: _replan_started,
    ev.ReplanClashed: _replan_ended,
    ev.ReplanAbandoned: _replan_ended,
    ev.StepStarted: _step_started,
    ev.StepSuspended: _step_suspended,
    ev.StepDone: _step_done,
    ev.StepFailed: _step_failed,
    ev.StepSkipped: _step_skipped,
    ev.StepCancelled: _step_cancelled,
    ev.StepReopened: _step_reopened,
    ev.ModelCalled: _model_called,
    ev.ModelReplied: _model_replied,
    ev.ModelFailed: _model_failed,
    ev.ToolCalled: _tool_called,
    ev.ToolProgressed: _tool_progressed,
    ev.ToolReturned: _tool_returned,
    ev.Waited: _waited,
    ev.StateWritten: _state_written,
    ev.Asked: RunRecord.add_question,
    ev.Answered: _answered,
}
