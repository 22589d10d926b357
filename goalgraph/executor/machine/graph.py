"""Keeping the counters, levels and priorities in line with the plan."""

from __future__ import annotations

from collections.abc import Sequence

from goalgraph.events import StepReopened
from goalgraph.executor.machine.dispatch import make_ready
from goalgraph.executor.machine.failures import judge
from goalgraph.executor.machine.flow import abort, drop_losers, end, review
from goalgraph.executor.machine.state import Slot, State
from goalgraph.plan.analysis import topological


def extend(state: State, added: Sequence[Slot]) -> None:
    """Add steps that no older step depends on. The cost grows only with the number of new steps."""
    _link(state, added)
    _rank(state, added)
    for slot in added:
        _review_unless_all_open(state, slot)


def rebuild(state: State) -> None:
    """Work everything out again from the steps' statuses, after a patch or a resume."""
    plan = state.plan()
    state.ready.clear()
    state.parked.clear()
    state.open = 0
    for slot in plan:
        if slot.phase != "blocked" or slot.dependents or slot.children:
            _reset(state, slot)
    _link(state, plan)
    _rank(state, plan)
    if state.settings.schedule == "levels":
        state.executing_at_level.clear()
        for step_id in state.executing:
            level = state.slots[step_id].level
            state.executing_at_level[level] = state.executing_at_level.get(level, 0) + 1

    awaited = {*state.failures, *(state.replan.failures if state.replan else ())}
    for slot in plan:
        if slot.winner is not None and (slot.begun or slot.status == "done"):
            drop_losers(state, slot)
        if slot.parent is not None and state.slots[slot.parent].phase in ("ended", "failing"):
            abort(state, slot, f"its parent {slot.parent!r} is {state.slots[slot.parent].status}")
    for slot in plan:
        if slot.phase == "blocked":
            _review_unless_all_open(state, slot)
        elif slot.phase == "suspended":
            if slot.status == "running" and not slot.open_children and state.planned:
                make_ready(state, slot)
        elif slot.phase == "failing" and slot.id not in awaited:
            (end if slot.judged else judge)(state, slot)
    for slot in plan:
        if slot.recorded is not None:
            slot.recorded = None
            state.commands.append(StepReopened(step=slot.id, attempt=slot.attempt * slot.begun))


def _review_unless_all_open(state: State, slot: Slot) -> None:
    if slot.begun or not slot.open_needs or slot.open_needs < len(slot.needs):
        review(state, slot)


def _reset(state: State, slot: Slot) -> None:
    slot.dependents, slot.children, slot.open_children, slot.woken_by = [], (), 0, None
    if slot.phase in ("ready", "parked", "held"):
        slot.phase = "blocked"
    if state.is_orphan(slot):
        return
    slot.lost = slot.fate is not None and slot.lost
    if slot.status == "cancelled" or (slot.status == "skipped" and not slot.begun):
        # These statuses are derived from other steps. If the same one is derived again, nothing is recorded.
        slot.recorded = (slot.status, slot.cause)
        slot.status, slot.cause, slot.phase = "pending", None, "blocked"


def _link(state: State, added: Sequence[Slot]) -> None:
    slots = state.slots
    children: dict[str, list[str]] = {}
    for slot in added:
        slot.open_needs = slot.undone_needs = slot.beaten = 0
        for step_id in slot.needs:
            need = slots[step_id]
            need.dependents.append(slot.id)
            if need.status != "done":
                slot.undone_needs += 1
                slot.open_needs += need.phase != "ended"
        is_open = slot.phase != "ended"
        state.open += is_open
        if slot.parent is not None:
            children.setdefault(slot.parent, []).append(slot.id)
            slots[slot.parent].open_children += is_open
    for parent, ids in children.items():
        slots[parent].children += tuple(ids)


def _rank(state: State, added: Sequence[Slot]) -> None:
    """Priority is the longest remaining path. Children go before their parent's peers, on its level."""
    slots, schedule = state.slots, state.settings.schedule
    if schedule == "sequential":
        for slot in added:
            slot.priority = -slot.arrival if slot.parent is None else slots[slot.parent].priority
        return
    order = [slots[step_id] for step_id in topological({slot.id: slot.needs for slot in added})]
    estimates = [slot.estimate for slot in added if slot.estimate is not None]
    usual = sum(estimates) / len(estimates) if any(estimates) else 1.0
    for slot in reversed(order):
        rest = 0.0
        for step_id in slot.dependents:
            if slots[step_id].priority > rest:
                rest = slots[step_id].priority
        slot.priority = rest + (usual if slot.estimate is None else slot.estimate)
    if schedule == "levels":
        for slot in order:
            if slot.parent is None:
                slot.level = 1 + max((_top(state, slots[need]).level for need in slot.needs), default=-1)
    for slot in added:
        if slot.parent is not None:
            slot.priority += slots[slot.parent].priority
            slot.level = slots[slot.parent].level


def _top(state: State, slot: Slot) -> Slot:
    return [slot, *state.ancestors(slot)][-1]
