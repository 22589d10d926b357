"""The service behind the routes: it admits runs, reads their records, and resumes them after a restart."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from goalgraph import events as ev
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.journal.store import RunSummary
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord
from goalgraph.runs import parking
from goalgraph.runs.handle import RunHandle
from goalgraph.runs.local import LiveRun
from goalgraph.runs.policy import Forbidden, Policy, undo_names
from goalgraph.server.answers import StreamedAnswers
from goalgraph.server.waiting import OpenQuestions
from goalgraph.threads import in_thread
from goalgraph.tools.define.tool import Tool
from goalgraph.views.formatting import one_line, short_json

ORIGIN = "serve"


class RunService:
    """Starts and continues runs within the operator's policy and the server's capacity.

    `capacity` limits running and queued runs together. The engine's `max_runs` limits the running ones.
    """

    def __init__(
        self, engine: Engine, operator: Goal, tools: list[Tool], *, capacity: int, role: str | None = None
    ) -> None:
        self.engine, self.tools = engine, tools
        self.policy = Policy(operator, (tool.name for tool in tools), undo_names(tools))
        self._capacity, self._role = capacity, role
        self._starting = 0
        self._cached_record = lru_cache(maxsize=4)(lambda run_id, events, status: engine.store.record(run_id))
        self.input_of = lru_cache(maxsize=10_000)(self._input_of)
        self.open_questions = OpenQuestions(engine.store)
        self.answers = StreamedAnswers()
        engine.listeners.append(self.answers)

    def record(self, run: str) -> RunRecord:
        """Read a run's stored record, which has no secrets. This blocks. It is cached, so don't change it."""
        summary = self.engine.store.summary(run)
        record: RunRecord = self._cached_record(summary.run_id, summary.events, summary.status)
        return record

    def _input_of(self, run_id: str) -> str:
        """A run's context in one line, which tells it from the others of its batch. This blocks."""
        started = self.engine.store.events(run_id)[0]
        context = started.goal.get("context") if isinstance(started, ev.RunStarted) else None
        values = context.values() if isinstance(context, dict) else ()
        return one_line(
            ", ".join(each if isinstance(each, str) else short_json(each) for each in values), 200
        )

    async def start(self, asked: Goal, key: str | None, after: str | None = None) -> RunHandle:
        if after is not None:  # a follow-up keeps that run's settings
            after, _ = await self.offered_again(after, {})
        goal = await in_thread(self.policy.confine, asked)
        is_repeat = key is not None and await in_thread(self.engine.store.run_for_key, key) is not None
        async with self._reserve_capacity(needed=not is_repeat):
            return await self.engine.start(goal, key=key, after=after, role=self._role, origin=ORIGIN)

    async def offered_again(self, run: str, context: Mapping[str, Any]) -> tuple[str, Goal]:
        """A stopped run's id, and its goal within today's offer, with `context` laid over its own."""
        summary = await in_thread(self.engine.store.summary, run)
        _require_own(summary)
        started = (await in_thread(self.record, summary.run_id)).started
        if started and started.role != self._role:
            raise Forbidden(f"run {summary.run_id} had another role than the server has now")
        goal = await self.engine.stored_goal(summary.run_id)
        # An empty list of tools stands for Python objects. Those that the goal did not pick are in `deny`.
        goal = goal.model_copy(update={"tools": goal.tools or None})
        if context:
            own = goal.context if isinstance(goal.context, dict) else {}
            goal = goal.model_copy(update={"context": {**own, **context}})
        return summary.run_id, await in_thread(self.policy.confine, goal)

    async def rerun(self, run_id: str, from_steps: Sequence[str], goal: Goal, *, repeat: bool) -> RunHandle:
        async with self._reserve_capacity(needed=True):
            return await self.engine.rerun(run_id, from_steps, goal=goal, repeat=repeat, origin=ORIGIN)

    @asynccontextmanager
    async def continuing(
        self, run: str, *, adds_work: bool = False, undoes: bool = False
    ) -> AsyncIterator[str]:
        """Admit a decision or a resume, and yield the run's id. A stopped run needs free capacity again.

        A run that was started elsewhere may have tools that the server does not offer. A caller may answer
        its questions, but may not give it new work. `adds_work` says that the request would.
        """
        summary = await in_thread(self.engine.store.summary, run)
        if adds_work:
            _require_own(summary)
        can_go_on = undoes or summary.status not in ("succeeded", "cancelled")
        async with self._reserve_capacity(needed=can_go_on and summary.status != "running"):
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
        """Resume the interrupted runs that a server started, oldest first. Other runs are left alone.

        A run that keeps killing the process is parked. Those on their last try go one at a time.
        """
        store = self.engine.store
        runs = await in_thread(lambda: store.runs(status="interrupted", origin=ORIGIN, limit=None))
        last_tries: dict[str, set[str | None]] = {}
        for run_id in (run.run_id for run in reversed(runs)):
            with _reporting(run_id, report):
                deaths = parking.deaths(await in_thread(store.events, run_id))
                if max(deaths.values(), default=0) >= parking.MOST_DEATHS:
                    if reason := await in_thread(parking.park, store, run_id):
                        report(f"Run {run_id} is {reason}")
                elif suspects := {step for step, count in deaths.items() if count == parking.MOST_DEATHS - 1}:
                    last_tries[run_id] = suspects
                else:
                    await self.engine.resume(run_id)
                    report(f"Resumed run {run_id}")
        for run_id, suspects in last_tries.items():
            with _reporting(run_id, report):
                known = (await in_thread(store.summary, run_id)).events
                handle = await self.engine.resume(run_id)
                report(f"Resumed run {run_id}")
                async for event in handle.events(known):
                    if isinstance(event, parking.PROGRESS):
                        suspects.discard(event.step)
                    if not suspects:
                        break
                await committed(handle)


def _require_own(run: RunSummary) -> None:
    if run.origin != ORIGIN:
        raise Forbidden(f"run {run.run_id} was not started here. Change it on the command line")


@contextmanager
def _reporting(run_id: str, report: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except GoalgraphError as error:
        report(f"Run {run_id} can't be resumed: {error}")


async def committed(handle: RunHandle) -> None:
    """Wait until the store has every event that the handle has seen."""
    if isinstance(handle, LiveRun):
        await handle.committed()


async def _service(request: Request) -> RunService:
    service: RunService = request.app.state.service
    return service


ServiceDep = Annotated[RunService, Depends(_service)]
