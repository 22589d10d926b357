"""The activities that write to the shared log for the workflow: a launch's opening, decisions and end."""

from __future__ import annotations

from contextlib import suppress

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.executor.machine.commands import RunOwnWork
from goalgraph.executor.machine.restore import restore
from goalgraph.executor.preparation import settings_of
from goalgraph.journal.shared_log import END
from goalgraph.plan.goal import Goal
from goalgraph.record import Recorder, Scope, decode_event, encode_event, fold, fold_event
from goalgraph.record.summary import waiting_reason
from goalgraph.runs.backend import LaunchRequest, opening_events
from goalgraph.runs.rerun import Rerun
from goalgraph.runs.resources import RunKit, masker_for
from goalgraph.runs.resume import Resume
from goalgraph.runs.start import Start
from goalgraph.temporal.shared import control, manifests
from goalgraph.temporal.shared import messages as msg
from goalgraph.temporal.worker.session import Session
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import refusal


async def open_run(session: Session) -> msg.Snapshot | None:
    """Begin the launch. Returns None if the goal is refused or its client gave up."""
    shared_log = session.shared_log
    if not shared_log.position:
        try:
            kit = await session.kit()
            if reason := await refusal(session.context.resources.hooks.on_goal, kit.goal):
                raise InputError(f"the goal was refused: {reason}")
            lines = await in_thread(_opening_lines, session, kit)
        except InputError as error:
            lines = _refusal_lines(error.message, error.faults)
        except Exception as error:  # a retry would leave the client waiting without an explanation
            lines = _refusal_lines(f"a worker could not begin the run: {type(error).__name__}: {error}", [])
        await shared_log.write(lambda: [] if shared_log.position else lines)
    return shared_log.snapshot


def _refusal_lines(message: str, faults: list[str]) -> list[bytes]:
    return [control.encode_line(control.Refused(message, faults)), END]


def _opening_lines(session: Session, kit: RunKit) -> list[bytes]:
    manifest, masker, now = session.manifest, masker_for(kit), session.recorder.now()
    events = opening_events(_request(session, kit.goal), kit, masker)
    first = events[0]
    assert isinstance(first, ev.RunStarted | ev.RunResumed)
    # The record keeps the goal as the client sent it, since a resume applies the workers' policy again.
    goal = {key: value for key, value in manifest.goal.items() if key != "plan" or key in first.goal}
    first.goal = masker.mask_goal(goal) | {key: first.goal[key] for key in first.goal.keys() & {"limits"}}
    if isinstance(first, ev.RunStarted):
        first.run_id, first.created, first.backend = manifest.run_id, manifest.created, manifest.backend
        first.workspace, first.source = manifest.workspace, manifest.source
    for event in events:
        event.at = now
    lines = masker.mask_lines(list(map(encode_event, events)))

    # The machine's state enters Temporal's history, so it is read off events without their secrets.
    record = manifests.attached_record(session.segments, "past", decode_event)
    for line in lines:
        fold_event(record, decode_event(line))
    state = restore(record, settings_of(kit), now)
    commands, state.commands = state.commands, []
    for command in commands:
        if isinstance(command, ev.Event):
            command.at = now
            lines.append(encode_event(command))
    own_work = [command.kind for command in commands if isinstance(command, RunOwnWork)]
    snapshot = msg.Snapshot(state, own_work, manifest.created, session.context.takeover)
    return [control.encode_line(control.Began(snapshot)), *lines]


def _request(session: Session, goal: Goal) -> LaunchRequest:
    """The client's request, rebuilt from the manifest with the goal as this worker runs it."""
    manifest = session.manifest
    if past := session.attached_record("past"):
        return Resume(goal=goal, record=past, events=manifest.events, force=manifest.force)
    if (original := session.attached_record("rerun")) and original.started:
        before = Goal.read(original.goal).located(goal.workspace)
        with suppress(InputError):  # that goal is only compared, never run
            before = session.context.policy.confine(before)
        steps, repeat = manifest.from_steps, manifest.repeat
        return Rerun(goal=goal, original=original, original_goal=before, from_steps=steps, repeat=repeat)
    return Start(goal=goal, follows=session.attached_record("earlier"))


async def record_batch(session: Session, batch: msg.Batch) -> msg.Receipt:
    """Write the batch exactly once, however often Temporal retries."""
    shared_log = session.shared_log
    async with session.batch_lock:
        await shared_log.commit()  # other workers may have written the inputs that the batch accepts
        await shared_log.write(
            lambda: _batch_lines(session, batch) if shared_log.batch < batch.number else [], last=True
        )
        if batch.finish and not shared_log.ended:
            lines = await _last_lines(session, batch.finish)
            await shared_log.write(lambda: lines, last=True)
    cancelled = (decision.job_id for decision in batch.decisions if isinstance(decision, msg.Cancel))
    unclaimed = [n for n in cancelled if (job := shared_log.job_state(n)).since is None and not job.outcome]
    return msg.Receipt(shared_log.pending_inputs(), unclaimed, shared_log.ended)


def _batch_lines(session: Session, batch: msg.Batch) -> list[bytes]:
    shared_log, lines = session.shared_log, []
    for decision in batch.decisions:
        match decision:
            case msg.Record(event):
                lines.append(_line_with_reason(session, event))
            case msg.Accept(at, job_id, index):
                full = decode_event(
                    shared_log.unapplied[index][0] if job_id is None else shared_log.job_state(job_id).outcome
                )
                full.at = at
                lines.append(encode_event(full))
            case msg.Cancel(job_id, gently):
                lines.append(control.encode_line(control.Cancelled(job_id, gently)))
            case msg.Close(job_id):
                lines.append(control.encode_line(control.Closed(job_id)))
    return [*lines, control.encode_line(control.Decided(batch.number, batch.applied))]


def _line_with_reason(session: Session, event: ev.Event) -> bytes:
    """The event's line, with the reason for a wait filled in. The workflow lacks the questions' text."""
    if isinstance(event, ev.StopRequested | ev.RunFinished) and event.status == "waiting":
        record = session.recorder.record
        event.reason = waiting_reason(record) if record.unanswered() else "waiting for a person"
        return session.mask_without_kit(encode_event(event))
    return encode_event(event)


async def _last_lines(session: Session, finished: ev.RunFinished) -> list[bytes]:
    lines = [_line_with_reason(session, finished)]
    if session.context.policy.operator.memory:
        with suppress(GoalgraphError):
            kit, known = await session.kit(), session.recorder.record.events
            aside = Recorder(fold([*known, finished]))
            await kit.after_run(Scope(aside))
            lines += [session.recorder.mask(encode_event(e)) for e in aside.record.events[len(known) + 1 :]]
    return [*lines, END]
