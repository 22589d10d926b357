"""The cache of idempotent calls. Identical calls that overlap share one execution."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic

from msgspec.structs import replace

from goalgraph.threads import post, wake
from goalgraph.tools.execute.results import TryResult

_MAX_ENTRIES = 4096


class _InFlight:
    def __init__(self) -> None:
        self.result: TryResult | None = None
        self.waiters: list[asyncio.Future[None]] = []


class Cache:
    """An LRU cache with expiry. It is thread-safe, since a registry's cache serves all of its runs."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[float, TryResult]] = OrderedDict()
        self._flights: dict[Hashable, _InFlight] = {}
        self._lock = threading.Lock()

    async def get(self, key: Hashable, seconds: float, make: Callable[[], Awaitable[TryResult]]) -> TryResult:
        while True:
            with self._lock:
                if key in self._kept and monotonic() - self._kept[key][0] < seconds:
                    self._kept.move_to_end(key)
                    return replace(self._kept[key][1])
                flight = self._flights.get(key)
                if flight is None:
                    flight = self._flights[key] = _InFlight()
                    break
                waiter = asyncio.get_running_loop().create_future()
                flight.waiters.append(waiter)
            await waiter
            if flight.result:  # otherwise its caller was cancelled, and one of the waiters takes over
                return replace(flight.result)
        try:
            result = await make()
            if result.outcome != "cancelled":
                flight.result = replace(result, cached=True, abandoned=False, cancel=None)
            return result
        finally:
            self._finish(key, flight)

    def _finish(self, key: Hashable, flight: _InFlight) -> None:
        with self._lock:
            del self._flights[key]
            self._kept.pop(key, None)
            if flight.result and flight.result.outcome == "ok":
                self._kept[key] = monotonic(), flight.result
                if len(self._kept) > _MAX_ENTRIES:
                    self._kept.popitem(last=False)
        for waiter in flight.waiters:
            post(waiter.get_loop(), wake, waiter)
