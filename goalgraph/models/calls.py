"""The path of every model call: journaling, the budget, rate limits, retries and fallbacks."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, RunStopped, WorkError
from goalgraph.hashing import digest
from goalgraph.models.budget import Budget
from goalgraph.models.protocol import (
    ContextOverflow,
    Message,
    ModelError,
    Reply,
    Request,
    ToolSpec,
    Traits,
    request_tokens,
    text_of,
    without_thoughts,
)
from goalgraph.models.route import Route, Routes
from goalgraph.plan.model_settings import ROLES
from goalgraph.record.scope import Scope
from goalgraph.redaction import Redactor
from goalgraph.retrying import RetryPolicy
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.models.recording import RunRecording
    from goalgraph.plan.goal import Limits

OnText = Callable[[str, bool], None]

# The finish reason of a reply that the budget's cap cut off. The call is repeated with a higher cap.
_CAPPED = "budget"
_PASSED_ON = "fallback"  # the finish reason of a refusal after which a fallback is asked
_LONGEST_ERROR = 1000
FIRST_WAIT = 0.5
_LONGEST_WAIT = 30.0


class RunModels:
    """The models of one run, by role and by specialist."""

    def __init__(
        self,
        roles: Mapping[str, Routes],
        specialists: Sequence[tuple[Any, Routes]],
        limits: Limits,
        recording: RunRecording | None = None,
        budget: Budget | None = None,
    ) -> None:
        self._roles, self._specialists, self.recording = roles, specialists, recording
        self._retries = limits.retries
        self._needs_prices = limits.max_cost is not None
        self.budget = budget or (
            Budget(limits.max_tokens, limits.max_cost) if limits.max_tokens or limits.max_cost else None
        )
        self.names = {role: roles[role][0].model.name if roles[role] else "none" for role in ROLES}
        everyone = [*roles.values(), *(routes for _, routes in specialists)]
        self.any_local = any(routes[0].traits.local for routes in everyone if routes)
        self.secrets = list(
            dict.fromkeys(s for routes in everyone for route in routes for s in route.secrets)
        )

    def has(self, role: str, choice: Any = None) -> bool:
        return bool(self._routes(role, choice))

    def traits(self, role: str, choice: Any = None) -> Traits:
        routes = self._routes(role, choice)
        return routes[0].traits if routes else Traits()

    def _routes(self, role: str, choice: Any) -> Routes:
        if choice is not None:
            return next(routes for known, routes in self._specialists if known == choice)
        return self._roles.get(role, self._roles["executor"])

    async def call(
        self,
        scope: Scope,
        role: str,
        key: str,
        messages: Sequence[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        schema: Mapping[str, Any] | None = None,
        on_text: OnText | None = None,
        choice: Any = None,
        retries: int | None = None,
    ) -> Reply:
        """Returns the reply to these messages. If the record has one under `key`, no model is called.

        `on_text(piece, restart)` receives all of the reply's text, streamed or not. `restart` tells it to
        discard the earlier pieces. Raises WorkError, ContextOverflow or RunStopped.
        """
        relay = _TextRelay(on_text)
        outgrown, routes = 0, self._routes(role, choice)
        while True:
            earlier = scope.past.model_calls.get(key)
            if earlier and earlier.replied:
                replied = earlier.replied
            elif earlier and earlier.failed and earlier.failed.kind == "context_length":
                raise ContextOverflow(earlier.failed.error)
            else:
                request = Request(
                    role=role,
                    step=scope.step,
                    attempt=scope.attempt,
                    key=key,
                    messages=list(messages),
                    tools=tools,
                    schema=schema,
                    on_text=relay.take if on_text else None,
                    on_warning=partial(_warn, scope),
                )
                if self.recording:
                    self.recording.prepare(scope.record, request)
                call = _Call(self, scope, request, relay, self._retries if retries is None else retries)
                replied = await call.make(routes, outgrown)
            reply = Reply.recorded(replied)
            if reply.refused:  # asking again would only be refused again
                raise WorkError(_refusal(replied))
            if replied.finish_reason == _PASSED_ON:
                key, routes = f"{key}!", _fallbacks_after(scope, replied, routes)
            elif replied.finish_reason == _CAPPED:
                key, outgrown = f"{key}+", max(replied.output_tokens, outgrown * 4, 1)
            else:
                relay.finish(reply.text)
                return reply

    def _redact(self, text: str) -> str:
        text = Redactor(self.secrets).redact(text)
        return text if len(text) <= _LONGEST_ERROR else f"{text[: _LONGEST_ERROR - 300]} … {text[-300:]}"


class _Call:
    """One model call whose outcome is not in the record yet."""

    def __init__(
        self, run: RunModels, scope: Scope, request: Request, relay: _TextRelay, retries: int | None
    ) -> None:
        self._run, self._scope, self._request = run, scope, request
        self._relay, self._retries = relay, retries
        self._called: ev.ModelCalled | None = None
        self._caused_rate_limit = False  # whether our other calls may have caused the latest failure

    async def make(self, routes: Routes, outgrown: int) -> ev.ModelReplied:
        """Tries the model and then each fallback, until one of them replies."""
        if not routes:
            raise WorkError(f"this needs a model, and the {self._request.role}'s is `none`")
        errors: list[ModelError] = []
        for route in routes:
            if errors:
                remark = f"{route.model.name} stands in for {routes[0].model.name} ({errors[0].kind})"
                self._scope.note(remark, "warning", "model", str(errors[0]))
            try:
                return await self._within_budget(route, outgrown, has_fallback=route is not routes[-1])
            except ModelError as error:
                errors.append(error)
                if error.kind == "context_length":
                    break
        raise self._failure(errors)

    async def _within_budget(self, route: Route, outgrown: int, *, has_fallback: bool) -> ev.ModelReplied:
        budget = self._run.budget
        if budget is None:
            return self._journal(route, await self._ask(route, self._request, has_fallback))
        async with budget.allowance(self._scope, route, request_tokens(self._request), outgrown) as allowance:
            reply = await self._ask(route, replace(self._request, max_tokens=allowance.output), has_fallback)
            budget.learn(allowance, route, reply)
            # A full context window ends a reply for `length` too, but well short of the cap.
            if (
                allowance.binding
                and reply.finish_reason == "length"
                and reply.output_tokens >= allowance.output
            ):
                reply = replace(reply, finish_reason=_CAPPED)
            return self._journal(route, reply)

    async def _ask(self, route: Route, request: Request, has_fallback: bool) -> Reply:
        """Asks one model, and retries transient faults. A fallback is preferred to a long wait."""
        if route.warning:
            Scope(self._scope.recorder).note(route.warning, "warning", "model")
        if self._called is None:
            self._called = _called_event(self._scope, request, route.model.name)
            self._scope.emit(self._called)
            await self._scope.recorder.flush(False)  # the event must survive a kill during the request

        if has_fallback and route.limiter.paused_for > _LONGEST_WAIT:
            raise ModelError("rate_limit", f"{route.model.name} is rate limited")

        def should_retry(outcome: Reply | ModelError) -> bool:
            if not isinstance(outcome, ModelError) or not outcome.transient:
                return False
            return not (has_fallback and (outcome.retry_after or 0) > _LONGEST_WAIT)

        policy: RetryPolicy[Reply | ModelError] = RetryPolicy(
            retries=self._retries,
            first_wait=FIRST_WAIT,
            longest_wait=_LONGEST_WAIT,
            should_retry=should_retry,
            requested_wait=lambda error: cast(ModelError, error).retry_after or None,
            on_wait=lambda error, seconds: self._record_wait(cast(ModelError, error), seconds),
            # A rate limit that our own parallel calls caused is for the limiter to fix. It costs no retry.
            is_free=lambda _: self._caused_rate_limit and self._retries != 0,
        )
        try_once = partial(self._try_once, route, request)
        outcome, _ = await policy.retry(await try_once(), try_once)
        if isinstance(outcome, ModelError):
            raise outcome
        return replace(outcome, finish_reason=_PASSED_ON) if outcome.refused and has_fallback else outcome

    async def _try_once(self, route: Route, request: Request) -> Reply | ModelError:
        """Sends the request once the rate limiter lets it through."""
        limiter = route.limiter
        since, throttled = self._scope.recorder.now(), limiter.throttled
        if await limiter.enter():
            self._scope.waited("rate_limit" if throttled else "concurrency", since, route.model.name)
        try:
            reply = await self._complete(route, request)
            limiter.accepted()
            return reply
        except ModelError as error:
            self._caused_rate_limit = error.kind == "rate_limit" and limiter.refused(error.retry_after)
            return error
        finally:
            limiter.leave()

    async def _complete(self, route: Route, request: Request) -> Reply:
        """Calls the model. Its own exceptions become a ModelError, with the secrets masked."""
        self._relay.begin()
        try:
            reply = await route.model.complete(request)
            if not isinstance(reply, Reply):
                raise TypeError(f"`complete` must return a Reply, not {type(reply).__name__}")
            return reply
        except ModelError as error:
            raise ModelError(
                error.kind, self._run._redact(str(error)), retry_after=error.retry_after
            ) from None
        except GoalgraphError:
            raise
        except Exception as error:
            lost = isinstance(error, ConnectionError | TimeoutError)
            message = self._run._redact(f"{route.model.name} failed: {type(error).__name__}: {error}")
            raise ModelError("connection" if lost else "bad_request", message) from None

    def _record_wait(self, error: ModelError, seconds: float) -> None:
        self._scope.emit(
            ev.Waited(
                reason="rate_limit" if error.kind == "rate_limit" else "retry",
                since=self._scope.recorder.now(),
                seconds=seconds,
                detail=str(error),
            )
        )

    def _journal(self, route: Route, reply: Reply) -> ev.ModelReplied:
        replied = ev.ModelReplied(
            key=self._request.key,
            model=route.model.name,
            message=_normalise_message(reply.message, self._scope, self._request.key),
            finish_reason=reply.finish_reason,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=reply.cost,
        )
        self._emit_outcome(replied)
        if reply.cost is None and self._run._needs_prices:
            remark = f"{route.model.name} reports no cost, so `max_cost` does not count its calls"
            Scope(self._scope.recorder).note(remark, "warning", "model")
        return replied

    def _failure(self, errors: list[ModelError]) -> GoalgraphError:
        message = "; then ".join(map(str, errors))
        self._emit_outcome(ev.ModelFailed(key=self._request.key, error=message, kind=errors[-1].kind))
        if errors[-1].kind == "context_length":
            return ContextOverflow(message)
        return RunStopped(message) if all(error.fatal for error in errors) else WorkError(message)

    def _emit_outcome(self, outcome: ev.ModelReplied | ev.ModelFailed) -> None:
        self._scope.emit(outcome)
        if self._run.recording:
            self._run.recording.add(self._scope.record, outcome)


def _warn(scope: Scope, text: str) -> None:
    if scope.record.status == "running":  # a cancelled call may end after its run
        Scope(scope.recorder).note(text, "warning", "model")


def _refusal(replied: ev.ModelReplied) -> str:
    why = clipped(text_of(replied.message.get("refusal")), _LONGEST_ERROR)
    filtered = replied.finish_reason == "content_filter"
    what = "refused to answer, or a content filter stopped it" if filtered else "refused to answer"
    return f"{replied.model} {what}" + (f" ({why})" if why else "")


def _fallbacks_after(scope: Scope, replied: ev.ModelReplied, routes: Routes) -> Routes:
    """The models to ask after one has refused. A replay has one route, which plays all of them."""
    names = [route.model.name for route in routes]
    others = routes[names.index(replied.model) + 1 :] if replied.model in names else ()
    if others:
        remark = f"{others[0].model.name} stands in for {replied.model} (refusal)"
        scope.note(remark, "warning", "model", _refusal(replied))
    return others or routes


def _called_event(scope: Scope, request: Request, model: str) -> ev.ModelCalled:
    """The journal's event for a request.

    It holds only the messages that the previous request did not, or a step's journal would grow
    quadratically.
    """
    calls = scope.past.model_calls
    # A call without a reply may be journaled again after a crash, so no later event may refer to it.
    follows = next((key for key in reversed(calls) if calls[key].replied), None)
    kept, messages = 0, list(map(_without_images, request.messages))
    if follows is not None:
        for before, now in zip(scope.past.request(follows), messages, strict=False):
            if before != now:
                break
            kept += 1
    return ev.ModelCalled(
        key=request.key,
        role=request.role,
        model=model,
        messages=[dict(message) for message in messages[kept:]],
        follows=follows if kept else None,
        kept=kept,
        tools=[tool.name for tool in request.tools],
    )


def _without_images(message: Message) -> Message:
    """The text has a mark for each image, and the image itself is in the goal or in a tool's result."""
    content = message.get("content")
    has_images = isinstance(content, list) and any(isinstance(p, dict) and "image_url" in p for p in content)
    return {**message, "content": text_of(content)} if has_images else message


class _TextRelay:
    """Passes a reply's text to `on_text` as it streams, across retries, without a leading <think> block."""

    def __init__(self, on_text: OnText | None) -> None:
        self._on_text = on_text
        self._held: str | None = ""
        self._passed: list[str] = []
        self._restart = False

    def begin(self) -> None:
        self._restart = self._restart or bool(self._passed)
        self._held, self._passed = "", []

    def take(self, piece: str) -> None:
        if self._held is not None:
            self._held += piece
            if "<think>".startswith(self._held.lstrip()[:8]) or not (piece := without_thoughts(self._held)):
                return
            self._held = None
        if piece:
            self._pass(piece)

    def finish(self, text: str) -> None:
        if not text.startswith(passed := "".join(self._passed)):
            passed, self._restart = "", True
        if len(text) > len(passed) or self._restart:
            self._pass(text[len(passed) :])

    def _pass(self, piece: str) -> None:
        if self._on_text:
            self._passed.append(piece)
            restart, self._restart = self._restart, False
            self._on_text(piece, restart)


def _normalise_message(message: Message, scope: Scope, key: str) -> Message:
    """Puts a reply's message into the form that the journal and the agents rely on.

    Each tool call gets a name, its arguments as text, and an id that is unique in the attempt. All other
    fields stay, because the provider may require them in the next request.
    """
    given = {name: value for name, value in message.items() if value is not None}
    tidy: Message = {"content": None, **given, "role": "assistant"}
    calls = [call for call in tidy.pop("tool_calls", None) or () if isinstance(call, dict)]
    if not calls:
        return {**tidy, "content": tidy["content"] or ""}
    taken = {
        call["id"]
        for earlier in scope.past.model_calls.values()
        if earlier.replied
        for call in earlier.replied.message.get("tool_calls", ())
    }
    tidy["tool_calls"] = []
    for number, call in enumerate(calls):
        call_id = str(call.get("id") or "").strip()
        if not call_id or call_id in taken:
            # Nine letters and digits, because Mistral accepts no other form.
            call_id = digest(ascii((scope.step, scope.attempt, key, number)), 9)
        taken.add(call_id)
        tidy["tool_calls"].append(_normalise_tool_call(call, call_id))
    return tidy


def _normalise_tool_call(call: dict[str, Any], call_id: str) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    own = {name: value for name, value in call.items() if value is not None and name != "index"}
    function = {
        **function,
        "name": str(function.get("name") or "").strip(),
        "arguments": text.strip() or "{}",
    }
    return {**own, "id": call_id, "type": "function", "function": function}
