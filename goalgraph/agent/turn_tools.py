"""The tools that a specialist may call in one turn, as its `choose_tools` decides.

The list of tools that the model is sent never changes. So the choice is told in words, and enforced at the
call.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from goalgraph.errors import WorkError, did_you_mean
from goalgraph.plan.references import as_text
from goalgraph.wording import clipped

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.agent.actions import Call
    from goalgraph.agent.kit import Kit
    from goalgraph.record.scope import Scope

CHOOSER_ARGUMENTS = ("turn", "calls", "tools", "task")


class TurnTools:
    """Calls the chooser before each turn. It is a journaled call, so a resume finds the same choice."""

    def __init__(
        self, scope: Scope, kit: Kit, chooser: str, only: list[str] | None, task: str, key: str
    ) -> None:
        self._scope, self._kit, self._chooser, self._task, self._key = scope, kit, chooser, task, key
        self._names = [tool.name for tool in kit.toolbox.matching(only) if tool.name != chooser]
        self._calls: list[dict[str, Any]] = []
        self.allowed = self._names

    def observe(self, tool: str, args: dict[str, Any], returned: ev.ToolReturned) -> None:
        error = None if returned.outcome == "ok" else returned.error or returned.outcome
        self._calls.append({"tool": tool, "args": args, "output": returned.value, "error": error})

    async def choose(self, turn: int) -> str:
        """Sets `allowed`, and returns what to tell the model if that has changed. Raises WorkError."""
        toolbox = self._kit.toolbox
        tool = toolbox.tools.get(self._chooser)
        wanted = tool.parameters.get("properties", ()) if tool else ()
        known = dict(zip(CHOOSER_ARGUMENTS, (turn, list(self._calls), self._names, self._task), strict=True))
        args = {name: value for name, value in known.items() if name in wanted}
        returned = await toolbox.call(
            self._scope, f"{self._key}:tools:{turn}", self._chooser, args, only=[self._chooser]
        )
        if returned.outcome != "ok":
            raise WorkError(f"choose_tools failed: {returned.error or returned.outcome}")
        before, self.allowed = self.allowed, self._named(returned.value)
        if self.allowed == before:
            return ""
        listed = (
            f"only these of your tools: {', '.join(self.allowed)}" if self.allowed else "none of your tools"
        )
        return f"From this turn on, until you are told otherwise, you may call {listed}."

    def checked(self, call: Call) -> Call:
        """The call, with an error if it is of one of the agent's tools that this turn does not allow."""
        if call.error or call.tool in self.allowed or call.tool not in self._names:
            return call
        allowed = ", ".join(self.allowed) or "no tools"
        return replace(call, error=f"{call.tool} may not be called in this turn, which allows {allowed}")

    def _named(self, choice: Any) -> list[str]:
        if not isinstance(choice, list) or not all(isinstance(name, str) for name in choice):
            raise WorkError(
                f"choose_tools must return a list of tools' names, not {clipped(as_text(choice), 200)}"
            )
        chosen = set()
        for name in choice:
            # Within a pattern that is a tool, a delegate's name has that tool's as a prefix.
            found = [name] if name in self._names else [n for n in self._names if n.endswith(f".{name}")]
            if not found:
                hint = (
                    did_you_mean(name, self._names) or f"; its tools are {', '.join(self._names) or 'none'}"
                )
                raise WorkError(f"choose_tools chose {name[:80]!r}, which the agent does not have{hint}")
            chosen.update(found)
        return [name for name in self._names if name in chosen]
