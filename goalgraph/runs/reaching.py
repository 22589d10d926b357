"""Getting a cancel, a decision or information to a run, whichever process has it or if none does."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from time import monotonic, time

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.journal import inbox, leases
from goalgraph.journal.errors import RunConflict
from goalgraph.journal.leases import Lease
from goalgraph.journal.store import Store, stopping_events
from goalgraph.record import RunRecord
from goalgraph.runs.handle import POLL_SECONDS
from goalgraph.runs.launching import leased
from goalgraph.runs.live import LiveRun
from goalgraph.runs.people import is_open
from goalgraph.runs.result import Result
from goalgraph.runs.resuming import check_edits
from goalgraph.threads import in_thread

_PATIENCE_SECONDS = 60
# Hands events to a run that is live on Temporal. False if it has stopped first.
Courier = Callable[[str, Sequence[ev.Event]], Awaitable[bool]]


async def take_over(store: Store, run_id: str) -> Lease:
    """Raises RunConflict if the run is live. An owner that has finished is given time to let go."""
    deadline = monotonic() + _PATIENCE_SECONDS
    while (lease := await leased(leases.claim, store, run_id)) is None:
        summary = await in_thread(store.summary, run_id)
        if summary.status == "running" or monotonic() > deadline:
            raise RunConflict(
                f"run {run_id} is already running. A run has one owner: wait for it, or cancel it"
            )
        await asyncio.sleep(POLL_SECONDS)
    return lease


async def deliver(
    store: Store,
    live: Mapping[str, LiveRun],
    courier: Courier,
    run_id: str,
    compose: Callable[[RunRecord], Sequence[ev.Event]],
) -> tuple[Sequence[ev.Event], Lease | None]:
    """Hand events to the run's owner. If it has none, the caller becomes it and gets the lease.

    The events are composed once, so a decision never passes to a question that came up meanwhile.
    """
    here = live.get(run_id)
    events = compose(here.record if here else await in_thread(store.record, run_id))
    posted: list[int] = []
    deadline = monotonic() + _PATIENCE_SECONDS
    while True:
        here = live.get(run_id)
        if here and not posted and here.record.status == "running":
            _require_open(here.record, events)
            check_edits(here.kit, here.record, events)
            for event in events:
                here.receive(event)
            await here.committed()
            return events, None
        if not posted and await in_thread(store.source, run_id) is not None:
            if await courier(run_id, events):
                _require_accepted(await in_thread(store.record, run_id), events)
                return events, None
            continue
        if lease := await leased(leases.claim, store, run_id):
            try:
                if not posted or await in_thread(inbox.withdraw, store, posted):
                    _require_open(lease.record, events)
                    return events, lease
            except BaseException:
                lease.release()
                raise
            lease.release()
        if posted and not await in_thread(inbox.is_unread, store, posted):
            _require_accepted(await in_thread(store.record, run_id), events)
            return events, None
        if not posted and store.path is not None and here is None:
            posted = await in_thread(inbox.post, store, run_id, events)
        if monotonic() > deadline:
            kept = ". The request is stored, and takes effect when the run next moves" if posted else ""
            raise GoalgraphError(f"the process that has run {run_id} does not respond{kept}")
        await asyncio.sleep(POLL_SECONDS)


async def cancel_once(
    store: Store, live: Mapping[str, LiveRun], courier: Courier, run_id: str, reason: str
) -> Result | None:
    """The result, if the run had no owner and was ended here. None if its owner has been told."""
    _, lease = await deliver(
        store, live, courier, run_id, lambda _: [ev.StopRequested(status="cancelled", reason=reason)]
    )
    if lease is None:
        return None
    try:
        record = lease.record
        if record.started and record.status in ("running", "waiting", "interrupted"):
            at = time() - record.started.created
            await in_thread(lease.append, stopping_events(record, "cancelled", reason, at=at))
        elif record.status != "cancelled":
            raise RunConflict(f"run {run_id} has already ended; its status is {record.status}")
        return Result(record)
    finally:
        lease.release()


def _require_open(record: RunRecord, events: Sequence[ev.Event]) -> None:
    for event in events:
        if isinstance(event, ev.Answered) and not is_open(record, event.question):
            raise _overtaken(record, event)


def _require_accepted(record: RunRecord, events: Sequence[ev.Event]) -> None:
    for event in events:
        if isinstance(event, ev.Answered):
            answered = record.questions[event.question].answered
            if answered is None or answered.decision != event.decision:
                raise _overtaken(record, event)


def _overtaken(record: RunRecord, event: ev.Answered) -> RunConflict:
    return RunConflict(f"question {event.question} of run {record.run_id} was settled or withdrawn meanwhile")
