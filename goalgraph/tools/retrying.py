"""Further tries of a call, with backoff and jitter. A call that succeeds never imports this."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_result,
    stop_after_attempt,
    stop_never,
    wait_exponential,
)

from goalgraph.tools.endings import Ending

_backoff = wait_exponential(multiplier=0.25, max=20)


async def retried(
    first: Ending,
    again: Callable[[], Awaitable[Ending]],
    is_worth_it: Callable[[Ending], bool],
    retries: int | None,
    on_wait: Callable[[Ending, float], None],
) -> Ending:
    endings = [first]
    tries = 0

    async def one_try() -> Ending:
        nonlocal tries
        tries += 1
        if tries > 1:
            endings[0] = await again()
        return endings[0]

    def wait(state: RetryCallState) -> float:
        hint = endings[0].after
        return _backoff(state) * random.uniform(0.5, 1) if hint is None else hint * random.uniform(1, 1.25)

    await AsyncRetrying(
        sleep=asyncio.sleep,
        retry=retry_if_result(is_worth_it),
        stop=stop_never if retries is None else stop_after_attempt(retries + 1),
        wait=wait,
        before_sleep=lambda state: on_wait(endings[0], state.upcoming_sleep),
        retry_error_callback=lambda _: None,
    )(one_try)
    if tries > 1 and endings[0].outcome in ("error", "timeout"):
        endings[0].error += f" (tried {tries} times)"
    return endings[0]
