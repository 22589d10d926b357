"""Retries of model calls and tool calls. A caller says what is worth retrying; tenacity stops and waits."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from time import time
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from tenacity import RetryCallState

_Outcome = TypeVar("_Outcome")


@dataclass(frozen=True)
class RetryPolicy(Generic[_Outcome]):
    """When a call is tried again, and after how long.

    Waits double from `first_wait` up to `longest_wait`, with jitter so that parallel callers spread out.
    """

    retries: int | None  # None sets no limit
    first_wait: float
    longest_wait: float
    should_retry: Callable[[_Outcome], bool]
    requested_wait: Callable[[_Outcome], float | None]  # such as Retry-After; it replaces the backoff
    on_wait: Callable[[_Outcome, float], None]
    is_free: Callable[[_Outcome], bool] = lambda _: False  # whether a failure uses up no retry

    async def retry(self, first: _Outcome, again: Callable[[], Awaitable[_Outcome]]) -> tuple[_Outcome, int]:
        """Returns the last outcome and the number of tries.

        The caller makes the first try, so that a call which succeeds does not have to import tenacity.
        """
        if not self.should_retry(first):
            return first, 1
        import tenacity

        latest, tries = first, 0

        async def one_try() -> _Outcome:
            nonlocal latest, tries
            latest, tries = await again() if tries else first, tries + 1
            return latest

        def count_failure(state: RetryCallState) -> None:
            # tenacity stops and backs off by `attempt_number`, so a free failure is taken off it again.
            state.attempt_number -= self.is_free(latest)

        def wait(state: RetryCallState) -> float:
            if (asked := self.requested_wait(latest)) is not None:
                return tenacity.wait_random(asked, asked + min(asked / 4, 2))(state)
            base = tenacity.wait_exponential(self.first_wait, self.longest_wait, min=self.first_wait)(state)
            return tenacity.wait_random(base / 2, base * 1.5)(state)

        retrying = tenacity.AsyncRetrying(
            sleep=asyncio.sleep,
            retry=tenacity.retry_if_result(self.should_retry),
            after=count_failure,
            stop=tenacity.stop_never
            if self.retries is None
            else tenacity.stop_after_attempt(self.retries + 1),
            wait=wait,
            before_sleep=lambda state: self.on_wait(latest, state.upcoming_sleep),
            retry_error_callback=lambda _: latest,
        )
        return await retrying(one_try), tries


def is_transient(status: int) -> bool:
    """Whether an HTTP status says that the same request may succeed later."""
    return status in (408, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait, given as a number or as a date."""
    from email.utils import parsedate_to_datetime

    given = {str(name).lower(): value for name, value in headers.items()}
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(given["retry-after-ms"]) / 1000,
        lambda: float(given["retry-after"]),
        lambda: parsedate_to_datetime(given["retry-after"]).timestamp() - time(),
    )
    for reading in readings:
        with suppress(KeyError, ValueError, TypeError):
            if isfinite(seconds := reading()):
                return max(seconds, 0.0)
    return None
