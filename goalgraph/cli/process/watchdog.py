"""The watchdog, which ends runs at a signal or at `total_timeout`, whatever a tool is doing.

Normally a run stops itself. If it doesn't, each of these measures is taken when the one before has failed:

1. A signal handler raises inside the async tool that blocks the loop, and the run ends normally.
2. The watchdog's thread abandons the run: it records and prints the result, and exits the process.
3. If a tool's C code holds the GIL, no Python can run, and `faulthandler` ends the process.
"""

from __future__ import annotations

import asyncio
import faulthandler
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from goalgraph import events as ev
from goalgraph.cli.process import streams
from goalgraph.cli.process.exit import STOP_SIGNALS
from goalgraph.host import owns_process
from goalgraph.plan.goal import Limits
from goalgraph.tools.execute.blocking import ToolInterrupted, blocking_tool
from goalgraph.tools.execute.processes import end_descendants

if TYPE_CHECKING:
    from goalgraph.record import RunRecord
    from goalgraph.runs.local import LiveRun

_TICK = 0.05
_BLOCKED_AFTER = 0.15  # seconds without a heartbeat until the loop counts as blocked
_STUCK_AFTER = 0.5  # seconds after a stop is due until a blocked run is abandoned
_MAX_STOP_SECONDS = 10.0  # the same for a loop that is only busy ending a large run
_FROZEN_AFTER = 3.0  # seconds past total_timeout until faulthandler ends the process
_UNBLOCK_SIGNAL = getattr(signal, "SIGURG", None)  # otherwise unused, and harmless if it comes late
_WATCHED = {ev.RunStarted, ev.RunResumed, ev.Answered, ev.StopRequested, ev.UndoStarted, ev.RunFinished}
_LOOP_CALLERS = ("goalgraph.cli.", "goalgraph.__main__")
_OUT_OF_TIME = "the run reached its total_timeout while a tool was blocking the event loop"


class Watchdog:
    """A listener that checks from its own thread that the event loop is alive. Enter it on that loop.

    `interrupt` is called on the loop's thread, and `abandon` on the watchdog's.
    """

    def __init__(self, interrupt: Callable[[], None], abandon: Callable[[], NoReturn]) -> None:
        self.runs: list[LiveRun] = []
        self.signal_reason: str | None = None  # set by the first stop signal
        self._interrupt, self._abandon = interrupt, abandon
        self._stopping: dict[str, ev.StopRequested] = {}
        self._last_heartbeat = monotonic()
        self._signals = 0
        self._unblocking = False
        self._closed = threading.Event()
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        if owns_process():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._set_handler(number, self._on_signal)
            if _UNBLOCK_SIGNAL:
                self._set_handler(_UNBLOCK_SIGNAL, self._unblock)
            # Python's handlers run only once the main thread leaves C code. The socket gets a signal at once.
            reader, writer = socket.socketpair()
            writer.setblocking(False)
            self._exits.enter_context(writer)
            self._exits.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
            self._heartbeat()
            threading.Thread(
                target=self._watch, args=[reader], name="goalgraph-watchdog", daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        _arm_faulthandler(None)
        if self.signal_reason is None:  # else keep the handlers, or a second Ctrl-C would break the exit
            self._exits.close()

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if type(event) not in _WATCHED:
            return
        if isinstance(event, ev.StopRequested):
            if event.status != "waiting":
                self._stopping[record.run_id] = event
        elif isinstance(event, ev.RunFinished | ev.UndoStarted):  # an undo has time of its own
            self._stopping.pop(record.run_id, None)
            _arm_faulthandler(None)
        elif (
            record.undoing is None
        ):  # the run's clock starts now, and a tool may seize the GIL before the next heartbeat
            default = Limits.model_fields["total_timeout"].default
            _arm_faulthandler(record.goal.get("limits", {}).get("total_timeout", default))

    def final_status(self, run: LiveRun) -> tuple[Any, str]:
        """Return the status and the reason to record for a run that is abandoned."""
        if stop := self._stopping.get(run.run_id):
            return stop.status, stop.reason
        if self.signal_reason is None and run in self._out_of_time():
            return "timed_out", _OUT_OF_TIME
        return "interrupted", self.signal_reason or "a tool of another run blocked the event loop"

    def _out_of_time(self) -> list[LiveRun]:
        return [run for run, left in self._times_left() if left <= 0]

    def _times_left(self) -> list[tuple[LiveRun, float]]:
        times = ((run, run.time_left()) for run in list(self.runs) if run.record.status == "running")
        return [(run, left) for run, left in times if left is not None]

    def _set_handler(self, number: int, handler: Callable[[int, FrameType | None], Any]) -> None:
        self._exits.callback(signal.signal, number, signal.signal(number, handler))

    def _heartbeat(self) -> None:
        self._last_heartbeat = monotonic()
        if not self._closed.is_set():
            self._loop.call_later(_TICK, self._heartbeat)
            if self.runs:
                _arm_faulthandler(min((left for _, left in self._times_left()), default=None))

    def _on_signal(self, number: int, frame: FrameType | None = None) -> None:
        if self.signal_reason is None:
            name = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
            self.signal_reason = f"interrupted by {name}"
            self._loop.call_soon_threadsafe(self._interrupt)

    def _unblock(self, number: int, frame: FrameType | None) -> None:
        if self._unblocking or not (self._stop_is_due() and blocking_tool(frame)):
            return
        self._unblocking = True  # the signal may come again while this handler runs
        try:
            # Stop the run first, so that the broken call is recorded as stopped and not as failed.
            if self.signal_reason:
                self._interrupt()
            for run in self._out_of_time():
                run.interrupt(_OUT_OF_TIME, "timed_out")
            if self.signal_reason or len(self.runs) == 1:
                # As it unwinds, the tool would end only its direct children, and orphan theirs.
                end_descendants()
        finally:
            self._unblocking = False
        raise ToolInterrupted

    def _stop_is_due(self) -> bool:
        return bool(self.signal_reason or self._stopping or self._out_of_time())

    def _watch(self, reader: socket.socket) -> None:
        due_since: float | None = None
        reader.settimeout(_TICK)
        with reader:
            while not self._closed.is_set():
                with suppress(TimeoutError):
                    for number in reader.recv(64):
                        if number in STOP_SIGNALS:
                            self._signals += 1
                            self._on_signal(number)
                now = monotonic()
                due_since = (due_since or now) if self._stop_is_due() else None
                if due_since is not None and now - self._last_heartbeat > _BLOCKED_AFTER and _UNBLOCK_SIGNAL:
                    signal.pthread_kill(self._loop_thread, _UNBLOCK_SIGNAL)
                    # That signal reaches the socket too, so without a pause this thread would spin.
                    self._closed.wait(_TICK)
                if due_since is not None and self._is_stuck(now - due_since) and not self._closed.is_set():
                    self._abandon()

    def _is_stuck(self, late: float) -> bool:
        if late <= _STUCK_AFTER:
            return False
        if late > _MAX_STOP_SECONDS or self._signals > 1 or (self.signal_reason and not self.runs):
            return True
        blocked = monotonic() - self._last_heartbeat > _BLOCKED_AFTER and not self._unblocking
        return blocked and _in_users_code(sys._current_frames().get(self._loop_thread))


def _arm_faulthandler(time_left: float | None) -> None:
    if not owns_process():
        return
    if time_left is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        wait = min(max(time_left, 0), 86400) + _FROZEN_AFTER
        faulthandler.dump_traceback_later(wait, exit=True, file=streams.real_stderr())


def _in_users_code(frame: FrameType | None) -> bool:
    """Whether the stack is in a tool, or in a task that a tool started.

    Such a task has no goalgraph frames, except those of the command line, which runs the loop.
    """
    modules = [str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame)]
    ours = any(name.startswith("goalgraph.") and not name.startswith(_LOOP_CALLERS) for name in modules)
    return bool(blocking_tool(frame)) or not (ours or modules[0].startswith(("asyncio", "selectors")))
