"""The engine's Backend for Temporal: launches runs there, and reaches those that are live."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError, StoreError
from goalgraph.journal import leases, mirror, plans
from goalgraph.journal.leases import Lease
from goalgraph.journal.store import Store
from goalgraph.record import RunRecord, fold
from goalgraph.record.shared_plan import shared_plan
from goalgraph.runs.backend import LaunchRequest, call_on_waiting, create_run
from goalgraph.runs.decisions import OnQuestion, asking, require_accepted
from goalgraph.runs.handle import Canceller, Listener, RunHandle
from goalgraph.runs.rerun import Rerun
from goalgraph.runs.resume import Decider, Resume
from goalgraph.temporal.client.remote_run import RemoteRun
from goalgraph.temporal.client.workflow_client import WorkflowClient
from goalgraph.temporal.shared import manifests
from goalgraph.temporal.shared.connection import TemporalSettings
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks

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
        self._following: dict[asyncio.Task[None], RemoteRun] = {}
        self._store, self._hooks = store, hooks
        self._canceller, self._listeners, self._on_question = canceller, listeners, on_question
        self._clients: dict[TemporalSettings, Client] = {}

    @property
    def live_runs(self) -> int:
        return len(self._following)

    async def launch(self, request: LaunchRequest, lease: Lease | None = None) -> RunHandle:
        store, started = self._store, lease.record.started if lease else None
        decided = request.decided if isinstance(request, Resume) else None
        try:
            settings = TemporalSettings.read(request.backend or "", store.folder)
            run_id = started.run_id if started else leases.new_run_id()
            created = started.created if started else time.time()
            manifest = await in_thread(manifests.describe, request, run_id, created, str(settings))
            workflow = await self._connect(settings, f"{run_id}/{os.urandom(4).hex()}")
            if lease is None:
                manifest.created = time.time()
                lease = await create_run(store, _listing(manifest, request), request)
            await in_thread(manifests.write, manifest, request, store, workflow.segments)
            source = mirror.Source(lease.number, str(settings), settings.storage, workflow.segments.launch)
            await in_thread(mirror.follow, store.database, source)
            try:
                await workflow.start(attended=bool(self._on_question or decided))
            except InputError:
                await in_thread(mirror.update, store.database, source.run)
                with suppress(GoalgraphError):
                    await in_thread(workflow.segments.storage.remove, source.launch if started else run_id)
                raise
            await in_thread(mirror.update, store.database, source.run)
            record = fold(lease.record.events)
        finally:
            if lease:
                lease.release()
        return await self._follow(workflow, record, decided)

    async def rejoin(self, run_id: str, *, only_check: bool) -> RunHandle | None:
        workflow = await self._workflow_of(run_id)
        if workflow is not None:
            await workflow.diagnose()  # which interrupts a run whose workflow is gone
        if workflow is None or only_check or await in_thread(self._store.source, run_id) is None:
            return None
        run = await self._follow(workflow, RunRecord(), None)
        run.started_here = False
        return run

    async def send(self, run_id: str, events: Sequence[ev.Event]) -> bool:
        workflow = await self._workflow_of(run_id)
        if workflow is None or not await workflow.send(events):
            return False
        require_accepted(await in_thread(self._store.record, run_id), events)
        return True

    async def close(self) -> None:
        if following := list(self._following):
            for task in following:
                task.cancel()
            await asyncio.wait(following)

    async def _follow(
        self, workflow: WorkflowClient, record: RunRecord, decided: Decider | None
    ) -> RemoteRun:
        ask = asking(record, decided, self._on_question)
        run = RemoteRun(
            self._store, workflow, record, canceller=self._canceller, listeners=self._listeners, ask=ask
        )
        await run.catch_up()
        task = asyncio.create_task(self._follow_to_end(run), name="goalgraph-follow")
        self._following[task] = run
        task.add_done_callback(lambda _: self._following.pop(task).end())
        await asyncio.sleep(0)  # the task must begin, or cancelling it would not tell the workflow
        return run

    async def _follow_to_end(self, run: RemoteRun) -> None:
        await run.follow()
        if run.record.status != "running" and shared_plan(run.record):
            with suppress(StoreError):  # the next run then plans again
                await in_thread(plans.settle, self._store, run.record)
        if run.record.awaits_people:
            await call_on_waiting(self._hooks, self._store, run.record)

    async def _workflow_of(self, run_id: str) -> WorkflowClient | None:
        source = await in_thread(self._store.source, run_id)
        return await self._connect(TemporalSettings.read(source.backend), source.launch) if source else None

    async def _connect(self, settings: TemporalSettings, launch: str) -> WorkflowClient:
        if settings not in self._clients:
            self._clients[settings] = await settings.connect()
        return WorkflowClient(self._store, settings, self._clients[settings], launch)


def _listing(manifest: manifests.Manifest, request: LaunchRequest) -> ev.RunStarted:
    """A stand-in for the run's first event, with what a list of runs shows. A worker writes the real one."""
    return ev.RunStarted(
        run_id=manifest.run_id,
        created=manifest.created,
        goal=manifest.goal,
        source=manifest.source,
        after=(request.follows and request.follows.run_id) or None,
        rerun_of=request.original.run_id if isinstance(request, Rerun) else None,
    )
