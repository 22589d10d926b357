"""The commands that look into a stored run: `show`, `graph`, `history`, `why` and `diff`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from goalgraph.cli.display.output import echo, echo_err, echo_json, write_output
from goalgraph.cli.options import (
    complete_run,
    examples,
    json_option,
    load_record,
    output_option,
    run_argument,
)
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from goalgraph.record import RunRecord


@click.command(
    "show",
    epilog=examples(
        "goalgraph show last", "goalgraph show last fetch --full", "goalgraph show last --planning"
    ),
)
@run_argument
@click.argument("step", required=False)
@click.option("--planning", is_flag=True, help="Show the model calls that planned, replanned and answered.")
@click.option("--changes", is_flag=True, help="Show how the run changed files, as diffs.")
@click.option("--full", is_flag=True, help="Don't shorten long values in a transcript.")
@json_option
def show(run: str, step: str | None, planning: bool, changes: bool, full: bool, as_json: bool) -> None:
    """Show a run's result, or one step's inputs, transcript, tool calls and output."""
    from goalgraph.record import result_json
    from goalgraph.views.details import StepDetails, details_text
    from goalgraph.views.files import changes_text
    from goalgraph.views.terminal import result_text

    if planning and step is not None:
        raise click.UsageError("give a step or --planning, not both")
    if changes and (planning or as_json or step is not None):
        raise click.UsageError("--changes shows the whole run as text, so give no step, --planning or --json")
    record = load_record(run)
    if changes:
        echo(changes_text(record))
        return
    if step is None and not planning:
        if as_json:
            echo_json(result_json(record))
        else:
            echo(result_text(record, color=True), styled=True)
        return
    details = StepDetails(record).of_planning() if step is None else StepDetails(record).of_step(step)
    if as_json:
        echo_json(details)
    else:
        echo(details_text(details, full=full), styled=True)


_BY_SUFFIX = {".mmd": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".html": "html", ".htm": "html"}


@click.command(
    "graph",
    epilog=examples(
        "goalgraph graph last",
        "goalgraph graph last -o report.html",
        "goalgraph graph goal.json --format mermaid",
    ),
)
@click.argument("source", metavar="RUN|FILE")
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(["text", "mermaid", "dot", "svg", "html"], case_sensitive=False),
    help="`html` is the whole report in one file. Default: by the ending of -o, else text.",
)
@output_option
@click.option("--revision", type=int, metavar="N", help="The plan at this revision. Default: the last.")
def graph(source: str, form: str | None, output: str | None, revision: int | None) -> None:
    """Draw the task graph of a run, or of the plan in a goal file."""
    from goalgraph.views.render import render_graph

    form = form or _BY_SUFFIX.get(Path(output or "").suffix.lower(), "text")
    to_file = output not in (None, "-")
    drawing = render_graph(_record(source), form, revision, color=not to_file)
    if form == "text" and not to_file:
        echo(drawing, styled=True)
    else:
        write_output(drawing + "\n", output)
    if to_file:
        echo_err(f"Wrote {output}")


def _record(source: str) -> RunRecord:
    path = Path(source)
    if not (path.suffix or path.name != source or (source != "last" and path.is_file())):
        return load_record(source)
    from goalgraph.cli.runner import validated_record

    record = validated_record(path)
    if not record.steps:
        raise InputError(f"{source} has no plan to draw. `goalgraph plan` has a model write one")
    return record


@click.command("history", epilog=examples("goalgraph history last"))
@run_argument
@json_option
def history(run: str, as_json: bool) -> None:
    """Show each revision of a run's plan: what failed, why the plan changed, and how."""
    from goalgraph.record import history_json
    from goalgraph.views.history import history_text

    record = load_record(run)
    if as_json:
        echo_json(history_json(record))
    else:
        echo(history_text(record), styled=True)


@click.command("why", epilog=examples("goalgraph why last"))
@run_argument
@json_option
def why(run: str, as_json: bool) -> None:
    """Explain where a run's time went, what would save most, and what a failure took down with it."""
    from goalgraph.views.why import why_json, why_text

    record = load_record(run)
    if as_json:
        echo_json(why_json(record))
    else:
        echo(why_text(record), styled=True)


@click.command("diff", epilog=examples("goalgraph diff 3f2a last"))
@click.argument("first", metavar="RUN", shell_complete=complete_run)
@click.argument("second", metavar="RUN", shell_complete=complete_run)
@json_option
def diff(first: str, second: str, as_json: bool) -> None:
    """Compare two runs' settings, plans and outputs, and mark the steps at which they part."""
    from goalgraph.views.diff import diff_json, diff_text

    records = load_record(first), load_record(second)
    if as_json:
        echo_json(diff_json(*records))
    else:
        echo(diff_text(*records), styled=True)
