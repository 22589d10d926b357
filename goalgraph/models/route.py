"""X."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from goalgraph.models.prices import Rates
from goalgraph.models.protocol import Model, Traits

_ROUNDS_BEFORE_WIDENING = 4


class RateLimiter:
    def __init__(self, most: int | None = None) -> None:
        self._most = most or float("inf")
        self._width: float = float("inf")
        self._active = 0
        self._successes = 0
        self._closed_until = 0.0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def throttled(self) -> bool:
        """Whether a wait at the gate is the provider's doing rather than a setting's."""
        return self._width < self._most or self.closed_for > 0

    @property
    def closed_for(self) -> float:
        return max(self._closed_until - monotonic(), 0.0)

    async def enter(self) -> bool:
        """Take a place, to be given back with `leave`. Returns whether it had to wait."""
        waited = bool(self._queue) or self._active >= min(self._width, self._most)
        if waited:
            await self._queue_up()
        else:
            self._active += 1
        try:
            while self.closed_for:
                waited = True
                await asyncio.sleep(self.closed_for)
        except asyncio.CancelledError:
            self.leave()
            raise
        return waited

    async def _queue_up(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._active -= 1
            self._admit()
            raise

    def leave(self) -> None:
        self._active -= 1
        self._admit()

    def _admit(self) -> None:
        while self._queue and (self._queue[0].cancelled() or self._active < min(self._width, self._most)):
            turn = self._queue.popleft()
            if not turn.cancelled():
                self._active += 1
                turn.set_result(None)

    def accepted(self) -> None:
        self._successes += 1
        if self._successes >= self._width * _ROUNDS_BEFORE_WIDENING:
            self._width, self._successes = self._width + 1, 0

    def refused(self, retry_after: float | None) -> bool:
        """Note a rate limit, before `leave`. Returns whether our own other requests may have caused it."""
        self._closed_until = max(self._closed_until, monotonic() + (retry_after or 0.0))
        self._width, self._successes = max(min(self._width, self._active - 1), 1), 0
        return self._active > 1


@dataclass(frozen=True)
class Route:
    model: Model
    traits: Traits = field(default_factory=Traits)
    limiter: RateLimiter = field(default_factory=RateLimiter)
    rates: Rates | None = None
    max_tokens: int | None = None  # of one reply, as the user set it
    most_tokens: int | None = None  # of one reply, as the model allows it
    warning: str | None = None  # to be said on every run
    secrets: tuple[str, ...] = field(default=(), repr=False)


Routes = Sequence[Route]  # a model and its fallbacks; empty for `none`
