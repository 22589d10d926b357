"""A run's budget across workers: what is set aside for each model call is written in the shared log."""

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
from goalgraph.temporal import notes
from goalgraph.temporal.ledger import Draft, Ledger
from goalgraph.temporal.replica import TakenOver, current_stay


class SharedBudget(Budget):
    def __init__(self, limits: Limits, ledger: Ledger) -> None:
        super().__init__(limits.max_tokens, limits.max_cost)
        self._ledger = ledger
        self._turn = asyncio.Lock()  # the drafts of one segment can't see each other

    @asynccontextmanager
    async def allowance(
        self, scope: Scope, route: Route, prompt: int, outgrown: int
    ) -> AsyncIterator[Allowance]:
        ledger, name, since = self._ledger, os.urandom(6).hex(), scope.log.now()
        if current_stay.get(None) is None:  # what follows the run's end has it to itself
            self._held = []
            async with super().allowance(scope, route, prompt, outgrown) as alone:
                yield alone
            return
        try:
            waited = False
            async with self._turn:
                while (allowance := await self._set_aside(name, scope, route, prompt, outgrown)) is None:
                    waited, held = True, set(ledger.holds)
                    await ledger.until(lambda: not held or ledger.holds.keys() != held)  # noqa: B023
            if waited:
                scope.waited("concurrency", since, "the run's budget")
            yield allowance
        finally:
            ledger.add(Draft(lambda: [notes.line_of(notes.Released(name))]))

    async def _set_aside(
        self, name: str, scope: Scope, route: Route, prompt: int, outgrown: int
    ) -> Allowance | None:
        stay = current_stay.get()
        found: Allowance | RunStopped | None = None

        def compose() -> list[bytes]:
            nonlocal found
            usage = scope.log.record.usage
            self._held = [Allowance(held.tokens, held.cost, 0, False) for held in self._ledger.holds.values()]
            self._checked |= bool(usage.model_calls)
            try:
                found = self._fit(usage, route, prompt, outgrown)
            except RunStopped as stop:
                found = stop
            if isinstance(found, Allowance) and stay.holds:
                return [notes.line_of(notes.Held(name, stay.job.entry, found.tokens, found.cost))]
            return []

        await self._ledger.write(compose)
        if not stay.holds:
            raise TakenOver
        if isinstance(found, RunStopped):
            raise found
        return found
