"""How a pattern creates steps: `PlanBuilder` collects them, and `BatchRunner` adds them to a running plan.

Values pass between patterns as templates: JSON in which `{{step}}` stands for a step's output.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from goalgraph.errors import InputError
from goalgraph.plan.goal import Specialist
from goalgraph.plan.references import Reference, literal, whole_reference
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.execute.context import in_run

Template = Any
ITEM = "{{item}}"  # the input of the member of a `for_each`


def unique_name(name: str, taken: Collection[str], separator: str = "_") -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}{separator}{n}") not in taken)


class Namespace:
    """The tools and specialists that a pattern's steps use, each under a unique name.

    The names follow from the pattern's structure, so a resumed run arrives at the same ones. A pattern that
    is offered as a tool has a `prefix`, which keeps its names apart from the rest of the run's.
    """

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.tools: dict[str, Tool] = {}
        self.specialists: dict[str, Specialist] = {}
        self.builtins: dict[str, None] = {}
        self._names: dict[tuple[object, object], str] = {}

    def tool(self, tool: Tool) -> str:
        """Register a tool under its own name, which `allow` and similar settings refer to."""
        if self.tools.setdefault(tool.name, tool).function != tool.function:
            raise InputError(f"two different tools are named {tool.name!r}; rename one of them")
        self.tools |= {part.name: part for part in tool.parts if part.name not in self.tools}
        self.specialists |= tool.specialists
        self.builtins |= dict.fromkeys(tool.builtin_parts)
        return tool.name

    def generated_tool(self, owner: object, name: str, make: Callable[[], Tool]) -> str:
        """Register a tool that is made for `owner`. `make` is called only the first time."""
        if (owner, name) not in self._names:
            made = make()
            self._names[owner, name] = self.tool(made.with_options(name=self._free_tool_name(name)))
        return self._names[owner, name]

    def delegate(self, owner: object, name: str, make: Callable[[str], Tool]) -> str:
        """Register a pattern as an agent's tool. `make` gets its name, which prefixes those of its parts."""
        if (owner, Tool) not in self._names:
            self._names[owner, Tool] = self.tool(make(self._free_tool_name(name)))
        return self._names[owner, Tool]

    def _free_tool_name(self, name: str) -> str:
        return unique_name(f"{self.prefix}.{name}" if self.prefix else name, self.tools)

    def specialist(self, owner: object, name: str, make: Callable[[], Specialist]) -> str:
        if (owner, Specialist) not in self._names:
            made = make()
            free = unique_name(f"{self.prefix}/{name}" if self.prefix else name, self.specialists)
            self.specialists[free], self._names[owner, Specialist] = made, free
        return self._names[owner, Specialist]


class PlanBuilder:
    """Collects the steps of a plan.

    With `preview`, the plan is only for drawing, and shows a sample of the steps that are decided at run
    time. `offered` holds what a loop gives its members beside their input: the round, and the feedback.
    """

    def __init__(self, namespace: Namespace, taken: Iterable[str] = (), *, preview: bool = False) -> None:
        self.namespace, self.preview = namespace, preview
        self.offered: dict[str, Template] = {}
        self.steps: list[dict[str, Any]] = []
        self._taken = {"item", "index", "context", *taken}
        self._when: dict[str, Any] = {}

    def add(self, name: str, **fields: Any) -> str:
        """Add a step under a free id, and return the reference to its output."""
        step_id = unique_name(name, self._taken, " ")
        self._taken.add(step_id)
        self.steps.append({"id": step_id, **self._when, **fields})
        return str(Reference(step_id))

    def call(self, name: str, tool: str, args: dict[str, Template], **fields: Any) -> str:
        return self.add(name, tool=tool, tools=[tool], args=args, on_error="fail", **fields)

    def inner(self) -> PlanBuilder:
        """A builder for the steps nested in a step. Its ids never shadow the outer ones."""
        inner = PlanBuilder(self.namespace, self._taken, preview=self.preview)
        inner.offered = self.offered
        return inner

    @contextmanager
    def offering(self, **values: Template) -> Iterator[None]:
        outer, self.offered = self.offered, {**self.offered, **values}
        try:
            yield
        finally:
            self.offered = outer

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


class Output(NamedTuple):
    template: Template
    value: Any


class BatchRunner:
    """Adds steps to the running plan from within a tool call, one batch at a time.

    The calling code runs again from the top after each batch, and after a crash. It must therefore decide
    only by the values that batches return, which is why even a user's condition runs as a step.
    """

    def __init__(self, context: Context, namespace: Namespace, offered: dict[str, Any] | None = None) -> None:
        caller = in_run(context)
        self.scope, self._call, self._namespace = caller.scope, caller.call, namespace
        self._offered, self._keys_used = literal(offered or {}), 0

    def run(self, build: Callable[[PlanBuilder, Any], Template], given: Template) -> Output:
        """Run the steps that `build` adds. Raises Suspended until they have ended."""
        key = self.next_key()
        taken: list[str] = []
        for earlier, batch in (self.scope.past.batches or {}).items():
            if earlier == key:
                break
            taken += (node.id.removeprefix(f"{self.scope.step}/") for node in batch.nodes)
        builder = PlanBuilder(self._namespace, taken)
        builder.offered = self._offered
        template = build(builder, given)
        return Output(template, self.scope.expand(key, {"steps": builder.steps, "answer": template}))

    def next_key(self) -> str:
        """The key of the next batch or question. The keys are the same each time the caller runs again."""
        self._keys_used += 1
        return f"{self._call}:{self._keys_used}"

    def finish(self, reason: str, value: Any, *, incomplete: bool = False) -> Any:
        """Record why the pattern stopped, as a warning if its output is `incomplete`, and return `value`."""
        self.scope.note(reason, "warning" if incomplete else "info", "stop")
        return value
