"""The keys of a goal file that concern tools."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from goalgraph.plan.builtin_settings import BuiltinSettings
from goalgraph.plan.fields import Form, PositiveCount, PositiveSeconds, listed, seconds
from goalgraph.plan.mcp_clients import with_our_servers_key
from goalgraph.plan.mcp_settings import Permission, ServerSettings
from goalgraph.plan.steps import Names

_RATE = re.compile(r"\s*(\d+\.?\d*(?:e-?\d+)?)\s*(?:(?:/|per)\s*([\d.]*)\s*([a-z]+)\s*)?")


def is_pattern(entry: str) -> bool:
    """Whether an entry in a list of tools may pick several of them, or none."""
    return "*" in entry or entry.startswith("tag:")


def read_rate(value: Any) -> tuple[int, float]:
    """Calls and the seconds in which they may start, from 5 (a second), "60/min" or "3/10s"."""
    match = _RATE.fullmatch(str(value).lower())
    calls = float(match[1]) if match else 0.0
    period = seconds(f"{match[2] or 1}{match[3] or 's'}") if match else None
    if not (0 < calls < 1e9 and isinstance(period, float) and period > 0):
        raise ValueError(f"expected calls a second, or a rate such as '60/min' or '3/10s', not {value!r}")
    return (int(calls), period) if calls.is_integer() else (1, period / calls)


def _a_rate(value: Any) -> Any:
    read_rate(value)
    return value


class ToolSettings(Form):
    """A goal's guards for a tool. They add to the tool's own and lift none."""

    timeout: PositiveSeconds | None = Field(None, description="Seconds for a call, in place of its own.")
    permission: Permission | None = Field(None, description="Raises its permission. `allow` waives one.")
    allow_args: dict[str, Annotated[list[Any], BeforeValidator(listed)]] | None = Field(
        None, description="For each argument named, the only values that it may have. `*` is a wildcard."
    )
    rate_limit: Annotated[Any, AfterValidator(_a_rate)] = Field(
        None, description="Calls a second in this run, or a rate such as `60/min`."
    )
    concurrency: PositiveCount | None = Field(None, description="Calls at once in this run.")
    cache: PositiveSeconds | None = Field(None, description="Seconds to keep an idempotent tool's results.")
    sends_data: bool | None = Field(
        None, description="Whether its arguments leave the machine. Under `untrusted`, that guards its calls."
    )
    untrusted_args: Names | None = Field(
        None, description="Arguments that may hold untrusted text without approval, such as a mail's body."
    )
    fallback: str | None = Field(None, description="The tool that gets the same arguments if this one fails.")
    undo: str | None = Field(None, description="The tool that reverses a call of this one.")


class ToolKeys(Form):
    tools: Names | None = Field(
        None, description="Built-in names, Python files and modules. Default: the read-only built-ins."
    )
    mcp_servers: dict[str, ServerSettings] = Field(
        default_factory=dict,
        alias="mcpServers",
        description="MCP servers. Their tools are named `name.tool`. `servers` means the same.",
    )
    allow: Names = Field(default_factory=list, description="Tools that may run without asking.")
    deny: Names = Field(default_factory=list, description="Tools that this run can neither see nor call.")
    tool_settings: dict[str, ToolSettings] = Field(
        default_factory=dict, description="Guards by tool name, `*` pattern or `tag:name`."
    )
    max_tools: PositiveCount = Field(
        30, description="With more tools than this, a model sees those that fit its task and can search."
    )
    builtins: BuiltinSettings = Field(default_factory=BuiltinSettings, description="The built-ins' settings.")

    @model_validator(mode="before")
    @classmethod
    def _pasted_servers(cls, data: Any) -> Any:
        return with_our_servers_key(data)
