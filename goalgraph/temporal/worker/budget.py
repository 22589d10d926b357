"""A run's budget across workers. Each model call's reservation is written to the shared log."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from goalgraph.errors import RunStopped
from goalgraph.models.budget import Allowance, Budget
from goalgraph.models.route import Route
from goalgraph.plan.goal import Limits
from goalgraph.record import Scope
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared.log import PendingWrite, SharedLog
from goalgraph.temporal.worker.recorder import TakenOver, current_claim


class SharedBudget(Budget):
    def __init__(self, limits: Limits, shared_log: SharedLog) -> None:
        super().__init__(limits.max_tokens, limits.max_cost)
        self._shared_log = shared_log
        self._lock = asyncio.Lock()  # writes in one segment can't see each other's reservations

    @asynccontextmanager
    async def allowance(
        self, scope: Scope, route: Route, prompt: int, outgrown: int
    ) -> AsyncIterator[Allowance]:
        shared_log, name, since = self._shared_log, os.urandom(6).hex(), scope.recorder.now()
        if current_claim.get(None) is None:  # after the run's end, no other worker spends
            self._held = []
            async with super().allowance(scope, route, prompt, outgrown) as alone:
                yield alone
            return
        try:
            waited = False
            async with self._lock:
                while (allowance := await self._reserve(name, scope, route, prompt, outgrown)) is None:
                    waited, held = True, set(shared_log.reservations)
                    await shared_log.until(lambda: not held or shared_log.reservations.keys() != held)  # noqa: B023
            if waited:
                scope.waited("concurrency", since, "the run's budget")
            yield allowance
        finally:
            shared_log.add(PendingWrite(lambda: [control.encode_line(control.Released(name))]))

    async def _reserve(
        self, name: str, scope: Scope, route: Route, prompt: int, outgrown: int
    ) -> Allowance | None:
        claim = current_claim.get()
        found: Allowance | RunStopped | None = None

        def compose() -> list[bytes]:
            nonlocal found
            usage, reserved = scope.record.usage, self._shared_log.reservations.values()
            self._held = [Allowance(each.tokens, each.cost, 0, False) for each in reserved]
            self._checked |= bool(usage.model_calls)
            try:
                found = self._fit(usage, route, prompt, outgrown)
            except RunStopped as stop:
                found = stop
            if isinstance(found, Allowance) and claim.is_valid:
                return [control.encode_line(control.Reserved(name, claim.job.id, found.tokens, found.cost))]
            return []

        await self._shared_log.write(compose)
        if not claim.is_valid:
            raise TakenOver
        if isinstance(found, RunStopped):
            raise found
        return found
