"""A run that this process is driving."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.executor.driver import Driver
from goalgraph.journal.leases import Lease
from goalgraph.journal.sink import Cover, MemorySink, Sink
from goalgraph.journal.store import stopping_events
from goalgraph.journal.writer import Writer
from goalgraph.record import RunLog, Scope, fold
from goalgraph.runs.handle import Canceller, RunHandle
from goalgraph.runs.listeners import Audience, Listener
from goalgraph.runs.people import Decider, OnQuestion, asking, is_open
from goalgraph.runs.result import Result
from goalgraph.wiring import WiredKit

StopStatus = Literal["interrupted", "timed_out"]


class _SideLog(RunLog):
    """Records without scheduling: while a run is queued, and after its driver has finished."""

    def __init__(self, driver: Driver, sink: Sink | None) -> None:
        super().__init__(driver.record)
        self._driver, self._sink = driver, sink

    def now(self) -> float:
        return self._driver.now()

    def emit(self, event: ev.Event) -> None:
        super().emit(event)
        if self._sink and type(event) is not ev.TextStreamed:
            self._sink.append(event)
        for listener in self._driver.listeners:
            listener(event)

    async def flush(self, sync: bool = True) -> None:
        await self._driver.flush(sync)


class LiveRun(RunHandle):
    """`decided` gives the decisions that were made beforehand; other questions go to `on_question`."""

    def __init__(
        self,
        kit: WiredKit,
        lease: Lease,
        *,
        writer: Writer,
        cover: Cover,
        elapsed: float,
        canceller: Canceller,
        listeners: Sequence[Listener],
        decided: Decider | None,
        on_question: OnQuestion | None,
    ) -> None:
        super().__init__(lease.run_id, lease.record, canceller, started_here=True)
        self.kit = kit
        self._sink: Sink | MemorySink
        if lease.store.path is None:
            self._sink, sink = MemorySink(lease, cover=cover), None
        else:
            self._sink = sink = Sink(writer, lease, cover=cover, receive=self.receive, failed=self._stop_for)
        self._driver = Driver(
            kit,
            sink=sink,
            record=lease.record,
            elapsed=elapsed,
            on_question=asking(lease.record, decided, on_question),
        )
        self._aside = _SideLog(self._driver, sink)
        if listeners:
            self._driver.listeners.append(Audience(listeners, self.record, self._warn_soon).tell)
        self._began = self._driver.now()
        self._queued: asyncio.Future[Any] | None = None
        self._readers: list[asyncio.Event] = []
        self._ended = asyncio.Event()
        self._error: BaseException | None = None

    async def drive(self, opening: Sequence[ev.Event], turns: asyncio.Semaphore | None) -> None:
        has_turn = False
        try:
            if turns and turns.locked():
                has_turn, opening = await self._queue(opening, turns), ()
            elif turns:
                has_turn = await turns.acquire()
            await self._driver.run(opening)
            await self.kit.after_run(Scope(self._aside))
        finally:
            if turns and has_turn:
                turns.release()
            await self._sink.close(self._tool_times())

    async def _queue(self, opening: Sequence[ev.Event], turns: asyncio.Semaphore) -> bool:
        """Store the opening and wait for a turn. False if the run was told to stop first."""
        for event in opening:
            self._aside.emit(event)
        self._queued = asyncio.ensure_future(turns.acquire())
        try:
            await asyncio.wait([self._queued])
            return not self._queued.cancelled()
        finally:
            self._queued.cancel()
            self._queued = None

    def end(self, error: BaseException | None) -> None:
        """Let go of all who wait for the run."""
        if isinstance(error, StoreError):
            error = StoreError(f"{error}. Run {self.run_id} has stopped, and can be resumed")
        self._error = error
        self._ended.set()
        for reader in self._readers:
            reader.set()

    async def committed(self) -> None:
        """Return once all that has happened so far is in the store."""
        if not self._ended.is_set():
            await self._sink.flush(False)

    def receive(self, event: ev.Event) -> bool:
        """Take an event from outside. False if it came too late, and is for the run's next owner."""
        if self.record.status != "running":
            return False
        if isinstance(event, ev.Answered) and not is_open(self.record, event.question):
            return True
        if self._queued and not isinstance(event, ev.StopRequested):
            self._aside.emit(event)
            return True
        self._driver.emit(event)
        if self._queued:
            self._queued.cancel()
        return True

    def interrupt(self, reason: str = "", status: StopStatus = "interrupted") -> None:
        self.receive(ev.StopRequested(status=status, reason=reason or "interrupted"))

    def time_left(self) -> float | None:
        """Seconds until the total timeout. None if there is none, or while its clock is stopped."""
        return self._driver.time_left()

    def abandon(self, status: StopStatus, reason: str) -> Result:
        """From another thread, when the loop is stuck and the process is about to exit: end the record."""
        events = list(self.record.events)
        record = fold(events)
        if record.status != "running":
            return Result(record)
        ending = stopping_events(record, status, reason, at=self._driver.now())
        record = fold([*events, *ending])
        self._sink.abandon(ending, record)
        return Result(record)

    async def result(self) -> Result:
        await self._ended.wait()
        if self._error:
            raise self._error
        return Result(self.record)

    async def events(self, after: int = 0) -> AsyncIterator[ev.Event]:
        unread = deque(self.record.events[after:])
        too_early = max(after - len(self.record.events), 0)
        arrived = asyncio.Event()

        def listen(event: ev.Event) -> None:
            nonlocal too_early
            if too_early:
                too_early -= type(event) is not ev.TextStreamed
            else:
                unread.append(event)
                arrived.set()

        self._driver.listeners.append(listen)
        self._readers.append(arrived)
        try:
            while True:
                while unread:
                    yield unread.popleft()
                if self._ended.is_set():
                    return
                arrived.clear()
                await arrived.wait()
        finally:
            self._readers.remove(arrived)
            with suppress(ValueError):
                self._driver.listeners.remove(listen)

    def _warn_soon(self, text: str) -> None:
        asyncio.get_running_loop().call_soon(Scope(self._driver).note, text, "warning", "listener")

    def _stop_for(self, failure: StoreError) -> None:
        self.interrupt(str(failure))

    def _tool_times(self) -> dict[str, float]:
        """The mean seconds of each tool's successful calls since this launch."""
        times = defaultdict(list)
        for call in self.record.tool_calls():
            called, returned = call.called, call.returned
            if returned and returned.outcome == "ok" and called.at >= self._began and not returned.cached:
                times[called.tool].append(returned.at - called.at)
        return {tool: sum(seconds) / len(seconds) for tool, seconds in times.items()}
