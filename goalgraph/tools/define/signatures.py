"""Derives a tool's schema and validator from its function's signature and docstring."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from goalgraph.errors import InputError
from goalgraph.tools.define.arguments import Arguments, Fault, InvalidArguments
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.schemas import Schema, coerced, map_schema, wants_a_number
from goalgraph.tools.define.values import BadValue, bytes_from_json, copied, json_form

if TYPE_CHECKING:
    from docstring_parser import Docstring
    from pydantic_core import ErrorDetails


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that the author wrote, inside decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return innermost(type(function).__call__)


class FunctionArguments(Arguments):
    """The arguments of a Python function.

    Everything is computed on first use, because annotations may name things that are defined later.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._inner = innermost(function)
        self._local_names = _defining_scope(self._inner)

    @cached_property
    def _docstring(self) -> Docstring | str:
        text = inspect.getdoc(self._inner) or ""
        if not inspect.isroutine(self._function) and not self._inner.__doc__:
            text = "" if isinstance(self._function, partial) else inspect.getdoc(self._function) or ""
        if "\n" not in text:
            return text
        from docstring_parser import ParseError, parse

        try:
            return parse(text)
        except ParseError:
            return text

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        doc = self._docstring
        if isinstance(doc, str):
            return doc
        returns = doc.returns and doc.returns.description
        return f"{(doc.description or '').strip()}\n{f'Returns: {returns}' if returns else ''}".strip()

    @cached_property
    def _parameters(self) -> list[Parameter]:
        try:
            parameters = inspect.signature(self._function).parameters.values()
        except (ValueError, TypeError) as error:
            raise self._unusable(f"its signature can't be read ({error})") from None
        # A keyword that a partial has fixed, such as an API key, is hidden from the model and can't be set.
        fixed = self._function.keywords if isinstance(self._function, partial) else {}
        return [
            parameter.replace(annotation=self._annotation(parameter))
            for parameter in parameters
            if parameter.kind is not Parameter.VAR_POSITIONAL and parameter.name not in fixed
        ]

    def _annotation(self, parameter: Parameter) -> Any:
        if parameter.annotation is Parameter.empty:
            return Any
        module = sys.modules.get(getattr(self._inner, "__module__", ""))
        names = getattr(self._inner, "__globals__", vars(module) if module else {})
        local_names = {**({} if "Context" in names else {"Context": Context}), **self._local_names}
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        try:
            return get_type_hints(holder, names, local_names, include_extras=True)["it"]
        except Exception as error:
            raise self._unusable(f"the type of {parameter.name!r} can't be read: {error}") from None

    @cached_property
    def _context_name(self) -> str | None:
        return next((p.name for p in self._parameters if _is_context(p.annotation)), None)

    @cached_property
    def takes_context(self) -> bool:  # type: ignore[override]
        return self._context_name is not None

    @cached_property
    def _positional(self) -> list[Parameter]:
        return [p for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY]

    @cached_property
    def _named(self) -> list[Parameter]:
        others = (p for p in self._parameters if p.kind is not Parameter.VAR_KEYWORD)
        return [p for p in others if p.name != self._context_name]

    @cached_property
    def _numeric(self) -> frozenset[str]:
        schema = self.schema
        return frozenset(name for name, part in schema["properties"].items() if wants_a_number(part, schema))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        takes_more = any(p.kind is Parameter.VAR_KEYWORD for p in self._parameters)
        config = ConfigDict(extra="allow" if takes_more else "forbid", protected_namespaces=())
        try:
            fields = TypedDict("Arguments", {p.name: _field(p) for p in self._named})  # type: ignore[misc]
            return TypeAdapter(with_config(config)(fields))
        except Exception as error:
            raise self._unusable(self._explain_schema_error(error)) from None

    @cached_property
    def _validate(self) -> Callable[[Any], dict[str, Any]]:
        return self._adapter.validator.validate_python

    @cached_property
    def schema(self) -> Schema:
        adapter = self._adapter
        try:
            schema: Schema = map_schema(adapter.json_schema(), _untitle)
        except Exception as error:
            raise self._unusable(self._explain_schema_error(error)) from None
        properties = schema.setdefault("properties", {})
        for parameter in self._named:
            if parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo):
                with suppress(BadValue):
                    if type(parameter.default) is not object:
                        properties[parameter.name]["default"] = json_form(parameter.default)
            if texts := [note for note in _notes(parameter.annotation) if isinstance(note, str)]:
                properties[parameter.name].setdefault("description", texts[0])
        for documented in () if isinstance(self._docstring, str) else self._docstring.params:
            if documented.arg_name in properties and documented.description:
                text = " ".join(documented.description.split())
                properties[documented.arg_name].setdefault("description", text)
        return schema

    @cached_property
    def returns(self) -> Schema:
        try:
            written = inspect.signature(self._function).return_annotation
            annotation = self._annotation(Parameter("result", Parameter.KEYWORD_ONLY, annotation=written))
            return TypeAdapter(annotation).json_schema(mode="serialization")
        except Exception:  # a tool may return types that have no schema
            return {}

    def _explain_schema_error(self, error: Exception) -> str:
        for parameter in self._named:
            try:
                TypeAdapter(parameter.annotation).json_schema()
            except Exception:
                return (
                    f"the argument {parameter.name!r} has the type "
                    f"{inspect.formatannotation(parameter.annotation)}, which JSON can't carry; "
                    "use plain types or a pydantic model, and pass objects through Context.deps"
                )
        return str(error)

    def _unusable(self, reason: str) -> InputError:
        code = getattr(self._inner, "__code__", None)
        place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        return InputError(f"{getattr(self._inner, '__name__', 'it')}{place} can't be a tool: {reason}")

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        given = args
        for name, value in args.items():
            kind = type(value)
            if kind is list or kind is dict:
                args = copied(given) if args is given else args
            elif kind is bool and name in self._numeric:  # pydantic would take it for 0 or 1
                raise InvalidArguments([Fault.wrong((name,), "should be a number", value)])
        validate = self._validate
        try:
            try:
                return validate(args)
            except ValidationError:
                args = coerced(args, self.schema, self.schema)
                return validate(args)
        except ValidationError as error:
            raise InvalidArguments([self._fault(details, args) for details in error.errors()]) from None
        except Exception as error:  # from a validator of the author's own
            raise InvalidArguments([Fault((), f"{type(error).__name__}: {error}")]) from None

    def _fault(self, details: ErrorDetails, args: dict[str, Any]) -> Fault:
        location, kind = details["loc"], details["type"]
        place: list[str | int] = []
        value: Any = args
        for key in location[:-1] if kind == "missing" else location:
            # A key that is not in the data is pydantic's name for a branch of a union.
            if (isinstance(value, dict) and key in value) or (isinstance(value, list) and type(key) is int):
                place.append(key)
                value = value[key]  # type: ignore[index]
        if kind == "missing":
            place.append(location[-1])
            fault = Fault.missing(tuple(place))
        elif kind == "extra_forbidden":
            fault = Fault.unknown(tuple(place), [p.name for p in self._named] if len(place) == 1 else [])
        else:
            wanted = details["msg"].removeprefix("Input ").removeprefix("Value error, ")
            fault = Fault.wrong(tuple(place), wanted.partition(", unable to")[0], details["input"])
        return fault._replace(of_one_branch=len(place) < len(location) and bool(fault.place))

    def invoke(self, function: Callable[..., Any], values: dict[str, Any], context: Context) -> Any:
        if self._context_name:
            values = {**values, self._context_name: context}
        if not self._positional:
            return function(**values)
        named = dict(values)
        leading = [named.pop(parameter.name, parameter.default) for parameter in self._positional]
        return function(*leading, **named)


def _defining_scope(function: Callable[..., Any]) -> dict[str, Any]:
    """Capture the local names that a nested function's string annotations use, before their frame ends."""
    outer, nested, _ = getattr(function, "__qualname__", "").rpartition(".<locals>.")
    if not nested:
        return {}
    written = " ".join(
        note for note in getattr(function, "__annotations__", {}).values() if type(note) is str
    )
    frame = inspect.currentframe() if written else None
    while frame and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return {name: value for name, value in frame.f_locals.items() if name in written} if frame else {}


def _is_context(annotation: Any) -> bool:
    return any(Context in (choice, get_origin(choice)) for choice in (annotation, *get_args(annotation)))


def _notes(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def _field(parameter: Parameter) -> Any:
    annotation = parameter.annotation
    if annotation in (bytes, bytes | None):
        annotation = Annotated[annotation, BeforeValidator(bytes_from_json)]
    if isinstance(parameter.default, FieldInfo):
        return Annotated[annotation, parameter.default]
    return annotation if parameter.default is Parameter.empty else NotRequired[annotation]


def _untitle(schema: Schema) -> None:
    schema.pop("title", None)
