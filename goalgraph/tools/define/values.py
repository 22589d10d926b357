"""Converts a tool's return value to JSON data, so that steps see the same value before and after a resume."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from io import IOBase
from os import PathLike, fsdecode
from typing import Any

import msgspec
from pydantic import BaseModel

from goalgraph.errors import GoalgraphError
from goalgraph.plan.bounds import MAX_NESTING, MAX_OUTPUT_BYTES
from goalgraph.plan.images import image_uri
from goalgraph.tools.define.pandas_data import pandas_data
from goalgraph.wording import clipped

_LONGEST_INT = 10**4000  # Python's JSON readers refuse much longer numbers
_MEMO_MIN_SIZE = 500
_DATA_URI = re.compile(r"data:[\w.+/-]*;base64,")


class BadValue(GoalgraphError):
    """A value that has no JSON form within the limits."""


def json_form(value: Any) -> Any:
    """Plain JSON data that shares nothing mutable with the value. Raises BadValue."""
    kind = type(value)
    if value is None or kind is bool or (kind is int and -_LONGEST_INT < value < _LONGEST_INT):
        return value
    if kind is str and len(value) < 1_000_000 and value.isascii():
        return value
    conversion = _Conversion()
    result = conversion.convert(value, 0)
    # The running count is a lower bound; a character takes at most six bytes, and a float 24.
    if conversion.size * 8 > MAX_OUTPUT_BYTES and len(msgspec.json.encode(result)) > MAX_OUTPUT_BYTES + 2:
        raise too_large()
    return result


def copied(data: Any) -> Any:
    """A deep copy of JSON data."""
    if type(data) is dict:
        return {key: copied(item) for key, item in data.items()}
    if type(data) is list:
        return [copied(item) if type(item) in (dict, list) else item for item in data]
    return data


def clean_text(text: str) -> str:
    """Replace lone surrogates with U+FFFD, since no file, terminal or provider accepts them."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def excerpt(value: Any, most: int = 80) -> str:
    """A value as JSON text, cut short for a message."""
    return clipped(json.dumps(value, ensure_ascii=False, default=str), most)


def bytes_from_json(value: Any) -> Any:
    """The bytes behind a data URI, so that one tool's binary output can be another's argument."""
    if isinstance(value, str) and (prefix := _DATA_URI.match(value)):
        return base64.b64decode(value[prefix.end() :], validate=True)
    return value


def too_large() -> BadValue:
    return BadValue(
        f"the output is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB; "
        "return less, or write a file and return its path"
    )


class _Conversion:
    """Converts one value to JSON data, and counts its size on the way."""

    def __init__(self) -> None:
        self.size = 0
        # An object that occurs twice is converted once, so a small value that expands hugely fails fast.
        self._done: dict[int, tuple[Any, Any, int]] = {}

    def convert(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.size += len(value) + 1
            value = value if value.isascii() else clean_text(value)
        elif kind is int:
            self.size += value.bit_length() // 4 + 2
            value = value if -_LONGEST_INT < value < _LONGEST_INT else self._digits(value)
        elif kind is float:
            self.size += 4
            value = value if math.isfinite(value) else json.dumps(value)
        elif value is None or kind is bool:
            self.size += 4
        elif known := self._done.get(id(value)):
            self.size += known[2]
            value = known[1]
        else:
            before = self.size
            result = self._composite(value, depth + 1)
            if self.size - before > _MEMO_MIN_SIZE:
                self._done[id(value)] = (value, result, self.size - before)
            value = result
        if self.size > MAX_OUTPUT_BYTES + 1:
            raise too_large()
        return value

    def _digits(self, number: int) -> str:
        if number.bit_length() > 1_000_000:  # writing it out takes quadratic time
            raise BadValue("the output holds a number of over 300,000 digits")
        return str(Decimal(number))

    def _composite(self, value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise BadValue(f"the output is nested over the limit of {MAX_NESTING} deep, or contains itself")
        convert = self.convert
        if type(value) in (list, tuple):
            self.size += 2
            return [convert(item, depth) for item in value]
        if type(value) is dict:
            self.size += 2
            return self._object(value, depth)
        if isinstance(value, set | frozenset):
            return sorted((convert(item, depth) for item in value), key=_order)
        plain = _plainer(value)
        if plain is value:  # it is iterable, and perhaps endless
            return [convert(item, depth) for item in value]
        return convert(plain, depth - 1 if type(plain) in (dict, list) else depth)

    def _object(self, value: dict[Any, Any], depth: int) -> dict[str, Any]:
        result = {}
        for key, item in value.items():
            if type(key) is str and key.isascii():
                name = key
                self.size += len(key) + 3
            else:
                name = self.convert(key, depth)
                name = name if type(name) is str else json.dumps(name, ensure_ascii=False)
            if name in result:
                raise BadValue(f"two keys of an object in the output would both be written {name[:60]!r}")
            result[name] = self.convert(item, depth)
        return result


def _order(item: Any) -> tuple[int, Any]:
    if isinstance(item, int | float):
        return 0, item
    return (1, item) if isinstance(item, str) else (2, json.dumps(item))


def _plainer(value: Any) -> Any:
    """Convert the outermost layer of a value to a more JSON-like type."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_of_bytes(bytes(value))
    if isinstance(value, datetime.date | datetime.time):
        return None if type(value).__name__ == "NaTType" else value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, PathLike):
        return fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range) and value[MAX_OUTPUT_BYTES // 2 :]:
        raise too_large()
    if isinstance(value, type):
        return value.__qualname__
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, warnings=False)
    return _plainer_object(value)


def _plainer_object(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if names := getattr(type(value), "_fields", None) or getattr(type(value), "__struct_fields__", None):
        return {name: getattr(value, name) for name in names}
    library = type(value).__module__.partition(".")[0]
    if library == "numpy" and hasattr(value, "tolist"):
        if value.size > MAX_OUTPUT_BYTES // 2:
            raise too_large()
        return (value.astype(str) if value.dtype.kind in "MmcG" else value).tolist()
    if library == "pandas" and type(value).__name__ == "NAType":
        return None
    if library == "pandas" and hasattr(value, "reset_index"):
        return pandas_data(value)
    if library == "polars" and hasattr(value, "to_dicts"):
        return value.to_dicts()
    if uri := image_uri(value):
        return uri
    if isinstance(value, IOBase):
        return value.read()
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):
        return dict(value)
    if isinstance(value, Iterable):
        return value
    has_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return public if public and not has_text else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _text_of_bytes(data: bytes) -> str:
    if len(data) > MAX_OUTPUT_BYTES:
        raise too_large()
    if uri := image_uri(data):
        return uri
    media_type = "application/pdf" if data.startswith(b"%PDF-") else None
    if media_type is None and b"\0" not in data:
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return f"data:{media_type or 'application/octet-stream'};base64,{base64.b64encode(data).decode()}"
