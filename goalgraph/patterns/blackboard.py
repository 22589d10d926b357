"""A team's blackboard. A write names the version that it replaces, so none is lost unseen."""

from __future__ import annotations

from typing import Any

from goalgraph.patterns.room import Room
from goalgraph.plan.references import as_text
from goalgraph.tools.context import Context
from goalgraph.tools.definition import ToolError, tool


def _board(room: Room) -> dict[str, dict[str, Any]]:
    return {
        entry["key"]: {k: entry[k] for k in ("value", "version", "by")} for entry in room.entries("board")
    }


@tool(name="team.read_board", idempotent=True)
async def read_board(context: Context, key: str | None = None) -> dict[str, Any]:
    """Read the team's blackboard, or one key of it. Each entry has its value, version and writer."""
    return {name: entry for name, entry in _board(Room(context)).items() if key in (None, name)}


@tool(name="team.write_board", idempotent=True)
async def write_board(key: str, value: Any, context: Context, version: int = 0) -> dict[str, int]:
    """Write to the team's blackboard. To change an entry, give the version of it that you last read."""
    room = Room(context)
    if room.written("board") is None:
        present = _board(room).get(key, {"version": 0})
        if present["version"] != version:
            raise ToolError(
                f"{key!r} is not at version {version}, so nothing was written: {as_text(present)}"
            )
        room.write("board", {"key": key, "value": value, "version": version + 1, "by": room.me})
    return {"version": version + 1}
