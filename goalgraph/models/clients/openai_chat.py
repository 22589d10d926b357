"""OpenAI's chat completions, as compatible servers and each of the providers that use it want it."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.clients.api import Api, Body, Stream, chat_completion, with_path
from goalgraph.models.clients.claude import with_mark_in_content
from goalgraph.models.clients.images import images_after_results
from goalgraph.models.protocol import Message, text_of
from goalgraph.plan.model_settings import ModelSettings

# Fields that arrive in pieces. Any other text, such as a role or a signature, arrives whole and may repeat.
_STREAMED_FIELDS = frozenset({"reasoning", "reasoning_content", "refusal", "thinking", "text", "summary"})

STANDARD_FIELDS = frozenset({"role", "content", "tool_calls", "tool_call_id"})
_COMMON_PARAMS = frozenset(
    {"stop", "frequency_penalty", "presence_penalty", "tool_choice", "parallel_tool_calls", "extra_body"}
)


class ChatCompletions(Api):
    """Any compatible server. It gets back whatever fields it put in its replies."""

    def request(self, base: str, body: Body) -> tuple[str, Body]:
        messages = [self._message(message) for message in images_after_results(body["messages"])]
        return with_path(base, "/chat/completions"), self._payload({**body, "messages": messages})

    def _message(self, message: Message) -> Message:
        return {field: value for field, value in message.items() if field != "content_blocks"}

    def _payload(self, body: Body) -> Body:
        return body

    def stream(self) -> Stream:
        return StreamAccumulator()

    def completion(self, reply: Body) -> Body:
        return reply


class _HostedChat(ChatCompletions):
    """A provider that refuses what it doesn't know, such as the fields of a fallback's reply."""

    fields = STANDARD_FIELDS
    call_fields = frozenset({"id", "type", "function"})
    params = _COMMON_PARAMS
    thinks_in_content = False

    def accepts(self, settings: ModelSettings) -> bool:
        return self.params.issuperset(settings.params)

    def request(self, base: str, body: Body) -> tuple[str, Body]:
        url, payload = super().request(base, body)
        extra = payload.pop("extra_body", None) or {}
        return url, {**payload, **extra}

    def _message(self, message: Message) -> Message:
        sent = {field: value for field, value in message.items() if field in self.fields}
        if calls := sent.get("tool_calls"):
            sent["tool_calls"] = [{k: v for k, v in call.items() if k in self.call_fields} for call in calls]
        parts = sent.get("content")
        if sent["role"] == "assistant" and isinstance(parts, list) and not self.thinks_in_content:
            sent["content"] = text_of(parts)
        return sent


class OpenAIChat(_HostedChat):
    params = _COMMON_PARAMS | {"user", "metadata", "store", "service_tier", "verbosity", "prompt_cache_key"}

    def _payload(self, body: Body) -> Body:
        return _renamed(body, "max_tokens", "max_completion_tokens")  # reasoning models refuse the old name


class MistralChat(_HostedChat):
    params = _COMMON_PARAMS | {"safe_prompt", "prompt_mode", "random_seed"}
    thinks_in_content = True

    def accepts(self, settings: ModelSettings) -> bool:
        efforts = self.facts.get("reasoning_effort_levels", ())  # litellm finds the nearest to any other
        return super().accepts(settings) and settings.reasoning_effort in (None, *efforts)

    def _payload(self, body: Body) -> Body:
        messages: list[Message] = []
        for message in body["messages"]:
            if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "I have the results."})  # or it is refused
            for call in message.get("tool_calls", ()):
                call["id"] = _nine_characters(call["id"])
            if "tool_call_id" in message:
                message["tool_call_id"] = _nine_characters(message["tool_call_id"])
            messages.append(message)
        body.pop("stream_options", None)  # it always reports usage
        return {**_renamed(body, "seed", "random_seed"), "messages": messages}


class GroqChat(_HostedChat):
    fields = STANDARD_FIELDS | {"reasoning"}
    params = _COMMON_PARAMS | {"user", "service_tier", "reasoning_format", "include_reasoning"}

    def _payload(self, body: Body) -> Body:
        body.pop("stream_options", None)  # it always reports usage
        if "response_format" in body:  # it does not stream JSON
            body.pop("stream", None)
        return body


class DeepSeekChat(_HostedChat):
    fields = STANDARD_FIELDS | {"reasoning_content"}
    params = _COMMON_PARAMS | {"thinking"}

    def accepts(self, settings: ModelSettings) -> bool:
        return super().accepts(settings) and settings.reasoning_effort in (None, "none", "low", "high", "max")

    def _message(self, message: Message) -> Message:
        sent = super()._message(message)
        if sent["role"] == "assistant":  # in thinking mode, each earlier turn must have its reasoning
            sent["reasoning_content"] = sent.get("reasoning_content") or " "
        return sent

    def _payload(self, body: Body) -> Body:
        if effort := body.get("reasoning_effort"):
            body.setdefault("thinking", {"type": "disabled" if effort == "none" else "enabled"})
            if effort == "none":
                del body["reasoning_effort"]
        return body


class OpenRouterChat(_HostedChat):
    fields = STANDARD_FIELDS | {"reasoning", "reasoning_details"}
    params = _COMMON_PARAMS | {
        *("provider", "models", "route", "transforms", "plugins", "reasoning", "user", "verbosity"),
        *("top_k", "top_a", "min_p", "repetition_penalty"),
    }

    def _message(self, message: Message) -> Message:
        return super()._message(with_mark_in_content(message) if "cache_control" in message else message)

    def _payload(self, body: Body) -> Body:
        if "/" not in body["model"] and not body["model"].startswith("@"):  # as in `openrouter/auto`
            body["model"] = f"openrouter/{body['model']}"
        if body.get("reasoning_effort") == "max":
            body["reasoning_effort"] = "xhigh"
        return {"usage": {"include": True}, **body}


def _renamed(body: Body, old: str, new: str) -> Body:
    return {new if name == old else name: value for name, value in body.items()}


def _nine_characters(call_id: str) -> str:
    """The only form of id that Mistral accepts."""
    return call_id if re.fullmatch(r"[A-Za-z0-9]{9}", call_id) else digest(ascii(call_id), 9)


class StreamAccumulator(Stream):
    """Joins the chunks of a streamed chat completion into the form of an unstreamed one."""

    def __init__(self) -> None:
        self._usage: dict[str, Any] = {}
        self._fields: dict[str, Any] = {}
        self._content: list[Any] = []
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_StreamedToolCall] = []

    def add(self, chunk: dict[str, Any]) -> str:
        self._usage.update(chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or {})
        if not chunk.get("choices"):
            return ""
        choice = chunk["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        for name, value in delta.items():
            if not value:
                continue
            if name == "content":
                self._content.extend(value if isinstance(value, list) else [value])
            elif name == "tool_calls":
                for part in value:
                    self._call_for(part).add(part)
            elif name in _STREAMED_FIELDS and isinstance(value, str):
                self._pieces[name].append(value)
            else:
                _merge(self._fields, {name: value})
        text = text_of(delta.get("content"))
        self.writing = self.writing or bool(text.strip() or self._calls)
        return text

    def _call_for(self, part: dict[str, Any]) -> _StreamedToolCall:
        """The tool call that a part belongs to. Servers omit indexes and ids, or give all calls the same."""
        index, call_id = part.get("index"), part.get("id")
        known = [call for call in self._calls if index is None or call.index == index]
        call = next((c for c in reversed(known) if call_id and c.id == call_id), known[-1] if known else None)
        if call is None and self._calls and not (call_id or (part.get("function") or {}).get("name")):
            call = self._calls[-1]
        if call is None or call.ends_before(part):
            self._calls.append(call := _StreamedToolCall(index))
        return call

    def completion(self) -> dict[str, Any]:
        message = {**self._fields, **{name: "".join(pieces) for name, pieces in self._pieces.items()}}
        text = text_of(self._content)
        others = [part for part in self._content if isinstance(part, dict) and part.get("type") != "text"]
        message["content"] = [*others, {"type": "text", "text": text}] if others else text
        message["tool_calls"] = [call.whole() for call in self._calls]
        return chat_completion(message, self.finish_reason, self._usage)


class _StreamedToolCall:
    """A tool call whose parts are still arriving."""

    def __init__(self, index: Any) -> None:
        self.index = index
        self.id = self._name = ""
        self._arguments: list[str] = []
        self._fields: dict[str, Any] = {}

    def ends_before(self, part: dict[str, Any]) -> bool:
        """Whether this part starts another tool call."""
        function = part.get("function") or {}
        if not (self._name and function.get("name")):
            return False
        if self.id and part.get("id") and part["id"] != self.id:
            return True
        if not function.get("arguments"):
            return function["name"] != self._name and self._complete()
        return self._complete()

    def _complete(self) -> bool:
        try:
            return isinstance(json.loads("".join(self._arguments)), dict)
        except ValueError:
            return False

    def add(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        self.id = self.id or part.get("id") or ""
        if (name := function.get("name")) and name != self._name:
            self._name += name
        if arguments := function.get("arguments"):
            self._arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        _merge(self._fields, {key: value for key, value in part.items() if key != "function"})

    def whole(self) -> dict[str, Any]:
        function = {"name": self._name, "arguments": "".join(self._arguments)}
        return {**self._fields, "id": self.id, "function": function}


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for name, value in part.items():
        before = whole.get(name)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            for item in value:
                if before and _same_block(before[-1], item):
                    _merge(before[-1], item)
                else:
                    before.append(item)
        elif name in _STREAMED_FIELDS and isinstance(before, str) and isinstance(value, str):
            whole[name] = before + value
        elif value or before is None:
            whole[name] = value


def _same_block(one: Any, other: Any) -> bool:
    """Whether two list items are pieces of one block of reasoning."""
    if not (isinstance(one, dict) and isinstance(other, dict) and "index" in one) or "data" in one:
        return False
    return (one["index"], one.get("type")) == (other.get("index"), other.get("type"))
