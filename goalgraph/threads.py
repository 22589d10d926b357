"""A pool of daemon threads for sync work. It grows as needed, and never delays the exit of the process."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 30
# An abandoned thread is stopped once it has used this much more CPU time.
_SPIN_SECONDS = 0.1
_LOADING_SECONDS = 5
_idle: list[_Worker] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Call back on a loop, from any thread, unless the loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def wake(waiter: asyncio.Future[None]) -> None:
    """Resolve a future, unless it is already done or cancelled."""
    if not waiter.done():
        waiter.set_result(None)


class _Stopped(BaseException):
    """Raised inside an abandoned thread that keeps computing."""


class Job:
    """A function that runs in a thread. `done` wakes the loop when `value` or `error` is set."""

    __slots__ = ("_context", "_on_late_end", "_work", "_worker", "done", "error", "finished", "value")

    def __init__(self, work: Callable[[], Any]) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.value: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self._work = work
        self._context = contextvars.copy_context()
        self._on_late_end: Callable[[], None] | None = None
        try:
            self._worker = _idle.pop()
        except IndexError:
            self._worker = _Worker()
        self._worker.jobs.put(self)

    def abandon(self, on_late_end: Callable[[], None]) -> bool:
        """Stop waiting. Returns False if the job has finished; otherwise `on_late_end` runs when it does."""
        with self._worker.lock:
            if self.finished:
                return False
            self._on_late_end = on_late_end
        if self._worker.cpu_clock is not None:
            threading.Thread(target=self._stop_if_it_spins, name="goalgraph-watch", daemon=True).start()
        return True

    def _stop_if_it_spins(self) -> None:
        """Raise an exception inside the abandoned thread if it keeps computing.

        Python has no other way to stop a thread, and one that spins takes the GIL from all later work.
        After one such tool, a sync step takes 0.3 ms with this and 2.8 ms without (a chain of 100 steps,
        CPython 3.11). A thread that only waits is left alone.
        """
        import ctypes

        worker, pause = self._worker, 0.05
        assert worker.cpu_clock is not None
        with suppress(OSError):  # the clock is gone once its thread has ended
            limit = time.clock_gettime(worker.cpu_clock) + _SPIN_SECONDS
            while not self.finished and time.clock_gettime(worker.cpu_clock) < limit:
                time.sleep(pause)
                pause = min(pause * 1.5, 2)
            with worker.lock:
                if not self.finished:
                    thread = ctypes.c_ulong(worker.ident or 0)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Stopped))


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="goalgraph-job", daemon=True)
        self.jobs: SimpleQueue[Job] = SimpleQueue()
        self.lock = threading.Lock()
        self.start()
        has_clock = hasattr(time, "pthread_getcpuclockid") and self.ident is not None
        self.cpu_clock = time.pthread_getcpuclockid(self.ident or 0) if has_clock else None

    def run(self) -> None:
        while self._serve():
            pass

    def _serve(self) -> bool:
        try:
            job = self.jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(self)
            except ValueError:  # a new job has just taken this worker
                return True
            return False
        try:
            try:
                job.value = job._context.run(job._work)
            except BaseException as error:
                job.error = error
            with self.lock:
                job.finished = True
        except _Stopped:
            job.finished = True
        if job._on_late_end:
            job._on_late_end()
            return False  # the abandoned job may have left the thread in any state
        _idle.append(self)
        post(job.done.get_loop(), wake, job.done)
        return True


def has_busy_threads() -> bool:
    return any(type(thread) is _Worker and thread not in _idle for thread in threading.enumerate())


@atexit.register
def _finish_loading() -> None:
    """Hold up the exit while another thread imports a module or loads certificates.

    Native libraries free their state at the exit. A daemon thread that is inside one, as the first model call
    is inside OpenSSL, then crashes the process.
    """
    deadline, own = time.monotonic() + _LOADING_SECONDS, threading.get_ident()
    while time.monotonic() < deadline:
        if not any(_is_loading(frame) for thread, frame in sys._current_frames().items() if thread != own):
            return
        time.sleep(0.005)


def _is_loading(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name in ("_find_and_load", "create_default_context", "_certificates"):
            return True
        frame = frame.f_back
    return False


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Like `asyncio.to_thread`, but a thread that hangs holds up neither a cancellation nor the exit."""
    job = Job(lambda: function(*args))
    await job.done
    if job.error is not None:
        raise job.error
    value: T = job.value
    return value
