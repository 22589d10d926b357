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
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal.segments import Segments
from goalgraph.journal.storage import Storage
from goalgraph.journal.store import Store
from goalgraph.models.pool import Progress
from goalgraph.plan.goal import Goal
from goalgraph.runs.goals import read_goal
from goalgraph.temporal import messages as msg
from goalgraph.temporal import recording, tickets
from goalgraph.temporal.backend import Backend, has_workers
from goalgraph.temporal.entering import Entering, worked
from goalgraph.temporal.offer import Offer
from goalgraph.temporal.replica import TakenOver
from goalgraph.temporal.visit import Site, Visit
from goalgraph.temporal.workflow import RunWorkflow
from goalgraph.threads import in_thread
from goalgraph.tools.hooks import Hooks
from goalgraph.wiring import Equipment

_LAUNCH = re.compile(rf"{msg.WORKFLOW}/([0-9a-f]+/[0-9a-f]+)")
_IDLE_SECONDS = 120  # for which a run's record and servers are kept while the worker has no part in it
# The machine is held free of clocks and I/O by the import rules, and importing it anew for each run is slow.
RUNNER = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("goalgraph", "msgspec"))


class Worker:
    """Use it as `async with Worker(...)`. `operator` is a goal whose settings say what runs may use.

    At its end, steps get `grace` seconds to finish. Those that don't are left for other workers.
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
        self.backend = Backend.read(backend, store.folder)
        self._storage = Storage(self.backend.storage)
        equipment = Equipment(
            tools=tools,
            model=model,
            hooks=hooks,
            folder=store.folder,
            hidden=[*store.files(), Path(self.backend.storage)],
            local_fallback=local_fallback,
            progress=progress,
        )
        offer = Offer(operator or read_goal("any goal")[0], ())
        self.site = Site(equipment, offer, self.backend.task_queue, takeover, deps, role)
        self._slots, self._grace = slots, grace
        self._visits: dict[str, asyncio.Task[Visit]] = {}  # by launch, the one that new work joins
        self._users: Counter[asyncio.Task[Visit]] = Counter()
        self._last_used: dict[asyncio.Task[Visit], float] = {}

    async def __aenter__(self) -> Self:
        site = self.site
        async with AsyncExitStack() as stack:
            self._client = await self.backend.connect()
            await stack.enter_async_context(site.equipment)
            async with site.equipment.open_kit(site.offer.operator, role=site.role, only_check=True) as kit:
                site.offer.tools = list(kit.toolbox.tools)
            stack.push_async_callback(self._let_go, everything=True)
            stack.callback(asyncio.create_task(self._tidy()).cancel)
            await stack.enter_async_context(
                temporal.Worker(
                    self._client,
                    task_queue=msg.ledger_queue(site.task_queue),
                    activities=[self.open, self.record, self.clock],
                    max_concurrent_activities=1000,
                    graceful_shutdown_timeout=timedelta(seconds=min(self._grace, 5)),
                )
            )
            await stack.enter_async_context(
                temporal.Worker(
                    self._client,
                    task_queue=site.task_queue,
                    workflows=[RunWorkflow],
                    activities=[self.enter],
                    workflow_runner=RUNNER,
                    # Retrying a fault would hang the run, whereas after a failure it can be resumed.
                    workflow_failure_exception_types=[Exception],
                    max_concurrent_activities=self._slots,
                    graceful_shutdown_timeout=timedelta(seconds=self._grace),
                    sticky_queue_schedule_to_start_timeout=timedelta(seconds=min(site.takeover, 3)),
                    disable_eager_activity_execution=True,  # or a run's steps would keep to one worker
                    debug_mode=True,  # a patch to a plan of 100,000 steps would count as a deadlock
                )
            )
            self._exits = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    @activity.defn
    async def open(self) -> msg.Opened | None:
        async with self._visiting() as visit:
            return await recording.open_run(visit)

    @activity.defn
    async def record(self, batch: msg.Batch) -> msg.Receipt:
        async with self._visiting() as visit:
            return await recording.record_batch(visit, batch)

    @activity.defn
    async def clock(self, entries: list[int]) -> dict[int, float]:
        async with self._visiting() as visit:
            await visit.ledger.commit()
            return {entry: worked(visit.ledger, entry, visit.replica.now()) for entry in entries}

    @activity.defn
    async def enter(self, job: msg.Job) -> msg.Report:
        info = activity.info()

        async def signal(news: msg.News) -> None:
            with suppress(RPCError):
                await self._client.get_workflow_handle(info.workflow_id or "").signal("hear", news)

        async with self._visiting(job) as visit:
            return await Entering(visit, job, info.attempt, signal, self._is_served).run()

    async def _is_served(self, queue: str) -> bool:
        try:
            return await has_workers(self._client, queue)
        except RPCError:
            return True

    @asynccontextmanager
    async def _visiting(self, job: msg.Job | None = None) -> AsyncIterator[Visit]:
        info = activity.info()
        if not (named := _LAUNCH.fullmatch(info.workflow_id or "")):
            raise ApplicationError("this workflow was not started by goalgraph", non_retryable=True)
        launch = named[1]
        if launch not in self._visits or not _is_fit(self._visits[launch], job):
            self._visits[launch] = asyncio.create_task(self._arrive(launch))
        arriving = self._visits[launch]
        self._users[arriving] += 1
        beating = asyncio.create_task(
            _beat((info.heartbeat_timeout or timedelta(seconds=10)).total_seconds())
        )
        try:
            yield await asyncio.shield(arriving)
        except TakenOver as error:
            raise _routine(str(error)) from None
        except GoalgraphError as error:
            is_final = isinstance(error, InputError) and info.activity_type == "open"
            raise ApplicationError(str(error), non_retryable=is_final) from None
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            raise _routine("its worker has shut down, or was silent for too long") from None
        finally:
            beating.cancel()
            self._users[arriving] -= 1
            self._last_used[arriving] = asyncio.get_running_loop().time()

    async def _arrive(self, launch: str) -> Visit:
        segments = Segments(self._storage, launch)
        ticket = await in_thread(tickets.receive, segments)
        if ticket is None:
            raise InputError(
                f"a worker does not find the run in its storage, {self._storage.location}. "
                "Clients and workers must share it: set GOALGRAPH_STORAGE on all of them"
            )
        visit = await in_thread(Visit, self.site, segments, ticket)
        await visit.ledger.__aenter__()
        return visit

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(1)
            await asyncio.shield(self._let_go(everything=False))

    async def _let_go(self, *, everything: bool) -> None:
        long_ago = asyncio.get_running_loop().time() - _IDLE_SECONDS
        current = set(self._visits.values())
        unneeded = [
            arriving
            for arriving, users in self._users.items()
            if everything
            or (not users and (arriving not in current or self._last_used[arriving] < long_ago))
            or (not users and (not _is_fit(arriving) or _has_ended(arriving)))
        ]
        self._visits = {launch: each for launch, each in self._visits.items() if each not in unneeded}
        for arriving in unneeded:
            del self._users[arriving]
            self._last_used.pop(arriving, None)
        closing = [each.result().close() for each in unneeded if not each.cancel() and not each.exception()]
        await asyncio.gather(*closing)


def _routine(reason: str) -> ApplicationError:
    """A failure for which Temporal tries again, and logs no traceback."""
    return ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)


def _is_fit(arriving: asyncio.Task[Visit], job: msg.Job | None = None) -> bool:
    """An earlier turn at the same work may still be here, and is then fenced like any other worker's."""
    if not arriving.done():
        return True
    if arriving.exception():
        return False
    replica = arriving.result().replica
    return not (
        replica.is_spoiled or replica.ledger.failure or (job and (job.step, job.attempt) in replica.stays)
    )


def _has_ended(arriving: asyncio.Task[Visit]) -> bool:
    return arriving.done() and arriving.result().ledger.ended


async def _beat(timeout: float) -> None:
    while True:
        await asyncio.sleep(timeout / 4)
        activity.heartbeat()
