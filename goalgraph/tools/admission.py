"""Whether a call may run: what the record says of it, its arguments, its caller, and people's consent."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.record.log import Scope
from goalgraph.record.shapes import ToolCall
from goalgraph.tools import consent
from goalgraph.tools.allow_lists import forbidden_argument
from goalgraph.tools.arguments import InvalidArguments, shown
from goalgraph.tools.context import warn_once
from goalgraph.tools.definition import Tool
from goalgraph.tools.endings import Ending
from goalgraph.tools.hooks import ProposedCall, refusal
from goalgraph.tools.selection import search_tools

if TYPE_CHECKING:
    from goalgraph.tools.toolbox import Toolbox

UNKNOWN = "Its outcome is unknown: it may have taken effect, so the same call won't be made again."


class NotRun(Exception):
    """The call ends here, without running."""

    def __init__(self, outcome: ev.ToolOutcome, error: str) -> None:
        self.ending = Ending(outcome, error=error)


class Admission:
    """One entry into a call, up to the point where it runs. What earlier entries did is in the record."""

    tool: Tool
    _values: dict[str, Any]
    _retry_approved = False

    def __init__(
        self,
        toolbox: Toolbox,
        scope: Scope,
        call_id: str,
        args: Any,
        retries: int | None,
        only: Collection[str] | None,
    ) -> None:
        self.toolbox, self.scope, self.call_id, self.args = toolbox, scope, call_id, args
        self.retries, self.only = retries, only

    def _recall(self, past: ToolCall) -> ev.ToolReturned | None:
        """The result that stands, or None if the call is to be made again."""
        returned = past.returned
        if returned is not None and returned.outcome != "cancelled":
            return returned
        if past.called.idempotent or (returned is not None and not returned.unknown):
            return None
        answer = consent.ask_about_unknown(self.scope, past)
        if answer.decision == "approve":
            self._retry_approved = True
            return None
        returned = ev.ToolReturned(call=self.call_id, unknown=True)
        if answer.decision != "skip":
            returned.outcome, returned.error = "refused", f"{_rejection(answer)}. {UNKNOWN}"
        self.scope.emit(returned)
        return returned

    async def _admit(self, name: str, tool: Tool | None) -> None:
        """Raises NotRun if the call may not run, and Suspended while it waits for a person."""
        if tool is None:
            known = [tool.name for tool in self.toolbox.matching(self.only)]
            others = f"; the tools are {', '.join(known)}" if 0 < len(known) <= 20 else ""
            raise NotRun(
                "invalid", f"there is no tool {name[:200]!r}{did_you_mean(name, known, 3) or others}"
            )
        self.tool = tool
        if (
            tool.roles is not None
            or self.only is not None
            or self.toolbox.goal.deny
            or self.toolbox.tools.private
        ):
            self._check_access()
        self._validate()
        checked = tool.allow_lists or self.toolbox.hooks.on_call
        if checked:
            await self._check_arguments()
        if not tool.idempotent:
            self._check_not_in_doubt()
        if (tool.permission != "safe" or self.toolbox.confirm) and self._edited_by_approval():
            self._validate()
            if checked:
                await self._check_arguments()
        if tool.queue and self.toolbox.require_queue:
            self.toolbox.require_queue(tool.queue)
        if tool.deprecated:
            text = f"the tool {tool.name} is deprecated: {tool.deprecated}"
            warn_once(self.scope, "deprecated", tool.name, text)

    def _check_access(self) -> None:
        if reason := self.toolbox.tools.withheld(self.tool):
            raise NotRun("refused", reason)
        name, tools = self.tool.name, self.toolbox.tools
        if name in tools.private and not (name in (self.only or ()) and name in tools):
            raise NotRun("refused", f"{name} is a part of another tool and may not be called here")
        if self.only is not None and not self.tool.is_among(self.only) and self.tool is not search_tools:
            allowed = ", ".join(list(self.only)[:30]) or "no tools"
            raise NotRun("refused", f"{self.tool.name} may not be called here; this step may call {allowed}")

    def _validate(self) -> None:
        try:
            if not isinstance(self.args, dict):
                raise self._invalid(f"expected an object, not {shown(self.args)}")
            self._values = self.tool.arguments.bind(self.args)
        except (InvalidArguments, RecursionError) as error:
            raise self._invalid(error) from None
        except InputError as error:
            raise NotRun("error", str(error)) from None

    def _invalid(self, faults: object) -> NotRun:
        return NotRun("invalid", f"invalid arguments: {faults}. Call it as {self.tool.signature}")

    async def _check_arguments(self) -> None:
        toolbox, scope = self.toolbox, self.scope
        try:
            args = self.tool.arguments.spelled_out(self.args)
        except InvalidArguments as error:
            raise self._invalid(error) from None
        if reason := forbidden_argument(self.tool, args):
            raise NotRun("refused", reason)
        call = ProposedCall(
            self.tool.name, args, scope.log.record.run_id, scope.step, toolbox.role, toolbox.deps
        )
        if reason := await refusal(toolbox.hooks.on_call, call):
            raise NotRun("refused", f"the call was refused: {reason}")

    def _check_not_in_doubt(self) -> None:
        record, in_flight = self.scope.log.record, self.toolbox.in_flight(self.scope.log)
        if len(record.unsettled) <= len(in_flight) or self._retry_approved:
            return
        args = self.toolbox.redact(self.args)
        if twin := consent.doubtful_twin(
            self.scope.log, in_flight, self.toolbox.meanings, self._key, self.tool, args
        ):
            where = f" in step {twin.called.step}" if twin.called.step is not None else ""
            raise NotRun(
                "refused", f"{self.tool.name} was already called with these arguments{where}. {UNKNOWN}"
            )

    @property
    def _key(self) -> consent.CallKey:
        return self.scope.step, self.scope.attempt, self.call_id

    def _edited_by_approval(self) -> bool:
        """Raises Suspended until the call is approved. True if a person has changed its arguments."""
        toolbox, tool, args = self.toolbox, self.tool, self.toolbox.redact(self.args)
        text = None
        if toolbox.confirm and not tool.idempotent:
            text = toolbox.confirm(self.scope.step, tool.name, args)
        permission = "safe" if tool.is_among(toolbox.goal.allow) else tool.permission
        answer = None
        if text or permission == "dangerous":
            text = text or f"{tool.name} is a dangerous tool, so each call needs approval."
            answer = consent.ask_approval(self.scope, self.call_id, tool, args, text)
        elif permission == "sensitive":
            answer = consent.ask_once_in_the_run(self.scope, self.call_id, tool, args)
        if answer is not None and answer.decision != "approve":
            raise NotRun("refused", _rejection(answer))
        if answer is None or answer.value is None:
            return False
        self.args = answer.value
        return True


def _rejection(answer: ev.Answered) -> str:
    return f"a person rejected the call{f': {answer.reason}' if answer.reason else ''}"
