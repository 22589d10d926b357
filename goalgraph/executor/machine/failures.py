"""Which failures go to the replanner, and when."""

from __future__ import annotations

from goalgraph.events import ReplanStarted
from goalgraph.executor.machine.commands import RunOwnWork
from goalgraph.executor.machine.flow import end
from goalgraph.executor.machine.state import ReplanRequest, Slot, State


def judge(state: State, slot: Slot) -> None:
    """Queue a failed step for the replanner, or let its failure stand."""
    if not state.planned:
        return  # what depends on it is not known yet
    slot.judged = True
    if state.settings.replan != "never" and _worth_repair(state, slot):
        most = state.settings.max_replans
        if most is None or state.replans_used < most:
            state.failures.append(slot.id)
            return
        state.no_repair = f"no replan is left (max_replans is {most})"
    end(state, slot)


def _worth_repair(state: State, slot: Slot) -> bool:
    if slot.lost or state.is_orphan(slot):
        return False
    # A parent that fails because of a child was already considered with that child.
    if any(_is_lasting_failure(state.slots[child]) for child in slot.children):
        return False
    needed = state.settings.replan == "always" or slot.rule.has_code
    for each in (slot, *state.ancestors(slot)):
        if each.rule.optional or _is_tolerated_item(state, each) or _has_rival(state, each):
            return False
        needed = needed or each.wanted or bool(each.dependents)
    return needed


def _is_lasting_failure(slot: Slot) -> bool:
    return slot.status == "failed" and not slot.rule.optional and not slot.lost


def _is_tolerated_item(state: State, slot: Slot) -> bool:
    if slot.parent is None:
        return False
    parent = state.slots[slot.parent]
    tolerated = parent.failed_items or {}
    if len(tolerated) < parent.rule.max_failures:
        tolerated[slot.id] = None
        parent.failed_items = tolerated
    return slot.id in tolerated


def _has_rival(state: State, slot: Slot) -> bool:
    """Whether the step's dependents lead only to races that another branch has won or may still win."""
    if not state.has_races:
        return False
    doomed, seen = [slot], {slot.id}
    for each in doomed:
        if each.wanted or not each.dependents:
            return False
        for step_id in each.dependents:
            dependent = state.slots[step_id]
            if step_id not in seen and not (dependent.rule.races and _can_be_won(state, dependent, seen)):
                seen.add(step_id)
                doomed.append(dependent)
    return True


def _can_be_won(state: State, racer: Slot, doomed: set[str]) -> bool:
    for index in range(racer.beaten, len(racer.needs)):
        rival = state.slots[racer.needs[index]]
        if _may_win(rival):
            if rival.id not in doomed:
                return True
        elif index == racer.beaten and rival.phase == "ended":
            racer.beaten += 1  # otherwise each failure in a wide race would rescan the earlier ones
    return False


def _may_win(slot: Slot) -> bool:
    return slot.status not in ("failed", "skipped", "cancelled")


def start_replan(state: State, held: dict[str, None] | None = None) -> None:
    """Ask the replanner about all that is queued. With `held`, it is asked again after a clash."""
    failures = [step for step in dict.fromkeys(state.failures) if state.slots[step].phase == "failing"]
    information, state.failures, state.information = state.information, [], []
    if not failures and not information:
        return
    state.replans_started += 1
    if failures and held is None:
        state.replans_used += 1
    state.replan = ReplanRequest(state.replans_started, failures, information, held or {})
    state.work = "replan"
    number, named = state.replans_started, list(held or ())
    started = ReplanStarted(number=number, failures=failures, information=information, held=named)
    state.commands += (started, RunOwnWork("replan"))
