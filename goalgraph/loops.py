"""Runs async work for sync callers, on event loops that outlive it.

A user's async client, such as a module-level `httpx.AsyncClient`, is tied to the loop on which it connected.
So one call after another gets the same loop. Calls at the same time each get their own, so that one can be
made from within another.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

from goalgraph.threads import post

T = TypeVar("T")

_TIDY_SECONDS = 0.5  # for the tasks that a tool left behind to end; one may hold its loop up for good
_idle: list[_LoopThread] = []
_lock = threading.Lock()
_numbers = count()


def _forget_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class _LoopThread(threading.Thread):
    """A thread and its loop, which runs only while there is work."""

    def __init__(self) -> None:
        super().__init__(name="goalgraph", daemon=True)
        self.jobs: SimpleQueue[tuple[Callable[[], Any], contextvars.Context, threading.Event]] = SimpleQueue()
        self.number = next(_numbers)
        self.start()

    def run(self) -> None:
        with asyncio.Runner() as runner:
            while True:
                self._serve(runner)

    def _serve(self, runner: asyncio.Runner) -> None:
        main, context, tidied = self.jobs.get()
        runner.run(main(), context=context)
        if left := asyncio.all_tasks(runner.get_loop()):
            for task in left:
                task.cancel()
            runner.run(asyncio.wait(left))
        with _lock:
            _idle.append(self)
            _idle.sort(key=lambda thread: -thread.number)  # the oldest is taken first
        tidied.set()


def block_on(work: Callable[[], Awaitable[T]]) -> T:
    """Run the work in another thread's loop. Ctrl-C cancels it and waits; a second Ctrl-C doesn't wait."""
    outcome: Future[T] = Future()
    running: Future[asyncio.Task[None]] = Future()
    finished, tidied = threading.Event(), threading.Event()

    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        running.set_result(task)
        try:
            outcome.set_result(await work())
        except BaseException as error:
            outcome.set_exception(error)
        finished.set()

    with _lock:
        thread = _idle.pop() if _idle else _LoopThread()
    thread.jobs.put((main, contextvars.copy_context(), tidied))
    try:
        _wait(finished, thread)
    except BaseException:
        task = running.result()
        post(task.get_loop(), task.cancel)
        _wait(finished, thread)
        raise
    tidied.wait(_TIDY_SECONDS)
    return outcome.result(0)


def _wait(finished: threading.Event, thread: threading.Thread) -> None:
    """Wait in slices, because on Windows an endless wait ignores Ctrl-C."""
    while thread.is_alive() and not finished.wait(0.1):
        pass
