"""`goalgraph history`"""

from __future__ import annotations

import click

from goalgraph.cli.common import echo, echo_json, examples, json_option, load_record, run_argument


@click.command("history", epilog=examples("goalgraph history last"))
@run_argument
@json_option
def command(run: str, as_json: bool) -> None:
    """Show each revision of a run's plan: what failed, why the plan changed, and how."""
    from goalgraph.record import history_json
    from goalgraph.views.history import history_text

    record = load_record(run)
    if as_json:
        echo_json(history_json(record))
    else:
        echo(history_text(record), styled=True)
