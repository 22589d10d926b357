"""Builds request bodies in the form that a model's server accepts."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.protocol import Message, Request, ToolSpec, read_arguments, text_of
from goalgraph.plan.model_settings import ModelSettings

_JSON_MODES = ("schema", "json", "text")  # the strictest first
_STANDARD_FIELDS = frozenset({"role", "content", "tool_calls", "tool_call_id"})
_ABOUT_FORMAT = re.compile(
    r"response.?(format|schema|mime)|output.(format|config)|json|schema|grammar|structured"
)
_ABOUT_THIS_SCHEMA = re.compile(
    r"invalid.{0,12}schema|schema (is|was) (invalid|too)|grammar|additionalproperties|conversion|keyword"
    r"|\.schema\b|failed to (generate|validate) json"
)
_MAX_SCHEMAS = 256

# What OpenAI, Anthropic, Gemini and Bedrock all accept.
_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class Dialect:
    """What one model's server accepts. It assumes every feature, and learns from the server's errors."""

    def __init__(self, *, open_schemas: bool) -> None:
        """`open_schemas` is False if schemas are made strict on the way, which empties free-form objects."""
        self._open_schemas = open_schemas
        self._mode = 0
        self._mode_by_schema: dict[str, int] = {}
        self._refused: set[str] = set()  # the parameters and message fields that the server refuses

    def body(self, request: Request, settings: ModelSettings, names: ToolNames) -> dict[str, Any]:
        body = user_parameters(settings)
        messages = [self._message(message, names) for message in request.messages]
        if tools := [*(_tool(tool, names) for tool in request.tools), *settings.provider_tools]:
            body["tools"] = tools
        else:  # providers refuse these without tools
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        if request.schema is not None:
            mode = self._json_mode(request, request.schema, settings)
            if mode == "schema":
                described = {"name": "reply", "schema": request.schema, "strict": _is_closed(request.schema)}
                body["response_format"] = {"type": "json_schema", "json_schema": described}
            else:
                messages = _with_schema(messages, request.schema)
                body |= {"response_format": {"type": "json_object"}} if mode == "json" else {}
        if cap := request.max_tokens or settings.max_tokens:
            body["max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"] = cap
        wanted = request.on_text is not None and "stream" not in self._refused
        if wanted if settings.stream is None else settings.stream:
            body["stream"] = True
            body |= {} if "stream_options" in self._refused else {"stream_options": {"include_usage": True}}
        return {**body, "messages": messages}

    def _json_mode(self, request: Request, schema: Mapping[str, Any], settings: ModelSettings) -> str:
        if request.tools:  # a constrained reply could not call them
            return "text"
        mode = max(
            self._mode,
            _JSON_MODES.index(settings.structured_output),
            self._mode_by_schema.get(repr(schema), 0),
        )
        if mode == 0 and not (self._open_schemas or _is_closed(schema)):
            mode = 1
        return "text" if mode == 1 and schema.get("type", "object") != "object" else _JSON_MODES[mode]

    def _message(self, message: Message, names: ToolNames) -> Message:
        sent = {field: value for field, value in message.items() if field not in self._refused}
        if message.get("tool_calls"):
            sent["tool_calls"] = [_tool_call(call, names) for call in message["tool_calls"]]
        elif not message.get("content"):
            sent["content"] = "(empty)"  # several providers refuse an empty message
        if message.get("role") == "tool" and "name" in sent:
            sent["name"] = names.wire(sent["name"])
        return sent

    def reset_json_mode(self) -> None:
        """Returns to the strictest JSON mode, after a refusal has shown that the mode was not the cause."""
        self._mode = 0

    def learn(self, error_text: str, body: Mapping[str, Any], request: Request) -> None:
        """Notes what the server refused in this body, if later requests can do without it."""
        error_text = error_text.lower()
        words = set(re.findall(r"\w+", error_text))
        extras = {field for message in body["messages"] for field in message} - _STANDARD_FIELDS
        if extras & words and re.search("support|permitted|allowed|unknown|extra", error_text):
            self._refused |= extras & words
        elif "max_tokens" in body and "max_completion_tokens" in words and "max_tokens" in words:
            self._refused.add("max_tokens")
        elif "stream_options" in body and words & {"stream_options", "include_usage"}:
            self._refused.add("stream_options")
        elif "response_format" in body and _ABOUT_FORMAT.search(error_text):
            mode = 1 if body["response_format"]["type"] == "json_schema" else 2
            if _ABOUT_THIS_SCHEMA.search(error_text):
                if len(self._mode_by_schema) >= _MAX_SCHEMAS:
                    self._mode_by_schema.clear()
                self._mode_by_schema[repr(request.schema)] = mode
            else:
                self._mode = max(self._mode, mode)
        elif body.get("stream") and words & {"stream", "streaming"}:
            self._refused.add("stream")


def user_parameters(settings: ModelSettings) -> dict[str, Any]:
    """The parameters that the user's settings add to every request."""
    named = {name: getattr(settings, name) for name in ("temperature", "top_p", "seed", "reasoning_effort")}
    return {**{name: value for name, value in named.items() if value is not None}, **settings.params}


def _tool(tool: ToolSpec, names: ToolNames) -> dict[str, Any]:
    name = names.wire(tool.name)
    description = tool.description if name == tool.name else f"({tool.name}) {tool.description}"
    schema = {"type": "object", "properties": {}, **tool.parameters}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _tool_call(call: dict[str, Any], names: ToolNames) -> dict[str, Any]:
    """An earlier tool call with valid arguments. Servers refuse a history in which they are malformed."""
    function = call["function"]
    arguments = function["arguments"]
    try:
        read = read_arguments(arguments)
    except ValueError:
        arguments = "{}"
    else:
        try:
            as_written = json.loads(arguments)
        except ValueError:
            as_written = None
        arguments = arguments if as_written == read else json.dumps(read)
    return {**call, "function": {**function, "name": names.wire(function["name"]), "arguments": arguments}}


def _with_schema(messages: list[Message], schema: Mapping[str, Any]) -> list[Message]:
    """Asks for the schema in the system message, so that the prompt's prefix is the same on every turn."""
    rule = (
        f"Your final reply must be JSON, and nothing else, that fits this JSON Schema:\n{json.dumps(schema)}"
    )
    if messages and messages[0].get("role") == "system":
        return [{**messages[0], "content": f"{text_of(messages[0]['content'])}\n\n{rule}"}, *messages[1:]]
    return [{"role": "system", "content": rule}, *messages]


def _is_closed(schema: Any) -> bool:
    """Whether strict mode accepts the schema: each value is typed, and each object has fixed keys."""
    if not isinstance(schema, Mapping) or not {"type", "anyOf", "enum", "const", "$ref"} & set(schema):
        return False
    kinds = schema.get("type", ())
    if "object" in kinds and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    inner = [*schema.get("anyOf", ()), *([schema.get("items")] if "array" in kinds else [])]
    for holder in ("properties", "$defs", "definitions"):
        inner += schema.get(holder, {}).values()
    return "oneOf" not in schema and "allOf" not in schema and all(map(_is_closed, inner))


class ToolNames:
    """Maps tool names to names that providers accept, and back."""

    def __init__(self, names: Iterable[str]) -> None:
        plain = {name: _legal_name(name) for name in names}
        uses = Counter(plain.values())
        self._wire = {
            name: wire if wire == name or uses[wire] == 1 else f"{wire[:55]}_{digest(ascii(name), 8)}"
            for name, wire in plain.items()
        }
        self._real = {wire: name for name, wire in self._wire.items()}

    def wire(self, name: str) -> str:
        return self._wire.get(name) or _legal_name(name)

    def real(self, name: str) -> str:
        """The tool's own name. Some models add the prefix `functions.`, which their prompt template uses."""
        if name in self._wire:
            return name
        return self._real.get(name) or self._real.get(name.strip().removeprefix("functions."), name)


def _legal_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if _LEGAL.fullmatch(plain) else (plain if plain[:1].isalpha() else f"tool_{plain}")[:64]
