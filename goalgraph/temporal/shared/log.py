"""One process's view of a run's shared log, and its way of appending to it.

A write is a function that returns lines. It is called when the shared log has been read to its end, and again
if another writer appended first. So its lines can depend on everything before them, which is how a worker
that has lost its job is fenced off.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal.shared_log import END, Segments, is_event
from goalgraph.record import decode_event
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared.control import ControlLine, Epoch
from goalgraph.temporal.shared.messages import Input, PendingInputs, Snapshot, strip
from goalgraph.threads import in_thread, wake

_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.04, 1.0
_RETRY_SECONDS = (0.1, 0.5, 2.0)

Observer = Callable[[ControlLine | None, bytes], None]  # with None, the bytes are an event of the run


@dataclass(slots=True)
class PendingWrite:
    """Lines that are waiting to be appended."""

    compose: Callable[[], Sequence[bytes]]  # returns no lines if the write no longer applies
    event: ev.Event | None = None  # the event in the lines, if the writer has already folded it
    last: bool = False  # it may fence off other writes, so it goes last in its segment
    stale: bool = False
    written: bool = False


@dataclass(slots=True)
class JobState:
    """What the shared log says of a job that is not closed."""

    epoch: Epoch = (0, 0)
    since: float | None = None  # when a worker claimed the job, for as long as one has it
    spent: float = 0.0
    outcome: bytes = b""
    cancel: control.Cancelled | None = None
    was_seized: bool = False  # its latest claim took it from a worker that never left it

    def worked(self, now: float) -> float:
        """The seconds for which workers have had the job."""
        return self.spent + (0.0 if self.since is None else now - self.since)


class SharedLog:
    """The state that the control lines add up to. While it is entered, a task reads and writes for it."""

    def __init__(self, segments: Segments, observer: Observer | None = None) -> None:
        self.segments, self._observer = segments, observer
        self.position = self.batch = self.applied = self.proposed = 0
        self.snapshot: Snapshot | None = None
        self.refused: control.Refused | None = None
        self.ended = False
        self.failure: StoreError | None = None
        self.jobs: dict[int, JobState] = {}
        self.closed: set[int] = set()
        self.reservations: dict[str, control.Reserved] = {}
        self.unapplied: dict[int, tuple[bytes, Input]] = {}  # proposed inputs by number: full, stripped
        self.pending_writes: list[PendingWrite] = []
        self.watchers = 0  # while there are any, the shared log is polled often
        self._waiters: list[asyncio.Future[None]] = []
        self._wakeup, self._advanced = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._poll(), name="goalgraph-shared-log")
        try:
            await self.commit()
        except BaseException:
            self._task.cancel()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        self._fail(StoreError("this process has left the run"))

    def add(self, write: PendingWrite) -> None:
        self.pending_writes.append(write)
        self._wakeup.set()

    async def commit(self) -> None:
        """Wait until the shared log is read to its end, and each pending write is durable or dropped."""
        if not self.failure:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._wakeup.set()
            await waiter
        if self.failure:
            raise self.failure

    async def write(self, compose: Callable[[], Sequence[bytes]], *, last: bool = False) -> bool:
        self.add(write := PendingWrite(compose, last=last))
        await self.commit()
        return write.written

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true or the shared log has ended."""
        self.watchers += 1
        try:
            if not condition():
                self._wakeup.set()
            while not (condition() or self.ended):
                if self.failure:
                    raise self.failure
                await self._advanced.wait()
        finally:
            self.watchers -= 1

    def job_state(self, job_id: int) -> JobState:
        return JobState() if job_id in self.closed else self.jobs.setdefault(job_id, JobState())

    def pending_inputs(self) -> PendingInputs:
        return PendingInputs(self.applied, [event for _, event in self.unapplied.values()])

    async def _poll(self) -> None:
        try:
            while True:
                self._wakeup.clear()
                if await self._exchange():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS if self.watchers else _IDLE_POLL_SECONDS):
                            await self._wakeup.wait()
        except StoreError as error:
            self._fail(error)
        except Exception as error:
            self._fail(StoreError(f"the log {self.segments.launch} can't be read: {error!r}"))

    async def _exchange(self) -> bool:
        """Append the pending writes. Returns False if there was more to read first."""
        writes, waiting = list(self.pending_writes), len(self._waiters)
        composed = [(write, write.compose()) for write in sorted(writes, key=lambda write: write.last)]
        lines = [] if self.ended else [line for _, some in composed for line in some]
        found = await self._append_or_read(lines)
        if found is None:
            self.position += 1
            del self.pending_writes[: len(writes)]
            for write, some in composed:
                write.written = bool(some)
                self._apply_lines(some, observe=write.event is None)
        elif found or lines:
            for segment in found:
                self.position += 1
                self._apply_lines(segment, observe=True)
            await asyncio.sleep(0 if found else _POLL_SECONDS)  # a network's cache can hide a new file
        else:
            del self.pending_writes[: len(writes)]
        if found is None or found:
            self._advanced.set()
            self._advanced = asyncio.Event()
        if found is not None and (found or lines):
            return False
        self._wake(waiting)
        return True

    async def _append_or_read(self, lines: list[bytes]) -> list[list[bytes]] | None:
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
        self._advanced.set()

    def _apply_lines(self, lines: Sequence[bytes], *, observe: bool) -> None:
        for raw in lines:
            if raw == END:
                self.ended = True
                continue
            line, event = (None, raw) if is_event(raw) else control.decode_line(raw)
            if line is not None:
                self._apply_control(line, event)
            if observe and self._observer:
                self._observer(line, event)

    def _apply_control(self, line: ControlLine, event: bytes) -> None:
        match line:
            case control.Began():
                self.snapshot = line.snapshot
            case control.Refused():
                self.refused = line
            case control.Claimed():
                job = self.job_state(line.job_id)
                job.was_seized = job.since is not None
                job.epoch, job.since = line.epoch, line.at if job.since is None else job.since
            case control.Left():
                job = self.job_state(line.job_id)
                job.spent += line.at - (line.at if job.since is None else job.since)
                job.since, job.outcome = None, event
            case control.Proposed():
                self.unapplied[self.proposed] = event, strip(decode_event(event))
                self.proposed += 1
            case control.Cancelled():
                self.job_state(line.job_id).cancel = line
            case control.Closed():
                self.jobs.pop(line.job_id, None)
                self.closed.add(line.job_id)
            case control.Decided():
                for index in range(self.applied, line.applied):
                    del self.unapplied[index]
                self.batch, self.applied = line.batch, line.applied
            case control.Reserved():
                self.reservations[line.name] = line
            case control.Released():
                self.reservations.pop(line.name, None)
        if self.reservations and isinstance(line, control.Claimed | control.Left | control.Closed):
            self.reservations = {k: v for k, v in self.reservations.items() if v.job_id != line.job_id}
