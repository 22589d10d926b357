"""The flags of the commands that plan or run goals, and the goal keys that they stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_LIMITS = {
    "total_timeout": ("TIME", "Time for the whole run, such as 90, 30s or 5m."),
    "step_timeout": ("TIME", "Time for a step."),
    "tool_timeout": ("TIME", "Time for a tool call."),
    "max_parallel": ("N", "Steps that execute at once."),
    "max_replans": ("N", "Replans in the whole run."),
    "max_turns": ("N", "Model turns of one step."),
    "max_steps": ("N", "Steps in a plan that a model writes."),
    "retries": ("N", "Further tries after a passing fault."),
    "max_tokens": ("N", "Tokens for the whole run."),
    "max_cost": ("USD", "Cost of the whole run."),
}
_LIFTED = ("none", "null", "off")
# It checks nothing, but shells complete file names for it.
FILE_OR_TEXT = click.Path(readable=False, allow_dash=True)


def together(*options: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    def decorate(function: Decorated) -> Decorated:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def split_names(values: tuple[str, ...]) -> list[str]:
    """The names of a flag that may be repeated or hold commas."""
    parts = (part for value in values for part in ([value] if os.path.exists(value) else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _tool_names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """A path in a flag starts at the current folder, not at the goal file's."""
    names = [
        os.path.abspath(os.path.expanduser(name)) if name.lower().endswith(".py") or "/" in name else name
        for name in split_names(values)
    ]
    return names if values else None


model_option = click.option(
    "-m", "--model", metavar="NAME", help="A litellm name such as openai/gpt-5, or local, local/REPO or none."
)
tools_option = click.option(
    "--tools",
    metavar="NAMES",
    multiple=True,
    callback=_tool_names,
    help="Built-in tools, Python files and modules. Repeat it, or use commas.",
)
allow_option = click.option(
    "--allow",
    metavar="TOOLS",
    multiple=True,
    callback=lambda ctx, param, values: split_names(values) or None,
    help="Further tools that may run without asking.",
)
schedule_option = click.option(
    "--schedule", type=click.Choice(["eager", "levels", "sequential"]), help="When a step may start."
)
backend_option = click.option(
    "--backend", metavar="URL", help="Where steps run: `local` (the default), or temporal://HOST:PORT."
)
role_option = click.option("--role", metavar="ROLE", help="Offer only the tools that this role may use.")
limit_options = together(
    *(
        click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=about)
        for name, (metavar, about) in _LIMITS.items()
    )
)
recording_options = together(
    click.option(
        "--record",
        metavar="FILE",
        type=click.Path(dir_okay=False, resolve_path=True),
        help="Save the model's replies to a file.",
    ),
    click.option(
        "--replay",
        metavar="FILE",
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="Take the model's replies from such a file.",
    ),
)
log_options = together(
    click.option("-v", "--verbose", count=True, help="Log each event; with -vv, its data too."),
    click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        envvar="GOALGRAPH_LOG_FORMAT",
        help="Log each event as text or as a JSON line.",
    ),
    click.option("--otel", is_flag=True, envvar="GOALGRAPH_OTEL", help="Export OpenTelemetry spans."),
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print no progress and no hints.")
progress_options = together(
    click.option("--no-input", is_flag=True, help="Never prompt: a run that needs a person waits (exit 3)."),
    quiet_option,
    log_options,
)
going_on_options = together(
    model_option,
    tools_option,
    allow_option,
    click.option(
        "--goal",
        "goal_file",
        metavar="FILE",
        type=FILE_OR_TEXT,
        help="The goal file again, for keys in it that were not stored.",
    ),
    click.option("--force", is_flag=True, help="Go on though a tool is gone or has changed."),
    recording_options,
)


def goal_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The goal keys that the flags set, for the engine to lay over the goal."""
    keys = {name: flags.get(name) for name in ("model", "tools", "allow", "schedule", "review")}
    limits = {
        name: None if flags[name].lower() in _LIFTED else flags[name]
        for name in _LIMITS
        if flags.get(name) is not None
    }
    if limits:
        from goalgraph.plan.goal import Limits

        checked = Limits.read(limits, what="a limit on the command line")
        keys["limits"] = {name: getattr(checked, name) for name in limits}
    return {name: value for name, value in keys.items() if value is not None}
