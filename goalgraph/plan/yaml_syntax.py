"""YAML as JSON data.

Values are built from the parser's events and not by its loader, which recurses without a limit, lets a later
key replace an earlier one, and follows YAML 1.1, where `no` is false and `1:30` is 90.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from math import isfinite
from typing import Any

import yaml

from goalgraph.plan.bounds import MAX_GOAL_BYTES, MAX_NESTING
from goalgraph.plan.json_syntax import TOO_DEEP, SyntaxFault

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,3999})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{n}" for n in ("str", "int", "float", "bool", "map", "seq"))}


@dataclass
class _Value:
    """A value, with the size and depth that it has once its aliases are written out."""

    data: Any
    size: int = 2
    depth: int = 0
    anchor: str | None = None
    key: str | None = None  # in a mapping that is being read, the key that awaits its value


def parse_yaml(text: str) -> Any:
    """Raises SyntaxFault."""
    builder = _Builder()
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise _fault(_explained(error, text), error.problem_mark) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise SyntaxFault(str(error).splitlines()[0]) from None
    return builder.documents[0] if builder.documents else None


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    if "nesting depth" in cause:
        return TOO_DEEP
    line = error.problem_mark.line if error.problem_mark else 0
    near = text.split("\n", line + 1)[max(line - 1, 0) : line + 1]
    if near and near[-1].lstrip(" ").startswith("\t"):
        return "YAML is indented with spaces, and this is a tab"
    if any(":\xa0" in written for written in near):
        return "a colon here or just above is followed by a no-break space; type a plain one"
    return cause


class _Builder:
    def __init__(self) -> None:
        self.documents: list[Any] = []
        self._open: list[_Value] = []
        self._anchors: dict[str, _Value] = {}

    def take(self, event: Any) -> None:
        mark = event.start_mark
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            raise _fault(f"the tag {event.tag} is not supported: a goal holds plain data", mark)
        if isinstance(event, yaml.ScalarEvent):
            data = event.value if self._awaits_key() else _scalar(event)
            self._add(_Value(data, len(event.value) + 4, anchor=event.anchor), mark)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(f"the alias *{event.anchor} names no complete value before it", mark)
            self._add(self._anchors[event.anchor], mark)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) == MAX_NESTING:
                raise _fault(TOO_DEEP, mark)
            if self._awaits_key():
                raise _fault("a key must be text (a value that starts with {{ needs quotes)", mark)
            data = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Value(data, depth=1, anchor=event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._add(_merged(self._open.pop(), mark), mark)

    def _awaits_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].data, dict) and self._open[-1].key is None

    def _add(self, value: _Value, mark: Any) -> None:
        if value.anchor:
            self._anchors[value.anchor] = value
        if not self._open:
            if value.data is not None:
                self.documents.append(value.data)
            if len(self.documents) > 1:
                raise _fault("a goal file holds one document (a batch of goals is a .jsonl file)", mark)
            return
        parent = self._open[-1]
        parent.size += value.size
        parent.depth = max(parent.depth, value.depth + 1)
        if parent.size > MAX_GOAL_BYTES:
            raise _fault(f"its aliases make it larger than the limit of {MAX_GOAL_BYTES >> 20} MiB", mark)
        if len(self._open) + value.depth > MAX_NESTING:
            raise _fault(TOO_DEEP, mark)
        if isinstance(parent.data, list):
            parent.data.append(value.data)
        elif parent.key is not None:
            parent.data[parent.key], parent.key = value.data, None
        elif not isinstance(value.data, str):
            raise _fault("a key must be text", mark)
        elif value.data in parent.data:
            raise _fault(f"the key {value.data[:60]!r} is given twice (a duplicate key)", mark)
        else:
            parent.key = value.data


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    if not any(number.groups()):
        return int(text)
    return float(text) if isfinite(float(text)) else text


def _merged(value: _Value, mark: Any) -> _Value:
    """Apply a mapping's `<<` key. Its own keys win, then those of the earliest source."""
    if isinstance(value.data, dict) and "<<" in value.data:
        sources = value.data.pop("<<")
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise _fault("<< takes a mapping or a list of mappings", mark)
            for key, inherited in source.items():
                value.data.setdefault(key, inherited)
    return value


def _fault(cause: str, mark: Any) -> SyntaxFault:
    return SyntaxFault(cause, mark.line + 1, mark.column + 1) if mark else SyntaxFault(cause)
