"""Waiting for a try under a timeout. A cancellation is returned, so that it can be recorded first."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import Any

import anyio

from goalgraph.threads import wake
from goalgraph.tools.execute.results import TryResult

_LATE_SECONDS = 0.1


async def wait_until_done(done: asyncio.Future[None], timeout: float | None) -> asyncio.CancelledError | None:
    """Wait until `done` is woken or the time is up. Returns the caller's cancellation, if that came first."""
    loop = done.get_loop()
    timer: asyncio.TimerHandle | None = None

    def expire(due: float, may_extend: bool) -> None:
        nonlocal timer
        late = loop.time() - due
        if may_extend and late > _LATE_SECONDS:  # the loop was blocked, which is not this call's fault
            timer = loop.call_later(min(late, timeout or 0), expire, 0.0, False)
        else:
            wake(done)

    if timeout is not None:
        timer = loop.call_later(timeout, expire, loop.time() + timeout, True)
    try:
        await done
    except asyncio.CancelledError as cancel:
        return cancel
    finally:
        if timer:
            timer.cancel()
    return None


def interrupted(timeout: float | None, cancel: asyncio.CancelledError | None) -> TryResult:
    """The result of a try that was cancelled or timed out."""
    if cancel:
        return TryResult("cancelled", error="cancelled", outcome_unknown=True, cancel=cancel)
    return TryResult("timeout", error=f"timed out after {timeout:g} s", outcome_unknown=True, transient=True)


async def shielded_cleanup(result: TryResult, work: Awaitable[Any]) -> None:
    """Await a short clean-up. A cancellation that arrives meanwhile is stored in `result`."""
    with anyio.CancelScope(shield=True):
        try:
            await work
        except asyncio.CancelledError as cancel:
            result.cancel = cancel
