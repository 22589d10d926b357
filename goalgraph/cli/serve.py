"""`goalgraph serve`"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli.common import echo, examples, say
from goalgraph.cli.operator import operator_goal, operator_options
from goalgraph.cli.options import backend_option, log_options
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from socket import socket

    from goalgraph.server.guard import Access


@click.command(
    "serve",
    epilog=examples(
        "goalgraph serve --model openai/gpt-5 --tools calculator,./tools.py",
        "GOALGRAPH_TOKEN=secret goalgraph serve goal.json --port 9000",
    ),
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 picks a free one."
)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
@click.option(
    "--allow-host", "hosts", metavar="NAME", multiple=True, help="A name under which a proxy offers it."
)
@click.option(
    "--max-runs", type=click.IntRange(1), default=8, show_default=True, metavar="N", help="Runs at once."
)
@click.option(
    "--max-queue",
    type=click.IntRange(0),
    default=64,
    show_default=True,
    metavar="N",
    help="Runs that may wait for a turn.",
)
@click.option(
    "--rate-limit",
    default="120/min",
    show_default=True,
    metavar="RATE",
    help="Starts and decisions for each token.",
)
@backend_option
@operator_options
@log_options
def command(**flags: Any) -> None:
    """Start the HTTP API and the live page.

    A submitted goal can use only the tools, models, limits and workspace given here, by flags or by the
    settings in GOAL_FILE. The token is GOALGRAPH_TOKEN (several: with commas), else a new one.
    """
    import asyncio
    import secrets

    from goalgraph.cli.streams import stdout_reserved
    from goalgraph.server.listening import listen_on

    given = [token.strip() for token in os.environ.get("GOALGRAPH_TOKEN", "").split(",") if token.strip()]
    if not all(token.isascii() and token.isprintable() for token in given):
        raise InputError("GOALGRAPH_TOKEN must be printable ASCII, to fit in a header")
    tokens = given or [secrets.token_urlsafe(24)]
    with listen_on(flags["host"], flags["port"]) as listener, stdout_reserved():
        address = _address(listener) + ("" if given else f"?token={tokens[0]}")
        asyncio.run(_serve(flags, listener, _access(flags, listener, tokens), address))


def _address(listener: socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _access(flags: dict[str, Any], listener: socket, tokens: list[str]) -> Access:
    from ipaddress import ip_address

    from goalgraph.plan.tool_settings import read_rate
    from goalgraph.server.guard import Access

    try:
        rate = read_rate(flags["rate_limit"])
    except ValueError as error:
        raise InputError(f"--rate-limit: {error}") from None
    is_public = not ip_address(listener.getsockname()[0]).is_loopback
    if is_public:
        say("warning: other machines can reach this server. Without a TLS proxy, its token travels in clear")
    return Access(tokens, rate, flags["hosts"], any_address=is_public)


async def _serve(flags: dict[str, Any], listener: socket, access: Access, address: str) -> None:
    import asyncio
    import signal

    from goalgraph.cli.observing import display_for, observers
    from goalgraph.engine import Engine
    from goalgraph.server.app import create_app
    from goalgraph.server.listening import WebServer
    from goalgraph.server.service import Service

    operator = operator_goal(flags)
    with display_for(flags, shows_steps=False) as display, observers(flags) as listeners:
        options = {"listeners": listeners, "progress": display.preparing, "max_runs": flags["max_runs"]}
        async with Engine(local_fallback=True, backend=flags["backend"], **options) as engine:
            tools = await engine.list_tools(operator, role=flags["role"])
            capacity = flags["max_runs"] + flags["max_queue"]
            service = Service(engine, operator, tools, capacity=capacity, role=flags["role"])
            server = WebServer(create_app(service, access))
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, server.handle_exit)
            resuming = asyncio.create_task(service.resume_unfinished(say))
            echo(f"goalgraph is serving at {address}")
            say(f"Workspace: {operator.workspace}\nTools: {', '.join(service.policy.tools) or 'none'}")
            try:
                await server.serve([listener])
            finally:
                resuming.cancel()
