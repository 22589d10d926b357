"""Events as UTF-8 JSON, for stores and streams."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Any

import msgspec

from goalgraph import events
from goalgraph.events import Event

_encode = msgspec.json.Encoder().encode


@cache
def _any_event() -> Any:
    classes = (getattr(events, name) for name in events.__all__)
    return reduce(or_, (c for c in classes if issubclass(c, Event) and not c.__subclasses__()))


@cache
def _decoder() -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(_any_event())


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which only an escape can carry
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


encode_event: Callable[[Event], bytes] = encode


def decode_event(data: bytes | str) -> Event:
    """Raises ValueError if the data is not an event."""
    try:
        return _decoder().decode(data)
    except msgspec.DecodeError:
        return event_from(json.loads(data))


def event_from(data: Any) -> Event:
    """The event for parsed JSON, whose values it shares. Raises ValueError if the data is not an event."""
    try:
        event: Event = msgspec.convert(data, _any_event())
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    return event
