"""How the process ends: exit statuses, stop signals, and an exit that no tool can hold up."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from goalgraph.cli.process import streams
from goalgraph.host import owns_process

if TYPE_CHECKING:
    from goalgraph.record import RunRecord

SUCCEEDED, FAILED, BAD_INPUT, WAITING, INTERRUPTED = 0, 1, 2, 3, 130
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_grace_seconds = 2.0  # how long the exit waits for leftover threads and exit handlers
_status: int | None = None  # once `exit_process` has been called


def exit_status(record: RunRecord) -> int:
    if record.undoing and record.status == "succeeded":
        return undo_exit_status(record)
    return {"succeeded": SUCCEEDED, "waiting": WAITING, "interrupted": INTERRUPTED}.get(record.status, FAILED)


def undo_exit_status(record: RunRecord) -> int:
    """The exit status by how the undoing went, whatever the run's status."""
    from goalgraph.record.effects import effects_of

    if record.is_undoing:
        return WAITING if record.awaits_people else INTERRUPTED
    return FAILED if any(effect.state == "undo_failed" for effect in effects_of(record)) else SUCCEEDED


def set_up_signals() -> None:
    # Outside a run, SIGTERM unwinds as Ctrl-C does, so that servers that were started are closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A shell script starts `goalgraph run … &` with SIGINT ignored, so `kill -INT` would do nothing.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=partial(signal.pthread_sigmask, signal.SIG_BLOCK, STOP_SIGNALS),
            after_in_parent=partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, STOP_SIGNALS),
            after_in_child=_reset_signals,
        )


def _reset_signals() -> None:
    """Restore the defaults in a forked child, so that a SIGTERM ends the child and not the parent's run."""
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def exit_process(status: int) -> NoReturn:
    """Exit normally, or by force if a tool has left a thread or an exit handler that never ends."""
    global _status
    _status = status
    streams.drain()
    _call_later(_grace_seconds, os._exit, status)
    gc.freeze()  # saves a last collection of objects that are about to go anyway
    sys.exit(status)


@atexit.register  # before the tools' handlers, so it runs after them
def _leave_busy_threads() -> None:
    """Skip the native libraries' clean-up while an abandoned thread may be inside one, which could crash."""
    threads = sys.modules.get("goalgraph.threads")
    if _status is not None and threads and threads.has_busy_threads():
        gc.unfreeze()
        for file in gc.get_objects():  # a normal exit would flush what tools have left open
            if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    file.flush()
        os._exit(_status)


def prepare_fast_exit() -> None:
    """End the child processes, and have `exit_process` wait only a moment for threads."""
    global _grace_seconds
    if owns_process():
        from goalgraph.tools.execute.processes import end_descendants

        _grace_seconds = 0.2
        end_descendants()


def force_exit(status: int) -> NoReturn:
    """End the child processes and exit at once. Any thread may call this."""
    prepare_fast_exit()
    os._exit(status)


def force_exit_after(seconds: float, status: int) -> None:
    if owns_process():
        _call_later(seconds, force_exit, status)


def _call_later(seconds: float, exit_with: Callable[[int], NoReturn], status: int) -> None:
    timer = threading.Timer(seconds, exit_with, [status])
    timer.daemon = True
    timer.start()
