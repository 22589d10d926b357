"""The shapes of tools' results, learnt from a run's calls: field names and types, and never a value.

An object is either a record, whose keys are field names, or a map, whose keys are data. Only a record's keys
are kept. Merging a shape into itself changes nothing, so learning from a run twice does no harm.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.hashing import digest
from goalgraph.record.types import RunRecord

SHAPES_TOPIC = "shapes"

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_MOST_SAMPLES = 24
_MOST_DEPTH = 5
_MOST_FIELDS = 60
_MOST_ALIKE_FIELDS = 12  # outside a list, more keys than this with one type of value are a map's
_MOST_VARIANTS = 3
_LONGEST_TEXT = 700
_FIELD_NAME = re.compile(r"[$@_#]*[^\W\d][\w /()%#-]{0,39}")
# Ids and codes, such as A-17, sku1042 or a hash. Field names such as line2, sha256 and ipv4_address pass.
_CODE = re.compile(r"(?<!sha)(?<!\d)\d{3}|[- ]\d|\d[^\W\d_]+\d|^[A-Z]+\d\d")
_WORD = re.compile(r"\w+")
_FAILURE_KEYS = frozenset(("error", "errors", "message", "detail", "status", "result"))


class Record(Struct, omit_defaults=True):
    fields: dict[str, Shape]
    optional: list[str] = []


class Shape(Struct, omit_defaults=True):
    """All the forms that the values at one place have had."""

    scalars: list[str] = []
    items: Shape | None = None  # of lists
    records: list[Record] = []
    values: Shape | None = None  # of maps
    empty: list[str] = []  # "[]" and "{}"


def fingerprint(digests: Mapping[str, str]) -> str:
    """Stands for one version of a tool. A shape that was learnt from another version does not apply."""
    return digest(json.dumps(digests, sort_keys=True))


def learnt_shapes(record: RunRecord) -> dict[str, tuple[str, Shape]]:
    """Each tool's fingerprint and the shape of its results, in the calls since the run was last launched."""
    launch = next((e for e in reversed(record.events) if isinstance(e, ev.RunStarted | ev.RunResumed)), None)
    if launch is None:
        return {}
    # Calls are sampled by their kind of result, so that one empty result among thousands is seen.
    kinds: dict[tuple[str, type, bool], list[tuple[Any, Any]]] = defaultdict(list)
    for call in record.tool_calls():
        called, result = call.called, call.returned
        if result is None or result.outcome != "ok" or result.fallback or result.unknown:
            continue
        if result.untrusted:  # a stranger may have chosen its field names
            continue
        if called.at >= launch.at and called.tool in launch.tools:
            kinds[called.tool, type(result.value), not result.value].append((called.args, result.value))
    shapes: dict[str, Shape] = defaultdict(Shape)
    for (tool, kind, _), calls in kinds.items():
        for args, value in _sample(calls) if kind in (list, dict) else calls[:1]:
            shapes[tool] = merged(shapes[tool], shape_of(value, args))
    return {tool: (fingerprint(launch.tools[tool]), shape) for tool, shape in shapes.items()}


def noted_shapes(record: RunRecord) -> dict[str, str]:
    """The shapes that the store had learnt when the run began, as text by tool."""
    return next((note.data for note in record.notes if note.topic == SHAPES_TOPIC), {})


def shape_of(value: Any, args: Mapping[str, Any] | None = None) -> Shape:
    """The shape of one result. Keys that echo the call's `args` are data."""
    given = [arg if isinstance(arg, list) else [arg] for arg in (args or {}).values()]
    texts = [text.casefold() for each in given for text in each[:1000] if isinstance(text, str)]
    return _shape(value, {*texts, *(word for text in texts for word in _WORD.findall(text[:5000]))}, 0, False)


def _shape(value: Any, echoes: set[str], depth: int, in_list: bool) -> Shape:
    if not isinstance(value, list | dict):
        return Shape([_SCALARS.get(type(value), "any")])
    if not value:
        return Shape(empty=["[]" if isinstance(value, list) else "{}"])
    if depth >= _MOST_DEPTH:
        return Shape(["array" if isinstance(value, list) else "object"])
    if isinstance(value, list):
        return Shape(items=_union(_shape(item, echoes, depth + 1, True) for item in _sample(value)))
    keys = list(value) if len(value) <= _MOST_FIELDS else _sample(list(value))
    fields = {key: _shape(value[key], echoes, depth + 1, False) for key in keys}
    if len(value) > _MOST_FIELDS or all(key.casefold() in echoes for key in keys) or _is_map(fields, in_list):
        return Shape(values=_union(fields.values()))
    named = {key: shape for key, shape in fields.items() if _is_field_name(key)}
    if len(named) < len(fields):  # such as a table with a column for each year
        named[""] = _union(shape for key, shape in fields.items() if key not in named)
    return Shape(records=[Record(named)])


def _sample(items: Sequence[Any]) -> Sequence[Any]:
    """A bounded number of the items, evenly spread."""
    return items[:: -(-len(items) // _MOST_SAMPLES)]


def _is_field_name(key: str) -> bool:
    return bool(_FIELD_NAME.fullmatch(key)) and not _CODE.search(key)


def _is_map(fields: Mapping[str, Shape], in_list: bool) -> bool:
    """Whether one object's keys look like data. In a list, it is more likely to be a table's row."""
    odd = sum(not _is_field_name(key) for key in fields)
    kind = _common_kind(fields.values())
    if odd == len(fields) or (odd and kind):
        return True
    if not kind or in_list:
        return False
    if len(fields) > _MOST_ALIKE_FIELDS or any(" " in key or key[0].isupper() for key in fields):
        return True  # proper names, such as of people or cities
    first, *others = (shape.records[0].fields.keys() if shape.records else None for shape in fields.values())
    return bool(first and others) and all(keys == first for keys in others)


def _common_kind(shapes: Iterable[Shape]) -> str | None:
    """The one kind of value, apart from null, that all these shapes have."""
    kinds: set[str] = set()
    for shape in shapes:
        kinds.update("number" if name == "integer" else name for name in shape.scalars if name != "null")
        if shape.items or "[]" in shape.empty:
            kinds.add("array")
        if shape.records or shape.values or "{}" in shape.empty:
            kinds.add("object")
    return kinds.pop() if len(kinds) == 1 else None


def _union(shapes: Iterable[Shape]) -> Shape:
    return reduce(merged, shapes, Shape())


def merged(one: Shape, other: Shape) -> Shape:
    """The shape that covers both. Records whose keys turn out to vary become a map."""
    if one == other:
        return one
    scalars = {*one.scalars, *other.scalars}
    if "number" in scalars:
        scalars.discard("integer")
    records, values = _merged_records([*one.records, *other.records], _either(one.values, other.values))
    ordered = sorted(scalars, key=lambda name: (name == "null", name))
    return Shape(
        ordered, _either(one.items, other.items), records, values, sorted({*one.empty, *other.empty})
    )


def _either(one: Shape | None, other: Shape | None) -> Shape | None:
    return merged(one, other) if one and other else one or other


def _merged_records(records: list[Record], values: Shape | None) -> tuple[list[Record], Shape | None]:
    maps = [each for pair in combinations(records, 2) if _keys_vary(*pair) for each in pair]
    if values and (kind := _common_kind([values])):
        maps += [r for r in records if not _tells_failure(r) and _common_kind(r.fields.values()) == kind]
    variants: list[Record] = []
    for record in (record for record in records if record not in maps):
        for index, known in enumerate(variants):
            shared = len(known.fields.keys() & record.fields.keys())
            if shared * 2 >= min(len(known.fields), len(record.fields)):
                variants[index] = _joined(known, record)
                break
        else:
            variants.append(record)
    if len(variants) > _MOST_VARIANTS or any(len(each.fields) > _MOST_FIELDS for each in variants):
        maps, variants = maps + variants, []
    for record in maps:
        values = _either(values, _union(record.fields.values()))
    return variants, values


def _tells_failure(record: Record) -> bool:
    return _FAILURE_KEYS.issuperset(record.fields)


def _keys_vary(one: Record, other: Record) -> bool:
    """Whether they hold one kind of value, under mostly different keys."""
    first, second = one.fields.keys(), other.fields.keys()
    kind = _common_kind([*one.fields.values(), *other.fields.values()])
    if not kind or first <= second or second <= first or _tells_failure(one) or _tells_failure(other):
        return False
    # Records that hold only text are common, and so are their optional fields.
    return len(first & second) * 2 <= (0 if kind == "string" else len(first | second))


def _joined(one: Record, other: Record) -> Record:
    fields = {
        name: merged(one.fields.get(name, shape), shape)
        for name, shape in (one.fields | other.fields).items()
    }
    optional = {*one.optional, *other.optional, *(one.fields.keys() ^ other.fields.keys())}
    return Record(fields, sorted(optional))


def shape_text(shape: Shape) -> str:
    """The shape in short form, such as `[{id: string, due?: string}] | string`. A long one loses depth."""
    texts = (_text(shape, depth, top=True) for depth in range(_MOST_DEPTH, 1, -1))
    return next((text for text in texts if len(text) <= _LONGEST_TEXT), None) or _text(shape, 2, top=True)


def _text(shape: Shape, depth: int, top: bool = False) -> str:
    forms = [f"[{_text(shape.items, depth - 1)}]" if depth > 0 else "array"] if shape.items else []
    forms += [_record_text(record, depth - 1) if depth > 0 else "object" for record in shape.records]
    if shape.values:
        forms.append(f"{{string: {_text(shape.values, depth - 1)}}}" if depth > 0 else "object")
    # Inside a result it goes without saying that a list may be empty.
    implied = {"[]": shape.items, "{}": shape.values}
    forms += [empty for empty in shape.empty if top or not implied[empty]]
    return " | ".join(dict.fromkeys([*forms, *shape.scalars]))


def _record_text(record: Record, depth: int) -> str:
    def label(name: str) -> str:
        if not name:
            return "…"
        written = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
        return written + "?" * (name in record.optional)

    fields = (f"{label(name)}: {_text(shape, depth)}" for name, shape in record.fields.items())
    return f"{{{', '.join(fields)}}}"
