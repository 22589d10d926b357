"""What Claude needs on every route to it: marks for its cache, and only thinking that is still valid."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from typing import Any

from goalgraph.hashing import digest
from goalgraph.models.clients.api import parts_of
from goalgraph.models.protocol import Message

# Other providers sign their reasoning too, and refuse it in the same way after a change of key or model.
REFUSED_THINKING = re.compile(
    r"bound to a different conversation|(invalid|corrupted).{0,20}signature"
    r"|signature.{0,20}(invalid|not valid)|thinking.{0,80}cannot be modified|encrypted.content"
)
_THINKING_FIELDS = ("thinking_blocks", "reasoning_details", "reasoning_items", "extra_content")
_MARK = {"cache_control": {"type": "ephemeral"}}
_TURNS_MARKED = 2  # the last, to write the cache, and the one before, where the previous request wrote it


def with_cache_marks(messages: list[Message], *, goes_on: bool) -> list[Message]:
    """Marks the system prompt and, if the conversation `goes_on`, its history. Only that much is cached.

    Writing to the cache costs extra, which would be wasted on a question that is asked once.
    """
    roles = [message["role"] for message in messages]
    ends = [
        n
        for n, role in enumerate(roles)
        if role != "assistant" and roles[n + 1 : n + 2] in ([], ["assistant"])
    ]
    places = {0} if roles[:1] == ["system"] else set()
    if goes_on or "assistant" in roles:
        places.update(ends[-_TURNS_MARKED:])
    return [_marked(message) if n in places else message for n, message in enumerate(messages)]


def _marked(message: Message) -> Message:
    if message["role"] == "tool":  # Anthropic wants the mark on a result, and not inside it
        return {**message, **_MARK}
    return with_mark_in_content(message)


def with_mark_in_content(message: Message) -> Message:
    *earlier, last = parts_of(message["content"]) or [{"type": "text", "text": "(empty)"}]
    return {**message, "content": [*earlier, {**last, **_MARK}]}


def thinking_digest(message: Message) -> str | None:
    """What tells a message's signed thinking from any other. None if it has none."""
    signed = list(_signed(message))
    return digest(json.dumps(signed, sort_keys=True), 16) if signed else None


def _signed(message: Message) -> Iterator[Any]:
    for holder in (message, *(message.get("tool_calls") or ())):
        yield from (holder[field] for field in _THINKING_FIELDS if holder.get(field))


def without_thinking(message: Message, refused: Container[str | None]) -> Message:
    """The message without its thinking, if that is among the `refused` digests."""
    if thinking_digest(message) not in refused:
        return message
    dropped = (*_THINKING_FIELDS, "reasoning", "provider_specific_fields")
    kept = {field: value for field, value in message.items() if field not in dropped}
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [{k: v for k, v in call.items() if k not in dropped} for call in calls]
    return kept
