"""Patterns whose steps are decided as they go. Each is one step, within which its rounds appear."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from goalgraph.errors import InputError
from goalgraph.patterns.base import ANY_INPUT, Pattern, driving_tool
from goalgraph.patterns.drafting import Draft, Template
from goalgraph.patterns.stage import Stage
from goalgraph.plan.bounds import MAX_LOOP_ROUNDS
from goalgraph.plan.references import literal
from goalgraph.tools.context import Context
from goalgraph.tools.definition import Tool
from goalgraph.wording import count


class Rounds(Pattern):
    rounds: int

    @abstractmethod
    def _play(self, stage: Stage, given: Template) -> Any:
        """Play the rounds, and return the output through `stage.stop`."""

    @abstractmethod
    def _typical(self, draft: Draft, given: Template) -> object:
        """Write a round in which every member appears."""

    def _add(self, draft: Draft, given: Template) -> Template:
        cast, about = draft.cast, f"Up to {count(self.rounds, 'round')}"
        if draft.sketch:
            inner = draft.inner()
            self._typical(inner, given)
            return draft.add(self.name, description=about, steps=inner.steps)

        async def call(args: dict[str, Any], context: Context) -> Any:
            return self._play(Stage(context, cast), literal(args["input"]))

        def make() -> Tool:
            self._typical(Draft(cast), ANY_INPUT)
            return driving_tool(self.name, about, call)

        return draft.call(
            self.name, cast.own_tool(self, self.name, make), {"input": given}, description=about
        )


def checked_rounds(rounds: Any) -> int:
    if type(rounds) is not int or not 1 <= rounds <= MAX_LOOP_ROUNDS:
        raise InputError(
            f"rounds must be a whole number from 1 to the limit of {MAX_LOOP_ROUNDS}, not {rounds!r}"
        )
    return rounds
