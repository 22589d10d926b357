"""The base class of all patterns, and the wrapper that lets a plain function be a member of one."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from goalgraph import engine
from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.patterns.builder import BatchRunner, Namespace, PlanBuilder, Template, part_of
from goalgraph.plan.references import as_text, literal, references
from goalgraph.plan.steps import Plan
from goalgraph.plan.validation import Rules, compile_plan
from goalgraph.record import fold
from goalgraph.runs.goals import json_data
from goalgraph.runs.result import Result
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool
from goalgraph.wording import clipped, count

ANY_INPUT = "{{input}}"  # a placeholder, for building a pattern only to fill its namespace
_GOAL_LENGTH = 4000


class Pattern(ABC):
    """A piece of work with one input and one output."""

    name: str

    @abstractmethod
    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        """Add the steps that work on the input `given`, and return the template of their output."""

    def run(self, input: Any = "", **options: Any) -> Result:
        """Run the pattern on an input. The options are those of `goalgraph.run`."""
        return engine.run(self.goal(input), **options)

    async def arun(self, input: Any = "", **options: Any) -> Result:
        return await engine.arun(self.goal(input), **options)

    def goal(self, input: Any = "") -> PatternGoal:
        """The pattern as a goal, for `Engine.start`, or for `goal=` on a resume in another process."""
        return PatternGoal(self, json_data(input, "the input"))

    def draw(self, format: str = "text") -> str:
        """Draw the graph without running it, in a format of `goalgraph graph`. A loop is shown once."""
        from goalgraph.views.render import render_graph

        builder = PlanBuilder(Namespace(), preview=True)
        self._build(builder, builder.add("input", description="What the pattern is given"))
        started = ev.RunStarted(run_id="", created=0, goal={"goal": self.name})
        patch = ev.PlanPatched(cause="plan", nodes=list(_preview_nodes(builder.steps, None, ())))
        return render_graph(fold([started, patch]), format)

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """A tool that runs the pattern on its `input`, as steps within the calling step."""
        namespace = Namespace(name or self.name)
        self._build(PlanBuilder(namespace), ANY_INPUT)

        async def call(args: dict[str, Any], context: Context) -> Any:
            return BatchRunner(context, namespace).run(self._build, literal(args["input"])).value

        about = description or f"Hand a task to {self.name}. {self._summary}".strip()
        tool = control_tool(namespace.prefix, about, call, self._input_schema)
        tool.parts, tool.specialists = tuple(namespace.tools.values()), namespace.specialists
        tool.builtin_parts = tuple(namespace.builtins)
        return tool

    @property
    def _summary(self) -> str:
        """One line that tells other agents what this pattern is good for."""
        return ""

    @property
    def _input_schema(self) -> dict[str, Any]:
        return {"description": "The whole task. Nothing else of your work is passed on."}

    def __repr__(self) -> str:
        return f"<{type(self).__name__.strip('_').lower()} {self.name}>"


@dataclass(frozen=True)
class PatternGoal:
    """A pattern together with its input, which the engine accepts as a goal."""

    pattern: Pattern
    input: Any

    def to_goal(self) -> tuple[dict[str, Any], list[Tool]]:
        builder = PlanBuilder(Namespace())
        answer = self.pattern._build(builder, literal(self.input))
        goal = {
            "goal": clipped(as_text(self.input).strip(), _GOAL_LENGTH) or self.pattern.name,
            "plan": {"steps": builder.steps, "answer": answer},
            "agents": {name: agent.to_dict() for name, agent in builder.namespace.specialists.items()},
            "tools": list(builder.namespace.builtins),
            "replan": "never",  # the user chose the plan's shape
        }
        return goal, list(builder.namespace.tools.values())


def control_tool(
    name: str,
    description: str,
    call: Callable[[dict[str, Any], Context], Awaitable[Any]],
    input_schema: dict[str, Any] | None = None,
) -> Tool:
    """A tool that only adds steps or asks questions, so it is safe to repeat and needs no timeout."""
    schema = {"type": "object", "properties": {"input": input_schema or {}}, "required": ["input"]}
    return Tool.from_schema(name, description, schema, call, idempotent=True, timeout=math.inf)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in "/@*<>{}\n"):
        raise InputError(f"a name is text without / @ * < > or braces, not {name!r:.60}")
    return name


def _preview_nodes(
    steps: list[dict[str, Any]], parent: str | None, outer: tuple[str, ...]
) -> Iterator[ev.Node]:
    nodes = compile_plan(Plan.read(steps), Rules(), outer).nodes
    prefix = "" if parent is None else f"{parent}/"
    for node in nodes:
        inner = node.spec.get("steps")
        yield ev.Node(prefix + node.id, [prefix + need for need in node.needs], node.spec, parent)
        if inner:
            yield from _preview_nodes(inner, prefix + node.id, (*outer, *(each.id for each in nodes)))


Member = Pattern | Callable[..., Any]


def member(given: Member, *, idempotent: bool = False) -> Pattern:
    """Convert a member to a pattern. Pass `idempotent` for a function that only judges or decides."""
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
    """A function or a tool as a pattern of one step."""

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
    def _summary(self) -> str:
        return self._tool.description

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        if isinstance(self._function, Tool):
            name = builder.namespace.tool(self._function)
        else:
            name = builder.namespace.generated_tool(self._function, self.name, lambda: self._tool)
        return builder.call(self.name, name, self._arguments(given), depends_on=referenced_steps(given))

    def _arguments(self, given: Template) -> dict[str, Template]:
        """Map the input to the function's parameters.

        A single parameter takes the whole input. Several parameters, or one that is named like a field of the
        input, take its fields.
        """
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


def referenced_steps(template: Template) -> list[str]:
    """The steps whose outputs are in the template."""
    return list(dict.fromkeys(reference.name for reference in references(template)))
