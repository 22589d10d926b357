"""The keys of a goal file that concern tools."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from goalgraph.plan.fields import Form
from goalgraph.plan.steps import Names


class ToolKeys(Form):
    tools: Names | None = Field(
        None, description="Built-in names, Python files and modules. Default: the read-only built-ins."
    )
    mcp_servers: dict[str, Any] = Field(default_factory=dict, alias="mcpServers", description="MCP servers.")
    allow: Names = Field(default_factory=list, description="Tools that may run without asking.")
