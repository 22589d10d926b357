"""A live run's way into the store.

Events are handed to the writer only between the loop's callbacks, so all that is emitted without an `await`
in between is committed together or not at all.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal.batches import Batch, Tally, insert
from goalgraph.journal.leases import Lease
from goalgraph.journal.writer import Commit, Messages, Writer
from goalgraph.record import RunRecord, encode_event
from goalgraph.threads import post, wake

_QUIET_SECONDS = 0.005  # between commits that nothing waits for
_ABANDON_SECONDS = 5
Cover = Callable[[list[bytes]], list[bytes]]  # hides the secrets in encoded events


class Sink:
    """`receive` gets each inbox message and says whether it is settled. `failed` hears of a lost commit."""

    def __init__(
        self,
        writer: Writer,
        lease: Lease,
        *,
        cover: Cover,
        receive: Callable[[ev.Event], bool],
        failed: Callable[[StoreError], None],
    ) -> None:
        self.failure: StoreError | None = None
        self._writer, self._run, self._record = writer, lease.number, lease.record
        self._cover, self._receive, self._failed = cover, receive, failed
        self._loop = asyncio.get_running_loop()
        self._handing = threading.Lock()  # against `abandon`, which comes from another thread
        self._abandoned = False
        self._handed = self._committed = self._synced = len(lease.record.events)
        self._steps_done = Tally.of(lease.record).steps_done
        self._lines: list[bytes] = []
        self._taken: list[int] = []
        self._tool_times: dict[str, float] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._sync = False
        self._next: asyncio.Handle | None = None
        self._last_handed = 0.0
        writer.add(lease.number, partial(post, self._loop, self._read_messages))

    def append(self, event: ev.Event) -> None:
        # Encoded at once, before a tool can change a value that the event shares with it.
        self._lines.append(encode_event(event))
        if type(event) is ev.StepDone:
            self._steps_done += 1
        if self._next is None:
            delay = self._last_handed + _QUIET_SECONDS - monotonic()
            self._next = self._loop.call_later(max(delay, 0), self._hand_over)

    async def flush(self, sync: bool = True) -> None:
        """Return once all that was appended would survive a kill and, with `sync`, a power cut."""
        if self.failure:
            raise self.failure
        safe = self._synced if sync else self._committed
        if safe == self._handed and not (self._lines or self._taken or self._tool_times):
            return
        if not self._waiters:
            if self._next:
                self._next.cancel()
            self._next = self._loop.call_soon(self._hand_over)
        self._sync |= sync
        self._waiters.append(waiter := self._loop.create_future())
        await waiter
        if self.failure:
            raise self.failure

    async def close(self, tool_times: dict[str, float]) -> None:
        self._tool_times = tool_times
        try:
            await self.flush(False)
        finally:
            self._writer.remove(self._run)

    def abandon(self, ending: Sequence[ev.Event], record: RunRecord) -> None:
        """From another thread, while the loop is stuck: commit what there is, then `ending`, and no more."""
        committed = threading.Event()
        with self._handing:
            self._abandoned = True
            lines = self._cover([*self._lines, *map(encode_event, ending)])
            batch = Batch(self._run, self._handed, lines, Tally.of(record))
            self._writer.submit(Commit(batch, True, lambda _: committed.set()))
        committed.wait(_ABANDON_SECONDS)

    def _hand_over(self) -> None:
        waiters, sync = self._waiters, self._sync
        self._waiters, self._sync, self._next, self._last_handed = [], False, None, monotonic()
        steps_done = self._steps_done if self._record.status == "running" else None
        with self._handing:
            lines, self._lines = self._cover(self._lines), []
            if self._abandoned:
                self._settle(waiters, 0, False, StoreError("the run was abandoned while a tool blocked it"))
                return
            tally = Tally.of(self._record, steps_done)
            batch = Batch(self._run, self._handed, lines, tally, self._taken, self._tool_times)
            self._handed += len(lines)
            self._taken, self._tool_times = [], {}
            self._writer.submit(
                Commit(batch, sync, partial(post, self._loop, self._settle, waiters, self._handed, sync))
            )

    def _settle(
        self, waiters: list[asyncio.Future[None]], count: int, sync: bool, failure: StoreError | None
    ) -> None:
        if failure is None:
            self._committed = count
            if sync:
                self._synced = count
        elif self.failure is None:
            self.failure = failure
            self._failed(failure)
        for waiter in waiters:
            wake(waiter)

    def _read_messages(self, messages: Messages) -> None:
        self._taken += [number for number, event in messages if self._receive(event)]
        if self._taken and self._next is None:
            self._next = self._loop.call_soon(self._hand_over)


class MemorySink:
    """For a store in memory, which no crash leaves behind: events are copied in only when asked for."""

    def __init__(self, lease: Lease, *, cover: Cover) -> None:
        self._lease, self._cover = lease, cover
        self._stored = len(lease.record.events)

    async def flush(self, sync: bool = True) -> None:
        self._store({})

    async def close(self, tool_times: dict[str, float]) -> None:
        self._store(tool_times)

    def abandon(self, ending: Sequence[ev.Event], record: RunRecord) -> None:
        pass

    def _store(self, tool_times: dict[str, float]) -> None:
        record = self._lease.record
        lines = self._cover(list(map(encode_event, record.events[self._stored :])))
        with self._lease.store.database.writing() as connection:
            insert(
                connection,
                Batch(self._lease.number, self._stored, lines, Tally.of(record), [], tool_times),
            )
        self._stored += len(lines)
