"""Undoing, the last phase of an atomic run that has fallen short. No step runs in it, and no clock."""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.executor.machine import clocks, people
from goalgraph.executor.machine.commands import AwaitPeople, CancelOwnWork, Finish, RunOwnWork
from goalgraph.executor.machine.state import State
from goalgraph.record.effects import undone_step
from goalgraph.record.types import RunRecord

_PLAN_IS_OVER = "the run is being undone"


def begin(state: State, status: ev.RunStatus, reason: str) -> None:
    """Undo the run's effects, and only then finish with this status."""
    state.commands += (_voided(question) for question in state.questions)
    state.questions.clear()
    state.commands.append(ev.UndoStarted(status=status, reason=reason))
    clocks.pause_total_clock(state)
    state.clocks.clear()
    state.stopping = None
    _start_work(state, status, reason)


def restore(state: State, record: RunRecord) -> None:
    """Go on with the undoing. It may have been asked for by hand, while steps and questions were open."""
    assert record.undoing is not None
    for asked in record.unanswered():
        if undone_step(asked.step, asked.call) is None:
            state.commands.append(_voided(asked.question))
        else:
            people.open_question(state, asked)
    state.commands += (
        ev.StepCancelled(step=step.id, attempt=step.attempt, reason=_PLAN_IS_OVER)
        for step in record.steps.values()
        if step.status in ("running", "waiting")
    )
    _start_work(state, record.undoing.status, record.undoing.reason)


def _voided(question: str) -> ev.Answered:
    return ev.Answered(question=question, decision="void", reason=_PLAN_IS_OVER)


def _start_work(state: State, status: ev.RunStatus, reason: str) -> None:
    state.waiters.clear()
    state.undoing, state.work, state.work_suspended = (status, reason), "undo", False
    state.commands.append(RunOwnWork("undo"))


def advance(state: State) -> None:
    if state.work_suspended:
        state.commands.append(AwaitPeople())


def on_finished(state: State, event: ev.UndoFinished) -> None:
    assert state.undoing is not None
    state.commands.append(event)
    _finish(state, *state.undoing)


def on_stop(state: State, event: ev.StopRequested) -> None:
    """A cancel or a timeout does not cut the undoing short: the run is ending already."""
    assert state.undoing is not None
    if event.status not in ("waiting", "cancelled", "timed_out"):
        state.commands += (event, CancelOwnWork())
        _finish(state, "interrupted", event.reason)
    elif state.work_suspended:
        _finish(state, *state.undoing)


def _finish(state: State, status: ev.RunStatus, reason: str) -> None:
    state.finished, state.work = True, None
    state.commands.append(Finish(status, reason))
