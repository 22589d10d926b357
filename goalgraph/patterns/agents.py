"""`Agent`, and the patterns in which one agent leads others."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from pydantic import TypeAdapter

from goalgraph.agent.prompting import paragraphs, prompt
from goalgraph.agent.turn_tools import CHOOSER_ARGUMENTS
from goalgraph.errors import InputError
from goalgraph.patterns.base import Member, Pattern, by_name, checked_name, members, referenced_steps
from goalgraph.patterns.builder import ITEM, Namespace, PlanBuilder, Template
from goalgraph.plan.goal import Specialist
from goalgraph.plan.references import fill, literal, whole_reference
from goalgraph.plan.steps import Step
from goalgraph.tools.adapters.base import Toolset
from goalgraph.tools.builtin import BUILTINS
from goalgraph.tools.define.tool import Tool
from goalgraph.tools.find.registry import tools_in
from goalgraph.wording import clipped


class Agent(Pattern):
    """A model with instructions and tools, which it calls in a loop until it has an output.

    Args:
        name: Its name, which it is told.
        instructions: Its part of the task. Without any, it takes its name as its part.
        tools: Functions, names of built-in tools, and other agents or patterns. Each agent among them works
            with a fresh context.
        model: A model's name or settings. The default is the run's.
        output_schema: JSON Schema or a type, such as a pydantic model.
        max_turns: Replaces `limits.max_turns` for this agent.
        timeout: Replaces `limits.step_timeout` for this agent.
        choose_tools: Called before each turn, with those of `turn`, `calls`, `tools` and `task` that it
            names. It returns the names of the tools that the agent may call in that turn.
    """

    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        tools: Iterable[Any] = (),
        model: str | dict[str, Any] | None = None,
        output_schema: Any = None,
        max_turns: int | None = None,
        timeout: float | str | None = None,
        choose_tools: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.instructions, self._model = checked_name(name), instructions, model
        self._has_instructions = bool(instructions.strip())
        self._tools = [tools] if isinstance(tools, str) else list(tools)
        is_schema = output_schema is None or isinstance(output_schema, dict)
        self._schema = output_schema if is_schema else TypeAdapter(output_schema).json_schema()
        what = f"the agent {name!r}"
        self._max_turns = Specialist.read({"max_turns": max_turns}, what=what).max_turns
        self._timeout = Step.read({"id": name, "timeout": timeout}, what=what).timeout
        self._chooser = None if choose_tools is None else _chooser(choose_tools, what)

    def _with_role(self, role: str = "", *, schema: Any = None, tools: Sequence[Any] = ()) -> Self:
        """A copy of the agent with the extra instructions, output schema and tools that a pattern needs."""
        agent = copy.copy(self)
        agent.instructions, agent._tools = paragraphs(self.instructions, role), [*self._tools, *tools]
        agent._schema = schema or self._schema
        return agent

    @property
    def _summary(self) -> str:
        return clipped(self.instructions.strip().partition("\n")[0], 300)

    @property
    def _input_schema(self) -> dict[str, Any]:
        return {**super()._input_schema, "type": "string"}

    def _build(self, builder: PlanBuilder, given: Template, **fields: Any) -> Template:
        lines, inputs = [], {}
        for label, template in _labelled(given, ""):
            reference = whole_reference(template)
            # `input_from` marks the value as data for the model.
            if reference and not reference.path and template != ITEM:
                inputs[reference.name] = label or "your input"
            elif template != "":
                text = template if isinstance(template, str) else _as_text(template)
                lines.append(f"{label}: {text}" if label else text)
        if feedback := builder.offered.get("feedback"):
            lines.append(f"The last round's result was not accepted. The feedback on it: {feedback}")
        fields["description"] = "\n\n".join(lines).strip() or "Do your part, as your instructions say."
        if builder.preview:
            fields["description"] = literal(self._summary) or "An agent"
        delegates = [each for each in self._tools if isinstance(each, Pattern)]
        if builder.preview and delegates:
            inner = builder.inner()
            for delegate in delegates:
                delegate._build(inner, given)
            return builder.add(self.name, description="Delegates as it sees fit", steps=inner.steps)
        specialist = builder.namespace.specialist(
            self, self.name, lambda: self._specialist(builder.namespace)
        )
        if self._timeout:
            fields["timeout"] = self._timeout
        return builder.add(
            self.name, agent=specialist, input_from=inputs, output_schema=self._schema, **fields
        )

    def _specialist(self, namespace: Namespace) -> Specialist:
        names = []
        for each in self._tools:
            if isinstance(each, str):
                if each in BUILTINS:  # the run must supply a tool of any other name
                    namespace.builtins[each] = None
                names.append(each)
            elif isinstance(each, Pattern):
                names.append(namespace.delegate(each, each.name, each.as_tool))
            else:
                tools = tools_in(each)
                if any(isinstance(tool, Toolset) for tool in tools):
                    raise InputError(
                        f"the agent {self.name!r} has a toolset whose tools are known only in a run. "
                        "Give it to `run(tools=...)`, and give the agent the tools' names"
                    )
                names += map(namespace.tool, tools)
        introduction = prompt("patterns", "named" if self._has_instructions else "only_named")
        data = {
            "instructions": paragraphs(introduction.format(name=self.name), self.instructions),
            "tools": names,
            "model": self._model,
            "max_turns": self._max_turns,
        }
        if chooser := self._chooser:
            data["choose_tools"] = namespace.generated_tool(chooser, chooser.name, lambda: chooser)
        return Specialist.read(data, what=f"the agent {self.name!r}")


def _chooser(function: Callable[..., Any], what: str) -> Tool:
    if not callable(function):
        raise InputError(f"{what}: choose_tools is a function, not {function!r:.60}")
    if isinstance(function, Tool):
        tool = function.with_options(name="choose_tools")
    else:
        tool = Tool(function, name="choose_tools", idempotent=True)
    if unknown := [name for name in tool.parameters.get("required", ()) if name not in CHOOSER_ARGUMENTS]:
        raise InputError(
            f"{what}: choose_tools can take {', '.join(CHOOSER_ARGUMENTS)}, but not {unknown[0]!r}"
        )
    return tool


def _labelled(template: Template, label: str) -> Iterator[tuple[str, Template]]:
    """Split an input into labelled parts: its fields, and every step output within them."""
    if isinstance(template, dict) and (not label or referenced_steps(template)):
        for key, part in template.items():
            yield from _labelled(part, f"{label} {literal(key)}".strip())
    elif isinstance(template, list) and referenced_steps(template):
        for number, part in enumerate(template, 1):
            yield from _labelled(part, f"{label or 'input'} {number}")
    else:
        yield label, template


def _as_text(template: Template) -> str:
    """Convert a template that has no references to the template of its JSON text."""
    return str(literal(json.dumps(fill(template, str), ensure_ascii=False)))


def with_role(given: Pattern, role: str, schema: dict[str, Any] | None = None) -> Pattern:
    """Tell an agent what the pattern expects of it. Any other member is returned unchanged."""
    return given._with_role(role, schema=schema) if isinstance(given, Agent) else given


def coordinator(lead: Agent, *specialists: Member) -> Agent:
    """The lead splits the work, hands the parts to the specialists, in parallel where it can, and answers.

    Args:
        lead: The agent that gets the input.
        *specialists: The members that it may call as tools.
    """
    if not isinstance(lead, Agent):
        raise InputError(f"a coordinator's lead is an Agent, not {lead!r:.60}")
    team = by_name(members(specialists, "coordinator"))
    return lead._with_role(prompt("patterns", "coordinator"), tools=list(team.values()))


def hierarchical(lead: Agent, reports: dict[Agent, Any] | Sequence[Member]) -> Agent:
    """Coordinators within a coordinator: `hierarchical(chief, {editor: [writer, checker], analyst: []})`.

    Args:
        lead: The agent that gets the input.
        reports: The members under it, as a list, or as a dict that gives each one's own reports.
    """
    if isinstance(reports, dict):
        return coordinator(lead, *(hierarchical(sub, team) if team else sub for sub, team in reports.items()))
    return coordinator(lead, *reports)
