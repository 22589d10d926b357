"""A streamed chat completion, put together as if it had come whole."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from goalgraph.models.protocol import text_of

# Fields that arrive in pieces. Any other text, such as a role or a signature, arrives whole and may repeat.
_IN_PIECES = frozenset({"reasoning", "reasoning_content", "refusal", "thinking", "text", "summary"})


class Assembly:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._usage: dict[str, Any] = {}
        self._fields: dict[str, Any] = {}
        self._content: list[Any] = []
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_Call] = []

    def add(self, chunk: dict[str, Any]) -> str:
        """Returns the text that the chunk adds."""
        self._usage.update(chunk.get("usage") or {})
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
            elif name in _IN_PIECES and isinstance(value, str):
                self._pieces[name].append(value)
            else:
                _merge(self._fields, {name: value})
        return text_of(delta.get("content"))

    def _call_for(self, part: dict[str, Any]) -> _Call:
        """Servers leave out indexes or ids, or give every call the same one."""
        index, call_id = part.get("index"), part.get("id")
        known = [call for call in self._calls if index is None or call.index == index]
        call = next((c for c in reversed(known) if call_id and c.id == call_id), known[-1] if known else None)
        if call is None and self._calls and not (call_id or (part.get("function") or {}).get("name")):
            call = self._calls[-1]
        if call is None or call.ends_before(part):
            self._calls.append(call := _Call(index))
        return call

    def completion(self) -> dict[str, Any]:
        message = {**self._fields, **{name: "".join(pieces) for name, pieces in self._pieces.items()}}
        text = text_of(self._content)
        others = [part for part in self._content if isinstance(part, dict) and part.get("type") != "text"]
        message["content"] = [*others, {"type": "text", "text": text}] if others else text
        message["tool_calls"] = [call.whole() for call in self._calls]
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}], "usage": self._usage}


class _Call:
    def __init__(self, index: Any) -> None:
        self.index = index
        self.id = self._name = ""
        self._arguments: list[str] = []
        self._fields: dict[str, Any] = {}

    def ends_before(self, part: dict[str, Any]) -> bool:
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
        elif name in _IN_PIECES and isinstance(before, str) and isinstance(value, str):
            whole[name] = before + value
        elif value or before is None:
            whole[name] = value


def _same_block(one: Any, other: Any) -> bool:
    """Whether two list items are pieces of one block of reasoning."""
    if not (isinstance(one, dict) and isinstance(other, dict) and "index" in one) or "data" in one:
        return False
    return (one["index"], one.get("type")) == (other.get("index"), other.get("type"))
