"""Open questions, and the work that is suspended on them."""

from __future__ import annotations

from goalgraph.events import Answered, Asked
from goalgraph.executor.machine.commands import RunOwnWork
from goalgraph.executor.machine.dispatch import take_up
from goalgraph.executor.machine.state import State


def open_question(state: State, asked: Asked) -> None:
    state.questions[asked.question] = asked.step
    if asked.step is not None and asked.question not in state.slots[asked.step].asked:
        state.slots[asked.step].asked += (asked.question,)


def open_questions(state: State, asker: str | None) -> list[str]:
    if asker is None:
        return [question for question, step in state.questions.items() if step is None]
    return [question for question in state.slots[asker].asked if question in state.questions]


def wait_for(state: State, waiter: str | None, questions: list[str]) -> None:
    """Enter the step, or the run's own work, again as soon as one of these is answered."""
    if any(question not in state.questions for question in questions):
        _wake(state, waiter)
    else:
        for question in questions:
            state.waiters.setdefault(question, []).append(waiter)


def close_question(state: State, event: Answered) -> None:
    if event.question in state.questions:
        del state.questions[event.question]
        state.commands.append(event)
        for waiter in state.waiters.pop(event.question, ()):
            _wake(state, waiter)


def void_questions(state: State, asker: str | None, reason: str) -> None:
    for question in open_questions(state, asker):
        close_question(state, Answered(question=question, decision="void", reason=reason))


def _wake(state: State, waiter: str | None) -> None:
    if waiter is not None:
        if state.slots[waiter].phase == "suspended":
            take_up(state, state.slots[waiter])
    elif state.work and state.work_suspended and not state.stopping:
        state.work_suspended = False
        state.commands.append(RunOwnWork(state.work))
