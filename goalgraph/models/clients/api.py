"""What the light client needs to know of a provider's API.

Inside goalgraph, requests and replies have the form of OpenAI's chat completions. An `Api` translates them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from goalgraph.models.protocol import Message
from goalgraph.plan.model_settings import ModelSettings

Body = dict[str, Any]


class Stream(ABC):
    """Joins the events of one streamed reply."""

    begun = False
    writing = False  # the model is past its thinking, so a long silence means that the stream is lost
    ended = False  # the last event has come
    finish_reason: str | None = None

    @property
    def whole(self) -> bool:
        return self.ended or bool(self.finish_reason)

    @abstractmethod
    def add(self, chunk: Body) -> str:
        """Adds an event, and returns its text."""

    @abstractmethod
    def completion(self) -> Body:
        """The reply as a chat completion."""


class Api(ABC):
    """One provider's format. `facts` is the model's entry in the price list."""

    def __init__(self, facts: Mapping[str, Any] | None = None) -> None:
        self.facts = facts or {}

    def accepts(self, settings: ModelSettings) -> bool:
        """Whether it can translate all of these settings. If not, the model is called through litellm."""
        return True

    def headers(self, key: str | None, key_source: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def request(self, base: str, body: Body) -> tuple[str, Body]:
        """The URL and the payload for the body of a chat request, which is left as it is."""

    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def completion(self, reply: Body) -> Body:
        """A reply that was not streamed, as a chat completion."""


def chat_completion(message: Message, finish_reason: str | None, usage: Body) -> Body:
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def chat_usage(prompt: int, completion: int, read: int = 0, written: int = 0) -> Body:
    """Token counts. `prompt` includes the tokens that were `read` from the cache or `written` to it."""
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "prompt_tokens_details": {"cached_tokens": read},
        "cache_creation_input_tokens": written,
    }


def with_path(base: str, path: str, *instead_of: str, query: str = "") -> str:
    """The address with a path added. People also give addresses that end in it, or in one like it."""
    parts = urlsplit(base)
    root = parts.path.rstrip("/")
    for ending in (path, "/chat/completions", *instead_of):
        root = root.removesuffix(ending)
    return parts._replace(path=root + path, query="&".join(filter(None, (parts.query, query)))).geturl()


def parts_of(content: Any) -> list[Body]:
    """A message's content as a list of typed parts, without empty text."""
    parts = content if isinstance(content, list) else [content or ""]
    typed = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return [part for part in typed if part.get("type") != "text" or part.get("text")]
