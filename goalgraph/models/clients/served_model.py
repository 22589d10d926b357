"""The `Model` for anything behind a server. A client supplies only the function that sends a request."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from goalgraph.models.clients import anthropic
from goalgraph.models.clients.dialect import Dialect, ToolNames, user_parameters
from goalgraph.models.protocol import (
    ErrorKind,
    Message,
    ModelError,
    Reply,
    Request,
    count_tokens,
    request_tokens,
)
from goalgraph.models.providers import Rates
from goalgraph.plan.model_settings import ModelSettings

# Sends a body in OpenAI's chat format, and returns the completion in that format.
Send = Callable[[dict[str, Any], Request], Awaitable[dict[str, Any]]]

_WHAT_HAPPENED: dict[ErrorKind, str] = {
    "auth": "refused the key",
    "quota": "has no credit or quota left",
    "not_found": "was not found",
    "unsupported": "can't do what its settings ask",
    "rate_limit": "is rate limited",
    "server": "failed",
    "connection": "could not be reached",
    "timeout": "timed out",
    "tool_use_failed": "wrote a tool call that its provider refused",
    "context_length": "can't take so long a request",
    "bad_request": "refused the request",
}
_CUT_OFF = ("length", "max_tokens", "model_length", "max_output_tokens")
_PAUSED = "pause_turn"  # Claude's own tools have run for a while, and it asks to be sent its reply back
_MOST_PAUSES = 20


@dataclass(frozen=True, repr=False)
class ServedModel:
    """Builds the request body, sends it, and turns the completion into a `Reply`.

    If the server refuses an optional feature, the request is sent again without it.
    """

    name: str
    settings: ModelSettings
    send: Send
    dialect: Dialect
    rates: Rates | None
    advice: Mapping[ErrorKind, str]  # what the user can do about an error

    async def complete(self, request: Request) -> Reply:
        reply = None
        try:
            reply = await self._exchange(request)
            for _ in range(_MOST_PAUSES):
                cap = request.max_tokens and request.max_tokens - reply.output_tokens
                if reply.finish_reason != _PAUSED or (cap is not None and cap < 1):
                    break
                onward = replace(request, messages=[*request.messages, reply.message], max_tokens=cap)
                reply = _joined(reply, await self._exchange(onward))
        except (ModelError, asyncio.CancelledError) as error:
            if reply or not isinstance(error, ModelError) or error.abandoned or error.kind == "timeout":
                self._warn(
                    request,
                    "did not finish a reply. Its tokens are missing from the run's usage and cost, "
                    "though a provider may charge for them",
                )
            raise
        return replace(reply, finish_reason="length") if reply.finish_reason == _PAUSED else reply

    async def _exchange(self, request: Request) -> Reply:
        names = ToolNames(tool.name for tool in request.tools)
        first = body = self.dialect.body(request, self.settings, names)
        while True:
            used_responses = self.dialect.uses_responses
            try:
                reply = self._reply(await self.send(body, request), request, names)
            except ModelError as error:
                sent = body
                if self.dialect.learn_api(error, used_responses=used_responses):
                    body = self.dialect.body(request, self.settings, names)
                    continue
                if error.kind == "bad_request" or (error.kind == "server" and _blames_format(str(error))):
                    self.dialect.learn(str(error), body, request)
                    body = self.dialect.body(request, self.settings, names)
                if body == sent:
                    if error.kind == "bad_request" and first.get("response_format") != body.get(
                        "response_format"
                    ):
                        self.dialect.reset_json_mode()
                    raise self._explained(error) from None
            else:
                for loss in self.dialect.losses(request, self.settings):
                    self._warn(request, loss)
                return reply

    def _warn(self, request: Request, text: str) -> None:
        if request.on_warning:
            request.on_warning(f"{self.name} {text}")

    def _explained(self, error: ModelError) -> ModelError:
        kind, advice, error_text = error.kind, self.advice.get(error.kind), str(error)
        if kind == "bad_request" and re.search(
            "support|unknown|unrecognized|not permitted|deprecated", error_text.lower()
        ):
            words = re.findall(r"\w+", error_text)
            if named := next((name for name in user_parameters(self.settings) if name in words), None):
                kind, advice = "unsupported", f"Change or remove `{named}` in the model's settings."
            elif "tools" in words and "support" in words:
                kind, advice = "unsupported", self.advice.get("unsupported")
        message = f"{self.name} {_WHAT_HAPPENED[kind]} ({error_text.rstrip('.')})"
        text = f"{message}. {advice}" if advice else message
        explained = ModelError(kind, text, retry_after=error.retry_after)
        explained.abandoned = error.abandoned
        return explained

    def _reply(self, completion: dict[str, Any], request: Request, names: ToolNames) -> Reply:
        try:
            choice = completion["choices"][0]
            message = _with_real_names(choice["message"], names)
        except (LookupError, TypeError, AttributeError):
            raise ModelError("server", "the reply holds no message") from None
        for call in message["tool_calls"]:
            call["function"] = self.dialect.read_arguments(call["function"], request)
        reason = _finish_reason(choice)
        if reason in ("error", "insufficient_system_resource"):
            raise ModelError("server", f"the provider ended the reply early: {reason}")
        usage = completion["usage"] if isinstance(completion.get("usage"), dict) else {}
        input_tokens = _count(usage, "prompt_tokens") or request_tokens(request)
        # Some providers count reasoning in the total alone, and charge for it as output.
        output_tokens = max(_count(usage, "completion_tokens"), _count(usage, "total_tokens") - input_tokens)
        output_tokens = output_tokens or count_tokens(message)
        return Reply(
            message,
            "length" if reason in _CUT_OFF else reason,
            input_tokens,
            output_tokens,
            self._cost(usage, input_tokens, output_tokens),
            _count(usage.get("prompt_tokens_details"), "cached_tokens"),
        )

    def _cost(self, usage: dict[str, Any], input_tokens: int, output_tokens: int) -> float | None:
        if self.settings.price is None and isinstance(usage.get("cost"), int | float):
            return float(usage["cost"])
        read = _count(usage.get("prompt_tokens_details"), "cached_tokens")
        written = _count(usage, "cache_creation_input_tokens")
        written = written or _count(usage.get("prompt_tokens_details"), "cache_write_tokens")
        return self.rates.cost(input_tokens, output_tokens, read, written) if self.rates else None


def _finish_reason(choice: dict[str, Any]) -> str:
    """OpenRouter and litellm translate the model's own reason, which loses a refusal or a pause."""
    kept = choice["message"].get("provider_specific_fields") or {}
    native = choice.get("native_finish_reason") or kept.get("stop_reason")
    if native in ("refusal", _PAUSED):
        return str(native)
    reason = str(choice.get("finish_reason") or "stop").lower()
    return "refusal" if choice["message"].get("refusal") and reason != "content_filter" else reason


def _joined(paused: Reply, rest: Reply) -> Reply:
    """A paused reply and its continuation, as one."""
    blocks = [*anthropic.assistant_blocks(paused.message), *anthropic.assistant_blocks(rest.message)]
    return Reply(
        {**rest.message, **anthropic.chat_message(blocks)},
        rest.finish_reason,
        paused.input_tokens + rest.input_tokens,
        paused.output_tokens + rest.output_tokens,
        None if paused.cost is None or rest.cost is None else paused.cost + rest.cost,
        paused.cached_tokens + rest.cached_tokens,
    )


def _blames_format(error_text: str) -> bool:
    """Whether the error is about the response format. Some servers answer 500 to one that they don't know."""
    return bool(re.search("response_format|json.schema|grammar", error_text.lower()))


def _with_real_names(message: Message, names: ToolNames) -> Message:
    calls = list(message.get("tool_calls") or ())
    if not calls and message.get("function_call"):  # the form that came before `tool_calls`
        calls = [{"function": message["function_call"]}]
    for call in calls:
        function = call.get("function") or {}
        call["function"] = {**function, "name": names.real(str(function.get("name") or ""))}
    return {**message, "tool_calls": calls, "function_call": None}


def _count(usage: Any, name: str) -> int:
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if isinstance(value, int) and value > 0 else 0
