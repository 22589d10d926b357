"""Further tries of a tool's call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from goalgraph import retrying
from goalgraph.tools.endings import Ending

FIRST_WAIT = 0.2
_LONGEST_WAIT = 15.0


async def retried(
    first: Ending,
    again: Callable[[], Awaitable[Ending]],
    is_worth_it: Callable[[Ending], bool],
    retries: int | None,
    on_wait: Callable[[Ending, float], None],
) -> Ending:
    tries = 1

    def is_worth_another(ending: Ending) -> bool:
        return is_worth_it(ending) and (retries is None or tries <= retries)

    def announce_wait(ending: Ending) -> float:
        nonlocal tries
        seconds = retrying.backoff(tries, FIRST_WAIT, _LONGEST_WAIT, ending.after)
        on_wait(ending, seconds)
        tries += 1
        return seconds

    last = await retrying.retried(first, again, is_worth_another, announce_wait)
    if tries > 1 and last.outcome in ("error", "timeout"):
        last.error += f" (tried {tries} times)"
    return last
