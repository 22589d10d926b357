"""A client's dealings with one launch of a run: its workflow, and its log."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal.segments import END, Segments
from goalgraph.journal.storage import Storage
from goalgraph.journal.store import Store, stopping_events
from goalgraph.record import encode_event, fold
from goalgraph.runs.secrets import Veil
from goalgraph.temporal import messages as msg
from goalgraph.temporal import notes
from goalgraph.temporal.backend import Backend, has_workers
from goalgraph.temporal.ledger import Ledger
from goalgraph.temporal.tickets import refuse_keys
from goalgraph.threads import in_thread

_RPC = timedelta(seconds=5)
_CHECK_SECONDS = 1
# Temporal lists a worker for minutes after its death, so a task that nobody takes says more than that list.
_UNLISTED_SECONDS, _UNTAKEN_SECONDS = 3, 10
_LIVE = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class NoWorker(GoalgraphError):
    pass


class _Gone(GoalgraphError):
    """The workflow has closed, and has not ended the log."""


class Contact:
    def __init__(self, store: Store, backend: Backend, client: Client, launch: str) -> None:
        self.run_id = launch.partition("/")[0]
        self.segments = Segments(Storage(backend.storage), launch)
        self._store, self._backend, self._client = store, backend, client
        self._workflow = client.get_workflow_handle(msg.workflow_id(launch))
        self._untaken: dict[int, float] = {}  # tasks, and since when on this machine's clock

    async def start(self, *, attended: bool) -> None:
        """Return once a worker has begun the run. Raises InputError, and then none ever will."""
        async with Ledger(self.segments) as ledger:
            try:
                await self._client.start_workflow(
                    msg.WORKFLOW,
                    msg.Course(self.segments.launch, attended),
                    id=self._workflow.id,
                    task_queue=self._backend.task_queue,
                    rpc_timeout=_RPC,
                )
                await self._until(ledger, lambda: ledger.position)
            except (GoalgraphError, RPCError, asyncio.CancelledError) as error:
                if await self._withdraw(ledger, str(error) or "its client left"):
                    await self._terminate("it could not begin")
                if isinstance(error, asyncio.CancelledError):
                    raise
            if ledger.refused:
                raise InputError(ledger.refused.message, ledger.refused.faults)

    async def tell(self, events: Sequence[ev.Event]) -> bool:
        """True once the machine has heard them. False if the run has stopped first."""
        refuse_keys([event.to_dict() for event in events])
        whole = Veil({}, (), has_file=False).cover_lines(list(map(encode_event, events)))
        last = 0

        def propose() -> list[bytes]:
            nonlocal last
            last = ledger.proposed + len(events)
            return [notes.line_of(notes.Proposed(), line) for line in whole]

        async with Ledger(self.segments) as ledger:
            try:
                await self._until(ledger, lambda: ledger.position)
                if not await ledger.write(propose):
                    return False
                with suppress(RPCError):  # the wait finds out why
                    await self._workflow.signal("hear", ledger.news(), rpc_timeout=_RPC)
                await self._until(ledger, lambda: ledger.heard >= last)
            except _Gone as gone:
                await self._seal(ledger, "interrupted", str(gone))
            except NoWorker as error:
                stop = events[0]
                if not isinstance(stop, ev.StopRequested):
                    raise NoWorker(f"{error}. The request is stored, and waits for one") from None
                await self._seal(ledger, stop.status, stop.reason)
                await self._terminate(stop.reason)
            return 0 < last <= ledger.heard

    async def decline(self, questions: list[str] | None) -> None:
        with suppress(RPCError):
            await self._workflow.signal("decline", questions, rpc_timeout=_RPC)

    async def trouble(self) -> str | None:
        """What keeps the run from moving. If its workflow is gone, it is ended as interrupted."""
        try:
            await self._check()
        except _Gone as gone:
            async with Ledger(self.segments) as ledger:
                await self._seal(ledger, "interrupted", str(gone))
        except GoalgraphError as error:
            return f"{error}. The run goes on when that is mended"
        return None

    async def _until(self, ledger: Ledger, holds: Callable[[], object]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    return await ledger.until(holds)
            await self._check()

    async def _check(self) -> None:
        backend = self._backend
        try:
            described = await self._workflow.describe(rpc_timeout=_RPC)
            if described.status not in _LIVE:
                raise _Gone(await self._why_closed(described.status))
            raw = described.raw_description
            task = raw.pending_workflow_task
            waits = [each.scheduled_time for each in raw.pending_activities if _is_untaken_bookkeeping(each)]
            if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
                waits.append(task.scheduled_time)
            now = time.monotonic()
            stamps = (since.ToNanoseconds() for since in waits)
            self._untaken = {stamp: self._untaken.get(stamp, now) for stamp in stamps}
            waited = now - min(self._untaken.values(), default=now)
            if waited > _UNTAKEN_SECONDS or (
                waited > _UNLISTED_SECONDS and not await has_workers(self._client, backend.task_queue)
            ):
                raise NoWorker(
                    f"no worker is on the task queue {backend.task_queue!r} of Temporal at {backend.address}"
                    " (`goalgraph worker` starts one)"
                )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise _Gone(f"Temporal at {backend.address} does not know its workflow") from None
            raise GoalgraphError(f"Temporal can't be reached at {backend.address}: {error.message}") from None

    async def _why_closed(self, status: WorkflowExecutionStatus | None) -> str:
        if status == WorkflowExecutionStatus.FAILED:
            try:
                await self._workflow.result(rpc_timeout=_RPC)
            except WorkflowFailureError as failure:
                return f"its workflow failed: {failure.cause.__cause__ or failure.cause}"
        return f"its workflow was {status.name.lower().replace('_', ' ') if status else 'closed'} in Temporal"

    async def _withdraw(self, ledger: Ledger, reason: str) -> bool:
        lines = [notes.line_of(notes.Refused(reason)), END]
        return await ledger.write(lambda: [] if ledger.position else lines)

    async def _seal(self, ledger: Ledger, status: ev.RunStatus, reason: str) -> None:
        """End the log in the workflow's place. That fences every worker."""
        await self._withdraw(ledger, reason)
        while not ledger.ended:
            position = ledger.position
            record = fold(await in_thread(self._store.events, self.run_id))
            at = time.time() - record.started.created if record.started else 0.0
            lines = [*map(encode_event, stopping_events(record, status, reason, at=at)), END]
            await ledger.write(lambda: lines if ledger.position == position else [])  # noqa: B023

    async def _terminate(self, reason: str) -> None:
        with suppress(RPCError):
            await self._workflow.terminate(reason=reason, rpc_timeout=_RPC)


def _is_untaken_bookkeeping(pending: PendingActivityInfo) -> bool:
    """A step may wait long for a slot, but the other activities never do."""
    is_untaken = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    return is_untaken and pending.activity_type.name != "enter"
