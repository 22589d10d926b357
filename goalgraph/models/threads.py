"""Work that is kept off the scheduler's loop. The threads are daemons, so none of it delays an exit."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
OnPiece = Callable[[str], None]

_creation = threading.Lock()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """If the caller is cancelled, the function runs on and its result is dropped."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="goalgraph-models", daemon=True).start()
    return await asyncio.wrap_future(outcome)


@cache
def _side_loop(name: str, _process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"goalgraph-{name}", daemon=True).start()
    return loop


async def on_side_loop(
    name: str, work: Callable[[OnPiece], Coroutine[Any, Any, T]], on_text: OnPiece | None = None
) -> T:
    """Run network traffic on the named thread's own loop. Cancelling the caller cancels the work.

    The text that it reports comes back to the caller's task, joined into fewer pieces when that is behind.
    """
    home, news = asyncio.get_running_loop(), asyncio.Event()
    pieces: deque[str] = deque()

    def wake(_: object = None) -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            home.call_soon_threadsafe(news.set)

    def report(piece: str) -> None:
        if on_text:
            pieces.append(piece)
            if len(pieces) == 1:
                wake()

    with _creation:
        side = _side_loop(name, os.getpid())
    outcome = asyncio.run_coroutine_threadsafe(work(report), side)
    outcome.add_done_callback(wake)
    try:
        while True:
            await news.wait()
            news.clear()
            done = outcome.done()
            while pieces and on_text:
                on_text("".join(pieces.popleft() for _ in range(len(pieces))))
            if done:
                return outcome.result()
    finally:
        outcome.cancel()
