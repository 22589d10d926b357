"""What every pattern can do: run, be drawn, and be offered as a tool."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from goalgraph import engine
from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.patterns.drafting import Cast, Draft, Template
from goalgraph.patterns.stage import Stage
from goalgraph.plan.references import as_text, literal
from goalgraph.plan.steps import Plan
from goalgraph.plan.validation import Rules, compile_plan
from goalgraph.record import fold
from goalgraph.runs.goals import json_data
from goalgraph.runs.result import Result
from goalgraph.tools.context import Context
from goalgraph.tools.definition import Tool
from goalgraph.wording import clipped

ANY_INPUT = "{{input}}"  # for a draft that only serves to learn the cast
_GOAL_LENGTH = 4000


class Pattern(ABC):
    """A piece of work with one input and one output."""

    name: str

    @abstractmethod
    def _add(self, draft: Draft, given: Template) -> Template:
        """Write the steps that do the work on this input, and return the template of their output."""

    def run(self, input: Any = "", **options: Any) -> Result:
        """The options are those of `goalgraph.run`."""
        return engine.run(self.goal(input), **options)

    async def arun(self, input: Any = "", **options: Any) -> Result:
        return await engine.arun(self.goal(input), **options)

    def goal(self, input: Any = "") -> PatternGoal:
        """For `Engine.start`, and for `goal=` when the run is resumed in another process."""
        return PatternGoal(self, json_data(input, "the input"))

    def draw(self, format: str = "text") -> str:
        """The graph before it runs, in a format of `goalgraph graph`. What repeats is shown once."""
        from goalgraph.views.render import render_graph

        draft = Draft(Cast(), sketch=True)
        self._add(draft, draft.add("input", description="What the pattern is given"))
        started = ev.RunStarted(run_id="", created=0, goal={"goal": self.name})
        patch = ev.PlanPatched(cause="plan", nodes=list(_sketched(draft.steps, None, ())))
        return render_graph(fold([started, patch]), format)

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """A tool that runs the pattern on its `input`, as steps within the calling step."""
        cast = Cast(name or self.name)
        self._add(Draft(cast), ANY_INPUT)

        async def call(args: dict[str, Any], context: Context) -> Any:
            return Stage(context, cast).play(self._add, literal(args["input"])).value

        about = description or f"Hand a task to {self.name}. {self._about}".strip()
        tool = driving_tool(cast.prefix, about, call, self._input_schema)
        tool.parts, tool.specialists = tuple(cast.tools.values()), cast.specialists
        tool.builtin_parts = tuple(cast.builtins)
        return tool

    @property
    def _about(self) -> str:
        """What it is good for, in a line."""
        return ""

    @property
    def _input_schema(self) -> dict[str, Any]:
        return {"description": "The whole task. Nothing else of your work is passed on."}

    def __repr__(self) -> str:
        return f"<{type(self).__name__.strip('_').lower()} {self.name}>"


@dataclass(frozen=True)
class PatternGoal:
    pattern: Pattern
    input: Any

    def to_goal(self) -> tuple[dict[str, Any], list[Tool]]:
        draft = Draft(Cast())
        answer = self.pattern._add(draft, literal(self.input))
        goal = {
            "goal": clipped(as_text(self.input).strip(), _GOAL_LENGTH) or self.pattern.name,
            "plan": {"steps": draft.steps, "answer": answer},
            "agents": {name: agent.to_dict() for name, agent in draft.cast.specialists.items()},
            "tools": list(draft.cast.builtins),
            "replan": "never",  # its shape is what the user asked for
        }
        return goal, list(draft.cast.tools.values())


def driving_tool(
    name: str,
    description: str,
    call: Callable[[dict[str, Any], Context], Awaitable[Any]],
    input_schema: dict[str, Any] | None = None,
) -> Tool:
    """A tool that only adds steps or asks, so entering it again does no harm and it needs no timeout."""
    schema = {"type": "object", "properties": {"input": input_schema or {}}, "required": ["input"]}
    return Tool.from_schema(name, description, schema, call, idempotent=True, timeout=math.inf)


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in "/@*<>{}\n"):
        raise InputError(f"a name is text without / @ * < > or braces, not {name!r:.60}")
    return name


def _sketched(steps: list[dict[str, Any]], parent: str | None, outer: tuple[str, ...]) -> Iterator[ev.Node]:
    nodes = compile_plan(Plan.read(steps), Rules(), outer).nodes
    prefix = "" if parent is None else f"{parent}/"
    for node in nodes:
        inner = node.spec.get("steps")
        yield ev.Node(prefix + node.id, [prefix + need for need in node.needs], node.spec, parent)
        if inner:
            yield from _sketched(inner, prefix + node.id, (*outer, *(each.id for each in nodes)))
