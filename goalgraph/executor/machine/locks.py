"""Resources: the goal's locks, a parent's locks as lent to its children, and a parent's `max_parallel`.

A step takes all that it needs at once or waits with nothing, so steps can't deadlock among themselves.
"""

from __future__ import annotations

from heapq import heappop, heappush

from goalgraph.executor.machine.state import QueueEntry, Slot, State

_LANE, _LOCK, _LOAN = "lane:", "lock:", "loan:"


def _lacking(state: State, slot: Slot) -> list[str]:
    wanted = []
    if slot.parent is not None and state.slots[slot.parent].rule.max_parallel:
        wanted.append(_LANE + slot.parent)
    for name in slot.rule.locks:
        lender = next((each for each in state.ancestors(slot) if name in each.rule.locks), None)
        wanted.append(_LOCK + name if lender is None else f"{_LOAN}{lender.arrival}:{name}")
    return [resource for resource in wanted if resource not in slot.holds]


def _is_free(state: State, resource: str) -> bool:
    kind, _, name = resource.partition(":")
    size = 1
    if kind + ":" == _LOCK:
        size = state.settings.resources.get(name, 1)
    elif kind + ":" == _LANE:
        size = state.slots[name].rule.max_parallel or len(state.slots)
    return state.taken.get(resource, 0) < size


def take(state: State, slot: Slot) -> None:
    """Take the step's resources, free or not."""
    for resource in _lacking(state, slot):
        state.taken[resource] = state.taken.get(resource, 0) + 1
        slot.holds += (resource,)


def take_or_park(state: State, slot: Slot, entry: QueueEntry) -> bool:
    busy = next((resource for resource in _lacking(state, slot) if not _is_free(state, resource)), None)
    if busy is None:
        take(state, slot)
    else:
        slot.phase = "parked"
        heappush(state.parked.setdefault(busy, []), entry)
    return busy is None


def release(state: State, slot: Slot, *, keep_locks: bool = False) -> None:
    freed = [resource for resource in slot.holds if not keep_locks or resource.startswith(_LANE)]
    slot.holds = tuple(resource for resource in slot.holds if resource not in freed)
    for resource in freed:
        state.taken[resource] -= 1
        if not state.taken[resource]:
            del state.taken[resource]
        wake_next(state, resource)


def wake_next(state: State, resource: str) -> None:
    """Queue the first step that waits for the resource. When its turn has come, it wakes the next."""
    waiting = state.parked.get(resource)
    while waiting and _is_free(state, resource):
        entry = heappop(waiting)
        slot = state.slots[entry[-1]]
        if slot.phase == "parked":
            slot.phase, slot.woken_by = "ready", resource
            heappush(state.ready, entry)
            return


def break_deadlock(state: State) -> bool:
    """With nothing executing, all locks are with parents whose children wait for each other's. Lend one."""
    for waiting in state.parked.values():
        for entry in sorted(waiting):
            slot = state.slots[entry[-1]]
            blockers = [resource for resource in _lacking(state, slot) if not _is_free(state, resource)]
            if slot.phase != "parked" or any(resource.startswith(_LANE) for resource in blockers):
                continue
            if any(ancestor.rule.locks for ancestor in state.ancestors(slot)):
                take(state, slot)
                slot.phase = "ready"
                heappush(state.ready, entry)
                return True
    return False
