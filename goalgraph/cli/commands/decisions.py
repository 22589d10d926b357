"""The commands that send a person's decision to a run: `approve`, `reject`, `answer`, `inform`, `cancel`."""

from __future__ import annotations

import os
from typing import Any

import click

from goalgraph.cli import options
from goalgraph.cli.display.output import echo, echo_json
from goalgraph.cli.options import examples, json_option, run_argument

_decision_options = options.combine(options.resume_options, json_option, options.progress_options)
_all_option = click.option("--all", "every", is_flag=True, help="Decide all that is waiting.")


@click.command(
    "approve",
    epilog=examples(
        "goalgraph approve last",
        """goalgraph approve last send --edit '{"to": "team@example.com", "text": "Done"}'""",
        "goalgraph approve last --edit plan.json",
    ),
)
@run_argument
@click.argument("step", required=False)
@_all_option
@click.option(
    "--edit",
    metavar="JSON|FILE",
    type=options.FILE_OR_TEXT,
    help="Approve these arguments, this plan or this draft instead.",
)
@_decision_options
def approve(run: str, step: str | None, every: bool, edit: str | None, **flags: Any) -> None:
    """Allow a waiting call, plan or replan, and go on with the run.

    With several waiting, name the STEP (or the question's id) or say --all.
    """
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys = resume_keys(flags) | {"edit": None if edit is None else _edited(edit)}
    run_and_exit(flags, lambda engine: engine.approve(run, step, all=every, **keys), workspace_of(run))


def _edited(argument: str) -> Any:
    from goalgraph.cli.inputs import data_in_file
    from goalgraph.plan.loading import parse_data

    if argument.lstrip().startswith(("{", "[", '"')) and not os.path.exists(argument):
        return parse_data(argument, name="--edit")
    return data_in_file(argument)


@click.command("reject", epilog=examples('goalgraph reject last --reason "Write a draft instead"'))
@run_argument
@click.argument("step", required=False)
@_all_option
@click.option("--reason", default="", help="Why. The model is told.")
@_decision_options
def reject(run: str, step: str | None, every: bool, reason: str, **flags: Any) -> None:
    """Refuse a waiting call, plan or replan, and go on with the run.

    With several waiting, name the STEP (or the question's id) or say --all.
    """
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys = resume_keys(flags)
    run_and_exit(
        flags, lambda engine: engine.reject(run, step, all=every, reason=reason, **keys), workspace_of(run)
    )


@click.command(
    "answer",
    epilog=examples('goalgraph answer last "The 2025 figures"', "goalgraph answer last --step change -- -5"),
)
@run_argument
@click.argument("text")
@click.option("--step", metavar="STEP", help="The step that asks, if several do.")
@_all_option
@_decision_options
def answer(run: str, text: str, step: str | None, every: bool, **flags: Any) -> None:
    """Answer a run's question, and go on with the run."""
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys = resume_keys(flags)
    run_and_exit(flags, lambda engine: engine.answer(run, text, step, all=every, **keys), workspace_of(run))


@click.command("inform", epilog=examples('goalgraph inform last "The prices have moved to prices-2026.csv"'))
@run_argument
@click.argument("text")
@_decision_options
def inform(run: str, text: str, **flags: Any) -> None:
    """Give a run new information, which goes to the replanner.

    A run that is live in another process goes on there, and this command returns at once.
    """
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys = resume_keys(flags)
    run_and_exit(
        flags, lambda engine: engine.inform(run, text, **keys), workspace_of(run), wait_for_others=False
    )


@click.command("cancel", epilog=examples("goalgraph cancel last"))
@run_argument
@click.option("--reason", default="", help="Why, for the record.")
@json_option
def cancel(run: str, reason: str, as_json: bool) -> None:
    """Stop a run for good, in whichever process it is running. An atomic run is undone."""
    from goalgraph.cli.runner import with_engine, workspace_of
    from goalgraph.views.terminal import headline, result_text

    result = with_engine({}, lambda engine: engine.cancel(run, reason), workspace_of(run))
    if as_json:
        echo_json(result.to_dict())
    else:
        echo(
            result_text(result.record, answer=False, color=True)
            if result.record.undoing
            else headline(result.record),
            styled=True,
        )
