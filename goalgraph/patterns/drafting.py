"""What a pattern writes its steps into, and who may appear in them.

Values pass between patterns as templates: JSON in which `{{step}}` stands for an output.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from goalgraph.errors import InputError
from goalgraph.plan.goal import Specialist
from goalgraph.plan.references import Reference, whole_reference
from goalgraph.tools.definition import Tool

Template = Any


def unused(name: str, taken: Collection[str], joint: str = "_") -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}{joint}{n}") not in taken)


def part_of(template: Template, key: str | int) -> Template:
    """The template of one field or item of the value."""
    if reference := whole_reference(template):
        return str(Reference(reference.name, (*reference.path, key)))
    try:
        return template[key]
    except (KeyError, IndexError, TypeError):
        raise InputError(f"{key!r} is needed, and the input has no such field: {template!r:.80}") from None


class Cast:
    """The tools and specialists of a pattern. Names follow from its structure, so a resume finds them again.

    A pattern that is offered as a tool has a `prefix`, which keeps its own apart from the rest of the run's.
    """

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.tools: dict[str, Tool] = {}
        self.specialists: dict[str, Specialist] = {}
        self.builtins: dict[str, None] = {}
        self._names: dict[tuple[object, object], str] = {}

    def tool(self, tool: Tool) -> str:
        """Under its own name, which `allow` and the like refer to."""
        if self.tools.setdefault(tool.name, tool).function != tool.function:
            raise InputError(f"two different tools are named {tool.name!r}; rename one of them")
        self.tools |= {part.name: part for part in tool.parts if part.name not in self.tools}
        self.specialists |= tool.specialists
        self.builtins |= dict.fromkeys(tool.builtin_parts)
        return tool.name

    def own_tool(self, owner: object, name: str, make: Callable[[], Tool]) -> str:
        """One that is made for a pattern, once."""
        if (owner, name) not in self._names:
            made = make()
            self._names[owner, name] = self.tool(made.with_options(name=self._free_tool_name(name)))
        return self._names[owner, name]

    def delegate(self, owner: object, name: str, make: Callable[[str], Tool]) -> str:
        """A pattern as an agent's tool. Its name comes first, since those of its parts follow from it."""
        if (owner, Tool) not in self._names:
            self._names[owner, Tool] = self.tool(make(self._free_tool_name(name)))
        return self._names[owner, Tool]

    def _free_tool_name(self, name: str) -> str:
        return unused(f"{self.prefix}.{name}" if self.prefix else name, self.tools)

    def specialist(self, owner: object, name: str, make: Callable[[], Specialist]) -> str:
        if (owner, Specialist) not in self._names:
            made = make()
            free = unused(f"{self.prefix}/{name}" if self.prefix else name, self.specialists)
            self.specialists[free], self._names[owner, Specialist] = made, free
        return self._names[owner, Specialist]


class Draft:
    """A plan in the making. A `sketch` also shows a round of what is only decided at run time."""

    def __init__(self, cast: Cast, taken: Iterable[str] = (), *, sketch: bool = False) -> None:
        self.cast, self.sketch = cast, sketch
        self.steps: list[dict[str, Any]] = []
        self._taken = {"item", "index", "context", *taken}
        self._when: dict[str, Any] = {}

    def add(self, name: str, **fields: Any) -> str:
        """Add a step under a free id, and return the reference to its output."""
        step_id = unused(name, self._taken, " ")
        self._taken.add(step_id)
        self.steps.append({"id": step_id, **self._when, **fields})
        return str(Reference(step_id))

    def call(self, name: str, tool: str, args: dict[str, Template], **fields: Any) -> str:
        return self.add(name, tool=tool, tools=[tool], args=args, on_error="fail", **fields)

    def inner(self) -> Draft:
        """For the steps within a step. None of their ids hides an outer one."""
        return Draft(self.cast, self._taken, sketch=self.sketch)

    @contextmanager
    def only_if(self, reference: str, value: Any) -> Iterator[None]:
        outer, self._when = self._when, {"when": {"ref": reference, "equals": value}}
        try:
            yield
        finally:
            self._when = outer


def step_of(reference: str) -> str:
    parsed = whole_reference(reference)
    assert parsed is not None
    return parsed.name
