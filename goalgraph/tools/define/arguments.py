"""A tool's arguments, described by a function's signature or by a JSON Schema.

Validation errors are worded to tell a model what to send instead.
"""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args, get_origin

import msgspec
from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import NotRequired, TypedDict  # noqa: UP035

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.tools.define.annotations import evaluated
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.frames import with_frames
from goalgraph.tools.define.schemas import Schema, coerced, map_schema, standardise, type_text, wants_a_number
from goalgraph.tools.define.values import BadValue, bytes_from_json, copied, excerpt, json_form
from goalgraph.wording import capped

if TYPE_CHECKING:
    from docstring_parser import Docstring
    from jsonschema import ValidationError as SchemaViolation
    from jsonschema.protocols import Validator
    from pydantic_core import ErrorDetails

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


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {
            key: _without_prose(value)
            for key, value in schema.items()
            if key not in _PROSE or isinstance(value, dict)  # an argument may have such a name
        }
    return [_without_prose(item) for item in schema] if isinstance(schema, list) else schema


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
        try:
            return with_frames(evaluated(parameter.annotation, names, local_names))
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
        with suppress(Exception):  # a tool may return types that have no schema
            written = inspect.signature(self._function).return_annotation
            annotation = self._annotation(Parameter("result", Parameter.KEYWORD_ONLY, annotation=written))
            with suppress(Exception):
                return TypeAdapter(annotation).json_schema(mode="serialization")
            return msgspec.json.schema(annotation)  # pydantic refuses typing.TypedDict before Python 3.12
        return {}

    def _explain_schema_error(self, error: Exception) -> str:
        if getattr(error, "code", None) == "typed-dict-version":
            return "before Python 3.12, an argument's TypedDict has to be imported from typing_extensions"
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


class SchemaArguments(Arguments):
    """The arguments of a tool that is described by a JSON Schema, such as an MCP tool."""

    def __init__(self, parameters: Mapping[str, Any], returns: Mapping[str, Any] | None) -> None:
        self._returns: Schema = map_schema(returns or {}, standardise)
        self._schema: Schema = map_schema(parameters or {}, standardise)
        self._schema["type"] = "object"
        self._schema["properties"] = self._schema.get("properties") or {}

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def returns(self) -> Schema:
        return self._returns

    @cached_property
    def _validator(self) -> Validator:
        from goalgraph.plan.json_schema import validator_of

        schema = self._schema
        # A misspelt optional argument would otherwise be dropped in silence.
        if schema["properties"] and not schema.keys() & {"allOf", "anyOf", "oneOf", "$ref"}:
            schema = {"additionalProperties": False, **schema}
        return validator_of(schema)

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = coerced(copied(args), self._schema, self._schema)
        try:
            faults = [fault for error in self._validator.iter_errors(values) for fault in _faults(error)]
        except Exception as error:
            faults = [Fault((), f"the tool's own schema can't be used: {str(error)[:200]}", of_keys=True)]
        if faults:
            raise InvalidArguments(faults)
        return values

    def invoke(self, function: Callable[..., Any], values: dict[str, Any], context: Context) -> Any:
        return function(values, context)


def _faults(error: SchemaViolation) -> Iterator[Fault]:
    place = tuple(error.absolute_path)
    schema: Any = error.schema
    given: Any = error.instance
    if error.validator == "required":
        yield from (Fault.missing((*place, name)) for name in schema["required"] if name not in given)
    elif error.validator == "additionalProperties" and "patternProperties" not in schema:
        known = list(schema.get("properties", ()))
        yield from (Fault.unknown((*place, name), known) for name in given if name not in known)
    elif error.validator in ("type", "enum", "const", "anyOf", "oneOf"):
        yield Fault.wrong(place, f"should be {type_text(schema, schema)}", given)
    else:
        yield Fault.wrong(place, f"should fit {error.validator} {excerpt(error.validator_value)}", given)
