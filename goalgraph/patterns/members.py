"""Plain functions and tools as the members of a pattern."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from goalgraph.errors import InputError
from goalgraph.patterns.base import Pattern
from goalgraph.patterns.drafting import Draft, Template, part_of
from goalgraph.plan.references import references
from goalgraph.tools.definition import Tool
from goalgraph.wording import count

Member = Pattern | Callable[..., Any]


def member(given: Member, *, idempotent: bool = False) -> Pattern:
    """`idempotent` is for a function that only judges or decides."""
    if isinstance(given, Pattern):
        return given
    if not callable(given):
        raise InputError(f"a member of a pattern is an Agent, a function or a pattern, not {given!r:.60}")
    return _Function(given, idempotent)


def members(given: Iterable[Member], pattern: str, fewest: int = 1) -> list[Pattern]:
    found = [member(each) for each in given]
    if len(found) < fewest:
        raise InputError(f"{pattern} needs at least {count(fewest, 'member')}")
    return found


def by_name(found: Iterable[Pattern]) -> dict[str, Pattern]:
    named: dict[str, Pattern] = {}
    for each in found:
        if named.setdefault(each.name, each) is not each:
            raise InputError(f"two members are named {each.name!r}, and they are addressed by name")
    return named


class _Function(Pattern):
    def __init__(self, function: Callable[..., Any], idempotent: bool) -> None:
        self._function, self._idempotent = function, idempotent
        name = function.name if isinstance(function, Tool) else getattr(function, "__name__", "")
        self.name = "step" if name in ("", "<lambda>") else name

    @cached_property
    def _tool(self) -> Tool:
        function = self._function
        if isinstance(function, Tool):
            return function
        if (
            inspect.isbuiltin(function)
            or inspect.ismethoddescriptor(function)
            or function in (int, float, str)
        ):
            return Tool(lambda value: function(value), name=self.name, idempotent=True)
        return Tool(function, name=self.name, idempotent=self._idempotent)

    @property
    def _about(self) -> str:
        return self._tool.description

    def _add(self, draft: Draft, given: Template) -> Template:
        if isinstance(self._function, Tool):
            name = draft.cast.tool(self._function)
        else:
            name = draft.cast.own_tool(self._function, self.name, lambda: self._tool)
        return draft.call(self.name, name, self._arguments(given), depends_on=sources(given))

    def _arguments(self, given: Template) -> dict[str, Template]:
        """One parameter takes the input. Several, or one named like a field of it, take its fields."""
        names = list(self._tool.parameters.get("properties", ()))
        required = self._tool.parameters.get("required", [])
        if isinstance(given, dict) and given.keys() >= set(required or names[:1]):
            return {name: given[name] for name in names if name in given}
        if len(required) > 1:
            return {
                name: part_of(given, n if isinstance(given, list) else name)
                for n, name in enumerate(required)
            }
        return dict.fromkeys(required or names[:1], given)


def sources(template: Template) -> list[str]:
    """The steps whose outputs are in the template."""
    return list(dict.fromkeys(reference.name for reference in references(template)))
