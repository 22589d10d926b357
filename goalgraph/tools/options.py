"""The options of a tool: as they are written, and as the call path reads them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, get_args

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.fields import seconds
from goalgraph.plan.mcp_settings import Permission
from goalgraph.plan.references import Joiner
from goalgraph.plan.tool_settings import read_rate
from goalgraph.tools.throttle import Pace, Slots

AllowedValues = Iterable[Any] | Callable[[Any], bool]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


class Options(TypedDict, total=False):
    name: str
    description: str
    namespace: str
    tags: Iterable[str]
    version: str | int
    deprecated: str | bool
    timeout: float | str | None
    idempotent: bool
    isolate: bool
    queue: str | None
    permission: Permission
    roles: Iterable[str] | None
    allow_args: Mapping[str, AllowedValues]
    rate_limit: float | str | None
    concurrency: int | None
    cache: float | str | bool | None
    cache_scope: Literal["run", "engine"]
    fallback: str | Callable[..., Any] | None
    joiners: Mapping[str, Joiner]


class CheckedOptions:
    """A tool's options, as the call path reads them."""

    name: str
    _description: str | None = None
    tags: frozenset[str] = frozenset()
    version: str = ""
    deprecated: str = ""  # what to tell its callers
    timeout: float | None = None  # None: the goal's `tool_timeout`; infinity: no limit
    idempotent: bool = False
    isolate: bool = False
    queue: str | None = None
    permission: Permission = "safe"
    roles: frozenset[str] | None = None
    allow_lists: tuple[tuple[str, AllowedValues], ...] = ()
    paces: tuple[Pace, ...] = ()
    slots: tuple[Slots, ...] = ()
    cache: float = 0.0  # seconds for which a result is kept
    cache_scope: Literal["run", "engine"] = "run"
    fallback: str | Callable[..., Any] | None = None
    joiners: Mapping[str, Joiner] = {}

    def _configure(self, options: Options) -> None:
        faults = []
        for key, value in options.items():
            try:
                self._set(key, value)
            except (ValueError, TypeError) as error:
                faults.append(f"{key}: {error}")
        if options.get("namespace"):
            self.name = f"{options['namespace']}.{self.name}"
        if not re.fullmatch(r"[^@*<>\x00-\x1f]{1,200}", self.name):
            faults.append("it needs a `name` of 1 to 200 characters, without @, *, < or >")
        if self.cache and not self.idempotent:
            faults.append("cache: only an idempotent tool can be cached; add idempotent=True if it is one")
        if faults:
            raise InputError(f"the tool {self.name!r} is not valid", faults)

    def _set(self, key: str, value: Any) -> None:
        match key:
            case "name" | "version":
                setattr(self, key, str(value))
            case "description":
                self._description = str(value)
            case "idempotent" | "isolate":
                setattr(self, key, _one_of(value, (True, False)))
            case "queue" | "joiners":
                setattr(self, key, value)
            case "tags":
                self.tags |= _names(value)
            case "roles":
                self.roles = None if value is None else _names(value)
            case "deprecated":
                self.deprecated = "it will be removed" if value is True else value or ""
            case "timeout":
                self.timeout = None if value is None else _duration(value)
            case "permission":
                self.permission = _one_of(value, PERMISSIONS)
            case "cache":
                self.cache = math.inf if value is True else _duration(value) if value else 0.0
            case "cache_scope":
                self.cache_scope = _one_of(value, ("run", "engine"))
            case "allow_args":
                self.allow_lists += tuple((name, _allowed(values)) for name, values in dict(value).items())
            case "rate_limit":
                self.paces += () if value is None else (Pace(*read_rate(value)),)
            case "concurrency":
                self.slots += () if value is None else (Slots(_count(value)),)
            case "fallback":
                if not (value is None or isinstance(value, str) or callable(value)):
                    raise ValueError(f"expected a tool or its name, not {value!r}")
                self.fallback = value
            case _ if key not in Options.__annotations__:
                raise ValueError(f"unknown option{did_you_mean(key, Options.__annotations__)}")


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"expected {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def _names(value: Iterable[str]) -> frozenset[str]:
    return frozenset([value] if isinstance(value, str) else value)


def _allowed(values: AllowedValues) -> AllowedValues:
    if callable(values):
        return values
    return [values] if isinstance(values, str) else list(values)


def _duration(value: Any) -> float:
    amount = seconds(value)
    if not (isinstance(amount, int | float) and amount > 0):
        raise ValueError(f"expected seconds above 0, or a duration such as '30s', not {value!r}")
    return float(amount)


def _count(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"expected a whole number above 0, not {value!r}")
    return value
