"""Which ready step gets the next slot."""

from __future__ import annotations

from heapq import heappop, heappush

from goalgraph.events import StepStarted, StepSuspended
from goalgraph.executor.machine import clocks, locks
from goalgraph.executor.machine.commands import RunStep
from goalgraph.executor.machine.state import Slot, State

_LAST = 1e300  # in place of a negated priority. The state is stored as JSON, which has no infinity


def make_ready(state: State, slot: Slot, *, last: bool = False) -> None:
    slot.phase = "ready"
    heappush(state.ready, (slot.level, _LAST if last else -slot.priority, slot.arrival, slot.id))


def take_up(state: State, slot: Slot) -> None:
    """Continue a step that has begun. It never runs while it has open children."""
    if not slot.open_children:
        make_ready(state, slot)
        return
    locks.take(state, slot)
    slot.phase = "suspended"
    if slot.status != "running":
        slot.status, slot.recorded = "running", None
        state.commands.append(StepSuspended(step=slot.id, attempt=slot.attempt))


def start_ready_steps(state: State) -> None:
    ready, executing = state.ready, state.executing
    most = 1 if state.settings.schedule == "sequential" else state.settings.max_parallel
    while ready and (most is None or len(executing) < most):
        level = ready[0][0]
        # While the plan is still being written, more of the first level may come.
        if level and (not state.planned or min(state.executing_at_level, default=level) < level):
            return
        entry = heappop(ready)
        slot = state.slots[entry[3]]
        if slot.phase == "ready":
            if state.replan is not None and slot.id in state.replan.held and not slot.begun:
                slot.phase = "held"
            elif (slot.parent is None and not slot.rule.locks) or locks.take_or_park(state, slot, entry):
                _enter(state, slot)
        if slot.woken_by is not None:
            resource, slot.woken_by = slot.woken_by, None
            locks.wake_next(state, resource)


def _enter(state: State, slot: Slot) -> None:
    if not slot.begun:
        slot.begun = True
        slot.attempt += 1
        slot.begun_in_replan = state.replan.number if state.replan else 0
    slot.phase, slot.status = "executing", "running"
    state.executing[slot.id] = None
    if state.settings.schedule == "levels":
        state.executing_at_level[slot.level] = state.executing_at_level.get(slot.level, 0) + 1
    clocks.start_clock(state, slot)
    state.commands += (
        StepStarted(step=slot.id, attempt=slot.attempt, winner=slot.winner),
        RunStep(slot.id, slot.attempt),
    )


def leave(state: State, slot: Slot) -> None:
    """Stop counting the step as executing, and stop its clock."""
    del state.executing[slot.id]
    if state.executing_at_level:
        state.executing_at_level[slot.level] -= 1
        if not state.executing_at_level[slot.level]:
            del state.executing_at_level[slot.level]
    clocks.stop_clock(state, slot)
    if slot.holds:
        locks.release(state, slot, (locks.USE,))
