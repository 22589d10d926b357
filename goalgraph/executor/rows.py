"""Reads an MCP tool's result as rows for `for_each`.

Many servers send a list as one block for each row. One row then looks like a value, and none like null.
"""

from __future__ import annotations

from typing import Any

from goalgraph.plan.mcp_settings import tool_prefix
from goalgraph.plan.references import Lookup, Reference, as_text, parse
from goalgraph.record.rows import blocks_of
from goalgraph.record.scope import Scope
from goalgraph.wording import clipped


def server_rows(scope: Scope, for_each: Any, lookup: Lookup) -> list[Any] | None:
    """The rows, if `for_each` names the whole result of a server's tool and that is not a list already."""
    record = scope.record
    servers = record.goal.get("mcpServers")
    parts = parse(for_each.strip()) if servers and isinstance(for_each, str) else ()
    if len(parts) != 1 or not isinstance(parts[0], Reference) or parts[0].path:
        return None
    source, value = record.steps.get(parts[0].name), lookup(parts[0].name)
    if source is None or value is not source.output or isinstance(value, list):
        return None
    if not str(source.node.spec.get("tool")).startswith(tuple(map(tool_prefix, servers or ()))):
        return None
    if value is None:
        return []
    if isinstance(value, str) and (blocks := blocks_of(record, source)):
        return blocks
    if not _may_be_one_row(value):
        return None
    scope.note(
        f"for_each took {parts[0]}, which is no list, as one row: {clipped(as_text(value), 80)}", "warning"
    )
    return [value]


def _may_be_one_row(value: Any) -> bool:
    """Lines of text, and an object around a list, are more likely to hold the rows than to be one."""
    if isinstance(value, str):
        return bool(value.strip()) and "\n" not in value.strip() and "[" not in value
    if not isinstance(value, dict):
        return False
    lists = [field for field in value.values() if isinstance(field, list)]
    holds_rows = any(isinstance(item, dict) for field in lists for item in field)
    return not holds_rows and len(value) > 2 * len(lists)
