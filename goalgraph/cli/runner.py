"""Runs a command's async work with an engine, a display, prompts and the watchdog."""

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
from goalgraph.cli.display.listeners import display_for, log_listeners, logs_json
from goalgraph.cli.display.output import redact_messages, report_error
from goalgraph.cli.display.progress import Display
from goalgraph.cli.display.result import print_result
from goalgraph.cli.inputs import goal_in_file
from goalgraph.cli.options import goal_keys
from goalgraph.cli.process import streams
from goalgraph.cli.process.exit import (
    FAILED,
    INTERRUPTED,
    SUCCEEDED,
    exit_status,
    force_exit,
    force_exit_after,
    prepare_fast_exit,
)
from goalgraph.cli.process.watchdog import Watchdog
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.journal.store import Store
from goalgraph.record import decode_event
from goalgraph.runs.local import LiveRun

if TYPE_CHECKING:
    from goalgraph.record import RunRecord
    from goalgraph.runs.handle import RunHandle

T = TypeVar("T")
Flags = Mapping[str, Any]

_ABORTED = ("interrupted", "timed_out", "cancelled")
_CLOSING_SECONDS = 0.3  # how long servers and models get to close after a run is aborted


def run_and_exit(
    flags: Flags,
    launch: Callable[[Engine], Awaitable[RunHandle]],
    folder: Path | None,
    *,
    wait_for_others: bool = True,
    status_of: Callable[[RunRecord], int] = exit_status,
) -> NoReturn:
    """Launch a run, wait until it stops, print its result, and exit with its status."""
    runner = CommandRunner(flags, folder=folder)

    async def work() -> int:
        handle = await launch(runner.engine)
        if not handle.started_here and handle.record.status == "running":
            if runner.prints_hints:
                runner.display.show(f"Run {handle.run_id} goes on in another process")
            if not wait_for_others:
                runner.report(handle.record)
                return SUCCEEDED
        record = await runner.follow(handle)
        runner.report(record)
        if record.status in _ABORTED:
            runner.exit_soon(status_of(record))
        return status_of(record)

    raise click.exceptions.Exit(runner.run(work))


def with_engine(flags: Flags, work: Callable[[Engine], Awaitable[T]], folder: Path | None = None) -> T:
    """Call `work` with an open engine, without showing the progress of steps."""
    runner = CommandRunner(flags, show_steps=False, folder=folder)
    return runner.run(lambda: work(runner.engine))


def validated_record(path: str | os.PathLike[str]) -> RunRecord:
    """Validate the plan in a file, and return a record of it in which every step is pending."""
    goal = goal_in_file(os.fspath(path))
    return with_engine({"quiet": True}, lambda engine: engine.validate(goal), goal.workspace)


def workspace_of(run: str) -> Path | None:
    with Store() as store:
        started = decode_event(next(store.export(run)))
    return Path(started.workspace) if isinstance(started, ev.RunStarted) else None


def resume_keys(flags: Flags) -> dict[str, Any]:
    """Return the arguments of `Engine.resume` that `options.resume_options` set."""
    goal = goal_in_file(flags["goal_file"]) if flags["goal_file"] else None
    return goal_keys(flags) | {"force": flags["force"], "goal": goal}


class CommandRunner:
    """The event loop and the engine of one command.

    `folder` is the current directory during `run`, so that a tool's relative paths start at the workspace.
    With `single_run`, an aborted run (interrupted, timed out or cancelled) makes the whole command hurry.
    """

    engine: Engine

    def __init__(
        self,
        flags: Flags,
        *,
        folder: Path | None = None,
        show_steps: bool = True,
        single_run: bool = True,
        in_memory: bool = False,
    ) -> None:
        self.flags = flags
        self.display = Display()
        self.prints_text = not logs_json(flags)
        self.prints_hints = self.prints_text and not flags.get("quiet")
        self._show_steps, self._single_run = show_steps, single_run
        self._folder = folder if folder and folder.is_dir() else None
        self._store = Store(in_memory=in_memory)
        self._watchdog = Watchdog(self._interrupt, self._abandon)
        self._logging = ExitStack()
        self._aborted = asyncio.Event()
        self._print_lock = threading.RLock()
        self._status: int | None = None  # set once the result has been printed

    @property
    def interrupted(self) -> bool:
        return self._watchdog.signal_reason is not None

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on a new loop. `asyncio.run` would wait for every task and thread that a tool left."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            with (
                streams.reserve_stdout(relay=not self.prints_text),
                chdir(self._folder) if self._folder else nullcontext(),
            ):
                self._main = loop.create_task(self._work_with_engine(work))
                return loop.run_until_complete(self._main)
        except (asyncio.CancelledError, GoalgraphError):
            if self.interrupted:
                raise KeyboardInterrupt from None
            raise
        finally:
            if self._aborted.is_set() or self.interrupted:
                prepare_fast_exit()
            _close_loop(loop)
            redact_messages()

    async def follow(self, handle: RunHandle) -> RunRecord:
        """Wait until a run stops. If it was aborted, don't wait for servers that are slow to close."""
        if not isinstance(handle, LiveRun):
            try:
                return (await handle.result()).record
            except asyncio.CancelledError:
                if self.prints_hints and handle.record.started and handle.record.started.backend:
                    run = handle.run_id
                    ways = f"`goalgraph resume {run}` follows it, `goalgraph cancel {run}` ends it"
                    self.display.show(f"Run {run} goes on. {ways}")
                raise
        self._watch(handle)
        if self.interrupted:
            self._interrupt()
        ended = asyncio.ensure_future(handle.result())
        aborted = asyncio.ensure_future(self._aborted.wait())
        await asyncio.wait([ended, aborted], return_when=asyncio.FIRST_COMPLETED)
        aborted.cancel()
        await asyncio.wait([ended], timeout=_CLOSING_SECONDS)
        try:
            await (ended if ended.done() or handle.record.status == "running" else handle.committed())
        finally:
            self._watchdog.runs.remove(handle)
        return handle.record

    def report(self, record: RunRecord) -> None:
        with self._print_lock:
            self.display.close()
            print_result(
                record, as_json=self.flags["as_json"], summary=self.prints_text, hints=self.prints_hints
            )
            self._status = exit_status(record)

    def make_display(self) -> Display:
        return display_for(self.flags, show_steps=self._show_steps)

    def exit_soon(self, status: int) -> None:
        """Give the engine only a moment to close. Call this once the result is printed."""
        self._logging.close()
        force_exit_after(_CLOSING_SECONDS, status)

    async def _work_with_engine(self, work: Callable[[], Awaitable[T]]) -> T:
        self.display = self.make_display()
        with self._watchdog, self.display, self._logging:
            loggers = self._logging.enter_context(log_listeners(self.flags))
            async with Engine(
                store=self._store,
                local_fallback=True,
                listeners=[self._on_event, self.display, *loggers],
                progress=self.display.preparing,
                on_question=self._prompter(),
                record=self.flags.get("record"),
                replay=self.flags.get("replay"),
                backend=self.flags.get("backend"),
                max_runs=self.flags.get("max_runs"),
            ) as self.engine:
                return await work()

    def _prompter(self) -> Any:
        if not (sys.stdin.isatty() and streams.real_stderr().isatty()) or self.flags.get("no_input"):
            return None
        from goalgraph.cli.display.prompts import TerminalPrompter

        return TerminalPrompter(self.display).ask

    def _on_event(self, record: RunRecord, event: ev.Event) -> None:
        if record.started and record.started.backend:
            return  # Temporal's workers enforce its timeout, and nothing in this process can block it
        # Watch the run from its first event: a step can block the loop before `start` returns the handle.
        if type(event) in (ev.RunStarted, ev.RunResumed) and (run := self.engine.local_run(record.run_id)):
            self._watch(run)
        self._watchdog(record, event)
        if type(event) is ev.RunFinished and event.status in _ABORTED and self._single_run:
            self._aborted.set()

    def _watch(self, run: LiveRun) -> None:
        if run not in self._watchdog.runs:
            self._watchdog.runs.append(run)
            redact_messages(run.kit.toolbox.redact_message)

    def _interrupt(self) -> None:
        for run in self._watchdog.runs:
            run.interrupt(self._watchdog.signal_reason or "")
        if not self._watchdog.runs and self._status is None:
            self._main.cancel()

    def _abandon(self) -> NoReturn:
        """Record and print the runs' results, and exit. The watchdog calls this if the loop is stuck.

        The lock is never released, so that the loop can't print a second result.
        """
        self._print_lock.acquire()
        status = INTERRUPTED if self.interrupted else FAILED
        try:
            runs = list(self._watchdog.runs)
            for run in runs:
                record = run.abandon(*self._watchdog.final_status(run)).record
                if "as_json" in self.flags:  # only commands that print a result have this flag
                    self.report(record)
            if not runs and self._status is None:
                self.display.close()
                report_error("interrupted", bool(self.flags.get("as_json")), INTERRUPTED)
        finally:
            force_exit(status if self._status is None else self._status)


def _close_loop(loop: asyncio.AbstractEventLoop) -> None:
    # The remaining tasks have ignored a cancellation before, so don't wait long or report their errors.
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
