"""What models are shown of a run with untrusted sources, and what is kept from them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from goalgraph.agent.prompting import as_data, bullets, prompt, section
from goalgraph.plan.references import Reference
from goalgraph.plan.untrusted import Field, context_fields, masked
from goalgraph.tools.call.untrusted import exempt_arguments, is_guarded

if TYPE_CHECKING:
    from collections.abc import Sequence

    from goalgraph.agent.kit import Kit
    from goalgraph.plan.goal import Goal
    from goalgraph.tools.define.tool import Tool

_KINDS = {str: "string", dict: "object", list: "array", bool: "boolean", int: "number", float: "number"}


def inline_data(source: str, line: str) -> str:
    """One line, marked as data within a sentence."""
    return as_data(source, line).replace("\n", "")


def kind_of(value: Any) -> str:
    """A value's outermost type. The names within it may be a stranger's text."""
    return _KINDS.get(type(value), "null")


def shown_context(goal: Goal) -> Any:
    """The context without its untrusted fields, which reach only the steps that refer to them."""

    def stand_in(field: Field, value: Any) -> str:
        return (
            f"(an untrusted {kind_of(value)}, given only to a step that reads {Reference('context', field)})"
        )

    return masked(goal.context, context_fields(goal.untrusted, goal.context).values(), stand_in)


def planning_rules(kit: Kit, tools: Sequence[Tool]) -> str:
    """Which sources are untrusted, and how to plan so that few calls need approval."""
    if (guard := kit.toolbox.untrusted) is None:
        return ""
    sources = [tool.name for tool in tools if guard.is_source(tool)]
    sources += context_fields(kit.goal.untrusted, kit.goal.context)
    senders = [tool.name for tool in tools if tool.sends_data]
    exempt = [
        f"{tool.name}({', '.join(sorted(names))})"
        for tool in tools
        if is_guarded(tool) and (names := exempt_arguments(tool))
    ]
    facts = {
        "Untrusted, since strangers write them": sources,
        "These send data out, and count as [effect] here": senders,
        "These arguments may be untrusted": exempt,
    }
    listed = bullets(f"{title}: {', '.join(names)}" for title, names in facts.items() if names)
    return section("Untrusted text", filter(None, [listed, prompt("planner", "untrusted")]))
