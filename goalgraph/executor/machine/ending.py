"""How a run stops, and with what verdict."""

from __future__ import annotations

from itertools import islice

from goalgraph.events import AnswerWritten, RunStatus, StepCancelled, StepSuspended, StopRequested
from goalgraph.executor.machine import undoing
from goalgraph.executor.machine.commands import CancelOwnWork, Finish
from goalgraph.executor.machine.flow import abort, cancel_executing
from goalgraph.executor.machine.state import ERROR_LENGTH, Slot, State
from goalgraph.record.effects import SHORTFALLS
from goalgraph.wording import some_of

_NAMED = 3


def on_stop(state: State, event: StopRequested) -> None:
    """Begin to stop the run.

    A spent budget (`partial`) lets running steps finish. A fatal fault (`failed`) lets only their side
    effects finish.
    """
    insists = event.status in ("timed_out", "interrupted", "cancelled")
    if state.stopping is None or (insists and state.stopping[0] in ("partial", "failed", "waiting")):
        state.commands.append(event)
        state.stopping = (event.status, event.reason)
    if state.work is not None:
        state.work = None
        state.commands.append(CancelOwnWork())
    if event.status != "partial":
        for step_id in state.executing:
            cancel_executing(state, state.slots[step_id], "cancelled", event.reason, gently=not insists)


def finish_stopped(state: State) -> None:
    """Finish a run that was asked to stop, now that no step executes."""
    assert state.stopping is not None
    status, reason = state.stopping
    ends_waits = status == "cancelled" or _is_undone(state, status)
    asked_below: dict[str, list[str]] = {}
    for question, waiters in state.waiters.items():
        for step_id in filter(None, waiters):
            for parent in state.ancestors(state.slots[step_id]):
                asked_below.setdefault(parent.id, []).append(question)
    for slot in state.plan():
        if slot.status == "running" and status == "waiting":
            # If none of its children asked a question, they wait for a lock that a waiting step holds.
            questions = asked_below.get(slot.id) or list(islice(state.waiters, 1))
            state.commands.append(StepSuspended(step=slot.id, attempt=slot.attempt, questions=questions))
        elif slot.status == "running" or (slot.status == "waiting" and ends_waits):
            state.commands.append(StepCancelled(step=slot.id, attempt=slot.attempt, reason=reason))
    _finish(state, _partial_or_failed(state) if status == "partial" else status, reason)


def on_answer(state: State, event: AnswerWritten) -> None:
    if state.work == "answer" and not state.stopping:
        state.work = None
        state.commands.append(event)
        if not state.information:
            finish_settled(state, event)


def has_something_to_say(state: State) -> bool:
    return state.more or _partial_or_failed(state) == "partial" or not _shortfalls(state)


def finish_settled(state: State, answer: AnswerWritten | None = None) -> None:
    """Finish a run in which every step has ended."""
    short, answer_error = _shortfalls(state), answer.error if answer else None
    if not short and answer_error is None:
        whole = all(slot.status == "done" for slot in state.plan())
        _finish(state, "succeeded", "all steps are done" if whole else "all steps that were needed are done")
        return
    failed = [slot for slot in short if slot.status == "failed"]
    reasons = []
    if failed:
        error = failed[0].error + "…" * (len(failed[0].error) == ERROR_LENGTH)
        reasons.append(
            f"{_listed([slot.id for slot in failed])} failed ({'the first: ' * (len(failed) > 1)}{error})"
        )
    if len(short) > len(failed):
        reasons.append(f"{_listed([slot.id for slot in short if slot.status != 'failed'])} could not run")
    if short and state.no_repair and not (answer_error and state.no_repair.endswith(answer_error)):
        reasons.append(state.no_repair)
    if answer_error is not None:
        reasons.insert(0 if answer and answer.unmet else len(reasons), answer_error)
    needed_no_step = not state.slots and answer and answer.answer is not None and not answer.unmet
    _finish(state, "partial" if needed_no_step else _partial_or_failed(state), "; ".join(reasons))


def abort_unread(state: State) -> None:
    """Cancel the steps that nothing reads, once they are all that the answer would wait for."""
    unread = [slot for step_id in state.unread if (slot := state.slots[step_id]).phase != "ended"]
    if state.open == len(unread) + sum(slot.open_children for slot in unread):
        state.unread = []
        for slot in unread:
            abort(state, slot, "nothing reads its output, so the answer did not wait for it")


def _shortfalls(state: State) -> list[Slot]:
    """The needed steps that are not done. Children don't count, since their parent's status covers them."""
    return [
        slot
        for slot in state.slots.values()
        if slot.status != "done" and slot.in_plan and slot.parent is None and not _is_excused(slot)
    ]


def _is_excused(slot: Slot) -> bool:
    if slot.status == "skipped" and slot.cause is None:
        return True
    return slot.lost or (slot.status == "failed" and slot.rule.optional)


def _partial_or_failed(state: State) -> RunStatus:
    return "partial" if any(slot.status == "done" for slot in state.slots.values()) else "failed"


def _listed(ids: list[str]) -> str:
    return f"step{'s' * (len(ids) > 1)} {some_of([*map(repr, ids)], _NAMED)}"


def _is_undone(state: State, status: RunStatus) -> bool:
    return state.settings.atomic and status in SHORTFALLS


def _finish(state: State, status: RunStatus, reason: str) -> None:
    if _is_undone(state, status):
        undoing.begin(state, status, reason)
    else:
        state.finished = True
        state.commands.append(Finish(status, reason))
