"""The entry point: the table of commands, and the mapping of errors to exit statuses.

A command's module is imported only when the command runs, so the table also holds its line in `--help`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import click

from goalgraph.cli.display.output import echo, echo_err, report_error
from goalgraph.cli.options import examples
from goalgraph.cli.process import streams
from goalgraph.cli.process.exit import BAD_INPUT, FAILED, INTERRUPTED, exit_process, set_up_signals
from goalgraph.errors import GoalgraphError, InputError, did_you_mean
from goalgraph.host import claim_process

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# heading -> name -> (the module in `commands` that has a function of that name, summary)
COMMANDS = {
    "Run goals": {
        "run": ("run", "Plan and execute a goal"),
        "plan": ("goals", "Write the plan alone, as a goal file to edit and run"),
        "validate": ("goals", "Check a goal file without running it"),
        "eval": ("eval", "Score a goal on a file of cases"),
        "tools": ("goals", "List the tools that a goal can use"),
    },
    "Go on with a run": {
        "resume": ("run", "Go on after a crash, an interrupt or a limit"),
        "rerun": ("run", "Do a step and all after it again, and reuse the rest"),
        "approve": ("decisions", "Allow a waiting call or plan"),
        "reject": ("decisions", "Refuse a waiting call or plan"),
        "answer": ("decisions", "Answer a run's question"),
        "inform": ("decisions", "Give a run new information"),
        "cancel": ("decisions", "Stop a run for good"),
        "undo": ("run", "Take back a run's effects"),
    },
    "Look into runs": {
        "runs": ("store", "List runs, the newest first"),
        "show": ("inspection", "Show a run's result, or one step in full"),
        "graph": ("inspection", "Draw the task graph, or write the HTML report"),
        "history": ("inspection", "Show each replan as a diff"),
        "why": ("inspection", "Explain where the time went"),
        "diff": ("inspection", "Compare two runs"),
    },
    "Keep the store": {
        "export": ("store", "Write a run's events as JSON lines"),
        "delete": ("store", "Delete runs"),
        "prune": ("store", "Delete old runs"),
        "plans": ("plans", "List, show and forget kept plans"),
        "memory": ("memory", "Read and edit long-term memory"),
    },
    "Serve": {
        "serve": ("servers", "Start the HTTP API and the live page"),
        "mcp": ("servers", "Offer goalgraph as an MCP tool"),
        "worker": ("servers", "Start a Temporal worker"),
    },
    "Set up": {
        "init": ("setup", "Write a small job to start from"),
        "doctor": ("doctor", "Say which models, keys and extras are usable"),
        "login": ("login", "Sign in to a remote MCP server"),
        "schema": ("setup", "Print the goal file's JSON Schema"),
        "completion": ("setup", "Print a shell's completion script"),
        "bench": ("bench", "Measure what running in parallel gains"),
    },
}
_BY_NAME = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    """A click group that imports each command on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _BY_NAME:
            module = import_module(f"goalgraph.cli.commands.{_BY_NAME[cmd_name][0]}")
            command: click.Command = getattr(module, cmd_name)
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
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except (KeyboardInterrupt, click.Abort):
        return report_error("interrupted", as_json, INTERRUPTED)
    except click.ClickException as error:
        report_error(error.format_message(), as_json, BAD_INPUT)
        if isinstance(error, click.UsageError) and error.ctx:
            echo_err(f"See: {error.ctx.command_path} --help")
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

        echo_err(traceback.format_exc())
        return report_error(f"this is a fault in goalgraph: {error!r}", as_json, FAILED)
    return 0


def main() -> NoReturn:
    claim_process()
    streams.set_up()
    set_up_signals()
    if instruction := os.environ.get("_GOALGRAPH_COMPLETE"):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(cli, {}, "goalgraph", "_GOALGRAPH_COMPLETE", instruction))
    exit_process(dispatch(sys.argv[1:]))
