"""The commands that serve goals from other programs: `serve`, `mcp` and `worker`.

Whoever starts one is the operator, and says with `operator_options` what those goals may use.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli.display.output import echo, echo_err
from goalgraph.cli.options import (
    allow_option,
    backend_option,
    combine,
    examples,
    goal_keys,
    limit_options,
    log_options,
    model_option,
    role_option,
    tools_option,
)
from goalgraph.cli.process import streams
from goalgraph.cli.process.exit import STOP_SIGNALS, prepare_fast_exit
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from socket import socket

    from goalgraph.plan.goal import Goal
    from goalgraph.server.access import AccessRules
    from goalgraph.temporal.worker.worker import Worker

operator_options = combine(
    click.argument("settings_file", metavar="[GOAL_FILE]", required=False),
    model_option,
    tools_option,
    allow_option,
    role_option,
    click.option(
        "--workspace",
        metavar="FOLDER",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Where tools work. Default: the goal file's folder, else the current one.",
    ),
    limit_options,
)


def operator_goal(flags: Mapping[str, Any]) -> Goal:
    """Return the operator's settings: the goal file's, overridden by flags. Its text and plan are unused."""
    from goalgraph.cli.inputs import goal_in_file
    from goalgraph.runs.goals import read_goal, with_keys

    goal = read_goal(goal_in_file(flags["settings_file"]) if flags["settings_file"] else "any goal")[0]
    if flags["workspace"]:
        goal = goal.located(flags["workspace"], goal.source)
    return with_keys(goal, goal_keys(flags))[0].model_copy(update={"plan": None})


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
def serve(**flags: Any) -> None:
    """Start the HTTP API and the live page.

    A submitted goal can use only the tools, models, limits and workspace given here, by flags or by the
    settings in GOAL_FILE. The token is GOALGRAPH_TOKEN (several: with commas), else a new one.
    """
    import asyncio
    import secrets

    from goalgraph.server.app import listen_on

    given = [token.strip() for token in os.environ.get("GOALGRAPH_TOKEN", "").split(",") if token.strip()]
    if not all(token.isascii() and token.isprintable() for token in given):
        raise InputError("GOALGRAPH_TOKEN must be printable ASCII, to fit in a header")
    tokens = given or [secrets.token_urlsafe(24)]
    with listen_on(flags["host"], flags["port"]) as listener, streams.reserve_stdout():
        address = _address(listener) + ("" if given else f"?token={tokens[0]}")
        asyncio.run(_serve(flags, listener, _access(flags, listener, tokens), address))


def _address(listener: socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _access(flags: dict[str, Any], listener: socket, tokens: list[str]) -> AccessRules:
    from ipaddress import ip_address

    from goalgraph.plan.tool_settings import read_rate
    from goalgraph.server.access import AccessRules

    try:
        rate = read_rate(flags["rate_limit"])
    except ValueError as error:
        raise InputError(f"--rate-limit: {error}") from None
    is_public = not ip_address(listener.getsockname()[0]).is_loopback
    if is_public:
        echo_err(
            "warning: other machines can reach this server. Without a TLS proxy, its token travels in clear"
        )
    return AccessRules(tokens, rate, flags["hosts"], any_address=is_public)


async def _serve(flags: dict[str, Any], listener: socket, access: AccessRules, address: str) -> None:
    import asyncio
    import signal

    from goalgraph.cli.display.listeners import display_for, log_listeners
    from goalgraph.engine import Engine
    from goalgraph.server.app import WebServer, create_app
    from goalgraph.server.service import RunService

    operator = operator_goal(flags)
    with display_for(flags, show_steps=False) as display, log_listeners(flags) as listeners:
        options = {"listeners": listeners, "progress": display.preparing, "max_runs": flags["max_runs"]}
        async with Engine(local_fallback=True, backend=flags["backend"], **options) as engine:
            tools = await engine.list_tools(operator, role=flags["role"])
            capacity = flags["max_runs"] + flags["max_queue"]
            service = RunService(engine, operator, tools, capacity=capacity, role=flags["role"])
            server = WebServer(create_app(service, access))
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, server.handle_exit)
            resuming = asyncio.create_task(service.resume_unfinished(echo_err))
            echo(f"goalgraph is serving at {address}")
            echo_err(f"Workspace: {operator.workspace}\nTools: {', '.join(service.policy.tools) or 'none'}")
            try:
                await server.serve([listener])
            finally:
                resuming.cancel()


@click.command("mcp", epilog=examples("goalgraph mcp --model openai/gpt-5-mini --workspace ./reports"))
@click.option("--max-runs", type=click.IntRange(1), default=8, metavar="N", help="Runs at once (8).")
@operator_options
@log_options
def mcp(**flags: Any) -> None:
    """Offer "run this goal" as an MCP tool, over standard input and output.

    A submitted goal can use only the tools, models, limits and workspace given here, by flags or by the
    settings in GOAL_FILE. A call that needs approval waits for `goalgraph approve`.
    """
    import anyio
    from mcp.server.stdio import stdio_server

    from goalgraph.cli.runner import CommandRunner
    from goalgraph.server.mcp import GoalServer

    operator, role = operator_goal(flags), flags["role"]
    runner = CommandRunner(
        flags | {"no_input": True}, show_steps=False, single_run=False, folder=operator.workspace
    )

    async def serve_stdio() -> None:
        tools = await runner.engine.list_tools(operator, role=role)
        server = GoalServer(runner.engine, operator, tools, role=role, follow=runner.follow).server
        with open(streams.real_stdout().fileno(), "w", encoding="utf-8", newline="\n", closefd=False) as wire:
            async with stdio_server(stdout=anyio.wrap_file(wire)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())

    runner.run(serve_stdio)


@click.command(
    "worker",
    epilog=examples(
        "goalgraph worker --backend temporal://localhost:7233 --tools ./tools.py",
        "goalgraph worker goal.json --slots 8 --model openai/gpt-5 --max-cost 2",
        "goalgraph worker --tools ./tools.py --task-queue gpu --slots 1",
    ),
)
@click.option(
    "--backend",
    metavar="URL",
    default="temporal",
    help="temporal://HOST:PORT. Default: TEMPORAL_ADDRESS, else localhost:7233.",
)
@click.option("--task-queue", metavar="NAME", help="Default: TEMPORAL_TASK_QUEUE, else goalgraph.")
@click.option(
    "--slots", type=click.IntRange(1), default=32, show_default=True, metavar="N", help="Steps at once."
)
@click.option(
    "--grace",
    type=click.FloatRange(0, 86400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long running steps may take to finish at a shutdown.",
)
@click.option(
    "--takeover",
    type=click.FloatRange(1, 86400),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long a worker may be silent before others take its steps.",
)
@operator_options
def worker(**flags: Any) -> None:
    """Start a Temporal worker.

    It does the steps of runs that are started with --backend. They can use only the tools, servers and
    workspace given here, by flags or by the settings in GOAL_FILE, and no other model or higher limit than
    is given here. SIGINT or SIGTERM ends it once its steps have finished; a second one ends it at once.
    """
    import asyncio
    from contextlib import chdir

    operator = operator_goal(flags)
    with streams.reserve_stdout():
        temporal_worker = _make_worker(flags, operator)
        with chdir(operator.workspace):
            asyncio.run(_run_worker(temporal_worker, flags))
    prepare_fast_exit()


def _make_worker(flags: dict[str, Any], operator: Goal) -> Worker:
    from dataclasses import replace

    from goalgraph.temporal.shared.connection import TemporalSettings
    from goalgraph.temporal.worker.worker import Worker

    backend = TemporalSettings.read(flags["backend"])
    backend = replace(backend, task_queue=flags["task_queue"] or backend.task_queue)
    options = {name: flags[name] for name in ("role", "slots", "grace", "takeover")}
    return Worker(str(backend), operator, local_fallback=True, progress=_print_progress, **options)


def _print_progress(text: str, fraction: float | None) -> None:
    if fraction in (None, 1.0):
        echo_err(text)


async def _run_worker(worker: Worker, flags: dict[str, Any]) -> None:
    import asyncio
    import signal

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    async with worker:
        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        backend, policy = worker.backend, worker.policy
        echo_err(f"Working for the task queue {backend.task_queue!r} of Temporal at {backend.address}")
        echo_err(f"Workspace: {policy.operator.workspace}\nStorage: {backend.storage}")
        echo_err(f"Tools: {', '.join(policy.tools) or 'none'}")
        await stop.wait()
        echo_err(f"Stopping. Running steps have {flags['grace']:g} s to finish")
