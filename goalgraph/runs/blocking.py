"""Running a coroutine from sync code, whether or not this thread has an event loop."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from goalgraph.threads import post

_Value = TypeVar("_Value")
_TIDY_SECONDS = 0.5  # for the loop to close; a tool's stray thread or task may hold it up for good


def block_on(work: Callable[[], Awaitable[_Value]]) -> _Value:
    """Run the work in its own thread and loop. Ctrl-C cancels it and waits; a second Ctrl-C doesn't wait."""
    outcome: Future[_Value] = Future()
    running: Future[asyncio.Task[None]] = Future()
    finished = threading.Event()

    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        running.set_result(task)
        try:
            outcome.set_result(await work())
        except BaseException as error:
            outcome.set_exception(error)
        finished.set()

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(asyncio.run, main()), name="goalgraph", daemon=True)
    thread.start()
    try:
        _wait(finished, thread)
    except BaseException:
        task = running.result()
        post(task.get_loop(), task.cancel)
        _wait(finished, thread)
        raise
    thread.join(_TIDY_SECONDS)
    return outcome.result(0)


def _wait(finished: threading.Event, thread: threading.Thread) -> None:
    """Wait in slices, because on Windows an endless wait ignores Ctrl-C."""
    while thread.is_alive() and not finished.wait(0.1):
        pass
