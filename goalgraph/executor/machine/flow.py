"""What follows when a step ends: dependents start or are skipped, races are decided, parents go on."""

from __future__ import annotations

from goalgraph.events import StepCancelled, StepSkipped, StepStatus
from goalgraph.executor.machine import locks
from goalgraph.executor.machine.commands import CancelStep
from goalgraph.executor.machine.dispatch import make_ready, take_up
from goalgraph.executor.machine.people import void_questions
from goalgraph.executor.machine.state import Slot, State


def blocks(slot: Slot) -> bool:
    """Whether an ended step leaves its dependents without a required input."""
    if slot.status == "failed":
        return not slot.rule.optional
    return slot.status == "cancelled" or slot.cause is not None


def end(state: State, slot: Slot) -> None:
    """End a step whose status is final, and start or skip its dependents."""
    ended = [slot]  # a list, since a skip may run down a chain of 100,000
    _close(state, slot)
    for slot in ended:
        is_done = slot.status == "done"
        for step_id in slot.dependents:
            dependent = state.slots[step_id]
            dependent.open_needs -= 1
            dependent.undone_needs -= is_done
            if dependent.phase != "blocked":
                continue
            if is_done and dependent.rule.races:
                dependent.winner = dependent.winner or slot.id
            elif dependent.open_needs and (is_done or dependent.rule.races or not blocks(slot)):
                continue
            if _must_skip(state, dependent):
                _close(state, dependent)
                ended.append(dependent)


def review(state: State, slot: Slot) -> None:
    """Start or skip a blocked step if its inputs allow."""
    if slot.phase == "blocked" and _must_skip(state, slot):
        end(state, slot)


def _must_skip(state: State, slot: Slot) -> bool:
    """True if the step was skipped. Otherwise it is made ready, or stays blocked."""
    if slot.begun:
        take_up(state, slot)
        return False
    if not (slot.undone_needs or slot.open_children or slot.rule.races):
        make_ready(state, slot)
        return False
    ended = [need for step_id in slot.needs if (need := state.slots[step_id]).phase == "ended"]
    done = [need for need in ended if need.status == "done"]
    if slot.rule.races and done:
        if not any(need.id == slot.winner for need in done):
            slot.winner = done[0].id
        drop_losers(state, slot)
    elif len(done) < len(slot.needs):
        blocker = next((need for need in ended if blocks(need)), None)
        if len(ended) < len(slot.needs) and (slot.rule.races or blocker is None):
            return False
        excused = any(need.status == "failed" and need.rule.optional for need in ended)
        if blocker is not None and not (slot.rule.races and excused):
            cause = blocker.cause or blocker.id
            return _skip(state, slot, f"it needs {cause!r}, which {_fate_of(state.slots[cause])}", cause)
        if not done and not excused:
            return _skip(state, slot, "all that it depends on was skipped", None)
    if not slot.open_children:  # children of its old version, whose results it may keep
        make_ready(state, slot)
    return False


def _fate_of(slot: Slot) -> str:
    return "failed" if slot.status == "failed" else f"was {slot.status}"


def _skip(state: State, slot: Slot, reason: str, cause: str | None) -> bool:
    slot.status, slot.cause = "skipped", cause
    if slot.recorded != ("skipped", cause):
        state.commands.append(StepSkipped(step=slot.id, reason=reason, cause=cause))
    return True


def _close(state: State, slot: Slot) -> None:
    slot.phase, slot.recorded = "ended", None
    if slot.holds or slot.open_children or state.questions:
        let_go(state, slot)
    if slot.in_plan:
        state.open -= 1
        if slot.parent is not None:
            parent = state.slots[slot.parent]
            parent.open_children -= 1
            if not parent.open_children and not parent.lost:
                if parent.phase == "suspended":
                    make_ready(state, parent)
                else:
                    review(state, parent)


def let_go(state: State, slot: Slot) -> None:
    """Free all that a step holds, now that it will not go on."""
    locks.release(state, slot)
    void_questions(state, slot.id, f"step {slot.id!r} is {slot.status}")
    for child in slot.children if slot.open_children else ():
        abort(state, state.slots[child], f"its parent {slot.id!r} is {slot.status}")


def cancel_executing(state: State, slot: Slot, status: StepStatus, reason: str, *, gently: bool) -> None:
    """Ask the driver to cancel the step, which counts as executing until the driver reports back."""
    if slot.fate is None or not gently:
        slot.fate = slot.fate or (status, reason)
        state.commands.append(CancelStep(slot.id, slot.attempt, gently))


def abort(state: State, slot: Slot, reason: str) -> None:
    """Cancel a step that nothing needs any more."""
    slot.lost = True
    if slot.phase == "executing":
        cancel_executing(state, slot, "cancelled", reason, gently=True)
    elif slot.phase == "failing":
        slot.judged = True
        end(state, slot)
    elif slot.phase != "ended":
        slot.status = "cancelled"
        if slot.recorded != ("cancelled", None):
            state.commands.append(
                StepCancelled(step=slot.id, attempt=slot.attempt * slot.begun, reason=reason)
            )
        end(state, slot)


def drop_losers(state: State, racer: Slot) -> None:
    """Cancel the steps that were needed only for this race, which another branch has won."""
    losers: list[Slot] = []
    candidates = list(racer.needs)
    while candidates:
        slot = state.slots[candidates.pop()]
        if slot.lost or slot.wanted or slot.status == "done":
            continue
        users = (state.slots[step_id] for step_id in slot.dependents)
        if all(user.lost or user.winner not in (None, slot.id) or user.phase == "ended" for user in users):
            slot.lost = True
            losers.append(slot)
            candidates += slot.needs
    # Later steps first, or the end of an earlier one would skip them.
    for slot in losers:
        abort(state, slot, f"{racer.winner!r} was first for {racer.id!r}")
