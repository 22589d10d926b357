"""The goal's `untrusted` key, and the schemas that make an output trusted again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator

Path = Sequence[str | int]
Field = tuple[str, ...]  # a place in the context; empty for all of it

MEMORY_SOURCES = ("search_documents", "recall")  # like a built-in, a goal may name one that it lacks
_DEEPEST_SCHEMA = 20


def _read_sources(value: Any) -> Any:
    entries = [value] if isinstance(value, str) else value
    if isinstance(value, bool):
        return value
    if not isinstance(entries, list) or not all(e is True or (isinstance(e, str) and e) for e in entries):
        raise ValueError(
            f'expected true, or a list such as ["read_mail", "context.ticket"], not {value!r:.60}'
        )
    return entries


Sources = Annotated[bool | list[str | bool], PlainValidator(_read_sources, bool | str | list[str | bool])]


def entries_of(sources: Sources | None) -> list[str | bool]:
    return list(sources) if isinstance(sources, list) else [True] if sources else []


def combined(*several: Sources | None) -> Sources:
    """All of these sources together. Wherever two goals meet, sources are added and never removed."""
    entries = list(dict.fromkeys(entry for sources in several for entry in entries_of(sources)))
    return True if entries == [True] else entries or False


def _is_field(entry: str) -> bool:
    return entry == "context" or entry.startswith("context.")


def tool_entries(sources: Sources | None) -> list[str]:
    return [entry for entry in entries_of(sources) if isinstance(entry, str) and not _is_field(entry)]


def context_fields(sources: Sources | None, context: Any) -> dict[str, Field]:
    """The untrusted places of this context, by the entry that names each."""
    named = (entry for entry in entries_of(sources) if isinstance(entry, str) and _is_field(entry))
    return {entry: place for entry in named if (place := _place(entry.split(".")[1:], context)) is not None}


def _place(keys: list[str], value: Any) -> Field | None:
    """Where the keys lead. A text or a list on the way is untrusted as a whole."""
    if not keys or isinstance(value, str | list):
        return ()
    for length in range(len(keys), 0, -1) if isinstance(value, dict) else ():  # a name may hold dots
        if (name := ".".join(keys[:length])) in value:
            return None if (rest := _place(keys[length:], value[name])) is None else (name, *rest)
    return None


def absent_fields(sources: Sources | None, context: Any) -> list[str]:
    named = [entry for entry in entries_of(sources) if isinstance(entry, str) and _is_field(entry)]
    return [entry for entry in named if entry not in context_fields(sources, context)]


def overlaps(field: Field, path: Path) -> bool:
    """Whether a read of this path gets any of the field."""
    return all(key == str(other) for key, other in zip(field, path, strict=False))


def masked(context: Any, fields: Iterable[Field], stand_in: Callable[[Field, Any], Any]) -> Any:
    """A copy of the context in which each of the fields is replaced by `stand_in(field, value)`."""
    places = set(fields)

    def copy(place: Field, value: Any) -> Any:
        if place in places:
            return stand_in(place, value)
        if isinstance(value, dict) and any(field[: len(place)] == place for field in places):
            return {key: copy((*place, key), item) for key, item in value.items()}
        return value

    return copy((), context)


class Choices(NamedTuple):
    """An enforced schema, which tells the parts of a value that can only be a boolean or a fixed choice."""

    schema: Any
    root: Any  # where `$ref` starts

    @classmethod
    def of(cls, spec: dict[str, Any]) -> Choices | None:
        """The schema of a step's output. That of a fan-out holds for each item."""
        if (schema := spec.get("output_schema")) is None:
            return None
        return cls({"type": "array", "items": schema} if "for_each" in spec else schema, schema)

    def at(self, path: Path) -> Choices:
        schema = self.schema
        for key in path:
            # Without a `type` the value could be a text, whose JSON a reference would read unchecked.
            schema = self._resolved(schema)
            if schema.get("type") == "object":
                schema = schema.get("properties", {}).get(str(key))
            elif schema.get("type") == "array" and "prefixItems" not in schema:
                schema = schema.get("items")
            else:
                schema = None
        return Choices(schema, self.root)

    def is_fixed(self, depth: int = 0) -> bool:
        """Whether the value is a boolean, a fixed choice, or an object that can hold nothing else."""
        schema = self._resolved(self.schema)
        kinds = schema.get("type", [])
        kinds = {kinds} if isinstance(kinds, str) else set(kinds)
        if "enum" in schema or "const" in schema or (kinds and kinds <= {"boolean", "null"}):
            return True
        if kinds == {"object"} and schema.get("additionalProperties") is False:
            parts = None if "patternProperties" in schema else schema.get("properties", {}).values()
        else:
            parts = schema.get("anyOf") or schema.get("oneOf")
        if parts is None or depth > _DEEPEST_SCHEMA:
            return False
        return all(Choices(part, self.root).is_fixed(depth + 1) for part in parts)

    def _resolved(self, schema: Any) -> dict[str, Any]:
        for _ in range(_DEEPEST_SCHEMA):
            if not isinstance(schema, dict) or "$id" in schema:
                break
            if "$ref" not in schema:
                return schema
            start, *keys = str(schema["$ref"]).split("/")
            schema = self.root if start == "#" else None
            for key in keys:
                schema = schema.get(key) if isinstance(schema, dict) else None
        return {}
