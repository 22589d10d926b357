"""What a tool is, and the exceptions by which it tells how a call ended."""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial, update_wrapper
from types import MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from goalgraph.errors import GoalgraphError, InputError
from goalgraph.hashing import digest
from goalgraph.tools.arguments import Arguments
from goalgraph.tools.digests import code_digest
from goalgraph.tools.options import CheckedOptions, Options
from goalgraph.tools.schemas import SchemaArguments, signature_text, type_text
from goalgraph.tools.signatures import FunctionArguments, innermost

if TYPE_CHECKING:
    from goalgraph.tools.context import Context

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)


class ToolError(GoalgraphError):
    """The call failed. The message is shown as it is, without a type name."""


class Retry(ToolError):
    """The call had no effect and is worth another try, `after` so many seconds if that is known."""

    def __init__(self, message: str = "the tool asked for another try", after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


class ConnectionLost(ToolError):
    """The request left and no reply came. An idempotent tool is retried; any other's outcome is unknown."""


class Tool(CheckedOptions, Generic[P, R]):
    """A function that a plan or a model may call. Calling the object calls the function, unguarded."""

    # Of a tool that runs a plan: the tools and the specialists that only its own steps use.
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
        # What a sync wrapper returns is awaited if need be, so only the outermost function counts.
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
        """A tool whose arguments are described by JSON Schema. `call` gets them checked and coerced."""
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
        """On a method, each instance has a tool of its own."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound.function = MethodType(self.function, instance)
        bound.arguments = FunctionArguments(bound.function)
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def description(self) -> str:
        return self.arguments.description if self._description is None else self._description

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return self.arguments.schema

    @property
    def signature(self) -> str:
        """Such as `population(city: string, year?: integer)`."""
        return f"{self.name}({signature_text(self.parameters)})"

    @property
    def returns(self) -> str:
        """Such as `[{name: string, size: integer}]`, or nothing if the tool does not say."""
        schema = self.arguments.returns
        return type_text(schema, schema) if schema else ""

    @cached_property
    def digests(self) -> dict[str, str]:
        """Fingerprints by which a resume or a rerun sees that the tool has changed."""
        shape = json.dumps(self.arguments.shape, sort_keys=True)
        return {"schema": digest(shape), "code": code_digest(innermost(self.function))}

    def is_among(self, entries: Iterable[str]) -> bool:
        """Whether an entry is its name, its `name@version`, a `*` pattern that fits, or `tag:` and a tag."""
        return any(
            entry in (self.name, self.label)
            or (entry.startswith("tag:") and entry[4:] in self.tags)
            or ("*" in entry and fnmatchcase(self.name, entry))
            for entry in entries
        )

    def argument_faults(self, args: dict[str, Any]) -> list[str]:
        """Why these arguments of a plan can't fit, whatever their references come to."""
        return self.arguments.static_faults(args)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a function, sync or async. Its schema comes from the signature and the docstring.

    Options: `name`, `description`, `namespace`, `tags`, `version`, `deprecated`; `timeout`, `idempotent`,
    `isolate`, `queue`; `permission`, `roles`, `allow_args`; `rate_limit`, `concurrency`, `cache`,
    `cache_scope`, `fallback`.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        return function.with_options(**options) if isinstance(function, Tool) else Tool(function, **options)

    if isinstance(function, str):
        raise InputError(f"write @tool(name={function!r}) to name a tool")
    return decorate if function is None else decorate(function)


def as_tool(function: Callable[..., Any]) -> Tool:
    return function if isinstance(function, Tool) else Tool(function)
