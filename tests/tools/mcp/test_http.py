"""The SDK's own server, on loopback."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp.server import MCPServer
from mcp_types import ToolAnnotations
from pydantic import BaseModel
from starlette.responses import Response

from goalgraph.errors import InputError
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

TOKEN = "Bearer made-up-token-123"


class Point(BaseModel):
    x: int
    y: int


def application(kind):
    server = MCPServer("numbers", log_level="CRITICAL")
    reads = ToolAnnotations(read_only_hint=True)
    both_here = asyncio.Barrier(2)

    @server.tool(annotations=reads)
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool(annotations=reads)
    async def meet(x: int) -> Point:
        await both_here.wait()
        return Point(x=x, y=0)

    @server.tool()
    def store() -> str:
        return "stored"

    inner = server.sse_app(sse_path="/mcp") if kind == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != TOKEN.encode():
            return await Response(status_code=401)(scope, receive, send)
        if kind == "sessions" and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)  # as a server of the older protocol
        return await inner(scope, receive, send)

    return guarded


@pytest.fixture
def port(monkeypatch):
    """A socket that keeps the port ours even while no server listens on it."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NUMBERS_TOKEN", TOKEN.split()[1])
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listening, socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(listening.getsockname())
        listening.close()
        yield holder.getsockname()[1]


@asynccontextmanager
async def serving(port, kind="http"):
    server = uvicorn.Server(uvicorn.Config(application(kind), log_config=None, timeout_graceful_shutdown=0))
    task = asyncio.create_task(server.serve([socket.create_server(("127.0.0.1", port), reuse_port=True)]))
    while not server.started:
        await asyncio.sleep(0.01)
    try:
        yield
    finally:
        server.should_exit = True
        await task


def connected(port, retries=1, **settings):
    entry = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer ${NUMBERS_TOKEN}"}}
    return tool_run(mcpServers={"n": entry | settings}, allow=["n.store"], limits={"retries": retries})


@pytest.mark.parametrize("kind", ["http", "sessions", "sse"])
async def test_calls_run_side_by_side_and_give_structured_results(port, kind):
    async with (
        serving(port, kind),
        connected(port, type="sse" if kind == "sse" else "streamable-http") as run,
    ):
        assert (await run.call("n.add", a="2", b=3)).value == 5
        assert "b" in (await run.call("n.add", a=2)).error
        met = await asyncio.gather(*(run.enter(f"s{x}", "n.meet", {"x": x}) for x in (1, 2)))
    assert [each.value for each in met] == [{"x": 1, "y": 0}, {"x": 2, "y": 0}]


@pytest.mark.parametrize("kind", ["http", "sessions"])
async def test_a_server_that_was_down_is_used_again(port, kind):
    first = serving(port, kind)
    await first.__aenter__()
    async with connected(port) as run:
        await first.__aexit__(None, None, None)
        down = await run.call("n.store")
        assert "can't reach the MCP server 'n'" in down.error and not down.unknown
        async with serving(port, kind):
            assert (await run.call("n.store")).value == "stored"


async def test_a_refusal_and_an_absent_server_are_bad_input(port):
    async with serving(port):
        with pytest.raises(InputError, match=r"'n'.*HTTP 401; check its `headers`"):
            async with connected(port, headers={}):
                pass
    with pytest.raises(InputError, match=r"'n' could not be started: .*connect"):
        async with connected(port):
            pass


async def test_a_server_of_the_older_transport_needs_no_type(port):
    async with serving(port, "sse"), connected(port) as run:
        assert (await run.call("n.add", a=2, b=3)).value == 5
