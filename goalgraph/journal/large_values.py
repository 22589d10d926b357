"""Takes the large values out of encoded events, so that each is stored, and read into memory, only once.

In a packed line, a NUL byte and a digest stand where the value's JSON was. JSON never holds that byte, so no
data can pass for a reference. A large list or object is packed in the same way before it is stored.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from typing import Any

import msgspec

from goalgraph import events as ev
from goalgraph.record.codec import decode_event, event_from

LARGE = 4096  # bytes
_DEEPEST = 6  # each level costs one more pass over the line
_MARK, _DIGEST_LENGTH = b"\0", 32
_parse_shallow = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode


def pack(line: bytes, values: dict[str, bytes]) -> bytes:
    """The line with references in place of its large values, which are added to `values` by digest."""
    if len(line) < LARGE:
        return line
    try:
        return _with_references(line, values, _DEEPEST)
    except (ValueError, msgspec.DecodeError, RecursionError):  # such as a lone surrogate in a key
        return line


def _with_references(data: bytes, values: dict[str, bytes], depth: int) -> bytes:
    if not depth or data[:1] not in b"{[":
        return data
    parsed: Any = _parse_shallow(data)
    for key, raw in parsed.items() if isinstance(parsed, dict) else enumerate(parsed):
        if len(raw) >= LARGE:
            part = _with_references(bytes(raw), values, depth - 1)
            if len(part) >= LARGE:
                digest = _digest(part)
                values[digest], part = part, _MARK + digest.encode()
            parsed[key] = msgspec.Raw(part)
    return msgspec.json.encode(parsed)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


class Unpacker:
    """Reads packed lines. `load` gives a stored value by its digest. Damage raises ValueError."""

    def __init__(self, load: Callable[[str], bytes | None]) -> None:
        self._load = load
        self._stored: dict[str, bytes] = {}
        self._decoded: dict[str, Any] = {}
        self._prefix = os.urandom(8).hex()  # of the strings that stand for references while a line is parsed

    def preload(self, line: bytes) -> None:
        """Load all that the line refers to, after which `load` is not needed for it."""
        for part in line.split(_MARK)[1:]:
            self._value(part[:_DIGEST_LENGTH].decode())

    def line(self, line: bytes) -> bytes:
        """The line as it was before packing."""
        return _replaced(line, lambda digest: self.line(self._value(digest)))

    def event(self, line: bytes) -> ev.Event:
        """The line's event. Events that hold the same large value share one object."""
        return event_from(self._decode(line)) if _MARK in line else decode_event(line)

    def _value(self, digest: str) -> bytes:
        if digest not in self._stored:
            data = self._load(digest)
            if data is None or _digest(data) != digest:
                raise ValueError(f"its large value {digest} is missing, or not as it was written")
            self._stored[digest] = data
            self.preload(data)
        return self._stored[digest]

    def _decode(self, data: bytes) -> Any:
        text = _replaced(data, lambda digest: f'"{self._prefix}{digest}"'.encode())
        try:
            parsed = msgspec.json.decode(text)
        except msgspec.DecodeError:  # a lone surrogate
            parsed = json.loads(text)
        return parsed if text is data else self._resolved(parsed, _DEEPEST)

    def _resolved(self, value: Any, depth: int) -> Any:
        if isinstance(value, str) and value.startswith(self._prefix):
            digest = value.removeprefix(self._prefix)
            if digest not in self._decoded:
                self._decoded[digest] = self._decode(self._value(digest))
            return self._decoded[digest]
        if depth and isinstance(value, dict):
            return {key: self._resolved(item, depth - 1) for key, item in value.items()}
        if depth and isinstance(value, list):
            return [self._resolved(item, depth - 1) for item in value]
        return value


def _replaced(data: bytes, replacement: Callable[[str], bytes]) -> bytes:
    if _MARK not in data:
        return data
    first, *parts = data.split(_MARK)
    return first + b"".join(
        replacement(part[:_DIGEST_LENGTH].decode()) + part[_DIGEST_LENGTH:] for part in parts
    )
