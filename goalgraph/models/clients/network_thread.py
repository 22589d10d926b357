"""Network traffic on an event loop of its own, in a daemon thread, so that it holds up no scheduling."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

from goalgraph.threads import post

T = TypeVar("T")
OnPiece = Callable[[str], None]

_creation = threading.Lock()
_unsent: dict[tuple[asyncio.AbstractEventLoop, asyncio.AbstractEventLoop], list[Callable[[], object]]] = {}


@cache
def _network_loop(name: str, _process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"goalgraph-{name}", daemon=True).start()
    return loop


def _post_batched(receiver: asyncio.AbstractEventLoop, errand: Callable[[], object]) -> None:
    """Have another loop do this, along with all else that is posted in this turn of the present loop.

    Waking a loop lets go of the interpreter, and a busy thread keeps it for 5 ms. Once for each of 200 calls,
    that would be a stall of a second.
    """
    sender = asyncio.get_running_loop()
    errands = _unsent.setdefault((sender, receiver), [])
    errands.append(errand)
    if len(errands) == 1:
        sender.call_soon(_flush, sender, receiver)


def _flush(sender: asyncio.AbstractEventLoop, receiver: asyncio.AbstractEventLoop) -> None:
    errands = _unsent.pop((sender, receiver))
    post(receiver, lambda: [errand() for errand in errands])


async def on_network_thread(
    name: str, work: Callable[[OnPiece], Coroutine[Any, Any, T]], on_text: OnPiece | None = None
) -> T:
    """Run network traffic on the named thread's own loop. Cancelling the caller cancels the work.

    The text that it reports comes back to the caller's task, joined into fewer pieces when that is behind.
    """
    with _creation:
        side = _network_loop(name, os.getpid())
    home, news = asyncio.get_running_loop(), asyncio.Event()
    pieces: deque[str] = deque()
    task: asyncio.Task[T] | None = None

    def report(piece: str) -> None:
        if on_text:
            pieces.append(piece)
            if len(pieces) == 1:
                _post_batched(home, news.set)

    def ended(finished: asyncio.Task[T]) -> None:
        if not finished.cancelled():
            finished.exception()  # or asyncio would log it, if the caller has gone
        _post_batched(home, news.set)

    def start() -> None:
        nonlocal task
        task = side.create_task(work(report))
        task.add_done_callback(ended)

    _post_batched(side, start)
    try:
        while True:
            await news.wait()
            news.clear()
            finished = task if task and task.done() else None
            while pieces and on_text:
                on_text("".join(pieces.popleft() for _ in range(len(pieces))))
            if finished:
                return finished.result()
    finally:
        if not (task and task.done()) and not home.is_closed():
            _post_batched(side, lambda: task and task.cancel())
