"""One model, tried until it replies or its fault is not a passing one."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from goalgraph import events as ev
from goalgraph.models.protocol import ModelError, Reply
from goalgraph.models.route import Route
from goalgraph.record.log import Scope

if TYPE_CHECKING:
    from tenacity import RetryCallState

FIRST_WAIT = 0.5
_LONGEST_WAIT = 30.0


class Tries:
    """The tries of one call. `patient` is False where a fallback is better than a long wait."""

    def __init__(self, scope: Scope, route: Route, retries: int | None, *, patient: bool) -> None:
        self._scope, self._route, self._retries, self._patient = scope, route, retries, patient
        self._failures = 0
        self._error = ModelError("server", "")

    async def run(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if not self._patient and self._route.limiter.closed_for > _LONGEST_WAIT:
            raise ModelError("rate_limit", f"{self._route.model.name} is rate limited")
        try:
            return await self._once(send)
        except ModelError as error:
            if not self._worth_another(error):
                raise
        from tenacity import AsyncRetrying, retry_if_exception

        async def again() -> Reply:
            # The first try was made without tenacity, which is slow to import. It begins at the first wait.
            if retrying.statistics["attempt_number"] == 1:
                raise self._error
            return await self._once(send)

        retrying = AsyncRetrying(retry=retry_if_exception(self._worth_another), wait=self._announce_wait)
        return await retrying(again)

    async def _once(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        limiter, log = self._route.limiter, self._scope.log
        since, throttled = log.now(), limiter.throttled
        if await limiter.enter():
            self._scope.emit(
                ev.Waited(
                    reason="rate_limit" if throttled else "concurrency",
                    since=since,
                    seconds=log.now() - since,
                    detail=self._route.model.name,
                )
            )
        try:
            reply = await send()
            limiter.accepted()
            return reply
        except ModelError as error:
            # A rate limit that our own parallel calls brought on is the limiter's to mend: it costs no retry.
            crowded = error.kind == "rate_limit" and limiter.refused(error.retry_after)
            self._failures += not (crowded and self._retries != 0)
            self._error = error
            raise
        finally:
            limiter.leave()

    def _worth_another(self, error: BaseException) -> bool:
        if not isinstance(error, ModelError) or not error.passing:
            return False
        if not self._patient and (error.retry_after or 0) > _LONGEST_WAIT:
            return False
        return self._retries is None or self._failures <= self._retries

    def _announce_wait(self, _: RetryCallState) -> float:
        error = self._error
        if error.retry_after:  # never sooner than asked, and not all at the same instant
            seconds = error.retry_after + random.uniform(0, min(error.retry_after / 4, 2))
        else:
            doublings = min(max(self._failures - 1, 0), 10)
            seconds = min(FIRST_WAIT * 2**doublings, _LONGEST_WAIT) * random.uniform(0.5, 1.5)
        self._scope.emit(
            ev.Waited(
                reason="rate_limit" if error.kind == "rate_limit" else "retry",
                since=self._scope.log.now(),
                seconds=seconds,
                detail=str(error),
            )
        )
        return seconds
