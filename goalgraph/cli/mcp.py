"""`goalgraph mcp`"""

from __future__ import annotations

from typing import Any

import click

from goalgraph.cli.common import examples
from goalgraph.cli.operator import operator_goal, operator_options
from goalgraph.cli.options import log_options


@click.command("mcp", epilog=examples("goalgraph mcp --model openai/gpt-5-mini --workspace ./reports"))
@click.option("--max-runs", type=click.IntRange(1), default=8, metavar="N", help="Runs at once (8).")
@operator_options
@log_options
def command(**flags: Any) -> None:
    """Offer "run this goal" as an MCP tool, over standard input and output.

    A submitted goal can use only the tools, models, limits and workspace given here, by flags or by the
    settings in GOAL_FILE. A call that needs approval waits for `goalgraph approve`.
    """
    import anyio
    from mcp.server.stdio import stdio_server

    from goalgraph.cli import streams
    from goalgraph.cli.session import Session
    from goalgraph.server.mcp import GoalServer

    operator, role = operator_goal(flags), flags["role"]
    session = Session(
        flags | {"no_input": True}, shows_steps=False, single_run=False, folder=operator.workspace
    )

    async def serve() -> None:
        tools = await session.engine.list_tools(operator, role=role)
        server = GoalServer(session.engine, operator, tools, role=role, follow=session.follow).server
        with open(streams.results().fileno(), "w", encoding="utf-8", newline="\n", closefd=False) as wire:
            async with stdio_server(stdout=anyio.wrap_file(wire)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())

    session.run(serve)
