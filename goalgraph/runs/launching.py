"""The one place where a run is set going, be it new, resumed or a rerun."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal import leases
from goalgraph.journal.leases import Lease, StartKey
from goalgraph.journal.store import Store
from goalgraph.journal.writer import Writer
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, fold_event
from goalgraph.runs.handle import Canceller, RunHandle
from goalgraph.runs.heritage import Heritage
from goalgraph.runs.listeners import Listener
from goalgraph.runs.live import LiveRun
from goalgraph.runs.openings import veil_for
from goalgraph.runs.people import Decider, OnQuestion
from goalgraph.runs.result import Result
from goalgraph.runs.secrets import Veil
from goalgraph.threads import in_thread
from goalgraph.tools.hooks import Hooks, call_hook
from goalgraph.wiring import Equipment, WiredKit

_Leased = TypeVar("_Leased", bound=Lease | None)


@dataclass
class Order:
    """A run to launch. `opening` makes its first events once its tools and models are known."""

    goal: Goal
    opening: Callable[[WiredKit, Veil], list[ev.Event]]  # may raise InputError
    deps: Any = None
    role: str | None = None
    tools: Sequence[Any] = ()
    load_code: bool = True
    earlier: RunRecord | None = None  # the run that it follows up
    needs_model: bool | None = None  # None: as the goal's plan says
    key: StartKey | None = None
    origin: str | None = None
    lease: Lease | None = None  # of the run to resume. The launcher releases it, whatever happens
    decided: Decider | None = None
    backend: str | None = None  # where it is to run, unless that is here

    def open_kit(self, equipment: Equipment, **options: Any) -> AbstractAsyncContextManager[WiredKit]:
        return equipment.open_kit(
            self.goal,
            deps=self.deps,
            role=self.role,
            extra=self.tools,
            load_code=self.load_code,
            earlier=self.earlier,
            needs_model=self.needs_model,
            **options,
        )


@dataclass
class Unstored:
    """What a resume needs and the store can't hold. An engine keeps it for its unfinished runs."""

    tools: Sequence[Any] = ()
    secrets: dict[str, str] = field(default_factory=dict)


class LocalLauncher:
    """Runs each run as a task of the present event loop."""

    def __init__(
        self,
        store: Store,
        equipment: Equipment,
        *,
        canceller: Canceller,
        listeners: Sequence[Listener],
        on_question: OnQuestion | None,
        max_runs: int | None,
    ) -> None:
        if max_runs is not None and max_runs < 1:
            raise InputError(f"max_runs must be at least 1, not {max_runs}")
        self._turns = asyncio.Semaphore(max_runs) if max_runs else None
        self.live: dict[str, LiveRun] = {}
        self.unstored: dict[str, Unstored] = {}
        self._store, self._equipment = store, equipment
        self._canceller, self._listeners, self._on_question = canceller, listeners, on_question
        self._writer = Writer(store)
        self._tasks: dict[asyncio.Task[None], asyncio.Future[LiveRun]] = {}

    async def launch(self, order: Order) -> RunHandle:
        launched: asyncio.Future[LiveRun] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._see_through(order, launched), name="goalgraph-run")
        self._tasks[task] = launched
        task.add_done_callback(lambda _: self._forget(task, order))
        try:
            run = await launched
        except asyncio.CancelledError:
            if launched.cancelled():
                task.cancel()
            raise
        await run.committed()
        return run

    async def close(self) -> None:
        while self._tasks:
            for run in self.live.values():
                run.interrupt("the engine was closed")
            for task, launched in self._tasks.items():
                if not launched.done():
                    task.cancel()
            await asyncio.wait(self._tasks)
        self._writer.close()

    def _forget(self, task: asyncio.Task[None], order: Order) -> None:
        launched = self._tasks.pop(task)
        if order.lease:  # a task that is cancelled before it begins runs none of its own code
            order.lease.release()
        if not launched.done():
            launched.set_exception(GoalgraphError("the engine was closed before the run began"))

    async def _see_through(self, order: Order, launched: asyncio.Future[LiveRun]) -> None:
        run: LiveRun | None = None
        error: BaseException | None = None
        try:
            estimates = await in_thread(self._store.estimates)
            async with order.open_kit(self._equipment, estimates=estimates) as kit:
                try:
                    run, opening = await self._prepare(order, kit)
                    if launched.done():  # the caller has just given up
                        run.interrupt()
                    else:
                        launched.set_result(run)
                    await run.drive(opening, self._turns)
                except Exception as caught:  # here, before a task group of the kit's wraps it
                    error = caught
                finally:
                    self._let_go(order, run)
            if run and not error and run.record.status == "waiting":
                await tell_of_wait(self._equipment.hooks, self._store, run.record)
        except Exception as caught:
            error = error or caught
        except BaseException:
            error = GoalgraphError("the run's task was cancelled; the run can be resumed") if run else None
            raise
        finally:
            self._let_go(order, run)
            if run:
                run.end(error)
            elif error and not launched.done():
                launched.set_exception(error)

    async def _prepare(self, order: Order, kit: WiredKit) -> tuple[LiveRun, list[ev.Event]]:
        veil = veil_for(kit)
        opening = order.opening(kit, veil)
        if order.lease is None:
            order.lease = await leased(leases.create, self._store, opening[0], order.key, order.origin)
        record = order.lease.record
        kit.toolbox.confirm = Heritage.noted_in([*record.notes, *opening]).confirmer()
        run = self.live[order.lease.run_id] = LiveRun(
            kit,
            order.lease,
            writer=self._writer,
            cover=veil.cover_lines,
            elapsed=time.time() - record.started.created if record.started else 0.0,
            canceller=self._canceller,
            listeners=self._listeners,
            decided=order.decided,
            on_question=self._on_question,
        )
        if order.tools or veil.written:
            self.unstored[run.run_id] = Unstored(order.tools, veil.written)
        return run, opening

    def _let_go(self, order: Order, run: LiveRun | None) -> None:
        if run and self.live.get(run.run_id) is run:
            del self.live[run.run_id]
            if run.record.status in ("succeeded", "cancelled"):
                self.unstored.pop(run.run_id, None)
        if order.lease:
            order.lease.release()


async def tell_of_wait(hooks: Hooks, store: Store, record: RunRecord) -> None:
    """The run has no owner by now, so the hook may itself decide and go on with it."""
    if hook := hooks.on_waiting:
        try:
            await call_hook(hook, Result(record))
        except Exception as error:
            text = f"on_waiting failed, so nobody may know of this wait: {type(error).__name__}: {error}"
            note = ev.Noted(text=text, level="warning", topic="people")
            fold_event(record, note)
            with suppress(GoalgraphError):
                await in_thread(leases.amend, store, record.run_id, [note])


async def leased(take: Callable[..., _Leased], *args: Any) -> _Leased:
    """Take a lease off the loop. If the wait is cancelled, the lease is released when it comes."""

    def release(done: asyncio.Future[Any]) -> None:
        if not done.cancelled() and not done.exception() and (lease := done.result()):
            lease.release()

    taking = asyncio.ensure_future(in_thread(take, *args))
    try:
        return await asyncio.shield(taking)
    except asyncio.CancelledError:
        taking.add_done_callback(release)
        raise
