"""What model calls and tool calls share about trying again: the loop, the backoff, a server's own hint."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from math import isfinite
from time import time
from typing import TypeVar

_Outcome = TypeVar("_Outcome")


async def retried(
    first: _Outcome,
    again: Callable[[], Awaitable[_Outcome]],
    is_worth_another: Callable[[_Outcome], bool],
    seconds_after: Callable[[_Outcome], float],
) -> _Outcome:
    """The last try's outcome. The caller has made the first, so a call that succeeds imports no tenacity."""
    from tenacity import AsyncRetrying, retry_if_result

    latest = first

    async def one_try() -> _Outcome:
        nonlocal latest
        if retrying.statistics["attempt_number"] > 1:
            latest = await again()
        return latest

    retrying = AsyncRetrying(
        sleep=asyncio.sleep, retry=retry_if_result(is_worth_another), wait=lambda _: seconds_after(latest)
    )
    return await retrying(one_try)


def backoff(failures: int, first: float, longest: float, asked: float | None) -> float:
    """Seconds before the next try: never sooner than was `asked`, and not the same for all who wait."""
    if asked is not None:
        return asked + random.uniform(0, min(asked / 4, 2))
    doublings = min(max(failures - 1, 0), 30)
    return min(first * 2.0**doublings, longest) * random.uniform(0.5, 1.5)


def is_passing(status: int) -> bool:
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
