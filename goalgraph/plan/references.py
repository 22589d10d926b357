"""`{{step.field[0]}}` references: parsed once, filled in one pass. Inserted text is never scanned."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from goalgraph.errors import WorkError
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.wording import some_of

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_BARE = r'[^.\[\]{}"]++'
_ACCESS = rf"\.(?:{_QUOTED}|{_BARE})|\[\s*+(?:-?\d{{1,9}}|{_QUOTED}|'[^']*+')\s*+\]"
_REFERENCE = re.compile(rf"\{{\{{\s*+({_QUOTED}|{_BARE})((?:{_ACCESS})*+)\s*+\}}\}}")
_ACCESSES = re.compile(_ACCESS)
_PLAIN_NAME = re.compile(r'[^.\[\]{}"\s]+')
_JSON_START = re.compile(r"\s*+(?:```(?:json)?\s*+)?(?=[{\[])")
_CACHED_LENGTH = 2000
_CONTAINERS = (dict, list)


class BadReference(WorkError):
    """A reference that can't be read, or whose field does not exist."""


class Reference(NamedTuple):
    name: str
    path: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{_written(key)}" for key in self.path)
        return f"{{{{{_written(self.name)}{path}}}}}"


class Variable(Reference):
    """A name that code reads."""

    __slots__ = ()


class OptionalReference(Reference):
    """A name in code that is a step if one has that id, and otherwise a built-in or a local variable."""

    __slots__ = ()


class Inserted(NamedTuple):
    """A referenced value among the literal pieces of a string."""

    value: Any


class _Absent:
    """The output of a step that was skipped, lost a race, or was optional and failed."""


ABSENT = _Absent()
Lookup = Callable[[str], Any]
Joiner = Callable[[Sequence[str | Inserted]], str]


def parse(text: str) -> tuple[str | Reference, ...]:
    """The literal pieces and references of a string, in order."""
    return _parse_cached(text) if len(text) <= _CACHED_LENGTH else _parse(text)


def _parse(text: str) -> tuple[str | Reference, ...]:
    parts: list[str | Reference] = []
    literal: list[str] = []
    position, last_close = 0, text.rfind("}}")
    while (start := text.find("{{", position)) >= 0:
        if start > position and text[start - 1] == "\\":
            literal.append(text[position : start - 1] + "{{")
            position = start + 2
        elif text.startswith("{{{", start) or start > last_close:
            literal.append(text[position : start + 1])
            position = start + 1
        else:
            match = _REFERENCE.match(text, start)
            if match is None:
                raise _unreadable(text[start : min(text.find("}}", start) + 2, start + 60)])
            if before := "".join(literal) + text[position:start]:
                parts.append(before)
            literal.clear()
            parts.append(_reference(match))
            position = match.end()
    if rest := "".join(literal) + text[position:]:
        parts.append(rest)
    return tuple(parts)


_parse_cached = lru_cache(maxsize=4096)(_parse)


def _reference(match: re.Match[str]) -> Reference:
    try:
        path = tuple(_key(access) for access in _ACCESSES.findall(match[2])) if match[2] else ()
        return Reference(_name(match[1]), path)
    except ValueError:
        raise _unreadable(match[0][:60]) from None


def _name(text: str) -> str:
    return str(json.loads(text, strict=False)) if text.startswith('"') else text.strip()


def _key(access: str) -> str | int:
    if access.startswith("."):
        return _name(access[1:])
    inner = access[1:-1].strip()
    if inner.startswith("'"):
        return inner[1:-1]
    return _name(inner) if inner.startswith('"') else int(inner)


def _unreadable(excerpt: str) -> BadReference:
    return BadReference(
        f"can't read the reference {excerpt!r}: write {{{{step}}}} or {{{{step.field[0]}}}}, "
        "or \\{{ for literal braces"
    )


def _written(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def references(value: Any) -> list[Reference]:
    """Every reference in the strings of a JSON value. Object keys are not templates."""
    found: list[Reference] = []
    if isinstance(value, str):
        if "{{" in value:
            found += (part for part in parse(value) if isinstance(part, Reference))
    elif isinstance(value, _CONTAINERS):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, _CONTAINERS) or (isinstance(item, str) and "{{" in item):
                found += references(item)
    return found


def whole_reference(value: Any) -> Reference | None:
    """The reference, if the value is a string that holds exactly one and nothing else."""
    if isinstance(value, str) and value.startswith("{{"):
        parts = parse(value)
        if len(parts) == 1 and isinstance(parts[0], Reference):
            return parts[0]
    return None


def literal(value: Any) -> Any:
    """The template that fills to exactly this value."""
    return map_strings(value, lambda text: text.replace("{{", "\\{{"))


def rename(value: Any, names: Mapping[str, str]) -> Any:
    """The template with its references pointed at other steps."""

    def renamed(text: str) -> str:
        if "{{" not in text:
            return text
        return "".join(
            str(Reference(names.get(part.name, part.name), part.path))
            if isinstance(part, Reference)
            else literal(part)
            for part in parse(text)
        )

    return map_strings(value, renamed)


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def as_text(value: Any) -> str:
    """A value as it reads inside a longer string."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill(value: Any, lookup: Lookup, join: Joiner | None = None) -> Any:
    """The value with its references replaced. A string that is exactly one keeps the output's type.

    `join` builds the strings instead, for arguments in which an inserted value has to be quoted.
    """
    return _Filling(lookup).filled(value, join)


def fill_arguments(args: Mapping[str, Any], lookup: Lookup, joiners: Mapping[str, Joiner]) -> dict[str, Any]:
    filling = _Filling(lookup)
    return {name: filling.filled(value, joiners.get(name)) for name, value in args.items()}


class _Filling:
    """A short template that names one output many times must not grow without bound."""

    __slots__ = ("_lookup", "_names", "_repeated")

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._names: set[str] = set()
        self._repeated = 0

    def filled(self, value: Any, join: Joiner | None) -> Any:
        if isinstance(value, str):
            return self._text(value, join) if "{{" in value else value
        if isinstance(value, dict):
            return {key: self.filled(item, join) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item, join) for item in value]
        return value

    def _text(self, text: str, join: Joiner | None) -> Any:
        parts = [part if isinstance(part, str) else self._inserted(part) for part in parse(text)]
        if join is not None:
            return join(parts)
        if len(parts) == 1 and isinstance(parts[0], Inserted):
            return parts[0].value
        return "".join(part if isinstance(part, str) else as_text(part.value) for part in parts)

    def _inserted(self, reference: Reference) -> Inserted:
        value = follow(reference, self._lookup)
        if reference.name in self._names:
            self._repeated += len(as_text(value))
            if self._repeated > MAX_OUTPUT_BYTES:
                limit = MAX_OUTPUT_BYTES >> 20
                raise BadReference(f"repeating {reference} inserts more than the limit of {limit} MiB")
        self._names.add(reference.name)
        return Inserted(value)


def follow(reference: Reference, lookup: Lookup) -> Any:
    value = lookup(reference.name)
    if value is ABSENT:
        return None
    for depth, key in enumerate(reference.path):
        if isinstance(value, str):
            value = data_in(value)
        if isinstance(value, dict) and str(key) in value:
            value = value[str(key)]
        elif isinstance(value, list) and (index := _index(key, len(value))) is not None:
            value = value[index]
        else:
            owner = Reference(reference.name, reference.path[:depth])
            raise BadReference(f"{reference} does not exist: {owner} {_contents(value)}")
    return value


@lru_cache(maxsize=2)  # every item of a fan-out may read a field of the same text
def data_in(text: str) -> Any:
    """The object or list that a text spells out, as a sub-agent's output or a file may. Else the text."""
    if start := _JSON_START.match(text):
        with suppress(SyntaxFault):
            return parse_json(text[start.end() :].rstrip().removesuffix("```"))
    return text


def _index(key: str | int, length: int) -> int | None:
    if isinstance(key, str):
        if not (key.isdecimal() and len(key) < 10):
            return None
        key = int(key)
    return key if -length <= key < length else None


def _contents(value: Any) -> str:
    if isinstance(value, dict):
        return f"has the fields {some_of(value, 30)}" if value else "is an empty object"
    if isinstance(value, list):
        return f"is a list of {len(value)} items"
    return f"has no fields; it is {json.dumps(value, ensure_ascii=False)[:80]}"
