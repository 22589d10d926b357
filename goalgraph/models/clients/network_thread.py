"""Runs network I/O on an event loop in a daemon thread, so that it never delays the scheduler."""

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


def _post_batched(receiver: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Posts a callback to another loop, in one batch with all others from this turn of the current loop.

    Waking a loop releases the GIL, and a busy thread then keeps it for 5 ms. Doing that for each of 200 calls
    would stall the current loop for a second.
    """
    sender = asyncio.get_running_loop()
    callbacks = _unsent.setdefault((sender, receiver), [])
    callbacks.append(callback)
    if len(callbacks) == 1:
        sender.call_soon(_flush, sender, receiver)


def _flush(sender: asyncio.AbstractEventLoop, receiver: asyncio.AbstractEventLoop) -> None:
    callbacks = _unsent.pop((sender, receiver))
    post(receiver, lambda: [callback() for callback in callbacks])


async def on_network_thread(
    name: str, work: Callable[[OnPiece], Coroutine[Any, Any, T]], on_text: OnPiece | None = None
) -> T:
    """Runs `work` on the named thread's loop. Cancelling the caller cancels the work.

    Text that the work reports is passed to `on_text` in the caller's task. If that task lags, several pieces
    are joined into one.
    """
    with _creation:
        network_loop = _network_loop(name, os.getpid())
    caller_loop, wakeup = asyncio.get_running_loop(), asyncio.Event()
    pieces: deque[str] = deque()
    task: asyncio.Task[T] | None = None

    def report(piece: str) -> None:
        if on_text:
            pieces.append(piece)
            if len(pieces) == 1:
                _post_batched(caller_loop, wakeup.set)

    def ended(finished: asyncio.Task[T]) -> None:
        if not finished.cancelled():
            finished.exception()  # or asyncio would log it, if the caller has gone
        _post_batched(caller_loop, wakeup.set)

    def start() -> None:
        nonlocal task
        task = network_loop.create_task(work(report))
        task.add_done_callback(ended)

    _post_batched(network_loop, start)
    try:
        while True:
            await wakeup.wait()
            wakeup.clear()
            finished = task if task and task.done() else None
            while pieces and on_text:
                on_text("".join(pieces.popleft() for _ in range(len(pieces))))
            if finished:
                return finished.result()
    finally:
        if not (task and task.done()) and not caller_loop.is_closed():
            _post_batched(network_loop, lambda: task and task.cancel())
