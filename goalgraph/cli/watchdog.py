"""Making sure that runs end: at a signal, and at `total_timeout` whatever a tool is doing.

Normally a run stops itself. The steps beyond that, each taken only if the one before has not worked:

1. An async tool that blocks the loop is broken out of by a signal, and the run ends in good order.
2. If the loop stays stuck, this module's thread has the end recorded and printed, and the process exits.
3. If a tool's C code keeps the interpreter's lock, no Python can run, and `faulthandler` ends the process.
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
from goalgraph.cli import streams
from goalgraph.host import owns_process
from goalgraph.plan.goal import Limits
from goalgraph.tools.blocking import Unblocked, blocking_tool
from goalgraph.tools.processes import end_descendants

if TYPE_CHECKING:
    from goalgraph.record import RunRecord
    from goalgraph.runs.live import LiveRun

_TICK = 0.05
_BLOCKED_AFTER = 0.15
_STUCK_AFTER = 0.5
_LONGEST_STOP = 10.0  # for a loop that is not stuck in a tool, but busy with a large run's end
_FROZEN_AFTER = 3.0
_POKE = getattr(signal, "SIGURG", None)  # otherwise unused, and harmless if it comes late
_WATCHED = {ev.RunStarted, ev.RunResumed, ev.Answered, ev.StopRequested, ev.RunFinished}
_BELOW_THE_LOOP = ("goalgraph.cli.", "goalgraph.__main__")
_OUT_OF_TIME = "the run reached its total_timeout while a tool was blocking the event loop"


class Watchdog:
    """A listener. Enter it on the loop. `interrupt` is called on the loop's thread, `give_up` in another."""

    def __init__(self, interrupt: Callable[[], None], give_up: Callable[[], NoReturn]) -> None:
        self.runs: list[LiveRun] = []
        self.signalled: str | None = None  # the reason to record
        self._interrupt, self._give_up = interrupt, give_up
        self._stopping: dict[str, ev.StopRequested] = {}
        self._heard = monotonic()
        self._signals = 0
        self._unblocking = False
        self._closed = threading.Event()
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        if owns_process():
            for number in streams.STOP_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._handle(number, self._on_signal)
            if _POKE:
                self._handle(_POKE, self._on_poke)
            # Python's handlers wait for the main thread to leave C code. This socket hears at once.
            hearing, telling = socket.socketpair()
            telling.setblocking(False)
            self._exits.enter_context(telling)
            self._exits.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(telling.fileno()))
            self._beat()
            threading.Thread(
                target=self._watch, args=[hearing], name="goalgraph-watchdog", daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        _arm_last_resort(None)
        if self.signalled is None:  # else a second Ctrl-C would break into the exit
            self._exits.close()

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if type(event) not in _WATCHED:
            return
        if isinstance(event, ev.StopRequested):
            if event.status != "waiting":
                self._stopping[record.run_id] = event
        elif isinstance(event, ev.RunFinished):
            self._stopping.pop(record.run_id, None)
            _arm_last_resort(None)
        else:  # the clock starts, and a tool may take the interpreter before the next beat
            default = Limits.model_fields["total_timeout"].default
            _arm_last_resort(record.goal.get("limits", {}).get("total_timeout", default))

    def ending(self, run: LiveRun) -> tuple[Any, str]:
        """The status and reason with which a run that is given up ends."""
        if stop := self._stopping.get(run.run_id):
            return stop.status, stop.reason
        if self.signalled is None and run in self._out_of_time():
            return "timed_out", _OUT_OF_TIME
        return "interrupted", self.signalled or "a tool of another run blocked the event loop"

    def _out_of_time(self) -> list[LiveRun]:
        return [run for run, left in self._times_left() if left <= 0]

    def _times_left(self) -> list[tuple[LiveRun, float]]:
        times = ((run, run.time_left()) for run in list(self.runs) if run.record.status == "running")
        return [(run, left) for run, left in times if left is not None]

    def _handle(self, number: int, handler: Callable[[int, FrameType | None], Any]) -> None:
        self._exits.callback(signal.signal, number, signal.signal(number, handler))

    def _beat(self) -> None:
        self._heard = monotonic()
        if not self._closed.is_set():
            self._loop.call_later(_TICK, self._beat)
            if self.runs:
                _arm_last_resort(min((left for _, left in self._times_left()), default=None))

    def _on_signal(self, number: int, frame: FrameType | None = None) -> None:
        if self.signalled is None:
            name = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
            self.signalled = f"interrupted by {name}"
            self._loop.call_soon_threadsafe(self._interrupt)

    def _on_poke(self, number: int, frame: FrameType | None) -> None:
        if self._unblocking or not (self._is_due() and blocking_tool(frame)):
            return
        self._unblocking = True  # the next poke may come while this one is handled
        try:
            # The stop goes first, so that the call's end reads as part of it and not as a failure.
            if self.signalled:
                self._interrupt()
            for run in self._out_of_time():
                run.interrupt(_OUT_OF_TIME, "timed_out")
            if self.signalled or len(self.runs) == 1:
                end_descendants()  # as the tool unwinds it would end only its children, and orphan theirs
        finally:
            self._unblocking = False
        raise Unblocked

    def _is_due(self) -> bool:
        return bool(self.signalled or self._stopping or self._out_of_time())

    def _watch(self, hearing: socket.socket) -> None:
        due_since: float | None = None
        hearing.settimeout(_TICK)
        with hearing:
            while not self._closed.is_set():
                with suppress(TimeoutError):
                    for number in hearing.recv(64):
                        if number in streams.STOP_SIGNALS:
                            self._signals += 1
                            self._on_signal(number)
                now = monotonic()
                due_since = (due_since or now) if self._is_due() else None
                if due_since is not None and now - self._heard > _BLOCKED_AFTER and _POKE:
                    signal.pthread_kill(self._loop_thread, _POKE)
                    self._closed.wait(_TICK)  # the poke is heard too, and would wake this thread at once
                if due_since is not None and self._is_stuck(now - due_since) and not self._closed.is_set():
                    self._give_up()

    def _is_stuck(self, late: float) -> bool:
        if late <= _STUCK_AFTER:
            return False
        if late > _LONGEST_STOP or self._signals > 1 or (self.signalled and not self.runs):
            return True
        blocked = monotonic() - self._heard > _BLOCKED_AFTER and not self._unblocking
        return blocked and _in_users_code(sys._current_frames().get(self._loop_thread))


def _arm_last_resort(time_left: float | None) -> None:
    if not owns_process():
        return
    if time_left is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        wait = min(max(time_left, 0), 86400) + _FROZEN_AFTER
        faulthandler.dump_traceback_later(wait, exit=True, file=streams.messages())


def _in_users_code(frame: FrameType | None) -> bool:
    """In a tool, or in a task that a tool has started: below that there is only the loop and this package."""
    modules = [str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame)]
    ours = any(name.startswith("goalgraph.") and not name.startswith(_BELOW_THE_LOOP) for name in modules)
    return bool(blocking_tool(frame)) or not (ours or modules[0].startswith(("asyncio", "selectors")))
