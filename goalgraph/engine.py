"""The Python API: `Engine` for a long-lived host, `run` and `arun` for one goal."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar, overload

import anyio

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, InputError, RunConflict, UnknownRun
from goalgraph.host import default_folder
from goalgraph.journal import leases
from goalgraph.journal.store import Store
from goalgraph.loops import block_on
from goalgraph.models.protocol import Progress
from goalgraph.plan.goal import Goal
from goalgraph.plan.output_type import TypedSchema
from goalgraph.record import RunRecord
from goalgraph.runs import dry_run
from goalgraph.runs.backend import Backend, check_backend
from goalgraph.runs.decisions import OnQuestion, cancel_once, decide, deliver, information_events, take_over
from goalgraph.runs.goals import GoalLike, split_tools, without_plan
from goalgraph.runs.handle import POLL_SECONDS, Listener, RunHandle, StoredRun
from goalgraph.runs.local import LiveRun, LocalBackend
from goalgraph.runs.rerun import Rerun, Reuse, rerun_request
from goalgraph.runs.resources import Resources
from goalgraph.runs.result import Result
from goalgraph.runs.resume import ResumeOptions, StepNames, resume_request
from goalgraph.runs.start import EngineDefaults, Start, check_goal, holds_objects, start_request
from goalgraph.runs.undo import note_undone_elsewhere, undo_events
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks
from goalgraph.tools.define.tool import Tool

_T = TypeVar("_T")
_USERS_STORE: Any = object()


class Engine:
    """Starts, resumes and steers runs. Use it as `async with Engine(...) as engine`.

    Leaving the block interrupts the runs that are still live, which can then be resumed.

    Args:
        store: A folder or a `.db` file. None keeps runs in memory for as long as the engine is held. The
            default is the user's store, as on the command line.
        tools: Functions, objects with `@tool` methods, modules, built-in names and Python files, offered to
            every run. With any, a goal no longer gets the default built-ins.
        model: A name, settings, a `Model`, or these by role, for goals that name none. The default is the
            environment's.
        hooks: Your own checks on each goal, call and answer.
        on_question: A function, sync or async, that gets each `Asked` event and may decide it on the spot.
        listeners: Functions `(record, event)`, called on the event loop for every event of every run. One
            that raises is dropped.
        record: A file to which the models' replies are saved.
        replay: Such a file, from which the replies are taken. No model is called.
        backend: `temporal://HOST:PORT` has Temporal's workers do the new runs, which outlive the engine.
        max_runs: How many runs execute at once. The others are stored and queue in order, and their timeout
            has not begun.
        local_fallback: Use the `local` model when no other is chosen.
        progress: A function `(text, fraction)`, called during downloads and indexing.

    Attributes:
        store: The stored runs, to list, export and delete.
        registry: The engine's tools. Live runs see a change at their next call.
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
        guards = hooks and (hooks.on_call or hooks.on_answer)
        check_backend(
            backend, tools=objects, model=holds_objects(model), hooks=guards, record=record, replay=replay
        )
        self._resources = Resources(
            tools=[*names, *objects],
            model=model,
            hooks=hooks,
            folder=store.folder,
            hidden=store.files(),
            store=store,
            record=record,
            replay=replay,
            local_fallback=local_fallback,
            progress=progress,
        )
        self.registry = self._resources.registry
        self._local = LocalBackend(
            store,
            self._resources,
            canceller=self.cancel,
            listeners=self.listeners,
            on_question=on_question,
            max_runs=max_runs,
        )
        self._backends: dict[str, Backend] = {"local": self._local}  # by the scheme of their addresses
        self._address, self._on_question = backend, on_question
        self._defaults = defaults = EngineDefaults(self._resources, model)
        self._start_request = partial(start_request, store, defaults)
        self._resume_request = partial(resume_request, store, defaults, self._local.unstored)
        self._rerun_request = partial(rerun_request, store, defaults, self._local.unstored)
        self._is_open = False

    async def __aenter__(self) -> Self:
        await anyio.sleep(0)  # anyio loads its backend at first use, which would count as a run's time
        await self._resources.__aenter__()
        self._is_open = True
        return self

    async def __aexit__(self, *details: object) -> None:
        self._is_open = False
        with anyio.CancelScope(shield=True):
            try:
                for backend in list(self._backends.values()):
                    await backend.close()
            finally:
                await self._resources.__aexit__(*details)
                self.store.close()

    @property
    def live_runs(self) -> int:
        """How many runs this engine is driving or, beyond `max_runs`, has queued."""
        return sum(backend.live_runs for backend in self._backends.values())

    def local_run(self, run_id: str) -> LiveRun | None:
        """The run if this process is driving it, even before `start` has returned. Not public API."""
        return self._local.live.get(run_id)

    @overload
    async def start(self, goal: GoalLike, *, output_type: type[_T], **options: Any) -> RunHandle[_T]: ...
    @overload
    async def start(self, goal: GoalLike, **options: Any) -> RunHandle: ...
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
        """Begin a run, and return its handle once the run is in the store.

        Args:
            goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`.
            deps: Anything, for the tools' `Context`. It is never stored or shown to a model.
            role: The caller's role, which limits the tools. Resumes and reruns keep it.
            after: A run to follow up. The models are told what it found, and its settings and shared state
                are kept.
            key: An idempotency key. The same key and goal give the first run's handle, in any process. With
                another goal it is refused.
            origin: A label by which to list the run.
            load_code: False for a goal from someone else. It may then name no Python file, module or program.
            **keys: Goal-file keys, which override the goal's. There are two more: `output_type` is the type
                of `result.output`, and `workspace` is the folder of a goal that has no file.

        Raises:
            InputError: The goal was refused, and nothing ran.
        """
        self._require_open()
        request = await self._start_request(
            goal, keys, deps=deps, role=role, after=after, key=key, origin=origin, load_code=load_code
        )
        while True:
            run_id = await in_thread(leases.find_started, self.store, request.key) if request.key else None
            if run_id is None:
                with suppress(leases.AlreadyStarted):
                    return await self._launch_new(request)
            else:
                with suppress(UnknownRun):  # its first commit is under way
                    return _typed(await self._stored(run_id), request.goal)
                await asyncio.sleep(POLL_SECONDS)

    async def attach(self, run: str) -> RunHandle:
        """A handle on any run: live here, live in another process, or stopped.

        Args:
            run: A run's id, a unique prefix of it, or "last".
        """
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
        """Go on with a run that has stopped. Steps that are done are not done again.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            retry: Steps with a call whose outcome is unknown. The call is made again.
            skip: Such steps, which go on with null for the call's result.
            force: Go on although a tool that the run needs is gone or has changed, or a secret is lost.
            goal: The goal again, for what is not stored: its secrets and a pattern's tools.
            deps: What the tools get as `Context.deps`. It is never stored, so give it again.
            **keys: Goal-file keys to change, such as `limits`.
        """
        run_id = await self._resolve(run)
        backend = await self._backend_of(run_id)
        if handle := await backend.rejoin(run_id, only_check=bool(retry or skip or keys)):
            return handle
        lease = await take_over(self.store, run_id)
        if lease.record.is_final and lease.record.status != "cancelled":
            lease.release()
            handle = StoredRun(self.store, lease.run_id, lease.record, self.cancel)
            handle.output_schema = TypedSchema(keys["output_type"]) if keys.get("output_type") else None
            return handle
        return await self._launch_resume(lease, ResumeOptions(goal, deps, force, keys, retry, skip))

    async def approve(
        self, run: str, step: str | None = None, *, all: bool = False, edit: Any = None, **options: Any
    ) -> RunHandle:
        """Approve a call or a plan, and go on with the run.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            step: The step that waits, or a question's id. It may be left out if only one question fits.
            all: Decide every open question that fits, except about a call whose outcome is unknown.
            edit: The arguments or the plan to use in place of those that were shown.
            **options: The options of `resume`.
        """
        return await self.deliver(run, partial(decide, "approve", step, all, value=edit), **options)

    async def reject(
        self, run: str, step: str | None = None, *, all: bool = False, reason: str = "", **options: Any
    ) -> RunHandle:
        """Refuse a call, a plan or a question, and go on with the run.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            step: The step that waits, or a question's id. It may be left out if only one question fits.
            all: Decide every open question that fits, except about a call whose outcome is unknown.
            reason: Why. A sub-agent is told it.
            **options: The options of `resume`.
        """
        return await self.deliver(run, partial(decide, "reject", step, all, reason=reason), **options)

    async def answer(
        self, run: str, value: Any, step: str | None = None, *, all: bool = False, **options: Any
    ) -> RunHandle:
        """Answer an `ask` step, or say what to change in a plan under review.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            value: The answer.
            step: The step that waits, or a question's id. It may be left out if only one question fits.
            all: Decide every open question that fits, except about a call whose outcome is unknown.
            **options: The options of `resume`.
        """
        return await self.deliver(run, partial(decide, "answer", step, all, value=value), **options)

    async def inform(self, run: str, text: str, **options: Any) -> RunHandle:
        """Give a run new information, which goes to the replanner.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            text: The information.
            **options: The options of `resume`.
        """
        return await self.deliver(run, lambda record: information_events(record, text), **options)

    async def cancel(self, run: str, reason: str = "", **options: Any) -> Result:
        """End a run for good, be it live in any process, waiting or interrupted. An atomic run is undone.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            reason: Why, for the run's `stop_reason`.
            **options: The options of `resume`, such as `deps`, for undoing an atomic run that had stopped.
        """
        run_id, reason = await self._resolve(run), reason or "cancelled on request"
        while True:
            result = await cancel_once(self.store, self._local.live, self._backend_of, run_id, reason)
            result = result or await (await self.attach(run_id)).result()
            if result.status not in ("waiting", "interrupted"):  # else it was already stopping: ask again
                break
        if result.record.is_undoing and not result.waiting:
            try:
                return await (await self.resume(run_id, **options)).result()
            except InputError as error:
                text = f"run {run_id} is cancelled, but not yet undone: {error.message}"
                raise InputError(text, error.faults) from None
        if result.record.is_final:
            self._local.retire(result.record)
        return result

    async def undo(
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
        """Undo the effects of a run that has stopped, the latest first. Its plan can't go on after that.

        A second `undo` tries again where the first has failed.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            retry: As in `resume`.
            skip: As in `resume`.
            force: As in `resume`.
            goal: As in `resume`.
            deps: What the tools get as `Context.deps`. It is never stored, so give it again.
            **keys: As in `resume`.
        """
        run_id = await self._resolve(run)
        await (await self._backend_of(run_id)).rejoin(run_id, only_check=True)
        lease = await take_over(self.store, run_id)
        if (events := undo_events(lease.record)) is None:
            lease.release()
            return await self._stored(run_id)
        return await self._launch_resume(lease, ResumeOptions(goal, deps, force, keys, retry, skip), events)

    async def rerun(
        self,
        run: str,
        from_steps: StepNames = (),
        *,
        goal: GoalLike | None = None,
        repeat: bool = False,
        origin: str | None = None,
        deps: Any = None,
        **keys: Any,
    ) -> RunHandle:
        """Begin a new run that reuses all that is unchanged since an earlier one.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            from_steps: Steps to do again although they are unchanged.
            goal: An edited goal, in place of the stored one.
            repeat: Repeat side effects without asking.
            origin: A label by which to list the run.
            deps: What the tools get as `Context.deps`. It is never stored, so give it again.
            **keys: Goal-file keys to change, such as `plan`.
        """
        self._require_open()
        request = await self._rerun_request(run, from_steps, ResumeOptions(goal, deps, keys=keys), repeat)
        request.origin = origin
        return await self._launch_new(request)

    async def preview_rerun(
        self,
        run: str,
        from_steps: StepNames = (),
        *,
        goal: GoalLike | None = None,
        deps: Any = None,
        **keys: Any,
    ) -> dict[str, Any]:
        """A dict of what `rerun` would `run`, what it would `reuse`, and the `side_effects` at stake.

        Args:
            run: A run's id, a unique prefix of it, or "last".
            from_steps: Steps to do again although they are unchanged.
            goal: An edited goal, in place of the stored one.
            deps: What the tools get as `Context.deps`. It is never stored, so give it again.
            **keys: Goal-file keys to change, such as `plan`.
        """
        request = await self._rerun_request(run, from_steps, ResumeOptions(goal, deps, keys=keys))
        async with request.open_kit(self._resources, only_check=True) as kit:
            return Reuse(request, kit).preview()

    async def stored_goal(self, run: str) -> Goal:
        """The goal of a run that has stopped, with its secrets put back. Not public API."""
        return (await self._rerun_request(run, (), ResumeOptions())).original_goal

    async def plan(
        self,
        goal: GoalLike,
        *,
        deps: Any = None,
        role: str | None = None,
        load_code: bool = True,
        **keys: Any,
    ) -> dict[str, Any]:
        """The goal with its plan, as a goal file to edit and run. No step runs and nothing is stored.

        Args:
            goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`.
            deps: As in `start`.
            role: The caller's role, which limits the tools.
            load_code: False for a goal from someone else. It may then name no Python file, module or program.
            **keys: Goal-file keys, which override the goal's.

        Raises:
            GoalgraphError: Planning failed.
        """
        self._require_open()
        request = await self._start_request(goal, keys, deps=deps, role=role, load_code=load_code)
        await check_goal(self._resources.hooks, request.goal)
        async with request.open_kit(self._resources) as kit:
            plan = await dry_run.planned(kit, self.listeners)
        return {**without_plan(self._defaults.without_model(request.goal)), "plan": plan}

    async def validate(
        self, goal: GoalLike, *, role: str | None = None, load_code: bool = True, **keys: Any
    ) -> RunRecord:
        """Check a goal without a key and without loading a model, and return the record of its plan.

        Args:
            goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`.
            role: The caller's role, which limits the tools.
            load_code: False for a goal from someone else. It may then name no Python file, module or program.
            **keys: Goal-file keys, which override the goal's.

        Raises:
            InputError: The goal has faults. It lists them all.
        """
        request = await self._start_request(goal, keys, role=role, load_code=load_code)
        async with request.open_kit(self._resources, only_check=True) as kit:
            return dry_run.checked(kit)

    async def list_tools(
        self, goal: GoalLike | None = None, *, role: str | None = None, **keys: Any
    ) -> list[Tool]:
        """The tools that a run of the goal would have.

        Args:
            goal: As in `start`. Without one, a goal that names no tools.
            role: The caller's role, which limits the tools.
            **keys: Goal-file keys, which override the goal's.
        """
        request = await self._start_request("any goal" if goal is None else goal, keys, role=role)
        async with request.open_kit(self._resources, only_check=True) as kit:
            return list(kit.toolbox.tools.values())

    async def deliver(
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
        """Send the events that `compose` makes to a run, and resume it if it has stopped. Not public API."""
        run_id = await self._resolve(run)
        if (keys or retry or skip) and (await self.attach(run_id)).record.status == "running":
            raise RunConflict(f"run {run_id} is running, and its settings can change only at a resume")
        events, lease = await deliver(self.store, self._local.live, self._backend_of, run_id, compose)
        if lease is None:
            return await self.attach(run_id)
        return await self._launch_resume(lease, ResumeOptions(goal, deps, force, keys, retry, skip), events)

    async def _launch_new(self, request: Start | Rerun) -> RunHandle:
        if self._address is not None:
            request.backend = None if self._address == "local" else self._address
        await check_goal(self._resources.hooks, request.goal)
        return _typed(await self._backend_at(request.backend).launch(request), request.goal)

    async def _launch_resume(
        self, lease: leases.Lease, options: ResumeOptions, events: Sequence[ev.Event] = ()
    ) -> RunHandle:
        try:
            await in_thread(note_undone_elsewhere, lease)
            request = await self._resume_request(lease.record, options, events)
            lease.record = request.record  # the run goes on from the record that has its secrets back
            if options.keys:
                await check_goal(self._resources.hooks, request.goal)
        except BaseException:
            lease.release()
            raise
        return _typed(await self._backend_at(request.backend).launch(request, lease), request.goal)

    async def _backend_of(self, run_id: str) -> Backend:
        """The backend on which a run is live, or the local one if it is not live."""
        source = None if run_id in self._local.live else await in_thread(self.store.source, run_id)
        return self._backend_at(source.backend if source else None)

    def _backend_at(self, address: str | None) -> Backend:
        scheme = (address or "local").partition("://")[0]
        if scheme not in self._backends:  # Temporal is optional and slow to import
            from goalgraph.temporal.client.backend import TemporalBackend

            self._backends[scheme] = TemporalBackend(
                self.store,
                hooks=self._resources.hooks,
                canceller=self.cancel,
                listeners=self.listeners,
                on_question=self._on_question,
            )
        return self._backends[scheme]

    async def _resolve(self, run: str) -> str:
        self._require_open()
        return run if run in self._local.live else await in_thread(self.store.resolve, run)

    async def _stored(self, run_id: str) -> StoredRun:
        return StoredRun(self.store, run_id, await in_thread(self.store.record, run_id), self.cancel)

    def _require_open(self) -> None:
        if not self._is_open:
            raise GoalgraphError("the engine is not open: use it as `async with Engine(...) as engine`")


def _typed(handle: RunHandle, goal: Goal) -> RunHandle:
    handle.output_schema = goal.output_schema
    return handle


_ENGINE_OPTIONS = Engine.__init__.__kwdefaults__ or {}


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of `arun` that are for the engine, and those for `Engine.start`."""
    for_engine = {name: value for name, value in options.items() if name in _ENGINE_OPTIONS}
    for_start = {name: value for name, value in options.items() if name not in _ENGINE_OPTIONS}
    if (model := for_engine.get("model")) is not None:
        for_start["model"] = model  # it overrides the goal's model, as a flag does
    return for_engine, for_start


@overload
async def arun(goal: GoalLike, *, output_type: type[_T], **options: Any) -> Result[_T]: ...
@overload
async def arun(goal: GoalLike, **options: Any) -> Result: ...
async def arun(goal: GoalLike, **options: Any) -> Result:
    """Run one goal until it stops. A run that fails is a result, not an exception.

    Cancelling this call leaves the run ready to resume.

    Args:
        goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`. A string is
            always the text.
        **options: The options of `Engine` and `Engine.start`, and any goal-file key. Here `model` overrides
            the goal's.

    Raises:
        InputError: The goal was refused, and nothing ran.
    """
    for_engine, options = split_options(options)
    async with Engine(**for_engine) as engine:
        return await (await engine.start(goal, **options)).result()


@overload
def run(goal: GoalLike, *, output_type: type[_T], **options: Any) -> Result[_T]: ...
@overload
def run(goal: GoalLike, **options: Any) -> Result: ...
def run(goal: GoalLike, **options: Any) -> Result:
    """Run one goal until it stops: `arun` for sync code. Ctrl-C leaves the run ready to resume.

    It works inside a running event loop too, with a thread and a loop of its own.

    Args:
        goal: Its text, a dict or `Goal`, the `Path` of a goal file, or a pattern's `goal(input)`. A string is
            always the text.
        **options: The options of `Engine` and `Engine.start`, and any goal-file key. Here `model` overrides
            the goal's.

    Raises:
        InputError: The goal was refused, and nothing ran.
    """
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
