"""Adding steps at run time, a batch at a time.

The code that plays the batches is entered again from the top after each one, and after a crash. It must
decide only by the values that batches give it, which is why even a user's condition runs as a step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from goalgraph.patterns.drafting import Cast, Draft, Template
from goalgraph.tools.context import Context, in_run


class Output(NamedTuple):
    template: Template
    value: Any


class Stage:
    def __init__(self, context: Context, cast: Cast) -> None:
        caller = in_run(context)
        self.scope, self._call, self._cast = caller.scope, caller.call, cast
        self._played = 0

    def play(self, write: Callable[[Draft, Any], Template], given: Template) -> Output:
        """Run the steps that `write` drafts. Raises Suspended until they have ended."""
        key = self.next_key()
        taken: list[str] = []
        for earlier, batch in (self.scope.past.batches or {}).items():
            if earlier == key:
                break
            taken += (node.id.removeprefix(f"{self.scope.step}/") for node in batch.nodes)
        draft = Draft(self._cast, taken)
        template = write(draft, given)
        return Output(template, self.scope.expand(key, {"steps": draft.steps, "answer": template}))

    def next_key(self) -> str:
        """For a batch or a question. The same one comes at the same point of every entry."""
        self._played += 1
        return f"{self._call}:{self._played}"

    def stop(self, reason: str, value: Any, *, short: bool = False) -> Any:
        """`short` says that the output is not all that was asked for, which makes the reason a warning."""
        self.scope.note(reason, "warning" if short else "info", "stop")
        return value
