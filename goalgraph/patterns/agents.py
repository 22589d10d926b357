"""One agent, and agents that lead others."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from pydantic import TypeAdapter

from goalgraph.agent.prompting import paragraphs, prompt
from goalgraph.errors import InputError
from goalgraph.patterns.base import Pattern, checked_name
from goalgraph.patterns.drafting import Cast, Draft, Template
from goalgraph.patterns.members import Member, by_name, members, sources
from goalgraph.plan.goal import Specialist
from goalgraph.plan.references import fill, literal, whole_reference
from goalgraph.tools.builtin import BUILTINS
from goalgraph.tools.loading import tools_in
from goalgraph.wording import clipped


class Agent(Pattern):
    """A model with instructions and tools, which thinks, calls and observes until it has an output.

    `tools` are functions, built-in names, and other agents or patterns, each of which then works with a fresh
    context. `output_schema` is JSON Schema or a type, such as a pydantic model.
    """

    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        tools: Iterable[Any] = (),
        model: str | dict[str, Any] | None = None,
        output_schema: Any = None,
    ) -> None:
        self.name, self.instructions, self._model = checked_name(name), instructions, model
        self._tools = [tools] if isinstance(tools, str) else list(tools)
        is_schema = output_schema is None or isinstance(output_schema, dict)
        self._schema = output_schema if is_schema else TypeAdapter(output_schema).json_schema()

    def _adapted(self, duty: str = "", *, schema: Any = None, tools: Sequence[Any] = ()) -> Self:
        """A copy for a part in a pattern."""
        agent = copy.copy(self)
        agent.instructions, agent._tools = paragraphs(self.instructions, duty), [*self._tools, *tools]
        agent._schema = schema or self._schema
        return agent

    @property
    def _about(self) -> str:
        return clipped(self.instructions.strip().partition("\n")[0], 300)

    @property
    def _input_schema(self) -> dict[str, Any]:
        return {**super()._input_schema, "type": "string"}

    def _add(self, draft: Draft, given: Template, **fields: Any) -> Template:
        lines, inputs = [], {}
        for label, template in _labelled(given, ""):
            reference = whole_reference(template)
            if reference and not reference.path:  # it reaches the model marked as data
                inputs[reference.name] = label or "your input"
            elif template != "":
                text = template if isinstance(template, str) else _as_text(template)
                lines.append(f"{label}: {text}" if label else text)
        fields["description"] = "\n\n".join(lines).strip() or "Do your part, as your instructions say."
        if draft.sketch:
            fields["description"] = literal(self._about) or "An agent"
        delegates = [each for each in self._tools if isinstance(each, Pattern)]
        if draft.sketch and delegates:
            inner = draft.inner()
            for delegate in delegates:
                delegate._add(inner, given)
            return draft.add(self.name, description="Delegates as it sees fit", steps=inner.steps)
        specialist = draft.cast.specialist(self, self.name, lambda: self._specialist(draft.cast))
        return draft.add(self.name, agent=specialist, input_from=inputs, output_schema=self._schema, **fields)

    def _specialist(self, cast: Cast) -> Specialist:
        names = []
        for each in self._tools:
            if isinstance(each, str):
                if each in BUILTINS:  # any other name is of a tool that the run must bring
                    cast.builtins[each] = None
                names.append(each)
            elif isinstance(each, Pattern):
                names.append(cast.delegate(each, each.name, each.as_tool))
            else:
                names += map(cast.tool, tools_in(each))
        data = {"instructions": self.instructions, "tools": names, "model": self._model}
        return Specialist.read(data, what=f"the agent {self.name!r}")


def _labelled(template: Template, label: str) -> Iterator[tuple[str, Template]]:
    """The parts of an input: its fields, and every output within them."""
    if isinstance(template, dict) and (not label or sources(template)):
        for key, part in template.items():
            yield from _labelled(part, f"{label} {literal(key)}".strip())
    elif isinstance(template, list) and sources(template):
        for number, part in enumerate(template, 1):
            yield from _labelled(part, f"{label or 'input'} {number}")
    else:
        yield label, template


def _as_text(template: Template) -> str:
    """A template without references, as the template of its JSON text."""
    return str(literal(json.dumps(fill(template, str), ensure_ascii=False)))


def in_role(given: Pattern, duty: str, schema: dict[str, Any] | None = None) -> Pattern:
    """An agent is told what the pattern expects of it. Any other member is taken as it is."""
    return given._adapted(duty, schema=schema) if isinstance(given, Agent) else given


def coordinator(lead: Agent, *specialists: Member) -> Agent:
    """The lead splits the work, hands the parts to the specialists, in parallel where it can, and answers."""
    if not isinstance(lead, Agent):
        raise InputError(f"a coordinator's lead is an Agent, not {lead!r:.60}")
    team = by_name(members(specialists, "coordinator"))
    return lead._adapted(prompt("patterns", "coordinator"), tools=list(team.values()))


def hierarchical(lead: Agent, reports: dict[Agent, Any] | Sequence[Member]) -> Agent:
    """Coordinators within a coordinator: `hierarchical(chief, {editor: [writer, checker], analyst: []})`."""
    if isinstance(reports, dict):
        return coordinator(lead, *(hierarchical(sub, team) if team else sub for sub, team in reports.items()))
    return coordinator(lead, *reports)
