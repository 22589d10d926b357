"""Offer the tools of a goal's MCP servers as ordinary tools, and convert their results to step outputs."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.plan.mcp_settings import ServerSettings
from goalgraph.plan.references import as_text
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.tools.mcp.server import Server
from goalgraph.wording import some_of

# Where the host has set up no logging, Python would print the SDK's warnings, with tracebacks.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


@asynccontextmanager
async def open_servers(settings: Mapping[str, ServerSettings], workspace: Path) -> AsyncIterator[list[Tool]]:
    """Start all servers at once and yield their tools. Raises InputError, listing each that can't be used."""
    servers = [Server(name, entry, workspace) for name, entry in settings.items() if not entry.disabled]
    try:
        tools, faults = [], []
        for server in servers:
            try:
                tools += _selected_tools(server, await server.tools())
            except GoalgraphError as error:
                faults.append(str(error))
        if faults:
            raise InputError("not all MCP servers can be used", faults)
        yield tools
    finally:
        for server in servers:
            server.close()
        if servers:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([server.task for server in servers])


def _selected_tools(server: Server, listed: list[types.Tool]) -> list[Tool]:
    settings, names = server.settings, [entry.name for entry in listed]
    for pattern in [*(settings.tools or ()), *settings.overrides]:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = did_you_mean(pattern, names, 3) or f"; it has {some_of(names, 30) or 'none'}"
            raise InputError(f"the MCP server {server.name!r} has no tool {pattern!r}{hint}")
    return [
        _tool(server, entry)
        for entry in listed
        if settings.tools is None or any(fnmatchcase(entry.name, pattern) for pattern in settings.tools)
    ]


def _options(entry: types.Tool, settings: ServerSettings) -> dict[str, Any]:
    hints = entry.annotations or types.ToolAnnotations()
    reads_only = bool(hints.read_only_hint and not hints.destructive_hint)
    if_it_writes = "sensitive" if hints.destructive_hint is False else "dangerous"
    options = {
        "permission": "safe" if reads_only else if_it_writes,
        "idempotent": reads_only or bool(hints.idempotent_hint),
    }
    # An override under the tool's exact name is applied last, so it wins over patterns.
    for pattern in sorted(settings.overrides, key=entry.name.__eq__):
        if fnmatchcase(entry.name, pattern):
            options |= settings.overrides[pattern].to_dict()
    return options


def _tool(server: Server, entry: types.Tool) -> Tool:
    async def call(args: dict[str, Any], context: Context) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress / total if total else None)

        return _result_value(await server.call(entry.name, args, report), entry.output_schema)

    return Tool.from_schema(
        f"{server.name}.{entry.name}",
        (entry.description or entry.title or "").strip(),
        entry.input_schema,
        call,
        returns=_value_schema(entry.output_schema),
        **_options(entry, server.settings),
    )


def _result_value(result: types.CallToolResult, output_schema: dict[str, Any] | None) -> Any:
    """Convert a tool's result to a step's output. Raises ToolError if the result reports an error."""
    blocks = [_block(block) for block in result.content]
    structured = result.structured_content
    if result.is_error:
        said = "\n".join(map(as_text, blocks if blocks or structured is None else [structured]))
        raise ToolError(said.strip() or "the tool reported an error and gave no reason")
    if structured is not None:
        return structured["result"] if _is_wrapped(output_schema or {}) else structured
    if all(isinstance(block, types.TextContent) for block in result.content):
        return _data_or_text("\n".join(blocks)) if blocks else None
    return blocks[0] if len(blocks) == 1 else blocks


def _value_schema(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `_result_value` returns."""
    if output_schema is None or not _is_wrapped(output_schema):
        return output_schema
    return {"$defs": output_schema.get("$defs", {}), **output_schema["properties"]["result"]}


def _is_wrapped(schema: dict[str, Any]) -> bool:
    """Whether the value comes inside `{"result": …}`, because the protocol long allowed only objects."""
    fields = schema.get("properties") or {}
    return list(fields) == schema.get("required") == ["result"] and isinstance(fields["result"], dict)


def _data_or_text(text: str) -> Any:
    """Parse text that is JSON, as many servers send, so that references can reach its fields."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _block(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return f"data:{block.mime_type};base64,{block.data}"
    if isinstance(block, types.EmbeddedResource):
        resource = block.resource
        if isinstance(resource, types.TextResourceContents):
            return resource.text
        return f"data:{resource.mime_type or 'application/octet-stream'};base64,{resource.blob}"
    return block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"type", "meta"})
