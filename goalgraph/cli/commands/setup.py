"""The commands for getting started: `init`, `schema` and `completion`."""

from __future__ import annotations

from pathlib import Path

import click

from goalgraph.cli.display.output import echo, echo_err, json_text, write_output
from goalgraph.cli.options import examples, json_option, output_option
from goalgraph.errors import InputError

_SCHEMA_FILE = "goal.schema.json"


@click.command("init", epilog=examples("goalgraph init my-goal && goalgraph run my-goal/goal.json"))
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a goal file that runs without a model, its tools file, and the schema for editors."""
    import shlex
    from importlib.resources import files

    starter = files("goalgraph.cli") / "starter"
    texts = {
        "goal.json": (starter / "goal.json").read_text("utf-8"),
        "my_tools.py": (starter / "my_tools.py.txt").read_text("utf-8"),
        _SCHEMA_FILE: _schema_text(),
    }
    if taken := [
        f"{folder / name} exists" for name in texts if name != _SCHEMA_FILE and (folder / name).exists()
    ]:
        raise InputError("nothing was written. Name another folder, as in: goalgraph init my-goal", taken)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        write_output(text, folder / name)
        echo(str(folder / name))
    echo_err(f"Next: goalgraph run {shlex.quote(str(folder / 'goal.json'))}")
    echo_err('To have a model write the plan, take "plan" and "model" out of the goal file.')


@click.command("schema", epilog=examples(f"goalgraph schema -o {_SCHEMA_FILE}"))
@output_option
@json_option
def schema(output: str | None, as_json: bool) -> None:
    """Print the goal file's JSON Schema.

    Editors complete and check a goal file whose "$schema" names the saved schema.
    """
    write_output(_schema_text(), output)


def _schema_text() -> str:
    from goalgraph.plan.editor_schema import goal_schema

    return json_text(goal_schema())


@click.command(
    "completion",
    epilog=examples(
        'eval "$(goalgraph completion bash)"',
        "goalgraph completion fish > ~/.config/fish/completions/goalgraph.fish",
    ),
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags and run ids."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    echo(completer(ctx.find_root().command, {}, "goalgraph", "_GOALGRAPH_COMPLETE").source())
