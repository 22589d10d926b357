"""The one path of every call: recall, validate, authorise, share, throttle, record, run, retry, fall back."""

from __future__ import annotations

import asyncio
import json
import math
from typing import Any, Literal

from goalgraph import events as ev
from goalgraph.redaction import REDACTED
from goalgraph.tools.admission import UNKNOWN, Admission, NotRun
from goalgraph.tools.context import CallContext, warn_once
from goalgraph.tools.definition import Tool
from goalgraph.tools.endings import Ending
from goalgraph.tools.running import run_once
from goalgraph.tools.schemas import coerced
from goalgraph.tools.throttle import Slots
from goalgraph.wording import clipped

_LONGEST_ERROR = 4000
_NOTICEABLE_WAIT = 0.002


class GuardedCall(Admission):
    _announced = False  # a ToolCalled of this entry is in the record

    async def run(self, name: str, tool: Tool | None, tried: tuple[str, ...] = ()) -> ev.ToolReturned:
        """`tried` names the tools whose fallback this is."""
        past = self.scope.past.tool_calls.get(self.call_id)
        returned = None if past is None else self._recall(past)
        if returned is None:
            # A tool that has waited for its child steps goes on with the same try.
            if past and past.returned is None and past.called.idempotent and self.scope.past.batches:
                self._announced = tool is not None and tool.idempotent
            try:
                await self._admit(name, tool)
                ending = await (self._shared() if self.tool.cache else self._tries())
            except NotRun as stop:
                ending = stop.ending
            except asyncio.CancelledError as cancel:  # between tries, or before the first
                if not self._announced:
                    raise
                ending = Ending("cancelled", error="cancelled", cancel=cancel)
            finally:
                if self._announced and tool and not tool.idempotent:
                    self.toolbox.in_flight(self.scope.log).discard(self._key)
            returned = self._record(name, tool, ending)
            if ending.cancel:
                raise ending.cancel
        if returned.outcome == "ok" or tool is None or tool.fallback is None:
            return returned
        return await self._fall_back(tool, returned, tried)

    async def _shared(self) -> Ending:
        tool, toolbox = self.tool, self.toolbox
        # From the arguments as they were sent: validated ones, such as a SecretStr, may all look alike.
        sent = coerced(self.args, tool.parameters, tool.parameters)
        args = json.dumps(tool.arguments.defaults | sent, sort_keys=True)
        self._announce()
        key = (tool.arguments, toolbox.workspace, args)

        async def make() -> Ending:
            ending = await self._tries()  # other runs may get it, and they don't know this one's secrets
            ending.value = self._without_secrets(ending.value)
            ending.error = toolbox.redact_message(ending.error)
            return ending

        return await toolbox.cache_for(tool).get(key, tool.cache, make)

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
            if not self.tool.idempotent:
                self._check_not_in_doubt()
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
            # An intent must outlast a power cut; earlier results only have to outlast a tool that crashes.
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
                raise NotRun("error", f"{self.tool.name} is still busy with calls that could not be stopped")
            held.append(slots)
        since = self._note_wait("concurrency", since)
        for pace in self.tool.paces:
            await pace.wait()
        self._note_wait("rate_limit", since)

    def _note_wait(self, reason: Literal["concurrency", "rate_limit"], since: float) -> float:
        now = self.scope.log.now()
        if now - since > _NOTICEABLE_WAIT:
            self.scope.waited(reason, since, self.tool.name)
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
            returned = ev.ToolReturned(
                call=self.call_id, value=self._without_secrets(ending.value), cached=ending.cached
            )
        else:
            # A retry that never ran leaves the first try's outcome as unknown as it was.
            unknown = not idempotent and (ending.doubtful or (self._retry_approved and not self._announced))
            error = clipped(self.toolbox.redact_message(ending.error), _LONGEST_ERROR)
            returned = ev.ToolReturned(
                call=self.call_id,
                outcome=ending.outcome,
                error=f"{error.rstrip('.')}. {UNKNOWN}" if unknown else error,
                unknown=unknown,
                abandoned=ending.abandoned,
                cached=ending.cached,
            )
        self.scope.emit(returned)
        return returned

    def _without_secrets(self, value: Any) -> Any:
        redacted = self.toolbox.redact(value)
        if redacted is not value and redacted != value:  # later steps get the changed value, so say it
            text = f"a result of {self.tool.name} held a key or token, which now reads {REDACTED}"
            warn_once(self.scope, "redacted", self.tool.name, text)
        return redacted

    async def _fall_back(
        self, tool: Tool, failed: ev.ToolReturned, tried: tuple[str, ...]
    ) -> ev.ToolReturned:
        """The fallback is a guarded call of its own, whose result then stands for this one."""
        other, tried = self.toolbox.tools.find(tool.fallback), (*tried, tool.label)
        if failed.outcome not in ("error", "timeout") or failed.unknown or failed.fallback or other is None:
            return failed
        if other.label in tried:
            return failed
        recorded = self.scope.past.tool_calls[self.call_id].called.args
        args = self.args if self.toolbox.redact(self.args) == recorded else recorded  # a person's edit holds
        call_id = f"{self.call_id}/fallback"
        call = GuardedCall(self.toolbox, self.scope, call_id, args, self.retries, [other.name])
        result = await call.run(other.name, other, tried)
        returned = ev.ToolReturned(
            call=self.call_id,
            value=result.value,
            unknown=result.unknown,
            abandoned=failed.abandoned,
            fallback=result.fallback or other.name,
        )
        if result.outcome != "ok":
            returned.outcome = failed.outcome
            returned.error = f"{failed.error}; its fallback {other.name} failed too: {result.error}"
        self.scope.emit(returned)
        return returned
