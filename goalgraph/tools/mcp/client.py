"""Offer the tools of a goal's MCP servers as ordinary tools."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import mcp_types as types

from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.plan.mcp_settings import OAuthSettings, ServerSettings, expand_variables, tool_prefix
from goalgraph.redaction import Redactor
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.tools.execute.context import in_run
from goalgraph.tools.mcp.oauth import browser_sign_in
from goalgraph.tools.mcp.results import result_value, value_schema
from goalgraph.tools.mcp.server import Server
from goalgraph.wording import some_of

_SIGN_IN_SECONDS = 600

# Where the host has set up no logging, Python would print the SDK's warnings, with tracebacks.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Offer(NamedTuple):
    """What a goal's servers bring to a run."""

    tools: list[Tool]
    notes: list[str]  # what was ignored, converted or left out
    secrets: list[str]


@asynccontextmanager
async def open_servers(settings: Mapping[str, ServerSettings], workspace: Path) -> AsyncIterator[Offer]:
    """Start all servers at once and yield their tools. Raises InputError, listing each that can't be used."""
    servers = [Server(name, entry, workspace) for name, entry in settings.items() if not entry.disabled]
    try:
        offer, faults = Offer([], [], []), []
        for server in servers:
            try:
                offer.tools.extend(_selected_tools(server, await server.tools(), offer.notes))
            except GoalgraphError as error:
                faults.append(Redactor([*server.secrets, *server.settings.secrets]).redact(str(error)))
            offer.secrets.extend(server.secrets)
        if faults:
            raise InputError("not all MCP servers can be used", faults)
        yield offer
    finally:
        for server in servers:
            server.close()
        if servers:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([server.task for server in servers])


async def sign_in(
    name: str, settings: ServerSettings, workspace: Path, show: Callable[[str], Awaitable[None]]
) -> Path | None:
    """Have a person sign in at the address that `show` gets. Raises InputError.

    Returns the file with the tokens, or None if the server asks for none.
    """
    written = settings.oauth or OAuthSettings()
    given = {key: text for key in ("client_id", "client_secret") if (text := getattr(written, key))}
    oauth = written.model_copy(update={key: expand_variables(text, workspace) for key, text in given.items()})
    async with browser_sign_in(expand_variables(settings.url or "", workspace), oauth, show) as (auth, file):
        server = Server(
            name, settings.model_copy(update={"start_timeout": _SIGN_IN_SECONDS}), workspace, auth
        )
        try:
            await server.tools()
        except ToolError as error:
            raise InputError(str(error)) from None
        finally:
            server.close()
            with anyio.CancelScope(shield=True):
                await server.task
    return file.path if file.held.tokens else None


def _selected_tools(server: Server, listed: list[types.Tool], notes: list[str]) -> list[Tool]:
    """The tools that the settings pick. One that can't be used is left out, and `notes` gets the reason."""
    settings, names = server.settings, [entry.name for entry in listed]
    for pattern in [*(settings.tools or ()), *settings.overrides]:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = did_you_mean(pattern, names, 3) or f"; it has {some_of(names, 30) or 'none'}"
            hint = f"; {server.listing.notes[pattern]}" if pattern in server.listing.notes else hint
            raise InputError(f"the MCP server {server.name!r} has no tool {pattern!r}{hint}")

    def is_picked(name: str) -> bool:
        wanted = settings.tools is None or any(fnmatchcase(name, pattern) for pattern in settings.tools)
        return wanted and not any(fnmatchcase(name, pattern) for pattern in settings.disabled_tools)

    tools, own = (
        [],
        [*settings.notes, *(note for name, note in server.listing.notes.items() if is_picked(name))],
    )
    for entry in listed:
        try:
            tools += [_tool(server, entry)] if is_picked(entry.name) else []
        except InputError as error:
            own.append(f"its tool {entry.name!r} is left out: {'; '.join(error.faults) or error}")
    notes += (f"mcpServers.{server.name}: {note}" for note in own)
    return tools


def _options(entry: types.Tool, settings: ServerSettings) -> dict[str, Any]:
    hints = entry.annotations or types.ToolAnnotations()
    reads_only = bool(hints.read_only_hint and not hints.destructive_hint)
    if_it_writes = "sensitive" if hints.destructive_hint is False else "dangerous"
    options: dict[str, Any] = {
        "permission": "safe" if reads_only else if_it_writes,
        "idempotent": reads_only or bool(hints.idempotent_hint),
        "sends_data": hints.open_world_hint is not False,
    }
    if settings.call_timeout:
        options["timeout"] = settings.call_timeout
    # An override under the tool's exact name is applied last, so it wins over patterns.
    for pattern in sorted(settings.overrides, key=entry.name.__eq__):
        if fnmatchcase(entry.name, pattern):
            options |= settings.overrides[pattern].to_dict()
    return options


def _tool(server: Server, entry: types.Tool) -> Tool:
    output_schema = server.listing.output_schemas.get(entry.name)

    async def call(args: dict[str, Any], context: Context) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress / total if total else None)

        try:
            result = await server.call(entry.name, args, report)
        finally:
            if renewed := server.secrets - in_run(context).toolbox.secrets:
                in_run(context).toolbox.add_secrets(renewed)
        return result_value(result, output_schema, context)

    return Tool.from_schema(
        tool_prefix(server.name) + entry.name,
        (entry.description or entry.title or "").strip(),
        entry.input_schema,
        call,
        returns=value_schema(output_schema),
        **_options(entry, server.settings),
    )
