"""The local backend, which drives each run as a task of this process's event loop."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError, StoreError
from goalgraph.executor.driver import Driver
from goalgraph.journal.database import StoreLost
from goalgraph.journal.leases import Lease
from goalgraph.journal.sink import MemorySink, Sink, Writer
from goalgraph.journal.store import Store, stopping_events
from goalgraph.plan.output_type import TypedSchema
from goalgraph.record import Recorder, RunRecord, Scope, fold
from goalgraph.record.effects import can_be_undone
from goalgraph.runs.backend import LaunchRequest, call_on_waiting, create_run, opening_events
from goalgraph.runs.decisions import OnQuestion, asking, is_open, require_open
from goalgraph.runs.handle import Canceller, Listener, ListenerGroup, RunHandle
from goalgraph.runs.plan_keeper import PlanKeeper
from goalgraph.runs.rerun import Provenance, Rerun
from goalgraph.runs.resources import Resources, RunKit, masker_for
from goalgraph.runs.result import Result
from goalgraph.runs.resume import Decider, Resume, UnstoredInputs, check_edits
from goalgraph.runs.secrets import SecretMasker
from goalgraph.threads import in_thread
from goalgraph.tools.call.toolbox import Confirm

StopStatus = Literal["interrupted", "timed_out"]
_MOST_KEPT_FOR_UNDO = 1000  # runs


@dataclass
class _Launch:
    """One launch in progress."""

    request: LaunchRequest
    lease: Lease | None  # None until a new run is in the store
    ready: asyncio.Future[LiveRun]  # what the caller of `launch` waits for
    run: LiveRun | None = None


class LocalBackend:
    """The `Backend` of this process. Runs beyond `max_runs` are queued."""

    def __init__(
        self,
        store: Store,
        resources: Resources,
        *,
        canceller: Canceller,
        listeners: Sequence[Listener],
        on_question: OnQuestion | None,
        max_runs: int | None,
    ) -> None:
        if max_runs is not None and max_runs < 1:
            raise InputError(f"max_runs must be at least 1, not {max_runs}")
        self._slots = asyncio.Semaphore(max_runs) if max_runs else None
        self.live: dict[str, LiveRun] = {}
        self.unstored: dict[str, UnstoredInputs] = {}
        self._undoable: deque[str] = deque()
        self._store, self._resources, self._plans = store, resources, PlanKeeper(store)
        self.canceller, self.listeners, self.on_question = canceller, listeners, on_question
        self.writer = Writer(store)
        self._launches: dict[asyncio.Task[None], _Launch] = {}

    @property
    def live_runs(self) -> int:
        return len(self.live)

    async def launch(self, request: LaunchRequest, lease: Lease | None = None) -> RunHandle:
        launch = _Launch(request, lease, asyncio.get_running_loop().create_future())
        task = asyncio.create_task(self._run(launch), name="goalgraph-run")
        self._launches[task] = launch
        task.add_done_callback(self._forget)
        try:
            run = await launch.ready
        except asyncio.CancelledError:
            if launch.ready.cancelled():
                task.cancel()
            raise
        await run.committed()
        return run

    async def rejoin(self, run_id: str, *, only_check: bool) -> None:
        """A local run never goes on without its engine, so there is nothing to rejoin."""

    async def send(self, run_id: str, events: Sequence[ev.Event]) -> bool:
        run = self.live.get(run_id)
        if run is None or not run.takes_inputs:
            return False
        require_open(run.record, events)
        check_edits(run.kit, run.record, events)
        for event in events:
            run.receive(event)
        await run.committed()
        return True

    async def close(self) -> None:
        while self._launches:
            for run in self.live.values():
                run.interrupt("the engine was closed")
            for task, launch in self._launches.items():
                if not launch.ready.done():
                    task.cancel()
            await asyncio.wait(self._launches)
        self.writer.close()

    async def _run(self, launch: _Launch) -> None:
        """A run's task: open the kit, drive the run, and report how it ended."""
        request = launch.request
        error: BaseException | None = None
        try:
            estimates = await in_thread(self._store.estimates)
            async with request.open_kit(
                self._resources, estimates=estimates, plans=self._plans, confirm=_confirmer(request)
            ) as kit:
                try:
                    run, opening = await self._register(launch, kit)
                    if launch.ready.done():  # the caller has just given up
                        run.interrupt()
                    else:
                        launch.ready.set_result(run)
                    await run.drive(opening, self._slots)
                except Exception as caught:  # caught here, or one of the kit's task groups would wrap it
                    error = caught
                finally:
                    self._release(launch)
            if launch.run and not error and launch.run.record.awaits_people:
                await call_on_waiting(self._resources.hooks, self._store, launch.run.record)
        except Exception as caught:
            error = error or caught
        except BaseException:
            error = (
                GoalgraphError("the run's task was cancelled; the run can be resumed") if launch.run else None
            )
            raise
        finally:
            self._release(launch)
            if launch.run:
                launch.run.end(error)
            elif error and not launch.ready.done():
                launch.ready.set_exception(error)

    async def _register(self, launch: _Launch, kit: RunKit) -> tuple[LiveRun, list[ev.Event]]:
        """Make the opening events, and enter the run in the store and in `live`."""
        request, masker = launch.request, masker_for(kit)
        opening = opening_events(request, kit, masker)
        lease = launch.lease = launch.lease or await create_run(self._store, opening[0], request)
        decided = request.decided if isinstance(request, Resume) else None
        run = launch.run = self.live[lease.run_id] = LiveRun(self, kit, lease, masker, decided)
        typed = kit.goal.output_schema if isinstance(kit.goal.output_schema, TypedSchema) else None
        if request.tools or masker.written or typed is not None:
            self.unstored[run.run_id] = UnstoredInputs(request.tools, masker.written, typed)
        return run, opening

    def _release(self, launch: _Launch) -> None:
        if (run := launch.run) and self.live.get(run.run_id) is run:
            del self.live[run.run_id]
            if run.run_id in self.unstored and run.record.is_final:
                self.retire(run.record)
        if launch.lease:
            launch.lease.release()

    def retire(self, record: RunRecord) -> None:
        """Forget a final run's Python tools, unless it is among the latest that may yet be undone."""
        if not can_be_undone(record):
            self.unstored.pop(record.run_id, None)
        elif record.run_id in self.unstored:
            self._undoable.append(record.run_id)
            if len(self._undoable) > _MOST_KEPT_FOR_UNDO:
                self.unstored.pop(self._undoable.popleft(), None)

    def _forget(self, task: asyncio.Task[None]) -> None:
        launch = self._launches.pop(task)
        self._release(launch)  # a task that is cancelled before it begins runs none of its own code
        if not launch.ready.done():
            launch.ready.set_exception(GoalgraphError("the engine was closed before the run began"))


def _confirmer(request: LaunchRequest) -> Confirm | None:
    """The check against repeating side effects, for a rerun and for the resume of one."""
    if isinstance(request, Rerun):
        return Provenance.left_by(request.original).passed_on((), repeat=request.repeat).confirmer()
    return Provenance.noted_in(request.record.notes).confirmer() if isinstance(request, Resume) else None


class LiveRun(RunHandle):
    """The handle on a run that this process is driving. `decided` holds answers given in advance."""

    def __init__(
        self, backend: LocalBackend, kit: RunKit, lease: Lease, masker: SecretMasker, decided: Decider | None
    ) -> None:
        super().__init__(lease.run_id, lease.record, backend.canceller, started_here=True)
        self.kit, self.output_schema = kit, kit.goal.output_schema
        self._sink: Sink | MemorySink
        if lease.store.path is None:
            self._sink, sink = MemorySink(lease, mask=masker.mask_lines), None
        else:
            self._sink = sink = Sink(
                backend.writer, lease, mask=masker.mask_lines, receive=self.receive, failed=self._stop_for
            )
        elapsed = time.time() - self.record.started.created if self.record.started else 0.0
        ask = asking(self.record, decided, backend.on_question)
        self._driver = Driver(kit, sink=sink, record=self.record, elapsed=elapsed, on_question=ask)
        self._unscheduled = _UnscheduledRecorder(self._driver, sink)
        if listeners := backend.listeners:
            group = ListenerGroup(listeners, self.record, self._warn_soon, masker.redact)
            self._driver.listeners.append(group.notify)
        self._began = self._driver.now()
        self._queued: asyncio.Future[Any] | None = None
        self._readers: list[asyncio.Event] = []
        self._ended = asyncio.Event()
        self._error: BaseException | None = None

    async def drive(self, opening: Sequence[ev.Event], slots: asyncio.Semaphore | None) -> None:
        has_slot = False
        try:
            if slots and slots.locked():
                has_slot, opening = await self._queue(opening, slots), ()
            elif slots:
                has_slot = await slots.acquire()
            await self._driver.run(opening)
            await self.kit.after_run(Scope(self._unscheduled))
        finally:
            if slots and has_slot:
                slots.release()
            await self._sink.close(self._tool_times())

    async def _queue(self, opening: Sequence[ev.Event], slots: asyncio.Semaphore) -> bool:
        """Store the opening and wait for a free slot. False if the run was told to stop first."""
        for event in opening:
            self._unscheduled.emit(event)
        self._queued = asyncio.ensure_future(slots.acquire())
        try:
            await asyncio.wait([self._queued])
            return not self._queued.cancelled()
        finally:
            self._queued.cancel()
            self._queued = None

    def end(self, error: BaseException | None) -> None:
        """Wake everyone who waits for the result or reads the events."""
        if isinstance(error, StoreLost):
            error = StoreError(f"{error}. Run {self.run_id} has stopped")
        elif isinstance(error, StoreError):
            error = StoreError(f"{error}. Run {self.run_id} has stopped, and can be resumed")
        self._error = error
        self._ended.set()
        for reader in self._readers:
            reader.set()

    async def committed(self) -> None:
        """Return once all that has happened so far is in the store."""
        if not self._ended.is_set():
            await self._sink.flush(False)

    @property
    def takes_inputs(self) -> bool:
        return self.record.status == "running" and not self._driver.has_finished

    def receive(self, event: ev.Event) -> bool:
        """Take an event from outside. False if the run has stopped: the event is then for its next owner."""
        if not self.takes_inputs:
            return False
        if isinstance(event, ev.Answered) and not is_open(self.record, event.question):
            return True
        if self._queued and not isinstance(event, ev.StopRequested):
            self._unscheduled.emit(event)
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
        """End the record from another thread, when the loop is stuck and the process is about to exit."""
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
        return Result(self.record, self.output_schema)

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


class _UnscheduledRecorder(Recorder):
    """Records events that the scheduler must not act on: while a run is queued, and after it has finished."""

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
