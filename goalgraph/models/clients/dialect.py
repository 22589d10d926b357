"""Builds request bodies in the form that a model's server accepts."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.clients import claude, tool_schemas
from goalgraph.models.clients.images import has_images, without_images
from goalgraph.models.clients.openai_chat import STANDARD_FIELDS
from goalgraph.models.clients.openai_responses import CHAT_ONLY
from goalgraph.models.protocol import Message, ModelError, Request, ToolSpec, read_arguments, text_of
from goalgraph.plan.model_settings import ModelSettings

_JSON_MODES = ("schema", "json", "text")  # the strictest first
_ABOUT_FORMAT = re.compile(
    r"response.?(format|schema|mime)|output.(format|config)|json|schema|grammar|structured"
)
_ABOUT_THIS_SCHEMA = re.compile(
    r"invalid.{0,12}schema|schema (is|was) (invalid|too)|grammar|additionalproperties|conversion|keyword"
    r"|\.schema\b|failed to (generate|validate) json"
)
_ABOUT_A_TOOL = re.compile(r"schema|parameters")
_TOOL_BY_NUMBER = re.compile(r"(?:function_?declarations|tools)[.\[](\d+)(?!\]\.function_?declarations)")
_NEEDS_RESPONSES = re.compile(r"v1/responses|responses api")
_MAX_SCHEMAS = 256
_MAX_REFUSED_THINKING = 100_000

# What OpenAI, Anthropic, Gemini and Bedrock all accept.
_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class Dialect:
    """What one model's server accepts. It assumes every feature, and learns from the server's errors."""

    def __init__(
        self,
        *,
        open_schemas: bool,
        schemas: bool = True,
        vision: bool = False,
        cache_marks: bool = False,
        free_form_values: bool = True,
        has_responses: bool = False,
    ) -> None:
        """`open_schemas` is False if schemas are made strict on the way, which empties free-form objects.

        `free_form_values` is False if that happens to the arguments of tools, and `schemas` if the server
        would not hold a reply to any schema. `has_responses` says that there may be OpenAI's Responses API.
        """
        self._open_schemas, self._vision, self._cache_marks = open_schemas, vision, cache_marks
        self._free_form_values, self._has_responses = free_form_values, has_responses
        self.uses_responses = False
        self._tools_need_no_effort = False  # the server wants the Responses API for tools, but has none
        self._refused_tools: set[str] = set()  # by their schemas
        self._refused_thinking: set[str | None] = set()
        self._mode = self._strictest_mode = 0 if schemas else 1
        self._mode_by_schema: dict[str, int] = {}
        self._refused: set[str] = set()  # the parameters and message fields that the server refuses

    def body(self, request: Request, settings: ModelSettings, names: ToolNames) -> dict[str, Any]:
        body = user_parameters(settings)
        messages = [self._message(message, names) for message in request.messages]
        if tools := [*(self._tool(tool, names) for tool in request.tools), *settings.provider_tools]:
            body["tools"] = tools
            if self._tools_need_no_effort:
                body.setdefault("reasoning_effort", "none")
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
        if self._cache_marks and not any(name.startswith("cache_control") for name in body):
            messages = claude.with_cache_marks(messages, goes_on=bool(request.tools))
        return {**body, "messages": messages}

    def losses(self, request: Request, settings: ModelSettings) -> Iterator[str]:
        """What the request has to do without, in words that follow the model's name."""
        if not self._vision and any(map(has_images, request.messages)):
            yield 'was not shown an image, and was told so. If it can see, set "vision": true in its settings'
        for tool in request.tools if self._refused_tools else ():
            if repr(tool.parameters) in self._refused_tools:
                yield f"refused the schema of the tool {tool.name}, and gets it as a description instead"
        refused = self._refused_thinking
        if refused and not refused.isdisjoint(map(claude.thinking_digest, request.messages)):
            yield "refused its own earlier thinking, and went on without it"
        if self._tools_need_no_effort and request.tools and not settings.reasoning_effort:
            yield "calls tools without reasoning, because its server has no Responses API"
        if self.uses_responses and (
            unsent := [name for name in user_parameters(settings) if name in CHAT_ONLY]
        ):
            yield f"is not sent {', '.join(unsent)}, which OpenAI's Responses API does not have"

    def _tool(self, tool: ToolSpec, names: ToolNames) -> dict[str, Any]:
        name = names.wire(tool.name)
        description = tool.description if name == tool.name else f"({tool.name}) {tool.description}"
        schema = tool_schemas.portable(tool.parameters)
        if not self._free_form_values:
            schema = tool_schemas.free_form_as_text(schema)
        if self._refused_tools and repr(tool.parameters) in self._refused_tools:
            description += f"\nThe JSON Schema of its arguments: {json.dumps(schema)}"
            schema = tool_schemas.loosened(schema)
        return {
            "type": "function",
            "function": {"name": name, "description": description, "parameters": schema},
        }

    def read_arguments(self, function: dict[str, Any], request: Request) -> dict[str, Any]:
        """A call's name and arguments, with any values that were asked for as JSON text read back."""
        tool = next((tool for tool in request.tools if tool.name == function["name"]), None)
        if self._free_form_values or tool is None:
            return function
        try:
            args = read_arguments(function["arguments"])
        except (ValueError, KeyError, AttributeError):
            return function
        read = tool_schemas.with_values_read(args, tool_schemas.portable(tool.parameters))
        return {**function, "arguments": json.dumps(read, ensure_ascii=False)}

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
        if details := (message.get("provider_specific_fields") or {}).get("reasoning_details"):
            message = {"reasoning_details": details, **message}  # litellm nests it; OpenRouter can't find it
        if self._refused_thinking:
            message = claude.without_thinking(message, self._refused_thinking)
        if not self._vision:
            message = without_images(message)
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
        self._mode = self._strictest_mode

    def learn_api(self, error: ModelError, *, used_responses: bool) -> bool:
        """Turns to the Responses API if the error asks for it, and back if the server has none.

        Returns whether the request should be sent again.
        """
        text = str(error).lower()
        if used_responses:
            missing = re.match(r"http (404|405|501)", text) and not re.search(
                r"\bmodel\b.*\bexist|\bitem\b", text
            )
            if not (missing and self._has_responses):
                return False
            self.uses_responses, self._tools_need_no_effort = False, True
            return True
        if error.transient or not self._has_responses or not _NEEDS_RESPONSES.search(text):
            return False
        self.uses_responses = not self._tools_need_no_effort
        return self.uses_responses

    def learn(self, error_text: str, body: Mapping[str, Any], request: Request) -> None:
        """Notes what the server refused in this body, if later requests can do without it."""
        error_text = error_text.lower()
        words = set(re.findall(r"\w+", error_text))
        extras = {field for message in body["messages"] for field in message} - STANDARD_FIELDS
        if claude.REFUSED_THINKING.search(error_text):
            # Later thinking is bound to the history without these blocks, so they must stay out.
            if len(self._refused_thinking) >= _MAX_REFUSED_THINKING:
                self._refused_thinking.clear()
            self._refused_thinking |= set(map(claude.thinking_digest, body["messages"])) - {None}
        elif self._cache_marks and "cache_control" in words:
            self._cache_marks = False
        elif blamed := _blamed_tools(error_text, body, request):
            self._refused_tools |= {repr(tool.parameters) for tool in blamed}
        elif extras & words and re.search("support|permitted|allowed|unknown|extra", error_text):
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


def _blamed_tools(error_text: str, body: Mapping[str, Any], request: Request) -> list[ToolSpec]:
    """The tools whose schemas an error refuses. Providers name one, give its place, or say neither."""
    if not (request.tools and _ABOUT_A_TOOL.search(error_text)):
        return []
    places = {int(number) for number in _TOOL_BY_NUMBER.findall(error_text)}
    quoted = set(re.findall(r"(?:function|tool) ['\"`]([\w-]+)", error_text))
    blamed = [
        tool
        for place, (tool, sent) in enumerate(zip(request.tools, body["tools"], strict=False))
        if place in places or sent["function"]["name"].lower() in quoted
    ]
    return blamed or (list(request.tools) if re.search(r"(tool|function).schema", error_text) else [])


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
