"""Rate and concurrency limits. They belong to a tool, so they hold across runs, threads and event loops."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from time import monotonic

from goalgraph.threads import post, wake


class ConcurrencyLimiter:
    """A first-come, first-served semaphore with `size` slots, which works across event loops."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._stuck = 0
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._lock = threading.Lock()

    async def acquire(self, stuck_timeout: float | None = None) -> bool:
        """Take a slot. Returns False if abandoned calls hold every slot after `stuck_timeout` seconds."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = None
        try:
            while not (await asyncio.wait([waiter], timeout=stuck_timeout))[0]:
                if self._stuck >= self.size:
                    self._leave(waiter)
                    return False
        except BaseException:
            self._leave(waiter)
            raise
        return True

    def _leave(self, waiter: asyncio.Future[None]) -> None:
        with self._lock:
            if waiter in self._waiters:
                del self._waiters[waiter]
                return
        self.release()  # the waiter had already been granted a slot

    def mark_stuck(self) -> None:
        """Note that a slot is held by an abandoned call, which could not be stopped."""
        with self._lock:
            self._stuck += 1

    def release(self, *, was_stuck: bool = False) -> None:
        with self._lock:
            self._stuck -= was_stuck
            if not self._waiters:
                self._free += 1
                return
            waiter = next(iter(self._waiters))
            del self._waiters[waiter]
        post(waiter.get_loop(), wake, waiter)


class RateLimiter:
    """Allows at most `calls` starts in any `period` seconds."""

    def __init__(self, calls: int, period: float) -> None:
        self.calls, self.period = calls, period
        self._starts: deque[float] = deque(maxlen=calls)
        # Waiters queue and reserve nothing, so one that is cancelled delays nobody.
        self._queue = ConcurrencyLimiter(1)

    async def wait(self) -> None:
        await self._queue.acquire()
        try:
            if len(self._starts) == self._starts.maxlen:
                while (remaining := self._starts[0] + self.period - monotonic()) > 0:
                    await asyncio.sleep(remaining)
            self._starts.append(monotonic())
        finally:
            self._queue.release()
