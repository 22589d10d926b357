"""Enforces `max_tokens` and `max_cost` for a whole run, however many calls are in flight.

Each call first reserves its estimated input and a cap on its output. A call that doesn't fit beside the calls
in flight waits for them. A call that doesn't fit even alone stops the run. The amount spent is read from the
run's record, so it carries over a resume.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from goalgraph.errors import RunStopped
from goalgraph.models.protocol import Reply
from goalgraph.models.route import Route
from goalgraph.record.scope import Scope
from goalgraph.record.types import Usage

_MIN_OUTPUT = 16  # a shorter reply is no use, and OpenAI refuses a lower cap
_FIRST_CAP = 512
_UNLISTED_CAP = 4096
_SHARES = 8  # a call's first cap is this fraction of the rest, so that other calls fit beside it
_ROOMY = 100  # with room for this many calls, none waits for a first reply to check the estimates


@dataclass
class Allowance:
    """The tokens and dollars that are reserved for one call."""

    tokens: int
    cost: float
    output: int  # the cap on the reply
    binding: bool  # whether the cap is the budget's and not the model's own


class Budget:
    """A run's limits on tokens and cost, and the allowances of its calls in flight."""

    def __init__(self, max_tokens: int | None, max_cost: float | None) -> None:
        self._max_tokens, self._max_cost = max_tokens, max_cost
        self._held: list[Allowance] = []
        self._settled = asyncio.Event()
        # By how much replies have exceeded their allowance: servers add their own prompts, or ignore caps.
        self._excess_tokens, self._excess_cost = 0, 0.0
        self._checked = False

    @asynccontextmanager
    async def allowance(
        self, scope: Scope, route: Route, prompt: int, outgrown: int
    ) -> AsyncIterator[Allowance]:
        """Reserves room for one call until its reply is journaled.

        `prompt` is the estimated input in tokens. `outgrown` is the output cap that cut off the call's
        previous reply, or 0.
        """
        since, waited = scope.recorder.now(), False
        while (allowance := self._fit(scope.record.usage, route, prompt, outgrown)) is None:
            waited = True
            await self._settled.wait()
        if waited:
            scope.waited("concurrency", since, "the run's budget")
        self._held.append(allowance)
        try:
            yield allowance
        finally:
            self._held.remove(allowance)
            self._settled.set()
            self._settled = asyncio.Event()

    def learn(self, allowance: Allowance, route: Route, reply: Reply) -> None:
        """Notes by how much a reply exceeded its allowance, so that later allowances leave that margin."""
        self._checked = True
        extra_input = max(reply.input_tokens - (allowance.tokens - allowance.output), 0)
        extra_output = max(reply.output_tokens - allowance.output, 0)
        self._excess_tokens = max(self._excess_tokens, extra_input + extra_output)
        unused = max(allowance.output - reply.output_tokens, 0) * (route.rates.output if route.rates else 0)
        self._excess_cost = max(self._excess_cost, (reply.cost or 0.0) + unused - allowance.cost)

    def _fit(self, spent: Usage, route: Route, prompt: int, outgrown: int) -> Allowance | None:
        """The allowance for a call, or None if it has to wait for the calls in flight."""
        left, limit = self._affordable_output(spent, route, prompt, [])
        if left < max(_MIN_OUTPUT, outgrown + 1):
            if self._held:  # the calls in flight are already paid for, so they may finish
                return None
            raise RunStopped(self._used_up(limit, spent), budget=True)
        own = route.max_tokens or route.model_max_tokens
        if route.max_tokens:
            wanted: float = route.max_tokens
        elif outgrown:
            wanted = min(outgrown * 4, own or left)
        else:
            wanted = min(max(left / _SHARES, _FIRST_CAP), own or _UNLISTED_CAP)
        output = int(min(wanted, left))
        if self._held:
            unpriced = self._max_cost is not None and route.rates is None
            if not self._checked and (unpriced or left < _ROOMY * (prompt + _FIRST_CAP)):
                return None
            if self._affordable_output(spent, route, prompt, self._held)[0] < output:
                return None
        cost = route.rates.cost(prompt, output) if route.rates else 0.0
        return Allowance(prompt + output, cost, output, binding=output != own)

    def _affordable_output(
        self, spent: Usage, route: Route, prompt: int, held: list[Allowance]
    ) -> tuple[float, str]:
        """The output tokens that a call can afford beside the `held` allowances, and the tighter limit."""
        by_tokens = by_cost = float(2**31)
        if self._max_tokens is not None:
            taken = spent.input_tokens + spent.output_tokens + sum(other.tokens for other in held)
            by_tokens = self._max_tokens - taken - prompt - self._excess_tokens * (len(held) + 1)
        if self._max_cost is not None:
            dollars = self._max_cost - spent.known_cost - sum(other.cost for other in held)
            dollars -= self._excess_cost * (len(held) + 1) + (
                route.rates.cost(prompt, 0) if route.rates else 0
            )
            if dollars < 0:
                by_cost = 0
            elif route.rates and route.rates.output:
                by_cost = dollars / route.rates.at(prompt).output
        return min((by_tokens, "max_tokens"), (by_cost, "max_cost"))

    def _used_up(self, limit: str, spent: Usage) -> str:
        if limit == "max_tokens":
            state = f"{spent.input_tokens + spent.output_tokens:,} of {self._max_tokens:,} tokens are spent"
        else:
            state = f"${spent.known_cost:.4g} of ${self._max_cost:.4g} is spent"
        return f"{limit} reached: {state}, and the next model call would not fit"
