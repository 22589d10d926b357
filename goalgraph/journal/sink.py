"""Writes the events of live runs to the store.

Each run has a `Sink`, which collects its events on the event loop. It hands them over only between the loop's
callbacks, so events emitted with no `await` between them are committed together or not at all.

An engine's sinks share one `Writer` thread. Batches that arrive during a commit all go into the next one, so
a busy engine needs few commits.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal import inbox
from goalgraph.journal.batches import Batch, RunStats, insert
from goalgraph.journal.leases import Lease
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, encode_event
from goalgraph.threads import post, wake

_QUIET_SECONDS = 0.005  # the least time between commits that nothing waits for
_ABANDON_SECONDS = 5
MaskSecrets = Callable[[list[bytes]], list[bytes]]  # hides the secrets in encoded events


class Sink:
    """Collects one run's events and hands them to the writer in batches.

    `receive` is called with each inbox message, and returns whether the message has been handled and can be
    deleted. `failed` is called when a commit fails.
    """

    def __init__(
        self,
        writer: Writer,
        lease: Lease,
        *,
        mask: MaskSecrets,
        receive: Callable[[ev.Event], bool],
        failed: Callable[[StoreError], None],
    ) -> None:
        self.failure: StoreError | None = None
        self._writer, self._run, self._record = writer, lease.number, lease.record
        self._mask, self._receive, self._failed = mask, receive, failed
        self._loop = asyncio.get_running_loop()
        self._handing = threading.Lock()  # `abandon` is called from another thread
        self._abandoned = False
        self._handed = self._committed = self._synced = len(lease.record.events)
        self._steps_done = RunStats.of(lease.record).steps_done
        self._lines: list[bytes] = []
        self._taken: list[int] = []
        self._tool_times: dict[str, float] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._sync = False
        self._next: asyncio.Handle | None = None
        self._last_handed = 0.0
        writer.add(lease.number, partial(post, self._loop, self._read_messages))

    def append(self, event: ev.Event) -> None:
        # The event is encoded at once, before a tool can change a value that the event shares with it.
        self._lines.append(encode_event(event))
        if type(event) is ev.StepDone:
            self._steps_done += 1
        if self._next is None:
            delay = self._last_handed + _QUIET_SECONDS - monotonic()
            self._next = self._loop.call_later(max(delay, 0), self._hand_over)

    async def flush(self, sync: bool = True) -> None:
        """Wait until all appended events would survive a killed process and, with `sync`, a power cut."""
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
        """Commit the pending events and `ending`, then stop. Another thread calls this if the loop hangs."""
        committed = threading.Event()
        with self._handing:
            self._abandoned = True
            lines = self._mask([*self._lines, *map(encode_event, ending)])
            batch = Batch(self._run, self._handed, lines, RunStats.of(record))
            self._writer.submit(Commit(batch, True, lambda _: committed.set()))
        committed.wait(_ABANDON_SECONDS)

    def _hand_over(self) -> None:
        waiters, sync = self._waiters, self._sync
        self._waiters, self._sync, self._next, self._last_handed = [], False, None, monotonic()
        steps_done = self._steps_done if self._record.status == "running" else None
        with self._handing:
            lines, self._lines = self._mask(self._lines), []
            if self._abandoned:
                self._settle(waiters, 0, False, StoreError("the run was abandoned while a tool blocked it"))
                return
            stats = RunStats.of(self._record, steps_done)
            batch = Batch(self._run, self._handed, lines, stats, self._taken, self._tool_times)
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
    """The sink for a store in memory. That survives no crash anyway, so events are copied on demand."""

    def __init__(self, lease: Lease, *, mask: MaskSecrets) -> None:
        self._lease, self._mask = lease, mask
        self._stored = len(lease.record.events)

    async def flush(self, sync: bool = True) -> None:
        self._store({})

    async def close(self, tool_times: dict[str, float]) -> None:
        self._store(tool_times)

    def abandon(self, ending: Sequence[ev.Event], record: RunRecord) -> None:
        pass

    def _store(self, tool_times: dict[str, float]) -> None:
        record = self._lease.record
        lines = self._mask(list(map(encode_event, record.events[self._stored :])))
        batch = Batch(self._lease.number, self._stored, lines, RunStats.of(record), [], tool_times)
        with self._lease.store.database.writing() as connection:
            insert(connection, batch)
        self._stored += len(lines)


_INBOX_SECONDS = 0.1
Messages = list[tuple[int, ev.Event]]


@dataclass
class Commit:
    """A batch that waits to be committed, and the callback for the outcome."""

    batch: Batch
    sync: bool
    done: Callable[[StoreError | None], None]  # called on the writer's thread


@dataclass
class _Run:
    deliver: Callable[[Messages], None]  # called on the writer's thread
    last_message: int = 0
    failure: StoreError | None = None  # once a batch is lost, later ones fail too, to leave no gap


class Writer:
    """The thread that commits for all of an engine's live runs, and reads their inboxes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._commits: SimpleQueue[Commit | None] = SimpleQueue()
        self._runs: dict[int, _Run] = {}
        self._thread: threading.Thread | None = None

    def add(self, run: int, deliver: Callable[[Messages], None]) -> None:
        self._runs[run] = _Run(deliver)
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="goalgraph-journal", daemon=True)
            self._thread.start()

    def remove(self, run: int) -> None:
        self._runs.pop(run, None)

    def submit(self, commit: Commit) -> None:
        self._commits.put(commit)

    def close(self) -> None:
        """Stop the thread. Call this only after every run has been removed, when the thread is idle."""
        if self._thread is not None:
            self._commits.put(None)
            self._thread.join()
            self._thread = None

    def _work(self) -> None:
        inbox_due = 0.0
        while True:
            arrived: list[Commit | None] = []
            with suppress(Empty):
                arrived.append(self._commits.get(timeout=_INBOX_SECONDS if self._runs else None))
            while not self._commits.empty():
                arrived.append(self._commits.get())
            self._commit([commit for commit in arrived if commit is not None])
            if any(commit is None for commit in arrived):
                return
            if monotonic() >= inbox_due:
                self._read_inbox()
                inbox_due = monotonic() + _INBOX_SECONDS

    def _commit(self, commits: list[Commit]) -> None:
        if (
            len(commits) > 1
            and not any(self._failure(commit) for commit in commits)
            and self._write(commits) is None
        ):
            for commit in commits:
                commit.done(None)
            return
        # Commit one by one, so that a batch which doesn't fit on the disk fails only its own run.
        for commit in commits:
            failure = self._failure(commit) or self._write([commit])
            if failure and (run := self._runs.get(commit.batch.run)):
                run.failure = failure
            commit.done(failure)

    def _failure(self, commit: Commit) -> StoreError | None:
        run = self._runs.get(commit.batch.run)
        return run.failure if run else None

    def _write(self, commits: list[Commit]) -> StoreError | None:
        try:
            with self._store.database.writing(sync=any(commit.sync for commit in commits)) as connection:
                for commit in commits:
                    insert(connection, commit.batch)
        except StoreError as error:
            return error
        except Exception as error:  # such as MemoryError. If this thread died, every run would hang
            return StoreError(f"the store {self._store.path} can't be written: {error!r}")
        return None

    def _read_inbox(self) -> None:
        try:
            unread = inbox.unread(self._store)
            self._store.owners.renew()
        except (StoreError, ValueError):
            return  # a store that can't be read fails the next commit, which reports it
        by_run: dict[int, Messages] = {}
        for number, run_number, event in unread:
            by_run.setdefault(run_number, []).append((number, event))
        for run_number, messages in by_run.items():
            run = self._runs.get(run_number)
            if run and (fresh := [message for message in messages if message[0] > run.last_message]):
                run.last_message = fresh[-1][0]
                run.deliver(fresh)
