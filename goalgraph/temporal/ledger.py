"""One process's reading of a run's shared log, and its way of adding to it.

A draft is turned into lines only when the log has been read to its end, and again if another writer was
quicker. So it can make its lines depend on all that is before them, which is how a fence holds.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal.segments import END, Segments, is_event
from goalgraph.record import decode_event
from goalgraph.temporal import notes
from goalgraph.temporal.messages import Input, News, Opened, slim
from goalgraph.temporal.notes import Note, Turn
from goalgraph.threads import in_thread, wake

_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.04, 1.0
_RETRY_SECONDS = (0.1, 0.5, 2.0)

Observer = Callable[[Note | None, bytes], None]  # None: the bytes are an event of the run


@dataclass(slots=True)
class Draft:
    compose: Callable[[], Sequence[bytes]]  # no lines: it no longer holds, and is dropped
    event: ev.Event | None = None  # which the writer has taken into account already
    last: bool = False  # it may fence others, so it goes after those of its segment
    stale: bool = False
    written: bool = False


@dataclass(slots=True)
class Entry:
    """What the log says of an entry that is not closed."""

    turn: Turn = (0, 0)
    since: float | None = None  # while a worker has it
    spent: float = 0.0
    outcome: bytes = b""
    cancel: notes.Cancelled | None = None


class Ledger:
    def __init__(self, segments: Segments, observer: Observer | None = None) -> None:
        self.segments, self._observer = segments, observer
        self.position = self.batch = self.heard = self.proposed = 0
        self.opened: Opened | None = None
        self.refused: notes.Refused | None = None
        self.ended = False
        self.failure: StoreError | None = None
        self.entries: dict[int, Entry] = {}
        self.closed: set[int] = set()
        self.holds: dict[str, notes.Held] = {}
        self.unheard: dict[int, tuple[bytes, Input]] = {}  # proposals by number, whole and cut down
        self.drafts: list[Draft] = []
        self.watchers = 0  # with any, the log is read often
        self._waiters: list[asyncio.Future[None]] = []
        self._stirred, self._moved = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._keep_up(), name="goalgraph-ledger")
        try:
            await self.commit()
        except BaseException:
            self._task.cancel()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        self._fail(StoreError("this process has left the run"))

    def add(self, draft: Draft) -> None:
        self.drafts.append(draft)
        self._stirred.set()

    async def commit(self) -> None:
        """Return once the log has been read to its end, and every draft so far is durable or dropped."""
        if not self.failure:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._stirred.set()
            await waiter
        if self.failure:
            raise self.failure

    async def write(self, compose: Callable[[], Sequence[bytes]], *, last: bool = False) -> bool:
        self.add(draft := Draft(compose, last=last))
        await self.commit()
        return draft.written

    async def until(self, holds: Callable[[], object]) -> None:
        """Wait for this, or for the log's end."""
        self.watchers += 1
        try:
            if not holds():
                self._stirred.set()
            while not (holds() or self.ended):
                if self.failure:
                    raise self.failure
                await self._moved.wait()
        finally:
            self.watchers -= 1

    def entry(self, number: int) -> Entry:
        return Entry() if number in self.closed else self.entries.setdefault(number, Entry())

    def news(self) -> News:
        return News(self.heard, [event for _, event in self.unheard.values()])

    async def _keep_up(self) -> None:
        try:
            while True:
                self._stirred.clear()
                if await self._exchange():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS if self.watchers else _IDLE_POLL_SECONDS):
                            await self._stirred.wait()
        except StoreError as error:
            self._fail(error)
        except Exception as error:
            self._fail(StoreError(f"the log {self.segments.launch} can't be read: {error!r}"))

    async def _exchange(self) -> bool:
        """Write the drafts. False if there was more to read first."""
        drafts, waiting = list(self.drafts), len(self._waiters)
        composed = [(draft, draft.compose()) for draft in sorted(drafts, key=lambda draft: draft.last)]
        lines = [] if self.ended else [line for _, some in composed for line in some]
        found = await self._insisting(lines)
        if found is None:
            self.position += 1
            del self.drafts[: len(drafts)]
            for draft, some in composed:
                draft.written = bool(some)
                self._take(some, observe=draft.event is None)
        elif found or lines:
            for segment in found:
                self.position += 1
                self._take(segment, observe=True)
            await asyncio.sleep(0 if found else _POLL_SECONDS)  # a network's cache can hide a new file
        else:
            del self.drafts[: len(drafts)]
        if found is None or found:
            self._moved.set()
            self._moved = asyncio.Event()
        if found is not None and (found or lines):
            return False
        self._wake(waiting)
        return True

    async def _insisting(self, lines: list[bytes]) -> list[list[bytes]] | None:
        def attempt() -> list[list[bytes]] | None:
            return self.segments.append(self.position, lines) if lines else self.segments.read(self.position)

        for pause in _RETRY_SECONDS:
            with suppress(StoreError):
                return await in_thread(attempt)
            await asyncio.sleep(pause)
        return await in_thread(attempt)

    def _wake(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            wake(waiter)
        del self._waiters[:count]

    def _fail(self, error: StoreError) -> None:
        self.failure = self.failure or error
        self._wake(len(self._waiters))
        self._moved.set()

    def _take(self, lines: Sequence[bytes], *, observe: bool) -> None:
        for line in lines:
            if line == END:
                self.ended = True
                continue
            note, event = (None, line) if is_event(line) else notes.read_note(line)
            if note is not None:
                self._note(note, event)
            if observe and self._observer:
                self._observer(note, event)

    def _note(self, note: Note, event: bytes) -> None:
        match note:
            case notes.Began():
                self.opened = note.opened
            case notes.Refused():
                self.refused = note
            case notes.Claimed():
                entry = self.entry(note.entry)
                entry.turn, entry.since = note.turn, note.at if entry.since is None else entry.since
            case notes.Left():
                entry = self.entry(note.entry)
                entry.spent += note.at - (note.at if entry.since is None else entry.since)
                entry.since, entry.outcome = None, event
            case notes.Proposed():
                self.unheard[self.proposed] = event, slim(decode_event(event))
                self.proposed += 1
            case notes.Cancelled():
                self.entry(note.entry).cancel = note
            case notes.Closed():
                self.entries.pop(note.entry, None)
                self.closed.add(note.entry)
            case notes.Decided():
                for index in range(self.heard, note.heard):
                    del self.unheard[index]
                self.batch, self.heard = note.batch, note.heard
            case notes.Held():
                self.holds[note.name] = note
            case notes.Released():
                self.holds.pop(note.name, None)
        if self.holds and isinstance(note, notes.Claimed | notes.Left | notes.Closed):
            self.holds = {name: held for name, held in self.holds.items() if held.entry != note.entry}
