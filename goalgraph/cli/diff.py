"""`goalgraph diff`"""

from __future__ import annotations

import click

from goalgraph.cli.common import complete_run, echo, echo_json, examples, json_option, load_record


@click.command("diff", epilog=examples("goalgraph diff 3f2a last"))
@click.argument("first", metavar="RUN", shell_complete=complete_run)
@click.argument("second", metavar="RUN", shell_complete=complete_run)
@json_option
def command(first: str, second: str, as_json: bool) -> None:
    """Compare two runs' settings, plans and outputs, and mark the steps at which they part."""
    from goalgraph.views.diff import diff_json, diff_text

    records = load_record(first), load_record(second)
    if as_json:
        echo_json(diff_json(*records))
    else:
        echo(diff_text(*records), styled=True)
