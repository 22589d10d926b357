"""The tools of a goal's MCP servers, as tools like any other."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.plan.mcp_settings import ServerSettings
from goalgraph.tools.context import Context
from goalgraph.tools.definition import Tool
from goalgraph.tools.mcp.results import value_of, value_schema
from goalgraph.tools.mcp.server import Server
from goalgraph.wording import some_of

# Where the host has set up no logging, Python would print the SDK's warnings, with tracebacks.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


@asynccontextmanager
async def open_servers(settings: Mapping[str, ServerSettings], workspace: Path) -> AsyncIterator[list[Tool]]:
    """Start the servers, all at once. Raises InputError with each one that can't be used."""
    servers = [Server(name, entry, workspace) for name, entry in settings.items() if not entry.disabled]
    try:
        tools, faults = [], []
        for server in servers:
            try:
                tools += _offered(server, await server.tools())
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
                await asyncio.wait([server.owner for server in servers])


def _offered(server: Server, listed: list[types.Tool]) -> list[Tool]:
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
    # A tool's own name counts for more than a pattern, wherever it stands.
    for pattern in sorted(settings.overrides, key=entry.name.__eq__):
        if fnmatchcase(entry.name, pattern):
            options |= settings.overrides[pattern].to_dict()
    return options


def _tool(server: Server, entry: types.Tool) -> Tool:
    async def call(args: dict[str, Any], context: Context) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress / total if total else None)

        return value_of(await server.call(entry.name, args, report), entry.output_schema)

    return Tool.from_schema(
        f"{server.name}.{entry.name}",
        (entry.description or entry.title or "").strip(),
        entry.input_schema,
        call,
        returns=value_schema(entry.output_schema),
        **_options(entry, server.settings),
    )
