"""Chooses the tools that a model is shown. Where the context window is short they give way, not the goal."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from goalgraph.agent.prompting import tool_list
from goalgraph.agent.signatures import signatures
from goalgraph.models.protocol import count_tokens
from goalgraph.tools.find.search import ranked, search_tools
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph.agent.conversation import Conversation
    from goalgraph.agent.kit import Kit
    from goalgraph.tools.define.tool import Tool

_PLANNING_RULES = 1600  # about the tokens of the instructions
_AGENT_RULES = 600
_FEWEST = 3


def planning_tools(conversation: Conversation, kit: Kit, topic: str) -> list[Tool]:
    """The tools to list for a planner, a replanner or a critic. `topic` holds the goal."""
    tools, room = kit.toolbox.select(topic), conversation.room - count_tokens(topic) - _PLANNING_RULES
    if conversation.traits.small:
        return _fitted(conversation, tools, topic, room, lambda some: tool_list(some, brief=True))
    return _fitted(conversation, tools, topic, room, lambda some: signatures(some, {}, kit.goal.allow))


def step_tools(conversation: Conversation, kit: Kit, topic: str, only: Collection[str] | None) -> list[Tool]:
    """The tools to offer a sub-agent. Half of the room that its task leaves is kept for their results."""
    room = (conversation.room - count_tokens([topic, kit.goal.goal]) - _AGENT_RULES) // 2
    brief = conversation.traits.small and not conversation.traits.native_tools
    tools = kit.toolbox.select(topic, only)
    return _fitted(conversation, tools, topic, room, lambda some: tool_list(some, brief=brief))


def _fitted(
    conversation: Conversation,
    tools: list[Tool],
    topic: str,
    room: int,
    text: Callable[[Sequence[Tool]], str],
) -> list[Tool]:
    """Shortens the descriptions, and then leaves out the tools that match the topic least."""
    if not tools or count_tokens(text(tools)) <= room:
        return tools
    short = [_shortened(tool) for tool in tools if tool is not search_tools]
    best = list(dict.fromkeys([*ranked(short, topic), *short]))
    while len(best) > _FEWEST and count_tokens(text([*best, search_tools])) > room:
        best.pop()
    is_whole = len(best) == len(tools)
    if not is_whole or any(tool not in tools for tool in short):
        shown = "only a sentence on each tool" if is_whole else f"only {len(best)} of {len(tools)} tools"
        window = f"a context window of {conversation.traits.context_tokens:,} tokens"
        conversation.scope.note(f"to fit {window}, the model was shown {shown}", "warning", "tools")
    return [tool for tool in short if tool in best] + ([] if is_whole else [search_tools])


def _shortened(tool: Tool) -> Tool:
    first = clipped(re.split(r"(?<=[.!?。])\s|\n\n", tool.description.strip(), maxsplit=1)[0], 160)
    return tool if first == tool.description.strip() else tool.with_options(description=first)
