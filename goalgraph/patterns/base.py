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
from goalgraph.patterns.builder import BatchRunner, Namespace, PlanBuilder, Template
from goalgraph.patterns.parameters import Parameters, with_listed_varargs
from goalgraph.plan.references import as_text, literal, references, whole_reference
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
# It goes within `input`, because stored runs hold their control tools to the schema that they had.
_OFFERED = "offered by the loop"


class Pattern(ABC):
    """A piece of work with one input and one output, as the functions of this package make it.

    Where a pattern takes a member, that is an `Agent`, another pattern or a function.
    """

    name: str

    @abstractmethod
    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        """Add the steps that work on the input `given`, and return the template of their output."""

    def run(self, input: Any = "", **options: Any) -> Result:
        """Run the pattern on an input.

        Args:
            input: Text or JSON data.
            **options: The options of `goalgraph.run`.
        """
        return engine.run(self.goal(input), **options)

    async def arun(self, input: Any = "", **options: Any) -> Result:
        """`run` for async code.

        Args:
            input: Text or JSON data.
            **options: The options of `goalgraph.arun`.
        """
        return await engine.arun(self.goal(input), **options)

    def goal(self, input: Any = "") -> PatternGoal:
        """The pattern as a goal, for `Engine.start`, or for `goal=` on a resume in another process.

        Args:
            input: Text or JSON data.
        """
        return PatternGoal(self, json_data(input, "the input"))

    def draw(self, format: str = "text") -> str:
        """Draw the graph without running it. A loop is shown once.

        Args:
            format: "text", "mermaid", "dot" or "svg".
        """
        from goalgraph.views.render import render_graph

        builder = PlanBuilder(Namespace(), preview=True)
        self._build(builder, builder.add("input", description="What the pattern is given"))
        started = ev.RunStarted(run_id="", created=0, goal={"goal": self.name})
        patch = ev.PlanPatched(cause="plan", nodes=list(_preview_nodes(builder.steps, None, ())))
        return render_graph(fold([started, patch]), format)

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """A tool that runs the pattern on its `input`, as steps within the calling step.

        Args:
            name: What models call it. The default is the pattern's name.
            description: What models are told of it.
        """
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

    def _check_takes(self, fields: Iterable[str]) -> None:  # noqa: B027
        """Raises InputError if the pattern would drop one of these fields of its input."""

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


def control_arguments(builder: PlanBuilder, given: Template) -> dict[str, Template]:
    """The arguments of a control tool, which passes on to its own steps what a loop has offered."""
    return {"input": {_OFFERED: builder.offered, "value": given} if builder.offered else given}


def control_input(
    args: dict[str, Any], context: Context, namespace: Namespace
) -> tuple[BatchRunner, Template]:
    """A runner for a control tool's steps, and their input. It undoes `control_arguments`."""
    given = args["input"]
    if isinstance(given, dict) and _OFFERED in given:
        return BatchRunner(context, namespace, given[_OFFERED]), literal(given.get("value"))
    return BatchRunner(context, namespace), literal(given)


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
        return Tool(with_listed_varargs(function), name=self.name, idempotent=self._idempotent)

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._tool)

    @property
    def _summary(self) -> str:
        return self._tool.description

    def _check_takes(self, fields: Iterable[str]) -> None:
        self._parameters.check_takes(list(fields))

    def _build(self, builder: PlanBuilder, given: Template) -> Template:
        namespace = builder.namespace
        if builder.preview or not (whole_reference(given) and self._parameters.depend_on_value):
            return self._build_call(builder, given)

        # Which arguments there are is known only when the value is, so the call is a step within this one.
        async def call(args: dict[str, Any], context: Context) -> Any:
            runner, value = control_input(args, context, namespace)
            return runner.run(self._build_call, value).value

        self._register(namespace)
        name = f"{self.name}.arguments"
        tool = namespace.generated_tool(self, name, lambda: control_tool(name, self._summary, call))
        return builder.call(self.name, tool, control_arguments(builder, given))

    def _build_call(self, builder: PlanBuilder, given: Template) -> Template:
        name, steps = self._register(builder.namespace), referenced_steps(given)
        if whole_reference(given):
            args = self._parameters.for_unknown_value(given)
        else:
            args = self._parameters.for_value(given, builder.offered, is_outputs=bool(steps))
        return builder.call(self.name, name, args, depends_on=steps)

    def _register(self, namespace: Namespace) -> str:
        if isinstance(self._function, Tool):
            return namespace.tool(self._function)
        return namespace.generated_tool(self._function, self.name, lambda: self._tool)


def referenced_steps(template: Template) -> list[str]:
    """The steps whose outputs are in the template."""
    return list(dict.fromkeys(each.name for each in references(template) if each.name != "item"))
