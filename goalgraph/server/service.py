"""The service behind the routes: it admits runs, reads their records, and resumes them after a restart."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord
from goalgraph.runs.handle import RunHandle
from goalgraph.runs.local import LiveRun
from goalgraph.runs.policy import Forbidden, Policy
from goalgraph.threads import in_thread
from goalgraph.tools.define.tool import Tool

_ORIGIN = "serve"


class RunService:
    """Starts and continues runs within the operator's policy and the server's capacity.

    `capacity` limits running and queued runs together. The engine's `max_runs` limits the running ones.
    """

    def __init__(
        self, engine: Engine, operator: Goal, tools: list[Tool], *, capacity: int, role: str | None = None
    ) -> None:
        self.engine, self.tools = engine, tools
        self.policy = Policy(operator, (tool.name for tool in tools))
        self._capacity, self._role = capacity, role
        self._starting = 0
        self._cached_record = lru_cache(maxsize=4)(lambda run_id, events, status: engine.store.record(run_id))

    def record(self, run: str) -> RunRecord:
        """Read a run's stored record, which has no secrets. This blocks. It is cached, so don't change it."""
        summary = self.engine.store.summary(run)
        record: RunRecord = self._cached_record(summary.run_id, summary.events, summary.status)
        return record

    async def start(self, asked: Goal, key: str | None) -> RunHandle:
        goal = await in_thread(self.policy.confine, asked)
        is_repeat = key is not None and await in_thread(self.engine.store.run_for_key, key) is not None
        async with self._reserve_capacity(needed=not is_repeat):
            return await self.engine.start(goal, key=key, role=self._role, origin=_ORIGIN)

    @asynccontextmanager
    async def continuing(self, run: str, *, adds_work: bool = False) -> AsyncIterator[str]:
        """Admit a decision or a resume, and yield the run's id. A stopped run needs free capacity again.

        A run that was started elsewhere may have tools that the server does not offer. A caller may answer
        its questions, but may not give it new work. `adds_work` says that the request would.
        """
        summary = await in_thread(self.engine.store.summary, run)
        if adds_work and summary.origin != _ORIGIN:
            raise Forbidden(f"run {summary.run_id} was not started here. Change it on the command line")
        async with self._reserve_capacity(needed=summary.status not in ("running", "succeeded", "cancelled")):
            yield summary.run_id

    @asynccontextmanager
    async def _reserve_capacity(self, *, needed: bool) -> AsyncIterator[None]:
        if needed and self.engine.live_runs + self._starting >= self._capacity:
            message = f"the server is full: {self._capacity} runs are running or queued"
            raise HTTPException(429, message, {"Retry-After": "5"})
        self._starting += needed
        try:
            yield
        finally:
            self._starting -= needed

    async def resume_unfinished(self, report: Callable[[str], None]) -> None:
        """Resume the interrupted runs that a server started, oldest first. Other runs are left alone."""
        store = self.engine.store
        runs = await in_thread(lambda: store.runs(status="interrupted", origin=_ORIGIN, limit=None))
        for run in reversed(runs):
            try:
                await self.engine.resume(run.run_id)
            except GoalgraphError as error:
                report(f"Run {run.run_id} can't be resumed: {error}")
            else:
                report(f"Resumed run {run.run_id}")


async def committed(handle: RunHandle) -> None:
    """Wait until the store has every event that the handle has seen."""
    if isinstance(handle, LiveRun):
        await handle.committed()


async def _service(request: Request) -> RunService:
    service: RunService = request.app.state.service
    return service


ServiceDep = Annotated[RunService, Depends(_service)]
