"""What a model is told of its limits before it meets them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from goalgraph.tools.call.stopped_commands import runs_commands

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.plan.steps import Step
    from goalgraph.tools.define.tool import Tool


def step_limits(kit: Kit, step: Step, tools: Sequence[Tool]) -> str:
    """The turns and seconds of a sub-agent. One that has no tools needs only one turn."""
    if not tools:
        return ""
    limits = kit.limits
    timeouts = {tool.name: tool.timeout or limits.tool_timeout or math.inf for tool in tools}
    seconds = list(timeouts.values())
    usual = max(seconds, key=seconds.count)
    others = ", ".join(f"{name}: {_duration(time)}" for name, time in timeouts.items() if time != usual)
    step_timeout = step.timeout or limits.step_timeout
    parts = [
        f"{limits.max_turns} turn{'s' * (limits.max_turns > 1)}" if limits.max_turns else "",
        f"{_duration(step_timeout)} in all" if step_timeout else "",
        f"{_duration(usual)} for a call" + f" ({others})" * bool(others) if min(seconds) < math.inf else "",
    ]
    return f"Limits: {', '.join(filter(None, parts))}." if any(parts) else ""


def _duration(seconds: float) -> str:
    return "no limit" if seconds == math.inf else f"{seconds:g} s"


def sandbox_limits(kit: Kit, tools: Sequence[Tool]) -> str:
    """What the sandbox hides from those of the tools that run in it."""
    names = " and ".join(tool.name for tool in tools if runs_commands(tool))
    if not names:
        return ""
    from goalgraph.tools.builtin.commands import sandbox

    settings = kit.goal.builtins.sandbox
    if not sandbox.is_used(settings):
        return ""
    readable = "".join(f", {folder} (read-only)" for folder in settings.readable)
    return (
        f"The sandbox of {names} has {'' if settings.network else 'no network and '}no home folder. It shows "
        f"only the system's programs{readable} and the workspace, in which .git, .env and key files are "
        "hidden. Only changes to the workspace outlast a call."
    )
