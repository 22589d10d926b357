"""The tools by which a sub-agent steers its own step. They touch nothing outside, so they need no guard."""

from __future__ import annotations

from goalgraph.agent.excerpts import READ_OUTPUT, InternalTool
from goalgraph.agent.schemas import closed_object

# Marks a team's tools. Calling one again is no repetition if it brings something new.
TEAM_TAG = "goalgraph-team"
# The topic of the note by which such a tool says that its value is the step's output. Its data is the call's
# id.
HANDOVER_TOPIC = "handover"

GIVE_UP = InternalTool(
    "give_up", "Fail this step, when it can't be done.", closed_object({"reason": {"type": "string"}})
)
RETURN_RESULT = InternalTool(
    "return_result",
    "Send beside your last call: if that succeeds, its value is your output, which saves a turn.",
    closed_object({}),
)
ONLY_LOOKING = InternalTool(
    "only_looking", "Send beside calls that only investigate, so that none ends the step.", closed_object({})
)
# The tools on offer can't change in mid-conversation, so those that a search finds are called through this.
CALL_TOOL = InternalTool(
    "call_tool",
    "Call a tool that search_tools found.",
    closed_object({"name": {"type": "string"}, "args": {"type": "object", "additionalProperties": True}}),
)

CONTROLS = frozenset(tool.name for tool in (GIVE_UP, RETURN_RESULT, ONLY_LOOKING, CALL_TOOL, READ_OUTPUT))
