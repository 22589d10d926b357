"""`Tool` and its options, the `@tool` decorator, and the exceptions that a tool raises to report failure."""

from __future__ import annotations

import copy
import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial, update_wrapper
from types import MappingProxyType, MethodType
from typing import Any, Generic, Literal, Self, TypedDict, Unpack, get_args, overload
from urllib.parse import unquote

from typing_extensions import ParamSpec, TypeVar

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.hashing import digest
from goalgraph.plan.fields import seconds
from goalgraph.plan.mcp_settings import Permission
from goalgraph.plan.references import Joiner
from goalgraph.plan.tool_settings import read_rate
from goalgraph.tools.define.arguments import Arguments, FunctionArguments, SchemaArguments, innermost
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.digests import code_digest
from goalgraph.tools.define.limiters import ConcurrencyLimiter, RateLimiter
from goalgraph.tools.define.schemas import signature_text, type_text
from goalgraph.tools.define.values import excerpt

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
AllowedValues = Iterable[Any] | Callable[[Any], bool]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
# In an allow-list, one `*` stays within a path segment, a host name or a single mail address.
_WILDCARDS = {"**": r".*", "*": r"[^/\\?#@,;:\s]*"}
_LONGEST_MATCHED = 2000


class Options(TypedDict, total=False):
    """The keyword options of `@tool`, as a user writes them. `Tool` holds them in their checked form."""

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
    sends_data: bool
    untrusted_args: Iterable[str]
    rate_limit: float | str | None
    concurrency: int | None
    cache: float | str | bool | None
    cache_scope: Literal["run", "engine"]
    fallback: str | Callable[..., Any] | None
    undo: str | Callable[..., Any] | None
    joiners: Mapping[str, Joiner]


class ToolError(GoalgraphError):
    """The call failed. The message is shown as it is, without a type name."""


class Retry(ToolError):
    """The call had no effect and is worth another try, `after` so many seconds if that is known.

    Args:
        message: What went wrong.
        after: Seconds to wait before the next try.
    """

    def __init__(self, message: str = "the tool asked for another try", after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


class ConnectionLost(ToolError):
    """The request left and no reply came. An idempotent tool is retried; any other's outcome is unknown."""


class Tool(Generic[P, R]):
    """A function that a plan or a model may call. Calling the object calls the function, unguarded."""

    name: str
    _description: str | None = None
    tags: frozenset[str] = frozenset()
    version: str = ""
    deprecated: str = ""  # the warning for its callers; empty if it is not deprecated
    timeout: float | None = None  # None: the goal's `tool_timeout`; infinity: no limit
    idempotent: bool = False
    isolate: bool = False
    queue: str | None = None
    permission: Permission = "safe"
    roles: frozenset[str] | None = None
    allow_lists: tuple[tuple[str, AllowedValues], ...] = ()
    sends_data: bool = False  # its arguments leave the machine, even if it changes nothing
    untrusted_args: frozenset[str] = frozenset()  # these may hold untrusted text without approval
    rate_limiters: tuple[RateLimiter, ...] = ()
    concurrency_limiters: tuple[ConcurrencyLimiter, ...] = ()
    cache: float = 0.0  # seconds for which a result is kept
    cache_scope: Literal["run", "engine"] = "run"
    fallback: str | Callable[..., Any] | None = None
    undo: str | Callable[..., Any] | None = None
    checks_first = False  # as an undo, it finds out for itself whether the call took effect
    joiners: Mapping[str, Joiner] = {}
    timeout_argument: str | None = None  # the argument by which a call may set its own timeout
    # Optional arguments that a built-in gained after its release. They don't keep a stored run from resuming.
    later_arguments: Sequence[str] = ()

    # A tool that runs a plan lists here the tools and specialists that only its own steps may use.
    parts: Sequence[Tool] = ()
    builtin_parts: Sequence[str] = ()  # by name, since they are made for each run
    specialists: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self, function: Callable[P, R], arguments: Arguments | None = None, **options: Unpack[Options]
    ) -> None:
        if not callable(function):
            raise InputError(f"a tool is made from a function, not from {type(function).__name__}")
        inner = innermost(function)
        update_wrapper(self, inner, updated=())
        self.function = function
        self.arguments = arguments or FunctionArguments(function)
        named = function.func if isinstance(function, partial) else function
        self.name = getattr(named, "__name__", type(named).__name__)
        # Only the outermost function counts: if a sync wrapper returns an awaitable, the runner awaits it.
        self.is_async = any(
            inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form)
            for form in (function, type(named).__call__)
        )
        self._configure(options)

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        call: Callable[[dict[str, Any], Context], Awaitable[Any]],
        *,
        returns: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Tool:
        """A tool whose arguments are described by JSON Schema. `call` gets them checked and coerced.

        Args:
            name: What models call it.
            description: What models are told of it.
            parameters: The JSON Schema of its arguments.
            call: An `async def call(args, context)`.
            **options: The options of `tool`.
        """
        function: Callable[..., Any] = call
        arguments = SchemaArguments(parameters, returns)
        return Tool(function, arguments, name=name, description=description, **options)

    def with_options(self, **options: Unpack[Options]) -> Self:
        """A copy with other options. Limits and allow-lists apply on top of those that it has."""
        changed = copy.copy(self)
        changed._configure(options)
        return changed

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Bind a `@tool` method to its instance."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound.function = MethodType(self.function, instance)
        bound.arguments = FunctionArguments(bound.function)
        for key in ("undo", "fallback"):  # it may be another method of the class
            other = getattr(self, key)
            name = getattr(other, "__name__", "")
            if name and inspect.getattr_static(instance, name, None) is other:
                setattr(bound, key, getattr(instance, name))
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def has_effect(self) -> bool:
        """Whether its calls are listed among a run's effects."""
        return not self.idempotent or self.permission != "safe" or self.undo is not None

    @property
    def description(self) -> str:
        return self.arguments.description if self._description is None else self._description

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return self.arguments.schema

    @property
    def signature(self) -> str:
        """The call in short form, such as `population(city: string, year?: integer)`."""
        return f"{self.name}({signature_text(self.parameters)})"

    @property
    def returns(self) -> str:
        """The result's type in short form, such as `[{name: string}]`. Empty if it is not declared."""
        schema = self.arguments.returns
        return type_text(schema, schema) if schema else ""

    @cached_property
    def digests(self) -> dict[str, str]:
        """Fingerprints by which a resume or a rerun sees that the tool has changed."""
        schema = self.arguments.shape
        for name in self.later_arguments:
            del schema["properties"][name]
        shape = json.dumps(schema, sort_keys=True)
        return {"schema": digest(shape), "code": code_digest(innermost(self.function))}

    def is_among(self, entries: Iterable[str]) -> bool:
        """Whether any entry selects this tool: by name, `name@version`, `*` pattern or `tag:NAME`."""
        return any(
            entry in (self.name, self.label)
            or (entry.startswith("tag:") and entry[4:] in self.tags)
            or ("*" in entry and fnmatchcase(self.name, entry))
            for entry in entries
        )

    def argument_faults(self, args: dict[str, Any]) -> list[str]:
        """The faults in a planned step's arguments that no value of their references could fix."""
        return self.arguments.static_faults(args)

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
            case "idempotent" | "isolate" | "sends_data":
                setattr(self, key, _one_of(value, (True, False)))
            case "queue" | "joiners":
                setattr(self, key, value)
            case "tags":
                self.tags |= _names(value)
            case "untrusted_args":
                self.untrusted_args |= _names(value)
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
                self.rate_limiters += () if value is None else (RateLimiter(*read_rate(value)),)
            case "concurrency":
                self.concurrency_limiters += () if value is None else (ConcurrencyLimiter(_count(value)),)
            case "fallback" | "undo":
                if not (value is None or isinstance(value, str) or callable(value)):
                    raise ValueError(f"expected a tool or its name, not {value!r}")
                setattr(self, key, value)
            case _ if key not in Options.__annotations__:
                raise ValueError(f"unknown option{did_you_mean(key, Options.__annotations__)}")


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a function, sync or async. Its schema comes from the signature and the docstring.

    Write `@tool`, or `@tool(...)` with options.

    Args:
        function: The function. It stays callable as it was.
        name: What models call it. The default is the function's name.
        description: What models are told of it. The default is from the docstring.
        timeout: Seconds or "2 min" for each try, or `math.inf`. The default is the goal's `tool_timeout`.
        idempotent: Calling twice does no more than calling once, so it may be retried, cached and repeated
            after a crash. The default is False.
        isolate: Run each call in a process that can be killed.
        permission: "safe" (the default) needs no approval, "sensitive" one in a run, and "dangerous" one for
            each call.
        roles: The callers' roles to which it is open. The default is all.
        allow_args: By argument, the allowed values or a predicate.
        sends_data: Its arguments leave the machine, so untrusted text in them needs approval.
        untrusted_args: The arguments that may hold untrusted text without approval.
        rate_limit: Calls a second, or "60/min" or "3/10s".
        concurrency: How many calls may go on at once.
        cache: Seconds to keep a result, or True for no expiry.
        cache_scope: "run" (the default), or "engine" to share the cache between runs.
        fallback: A tool, or a tool's name, that gets the same arguments if this one fails.
        undo: A tool, or a tool's name, that reverses a call.
        namespace: A prefix for its name, as in `words.lookup`.
        tags: Labels by which a goal can select it.
        version: Tells tools of one name apart, as in `lookup@2`.
        deprecated: True, or what to use instead.
        queue: The Temporal task queue whose workers run it.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        return function.with_options(**options) if isinstance(function, Tool) else Tool(function, **options)

    if isinstance(function, str):
        raise InputError(f"write @tool(name={function!r}) to name a tool")
    return decorate if function is None else decorate(function)


def as_tool(function: Callable[..., Any]) -> Tool:
    return function if isinstance(function, Tool) else Tool(function)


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


def allow_list_faults(tool: Tool) -> list[str]:
    """Report names in `allow_args` and `untrusted_args` that are no arguments, and so would do nothing."""
    named = [("allow_args", name) for name, _ in tool.allow_lists]
    named += [("untrusted_args", name) for name in sorted(tool.untrusted_args)]
    if not named or tool.parameters.get("additionalProperties"):  # a schema takes time to build
        return []
    known = tool.parameters["properties"]
    return [
        f"{option} names {name!r}, which is no argument of {tool.name}{did_you_mean(name, known)}"
        for option, name in named
        if name not in known
    ]


def undo_arguments(tool: Tool | None, undo: Tool, args: dict[str, Any], value: Any) -> dict[str, Any]:
    """Those of a call's arguments that its undo declares, and the call's value if it declares `result`."""
    given = {**(tool.arguments.defaults if tool else {}), **args}
    declared = undo.parameters["properties"]
    takes_any = isinstance(undo.arguments, FunctionArguments) and undo.parameters.get("additionalProperties")
    chosen = {name: each for name, each in given.items() if takes_any or name in declared}
    return {**chosen, "result": value} if "result" in declared else chosen


def undo_faults(tool: Tool, undo: Tool) -> list[str]:
    """Report what the undo requires and would never get."""
    known = {"result", *tool.parameters["properties"]}
    return [
        f"{undo.name} can't undo {tool.name}: it requires {name!r}{did_you_mean(name, known)}, "
        f"and gets only `result` and the arguments of {tool.signature}"
        for name in undo.parameters.get("required", ())
        if name not in known and tool.parameters.get("additionalProperties") is not True
    ]


def forbidden_argument(tool: Tool, args: dict[str, Any]) -> str | None:
    """Why an allow-list refuses these arguments, if one does."""
    for name, allowed in tool.allow_lists:
        value = args.get(name)
        if value is None and tool.arguments.defaults.get(name) is None:
            continue
        if not _is_allowed(value, allowed):
            choices = "" if callable(allowed) else f"; allowed are {excerpt(allowed, 300)}"
            return f"{tool.name} may not be called with {name}={excerpt(value)}{choices}"
    return None


def _is_allowed(value: Any, allowed: AllowedValues) -> bool:
    if callable(allowed):
        try:
            return bool(allowed(value))
        except Exception:
            return False
    if any(_fits(value, entry) for entry in allowed):
        return True
    return isinstance(value, list) and all(_is_allowed(item, allowed) for item in value)


def _fits(value: Any, entry: Any) -> bool:
    if not (isinstance(entry, str) and "*" in entry and isinstance(value, str)):
        return bool(value == entry) and isinstance(value, bool) == isinstance(entry, bool)
    if len(value) > _LONGEST_MATCHED or ".." in re.split(r"[/\\]", unquote(value)):
        return False
    pattern = "".join(_WILDCARDS.get(part) or re.escape(part) for part in re.split(r"(\*\*?)", entry))
    return re.fullmatch(pattern, value) is not None
