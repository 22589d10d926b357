"""The `Model` protocol, with its requests, replies and errors. Messages are in OpenAI's chat format."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from goalgraph.errors import GoalgraphError, WorkError
from goalgraph.events import ModelReplied

Message = dict[str, Any]
# Takes what is being prepared and the fraction done, if that is known. The last report has 1.0.
Progress = Callable[[str, float | None], None]
ErrorKind = Literal[
    "auth",
    "quota",
    "not_found",
    "unsupported",
    "rate_limit",
    "server",
    "connection",
    "timeout",
    "tool_use_failed",
    "context_length",
    "bad_request",
]

# English prose has about four bytes a token, JSON and Chinese about three.
BYTES_PER_TOKEN = 3
IMAGE_TOKENS = 1600  # providers scale an image down to about this, whatever the size of its file
_INLINE_IMAGE = re.compile(r'"(?:image_)?url": "data:image/[^"]*"')
_LEADING_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


class ModelError(GoalgraphError):
    """A failed request. Its kind decides whether it is retried, fails the work or stops the run.

    Args:
        kind: `rate_limit`, `server`, `connection`, `timeout` and `tool_use_failed` are retried. `auth`,
            `quota`, `not_found` and `unsupported` mean that no request to this model can succeed.
            `context_length` and `bad_request` concern this request alone.
        message: What went wrong.
        retry_after: Seconds to wait before the next try.
    """

    def __init__(self, kind: ErrorKind, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.abandoned = False  # the reply had begun, so the provider may charge for it

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed if it is retried."""
        return self.kind in ("rate_limit", "server", "connection", "timeout", "tool_use_failed")

    @property
    def fatal(self) -> bool:
        """Whether every other request to this model would fail too, until the user changes a setting."""
        return self.kind in ("auth", "quota", "not_found", "unsupported")


class ContextOverflow(WorkError):
    """The request does not fit the model's context window. A shorter one, under a new key, may."""


class Traits(NamedTuple):
    """What a model can do. Prompts and schemas are adapted to it."""

    native_tools: bool = True
    context_tokens: int = 32_768
    small: bool = False  # it needs short prompts, worked examples and tight schemas
    vision: bool = False  # it can see `image_url` parts, in user and tool messages
    local: bool = False  # it runs on this machine, and may take minutes for a reply
    compact: bool = False  # not small, but it plans with fewer kinds of step, held to them by a grammar


class ToolSpec(Protocol):
    """A tool as a model sees it."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> Mapping[str, Any]: ...


class ToolRequest(NamedTuple):
    """A tool call that the model asks for. One with an `error` must not be run."""

    id: str
    name: str
    args: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a model is asked, and which part of the run is asking.

    Attributes:
        role: Who asks, such as `planner`, `executor`, `replanner` or `synthesizer`.
        step: The step that asks, or None outside any step.
        messages: The conversation, in OpenAI's chat format.
        tools: The tools on offer, each with `name`, `description` and `parameters`.
        schema: The JSON Schema that the reply's text should fit, or None.
    """

    role: str
    step: str | None = None
    attempt: int = 0
    key: str = ""  # tells the calls of one attempt apart
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None  # JSON Schema for the reply's text
    max_tokens: int | None = None  # the output that the run's budget allows
    on_text: Callable[[str], None] | None = None  # takes the text piece by piece, if the model can stream
    on_warning: Callable[[str], None] | None = None  # takes what the user should know about the call

    @property
    def text(self) -> str:
        """The text of all messages."""
        return "\n\n".join(text_of(message.get("content")) for message in self.messages)


@dataclass(frozen=True)
class Reply:
    """A model's message, with its token usage and cost. `Reply.of` makes one."""

    message: Message = field(default_factory=dict)  # goes back to the model as it is
    finish_reason: str = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars; None if the price is not known
    cached_tokens: int = 0  # the input tokens that the provider read from its cache

    @classmethod
    def of(cls, text: str = "", calls: Iterable[tuple[str, Mapping[str, Any]]] = (), **details: Any) -> Reply:
        """A reply from its text and its tool calls, each a name and arguments.

        Args:
            text: What the model says.
            calls: The tools that it calls, as pairs of a name and arguments.
            **details: `input_tokens`, `output_tokens`, and `cost` in US dollars.
        """
        message: Message = {"role": "assistant", "content": text}
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
        if functions:
            message["tool_calls"] = [{"type": "function", "function": function} for function in functions]
        return cls(message, **{"finish_reason": "tool_calls" if functions else "stop", **details})

    @classmethod
    def recorded(cls, event: ModelReplied) -> Reply:
        return cls(event.message, event.finish_reason, event.input_tokens, event.output_tokens, event.cost)

    @property
    def text(self) -> str:
        """What the model says, without its reasoning."""
        return without_thoughts(text_of(self.message.get("content")) or text_of(self.message.get("refusal")))

    @property
    def cut_off(self) -> bool:
        """Whether a token limit or a content filter ended the reply before the model did."""
        return self.finish_reason in ("length", "content_filter")

    @property
    def refused(self) -> bool:
        """Whether the model declined to answer, or the provider's filter stopped it."""
        return self.finish_reason in ("refusal", "content_filter")

    @property
    def tool_calls(self) -> list[ToolRequest]:
        return [self._read_call(call) for call in self.message.get("tool_calls") or ()]

    def _read_call(self, call: dict[str, Any]) -> ToolRequest:
        call_id, name = call.get("id") or "", call["function"]["name"]
        if self.cut_off:
            return ToolRequest(
                call_id, name, {}, "the reply was cut off, so this call was not run; be briefer"
            )
        try:
            return ToolRequest(call_id, name, read_arguments(call["function"]["arguments"]))
        except ValueError as error:
            return ToolRequest(call_id, name, {}, f"the arguments are not a JSON object: {error}")


@runtime_checkable
class Model(Protocol):
    """Anything that can complete a chat: an object with a `name` and an async `complete`.

    Attributes:
        name: The model's name in the journal and in views.
    """

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Reply:
        """Make one try. Retries, budgets and the journal are the caller's.

        Args:
            request: What the model is asked.

        Raises:
            ModelError: The try failed.
        """


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of typed parts."""
    if isinstance(content, list):
        return "".join(text_of(part) for part in content)
    if isinstance(content, dict):
        return text_of(content.get("text")) if content.get("type", "text") == "text" else ""
    return content if isinstance(content, str) else ""


def without_thoughts(text: str) -> str:
    thoughts = _LEADING_THOUGHTS.match(text)
    return text[thoughts.end() :] if thoughts else text


def read_arguments(text: str) -> dict[str, Any]:
    """Parses a tool call's arguments. Blank and null mean none, and some models encode the object twice."""
    try:
        value = json.loads(text.strip() or "{}", strict=False, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    if isinstance(value, str):
        return read_arguments(value)
    if value is None or isinstance(value, dict):
        return value or {}
    raise ValueError(f"got {text[:80]}")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def count_tokens(value: Any) -> int:
    """Estimates the tokens in text or JSON data without a tokenizer. It errs on the high side."""
    text, images = value, 0
    if not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, default=str)
        if '"image_url"' in text:
            text, images = _INLINE_IMAGE.subn("", text)
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN) + images * IMAGE_TOKENS


def request_tokens(request: Request) -> int:
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    return count_tokens([request.messages, tools, request.schema])
