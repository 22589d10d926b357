"""`goalgraph login`: sign in to remote MCP servers by OAuth."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from goalgraph.cli.display.output import echo, echo_err
from goalgraph.cli.options import FILE_OR_TEXT, examples
from goalgraph.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from goalgraph.plan.mcp_settings import ServerSettings


@click.command(
    "login",
    epilog=examples(
        "goalgraph login https://notes.example.org/mcp", "goalgraph login goal.json notes --forget"
    ),
)
@click.argument("target", metavar="URL_OR_FILE", type=FILE_OR_TEXT)
@click.argument("server", required=False)
@click.option("--forget", is_flag=True, help="Delete the stored tokens instead.")
def login(target: str, server: str | None, forget: bool) -> None:
    """Sign in to an MCP server, or to a goal file's remote servers, by OAuth.

    Later runs use the tokens and renew them. They are kept in GOALGRAPH_HOME, outside the store.
    """
    import asyncio
    import webbrowser

    from goalgraph.plan.mcp_settings import expand_variables
    from goalgraph.threads import in_thread
    from goalgraph.tools.mcp.client import sign_in
    from goalgraph.tools.mcp.oauth import sign_out

    async def show(address: str) -> None:
        if not address.startswith(("https://", "http://")):
            raise InputError("its sign-in page is not an http:// or https:// address")
        echo_err(f"Sign in at {address}")
        await in_thread(webbrowser.open, address)

    servers, workspace = _remote_servers(target, server)
    for name, settings in servers.items():
        if forget:
            was_there = sign_out(expand_variables(settings.url or "", workspace))
            echo(f"{name}: {'signed out' if was_there else 'was not signed in'}")
        elif path := asyncio.run(sign_in(name, settings, workspace, show)):
            echo(f"{name}: signed in. The tokens are in {path}")
        else:
            echo(f"{name}: it asks for no sign-in")


def _remote_servers(target: str, only: str | None) -> tuple[dict[str, ServerSettings], Path]:
    from goalgraph.cli.inputs import goal_in_file
    from goalgraph.plan.mcp_settings import ServerSettings

    if "://" in target:
        host = target.partition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]
        return {only or host: ServerSettings(url=target)}, Path.cwd()
    goal = goal_in_file(target)
    servers = {name: entry for name, entry in goal.mcp_servers.items() if entry.may_sign_in}
    if only and only not in servers:
        raise InputError(f"{target} has no server {only!r} to sign in to{did_you_mean(only, list(servers))}")
    if not servers:
        raise InputError(f"{target} has no MCP server with a `url` and without an Authorization header")
    return {name: servers[name] for name in ([only] if only else servers)}, goal.workspace
