"""The machine's one entry point. No clock, I/O, randomness or `await` lies behind it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from goalgraph import events as ev
from goalgraph.executor.machine import clocks, ending, locks, patches, people, undoing
from goalgraph.executor.machine.commands import AwaitPeople, Command, Input, RunOwnWork, Tick, WaitedForWorker
from goalgraph.executor.machine.dispatch import leave, make_ready, start_ready_steps, take_up
from goalgraph.executor.machine.failures import judge, start_replan
from goalgraph.executor.machine.flow import cancel_executing, end, let_go
from goalgraph.executor.machine.state import ERROR_LENGTH, Slot, State


def apply(state: State, event: Input) -> list[Command]:
    """Apply an input and return the commands. They include an accepted event; a stale one is ignored."""
    if not state.finished:
        if event.at > state.now:
            state.now = event.at
        handlers = _HANDLERS if state.undoing is None else _WHILE_UNDOING
        if handler := handlers.get(type(event)):
            handler(state, event)
        if not state.finished:
            _advance(state)
    commands, state.commands = state.commands, []
    return commands


def _advance(state: State) -> None:
    if state.undoing is not None:
        undoing.advance(state)
        return
    if state.stopping is not None:
        if not state.executing:
            ending.finish_stopped(state)
        return
    if state.work is None and (state.failures or state.information) and state.planned:
        start_replan(state)
    if state.unread and state.open and state.work is None:
        ending.abort_unread(state)
    start_ready_steps(state)
    if not state.executing and (state.work is None or state.work_suspended):
        _on_idle(state)
    elif state.running_since is None:
        clocks.run_total_clock(state)


def _on_idle(state: State) -> None:
    if state.waiters:
        clocks.pause_total_clock(state)
        state.commands.append(AwaitPeople())
        return
    clocks.run_total_clock(state)
    if state.open:
        if not locks.break_deadlock(state):
            stuck = {slot.id: slot.phase for slot in state.plan() if slot.phase != "ended"}
            raise AssertionError(f"the scheduler is stuck with these steps open: {stuck}")
        start_ready_steps(state)
    elif ending.has_something_to_say(state):
        state.work = "answer"
        state.commands += (ev.AnswerStarted(), RunOwnWork("answer"))
    else:
        ending.finish_settled(state)


def _reporting(state: State, event: ev.StepEvent) -> Slot | None:
    """Mark the event's step as no longer executing, and return it. Returns None for a stale event."""
    slot = state.slots.get(event.step)
    if slot is None or slot.phase != "executing" or slot.attempt != event.attempt:
        return None
    leave(state, slot)
    return slot


def _on_done(state: State, event: ev.StepDone | ev.StepSkipped) -> None:
    if slot := _reporting(state, event):
        slot.status, slot.fate = "done" if type(event) is ev.StepDone else "skipped", None
        state.commands.append(event)
        end(state, slot)


def _on_failed(state: State, event: ev.StepFailed) -> None:
    if slot := _reporting(state, event):
        _fail(state, slot, event)


def _fail(state: State, slot: Slot, event: ev.StepFailed) -> None:
    slot.status, slot.phase, slot.fate = "failed", "failing", None
    slot.error = event.error[:ERROR_LENGTH]
    state.commands.append(event)
    let_go(state, slot)
    judge(state, slot)


def _on_suspended(state: State, event: ev.StepSuspended) -> None:
    slot = _reporting(state, event)
    if slot is None:
        return
    if slot.fate is not None and not (state.stopping and event.questions):
        _meet_fate(state, slot, "")
        return
    slot.phase, slot.status, slot.fate = "suspended", "waiting" if event.questions else "running", None
    state.commands.append(event)
    if event.questions:
        if not slot.open_children:
            locks.release(state, slot, (locks.LANE,))
        people.wait_for(state, slot.id, event.questions)
    elif not slot.open_children and state.planned:  # otherwise it waits for its children or the plan
        make_ready(state, slot, last=event.goes_last)


def _on_cancelled(state: State, event: ev.StepCancelled) -> None:
    if slot := _reporting(state, event):
        _meet_fate(state, slot, event.reason)


def _meet_fate(state: State, slot: Slot, reason: str) -> None:
    status, reason = slot.fate or ("cancelled" if state.stopping else "failed", reason)
    if status == "failed":
        _fail(state, slot, ev.StepFailed(step=slot.id, attempt=slot.attempt, error=reason))
        return
    slot.status, slot.fate = "cancelled", None
    state.commands.append(ev.StepCancelled(step=slot.id, attempt=slot.attempt, reason=reason))
    if state.stopping:
        slot.phase = "suspended"  # a resume continues it, so its dependents stay pending
    elif slot.lost:
        end(state, slot)
    else:
        take_up(state, slot)


def _on_tick(state: State, tick: Tick) -> None:
    deadline = clocks.total_deadline(state)
    overdue = clocks.take_overdue(state)
    if deadline is not None and deadline <= state.now:
        reason = f"total_timeout of {state.settings.total_timeout:g} s was reached"
        ending.on_stop(state, ev.StopRequested(status="timed_out", reason=reason))
        return
    for slot in overdue:
        error = f"timed out: its step_timeout of {clocks.limit_of(state, slot):g} s was reached"
        if slot.phase == "executing":
            cancel_executing(state, slot, "failed", error, gently=False)
        elif slot.phase not in ("ended", "failing") and slot.begun:
            _fail(state, slot, ev.StepFailed(step=slot.id, attempt=slot.attempt, error=error))


def _on_asked(state: State, event: ev.Asked) -> None:
    slot = state.slots.get(event.step or "")
    if event.step is None or (slot and slot.phase == "executing" and slot.attempt == event.attempt):
        people.open_question(state, event)
        state.commands.append(event)


def _on_own_work_suspended(state: State, event: ev.PlanningSuspended) -> None:
    if state.work is not None:
        state.work_suspended = True
        state.commands.append(event)
        people.wait_for(state, None, event.questions)


def _on_informed(state: State, event: ev.Informed) -> None:
    state.information.append(event.text)
    state.commands.append(event)


_HANDLERS: dict[type, Callable[[State, Any], None]] = {
    ev.StepDone: _on_done,
    ev.StepSkipped: _on_done,
    ev.StepFailed: _on_failed,
    ev.StepSuspended: _on_suspended,
    ev.StepCancelled: _on_cancelled,
    ev.PlanPatched: patches.on_patch,
    ev.ReplanAbandoned: patches.on_abandoned,
    ev.PlanningSuspended: _on_own_work_suspended,
    ev.AnswerWritten: ending.on_answer,
    ev.StopRequested: ending.on_stop,
    ev.Asked: _on_asked,
    ev.Answered: people.close_question,
    ev.Informed: _on_informed,
    Tick: _on_tick,
    WaitedForWorker: clocks.discount_wait,
}
_WHILE_UNDOING: dict[type, Callable[[State, Any], None]] = {
    ev.UndoFinished: undoing.on_finished,
    ev.PlanningSuspended: _on_own_work_suspended,
    ev.StopRequested: undoing.on_stop,
    ev.Asked: _on_asked,
    ev.Answered: people.close_question,
}
INPUTS = frozenset(_HANDLERS | _WHILE_UNDOING)  # every other event is only recorded
