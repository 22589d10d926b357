"""The warnings on a plan under `atomic`: the effects in it that could not be taken back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from goalgraph import events as ev
from goalgraph.agent.kit import Kit
from goalgraph.plan.scoping import nested
from goalgraph.tools.define.tool import Tool
from goalgraph.wording import some_of


def undo_warnings(kit: Kit, nodes: Iterable[ev.Node]) -> list[ev.Event]:
    """A warning for each tool that a step may call, whose effect would remain if the run fell short."""
    if not kit.goal.atomic:
        return []
    steps: dict[Tool, dict[str, None]] = {}
    for node in nodes:
        for spec in nested(node.spec):
            for tool in _within_reach(kit, spec):
                steps.setdefault(tool, {})[repr(node.id)] = None
    return [
        ev.Noted(
            text=f"the run is atomic, but {tool.name} in step {some_of(ids, 3)} {lack}, "
            "so its effect would remain",
            level="warning",
            topic="undo",
        )
        for tool, ids in steps.items()
        if (lack := _lack(kit, tool))
    ]


def _within_reach(kit: Kit, spec: Mapping[str, Any]) -> Iterator[Tool]:
    toolbox, only = kit.toolbox, spec.get("tools")
    if "tool" in spec:
        only = [spec["tool"]]
    elif not spec.keys().isdisjoint(("code", "steps", "ask")):
        only = only if "code" in spec and only else []
    elif only is None and (agent := kit.goal.agents.get(spec.get("agent", ""))):
        only = agent.tools
    tools = toolbox.matching(only)
    for tool in tools:
        if tool.fallback is not None and (other := toolbox.tools.find(tool.fallback)) and other not in tools:
            tools.append(other)
    undos = {toolbox.tools.undo_of(tool) for tool in tools}
    return (tool for tool in tools if tool.has_effect and tool not in undos)


def _lack(kit: Kit, tool: Tool) -> str:
    undo = kit.toolbox.tools.undo_of(tool)
    if undo is None:
        return "has no undo"
    withheld = kit.toolbox.tools.withheld(undo)
    return f"can't be undone ({withheld})" if withheld else ""
