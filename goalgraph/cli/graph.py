"""`goalgraph graph`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from goalgraph.cli.common import echo, examples, load_record, output_option, say, write_output
from goalgraph.errors import InputError

if TYPE_CHECKING:
    from goalgraph.record import RunRecord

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
def command(source: str, form: str | None, output: str | None, revision: int | None) -> None:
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
        say(f"Wrote {output}")


def _record(source: str) -> RunRecord:
    path = Path(source)
    if not (path.suffix or path.name != source or (source != "last" and path.is_file())):
        return load_record(source)
    from goalgraph.cli.session import validated_record

    record = validated_record(path)
    if not record.steps:
        raise InputError(f"{source} has no plan to draw. `goalgraph plan` has a model write one")
    return record
