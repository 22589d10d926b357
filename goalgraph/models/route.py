"""Routes: each is a model together with its traits, prices and rate limiter."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from goalgraph.models.protocol import Model, Traits
from goalgraph.models.providers import Rates

_ROUNDS_BEFORE_INCREASE = 4


class RateLimiter:
    """Limits the requests to one provider, so that a rate limit slows all steps and not just one.

    After a rate limit, all requests pause for as long as the provider asks, and concurrency drops to the
    number of requests that the provider has accepted. Successes raise it again, one request at a time.
    """

    def __init__(self, max_concurrency: int | None = None) -> None:
        self._max_concurrency = max_concurrency or float("inf")
        self._concurrency: float = float("inf")
        self._active = 0
        self._successes = 0
        self._paused_until = 0.0
        self._queue: deque[asyncio.Future[None]] = deque()

    @property
    def throttled(self) -> bool:
        """Whether a wait would be due to the provider's rate limit, rather than to `max_concurrency`."""
        return self._concurrency < self._max_concurrency or self.paused_for > 0

    @property
    def paused_for(self) -> float:
        return max(self._paused_until - monotonic(), 0.0)

    async def enter(self) -> bool:
        """Takes a slot, which `leave` gives back. Returns whether the caller had to wait."""
        waited = bool(self._queue) or self._active >= min(self._concurrency, self._max_concurrency)
        if waited:
            await self._queue_up()
        else:
            self._active += 1
        try:
            while self.paused_for:
                waited = True
                await asyncio.sleep(self.paused_for)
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
        while self._queue and (
            self._queue[0].cancelled() or self._active < min(self._concurrency, self._max_concurrency)
        ):
            turn = self._queue.popleft()
            if not turn.cancelled():
                self._active += 1
                turn.set_result(None)

    def accepted(self) -> None:
        self._successes += 1
        if self._successes >= self._concurrency * _ROUNDS_BEFORE_INCREASE:
            self._concurrency, self._successes = self._concurrency + 1, 0

    def refused(self, retry_after: float | None) -> bool:
        """Notes a rate limit. Call it before `leave`. Returns whether our other requests may be the cause."""
        self._paused_until = max(self._paused_until, monotonic() + (retry_after or 0.0))
        self._concurrency, self._successes = max(min(self._concurrency, self._active - 1), 1), 0
        return self._active > 1


@dataclass(frozen=True)
class Route:
    """A model, and what a run needs to know in order to call it."""

    model: Model
    traits: Traits = field(default_factory=Traits)
    limiter: RateLimiter = field(default_factory=RateLimiter)
    rates: Rates | None = None
    max_tokens: int | None = None  # the user's cap on one reply
    model_max_tokens: int | None = None  # the model's own cap on one reply
    warning: str | None = None  # shown in every run that uses the model
    secrets: tuple[str, ...] = field(default=(), repr=False)


Routes = Sequence[Route]  # a model and its fallbacks; empty for `none`
