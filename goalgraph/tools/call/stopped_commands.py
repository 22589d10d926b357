"""The way on after `shell` or `python` has timed out.

Unlike a request that may still arrive, the command is known to have been killed. It may be partly done, so
the very same one is repeated only with a person's approval.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalgraph import events as ev
    from goalgraph.tools.define.tool import Tool

STOPPED = (
    "It was stopped, and may be partly done, so look at what it changed. Work that is safe to repeat, such "
    "as a test run, can be run again in smaller parts. The very same command needs a person's approval."
)
REPEAT = "The same command timed out earlier, and may be partly done."


def runs_commands(tool: Tool) -> bool:
    """Whether it is the built-in `shell` or `python`, under whatever name."""
    return str(getattr(tool.function, "__module__", "")).startswith("goalgraph.tools.builtin.commands")


def was_stopped(returned: ev.ToolReturned | None) -> bool:
    return returned is not None and returned.outcome == "timeout" and STOPPED in (returned.error or "")
