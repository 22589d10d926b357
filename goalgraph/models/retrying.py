"""One model, tried until it replies or its fault is not a passing one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from goalgraph import events as ev
from goalgraph.models.protocol import ModelError, Reply
from goalgraph.models.route import Route
from goalgraph.record.log import Scope
from goalgraph.retrying import backoff, retried

FIRST_WAIT = 0.5
_LONGEST_WAIT = 30.0


class Tries:
    """The tries of one call. `patient` is False where a fallback is better than a long wait."""

    def __init__(self, scope: Scope, route: Route, retries: int | None, *, patient: bool) -> None:
        self._scope, self._route, self._retries, self._patient = scope, route, retries, patient
        self._failures = 0

    async def run(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if not self._patient and self._route.limiter.closed_for > _LONGEST_WAIT:
            raise ModelError("rate_limit", f"{self._route.model.name} is rate limited")
        outcome = await self._once(send)
        if self._worth_another(outcome):
            outcome = await retried(
                outcome, lambda: self._once(send), self._worth_another, self._announce_wait
            )
        if isinstance(outcome, ModelError):
            raise outcome
        return outcome

    async def _once(self, send: Callable[[], Awaitable[Reply]]) -> Reply | ModelError:
        limiter, log = self._route.limiter, self._scope.log
        since, throttled = log.now(), limiter.throttled
        if await limiter.enter():
            self._scope.waited("rate_limit" if throttled else "concurrency", since, self._route.model.name)
        try:
            reply = await send()
            limiter.accepted()
            return reply
        except ModelError as error:
            # A rate limit that our own parallel calls brought on is the limiter's to mend: it costs no retry.
            crowded = error.kind == "rate_limit" and limiter.refused(error.retry_after)
            self._failures += not (crowded and self._retries != 0)
            return error
        finally:
            limiter.leave()

    def _worth_another(self, error: Reply | ModelError) -> bool:
        if not isinstance(error, ModelError) or not error.passing:
            return False
        if not self._patient and (error.retry_after or 0) > _LONGEST_WAIT:
            return False
        return self._retries is None or self._failures <= self._retries

    def _announce_wait(self, error: Reply | ModelError) -> float:
        assert isinstance(error, ModelError)
        seconds = backoff(self._failures, FIRST_WAIT, _LONGEST_WAIT, error.retry_after or None)
        self._scope.emit(
            ev.Waited(
                reason="rate_limit" if error.kind == "rate_limit" else "retry",
                since=self._scope.log.now(),
                seconds=seconds,
                detail=str(error),
            )
        )
        return seconds
