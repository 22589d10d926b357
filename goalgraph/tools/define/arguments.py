"""The interface for validating a call's arguments, and error messages that tell a model what to send."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from goalgraph.errors import GoalgraphError, did_you_mean
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.values import json_form
from goalgraph.wording import capped, clipped

Location = tuple[str | int, ...]
_MAX_FAULTS = 10
_PROSE = ("description", "title", "examples")


class Fault(NamedTuple):
    """One thing that is wrong with a call's arguments."""

    place: Location
    text: str
    of_keys: bool = False  # a key is missing or unknown, so no value can fix it
    of_one_branch: bool = False  # it concerns one branch of a union, and another branch may fit

    @classmethod
    def missing(cls, place: Location) -> Fault:
        return cls(place[:-1], f"the argument {_path_text(place)!r} is missing", of_keys=True)

    @classmethod
    def unknown(cls, place: Location, known: list[str]) -> Fault:
        hint = did_you_mean(str(place[-1]), known)
        return cls(place[:-1], f"unknown argument {_path_text(place)[:80]!r}{hint}", of_keys=True)

    @classmethod
    def wrong(cls, place: Location, wanted: str, given: Any) -> Fault:
        return cls(place, f"{_path_text(place) or 'the arguments'}: {wanted} (got {excerpt(given)})")


class InvalidArguments(GoalgraphError):
    def __init__(self, faults: list[Fault]) -> None:
        super().__init__("; ".join(_texts(faults)))
        self.faults = faults


class Arguments(ABC):
    """What a tool takes, and how its function is called with it."""

    description = ""
    takes_context = True

    @property
    @abstractmethod
    def returns(self) -> dict[str, Any]:
        """The JSON Schema of the result; empty if it is not known."""

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        """Validate `args` and return the function's values, as a copy. Raises InvalidArguments."""

    @abstractmethod
    def invoke(self, function: Callable[..., Any], values: dict[str, Any], context: Context) -> Any:
        """Call the function with the values from `bind`."""

    @cached_property
    def defaults(self) -> dict[str, Any]:
        properties = self.schema["properties"].items()
        return {name: p["default"] for name, p in properties if isinstance(p, dict) and "default" in p}

    def normalize(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as JSON data, coerced and with defaults filled in. Raises InvalidArguments."""
        try:
            data: dict[str, Any] = json_form({**self.defaults, **self.bind(args)})
        except Exception as error:  # too large, or an iterator that is validated only as it is read
            raise InvalidArguments([Fault((), str(error))]) from None
        return data

    @property
    def shape(self) -> Any:
        """The schema without descriptions, titles and examples."""
        return _without_prose(self.schema)

    def static_faults(self, args: dict[str, Any]) -> list[str]:
        try:
            self.bind(args)
        except InvalidArguments as error:
            return _texts([fault for fault in error.faults if _is_certain(fault, args)])
        return []


def _is_certain(fault: Fault, args: dict[str, Any]) -> bool:
    """Whether the fault remains whatever the `{{references}}` in the arguments resolve to."""
    if fault.of_one_branch:
        return not _holds_reference(args.get(str(fault.place[0])))
    value: Any = args
    for key in fault.place:
        try:
            value = value[key]
        except (LookupError, TypeError):  # coercion has changed the shape from here on
            return not _holds_reference(value)
    return fault.of_keys or not _holds_reference(value)


def _holds_reference(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_reference, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "{{" in value


def _texts(faults: list[Fault]) -> list[str]:
    return capped(dict.fromkeys(fault.text for fault in faults), _MAX_FAULTS)


def _path_text(place: Location) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).removeprefix(".")


def excerpt(value: Any, most: int = 80) -> str:
    return clipped(json.dumps(value, ensure_ascii=False, default=str), most)


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {
            key: _without_prose(value)
            for key, value in schema.items()
            if key not in _PROSE or isinstance(value, dict)  # an argument may have such a name
        }
    return [_without_prose(item) for item in schema] if isinstance(schema, list) else schema
