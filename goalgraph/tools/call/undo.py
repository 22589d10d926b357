"""The guarded call that undoes an effect."""

from __future__ import annotations

from goalgraph import events as ev
from goalgraph.record.labels import origin
from goalgraph.record.types import ToolCall
from goalgraph.tools.call.toolbox import GuardedCall
from goalgraph.tools.call.untrusted import Concern, UntrustedGuard, exempt_arguments, is_guarded
from goalgraph.tools.execute.results import TryResult


def got_no_reply(call: ToolCall) -> bool:
    """Whether the call timed out or lost its connection, so that it may have taken effect."""
    returned = call.returned
    return returned is not None and returned.unknown and returned.outcome in ("error", "timeout")


class UndoCall(GuardedCall):
    """A call of an undo. Run one that `got_no_reply` again only when a person has said so."""

    result_from: str | None = None  # the untrusted source whose value is this call's `result`

    def _untrusted_concern(self, guard: UntrustedGuard) -> Concern | None:
        """The other arguments have passed the guard with the call itself, but nobody has seen its value."""
        if self.result_from is None or not is_guarded(self.tool) or "result" in exempt_arguments(self.tool):
            return None
        return Concern(origin(self.result_from), ["result"])

    def _recorded_result(self, past: ToolCall) -> ev.ToolReturned | None:
        if got_no_reply(past):
            self._retry_approved = True
            return None
        return super()._recorded_result(past)

    def _refuse_unknown_duplicate(self, *, may_ask: bool = False) -> None:
        """Two equal effects need two equal undos."""

    async def _run_cached(self) -> TryResult:
        """A result from the cache would undo nothing."""
        return await self._run_with_retries()
