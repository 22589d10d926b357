"""A worker: runs the workflows of one task queue, and does their steps."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from temporalio import activity
from temporalio import worker as temporal
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal.shared_log import Segments, SharedStorage
from goalgraph.journal.store import Store
from goalgraph.models.protocol import Progress
from goalgraph.plan.goal import Goal
from goalgraph.runs.goals import read_goal
from goalgraph.runs.policy import undo_names
from goalgraph.runs.resources import Resources
from goalgraph.temporal.shared import manifests
from goalgraph.temporal.shared import messages as msg
from goalgraph.temporal.shared.connection import TemporalSettings, has_workers
from goalgraph.temporal.worker import bookkeeping
from goalgraph.temporal.worker.jobs import JobRunner
from goalgraph.temporal.worker.policy import WorkerPolicy
from goalgraph.temporal.worker.recorder import TakenOver
from goalgraph.temporal.worker.session import Session, WorkerContext
from goalgraph.temporal.worker.workflow import RunWorkflow
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks

_LAUNCH = re.compile(rf"{msg.WORKFLOW}/([0-9a-f]+/[0-9a-f]+)")
_IDLE_SECONDS = 120  # an unused session keeps the run's record and MCP servers for this long
# The SDK enters its sandbox for each payload, which makes a long history too slow to replay within a workflow
# task's 10 seconds. The import rules keep the machine pure without it.
RUNNER = temporal.UnsandboxedWorkflowRunner()


class Worker:
    """Serves one task queue inside `async with Worker(...)`.

    `operator` is a goal whose settings say what runs may use. At shutdown, steps get `grace` seconds to
    finish. Those that don't are left for other workers.
    """

    def __init__(
        self,
        backend: str,
        operator: Goal | None = None,
        *,
        tools: Iterable[Any] = (),
        model: Any = None,
        hooks: Hooks | None = None,
        deps: Any = None,
        role: str | None = None,
        slots: int = 32,
        grace: float = 30,
        takeover: float = 10,
        local_fallback: bool = False,
        progress: Progress | None = None,
    ) -> None:
        store = Store()
        self.backend = TemporalSettings.read(backend, store.folder)
        self._storage = SharedStorage(self.backend.storage)
        self._resources = Resources(
            tools=tools,
            model=model,
            hooks=hooks,
            folder=store.folder,
            hidden=[*store.files(), Path(self.backend.storage)],
            local_fallback=local_fallback,
            progress=progress,
        )
        self._operator = operator or read_goal("any goal")[0]
        self._deps, self._role = deps, role
        self._slots, self._grace, self._takeover = slots, grace, takeover
        self._sessions: dict[str, asyncio.Task[Session]] = {}  # by launch: the one that new activities join
        self._users: Counter[asyncio.Task[Session]] = Counter()
        self._last_used: dict[asyncio.Task[Session], float] = {}

    async def __aenter__(self) -> Self:
        resources, queue = self._resources, self.backend.task_queue
        async with AsyncExitStack() as stack:
            self._client = await self.backend.connect()
            await stack.enter_async_context(resources)
            async with resources.open_kit(self._operator, role=self._role, only_check=True) as kit:
                self.policy = WorkerPolicy(
                    self._operator, list(kit.toolbox.tools), undo_names(kit.toolbox.tools.values())
                )
            self._context = WorkerContext(
                resources, self.policy, queue, self._takeover, self._deps, self._role
            )
            stack.push_async_callback(self._close_sessions, everything=True)
            stack.callback(asyncio.create_task(self._close_idle_sessions()).cancel)
            await stack.enter_async_context(
                temporal.Worker(
                    self._client,
                    task_queue=msg.bookkeeping_queue(queue),
                    activities=[self.open_run, self.record_batch, self.read_clocks],
                    max_concurrent_activities=1000,
                    graceful_shutdown_timeout=timedelta(seconds=min(self._grace, 5)),
                )
            )
            await stack.enter_async_context(
                temporal.Worker(
                    self._client,
                    task_queue=queue,
                    workflows=[RunWorkflow],
                    activities=[self.run_job],
                    workflow_runner=RUNNER,
                    # Retrying a fault would hang the run, whereas after a failure it can be resumed.
                    workflow_failure_exception_types=[Exception],
                    max_concurrent_activities=self._slots,
                    graceful_shutdown_timeout=timedelta(seconds=self._grace),
                    sticky_queue_schedule_to_start_timeout=timedelta(seconds=min(self._takeover, 3)),
                    disable_eager_activity_execution=True,  # or a run's steps would keep to one worker
                    debug_mode=True,  # a patch to a plan of 100,000 steps would count as a deadlock
                )
            )
            self._exits = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    @activity.defn(name=msg.OPEN_RUN)
    async def open_run(self) -> msg.Snapshot | None:
        async with self._session() as session:
            return await bookkeeping.open_run(session)

    @activity.defn(name=msg.RECORD_BATCH)
    async def record_batch(self, batch: msg.Batch) -> msg.Receipt:
        async with self._session() as session:
            return await bookkeeping.record_batch(session, batch)

    @activity.defn(name=msg.READ_CLOCKS)
    async def read_clocks(self, job_ids: list[int]) -> dict[int, float]:
        async with self._session() as session:
            await session.shared_log.commit()
            now = session.recorder.now()
            return {job_id: session.shared_log.job_state(job_id).worked(now) for job_id in job_ids}

    @activity.defn(name=msg.RUN_JOB)
    async def run_job(self, job: msg.Job) -> msg.Report:
        info = activity.info()
        workflow = self._client.get_workflow_handle(info.workflow_id or "")

        async def signal(inputs: msg.PendingInputs) -> None:
            with suppress(RPCError):
                await workflow.signal(msg.INPUTS_SIGNAL, inputs)

        async with self._session(job) as session:
            return await JobRunner(session, job, info.attempt, signal, self._is_served).run()

    async def _is_served(self, queue: str) -> bool:
        try:
            return await has_workers(self._client, queue)
        except RPCError:
            return True

    @asynccontextmanager
    async def _session(self, job: msg.Job | None = None) -> AsyncIterator[Session]:
        """The session of the current activity's launch. Sends heartbeats, and translates errors."""
        info = activity.info()
        if not (named := _LAUNCH.fullmatch(info.workflow_id or "")):
            raise ApplicationError("this workflow was not started by goalgraph", non_retryable=True)
        launch = named[1]
        if launch not in self._sessions or not _is_usable(self._sessions[launch], job):
            self._sessions[launch] = asyncio.create_task(self._open_session(launch))
        opening = self._sessions[launch]
        self._users[opening] += 1
        heartbeats = asyncio.create_task(_send_heartbeats(info.heartbeat_timeout or timedelta(seconds=10)))
        try:
            yield await asyncio.shield(opening)
        except TakenOver as error:
            raise _retryable(str(error)) from None
        except GoalgraphError as error:
            is_final = isinstance(error, InputError) and info.activity_type == msg.OPEN_RUN
            raise ApplicationError(str(error), non_retryable=is_final) from None
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            raise _retryable("its worker has shut down, or was silent for too long") from None
        finally:
            heartbeats.cancel()
            self._users[opening] -= 1
            self._last_used[opening] = asyncio.get_running_loop().time()

    async def _open_session(self, launch: str) -> Session:
        segments = Segments(self._storage, launch)
        manifest = await in_thread(manifests.read, segments)
        if manifest is None:
            raise InputError(
                f"a worker does not find the run in its storage, {self._storage.location}. "
                "Clients and workers must share it: set GOALGRAPH_STORAGE on all of them"
            )
        session = await in_thread(Session, self._context, segments, manifest)
        await session.shared_log.__aenter__()
        return session

    async def _close_idle_sessions(self) -> None:
        while True:
            await asyncio.sleep(1)
            await asyncio.shield(self._close_sessions(everything=False))

    async def _close_sessions(self, *, everything: bool) -> None:
        long_ago = asyncio.get_running_loop().time() - _IDLE_SECONDS
        current = set(self._sessions.values())
        unneeded = [
            opening
            for opening, users in self._users.items()
            if everything
            or (not users and (opening not in current or self._last_used[opening] < long_ago))
            or (not users and (not _is_usable(opening) or _has_ended(opening)))
        ]
        self._sessions = {launch: each for launch, each in self._sessions.items() if each not in unneeded}
        for opening in unneeded:
            del self._users[opening]
            self._last_used.pop(opening, None)
        closing = [each.result().close() for each in unneeded if not each.cancel() and not each.exception()]
        await asyncio.gather(*closing)


def _retryable(reason: str) -> ApplicationError:
    """An error that Temporal retries without logging a traceback."""
    return ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)


def _is_usable(opening: asyncio.Task[Session], job: msg.Job | None = None) -> bool:
    """Whether an activity may join the session.

    A job may not if an earlier claim on its step still runs there. With a new session, that claim is fenced
    off like another worker's.
    """
    if not opening.done():
        return True
    if opening.exception():
        return False
    recorder = opening.result().recorder
    is_claimed = job and (job.step, job.attempt) in recorder.claims
    return not (recorder.is_spoiled or recorder.shared_log.failure or is_claimed)


def _has_ended(opening: asyncio.Task[Session]) -> bool:
    return opening.done() and opening.result().shared_log.ended


async def _send_heartbeats(timeout: timedelta) -> None:
    while True:
        await asyncio.sleep(timeout.total_seconds() / 4)
        activity.heartbeat()
