"""The thread that commits for all of an engine's live runs, and reads their inboxes.

Whatever arrives while one commit is under way shares the next, so a busy engine pays for few of them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal import batches, inbox
from goalgraph.journal.store import Store

_INBOX_SECONDS = 0.1
Messages = list[tuple[int, ev.Event]]


@dataclass
class Commit:
    """A batch on its way into the store."""

    batch: batches.Batch
    sync: bool
    done: Callable[[StoreError | None], None]  # called on the writer's thread


@dataclass
class _Run:
    deliver: Callable[[Messages], None]  # called on the writer's thread
    last_message: int = 0
    failure: StoreError | None = None  # after a lost batch, later ones would leave a gap


class Writer:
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
        """Call it once every run has been removed: the thread is then idle."""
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
        # One by one, so that a batch which doesn't fit on the disk fails only its own run.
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
                    batches.insert(connection, commit.batch)
        except StoreError as error:
            return error
        except Exception as error:  # such as MemoryError. Were this thread to die, every run would hang
            return StoreError(f"the store {self._store.path} can't be written: {error!r}")
        return None

    def _read_inbox(self) -> None:
        try:
            unread = inbox.unread(self._store)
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
