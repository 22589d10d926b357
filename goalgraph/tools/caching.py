"""Results of idempotent calls, kept for a while. Identical calls in flight share one."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic

from msgspec.structs import replace

from goalgraph.threads import post, wake
from goalgraph.tools.endings import Ending

_MOST_ENTRIES = 4096


class _Flight:
    def __init__(self) -> None:
        self.ending: Ending | None = None
        self.waiters: list[asyncio.Future[None]] = []


class Cache:
    """A registry's cache serves all of its runs, on whichever threads they are."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[float, Ending]] = OrderedDict()
        self._flights: dict[Hashable, _Flight] = {}
        self._lock = threading.Lock()

    async def get(self, key: Hashable, seconds: float, make: Callable[[], Awaitable[Ending]]) -> Ending:
        while True:
            with self._lock:
                if key in self._kept and monotonic() - self._kept[key][0] < seconds:
                    self._kept.move_to_end(key)
                    return replace(self._kept[key][1])
                flight = self._flights.get(key)
                if flight is None:
                    flight = self._flights[key] = _Flight()
                    break
                waiter = asyncio.get_running_loop().create_future()
                flight.waiters.append(waiter)
            await waiter
            if flight.ending:  # otherwise its caller was cancelled, and one of the waiters takes over
                return replace(flight.ending)
        try:
            ending = await make()
            if ending.outcome != "cancelled":
                flight.ending = replace(ending, cached=True, abandoned=False, cancel=None)
            return ending
        finally:
            self._land(key, flight)

    def _land(self, key: Hashable, flight: _Flight) -> None:
        with self._lock:
            del self._flights[key]
            self._kept.pop(key, None)
            if flight.ending and flight.ending.outcome == "ok":
                self._kept[key] = monotonic(), flight.ending
                if len(self._kept) > _MOST_ENTRIES:
                    self._kept.popitem(last=False)
        for waiter in flight.waiters:
            post(waiter.get_loop(), wake, waiter)
