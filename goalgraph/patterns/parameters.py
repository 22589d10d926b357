"""How the input of a function member becomes the arguments of its call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from goalgraph.errors import InputError
from goalgraph.patterns.builder import Template
from goalgraph.plan.references import data_in, fill, literal
from goalgraph.tools.define.tool import Tool
from goalgraph.wording import count


class Parameters:
    """The parameters of a function member.

    One parameter takes the whole input. Several take an object's fields by name, or a list's items in order.
    """

    def __init__(self, tool: Tool) -> None:
        self._tool, self._schemas = tool, tool.parameters.get("properties", {})
        self._names, self._required = list(self._schemas), tool.parameters.get("required", [])
        declared: Mapping[str, inspect.Parameter] = {}
        with suppress(ValueError, TypeError):
            declared = inspect.signature(tool.function).parameters
        by_name_only = {name for name, each in declared.items() if each.kind is each.KEYWORD_ONLY}
        self._positional = [name for name in self._names if name not in by_name_only] or self._names
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in declared.values())

    @property
    def depend_on_value(self) -> bool:
        """Whether the arguments can be told only from the input's value."""
        return len(self._names) > 1 or self._takes_any

    def for_unknown_value(self, reference: str) -> dict[str, Template]:
        return dict.fromkeys(self._required or self._names[:1], reference)

    def for_value(
        self, given: Template, offered: Mapping[str, Template], *, is_outputs: bool
    ) -> dict[str, Template]:
        """The arguments. `is_outputs` says that a list is that of several branches. Raises InputError."""
        extra = {name: offered[name] for name in self._names[1:] if name in offered}
        required = [name for name in self._required if name not in extra]
        if isinstance(given, str) and len(required) > 1:  # an agent's output is text
            parsed = data_in(fill(given, str))
            given = literal(parsed) if isinstance(parsed, dict | list) else given
        positional = [name for name in self._positional if name not in extra]
        if isinstance(given, dict) and self._fit_fields(given, required):
            args = {name: value for name, value in given.items() if name in self._names or self._takes_any}
        elif isinstance(given, list) and (len(required) > 1 or (is_outputs and self._spread(positional))):
            if len(given) > len(positional):
                raise self._misfit(f"it is given {count(len(given), 'value')}, and would drop some")
            args = dict(zip(positional, given, strict=False))
        elif len(required) > 1 or not self._names:
            args = {}
        else:
            args = {(required or self._names)[0]: given}
        if missing := [name for name in required if name not in args]:
            missing = [name for name in missing if not isinstance(given, dict) or name not in given]
            raise self._misfit(f"its input has nothing for {', '.join(missing)}: {given!r:.80}")
        # An empty offer, such as the feedback in the first round, leaves a default as it is.
        return {name: value for name, value in extra.items() if value or name in self._required} | args

    def check_takes(self, fields: list[str]) -> None:
        """Raises InputError if an object with these fields would lose one."""
        dropped = [] if self._takes_any else [field for field in fields if field not in self._names]
        if dropped and self._fit_fields(dict.fromkeys(fields), self._required):
            raise self._misfit(f"it has no parameter for {', '.join(dropped)}")

    def _fit_fields(self, given: Mapping[str, Any], required: list[str]) -> bool:
        if required:
            return given.keys() >= set(required)
        return self._takes_any or not given.keys().isdisjoint(self._names)

    def _spread(self, positional: list[str]) -> bool:
        """Whether outputs go to a parameter each, which they don't in `merge(parts: list, separator="")`."""
        return len(positional) > 1 and not (self._is_list(positional[0]) and not self._is_list(positional[1]))

    def _is_list(self, name: str) -> bool:
        schema = self._schemas[name]
        return any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))

    def _misfit(self, why: str) -> InputError:
        return InputError(f"{self._tool.signature} does not fit its place in the pattern: {why}")


def with_listed_varargs(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function with `*args` as one that takes them as one list, since a tool's arguments have names."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):
        return function
    kinds = [each.kind for each in parameters if each.default is each.empty]
    if kinds != [inspect.Parameter.VAR_POSITIONAL]:
        return function

    def call(values: Any) -> Any:
        return function(*values) if isinstance(values, list) else function(values)

    signature = inspect.signature(call, eval_str=True)
    listed = wraps(function)(call)
    vars(listed)["__signature__"] = signature
    return listed
