"""A client's calls to one launch of a run: to its workflow, and to its shared log."""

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
from goalgraph.journal import mirror
from goalgraph.journal.shared_log import END, Segments, SharedStorage
from goalgraph.journal.store import Store, stopping_events
from goalgraph.record import encode_event, fold
from goalgraph.runs.secrets import SecretMasker
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared import messages as msg
from goalgraph.temporal.shared.connection import TemporalSettings, has_workers
from goalgraph.temporal.shared.log import SharedLog
from goalgraph.temporal.shared.manifests import refuse_keys
from goalgraph.threads import in_thread

_RPC = timedelta(seconds=5)
_CHECK_SECONDS = 1
# Temporal lists a worker for minutes after its death, so a task that nobody takes is the better sign.
_UNLISTED_SECONDS, _UNTAKEN_SECONDS = 3, 10
_LIVE = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class NoWorker(GoalgraphError):
    pass


class _WorkflowGone(GoalgraphError):
    """The workflow has closed without ending the shared log."""


class _LogGone(GoalgraphError):
    """The launch's folder is no longer in the shared storage, so no worker can go on."""


class WorkflowClient:
    """Starts a launch's workflow, sends it inputs and checks its health."""

    def __init__(self, store: Store, settings: TemporalSettings, client: Client, launch: str) -> None:
        self.run_id = launch.partition("/")[0]
        self.segments = Segments(SharedStorage(settings.storage), launch)
        self._store, self._settings, self._client = store, settings, client
        self._workflow = client.get_workflow_handle(msg.workflow_id(launch))
        self._untaken: dict[int, float] = {}  # a task's scheduled time -> when it was first seen here

    async def start(self, *, attended: bool) -> None:
        """Return once a worker has begun the run. If this raises InputError, no worker ever will."""
        async with SharedLog(self.segments) as shared_log:
            try:
                await self._client.start_workflow(
                    msg.WORKFLOW,
                    msg.WorkflowInput(self.segments.launch, attended),
                    id=self._workflow.id,
                    task_queue=self._settings.task_queue,
                    rpc_timeout=_RPC,
                )
                await self._until(shared_log, lambda: shared_log.position)
            except (GoalgraphError, RPCError, asyncio.CancelledError) as error:
                if await self._withdraw(shared_log, str(error) or "its client left"):
                    await self._terminate("it could not begin")
                if isinstance(error, asyncio.CancelledError):
                    raise
            if shared_log.refused:
                raise InputError(shared_log.refused.message, shared_log.refused.faults)

    async def send(self, events: Sequence[ev.Event]) -> bool:
        """Send inputs to the machine and wait until it has them. Returns False if the run stopped first."""
        refuse_keys([event.to_dict() for event in events])
        masked = SecretMasker({}, (), has_file=False).mask_lines(list(map(encode_event, events)))
        last = 0

        def propose() -> list[bytes]:
            nonlocal last
            last = shared_log.proposed + len(events)
            return [control.encode_line(control.Proposed(), line) for line in masked]

        async with SharedLog(self.segments) as shared_log:
            try:
                await self._until(shared_log, lambda: shared_log.position)
                if not await shared_log.write(propose):
                    return False
                with suppress(RPCError):  # the wait below reports the cause
                    inputs = shared_log.pending_inputs()
                    await self._workflow.signal(msg.INPUTS_SIGNAL, inputs, rpc_timeout=_RPC)
                await self._until(shared_log, lambda: shared_log.applied >= last)
            except _WorkflowGone as gone:
                await self._force_end(shared_log, "interrupted", str(gone))
            except _LogGone as gone:
                if not isinstance(stop := events[0], ev.StopRequested):
                    raise
                await self._terminate(stop.reason)
                await in_thread(self._end_in_store, stop.status, f"{stop.reason}, after {gone}")
            except NoWorker as error:
                stop = events[0]
                if not isinstance(stop, ev.StopRequested):
                    raise NoWorker(f"{error}. The request is stored, and waits for one") from None
                await self._force_end(shared_log, stop.status, stop.reason)
                await self._terminate(stop.reason)
            return 0 < last <= shared_log.applied

    async def decline(self, questions: list[str] | None) -> None:
        with suppress(RPCError):
            await self._workflow.signal(msg.DECLINE_SIGNAL, questions, rpc_timeout=_RPC)

    async def diagnose(self) -> str | None:
        """Say what keeps the run from moving, if anything. A run whose workflow is gone is interrupted."""
        try:
            await self._check()
        except _WorkflowGone as gone:
            async with SharedLog(self.segments) as shared_log:
                await self._force_end(shared_log, "interrupted", str(gone))
        except GoalgraphError as error:
            return f"{error}. The run goes on when that is mended"
        return None

    async def _until(self, shared_log: SharedLog, condition: Callable[[], object]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    return await shared_log.until(condition)
            await self._check()

    async def _check(self) -> None:
        address, queue = self._settings.address, self._settings.task_queue
        if not await in_thread(self.segments.storage.exists, f"{self.segments.launch}/ticket"):
            raise _LogGone(f"the run's log was deleted from {self._settings.storage}")
        try:
            described = await self._workflow.describe(rpc_timeout=_RPC)
            if described.status not in _LIVE:
                raise _WorkflowGone(await self._why_closed(described.status))
            raw = described.raw_description
            task = raw.pending_workflow_task
            waits = [each.scheduled_time for each in raw.pending_activities if _is_untaken_bookkeeping(each)]
            if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
                waits.append(task.scheduled_time)
            now = time.monotonic()
            stamps = (since.ToNanoseconds() for since in waits)
            self._untaken = {stamp: self._untaken.get(stamp, now) for stamp in stamps}
            waited = now - min(self._untaken.values(), default=now)
            is_late = waited > _UNLISTED_SECONDS
            if waited > _UNTAKEN_SECONDS or (is_late and not await has_workers(self._client, queue)):
                raise NoWorker(
                    f"no worker is on the task queue {queue!r} of Temporal at {address}"
                    " (`goalgraph worker` starts one)"
                )
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise _WorkflowGone(f"Temporal at {address} does not know its workflow") from None
            raise GoalgraphError(f"Temporal can't be reached at {address}: {error.message}") from None

    async def _why_closed(self, status: WorkflowExecutionStatus | None) -> str:
        if status == WorkflowExecutionStatus.FAILED:
            try:
                await self._workflow.result(rpc_timeout=_RPC)
            except WorkflowFailureError as failure:
                return f"its workflow failed: {failure.cause.__cause__ or failure.cause}"
        return f"its workflow was {status.name.lower().replace('_', ' ') if status else 'closed'} in Temporal"

    async def _withdraw(self, shared_log: SharedLog, reason: str) -> bool:
        """Refuse the launch, unless a worker has begun it. Returns whether it was refused."""
        lines = [control.encode_line(control.Refused(reason)), END]
        return await shared_log.write(lambda: [] if shared_log.position else lines)

    async def _force_end(self, shared_log: SharedLog, status: ev.RunStatus, reason: str) -> None:
        """End the shared log in the workflow's place, which fences off every worker."""
        await self._withdraw(shared_log, reason)
        while not shared_log.ended:
            position = shared_log.position
            record = fold(await in_thread(self._store.events, self.run_id))
            at = time.time() - record.started.created if record.started else 0.0
            lines = [*map(encode_event, stopping_events(record, status, reason, at=at)), END]
            await shared_log.write(lambda: lines if shared_log.position == position else [])  # noqa: B023

    def _end_in_store(self, status: ev.RunStatus, reason: str) -> None:
        if source := self._store.source(self.run_id):
            record = fold(self._store.events(self.run_id))
            ending = stopping_events(record, status, reason, at=record.seconds)
            mirror.end_without_log(self._store.database, source, list(map(encode_event, ending)))

    async def _terminate(self, reason: str) -> None:
        with suppress(RPCError):
            await self._workflow.terminate(reason=reason, rpc_timeout=_RPC)


def _is_untaken_bookkeeping(pending: PendingActivityInfo) -> bool:
    """Only bookkeeping that waits shows a lack of workers, since a job may wait long for a slot."""
    is_untaken = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    return is_untaken and pending.activity_type.name != msg.RUN_JOB
