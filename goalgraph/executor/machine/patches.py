"""Applying a change of plan, whoever made it."""

from __future__ import annotations

from goalgraph.events import PlanPatched, ReplanAbandoned, ReplanClashed, StepCancelled
from goalgraph.executor.machine import graph, locks
from goalgraph.executor.machine.commands import CancelStep
from goalgraph.executor.machine.dispatch import leave
from goalgraph.executor.machine.failures import start_replan
from goalgraph.executor.machine.flow import cancel_executing
from goalgraph.executor.machine.people import void_questions
from goalgraph.executor.machine.state import Slot, State

_WORK_BEHIND = {"plan": "plan", "stream": "plan", "replan": "replan", "check": "answer", "round": "answer"}


def on_patch(state: State, event: PlanPatched) -> None:
    if event.cause == "children":
        parent = state.slots.get(event.step or "")
        if parent is None or parent.phase != "executing" or parent.attempt != event.attempt or parent.fate:
            return
    elif state.stopping or state.work != _WORK_BEHIND[event.cause]:
        return
    elif event.cause != "stream":
        if event.cause == "replan" and _clashed(state, event):
            return
        end_own_work(state)
        state.planned, state.unread = True, event.unread
        state.more = event.more or (state.more and event.cause != "round")

    named = [*(node.id for node in event.nodes), *event.drop]
    old = [slot for step_id in named if (slot := state.slots.get(step_id))]
    dropped = set(event.drop)
    for slot in old:
        if slot.in_plan or slot.phase == "executing":
            _retire(state, slot, slot.id in dropped)
    state.commands.append(event)
    added = [state.add(node) for node in event.nodes]
    for step_id in event.reused:
        state.slots[step_id].phase, state.slots[step_id].status = "ended", "done"
    if (event.answer is not None and event.cause != "children") or event.cause == "round":
        for slot in state.slots.values():
            slot.wanted = slot.wanted and slot.parent is not None
    for step_id in event.answer_needs:
        state.slots[step_id].wanted = True
    for slot in old:
        if slot.wanted and (event.answer is None or slot.parent is not None):
            state.slots[slot.id].wanted = True
    if old or event.cause not in ("children", "stream"):
        graph.rebuild(state)
    else:
        graph.extend(state, added)


def on_abandoned(state: State, event: ReplanAbandoned) -> None:
    if state.work == "replan" and not state.stopping:
        state.commands.append(event)
        state.no_repair = f"the replanner gave up: {event.reason}"
        end_own_work(state)
        graph.rebuild(state)


def end_own_work(state: State) -> None:
    state.work, state.work_suspended, state.replan = None, False, None
    void_questions(state, None, "what it was about has passed")


def _clashed(state: State, event: PlanPatched) -> bool:
    """Whether the patch names steps that started meanwhile. If so, hold all that it names and ask again."""
    assert state.replan is not None
    request, dropped = state.replan, set(event.drop)
    named = [step for step in (*(node.id for node in event.nodes), *event.drop) if step in state.slots]
    started = [
        slot.id
        for slot in map(state.slots.__getitem__, named)
        if slot.in_plan
        and slot.parent not in dropped
        and (slot.begun_in_replan == request.number or slot.status == "done" or slot.phase == "executing")
    ]
    if not started:
        return False
    state.commands.append(ReplanClashed(started=started, named=named))
    state.failures[:0], state.information[:0] = request.failures, request.information
    end_own_work(state)
    start_replan(state, held={**request.held, **dict.fromkeys(named)})
    graph.rebuild(state)
    return True


def _retire(state: State, slot: Slot, dropped: bool) -> None:
    """Take a step out of the plan, before it is dropped or replaced."""
    reason = f"it was {'dropped from' if dropped else 'rewritten in'} the plan"
    slot.in_plan, slot.lost, slot.dependents, slot.open_children = False, True, [], 0
    state.clocks.pop(slot.id, None)
    if slot.phase == "executing":
        if dropped:
            cancel_executing(state, slot, "cancelled", reason, gently=True)
            return
        state.commands.append(CancelStep(slot.id, slot.attempt, False))
        leave(state, slot)
    if slot.status in ("running", "waiting"):
        slot.status = "cancelled"
        state.commands.append(StepCancelled(step=slot.id, attempt=slot.attempt, reason=reason))
    slot.phase = "ended"
    locks.release(state, slot)
    void_questions(state, slot.id, reason)
