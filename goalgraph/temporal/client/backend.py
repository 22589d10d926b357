"""The client's side: sets runs going on Temporal, and reaches those that are live there."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal import leases, mirror
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold
from goalgraph.runs.handle import Canceller, RunHandle
from goalgraph.runs.launching import Order, leased, tell_of_wait
from goalgraph.runs.listeners import Listener
from goalgraph.runs.orders import Rerun
from goalgraph.runs.people import Decider, OnQuestion, asking
from goalgraph.temporal.client.remote_run import RemoteRun
from goalgraph.temporal.shared import manifests
from goalgraph.temporal.shared.connection import TemporalSettings
from goalgraph.temporal.worker.workflow import WorkflowClient
from goalgraph.threads import in_thread
from goalgraph.tools.hooks import Hooks

if TYPE_CHECKING:
    from temporalio.client import Client


class TemporalBackend:
    def __init__(
        self,
        store: Store,
        *,
        hooks: Hooks,
        canceller: Canceller,
        listeners: Sequence[Listener],
        on_question: OnQuestion | None,
    ) -> None:
        self.following: dict[asyncio.Task[None], RemoteRun] = {}
        self._store, self._hooks = store, hooks
        self._canceller, self._listeners, self._on_question = canceller, listeners, on_question
        self._clients: dict[TemporalSettings, Client] = {}

    async def launch(self, order: Order) -> RunHandle:
        try:
            workflow, record = await self._begin(order)
        finally:
            if order.lease:
                order.lease.release()
        return await self._follow(workflow, record, order.decided)

    async def rejoin(self, run_id: str, *, only_check: bool) -> RunHandle | None:
        """A handle on the run if it is still going. One whose workflow is gone is ended, to be resumed."""
        workflow = await self._workflow_of(run_id)
        if workflow is not None:
            await workflow.diagnose()
        if workflow is None or only_check or await in_thread(self._store.source, run_id) is None:
            return None
        run = await self._follow(workflow, RunRecord(), None)
        run.started_here = False
        return run

    async def tell(self, run_id: str, events: Sequence[ev.Event]) -> bool:
        workflow = await self._workflow_of(run_id)
        return workflow is not None and await workflow.send(events)

    async def close(self) -> None:
        """The runs go on."""
        if following := list(self.following):
            for task in following:
                task.cancel()
            await asyncio.wait(following)

    async def _begin(self, order: Order) -> tuple[WorkflowClient, RunRecord]:
        store, started = self._store, order.lease.record.started if order.lease else None
        backend = TemporalSettings.read(order.backend or "", store.folder)
        run_id, created = (started.run_id, started.created) if started else (leases.new_run_id(), time.time())
        manifest = await in_thread(manifests.ticket_for, order, run_id, created, str(backend))
        workflow = WorkflowClient(
            store, backend, await self._client(backend), f"{run_id}/{os.urandom(4).hex()}"
        )
        if order.lease is None:
            manifest.created = time.time()
            order.lease = await leased(
                leases.create, store, _listing(manifest, order), order.key, order.origin
            )
        await in_thread(manifests.send, manifest, order, store, workflow.segments)
        source = mirror.Source(order.lease.number, str(backend), backend.storage, workflow.segments.launch)
        await in_thread(mirror.follow, store.database, source)
        try:
            await workflow.start(attended=bool(self._on_question or order.decided))
        except InputError:
            await in_thread(mirror.update, store.database, source.run)
            with suppress(GoalgraphError):
                await in_thread(workflow.segments.storage.remove, source.launch if started else run_id)
            raise
        await in_thread(mirror.update, store.database, source.run)
        return workflow, fold(order.lease.record.events)

    async def _follow(
        self, workflow: WorkflowClient, record: RunRecord, decided: Decider | None
    ) -> RemoteRun:
        ask = asking(record, decided, self._on_question)
        run = RemoteRun(
            self._store, workflow, record, canceller=self._canceller, listeners=self._listeners, ask=ask
        )
        await run.catch_up()
        task = asyncio.create_task(self._see_through(run), name="goalgraph-follow")
        self.following[task] = run
        task.add_done_callback(lambda _: self.following.pop(task).end())
        await asyncio.sleep(0)  # a task that is cancelled before it begins would not take its leave
        return run

    async def _see_through(self, run: RemoteRun) -> None:
        await run.follow()
        if run.record.status == "waiting":
            await tell_of_wait(self._hooks, self._store, run.record)

    async def _workflow_of(self, run_id: str) -> WorkflowClient | None:
        source = await in_thread(self._store.source, run_id)
        if source is None:
            return None
        backend = TemporalSettings.read(source.backend)
        return WorkflowClient(self._store, backend, await self._client(backend), source.launch)

    async def _client(self, backend: TemporalSettings) -> Client:
        if backend not in self._clients:
            self._clients[backend] = await backend.connect()
        return self._clients[backend]


def _listing(manifest: manifests.Manifest, order: Order) -> ev.RunStarted:
    """As much of the run's first event as a list of runs shows."""
    return ev.RunStarted(
        run_id=manifest.run_id,
        created=manifest.created,
        goal=manifest.goal,
        source=manifest.source,
        after=(order.earlier and order.earlier.run_id) or None,
        rerun_of=order.opening.recalled.record.run_id if isinstance(order.opening, Rerun) else None,
    )
