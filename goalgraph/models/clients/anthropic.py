"""Anthropic's Messages API."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.clients.api import Api, Body, Stream, chat_completion, chat_usage, parts_of, with_path
from goalgraph.models.clients.images import Image, is_image
from goalgraph.models.clients.tool_schemas import with_subschemas
from goalgraph.models.protocol import Message, text_of
from goalgraph.plan.model_settings import ModelSettings

_UNLISTED_MAX_TOKENS = 16_384  # the API requires a cap
_SENT_AS_IS = ("model", "stream", "temperature", "top_p", "top_k", "thinking", "cache_control")
_PARAMS = frozenset({"top_k", "thinking", "cache_control", "stop", "output_config"})
_THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
_LEAST_BUDGET = 1024
_THINKING = ("thinking", "redacted_thinking")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "error",
}
_UNENFORCED = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
    | {"minItems", "maxItems", "uniqueItems"}
)


class AnthropicMessages(Api):
    def accepts(self, settings: ModelSettings) -> bool:
        kinds = ("adaptive", "disabled") if self.facts.get("supports_adaptive_thinking") else ("enabled",)
        thinking = settings.params.get("thinking", {"type": kinds[0]})
        return (
            _PARAMS.issuperset(settings.params)
            and settings.seed is None
            and settings.reasoning_effort in (None, *_THINKING_BUDGETS)
            and isinstance(thinking, dict)
            and thinking.get("type") in kinds
            # litellm knows the beta headers that the other tools need.
            and all(str(tool.get("type")).startswith("web_") for tool in settings.provider_tools)
        )

    def headers(self, key: str | None, key_source: str) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if key and key.startswith("sk-ant-oat"):
            return {**headers, "Authorization": f"Bearer {key}", "anthropic-beta": "oauth-2025-04-20"}
        if key and key_source == "ANTHROPIC_AUTH_TOKEN":
            return {**headers, "Authorization": f"Bearer {key}"}
        return {**headers, "x-api-key": key} if key else headers

    def request(self, base: str, body: Body) -> tuple[str, Body]:
        payload = {name: body[name] for name in _SENT_AS_IS if name in body}
        payload["max_tokens"] = (
            body.get("max_tokens") or self.facts.get("max_output_tokens") or _UNLISTED_MAX_TOKENS
        )
        system, payload["messages"] = _turns(body["messages"])
        if system:
            payload["system"] = system
        if tools := body.get("tools"):
            payload["tools"] = [_tool(tool) for tool in tools]
        if stop := body.get("stop"):
            payload["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        config = dict(body.get("output_config") or {})
        if effort := body.get("reasoning_effort"):
            if self.facts.get("supports_adaptive_thinking", not self.facts):
                payload.setdefault("thinking", {"type": "adaptive", "display": "summarized"})
                config.setdefault("effort", "low" if effort == "minimal" else effort)
            else:
                payload.setdefault(
                    "thinking", {"type": "enabled", "budget_tokens": _THINKING_BUDGETS[effort]}
                )
        _fit_thinking_budget(payload)
        if described := body.get("response_format", {}).get("json_schema"):
            config["format"] = {"type": "json_schema", "schema": _enforceable(described["schema"])}
        if config:
            payload["output_config"] = config
        return with_path(base, "/v1/messages", "/v1"), payload

    def stream(self) -> Stream:
        return _MessageStream()

    def completion(self, reply: Body) -> Body:
        return _completion(reply)


def _fit_thinking_budget(payload: Body) -> None:
    """A thinking budget must be below `max_tokens`, and can't begin in the middle of a turn of tool use."""
    if payload.get("thinking", {}).get("type") != "enabled":
        return
    budget = min(payload["thinking"].get("budget_tokens", _LEAST_BUDGET), payload["max_tokens"] - 1)
    opening = None  # the model's first message since the user last spoke
    for turn in payload["messages"]:
        if turn["role"] == "assistant":
            opening = opening or turn
        elif turn["content"][0]["type"] != "tool_result":
            opening = None
    if budget < _LEAST_BUDGET or (opening and opening["content"][0]["type"] not in _THINKING):
        del payload["thinking"]
    else:
        payload["thinking"] = {**payload["thinking"], "budget_tokens": budget}


def _tool(tool: Body) -> Body:
    if tool.get("type") != "function":
        return tool
    function = tool["function"]
    described = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **described, "input_schema": function["parameters"]}


def _enforceable(schema: Any) -> Any:
    """The schema with the bounds that Anthropic refuses moved into its descriptions."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in _UNENFORCED}
    if bounds := {key: value for key, value in schema.items() if key in _UNENFORCED}:
        kept["description"] = f"{schema.get('description', '')} {json.dumps(bounds)}".strip()
    return with_subschemas(kept, _enforceable)


def _turns(messages: list[Message]) -> tuple[list[Body], list[Body]]:
    """The system prompt, and the turns. The roles alternate, and tool results are the user's."""
    system: list[Body] = []
    turns: list[Body] = []
    for message in messages:
        if message["role"] == "system":
            system += _user_blocks(message)
            continue
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = assistant_blocks(message) if role == "assistant" else _user_blocks(message)
        blocks = blocks or [{"type": "text", "text": "(empty)"}]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return system, turns


def _user_blocks(message: Message) -> list[Body]:
    parts = parts_of(message.get("content"))
    blocks = [_image(part) if is_image(part) else {"type": "text", "text": text_of(part)} for part in parts]
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    blocks = blocks or [{"type": "text", "text": "(empty)"}]
    if message["role"] == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": _id(message["tool_call_id"]), "content": blocks}]
    if mark := message.get("cache_control") or (parts and parts[-1].get("cache_control")):
        blocks[-1]["cache_control"] = mark
    return blocks


def _image(part: Body) -> Body:
    image = Image.of(part)
    inline = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": inline if image.data else {"type": "url", "url": image.url}}


def _id(call_id: str) -> str:
    return call_id if re.fullmatch(r"[\w-]+", call_id, re.ASCII) else f"toolu_{digest(ascii(call_id), 16)}"


def assistant_blocks(message: Message) -> list[Body]:
    """An earlier reply as Claude wrote it. Without `thinking_blocks` in the message, it has no thinking."""
    thinking = [b for b in message.get("thinking_blocks") or () if b.get("signature") or b.get("data")]
    calls = [
        {
            "type": "tool_use",
            "id": _id(call["id"]),
            "name": call["function"]["name"],
            "input": _input(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls") or ()
    ]
    if "content_blocks" not in message:
        text = text_of(message.get("content"))
        return [*thinking, *([{"type": "text", "text": text}] if text.strip() else ()), *calls]
    blocks: list[Body] = []
    for block in message["content_blocks"]:
        if block["type"] == "tool_use":
            blocks, calls = blocks + calls[:1], calls[1:]
        elif block["type"] not in _THINKING or thinking:
            blocks.append(block)
    return blocks


def _input(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:  # the reply was cut off in them
        return arguments


def chat_message(blocks: list[Body]) -> Message:
    """A reply in the chat format. Where that would lose a block or their order, the blocks are kept too."""
    blocks = [block for block in blocks if block["type"] != "text" or block["text"]]
    message: Message = {"role": "assistant", "content": text_of(blocks), "tool_calls": []}
    for block in blocks:
        if block["type"] == "tool_use":
            arguments = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            function = {"name": block["name"], "arguments": arguments}
            message["tool_calls"].append({"id": block["id"], "type": "function", "function": function})
        elif block["type"] in _THINKING:
            message.setdefault("thinking_blocks", []).append(block)
    kinds = " ".join("thinking" if block["type"] in _THINKING else block["type"] for block in blocks)
    usual = re.fullmatch(r"(thinking ?)*(text ?)?(tool_use ?)*", kinds)
    if not usual or any(block.get("citations") for block in blocks):
        message["content_blocks"] = blocks
    return message


def _completion(reply: Body) -> Body:
    message, reason = chat_message(reply["content"]), reply.get("stop_reason") or "stop"
    if reason == "refusal":
        details = reply.get("stop_details") or {}
        message["refusal"] = ": ".join(filter(None, (details.get("category"), details.get("explanation"))))
    fresh, read, written, output = (
        (reply.get("usage") or {}).get(f"{name}_tokens") or 0
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    usage = chat_usage(fresh + read + written, output, read, written)
    return chat_completion(message, _FINISH_REASONS.get(reason, reason), usage)


class _MessageStream(Stream):
    def __init__(self) -> None:
        self._reply: Body = {"usage": {}}
        self._blocks: dict[int, Body] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, chunk: Body) -> str:
        match chunk["type"]:
            case "message_start":
                self._reply["usage"] = dict(chunk["message"].get("usage") or {})
            case "content_block_start":
                block = self._blocks[chunk["index"]] = dict(chunk["content_block"])
                self.writing = False
                return text_of(block)
            case "content_block_delta":
                return self._add_delta(chunk["index"], chunk["delta"])
            case "message_delta":
                self._reply |= chunk["delta"]
                self._reply["usage"] |= {k: v for k, v in (chunk.get("usage") or {}).items() if v}
                self.finish_reason = self._reply.get("stop_reason")
            case "message_stop":
                self.ended = True
        return ""

    def _add_delta(self, index: int, delta: Body) -> str:
        for field, piece in delta.items():
            if field == "citation":
                self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), piece]
            elif field != "type" and isinstance(piece, str):
                self._pieces[index, field].append(piece)
        self.writing = self.writing or bool(delta.get("text"))
        return str(delta.get("text", ""))

    def completion(self) -> Body:
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + text
            elif text:
                block["input"] = text  # it stays text if the reply was cut off in it
                with suppress(ValueError):
                    block["input"] = json.loads(text)
        return _completion({**self._reply, "content": list(self._blocks.values())})
