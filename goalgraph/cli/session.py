"""One command's use of the engine: its loop, its display, its prompts, and how it is cut short."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, chdir, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from goalgraph import events as ev
from goalgraph.cli import streams
from goalgraph.cli.common import FAILED, INTERRUPTED, SUCCEEDED, report_error
from goalgraph.cli.observing import display_for, logs_json, observers
from goalgraph.cli.options import goal_keys
from goalgraph.cli.outcome import exit_status, print_outcome
from goalgraph.cli.progress import Silent
from goalgraph.cli.sources import goal_in_file
from goalgraph.cli.watchdog import Watchdog
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.host import owns_process
from goalgraph.journal.store import Store
from goalgraph.record import decode_event
from goalgraph.runs.live import LiveRun
from goalgraph.tools.processes import end_descendants

if TYPE_CHECKING:
    from goalgraph.record import RunRecord
    from goalgraph.runs.handle import RunHandle

T = TypeVar("T")
Flags = Mapping[str, Any]

_CUT_SHORT = ("interrupted", "timed_out", "cancelled")
_CLOSING_SECONDS = 0.3  # that servers and models get to close once a run has been cut short


def drive(
    flags: Flags,
    launch: Callable[[Engine], Awaitable[RunHandle]],
    folder: Path | None,
    *,
    wait_for_others: bool = True,
) -> NoReturn:
    """See a run through, print how it ended, and leave with its exit status."""
    session = Session(flags, folder=folder)

    async def work() -> int:
        handle = await launch(session.engine)
        if not handle.started_here and handle.record.status == "running":
            if session.gives_hints:
                session.display.show(f"Run {handle.run_id} goes on in another process")
            if not wait_for_others:
                session.report(handle.record)
                return SUCCEEDED
        record = await session.follow(handle)
        session.report(record)
        if record.status in _CUT_SHORT:
            session.leave_soon(exit_status(record))
        return exit_status(record)

    finish(session.run(work))


def with_engine(flags: Flags, work: Callable[[Engine], Awaitable[T]], folder: Path | None = None) -> T:
    """For work that drives no run."""
    session = Session(flags, shows_steps=False, folder=folder)
    return session.run(lambda: work(session.engine))


def validated_record(path: str | os.PathLike[str]) -> RunRecord:
    """The plan in a file, with every step pending."""
    goal = goal_in_file(os.fspath(path))
    return with_engine({"quiet": True}, lambda engine: engine.validate(goal), goal.workspace)


def workspace_of(run: str) -> Path | None:
    with Store() as store:
        started = decode_event(next(store.export(run)))
    return Path(started.workspace) if isinstance(started, ev.RunStarted) else None


def going_on_keys(flags: Flags) -> dict[str, Any]:
    """The engine's arguments for `options.going_on_options`."""
    goal = goal_in_file(flags["goal_file"]) if flags["goal_file"] else None
    return goal_keys(flags) | {"force": flags["force"], "goal": goal}


def finish(status: int) -> NoReturn:
    raise click.exceptions.Exit(status)


class Session:
    """`folder` is the current one meanwhile, so that a tool's own relative paths start at the workspace."""

    engine: Engine

    def __init__(
        self,
        flags: Flags,
        *,
        folder: Path | None = None,
        shows_steps: bool = True,
        single_run: bool = True,
        stores: bool = True,
    ) -> None:
        self.flags = flags
        self.display = Silent()
        self.talks = not logs_json(flags)
        self.gives_hints = self.talks and not flags.get("quiet")
        self._shows_steps, self._single_run = shows_steps, single_run
        self._folder = folder if folder and folder.is_dir() else None
        self._store = Store(in_memory=not stores)
        self._watchdog = Watchdog(self._interrupt, self._give_up)
        self._observers = ExitStack()
        self._cut_short = asyncio.Event()
        self._printing = threading.RLock()
        self._status: int | None = None  # set once the result has been printed

    @property
    def interrupted(self) -> bool:
        return self._watchdog.signalled is not None

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Not `asyncio.run`, which at its end waits for every task and thread that a tool has left."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            with (
                streams.stdout_reserved(relay=not self.talks),
                chdir(self._folder) if self._folder else nullcontext(),
            ):
                self._main = loop.create_task(self._work_with_engine(work))
                return loop.run_until_complete(self._main)
        except (asyncio.CancelledError, GoalgraphError):
            if self.interrupted:
                raise KeyboardInterrupt from None
            raise
        finally:
            if self._cut_short.is_set() or self.interrupted:
                self._clear_up()
            _close(loop)

    async def follow(self, handle: RunHandle) -> RunRecord:
        """Wait for the run's end. One that is cut short doesn't wait for servers that are slow to close."""
        if not isinstance(handle, LiveRun):
            try:
                return (await handle.result()).record
            except asyncio.CancelledError:
                if self.gives_hints and handle.record.started and handle.record.started.backend:
                    run = handle.run_id
                    ways = f"`goalgraph resume {run}` follows it, `goalgraph cancel {run}` ends it"
                    self.display.show(f"Run {run} goes on. {ways}")
                raise
        self._watch(handle)
        if self.interrupted:
            self._interrupt()
        ended = asyncio.ensure_future(handle.result())
        cut_short = asyncio.ensure_future(self._cut_short.wait())
        await asyncio.wait([ended, cut_short], return_when=asyncio.FIRST_COMPLETED)
        cut_short.cancel()
        await asyncio.wait([ended], timeout=_CLOSING_SECONDS)
        try:
            await (ended if ended.done() or handle.record.status == "running" else handle.committed())
        finally:
            self._watchdog.runs.remove(handle)
        return handle.record

    def report(self, record: RunRecord) -> None:
        with self._printing:
            self.display.close()
            print_outcome(record, as_json=self.flags["as_json"], summary=self.talks, hints=self.gives_hints)
            self._status = exit_status(record)

    def leave_soon(self, status: int) -> None:
        """The result is out, so don't wait long for the engine to close."""
        self._observers.close()
        if owns_process():
            timer = threading.Timer(_CLOSING_SECONDS, self._leave_now, [status])
            timer.daemon = True
            timer.start()

    async def _work_with_engine(self, work: Callable[[], Awaitable[T]]) -> T:
        self.display = display_for(self.flags, shows_steps=self._shows_steps)
        with self._watchdog, self.display, self._observers:
            observing = self._observers.enter_context(observers(self.flags))
            async with Engine(
                store=self._store,
                local_fallback=True,
                listeners=[self._listen, self.display, *observing],
                progress=self.display.preparing,
                on_question=self._prompter(),
                record=self.flags.get("record"),
                replay=self.flags.get("replay"),
                backend=self.flags.get("backend"),
                max_runs=self.flags.get("max_runs"),
            ) as self.engine:
                return await work()

    def _prompter(self) -> Any:
        if not (sys.stdin.isatty() and streams.messages().isatty()) or self.flags.get("no_input"):
            return None
        from goalgraph.cli.prompts import TerminalPrompter

        return TerminalPrompter(self.display).ask

    def _listen(self, record: RunRecord, event: ev.Event) -> None:
        if record.started and record.started.backend:
            return  # its workers keep its time, and nothing here can block it
        # A first step can block the loop before `start` has returned the handle.
        if type(event) in (ev.RunStarted, ev.RunResumed) and (
            run := self.engine._local.live.get(record.run_id)
        ):
            self._watch(run)
        self._watchdog(record, event)
        if type(event) is ev.RunFinished and event.status in _CUT_SHORT and self._single_run:
            self._cut_short.set()

    def _watch(self, run: LiveRun) -> None:
        if run not in self._watchdog.runs:
            self._watchdog.runs.append(run)

    def _interrupt(self) -> None:
        for run in self._watchdog.runs:
            run.interrupt(self._watchdog.signalled or "")
        if not self._watchdog.runs and self._status is None:
            self._main.cancel()

    def _give_up(self) -> NoReturn:
        """In the watchdog's thread. The lock is kept, so that the loop can't print a second result."""
        self._printing.acquire()
        status = INTERRUPTED if self.interrupted else FAILED
        try:
            runs = list(self._watchdog.runs)
            for run in runs:
                record = run.abandon(*self._watchdog.ending(run)).record
                if "as_json" in self.flags:  # the command is one that prints results
                    self.report(record)
            if not runs and self._status is None:
                self.display.close()
                report_error("interrupted", bool(self.flags.get("as_json")), INTERRUPTED)
        finally:
            self._leave_now(status if self._status is None else self._status)

    def _leave_now(self, status: int) -> NoReturn:
        self._clear_up()
        os._exit(status)

    def _clear_up(self) -> None:
        if owns_process():
            streams.hurry_exit()
            end_descendants()


def _close(loop: asyncio.AbstractEventLoop) -> None:
    # What is left ignored its cancellation once already, and its going is nothing to report.
    loop.set_exception_handler(lambda loop, context: None)
    closing = [*asyncio.all_tasks(loop)]
    for task in closing:
        task.cancel()
    with suppress(Exception):
        loop.run_until_complete(
            asyncio.wait([*closing, loop.create_task(loop.shutdown_asyncgens())], timeout=0.05)
        )
    asyncio.set_event_loop(None)
    loop.close()
