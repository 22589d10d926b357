"""The connection to one MCP server, kept for the length of a run and reopened if the server dies.

The SDK's connections must be closed by the task that opened them, so each server has one task that does both.
Calls from any other task borrow the connection.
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
from goalgraph.tools.define.tool import ConnectionLost, Retry, ToolError
from goalgraph.tools.mcp.listing import Listing
from goalgraph.tools.mcp.transports import Transport, transport_for

_WATCH_SECONDS = 0.25
_MAX_PAGES = 1000


class _Connection:
    """One connection to a server.

    `settled` is set once it has opened or failed, `ending` when it should close, and `ended` when it has.
    """

    transport: Transport | None = None
    client: Client | None = None
    failure = "it has exited"

    def __init__(self) -> None:
        self.tools: list[types.Tool] = []
        self.listing = Listing()
        self.settled, self.ending, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def is_usable(self) -> bool:
        return not (self.ending.is_set() or (self.transport and self.transport.is_gone()))

    def with_details(self, reason: str) -> str:
        details = self.transport.error_details() if self.transport else ""
        if "\n" in details:
            return f"{reason}. Its last words:\n{details}"
        return f"{reason} ({details})" if details else reason


class Server:
    def __init__(
        self, name: str, settings: ServerSettings, workspace: Path, auth: httpx2.Auth | None = None
    ) -> None:
        self.name, self.settings, self._workspace, self._auth = name, settings, workspace, auth
        self._closing = False
        self._requests: asyncio.Queue[_Connection | None] = asyncio.Queue()
        self._connection = _Connection()
        self._requests.put_nowait(self._connection)
        self.task = asyncio.create_task(self._manage(), name=f"goalgraph-mcp-{name}")

    @property
    def listing(self) -> Listing:
        return self._connection.listing

    @property
    def secrets(self) -> set[str]:
        """The keys and tokens that came from files. A renewed sign-in adds to them."""
        return self._connection.transport.secrets if self._connection.transport else set()

    def close(self) -> None:
        """Begin to shut the server down. `task` ends once its process is gone and reaped."""
        self._closing = True
        self._connection.ending.set()
        self._requests.put_nowait(None)

    async def _manage(self) -> None:
        while connection := await self._requests.get():
            try:
                if not connection.ending.is_set():
                    await self._hold_open_either_way(connection)
            except Exception as error:
                connection.failure = _reason(error)
            finally:
                connection.client = None
                for event in (connection.settled, connection.ending, connection.ended):
                    event.set()

    async def _hold_open_either_way(self, connection: _Connection) -> None:
        """Without a `type`, a server that refuses streamable HTTP is tried by SSE, as other clients do."""
        try:
            await self._hold_open(connection, self.settings)
        except Exception:
            first = connection.transport
            if connection.settled.is_set() or connection.ending.is_set() or not (first and first.wants_sse):
                raise
            try:
                await self._hold_open(connection, self.settings.model_copy(update={"type": "sse"}))
            except Exception:
                if not (connection.settled.is_set() or connection.with_details("")):
                    connection.transport = first  # its error says more
                raise

    async def _hold_open(self, connection: _Connection, settings: ServerSettings) -> None:
        transport = connection.transport = transport_for(settings, self._workspace, self._auth)
        identity = types.Implementation(name="goalgraph", version=version("goalgraph"))
        scope = anyio.CancelScope()
        watcher = asyncio.create_task(self._watch(connection, transport, scope))
        try:
            with scope:
                async with Client(
                    transport.streams(), client_info=identity, cache=None, middleware=[connection.listing]
                ) as client:
                    connection.tools = await _all_tools(client)
                    connection.client = client
                    connection.settled.set()
                    await anyio.sleep_forever()
        finally:
            watcher.cancel()

    async def _watch(self, connection: _Connection, transport: Transport, scope: anyio.CancelScope) -> None:
        deadline = anyio.current_time() + self.settings.start_timeout
        # A child of a dead server can hold its pipes open, so the end of the stream is not enough to go by.
        while connection.is_usable():
            if connection.client is None and anyio.current_time() > deadline:
                connection.failure = (
                    f"no list of tools within its start_timeout of {self.settings.start_timeout:g} s"
                )
                break
            with anyio.move_on_after(_WATCH_SECONDS):
                await connection.ending.wait()
        connection.ending.set()
        scope.cancel()
        await transport.force_close()

    async def tools(self) -> list[types.Tool]:
        """The server's tools. Raises ToolError if the server can't be started."""
        return (await self._connected(self._connection))[0].tools

    async def _connected(self, connection: _Connection | None = None) -> tuple[_Connection, Client]:
        if connection is None:
            if not (self._connection.is_usable() or self._closing):
                self._connection.ending.set()
                self._connection = _Connection()
                self._requests.put_nowait(self._connection)
            connection = self._connection
        await connection.settled.wait()
        if connection.client is None:
            raise ToolError(
                connection.with_details(
                    f"the MCP server {self.name!r} could not be started: {connection.failure}"
                )
            )
        return connection, connection.client

    async def call(self, tool: str, args: dict[str, Any], progress: ProgressFnT) -> types.CallToolResult:
        try:
            connection, client = await self._connected()
        except ToolError as error:
            raise Retry(str(error)) from None  # nothing was sent
        who = f"the MCP server {self.name!r}"
        try:
            result = await client.call_tool(tool, args, progress_callback=progress)
            connection.listing.check(tool, result)
            return result
        except SessionNotFoundError:
            connection.ending.set()
            raise Retry(f"{who} has forgotten its session", after=0) from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise Retry(f"can't reach {who}: {_reason(error.__cause__)}") from None
            if not (connection.transport and connection.transport.survives_errors):
                connection.ending.set()
                with anyio.move_on_after(2):
                    await connection.ended.wait()  # the server's stderr is read on closing
            raise ConnectionLost(connection.with_details(f"{who} died or hung up during the call")) from None
        except MCPError as error:
            raise ToolError(connection.with_details(f"{who} refused the call: {error}")) from None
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
