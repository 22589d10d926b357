"""`goalgraph why`"""

from __future__ import annotations

import click

from goalgraph.cli.common import echo, echo_json, examples, json_option, load_record, run_argument


@click.command("why", epilog=examples("goalgraph why last"))
@run_argument
@json_option
def command(run: str, as_json: bool) -> None:
    """Explain where a run's time went, what would save most, and what a failure took down with it."""
    from goalgraph.views.why import why_json
    from goalgraph.views.why_text import why_text

    record = load_record(run)
    if as_json:
        echo_json(why_json(record))
    else:
        echo(why_text(record), styled=True)
