"""Following a run: handles, which work wherever it is running, and listeners."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Generic

from goalgraph import events as ev
from goalgraph.journal.store import Store, mark_abandoned
from goalgraph.record import RunRecord, fold_event
from goalgraph.runs.result import Output, Result
from goalgraph.threads import in_thread

POLL_SECONDS = 0.05
Canceller = Callable[[str, str], Awaitable[Result]]
Listener = Callable[[RunRecord, ev.Event], None]
Redact = Callable[[ev.Event], ev.Event]


class RunHandle(ABC, Generic[Output]):
    """A caller's handle on one run, as `Engine.start` returns it.

    Attributes:
        run_id: The run's id.
        record: The run so far, with its `run_id`, `status`, `goal` and `events`.
        started_here: False if this engine launched no work, as with a `key` that was used before.
    """

    output_schema: dict[str, Any] | None = None  # the goal's, if this process has the type behind it

    def __init__(self, run_id: str, record: RunRecord, canceller: Canceller, *, started_here: bool) -> None:
        self.run_id = run_id
        self.record = record
        self.started_here = started_here
        self._canceller = canceller

    @abstractmethod
    def events(self, after: int = 0) -> AsyncIterator[ev.Event]:
        """The events so far, then the live ones until the run stops. Any number of readers may join.

        Args:
            after: How many events to leave out. `TextStreamed` comes only live, and doesn't count.
        """

    @abstractmethod
    async def result(self) -> Result[Output]:
        """Wait until the run stops. Cancelling this wait leaves the run alone."""

    async def cancel(self, reason: str = "") -> Result:
        """End the run for good.

        Args:
            reason: Why, for the run's `stop_reason`.
        """
        return await self._canceller(self.run_id, reason)

    def interrupt(self, reason: str = "") -> None:
        """Stop a run of this engine so that it can be resumed. Another process's run is left alone.

        Args:
            reason: Why, for the run's `stop_reason`.
        """
        return

    def __repr__(self) -> str:
        return f"<RunHandle {self.run_id} {self.record.status}>"


class StoredRun(RunHandle):
    """A run that has stopped or that another process owns, followed through the store."""

    def __init__(self, store: Store, run_id: str, record: RunRecord, canceller: Canceller) -> None:
        super().__init__(run_id, record, canceller, started_here=False)
        self._store = store

    async def events(self, after: int = 0) -> AsyncIterator[ev.Event]:
        while True:
            while after < len(self.record.events):
                yield self.record.events[after]
                after += 1
            if self.record.status != "running":
                return
            await self._catch_up()

    async def result(self) -> Result:
        while self.record.status == "running":
            await self._catch_up()
        return Result(self.record, self.output_schema)

    async def _catch_up(self) -> None:
        await asyncio.sleep(POLL_SECONDS)
        known = len(self.record.events)
        summary = await in_thread(self._store.summary, self.run_id)
        new = await in_thread(self._store.events, self.run_id, known) if summary.events > known else []
        if self.record.status != "running" or len(self.record.events) != known:
            return  # another reader of this handle was quicker
        for event in new:
            fold_event(self.record, event)
        if (summary.status, summary.events, self.record.status) == (
            "interrupted",
            known + len(new),
            "running",
        ):
            mark_abandoned(self.record)


def event_for(listener: Listener, event: ev.Event, redact: Redact | None) -> ev.Event:
    return redact(event) if redact and getattr(listener, "wants_redacted", False) is True else event


class ListenerGroup:
    """One run's listeners. Watching must not break a run, so one that raises is dropped, with a warning.

    A listener that exports events, as a log does, sets `wants_redacted` and gets them through `redact`.
    """

    def __init__(
        self,
        listeners: Iterable[Listener],
        record: RunRecord,
        warn: Callable[[str], object],
        redact: Redact | None = None,
    ) -> None:
        self._listeners, self._record, self._warn = list(listeners), record, warn
        self._redact = redact

    def notify(self, event: ev.Event) -> None:
        for listener in self._listeners:
            try:
                listener(self._record, event_for(listener, event, self._redact))
            except Exception as error:
                self._listeners = [other for other in self._listeners if other is not listener]
                self._warn(f"a listener failed and was removed: {type(error).__name__}: {error}")
