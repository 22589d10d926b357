"""What the workflow has written to the run's log: its opening, its decisions and its end."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.executor.machine.commands import RunOwnWork
from goalgraph.executor.machine.restore import restore
from goalgraph.executor.opening import settings_of
from goalgraph.journal.segments import END
from goalgraph.plan.goal import Goal
from goalgraph.record import RunLog, Scope, decode_event, encode_event, fold, fold_event
from goalgraph.record.summary import waiting_reason
from goalgraph.runs.openings import veil_for
from goalgraph.runs.orders import Rerun, Resume, Start
from goalgraph.runs.recall import Recalled
from goalgraph.runs.secrets import Veil
from goalgraph.temporal import messages as msg
from goalgraph.temporal import notes, tickets
from goalgraph.temporal.visit import Visit
from goalgraph.threads import in_thread
from goalgraph.tools.hooks import refusal
from goalgraph.wiring import WiredKit


async def open_run(visit: Visit) -> msg.Opened | None:
    """None if the goal is refused, or its client has given up. The log then says why."""
    ledger = visit.ledger
    if not ledger.position:
        try:
            kit = await visit.kit()
            if reason := await refusal(visit.site.equipment.hooks.on_goal, kit.goal):
                raise InputError(f"the goal was refused: {reason}")
            lines = await in_thread(_opening_lines, visit, kit)
        except InputError as error:
            lines = _refusal_lines(error.message, error.faults)
        except Exception as error:  # to try again would leave the client waiting, and tell it nothing
            lines = _refusal_lines(f"a worker could not begin the run: {type(error).__name__}: {error}", [])
        await ledger.write(lambda: [] if ledger.position else lines)
    return ledger.opened


def _refusal_lines(message: str, faults: list[str]) -> list[bytes]:
    return [notes.line_of(notes.Refused(message, faults)), END]


def _opening_lines(visit: Visit, kit: WiredKit) -> list[bytes]:
    ticket, veil, now = visit.ticket, veil_for(kit), visit.replica.now()
    events = _opening(visit, kit)(kit, veil)
    first = events[0]
    assert isinstance(first, ev.RunStarted | ev.RunResumed)
    # A resume asks the workers again, so the record keeps the goal as it was asked for.
    goal = {key: value for key, value in ticket.goal.items() if key != "plan" or key in first.goal}
    first.goal = veil.cover_goal(goal) | {key: first.goal[key] for key in first.goal.keys() & {"limits"}}
    if isinstance(first, ev.RunStarted):
        first.run_id, first.created, first.backend = ticket.run_id, ticket.created, ticket.backend
        first.workspace, first.source = ticket.workspace, ticket.source
    for event in events:
        event.at = now
    lines = veil.cover_lines(list(map(encode_event, events)))

    # The machine's state enters Temporal's history, so it is read off events without their secrets.
    record = tickets.record_beside(visit.segments, "past", decode_event)
    for line in lines:
        fold_event(record, decode_event(line))
    state = restore(record, settings_of(kit), now)
    commands, state.commands = state.commands, []
    for command in commands:
        if isinstance(command, ev.Event):
            command.at = now
            lines.append(encode_event(command))
    own_work = [command.kind for command in commands if isinstance(command, RunOwnWork)]
    opened = msg.Opened(state, own_work, ticket.created, visit.site.takeover)
    return [notes.line_of(notes.Began(opened)), *lines]


def _opening(visit: Visit, kit: WiredKit) -> Callable[[WiredKit, Veil], list[ev.Event]]:
    ticket = visit.ticket
    if past := visit.record_beside("past"):
        return Resume(past, ticket.events, ticket.force)
    if (earlier := visit.record_beside("rerun")) and earlier.started:
        before = Goal.read(earlier.goal).located(kit.goal.workspace)
        with suppress(InputError):  # it is only compared
            before = visit.site.offer.confine(before)
        return Rerun(
            Recalled(earlier.started, earlier, before, kit.goal, []), ticket.from_steps, ticket.repeat
        )
    return Start(visit.record_beside("earlier"))


async def record_batch(visit: Visit, batch: msg.Batch) -> msg.Receipt:
    """Once, however often Temporal asks."""
    ledger = visit.ledger
    async with visit.recording:
        await ledger.commit()  # the inputs that it accepts may have been written by other workers
        await ledger.write(lambda: _lines(visit, batch) if ledger.batch < batch.number else [], last=True)
        if batch.finish and not ledger.ended:
            lines = await _last_lines(visit, batch.finish)
            await ledger.write(lambda: lines, last=True)
    cancelled = (decision.entry for decision in batch.decisions if isinstance(decision, msg.Cancel))
    unclaimed = [n for n in cancelled if ledger.entry(n).since is None and not ledger.entry(n).outcome]
    return msg.Receipt(ledger.news(), unclaimed, ledger.ended)


def _lines(visit: Visit, batch: msg.Batch) -> list[bytes]:
    ledger, lines = visit.ledger, []
    for decision in batch.decisions:
        match decision:
            case msg.Record(event):
                lines.append(_explained(visit, event))
            case msg.Accept(at, entry, index):
                whole = decode_event(
                    ledger.unheard[index][0] if entry is None else ledger.entry(entry).outcome
                )
                whole.at = at
                lines.append(encode_event(whole))
            case msg.Cancel(entry, gently):
                lines.append(notes.line_of(notes.Cancelled(entry, gently)))
            case msg.Close(entry):
                lines.append(notes.line_of(notes.Closed(entry)))
    return [*lines, notes.line_of(notes.Decided(batch.number, batch.heard))]


def _explained(visit: Visit, event: ev.Event) -> bytes:
    """The workflow doesn't know what its questions say."""
    if isinstance(event, ev.StopRequested | ev.RunFinished) and event.status == "waiting":
        record = visit.replica.record
        event.reason = waiting_reason(record) if record.unanswered() else "waiting for a person"
        return visit.cover(encode_event(event))
    return encode_event(event)


async def _last_lines(visit: Visit, finished: ev.RunFinished) -> list[bytes]:
    lines = [_explained(visit, finished)]
    if visit.site.offer.operator.memory:
        with suppress(GoalgraphError):
            kit, known = await visit.kit(), visit.replica.record.events
            aside = RunLog(fold([*known, finished]))
            await kit.after_run(Scope(aside))
            lines += [visit.replica.cover(encode_event(e)) for e in aside.record.events[len(known) + 1 :]]
    return [*lines, END]
