"""The way in from Python: Engine for a long-lived host, `run` and `arun` for one goal."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import anyio

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError
from goalgraph.journal import leases
from goalgraph.journal.errors import RunConflict, UnknownRun
from goalgraph.journal.store import Store, default_folder
from goalgraph.models.pool import Progress
from goalgraph.record import RunRecord
from goalgraph.runs import drafting
from goalgraph.runs.blocking import block_on
from goalgraph.runs.goals import GoalLike, split_tools, without_plan
from goalgraph.runs.handle import POLL_SECONDS, RunHandle, StoredRun
from goalgraph.runs.launching import LocalLauncher, Order
from goalgraph.runs.listeners import Listener
from goalgraph.runs.orders import Orders, holds_objects
from goalgraph.runs.people import OnQuestion, decide, informing
from goalgraph.runs.reaching import cancel_once, deliver, take_over
from goalgraph.runs.recall import Again
from goalgraph.runs.result import Result
from goalgraph.runs.resuming import StepNames
from goalgraph.threads import in_thread
from goalgraph.tools.definition import Tool
from goalgraph.tools.hooks import Hooks
from goalgraph.wiring import Equipment

if TYPE_CHECKING:
    from goalgraph.temporal.launcher import TemporalLauncher

_USERS_STORE: Any = object()


class Engine:
    """Starts, resumes and steers runs. Use it as `async with Engine(...) as engine`.

    `run` is a run id, a unique prefix or "last". `**keys` are goal-file keys that override the goal's.
    Leaving the block interrupts the runs that are still live, which can then be resumed.
    With `backend="temporal://HOST:PORT"`, new runs are done by Temporal's workers, and go on without it.
    """

    def __init__(
        self,
        *,
        store: str | os.PathLike[str] | Store | None = _USERS_STORE,
        tools: Iterable[Any] = (),
        model: Any = None,
        hooks: Hooks | None = None,
        on_question: OnQuestion | None = None,
        listeners: Iterable[Listener] = (),
        record: str | os.PathLike[str] | None = None,
        replay: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        max_runs: int | None = None,
        local_fallback: bool = False,
        progress: Progress | None = None,
    ) -> None:
        if not isinstance(store, Store):
            store = None if store == ":memory:" else store  # as SQLite spells it
            store = Store(default_folder() if store is _USERS_STORE else store, in_memory=store is None)
        self.store = store
        self.listeners = list(listeners)
        names, objects = split_tools(tools or ())
        if backend not in (None, "local"):
            guards = hooks and (hooks.on_call or hooks.on_answer)
            _check_backend(
                backend, tools=objects, model=holds_objects(model), hooks=guards, record=record, replay=replay
            )
        self._equipment = Equipment(
            tools=[*names, *objects],
            model=model,
            hooks=hooks,
            folder=store.folder,
            hidden=store.files(),
            record=record,
            replay=replay,
            local_fallback=local_fallback,
            progress=progress,
        )
        self.registry = self._equipment.registry
        self._local = LocalLauncher(
            store,
            self._equipment,
            canceller=self.cancel,
            listeners=self.listeners,
            on_question=on_question,
            max_runs=max_runs,
        )
        self._backend, self._on_question = backend, on_question
        self._remote: TemporalLauncher | None = None
        self._orders = Orders(store, self._equipment, model, self._local.unstored)
        self._is_open = False

    async def __aenter__(self) -> Self:
        await anyio.sleep(0)  # anyio loads its backend at first use, which would count as a run's time
        await self._equipment.__aenter__()
        self._is_open = True
        return self

    async def __aexit__(self, *details: object) -> None:
        self._is_open = False
        with anyio.CancelScope(shield=True):
            try:
                await self._local.close()
                if self._remote:
                    await self._remote.close()
            finally:
                await self._equipment.__aexit__(*details)
                self.store.close()

    @property
    def live_runs(self) -> int:
        """How many runs this engine is driving or, beyond `max_runs`, has queued."""
        return len(self._local.live) + (len(self._remote.following) if self._remote else 0)

    async def start(
        self,
        goal: GoalLike,
        *,
        deps: Any = None,
        role: str | None = None,
        after: str | None = None,
        key: str | None = None,
        origin: str | None = None,
        load_code: bool = True,
        **keys: Any,
    ) -> RunHandle:
        """Begin a run. `after` names a run to follow up; a `key` used before gives that run's handle."""
        self._require_open()
        order = await self._orders.start(
            goal, keys, deps=deps, role=role, after=after, key=key, load_code=load_code
        )
        order.origin = origin
        while True:
            run_id = await in_thread(leases.find_started, self.store, order.key) if order.key else None
            if run_id is None:
                with suppress(leases.AlreadyStarted):
                    return await self._launch_new(order)
            else:
                with suppress(UnknownRun):  # its first commit is under way
                    return await self._stored(run_id)
                await asyncio.sleep(POLL_SECONDS)

    async def attach(self, run: str) -> RunHandle:
        """A handle on any run: live here, live in another process, or stopped."""
        run_id = await self._resolve(run)
        return self._local.live.get(run_id) or await self._stored(run_id)

    async def resume(
        self,
        run: str,
        *,
        retry: StepNames = (),
        skip: StepNames = (),
        force: bool = False,
        goal: GoalLike | None = None,
        deps: Any = None,
        **keys: Any,
    ) -> RunHandle:
        """Go on with a run. `retry` and `skip` name steps with a call whose outcome is unknown."""
        run_id = await self._resolve(run)
        if await in_thread(self.store.source, run_id):
            handle = await self._temporal().rejoin(run_id, only_check=bool(retry or skip or keys))
            if handle is not None:
                return handle
        lease = await take_over(self.store, run_id)
        if lease.record.status == "succeeded":
            lease.release()
            return StoredRun(self.store, lease.run_id, lease.record, self.cancel)
        return await self._go_on(lease, Again(goal, deps, force, keys), (), retry, skip)

    async def approve(
        self, run: str, step: str | None = None, *, all: bool = False, edit: Any = None, **options: Any
    ) -> RunHandle:
        """Approve a call or a plan, as it was shown or as in `edit`. The options are those of `resume`."""
        return await self._tell(
            run, lambda record: decide(record, "approve", step, all, value=edit), **options
        )

    async def reject(
        self, run: str, step: str | None = None, *, all: bool = False, reason: str = "", **options: Any
    ) -> RunHandle:
        """Refuse a call, a plan or a question. A sub-agent is told the reason."""
        return await self._tell(
            run, lambda record: decide(record, "reject", step, all, reason=reason), **options
        )

    async def answer(
        self, run: str, value: Any, step: str | None = None, *, all: bool = False, **options: Any
    ) -> RunHandle:
        """Answer an `ask` step, or say what to change in a plan under review."""
        return await self._tell(
            run, lambda record: decide(record, "answer", step, all, value=value), **options
        )

    async def inform(self, run: str, text: str, **options: Any) -> RunHandle:
        """Give a run new information, which goes to the replanner."""
        return await self._tell(run, lambda record: informing(record, text), **options)

    async def cancel(self, run: str, reason: str = "") -> Result:
        """End a run for good, be it live in any process, waiting or interrupted."""
        run_id = await self._resolve(run)
        while True:
            result = await cancel_once(
                self.store, self._local.live, self._courier, run_id, reason or "cancelled on request"
            )
            result = result or await (await self.attach(run_id)).result()
            if result.status not in ("waiting", "interrupted"):  # or it was already stopping: ask again
                self._local.unstored.pop(run_id, None)
                return result

    async def rerun(
        self,
        run: str,
        from_steps: StepNames = (),
        *,
        goal: GoalLike | None = None,
        repeat: bool = False,
        deps: Any = None,
        **keys: Any,
    ) -> RunHandle:
        """A new run that reuses all that is unchanged. `repeat` consents to repeating side effects."""
        self._require_open()
        order, _ = await self._orders.rerun(run, from_steps, Again(goal, deps, keys=keys), repeat=repeat)
        return await self._launch_new(order)

    async def preview_rerun(
        self,
        run: str,
        from_steps: StepNames = (),
        *,
        goal: GoalLike | None = None,
        deps: Any = None,
        **keys: Any,
    ) -> dict[str, Any]:
        """What `rerun` would run and why, what it would reuse, and which side effects it might repeat."""
        order, rerun = await self._orders.rerun(run, from_steps, Again(goal, deps, keys=keys), repeat=False)
        async with order.open_kit(self._equipment, only_check=True) as kit:
            return rerun.preview(kit)

    async def plan(
        self,
        goal: GoalLike,
        *,
        deps: Any = None,
        role: str | None = None,
        load_code: bool = True,
        **keys: Any,
    ) -> dict[str, Any]:
        """The goal with its plan, as a goal file to edit and run. No step runs and nothing is stored."""
        self._require_open()
        order = await self._orders.start(goal, keys, deps=deps, role=role, load_code=load_code)
        async with (await self._orders.admit(order)).open_kit(self._equipment) as kit:
            plan = await drafting.planned(kit, self.listeners)
        return {**without_plan(self._orders.without_default_model(order.goal)), "plan": plan}

    async def validate(
        self, goal: GoalLike, *, role: str | None = None, load_code: bool = True, **keys: Any
    ) -> RunRecord:
        """Raises InputError with every fault. No model is loaded. The record holds the given plan."""
        order = await self._orders.start(goal, keys, role=role, load_code=load_code)
        async with order.open_kit(self._equipment, only_check=True) as kit:
            return drafting.checked(kit)

    async def list_tools(
        self, goal: GoalLike | None = None, *, role: str | None = None, **keys: Any
    ) -> list[Tool]:
        """The tools that a run of the goal would have."""
        order = await self._orders.start("any goal" if goal is None else goal, keys, role=role)
        async with order.open_kit(self._equipment, only_check=True) as kit:
            return list(kit.toolbox.tools.values())

    async def _tell(
        self,
        run: str,
        compose: Callable[[RunRecord], Sequence[ev.Event]],
        *,
        retry: StepNames = (),
        skip: StepNames = (),
        force: bool = False,
        goal: GoalLike | None = None,
        deps: Any = None,
        **keys: Any,
    ) -> RunHandle:
        run_id = await self._resolve(run)
        if (keys or retry or skip) and (await self.attach(run_id)).record.status == "running":
            raise RunConflict(f"run {run_id} is running, and its settings can change only at a resume")
        events, lease = await deliver(self.store, self._local.live, self._courier, run_id, compose)
        if lease is None:
            return await self.attach(run_id)
        return await self._go_on(lease, Again(goal, deps, force, keys), events, retry, skip)

    async def _go_on(
        self, lease: leases.Lease, again: Again, events: Sequence[ev.Event], retry: StepNames, skip: StepNames
    ) -> RunHandle:
        try:
            order = await self._orders.resume(lease, again, events, retry, skip)
        except BaseException:
            lease.release()
            raise
        return await self._launch(order)

    async def _launch_new(self, order: Order) -> RunHandle:
        if self._backend is not None:
            order.backend = None if self._backend == "local" else self._backend
        return await self._launch(await self._orders.admit(order))

    async def _launch(self, order: Order) -> RunHandle:
        return await (self._temporal() if order.backend else self._local).launch(order)

    async def _courier(self, run_id: str, events: Sequence[ev.Event]) -> bool:
        return await self._temporal().tell(run_id, events)

    def _temporal(self) -> TemporalLauncher:
        from goalgraph.temporal.launcher import TemporalLauncher

        self._remote = self._remote or TemporalLauncher(
            self.store,
            hooks=self._equipment.hooks,
            canceller=self.cancel,
            listeners=self.listeners,
            on_question=self._on_question,
        )
        return self._remote

    async def _resolve(self, run: str) -> str:
        self._require_open()
        return run if run in self._local.live else await in_thread(self.store.resolve, run)

    async def _stored(self, run_id: str) -> StoredRun:
        return StoredRun(self.store, run_id, await in_thread(self.store.record, run_id), self.cancel)

    def _require_open(self) -> None:
        if not self._is_open:
            raise GoalgraphError("the engine is not open: use it as `async with Engine(...) as engine`")


def _check_backend(backend: str, **unable_to_travel: object) -> None:
    if backend.partition("://")[0] != "temporal":
        raise InputError(f"unknown backend {backend[:100]!r}: use `local` or temporal://HOST:PORT")
    if given := [f"`{name}`" for name, value in unable_to_travel.items() if value]:
        raise InputError(
            f"on Temporal, tools and models live on the workers: {' and '.join(given)} can't reach them"
        )


_ENGINE_OPTIONS = Engine.__init__.__kwdefaults__ or {}


async def arun(goal: GoalLike, **options: Any) -> Result:
    """Run one goal until it stops. The options are Engine's, those of `Engine.start`, and goal-file keys."""
    for_engine = {name: options.pop(name) for name in list(options) if name in _ENGINE_OPTIONS}
    if (model := for_engine.get("model")) is not None and not holds_objects(model):
        options["model"] = model  # as a flag overrides the file
    async with Engine(**for_engine) as engine:
        return await (await engine.start(goal, **options)).result()


def run(goal: GoalLike, **options: Any) -> Result:
    """`arun` for sync code, inside a running event loop too. Ctrl-C leaves the run ready to resume."""
    started: list[str] = []

    def remember(_: RunRecord, event: ev.Event) -> None:
        if type(event) is ev.RunStarted:
            started.append(event.run_id)

    options["listeners"] = [*options.get("listeners", ()), remember]
    try:
        return block_on(lambda: arun(goal, **options))
    except KeyboardInterrupt as interrupt:
        if started and options.get("store", _USERS_STORE) is not None:
            interrupt.add_note(f"goalgraph: run {started[0]} was interrupted and can be resumed")
        raise
