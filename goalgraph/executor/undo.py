"""Undoes a run's effects, one at a time and the latest first. Like all work, this is re-entrant.

An undo that needs approval holds up the earlier effects, to keep the order. A call with an unknown outcome
has no place in that order, so the others go on while a person is asked about it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import Suspended
from goalgraph.executor.answer import reads_like_failure
from goalgraph.plan.references import as_text
from goalgraph.record.effects import UNDONE_TOPIC, Effect, effects_of
from goalgraph.record.scope import Scope
from goalgraph.tools.call.approvals import ask_about_unknown, normalized
from goalgraph.tools.call.toolbox import Toolbox
from goalgraph.tools.call.undo import UndoCall, got_no_reply
from goalgraph.tools.define.tool import Tool, undo_arguments
from goalgraph.wording import clipped


async def undo_effects(scope: Scope, toolbox: Toolbox) -> ev.UndoFinished:
    """Raises Suspended while an undo waits for a person."""
    if scope.record.undoing is not None:
        await _Undoer(scope, toolbox, scope.record.undoing.number).run()
    return ev.UndoFinished()


class _Undoer:
    """One pass over the effects. Each `undo` by hand makes another, which tries the failed ones again."""

    def __init__(self, scope: Scope, toolbox: Toolbox, number: int) -> None:
        self._scope, self._toolbox, self._number = scope, toolbox, number
        self._questions: list[str] = []
        self._later: dict[str, list[Effect]] = defaultdict(list)  # by tool, the effects without an undo

    async def run(self) -> None:
        for effect in reversed(effects_of(self._scope.record)):
            tool, undo = self._toolbox.tools.undo_of_call(effect.tool, effect.undo)
            if undo is not None:
                await self._undo(effect, undo, undo_arguments(tool, undo, effect.args, effect.value))
            elif not effect.undo:
                self._later[effect.tool].append(effect)
            elif effect.state != "undone":  # the undo is gone, which this records as its failure
                await self._call(effect, effect.undo, None, {})
        if self._questions:
            raise Suspended(self._questions)

    async def _undo(self, effect: Effect, undo: Tool, args: dict[str, Any]) -> None:
        by_plan = self._undone_by_plan(undo, args)
        if effect.undo_call(self._number) not in self._scope.past.tool_calls:
            if effect.state == "undone":
                return
            if by_plan is not None and by_plan.state == "done":
                text = f"step {by_plan.step!r} has undone the call of {effect.tool} in step {effect.step!r}"
                self._scope.emit(ev.Noted(text=text, topic=UNDONE_TOPIC, data=[effect.id]))
                return
            in_doubt = by_plan is not None or (effect.state == "unknown" and not undo.checks_first)
            if in_doubt and not self._is_wanted_anyway(effect, undo, args):
                return
        await self._call(effect, undo.name, undo, args)

    def _undone_by_plan(self, undo: Tool, args: dict[str, Any]) -> Effect | None:
        """A later call by a step that is the very undo. It stands for one effect only."""
        later = self._later.get(undo.name, [])
        wanted = normalized(undo, args) if later else None
        for index, effect in enumerate(later):
            if normalized(undo, effect.args) == wanted:
                return later.pop(index)
        return None

    def _is_wanted_anyway(self, effect: Effect, undo: Tool, args: dict[str, Any]) -> bool:
        call_id = effect.undo_call(self._number)
        lacking = " with null for `result`" if "result" in args and effect.value is None else ""
        text = (
            f"It is unknown whether the effect of {effect.tool} in step {effect.step!r} stands. "
            f"Retry calls {undo.name}{lacking} to undo it, and skip leaves it as it is."
        )
        try:
            answer = self._scope.ask(
                "unknown_outcome", call_id, text, call=call_id, tool=undo.name, args=args
            )
        except Suspended as suspended:
            self._questions += suspended.questions
            return False
        return answer.decision == "approve"

    async def _call(self, effect: Effect, name: str, undo: Tool | None, args: dict[str, Any]) -> None:
        scope, call_id = self._scope, effect.undo_call(self._number)
        while self._may_call(call_id):
            call, guard = UndoCall(self._toolbox, scope, call_id, args, None, None), self._toolbox.untrusted
            if guard and args.get("result") is not None and guard.names_source(effect.tool):
                call.result_from = effect.tool
            try:
                returned = await call.run(name, undo)
            except Suspended as suspended:
                raise Suspended([*suspended.questions, *self._questions]) from None
            if returned.outcome == "ok" and reads_like_failure(returned.value):
                said = clipped(as_text(returned.value), 200)
                scope.note(f"{name} may have failed to undo step {effect.step!r}: {said}", "warning", "undo")
            if not got_no_reply(scope.past.tool_calls[call_id]):
                return

    def _may_call(self, call_id: str) -> bool:
        """Whether the call is new, has its result, or got no reply and is to be made again."""
        past = self._scope.past.tool_calls.get(call_id)
        if past is None or not got_no_reply(past):
            return True
        try:
            return ask_about_unknown(self._scope, past).decision == "approve"
        except Suspended as suspended:
            self._questions += suspended.questions
            return False
