"""The handle of a run that workers execute. The run goes on when the client leaves."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.executor.questions import QuestionCallback, QuestionForwarder
from goalgraph.journal.store import Store
from goalgraph.record import Recorder, RunRecord, fold_event
from goalgraph.runs.handle import POLL_SECONDS, Canceller, Listener, ListenerGroup, RunHandle
from goalgraph.runs.result import Result
from goalgraph.temporal.client.workflow_client import WorkflowClient
from goalgraph.threads import in_thread

_QUIET_SECONDS = 3  # after this long without an event, the client checks on the workflow


class RemoteRun(RunHandle):
    """Polls the store for the run's events, and puts its questions to a person."""

    def __init__(
        self,
        store: Store,
        workflow: WorkflowClient,
        record: RunRecord,
        *,
        canceller: Canceller,
        listeners: Sequence[Listener],
        ask: QuestionCallback | None,
    ) -> None:
        super().__init__(workflow.run_id, record, canceller, started_here=True)
        self._store, self._workflow = store, workflow
        self._listeners = ListenerGroup(listeners, record, self._warn)
        self._on_question = ask
        self._asker = QuestionForwarder(_Replies(record, self._reply), self._on_question, self._decline)
        self._settled: set[str] = set()  # questions that the workflow has been told about, or is about to be
        self._sending: set[asyncio.Task[Any]] = set()
        self._advanced, self._ended = asyncio.Event(), asyncio.Event()
        self._error: BaseException | None = None
        self._last_warning: str | None = None

    async def catch_up(self) -> bool:
        events = await in_thread(self._store.events, self.run_id, len(self.record.events))
        for event in events:
            fold_event(self.record, event)
            self._listeners.notify(event)
            if type(event) is ev.Answered:
                self._asker.withdraw(event.question)
                self._settled.discard(event.question)
        if events:
            self._advanced.set()
            self._advanced = asyncio.Event()
        return bool(events)

    async def follow(self) -> None:
        """Follow the run until it stops. Cancel this to leave the run."""
        try:
            last_event, asked = monotonic(), -1
            while self.record.status == "running":
                if self._on_question and asked != len(self.record.events):
                    asked = len(self.record.events)
                    self._ask_questions()
                await asyncio.sleep(POLL_SECONDS)
                if await self.catch_up():
                    last_event = monotonic()
                elif monotonic() - last_event > _QUIET_SECONDS:
                    self._warn(await self._workflow.diagnose())
                    last_event = monotonic()
        except Exception as error:
            self._error = error
        finally:
            for task in [*self._asker.pending.values(), *self._sending]:
                task.cancel()
            if self.record.status == "running":
                left = f"this process has left run {self.run_id}, which goes on without it"
                self._error = self._error or GoalgraphError(left)
                if self._on_question:
                    await self._workflow.decline(None)

    def end(self) -> None:
        self._ended.set()
        self._advanced.set()

    async def result(self) -> Result:
        await self._ended.wait()
        if self._error:
            raise self._error
        return Result(self.record, self.output_schema)

    async def events(self, after: int = 0) -> AsyncIterator[ev.Event]:
        while True:
            while after < len(self.record.events):
                yield self.record.events[after]
                after += 1
            if self._ended.is_set():
                return
            await self._advanced.wait()

    def _warn(self, text: str | None) -> None:
        """Show a warning without storing it, since it only concerns this client."""
        if text and text != self._last_warning:
            note = ev.Noted(at=self.record.seconds, text=text, level="warning", topic="temporal")
            self.record.notes.append(note)
            self._listeners.notify(note)
        self._last_warning = text

    def _ask_questions(self) -> None:
        for asked in self.record.open_questions():
            if asked.question not in self._settled:
                self._asker.offer(asked)
        self._decline()

    def _decline(self) -> None:
        unanswered = {asked.question for asked in self.record.unanswered()}
        if declined := unanswered - self._settled - self._asker.pending.keys():
            self._settled |= declined
            self._in_background(self._workflow.decline(sorted(declined)))

    def _reply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Answered):
            self._settled.add(event.question)
            self._in_background(self._deliver(event))
        elif isinstance(event, ev.Noted):
            self._warn(event.text)

    async def _deliver(self, answered: ev.Answered) -> None:
        try:
            await self._workflow.send([answered])
        except GoalgraphError as error:
            self._warn(str(error))
            with suppress(GoalgraphError):
                await self._workflow.decline([answered.question])

    def _in_background(self, call: Coroutine[Any, Any, None]) -> None:
        self._sending.add(task := asyncio.create_task(call))
        task.add_done_callback(self._sending.discard)


class _Replies(Recorder):
    """Hands a person's answers to a callback instead of recording them."""

    def __init__(self, record: RunRecord, reply: Callable[[ev.Event], None]) -> None:
        super().__init__(record)
        self._reply = reply

    def emit(self, event: ev.Event) -> None:
        self._reply(event)
