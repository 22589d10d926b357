"""Leases. A lease is the right to append events to a run, and only one holder has it at a time."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

from goalgraph import events as ev
from goalgraph.errors import RunConflict
from goalgraph.journal import batches, mirror
from goalgraph.journal.database import storable
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, encode_event, fold, fold_event


@dataclass(frozen=True)
class StartKey:
    """An idempotency key: two starts with the same key make one run. `request` is a digest of the goal."""

    name: str
    request: str


class AlreadyStarted(Exception):
    """A run with this idempotency key exists already."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


@dataclass
class Lease:
    """The ownership of one run, held until `release`."""

    store: Store
    number: int
    run_id: str
    record: RunRecord  # as it was stored when the lease was taken
    released: bool = False

    def append(self, events: Sequence[ev.Event]) -> None:
        """Commit events to a run that no driver is running."""
        first = len(self.record.events)
        for event in events:
            event.at = max(event.at, self.record.seconds)
            fold_event(self.record, event)
        lines = [encode_event(event) for event in events]
        batch = batches.Batch(self.number, first, lines, batches.RunStats.of(self.record))
        with self.store.database.writing() as connection:
            batches.insert(connection, batch)

    def release(self) -> None:
        if not self.released:
            self.released = True
            self.store.owners.release(self.number)


def new_run_id() -> str:
    return os.urandom(6).hex()


def create(
    store: Store, started: ev.RunStarted, key: StartKey | None = None, origin: str | None = None
) -> Lease:
    """Add a run to the store and return its lease. Readers see it once its first events are committed."""
    lease = None
    mirror.settle_unstarted(store.database, store.owners.is_owned)
    try:
        with store.database.writing(sync=False) as connection:
            unstarted = connection.execute("SELECT number FROM runs WHERE status = 'running' AND events = 0")
            for (number,) in unstarted.fetchall():
                if not store.owners.is_owned(number):  # its process died before its first commit
                    connection.execute("DELETE FROM runs WHERE number = ?", (number,))
            if key and (run_id := _started(store, connection, key)):
                raise AlreadyStarted(run_id)
            cursor = connection.execute(
                "INSERT INTO runs"
                " (id, key, request, origin, goal, source, rerun_of, follows, created, updated)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    started.run_id,
                    key and storable(key.name),
                    key and key.request,
                    origin and storable(origin),
                    storable(started.goal["goal"][:500]),
                    started.source and storable(started.source),
                    started.rerun_of,
                    started.after,
                    started.created,
                    time.time(),
                ),
            )
            assert cursor.lastrowid is not None
            if not store.owners.claim(cursor.lastrowid):
                raise RunConflict(f"the store {store.path} was replaced while another process is using it")
            lease = Lease(store, cursor.lastrowid, started.run_id, RunRecord())
    except BaseException:
        if lease:
            lease.release()
        raise
    return lease


def find_started(store: Store, key: StartKey) -> str | None:
    with store.database.reading() as connection:
        return _started(store, connection, key)


def _started(store: Store, connection: sqlite3.Connection, key: StartKey) -> str | None:
    """The id of the run with this key, ignoring a run whose process died before its first commit."""
    query = "SELECT number, id, request, events FROM runs WHERE key = ?"
    found = connection.execute(query, (storable(key.name),)).fetchone()
    if found is None:
        return None
    number, run_id, request, events = found
    if not events and not store.owners.is_owned(number):
        return None
    if request != key.request:
        raise RunConflict(f"the key {key.name[:80]!r} was already used for another goal, in run {run_id}")
    return str(run_id)


def claim(store: Store, run: str) -> Lease | None:
    """Take the lease of an existing run. Returns None if it has an owner, or is running on Temporal."""
    number, run_id = store.locate(run)
    if not store.owners.claim(number):
        return None
    try:
        if store.source(run_id) is None:
            return Lease(store, number, run_id, fold(store.events(run_id)))
    except BaseException:
        store.owners.release(number)
        raise
    store.owners.release(number)
    return None


def amend(store: Store, run: str, events: Sequence[ev.Event]) -> None:
    """Append events to a stopped run. They are dropped if the run has been resumed meanwhile."""
    if lease := claim(store, run):
        try:
            lease.append(events)
        finally:
            lease.release()
