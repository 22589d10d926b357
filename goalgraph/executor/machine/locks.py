"""Resources: the goal's locks, a parent's locks as lent to its children, and a parent's `max_parallel`.

A step takes all that it needs at once or waits with nothing, so steps can't deadlock among themselves.
"""

from __future__ import annotations

from heapq import heappop, heappush

from goalgraph.executor.machine.state import QueueEntry, Slot, State

LANE = "lane:"  # a place within the parent's `max_parallel`
LOCK = "lock:"
LOAN = "loan:"  # an ancestor's lock, which its descendants borrow one at a time
USE = "use:"  # held only while executing, so that even a lock lent to end a deadlock is never used twice


def _lacking(state: State, slot: Slot) -> list[str]:
    wanted = []
    if slot.parent is not None and state.slots[slot.parent].rule.max_parallel:
        wanted.append(LANE + slot.parent)
    for name in slot.rule.locks:
        lender = next((each for each in state.ancestors(slot) if name in each.rule.locks), None)
        wanted += (LOCK + name if lender is None else f"{LOAN}{lender.arrival}:{name}", USE + name)
    return [resource for resource in wanted if resource not in slot.holds]


def _is_free(state: State, resource: str) -> bool:
    name, size = resource.partition(":")[2], 1
    if resource.startswith((LOCK, USE)):
        size = state.settings.resources.get(name, 1)
    elif resource.startswith(LANE):
        size = state.slots[name].rule.max_parallel or len(state.slots)
    return state.taken.get(resource, 0) < size


def take(state: State, slot: Slot, kinds: tuple[str, ...] = (LANE, LOCK, LOAN)) -> None:
    """Take the step's resources of these kinds, free or not."""
    for resource in _lacking(state, slot):
        if resource.startswith(kinds):
            state.taken[resource] = state.taken.get(resource, 0) + 1
            slot.holds += (resource,)


def take_or_park(state: State, slot: Slot, entry: QueueEntry) -> bool:
    busy = next((resource for resource in _lacking(state, slot) if not _is_free(state, resource)), None)
    if busy is None:
        take(state, slot, (LANE, LOCK, LOAN, USE))
    else:
        slot.phase = "parked"
        heappush(state.parked.setdefault(busy, []), entry)
    return busy is None


def release(state: State, slot: Slot, kinds: tuple[str, ...] = (LANE, LOCK, LOAN, USE)) -> None:
    freed = [resource for resource in slot.holds if resource.startswith(kinds)]
    slot.holds = tuple(resource for resource in slot.holds if resource not in freed)
    for resource in freed:
        state.taken[resource] -= 1
        if not state.taken[resource]:
            del state.taken[resource]
        wake_next(state, resource)


def wake_next(state: State, resource: str) -> None:
    """Queue the first step that waits for the resource. Once dispatched, that step wakes the next."""
    waiting = state.parked.get(resource)
    while waiting and _is_free(state, resource):
        entry = heappop(waiting)
        slot = state.slots[entry[-1]]
        if slot.phase == "parked":
            slot.phase, slot.woken_by = "ready", resource
            heappush(state.ready, entry)
            return


def break_deadlock(state: State) -> bool:
    """Let one parked step overdraw its resources. Returns False if no step is parked.

    Nothing executes, so every resource is held by a parent whose children wait for each other in a circle.
    """
    entries = [entry for waiting in state.parked.values() for entry in waiting]
    parked = [entry for entry in entries if state.slots[entry[-1]].phase == "parked"]
    if not parked:
        return False

    def urgency(entry: QueueEntry) -> tuple[bool, bool, QueueEntry]:
        """Prefer a step whose end lets a parent release its locks."""
        slot = state.slots[entry[-1]]
        lacks_lane = any(
            each.startswith(LANE) and not _is_free(state, each) for each in _lacking(state, slot)
        )
        return lacks_lane, not any(ancestor.rule.locks for ancestor in state.ancestors(slot)), entry

    entry = min(parked, key=urgency)
    slot = state.slots[entry[-1]]
    take(state, slot)
    slot.phase = "ready"
    heappush(state.ready, entry)
    return True
