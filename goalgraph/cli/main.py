"""The entry point: the table of commands, and what becomes of errors.

A command's module is imported only when it runs, so the table also holds what `--help` says of it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from goalgraph.cli import streams
from goalgraph.cli.common import BAD_INPUT, FAILED, INTERRUPTED, echo, examples, report_error, say
from goalgraph.errors import GoalgraphError, InputError, did_you_mean

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# heading -> name -> (module in this package, with the attribute unless it is `command`; summary)
COMMANDS = {
    "Run goals": {
        "run": ("run", "Plan and execute a goal"),
        "plan": ("goals:plan", "Write the plan alone, as a goal file to edit and run"),
        "validate": ("goals:validate", "Check a goal file without running it"),
        "tools": ("goals:tools", "List the tools that a goal can use"),
    },
    "Go on with a run": {
        "resume": ("resume:resume", "Go on after a crash, an interrupt or a limit"),
        "rerun": ("resume:rerun", "Do a step and all after it again, and reuse the rest"),
        "approve": ("decide:approve", "Allow a waiting call or plan"),
        "reject": ("decide:reject", "Refuse a waiting call or plan"),
        "answer": ("decide:answer", "Answer a run's question"),
        "inform": ("decide:inform", "Give a run new information"),
        "cancel": ("decide:cancel", "Stop a run for good"),
    },
    "Look into runs": {
        "runs": ("store:runs", "List runs, the newest first"),
        "show": ("show", "Show a run's result, or one step in full"),
        "graph": ("graph", "Draw the task graph, or write the HTML report"),
        "history": ("history", "Show each replan as a diff"),
        "why": ("why", "Explain where the time went"),
        "diff": ("diff", "Compare two runs"),
    },
    "Keep the store": {
        "export": ("store:export", "Write a run's events as JSON lines"),
        "delete": ("store:delete", "Delete runs"),
        "prune": ("store:prune", "Delete old runs"),
        "memory": ("memory", "Read and edit long-term memory"),
    },
    "Serve": {
        "serve": ("serve", "Start the HTTP API and the live page"),
        "mcp": ("mcp", "Offer goalgraph as an MCP tool"),
        "worker": ("worker", "Start a Temporal worker"),
    },
    "Set up": {
        "init": ("setup:init", "Write a goal and a tools file to start from"),
        "doctor": ("doctor", "Say which models, keys and extras are usable"),
        "schema": ("setup:schema", "Print the goal file's JSON Schema"),
        "completion": ("setup:completion", "Print a shell's completion script"),
        "bench": ("bench", "Measure what running in parallel gains"),
    },
}
_BY_NAME = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _BY_NAME:
            module, _, attribute = _BY_NAME[cmd_name][0].partition(":")
            command: click.Command = getattr(import_module(f"goalgraph.cli.{module}"), attribute or "command")
            return command
        if ctx.resilient_parsing:
            return None
        hint = did_you_mean(cmd_name, _BY_NAME)
        if not hint and ("." in cmd_name or " " in cmd_name):
            hint = " (to run a goal, put `run` before it)"
        raise click.UsageError(f"no such command {cmd_name!r}{hint}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _BY_NAME))
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = [name for name in _BY_NAME if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_BY_NAME[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    "goalgraph",
    cls=_LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "goalgraph init && goalgraph run goal.json",
        'goalgraph run "What is 17% of 2,340?"',
        "goalgraph graph last",
    ),
)
@click.version_option(package_name="goalgraph", message="goalgraph %(version)s")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """A model plans a goal as a task graph, the steps run in parallel, and failures are replanned.

    RUN is a run's id, a unique prefix of it, or `last`.
    """
    if ctx.invoked_subcommand is None:
        echo(ctx.get_help())


def dispatch(arguments: Sequence[str]) -> int:
    """Carry out a command line and return its exit status."""
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in options
    try:
        with cli.make_context("goalgraph", list(arguments)) as ctx:
            cli.invoke(ctx)
    except click.exceptions.Exit as leaving:
        return leaving.exit_code
    except SystemExit as leaving:
        return leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except (KeyboardInterrupt, click.Abort):
        return report_error("interrupted", as_json, INTERRUPTED)
    except click.ClickException as error:
        report_error(error.format_message(), as_json, BAD_INPUT)
        if isinstance(error, click.UsageError) and error.ctx:
            say(f"See: {error.ctx.command_path} --help")
        return BAD_INPUT
    except InputError as error:
        return report_error(error.message, as_json, BAD_INPUT, error.faults)
    except GoalgraphError as error:
        return report_error(str(error), as_json, FAILED)
    except BrokenPipeError:
        streams.discard(sys.stdout)
    except OSError as error:
        if error.filename is None:
            return report_error(error.strerror or str(error), as_json, FAILED)
        return report_error(f"{error.filename}: {error.strerror}", as_json, BAD_INPUT)
    except Exception as error:
        import traceback

        say(traceback.format_exc())
        return report_error(f"this is a fault in goalgraph: {error!r}", as_json, FAILED)
    return 0


def main() -> NoReturn:
    streams.take_over_process()
    if instruction := os.environ.get("_GOALGRAPH_COMPLETE"):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(cli, {}, "goalgraph", "_GOALGRAPH_COMPLETE", instruction))
    streams.leave_process(dispatch(sys.argv[1:]))
