"""The flags and arguments that several commands share, and the goal keys that they set.

`--help` imports this module, so everything heavier than click is imported where it is used.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from goalgraph.record.types import RunRecord

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_LIMITS = {
    "total_timeout": ("TIME", "Time for the whole run, such as 90, 30s or 5m."),
    "step_timeout": ("TIME", "Time for a step."),
    "tool_timeout": ("TIME", "Time for a tool call."),
    "max_parallel": ("N", "Steps that execute at once."),
    "max_replans": ("N", "Replans in the whole run."),
    "max_turns": ("N", "Model turns of one step."),
    "max_steps": ("N", "Steps in a plan that a model writes."),
    "retries": ("N", "Further tries after a transient fault."),
    "max_tokens": ("N", "Tokens for the whole run."),
    "max_cost": ("USD", "Cost of the whole run."),
}
_NO_LIMIT = ("none", "null", "off")
# This type accepts any text. Its only purpose is that shells complete file names.
FILE_OR_TEXT = click.Path(readable=False, allow_dash=True)


def examples(*lines: str) -> str:
    """Format example command lines as a command's `epilog`."""
    return "\n  ".join(["\b\nExamples:" if len(lines) > 1 else "\b\nExample:", *lines])


def load_record(run: str) -> RunRecord:
    """Read the record that a RUN argument names from the user's store."""
    from goalgraph.journal.store import Store

    with Store() as store:
        return store.record(run)


def complete_run(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    from goalgraph.errors import GoalgraphError
    from goalgraph.journal.store import Store

    try:
        with Store() as store:
            known = {"last": "the newest run", **{run.run_id: run.status for run in store.runs(limit=20)}}
    except GoalgraphError:
        return []
    return [CompletionItem(name, help=about) for name, about in known.items() if name.startswith(incomplete)]


def combine(*options: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    """Combine click decorators into one."""

    def decorate(function: Decorated) -> Decorated:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def split_names(values: tuple[str, ...]) -> list[str]:
    """Split the values of a repeatable flag at commas. The path of an existing file stays whole."""
    parts = (part for value in values for part in ([value] if os.path.exists(value) else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _tool_names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """Parse --tools. Paths are made absolute, since they start at the current folder, not the goal file's."""
    names = [
        os.path.abspath(os.path.expanduser(name)) if name.lower().endswith(".py") or "/" in name else name
        for name in split_names(values)
    ]
    return names if values else None


def _context_fields(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for value in values:
        name, equals, text = value.partition("=")
        if not (name.strip() and equals):
            raise click.BadParameter(f"write KEY=VALUE, not {value[:80]!r}")
        fields[name.strip()] = _image_in_file(text) or _json_or_text(text)
    return fields


def _image_in_file(text: str) -> str | None:
    """The image that `@photo.png` names. Any other text that begins with `@` stays text."""
    from pathlib import Path

    from goalgraph.plan.images import IMAGE_SUFFIXES, image_uri

    if not (text.startswith("@") and text.lower().endswith(IMAGE_SUFFIXES)):
        return None
    try:
        uri = image_uri(Path(text[1:]).expanduser().read_bytes())
    except OSError as error:
        raise click.BadParameter(f"{text[1:]} can't be read: {error.strerror}") from None
    if uri is None:
        raise click.BadParameter(f"{text[1:]} is not an image")
    return uri


def _json_or_text(text: str) -> Any:
    import json

    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)  # NaN and 1e999 are no JSON, though Python reads them
    except (ValueError, RecursionError):
        return text
    return value


run_argument = click.argument("run", shell_complete=complete_run)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)
output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Write to this file, not to stdout.",
)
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
context_option = click.option(
    "--context",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_context_fields,
    help="Set a field of the context: JSON if it parses, @photo.png for an image, else text. Repeatable.",
)
reuse_plan_option = click.option(
    "--reuse-plan/--no-reuse-plan",
    default=None,
    help="Plan from the context's types alone, so that one plan serves every input.",
)
role_option = click.option("--role", metavar="ROLE", help="Offer only the tools that this role may use.")
limit_options = combine(
    *(
        click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=about)
        for name, (metavar, about) in _LIMITS.items()
    )
)
recording_options = combine(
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
log_options = combine(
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
progress_options = combine(
    click.option("--no-input", is_flag=True, help="Never prompt: a run that needs a person waits (exit 3)."),
    quiet_option,
    log_options,
)
resume_options = combine(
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
    """Return the goal keys that the flags set. They override the goal's own."""
    names = ("model", "tools", "allow", "schedule", "review", "reuse_plan")
    keys = {name: flags.get(name) for name in names}
    limits = {
        name: None if flags[name].lower() in _NO_LIMIT else flags[name]
        for name in _LIMITS
        if flags.get(name) is not None
    }
    if limits:
        from goalgraph.plan.goal import Limits

        checked = Limits.read(limits, what="a limit on the command line")
        keys["limits"] = {name: getattr(checked, name) for name in limits}
    return {name: value for name, value in keys.items() if value is not None}
