"""The machine's state from a run's record, for its start and for every resume.

It is read off the statuses, not replayed, so a stored run doesn't depend on the rules that scheduled it.
"""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.executor.machine import graph, locks, people, undoing
from goalgraph.executor.machine.commands import RunOwnWork
from goalgraph.executor.machine.state import ERROR_LENGTH, ReplanRequest, Settings, Slot, State
from goalgraph.record.types import RunRecord, StepRecord


def restore(record: RunRecord, settings: Settings, now: float) -> State:
    """Build the state. The first `apply`, which may be given a Tick, returns its first commands."""
    state = State(settings, now, planned=bool(record.revisions), more=record.more)
    if record.undoing is not None:
        undoing.restore(state, record)
        return state
    state.unread = record.revisions[-1].patch.unread if record.revisions else []
    for step in record.steps.values():
        slot = state.add(step.node)
        if step.attempts or step.status != "pending" or not step.in_plan:
            _restore_step(state, slot, step)
    for asked in record.unanswered():
        people.open_question(state, asked)
    for step_id in record.answer_needs:
        state.slots[step_id].wanted = True
    _restore_replans(state, record)
    for step in record.plan_steps():
        if step.attempt:
            _restore_progress(state, state.slots[step.id], step, record)
        elif state.has_races and state.slots[step.id].rule.races:
            done = [record.steps[need] for need in step.node.needs if record.steps[need].status == "done"]
            state.slots[step.id].winner = min(done, key=lambda need: need.finished or 0).id if done else None
    for asker in dict.fromkeys(state.questions.values()):
        if asker is not None and not (state.slots[asker].begun and _is_unfinished(record.steps[asker])):
            people.void_questions(state, asker, f"step {asker!r} no longer waits for it")
    graph.rebuild(state)
    if not state.planned:
        state.work = "plan"
        state.commands += (ev.PlanningStarted(), RunOwnWork("plan"))
    return state


def _is_unfinished(step: StepRecord) -> bool:
    return step.in_plan and step.status in ("pending", "running", "waiting", "cancelled")


def _restore_step(state: State, slot: Slot, step: StepRecord) -> None:
    slot.attempt, slot.begun = max(step.attempts, default=0), bool(step.attempt)
    slot.in_plan, slot.status, slot.cause, slot.winner = (
        step.in_plan,
        step.status,
        step.skip_cause,
        step.winner,
    )
    if not step.in_plan or step.status in ("done", "skipped", "cancelled"):
        slot.phase = "ended"
    elif step.status == "failed":
        slot.phase, slot.error = "failing", (step.error or "")[:ERROR_LENGTH]
    if not step.in_plan and step.status == "running":
        state.commands.append(ev.StepCancelled(step=step.id, attempt=step.attempt, reason="it left the plan"))


def _restore_progress(state: State, slot: Slot, step: StepRecord, record: RunRecord) -> None:
    """Prepare a step that had begun to run again, with the locks that it held."""
    attempt = step.attempts[step.attempt]
    for batch in (attempt.batches or {}).values():
        for child in batch.answer_needs:
            state.slots[child].wanted = True
    if not _is_unfinished(step):
        return
    if slot.rule.locks and step.status != "cancelled":
        locks.take(state, slot, (locks.LOCK, locks.LOAN))
    if state.replan is not None:
        # Starting a step that the pending replan may name would count as a clash.
        if attempt.spans[0][0] > record.replans[-1].started.at:
            slot.begun_in_replan = state.replan.number
        questions = people.open_questions(state, slot.id)
        if step.status == "waiting" and questions:
            slot.phase = "suspended"
            people.wait_for(state, slot.id, questions)


def _restore_replans(state: State, record: RunRecord) -> None:
    heard = 0
    asked_again = False
    for replan in record.replans:
        started = replan.started
        state.replans_started = started.number
        state.replans_used += bool(started.failures) and not asked_again
        asked_again = isinstance(replan.ended, ev.ReplanClashed)
        if asked_again:
            continue
        heard += len(started.information)
        for step_id in started.failures:
            if (record.steps[step_id].finished or 0.0) <= started.at:
                state.slots[step_id].judged = state.slots[step_id].status == "failed"
        if isinstance(replan.ended, ev.ReplanAbandoned):
            state.no_repair = f"the replanner gave up: {replan.ended.reason}"
        elif replan.ended is None:
            held = dict.fromkeys(started.held)
            state.replan = ReplanRequest(started.number, started.failures, started.information, held)
            state.work = "replan"
            state.commands.append(RunOwnWork("replan"))
    state.information = [event.text for event in record.events if type(event) is ev.Informed][heard:]
