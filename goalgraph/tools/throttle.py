"""Rate and concurrency limits. They belong to a tool, so they hold across runs, threads and event loops."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from time import monotonic

from goalgraph.threads import post, wake


class Slots:
    """At most `size` holders at once, first come first served."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._stuck = 0
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._lock = threading.Lock()

    async def take(self, patience: float | None = None) -> bool:
        """False if, after `patience` seconds, every slot is held by work that could not be stopped."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = None
        try:
            while not (await asyncio.wait([waiter], timeout=patience))[0]:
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
        self.give_back()  # a slot was on its way to it

    def mark_stuck(self) -> None:
        with self._lock:
            self._stuck += 1

    def give_back(self, *, was_stuck: bool = False) -> None:
        with self._lock:
            self._stuck -= was_stuck
            if not self._waiters:
                self._free += 1
                return
            waiter = next(iter(self._waiters))
            del self._waiters[waiter]
        post(waiter.get_loop(), wake, waiter)


class Pace:
    """At most `calls` starts in any `period` seconds."""

    def __init__(self, calls: int, period: float) -> None:
        self._period = period
        self._starts: deque[float] = deque(maxlen=calls)
        # Waiters queue and reserve nothing, so one that is cancelled delays nobody.
        self._turn = Slots(1)

    async def wait(self) -> None:
        await self._turn.take()
        try:
            if len(self._starts) == self._starts.maxlen:
                while (remaining := self._starts[0] + self._period - monotonic()) > 0:
                    await asyncio.sleep(remaining)
            self._starts.append(monotonic())
        finally:
            self._turn.give_back()
