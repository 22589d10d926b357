"""One MCP server for the length of a run.

The SDK's connections must be closed by the task that opened them, so each server has a task that does both,
again after each death. Calls from any other task borrow the connection.
"""

from __future__ import annotations

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from goalgraph.errors import GoalgraphError
from goalgraph.plan.mcp_settings import ServerSettings
from goalgraph.tools.definition import ConnectionLost, Retry, ToolError
from goalgraph.tools.mcp.transports import Transport, transport_for

_WATCH_SECONDS = 0.25
_MAX_PAGES = 1000


class _Life:
    """One connection, from the wish for it to its end."""

    transport: Transport | None = None
    client: Client | None = None
    failure = "it has exited"

    def __init__(self) -> None:
        self.tools: list[types.Tool] = []
        self.settled, self.ending, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def is_usable(self) -> bool:
        return not (self.ending.is_set() or (self.transport and self.transport.is_gone()))

    def told(self, reason: str) -> str:
        words = self.transport.last_words() if self.transport else ""
        if "\n" in words:
            return f"{reason}. Its last words:\n{words}"
        return f"{reason} ({words})" if words else reason


class Server:
    def __init__(self, name: str, settings: ServerSettings, workspace: Path) -> None:
        self.name, self.settings, self._workspace = name, settings, workspace
        self._closing = False
        self._wanted: asyncio.Queue[_Life | None] = asyncio.Queue()
        self._life = _Life()
        self._wanted.put_nowait(self._life)
        self.owner = asyncio.create_task(self._own(), name=f"goalgraph-mcp-{name}")

    def close(self) -> None:
        """`owner` ends when the server is gone and reaped."""
        self._closing = True
        self._life.ending.set()
        self._wanted.put_nowait(None)

    async def _own(self) -> None:
        while life := await self._wanted.get():
            try:
                if not life.ending.is_set():
                    await self._live(life)
            except Exception as error:
                life.failure = _reason(error)
            finally:
                life.client = None
                for event in (life.settled, life.ending, life.ended):
                    event.set()

    async def _live(self, life: _Life) -> None:
        transport = life.transport = transport_for(self.settings, self._workspace)
        identity = types.Implementation(name="goalgraph", version=version("goalgraph"))
        scope = anyio.CancelScope()
        watcher = asyncio.create_task(self._watch(life, transport, scope))
        try:
            with scope:
                async with Client(transport.streams(), client_info=identity, cache=None) as client:
                    life.tools = await _all_tools(client)
                    life.client = client
                    life.settled.set()
                    await anyio.sleep_forever()
        finally:
            watcher.cancel()

    async def _watch(self, life: _Life, transport: Transport, scope: anyio.CancelScope) -> None:
        deadline = anyio.current_time() + self.settings.start_timeout
        # A child of a dead server can hold its pipes open, so the end of the stream is not enough to go by.
        while life.is_usable():
            if life.client is None and anyio.current_time() > deadline:
                life.failure = (
                    f"no list of tools within its start_timeout of {self.settings.start_timeout:g} s"
                )
                break
            with anyio.move_on_after(_WATCH_SECONDS):
                await life.ending.wait()
        life.ending.set()
        scope.cancel()
        await transport.hurry()

    async def tools(self) -> list[types.Tool]:
        """Raises ToolError if the server can't be started."""
        return (await self._connected(self._life))[0].tools

    async def _connected(self, life: _Life | None = None) -> tuple[_Life, Client]:
        if life is None:
            if not (self._life.is_usable() or self._closing):
                self._life.ending.set()
                self._life = _Life()
                self._wanted.put_nowait(self._life)
            life = self._life
        await life.settled.wait()
        if life.client is None:
            raise ToolError(life.told(f"the MCP server {self.name!r} could not be started: {life.failure}"))
        return life, life.client

    async def call(self, tool: str, args: dict[str, Any], progress: ProgressFnT) -> types.CallToolResult:
        try:
            life, client = await self._connected()
        except ToolError as error:
            raise Retry(str(error)) from None  # nothing was sent
        who = f"the MCP server {self.name!r}"
        try:
            return await client.call_tool(tool, args, progress_callback=progress)
        except SessionNotFoundError:
            life.ending.set()
            raise Retry(f"{who} has forgotten its session", after=0) from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise Retry(f"can't reach {who}: {_reason(error.__cause__)}") from None
            if not (life.transport and life.transport.survives_errors):
                life.ending.set()
                with anyio.move_on_after(2):
                    await life.ended.wait()  # for its last words
            raise ConnectionLost(life.told(f"{who} died or hung up during the call")) from None
        except MCPError as error:
            raise ToolError(f"{who} refused the call: {error}") from None
        except (RuntimeError, ValueError) as error:
            raise ToolError(f"{who} ran the call, but its result is not valid: {_reason(error)}") from None


async def _all_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        raise GoalgraphError("it offers no tools")
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise GoalgraphError(f"its list of tools has more than {_MAX_PAGES:,} pages")


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return _reason(error.__cause__) if error.__cause__ else "it exited or hung up"
    if isinstance(error, httpx2.HTTPStatusError):  # its own text has the address, which may hold a key
        return f"HTTP {error.response.status_code}"
    return str(error).strip()[:500] or type(error).__name__
