"""The one path of every call: recall, validate, authorise, share, throttle, record, run, retry, fall back."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.record.log import Scope
from goalgraph.record.shapes import ToolCall
from goalgraph.tools import consent
from goalgraph.tools.arguments import InvalidArguments, shown
from goalgraph.tools.context import CallContext
from goalgraph.tools.definition import Tool
from goalgraph.tools.endings import Ending
from goalgraph.tools.hooks import ProposedCall, refusal
from goalgraph.tools.matching import forbidden_argument, picks
from goalgraph.tools.running import run_once
from goalgraph.tools.selection import search_tools
from goalgraph.tools.throttle import Slots
from goalgraph.tools.values import BadValue

if TYPE_CHECKING:
    from goalgraph.tools.toolbox import Toolbox

_LONGEST_ERROR = 4000
_NOTICEABLE_WAIT = 0.002
_UNKNOWN = "Its outcome is unknown: it may have taken effect, so the same call won't be made again."


class _Stop(Exception):
    """The call ends here, without running."""

    def __init__(self, outcome: ev.ToolOutcome, error: str) -> None:
        self.ending = Ending(outcome, error=error)


class GuardedCall:
    """One entry into a call. What earlier entries did is in the record."""

    tool: Tool
    _values: dict[str, Any]
    _announced = False  # a ToolCalled of this entry is in the record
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

    async def run(self, name: str, tool: Tool | None, tried: tuple[str, ...] = ()) -> ev.ToolReturned:
        """`tried` names the tools whose fallback this is."""
        past = self.scope.past.tool_calls.get(self.call_id)
        returned = None if past is None else self._recall(past)
        if returned is None:
            try:
                ending = await self._attempt(name, tool)
            except _Stop as stop:
                ending = stop.ending
            except asyncio.CancelledError as cancel:  # between tries, or before the first
                if not self._announced:
                    raise
                ending = Ending("cancelled", error="cancelled", cancel=cancel)
            finally:
                if self._announced and not self.tool.idempotent:
                    self.toolbox.in_flight(self.scope.log).discard(self._key)
            returned = self._record(name, tool, ending)
            if ending.cancel:
                raise ending.cancel
        if returned.outcome == "ok" or tool is None or tool.fallback is None:
            return returned
        return await self._fall_back(tool, returned, tried)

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
            returned.outcome, returned.error = "refused", f"{_rejection(answer)}. {_UNKNOWN}"
        self.scope.emit(returned)
        return returned

    async def _attempt(self, name: str, tool: Tool | None) -> Ending:
        if tool is None:
            known = [tool.name for tool in self.toolbox.matching(self.only)]
            others = f"; the tools are {', '.join(known)}" if 0 < len(known) <= 20 else ""
            raise _Stop("invalid", f"there is no tool {name[:200]!r}{did_you_mean(name, known, 3) or others}")
        self.tool = tool
        if tool.roles is not None or self.only is not None or self.toolbox.goal.deny:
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
        if tool.deprecated:
            self.scope.note(f"the tool {tool.name} is deprecated: {tool.deprecated}", "warning", "deprecated")
        return await (self._shared() if tool.cache else self._tries())

    def _check_access(self) -> None:
        if reason := self.toolbox.tools.withheld(self.tool):
            raise _Stop("refused", reason)
        if self.only is not None and not picks(self.only, self.tool) and self.tool is not search_tools:
            allowed = ", ".join(list(self.only)[:30]) or "no tools"
            raise _Stop("refused", f"{self.tool.name} may not be called here; this step may call {allowed}")

    def _validate(self) -> None:
        try:
            if not isinstance(self.args, dict):
                raise BadValue(f"expected an object, not {shown(self.args)}")
            self._values = self.tool.arguments.bind(self.args)
        except (InvalidArguments, BadValue, RecursionError) as error:
            raise _Stop("invalid", f"invalid arguments: {error}. Call it as {self.tool.signature}") from None
        except InputError as error:
            raise _Stop("error", str(error)) from None

    async def _check_arguments(self) -> None:
        toolbox, scope = self.toolbox, self.scope
        args = self.tool.arguments.spelled_out(self._values)
        if reason := forbidden_argument(self.tool, args):
            raise _Stop("refused", reason)
        call = ProposedCall(
            self.tool.name, args, scope.log.record.run_id, scope.step, toolbox.role, toolbox.deps
        )
        if reason := await refusal(toolbox.hooks.on_call, call):
            raise _Stop("refused", f"the call was refused: {reason}")

    def _check_not_in_doubt(self) -> None:
        record, in_flight = self.scope.log.record, self.toolbox.in_flight(self.scope.log)
        if len(record.unsettled) <= len(in_flight) or self._retry_approved:
            return
        args = self.toolbox.redact(self.args)
        if twin := consent.doubtful_twin(record, in_flight, self._key, self.tool, args):
            where = f" in step {twin.called.step}" if twin.called.step is not None else ""
            raise _Stop(
                "refused", f"{self.tool.name} was already called with these arguments{where}. {_UNKNOWN}"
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
        permission = "safe" if picks(toolbox.goal.allow, tool) else tool.permission
        answer = None
        if text or permission == "dangerous":
            text = text or f"{tool.name} is a dangerous tool, so each call needs approval."
            answer = consent.ask_approval(self.scope, self.call_id, tool, args, text)
        elif permission == "sensitive":
            answer = consent.ask_once_in_the_run(self.scope, self.call_id, tool, args)
        if answer is not None and answer.decision != "approve":
            raise _Stop("refused", _rejection(answer))
        if answer is None or answer.value is None:
            return False
        self.args = answer.value
        return True

    async def _shared(self) -> Ending:
        tool, toolbox = self.tool, self.toolbox
        args = json.dumps(tool.arguments.spelled_out(self._values), sort_keys=True)
        self._announce()
        key = (tool.arguments, toolbox.workspace, args)
        return await toolbox.cache_for(tool).get(key, tool.cache, self._tries)

    async def _tries(self) -> Ending:
        ending = await self._one_try()
        if ending.outcome == "ok" or not self._is_worth_retrying(ending):
            return ending
        retries = self.toolbox.goal.limits.retries if self.retries is None else self.retries
        if retries == 0:
            return ending
        from goalgraph.tools.retrying import retried

        def on_wait(failed: Ending, seconds: float) -> None:
            detail = f"{self.tool.name}: {self.toolbox.redact_message(failed.error)[:200]}"
            self.scope.emit(
                ev.Waited(reason="retry", since=self.scope.log.now(), seconds=seconds, detail=detail)
            )

        async def again() -> Ending:
            self._validate()  # the last try may have changed the values that it was given
            self._announce()
            return await self._one_try()

        return await retried(ending, again, self._is_worth_retrying, retries, on_wait)

    def _is_worth_retrying(self, ending: Ending) -> bool:
        return not ending.cancel and (ending.wants_retry or (ending.passing and self.tool.idempotent))

    async def _one_try(self) -> Ending:
        tool, toolbox = self.tool, self.toolbox
        timeout = tool.timeout or toolbox.goal.limits.tool_timeout
        timeout = None if timeout == math.inf else timeout
        held: list[Slots] = []
        try:
            if tool.slots or tool.paces:
                await self._take_turn(held, timeout)
            if not self._announced:
                if not tool.idempotent:
                    self._check_not_in_doubt()  # a twin may have been lost while this one waited
                self._announce()
            # An intent must outlast a power cut. Otherwise it is enough that earlier results outlast this tool.
            await self.scope.log.flush(not tool.idempotent)
            context = CallContext(toolbox, self.scope, self.call_id, self.only)
            ending = await run_once(tool, self._values, self.args, context, timeout)
            if ending.abandoned:
                held.clear()  # they are given back when the work ends
            return ending
        finally:
            for slots in held:
                slots.give_back()

    async def _take_turn(self, held: list[Slots], patience: float | None) -> None:
        since = self.scope.log.now()
        for slots in self.tool.slots:
            if not await slots.take(patience):
                raise _Stop("error", f"{self.tool.name} is still busy with calls that could not be stopped")
            held.append(slots)
        since = self._note_wait("concurrency", since)
        for pace in self.tool.paces:
            await pace.wait()
        self._note_wait("rate_limit", since)

    def _note_wait(self, reason: Any, since: float) -> float:
        now = self.scope.log.now()
        if now - since > _NOTICEABLE_WAIT:
            self.scope.emit(ev.Waited(reason=reason, since=since, seconds=now - since, detail=self.tool.name))
        return now

    def _announce(self) -> None:
        self._emit_called(self.tool.name, self.tool.idempotent)
        self._announced = True
        if not self.tool.idempotent:
            self.toolbox.in_flight(self.scope.log).add(self._key)

    def _emit_called(self, name: str, idempotent: bool) -> None:
        args = self.toolbox.redact(self.args) if isinstance(self.args, dict) else {}
        self.scope.emit(ev.ToolCalled(call=self.call_id, tool=name, args=args, idempotent=idempotent))

    def _record(self, name: str, tool: Tool | None, ending: Ending) -> ev.ToolReturned:
        redact, idempotent = self.toolbox.redact, tool is None or tool.idempotent
        if not self._announced:
            self._emit_called(redact(name)[:200] if tool is None else tool.name, idempotent)
        if ending.outcome == "ok":
            returned = ev.ToolReturned(call=self.call_id, value=redact(ending.value), cached=ending.cached)
        else:
            # A retry that never ran leaves the first try's outcome as unknown as it was.
            unknown = not idempotent and (ending.doubtful or (self._retry_approved and not self._announced))
            error = self.toolbox.redact_message(ending.error)
            error = error if len(error) <= _LONGEST_ERROR else error[:_LONGEST_ERROR] + "…"
            returned = ev.ToolReturned(
                call=self.call_id,
                outcome=ending.outcome,
                error=f"{error.rstrip('.')}. {_UNKNOWN}" if unknown else error,
                unknown=unknown,
                abandoned=ending.abandoned,
                cached=ending.cached,
            )
        self.scope.emit(returned)
        return returned

    async def _fall_back(
        self, tool: Tool, failed: ev.ToolReturned, tried: tuple[str, ...]
    ) -> ev.ToolReturned:
        """The fallback is a guarded call of its own, whose result then stands for this one."""
        other, tried = self.toolbox.tools.find(tool.fallback), (*tried, f"{tool.name}@{tool.version}")
        if failed.outcome not in ("error", "timeout") or failed.unknown or failed.fallback or other is None:
            return failed
        if f"{other.name}@{other.version}" in tried:
            return failed
        recorded = self.scope.past.tool_calls[self.call_id].called.args
        args = self.args if self.toolbox.redact(self.args) == recorded else recorded  # a person's edit holds
        call = GuardedCall(self.toolbox, self.scope, f"{self.call_id}/fallback", args, self.retries, None)
        result = await call.run(other.name, other, tried)
        returned = ev.ToolReturned(
            call=self.call_id,
            value=result.value,
            abandoned=failed.abandoned,
            fallback=result.fallback or other.name,
        )
        if result.outcome != "ok":
            returned.outcome = failed.outcome
            returned.error = f"{failed.error}; its fallback {other.name} failed too: {result.error}"
        self.scope.emit(returned)
        return returned


def _rejection(answer: ev.Answered) -> str:
    return f"a person rejected the call{f': {answer.reason}' if answer.reason else ''}"
