"""`goalgraph show`"""

from __future__ import annotations

import click

from goalgraph.cli.common import echo, echo_json, examples, json_option, load_record, run_argument


@click.command(
    "show",
    epilog=examples(
        "goalgraph show last", "goalgraph show last fetch --full", "goalgraph show last --planning"
    ),
)
@run_argument
@click.argument("step", required=False)
@click.option("--planning", is_flag=True, help="Show the model calls that planned, replanned and answered.")
@click.option("--full", is_flag=True, help="Don't shorten long values in a transcript.")
@json_option
def command(run: str, step: str | None, planning: bool, full: bool, as_json: bool) -> None:
    """Show a run's result, or one step's inputs, transcript, tool calls and output."""
    from goalgraph.record import result_json
    from goalgraph.views.details import Details
    from goalgraph.views.terminal import result_text
    from goalgraph.views.transcript import details_text

    if planning and step is not None:
        raise click.UsageError("give a step or --planning, not both")
    record = load_record(run)
    if step is None and not planning:
        if as_json:
            echo_json(result_json(record))
        else:
            echo(result_text(record, color=True), styled=True)
        return
    details = Details(record).of_planning() if step is None else Details(record).of_step(step)
    if as_json:
        echo_json(details)
    else:
        echo(details_text(details, full=full), styled=True)
