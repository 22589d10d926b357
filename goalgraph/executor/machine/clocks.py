"""Step and total timeouts. One timer serves them all, set for the earliest deadline."""

from __future__ import annotations

from collections.abc import Iterator

from goalgraph.executor.machine.commands import SetTimer, WaitedForWorker
from goalgraph.executor.machine.state import Slot, State


def limit_of(state: State, slot: Slot) -> float | None:
    return slot.rule.timeout or state.settings.step_timeout


def _timed(state: State, slot: Slot) -> Iterator[Slot]:
    """The steps whose clocks run while this one executes."""
    yield slot
    yield from (ancestor for ancestor in state.ancestors(slot) if ancestor.rule.timeout)


def start_clock(state: State, slot: Slot) -> None:
    for each in (slot,) if slot.parent is None else _timed(state, slot):
        each.busy += 1
        if each.busy == 1 and (limit := limit_of(state, each)):
            state.clocks[each.id] = state.now
            _wake_by(state, state.now + limit - each.spent)


def stop_clock(state: State, slot: Slot) -> None:
    for each in (slot,) if slot.parent is None else _timed(state, slot):
        if each.busy:  # a rewritten parent never started the clock
            each.busy -= 1
            if not each.busy:
                each.spent += state.now - state.clocks.pop(each.id, state.now)


def discount_wait(state: State, wait: WaitedForWorker) -> None:
    """Take a wait for a worker off the clocks of the step and its parents."""
    slot = state.slots[wait.step]
    for each in (slot, *state.ancestors(slot)):
        if each.busy == 1:  # a parent's clock keeps running while another child may be at work
            each.spent -= wait.seconds


def run_total_clock(state: State) -> None:
    if state.running_since is None:
        state.running_since = state.now
        _wake_by(state, total_deadline(state))


def pause_total_clock(state: State) -> None:
    if state.running_since is not None:
        state.spent += state.now - state.running_since
        state.running_since = None


def total_deadline(state: State) -> float | None:
    if state.running_since is None or state.settings.total_timeout is None:
        return None
    return state.running_since + state.settings.total_timeout - state.spent


def take_overdue(state: State) -> list[Slot]:
    """Return the steps that are out of time, and set the timer for the rest."""
    overdue = []
    deadlines = [deadline] if (deadline := total_deadline(state)) and deadline > state.now else []
    for step_id, since in list(state.clocks.items()):
        slot = state.slots[step_id]
        deadline = since + (limit_of(state, slot) or 0.0) - slot.spent
        if deadline > state.now:
            deadlines.append(deadline)
        else:
            del state.clocks[step_id]
            overdue.append(slot)
    state.timer = None
    _wake_by(state, min(deadlines, default=None))
    return overdue


def _wake_by(state: State, deadline: float | None) -> None:
    if deadline is not None and (state.timer is None or deadline < state.timer):
        state.timer = deadline
        state.commands.append(SetTimer(deadline))
