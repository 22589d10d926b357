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
    """Write a job that runs without a model: a goal, its tools, inputs, cases and the schema for editors."""
    import shlex
    from importlib.resources import files

    starter = files("goalgraph.cli") / "starter"
    texts = {
        "goal.json": (starter / "goal.json").read_text("utf-8"),
        "my_tools.py": (starter / "my_tools.py.txt").read_text("utf-8"),
    }
    if taken := [f"{folder / name} exists" for name in texts if (folder / name).exists()]:
        raise InputError("nothing was written. Name another folder, as in: goalgraph init my-goal", taken)
    # The goal runs without these two, so a user's own file of that name need not stop the command.
    for name in ("inputs.csv", "cases.yaml"):
        if (folder / name).exists():
            echo_err(f"{folder / name} exists, and is left as it is.")
        else:
            texts[name] = (starter / name).read_text("utf-8")
    texts[_SCHEMA_FILE] = _schema_text()
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        write_output(text, folder / name)
        echo(str(folder / name))
    path = {name: shlex.quote(str(folder / name)) for name in texts}
    echo_err(f"Next: goalgraph run {path['goal.json']}")
    if "inputs.csv" in path:
        echo_err(f"      goalgraph run {path['goal.json']} --inputs {path['inputs.csv']}")
    if "cases.yaml" in path:
        echo_err(f"      goalgraph eval {path['goal.json']} {path['cases.yaml']}")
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
