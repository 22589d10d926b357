"""The server's runs: who is let in, and what goes on after a restart."""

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
from goalgraph.runs.live import LiveRun
from goalgraph.runs.policy import Forbidden, Policy
from goalgraph.threads import in_thread
from goalgraph.tools.definition import Tool

_ORIGIN = "serve"


class Service:
    """`capacity` counts the runs that may be running or queued. The engine's `max_runs` tells them apart."""

    def __init__(
        self, engine: Engine, operator: Goal, tools: list[Tool], *, capacity: int, role: str | None = None
    ) -> None:
        self.engine, self.tools = engine, tools
        self.policy = Policy(operator, (tool.name for tool in tools))
        self._capacity, self._role = capacity, role
        self._starting = 0
        self._folded = lru_cache(maxsize=4)(lambda run_id, events, status: engine.store.record(run_id))

    def record(self, run: str) -> RunRecord:
        """As stored, and so without secrets. It blocks. The record is shared: don't change it."""
        summary = self.engine.store.summary(run)
        record: RunRecord = self._folded(summary.run_id, summary.events, summary.status)
        return record

    async def start(self, asked: Goal, key: str | None) -> RunHandle:
        goal = await in_thread(self.policy.confine, asked)
        is_repeat = key is not None and await in_thread(self.engine.store.run_for_key, key) is not None
        async with self._place(needed=not is_repeat):
            return await self.engine.start(goal, key=key, role=self._role, origin=_ORIGIN)

    @asynccontextmanager
    async def going_on(self, run: str, *, rewriting: bool = False) -> AsyncIterator[str]:
        """Round a decision or a resume: a run that has stopped needs a place again. Gives the run's id.

        A run that was started elsewhere may have tools that the server does not offer. A caller may decide
        what it asks, but not give it new things to do, which is `rewriting`.
        """
        summary = await in_thread(self.engine.store.summary, run)
        if rewriting and summary.origin != _ORIGIN:
            raise Forbidden(f"run {summary.run_id} was not started here. Change it on the command line")
        async with self._place(needed=summary.status not in ("running", "succeeded", "cancelled")):
            yield summary.run_id

    @asynccontextmanager
    async def _place(self, *, needed: bool) -> AsyncIterator[None]:
        if needed and self.engine.live_runs + self._starting >= self._capacity:
            message = f"the server is full: {self._capacity} runs are running or queued"
            raise HTTPException(429, message, {"Retry-After": "5"})
        self._starting += needed
        try:
            yield
        finally:
            self._starting -= needed

    async def resume_unfinished(self, tell: Callable[[str], None]) -> None:
        """The oldest first. Runs that someone interrupted on the command line are not the server's."""
        store = self.engine.store
        runs = await in_thread(lambda: store.runs(status="interrupted", origin=_ORIGIN, limit=None))
        for run in reversed(runs):
            try:
                await self.engine.resume(run.run_id)
            except GoalgraphError as error:
                tell(f"Run {run.run_id} can't be resumed: {error}")
            else:
                tell(f"Resumed run {run.run_id}")


async def committed(handle: RunHandle) -> None:
    """Return once the store has all that the handle knows."""
    if isinstance(handle, LiveRun):
        await handle.committed()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
