"""A run's toolbox, and the guarded call, which is the only way to call a tool.

A call reuses its recorded result if there is one. Otherwise it is validated, authorised and approved,
looked up in the cache, throttled, recorded and run. If it fails, it is retried and then falls back.
"""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.record.remarks import REMARK_TOPIC
from goalgraph.record.scope import Scope
from goalgraph.record.types import ToolCall
from goalgraph.redaction import REDACTED, Redactor, environment_secrets, secrets_in
from goalgraph.retrying import RetryPolicy
from goalgraph.tools.adapters import open_toolsets
from goalgraph.tools.call import approvals
from goalgraph.tools.call.approvals import CallKey
from goalgraph.tools.call.hooks import Hooks, ProposedCall, refusal
from goalgraph.tools.call.redacted import REDACTION_TOPIC, RedactionGuard, holds_redaction, with_hidden_values
from goalgraph.tools.call.stopped_commands import REPEAT, STOPPED, runs_commands, was_stopped
from goalgraph.tools.call.twins import TwinFinder
from goalgraph.tools.call.untrusted import CallTracker, Concern, TrackedContext, UntrustedGuard
from goalgraph.tools.define.arguments import InvalidArguments
from goalgraph.tools.define.limiters import ConcurrencyLimiter
from goalgraph.tools.define.schemas import coerced
from goalgraph.tools.define.tool import Tool, ToolError, forbidden_argument
from goalgraph.tools.define.values import excerpt
from goalgraph.tools.execute.cache import Cache
from goalgraph.tools.execute.context import CallContext, warn_once
from goalgraph.tools.execute.results import TryResult
from goalgraph.tools.execute.runner import run_once
from goalgraph.tools.find.registry import Catalog, Registry, check_named, goal_tools
from goalgraph.tools.find.search import ranked, search_tools
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal


_UNKNOWN = "Its outcome is unknown: it may have taken effect, so the same call won't be made again."
FIRST_RETRY_WAIT = 0.2
_LONGEST_RETRY_WAIT = 15.0
_LONGEST_ERROR = 4000
_NOTICEABLE_WAIT = 0.002

# Given a step, a tool that is not idempotent and its arguments, it may return why to ask a person first.
Confirm = Callable[[str | None, str, dict[str, Any]], str | None]
# Given a tool's task queue, it raises Suspended unless this process works for that queue.
RequireQueue = Callable[[str], None]


class Toolbox:
    """A run's tools, and the state that their calls share."""

    def __init__(
        self,
        goal: Goal,
        registry: Registry,
        own: list[Tool],
        *,
        deps: Any = None,
        role: str | None = None,
        hooks: Hooks | None = None,
        hidden: Iterable[Path] = (),
        confirm: Confirm | None = None,
        require_queue: RequireQueue | None = None,
        may_lack: Collection[str] = (),
    ) -> None:
        self.goal, self.workspace = goal, goal.workspace
        self.deps, self.role, self.hooks = deps, role, hooks or Hooks()
        self.confirm, self.require_queue = confirm, require_queue
        self.hidden = tuple(hidden)  # paths that the file tools must not see
        self.tools = Catalog(goal, registry, own, role, may_lack)
        servers = (secret for server in goal.mcp_servers.values() for secret in server.secrets)
        self._redactor = Redactor([*environment_secrets(), *secrets_in(deps), *servers])
        self.redact, self.redact_message = self._redactor.redact, self._redactor.redact_message
        self.redaction = RedactionGuard()
        self._true_state: dict[str, tuple[Any, Any]] = {}  # as recorded and as written, where those differ
        self._caches = {"run": Cache(), "engine": registry._cache}
        self.twins = TwinFinder()
        self.untrusted = UntrustedGuard(goal, self.tools) if goal.untrusted else None
        self.server_notes: list[str] = []  # what was ignored or left out of the MCP servers

    @property
    def secrets(self) -> frozenset[str]:
        return self._redactor.secrets

    def add_secrets(self, secrets: Iterable[str]) -> None:
        self._redactor.add(secrets)

    def state_to_record(self, scope: Scope, key: str, value: Any) -> Any:
        """A value of the tools' state without its secrets. The true one is kept while the process lives."""
        redacted = self.redact(value)
        if redacted == value:
            self._true_state.pop(key, None)
        else:
            self._true_state[key] = redacted, value
            text = f"the state {self.redact(key)!r} holds a key or token, which is stored as {REDACTED}"
            warn_once(scope, REDACTION_TOPIC, "the state", text)
        return redacted

    def state_to_read(self, scope: Scope, key: str, recorded: Any) -> Any:
        """The value as it was written. Raises ToolError if only the redacted one is left."""
        if key in self._true_state and self._true_state[key][0] == recorded:
            return self._true_state[key][1]
        if self.redaction.is_armed(scope.record) and holds_redaction(recorded):
            raise ToolError(f"the state {key!r} held a secret, which was not stored. Pass secrets in `deps`")
        return recorded

    def call(
        self,
        scope: Scope,
        call_id: str,
        name: str,
        args: dict[str, Any],
        *,
        retries: int | None = None,
        only: Collection[str] | None = None,
    ) -> Coroutine[Any, Any, ev.ToolReturned]:
        """Call a tool, or reuse the recorded result. Returns failures; raises Suspended to ask a person."""
        tool = self.tools.get(name) or self.tools.find(name)
        if tool is None and name == search_tools.name:
            tool = search_tools
        return GuardedCall(self, scope, call_id, args, retries, only).run(name, tool)

    def matching(self, only: Collection[str] | None) -> list[Tool]:
        """The tools that these names, `*` patterns and `tag:` entries pick; all of them for None."""
        tools = self.tools
        listed = [tool for tool in tools.values() if only is None or tool.is_among(only)]
        return listed + [tools[name] for name in only or () if name in tools.private and name in tools]

    def select(self, task: str, only: Collection[str] | None = None) -> list[Tool]:
        """The tools to show a model. Above `max_tools`, these are the best matches and `search_tools`."""
        tools = [tool for tool in self.matching(only) if not tool.deprecated or tool.name in (only or ())]
        most = self.goal.max_tools
        if len(tools) <= most:
            return tools
        chosen = set(list(dict.fromkeys([*ranked(tools, task), *tools]))[: most - 1])
        search = self.tools.get(search_tools.name, search_tools)
        return list(dict.fromkeys([*(tool for tool in tools if tool in chosen), search]))


@asynccontextmanager
async def open_toolbox(
    goal: Goal, registry: Registry, *, extra: Iterable[Tool] = (), load_code: bool = True, **settings: Any
) -> AsyncIterator[Toolbox]:
    """Load the goal's tools and start its MCP servers. Raises InputError.

    Without `load_code` the goal is not trusted to name files, modules or programs. `settings` are the
    keyword arguments of Toolbox.
    """
    programs = [name for name, server in goal.mcp_servers.items() if server.command and not server.disabled]
    if programs and not load_code:
        raise InputError(f"mcpServers.{programs[0]}: a goal may not start programs here")
    extra = list(extra)
    named, unloaded = await goal_tools(goal, registry, load_code, extra)
    async with AsyncExitStack() as stack:
        own = await open_toolsets([*registry.toolsets(), *named, *extra], settings.get("deps"), stack)
        notes: list[str] = []
        secrets: list[str] = []
        if goal.mcp_servers:
            from goalgraph.tools.mcp.client import open_servers

            offer = await stack.enter_async_context(open_servers(goal.mcp_servers, goal.workspace))
            own, notes, secrets = own + offer.tools, offer.notes, offer.secrets
        check_named(unloaded, own)
        toolbox = Toolbox(goal, registry, own, **settings)
        toolbox.server_notes = notes
        if secrets:
            toolbox.add_secrets(secrets)
        yield toolbox


class _NotRun(Exception):
    """Ends a call that may not run."""

    def __init__(self, outcome: ev.ToolOutcome, error: str) -> None:
        self.result = TryResult(outcome, error=error)


class GuardedCall:
    """One tool call, from its checks to its recorded result.

    A resumed step makes a new GuardedCall with the same id, which reads earlier progress from the record.
    """

    tool: Tool
    _values: dict[str, Any]
    _retry_approved = False
    _may_have_run = False  # whether a try of it may have taken effect
    _repeats_stopped = False  # whether the same command has timed out before
    _doubt: str | None = None  # why redaction may have changed the arguments
    _concern: Concern | None = None  # why untrusted text may be behind the call
    _tracker: CallTracker | None = None
    _start_recorded = False  # whether this call's ToolCalled is in the record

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
        """Make the call. If it is a fallback, `tried` names the tools that have failed before it."""
        past = self.scope.past.tool_calls.get(self.call_id)
        returned = None if past is None else self._recorded_result(past)
        if returned is None:
            self._may_have_run = past is not None and (past.returned is None or past.returned.may_have_run)
            # A tool that has waited for its child steps goes on with the same try.
            if past and past.returned is None and past.called.idempotent and self.scope.past.batches:
                self._start_recorded = tool is not None and tool.idempotent
            try:
                await self._admit(name, tool)
                result = await (self._run_cached() if self.tool.cache else self._run_with_retries())
            except _NotRun as stop:
                result = stop.result
            except asyncio.CancelledError as cancel:  # between tries, or before the first
                if not self._start_recorded:
                    raise
                result = TryResult("cancelled", error="cancelled", cancel=cancel)
            finally:
                if self._start_recorded and tool and not tool.idempotent:
                    self.scope.recorder.in_flight.discard(self._key)
            returned = self._record_result(name, tool, result)
            if result.cancel:
                raise result.cancel
        if returned.outcome == "ok" or tool is None or tool.fallback is None:
            return returned
        return await self._fall_back(tool, returned, tried)

    # Checks: whether the call may run.

    def _recorded_result(self, past: ToolCall) -> ev.ToolReturned | None:
        """The recorded result, or None if the call is to be made again."""
        returned = past.returned
        if returned is not None and returned.outcome != "cancelled":
            return returned
        if past.called.idempotent or (returned is not None and not returned.unknown):
            return None
        answer = approvals.ask_about_unknown(self.scope, past)
        if answer.decision == "approve":
            self._retry_approved = True
            return None
        returned = ev.ToolReturned(call=self.call_id, unknown=True)
        if answer.decision != "skip":
            returned.outcome, returned.error = "refused", f"{_rejection(answer)}. {_UNKNOWN}"
        self.scope.emit(returned)
        return returned

    async def _admit(self, name: str, tool: Tool | None) -> None:
        """Raises _NotRun if the call may not run, and Suspended while it waits for a person."""
        if tool is None:
            known = [tool.name for tool in self.toolbox.matching(self.only)]
            others = f"; the tools are {', '.join(known)}" if 0 < len(known) <= 20 else ""
            hint = did_you_mean(name, known, 3) or others
            raise _NotRun("invalid", f"there is no tool {name[:200]!r}{hint}")
        self.tool = tool
        toolbox = self.toolbox
        if tool.roles is not None or self.only is not None or toolbox.goal.deny or toolbox.tools.private:
            self._check_access()
        self._validate()
        checked = tool.allow_lists or self.toolbox.hooks.on_call
        if checked:
            await self._check_arguments()
        if not tool.idempotent:
            self._refuse_unknown_duplicate(may_ask=True)
        if tool.permission != "safe" or not tool.idempotent:
            self._check_redaction()
        if toolbox.untrusted:
            self._concern = self._untrusted_concern(toolbox.untrusted)
        may_ask = tool.permission != "safe" or toolbox.confirm or self.scope.record.effects_of_failures
        if (may_ask or self._doubt or self._concern or self._repeats_stopped) and self._get_approval():
            self._validate()
            if checked:
                await self._check_arguments()
        if toolbox.untrusted:
            self._tracker = CallTracker(toolbox.untrusted, self.scope, tool, self.args)
        if tool.queue and self.toolbox.require_queue:
            self.toolbox.require_queue(tool.queue)
        if tool.deprecated:
            text = f"the tool {tool.name} is deprecated: {tool.deprecated}"
            warn_once(self.scope, "deprecated", tool.name, text)

    def _untrusted_concern(self, guard: UntrustedGuard) -> Concern | None:
        return guard.concern(self.scope, self.tool, self.args)

    def _check_access(self) -> None:
        if reason := self.toolbox.tools.withheld(self.tool):
            raise _NotRun("refused", reason)
        name, tools = self.tool.name, self.toolbox.tools
        if name in tools.private and not (name in (self.only or ()) and name in tools):
            raise _NotRun("refused", f"{name} is a part of another tool and may not be called here")
        if self.only is not None and not self.tool.is_among(self.only) and self.tool is not search_tools:
            allowed = ", ".join(list(self.only)[:30]) or "no tools"
            raise _NotRun("refused", f"{self.tool.name} may not be called here; this step may call {allowed}")

    def _validate(self) -> None:
        try:
            if not isinstance(self.args, dict):
                raise self._invalid(f"expected an object, not {excerpt(self.args)}")
            self._values = self.tool.arguments.bind(self.args)
        except (InvalidArguments, RecursionError) as error:
            raise self._invalid(error) from None
        except InputError as error:
            raise _NotRun("error", str(error)) from None

    def _invalid(self, faults: object) -> _NotRun:
        return _NotRun("invalid", f"invalid arguments: {faults}. Call it as {self.tool.signature}")

    async def _check_arguments(self) -> None:
        toolbox, scope = self.toolbox, self.scope
        try:
            args = self.tool.arguments.normalize(self.args)
        except InvalidArguments as error:
            raise self._invalid(error) from None
        if reason := forbidden_argument(self.tool, args):
            raise _NotRun("refused", reason)
        call = ProposedCall(self.tool.name, args, scope.record.run_id, scope.step, toolbox.role, toolbox.deps)
        if reason := await refusal(toolbox.hooks.on_call, call):
            raise _NotRun("refused", f"the call was refused: {reason}")

    def _check_redaction(self) -> None:
        guard, scope = self.toolbox.redaction, self.scope
        if reason := guard.refusal(scope.record, self.tool.name, self.args):
            raise _NotRun("refused", reason)
        self._doubt = guard.question(scope.record, scope.step)

    def _refuse_unknown_duplicate(self, *, may_ask: bool = False) -> None:
        record, in_flight = self.scope.record, self.scope.recorder.in_flight
        if len(record.unsettled) <= len(in_flight) or self._retry_approved:
            return
        args = self.toolbox.redact(self.args)
        if duplicate := self.toolbox.twins.find(self.scope.recorder, self._key, self.tool, args):
            if was_stopped(duplicate.returned) and (may_ask or self._repeats_stopped):
                self._repeats_stopped = True
                return
            where = f" in step {duplicate.called.step}" if duplicate.called.step is not None else ""
            raise _NotRun(
                "refused", f"{self.tool.name} was already called with these arguments{where}. {_UNKNOWN}"
            )

    @property
    def _key(self) -> CallKey:
        return self.scope.step, self.scope.attempt, self.call_id

    def _get_approval(self) -> bool:
        """Raise Suspended until the call is approved. Returns whether the person edited its arguments."""
        toolbox, tool, args = self.toolbox, self.tool, self.toolbox.redact(self.args)
        text = None
        if toolbox.confirm and not tool.idempotent:
            text = toolbox.confirm(self.scope.step, tool.name, args)
        if not text and not tool.idempotent:
            text = approvals.repeat_of_failed_step(self.scope.record, tool, args)
        if self._repeats_stopped:
            text = f"{text} {REPEAT}" if text else REPEAT
        if self._doubt:
            text = f"{text} {self._doubt}" if text else self._doubt
        if self._concern:
            text = " ".join(filter(None, [text, self._concern.text(tool.name)]))
        permission = "safe" if tool.is_among(toolbox.goal.allow) else tool.permission
        answer = None
        if text or permission == "dangerous":
            text = text or f"{tool.name} is a dangerous tool, so each call needs approval."
            paths = self._concern.paths(tool.name) if self._concern else ()
            answer = approvals.ask_approval(self.scope, self.call_id, tool, args, self.args, text, paths)
        elif permission == "sensitive":
            answer = approvals.ask_once_per_run(self.scope, self.call_id, tool, args, self.args)
        if answer is not None and answer.decision != "approve":
            raise _NotRun("refused", _rejection(answer))
        if answer is None or answer.value is None:
            return False
        try:
            self.args = self._edited(answer.value)
        except ValueError as error:
            raise _NotRun("refused", str(error)) from None
        return True

    def _edited(self, edit: dict[str, Any]) -> Any:
        shown = self.toolbox.redact(self.args)
        return edit if shown == self.args else with_hidden_values(edit, shown, self.args)

    # Running: cache, retries and limits.

    async def _run_cached(self) -> TryResult:
        tool, toolbox = self.tool, self.toolbox
        # The key uses the arguments as sent, since validated ones, such as a SecretStr, may all look alike.
        sent = coerced(self.args, tool.parameters, tool.parameters)
        args = json.dumps(tool.arguments.defaults | sent, sort_keys=True)
        self._record_start()
        key = (tool.arguments, toolbox.workspace, args)

        async def make() -> TryResult:
            # Other runs may get this result from the cache, and they can't redact this run's secrets.
            result = await self._run_with_retries()
            value, result.value = result.value, self.toolbox.redact(result.value)
            result.redacted = value != result.value
            result.error = toolbox.redact_message(result.error)
            return result

        # An effect that this run may undo must not pass for done in another.
        return await toolbox._caches[tool.cache_scope if tool.undo is None else "run"].get(
            key, tool.cache, make
        )

    async def _run_with_retries(self) -> TryResult:
        result = await self._try_once()
        if result.outcome == "ok" or not self._should_retry(result):
            return result
        retries = self.toolbox.goal.limits.retries if self.retries is None else self.retries
        if retries == 0:
            return result

        def on_wait(failed: TryResult, seconds: float) -> None:
            detail = f"{self.tool.name}: {self.toolbox.redact_message(failed.error)[:200]}"
            self.scope.emit(
                ev.Waited(reason="retry", since=self.scope.recorder.now(), seconds=seconds, detail=detail)
            )

        async def again() -> TryResult:
            self._validate()  # the last try may have changed the values that it was given
            if not self.tool.idempotent:
                self._refuse_unknown_duplicate()
            self._record_start()
            return await self._try_once()

        policy = RetryPolicy[TryResult](
            retries=retries,
            first_wait=FIRST_RETRY_WAIT,
            longest_wait=_LONGEST_RETRY_WAIT,
            should_retry=self._should_retry,
            requested_wait=lambda failed: failed.after,
            on_wait=on_wait,
        )
        result, tries = await policy.retry(result, again)
        if tries > 1 and result.outcome in ("error", "timeout"):
            result.error += f" (tried {tries} times)"
        return result

    def _should_retry(self, result: TryResult) -> bool:
        return not result.cancel and (result.wants_retry or (result.transient and self.tool.idempotent))

    async def _try_once(self) -> TryResult:
        tool, toolbox = self.tool, self.toolbox
        timeout = tool.timeout or toolbox.goal.limits.tool_timeout
        if tool.timeout_argument and (asked := self._values.get(tool.timeout_argument)):
            # The tool's own timeout is the user's word on this very tool, so a call can't lift it.
            timeout = min(asked, tool.timeout or math.inf)
        timeout = None if timeout == math.inf else timeout
        held: list[ConcurrencyLimiter] = []
        try:
            if tool.concurrency_limiters or tool.rate_limiters:
                await self._acquire_limits(held, timeout)
            if not self._start_recorded:
                if not tool.idempotent:
                    self._refuse_unknown_duplicate()  # a duplicate may have been cut off during the wait
                self._record_start()
            # The start of a call with side effects must survive a power cut, so it is synced to disk.
            # Otherwise it is enough that earlier results survive a tool that crashes the process.
            await self.scope.recorder.flush(not tool.idempotent)
            context = self._context()
            result = await run_once(tool, self._values, self.args, context, timeout)
            result.remarks = context.remarks
            self._may_have_run |= result.outcome_unknown
            if context.output_so_far and result.outcome == "timeout":
                result.error += f". It had printed:\n{context.output_so_far}\n[no more]"
            if result.abandoned:
                held.clear()  # the runner releases the slots when the work ends
            return result
        finally:
            for limiter in held:
                limiter.release()

    def _context(self) -> CallContext:
        if self._tracker is None:
            return CallContext(self.toolbox, self.scope, self.call_id, self.only)
        context = TrackedContext(self.toolbox, self.scope, self.call_id, self.only)
        context.tracker = self._tracker
        return context

    async def _acquire_limits(self, held: list[ConcurrencyLimiter], stuck_timeout: float | None) -> None:
        since = self.scope.recorder.now()
        for limiter in self.tool.concurrency_limiters:
            if not await limiter.acquire(stuck_timeout):
                raise _NotRun("error", f"{self.tool.name} is still busy with calls that could not be stopped")
            held.append(limiter)
        since = self._note_wait("concurrency", since)
        for rate in self.tool.rate_limiters:
            await rate.wait()
        self._note_wait("rate_limit", since)

    def _note_wait(self, reason: Literal["concurrency", "rate_limit"], since: float) -> float:
        now = self.scope.recorder.now()
        if now - since > _NOTICEABLE_WAIT:
            self.scope.waited(reason, since, self.tool.name)
        return now

    # Recording, and the fallback.

    def _record_start(self) -> None:
        self._emit_called(self.tool.name, self.tool)
        self._start_recorded = True
        if not self.tool.idempotent:
            self.scope.recorder.in_flight.add(self._key)

    def _emit_called(self, name: str, tool: Tool | None) -> None:
        args = self.toolbox.redact(self.args) if isinstance(self.args, dict) else {}
        called = ev.ToolCalled(
            call=self.call_id, tool=name, args=args, idempotent=not tool or tool.idempotent
        )
        if tool and tool.has_effect:
            called.acts, called.undo = tool.idempotent, self.toolbox.tools.undo_label(tool)
        self.scope.emit(called)

    def _record_result(self, name: str, tool: Tool | None, result: TryResult) -> ev.ToolReturned:
        redact, idempotent = self.toolbox.redact, tool is None or tool.idempotent
        if not self._start_recorded:
            self._emit_called(redact(name)[:200] if tool is None else tool.name, tool)
        if result.outcome == "ok":
            for text, warn in result.remarks:
                level: Literal["info", "warning"] = "warning" if warn else "info"
                self.scope.emit(
                    ev.Noted(text=redact(text), level=level, topic=REMARK_TOPIC, data=self.call_id)
                )
            returned = ev.ToolReturned(
                call=self.call_id, value=self._without_secrets(result), cached=result.cached
            )
        else:
            # A retry that never ran leaves the first try's outcome as unknown as it was.
            retry_never_ran = self._retry_approved and not self._start_recorded
            unknown = not idempotent and (result.outcome_unknown or retry_never_ran)
            error = clipped(self.toolbox.redact_message(result.error), _LONGEST_ERROR)
            is_stopped = result.outcome == "timeout" and not result.abandoned and tool and runs_commands(tool)
            returned = ev.ToolReturned(
                call=self.call_id,
                outcome=result.outcome,
                error=f"{error.rstrip('.')}. {STOPPED if is_stopped else _UNKNOWN}" if unknown else error,
                unknown=unknown,
                may_have_run=self._may_have_run and tool is not None and idempotent and tool.has_effect,
                abandoned=result.abandoned,
                cached=result.cached,
            )
        if self._tracker:
            returned.untrusted = self._tracker.label(cached=result.cached) or None
        self.scope.emit(returned)
        return returned

    def _without_secrets(self, result: TryResult) -> Any:
        """Later steps get the changed value, so a warning says so. That also arms the RedactionGuard."""
        redacted = self.toolbox.redact(result.value)
        if result.redacted or (redacted is not result.value and redacted != result.value):
            text = f"a result of {self.tool.name} held a key or token, which now reads {REDACTED}"
            warn_once(self.scope, REDACTION_TOPIC, self.tool.name, text)
        return redacted

    async def _fall_back(
        self, tool: Tool, failed: ev.ToolReturned, tried: tuple[str, ...]
    ) -> ev.ToolReturned:
        """Call the tool's fallback as a guarded call of its own, and record its result as this call's."""
        other, tried = self.toolbox.tools.find(tool.fallback), (*tried, tool.label)
        if failed.outcome not in ("error", "timeout") or failed.unknown or failed.fallback or other is None:
            return failed
        if other.label in tried:
            return failed
        args = self.args
        if self.toolbox.redact(args) != self.scope.past.tool_calls[self.call_id].called.args:
            args = self._edited(
                approvals.edit_of(self.scope, self.call_id) or args
            )  # it was made before a wait
        call_id = f"{self.call_id}/fallback"
        call = GuardedCall(self.toolbox, self.scope, call_id, args, self.retries, [other.name])
        result = await call.run(other.name, other, tried)
        returned = ev.ToolReturned(
            call=self.call_id,
            value=result.value,
            unknown=result.unknown,
            may_have_run=failed.may_have_run,
            abandoned=failed.abandoned,
            fallback=result.fallback or other.name,
            untrusted=result.untrusted or failed.untrusted,
        )
        if result.outcome != "ok":
            returned.outcome = failed.outcome
            returned.error = f"{failed.error}; its fallback {other.name} failed too: {result.error}"
        self.scope.emit(returned)
        return returned


def _rejection(answer: ev.Answered) -> str:
    return f"a person rejected the call{f': {answer.reason}' if answer.reason else ''}"
