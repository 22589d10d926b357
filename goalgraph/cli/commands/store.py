"""The commands that manage the store: `runs`, `export`, `delete` and `prune`."""

from __future__ import annotations

import time
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli.display.output import echo, echo_bytes, echo_err, echo_json
from goalgraph.cli.options import (
    complete_run,
    examples,
    json_option,
    output_option,
    run_argument,
    split_names,
)
from goalgraph.cli.process import streams

if TYPE_CHECKING:
    from goalgraph.journal.store import RunSummary

_PAGE = 50


def _age(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    """Parse a duration such as 7d, or a date, into a number of seconds before now."""
    if value is None:
        return None
    try:
        return time.time() - datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError, OSError):
        from goalgraph.plan.fields import seconds

        age = seconds(value)
    if not isinstance(age, float):
        raise click.BadParameter(
            f"{value!r} is neither an age such as 12h or 7d, nor a date such as 2026-03-01"
        )
    return age


_status_option = click.option(
    "--status",
    metavar="STATUS",
    multiple=True,
    callback=lambda ctx, param, values: split_names(values),
    help="Only runs of this status, such as failed or waiting. Repeat it, or use commas.",
)


@click.command(
    "runs",
    epilog=examples(
        "goalgraph runs", "goalgraph runs --status failed,partial --since 7d", "goalgraph runs -n 20 --page 2"
    ),
)
@_status_option
@click.option("--search", metavar="TEXT", help="Only runs whose goal holds this text.")
@click.option("--since", metavar="WHEN", callback=_age, help="Only runs begun since: 12h, 7d or a date.")
@click.option("--until", metavar="WHEN", callback=_age, help="Only runs begun before.")
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=_PAGE, metavar="N", help="Runs on a page (50)."
)
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="Which page.")
@click.option("--all", "every", is_flag=True, help="All that match, not one page.")
@json_option
def runs(limit: int, page: int, every: bool, as_json: bool, **filters: Any) -> None:
    """List runs, the newest first."""
    from goalgraph.journal.store import Store

    for name in ("since", "until"):
        filters[name] = None if filters[name] is None else time.time() - filters[name]
    offset = (page - 1) * limit
    with Store() as store:
        found = store.runs(limit=None if every else limit, offset=offset, **filters)
        total = store.count(**filters)
    if as_json:
        echo_json([run.to_dict() for run in found])
    elif found:
        echo(_runs_table(found), styled=True)
    else:
        echo_err(
            "No runs match." if total or any(filters.values()) else "No runs yet. Try: goalgraph run --help"
        )
    if found and offset + len(found) < total:
        echo_err(f"Runs {offset + 1:,} to {offset + len(found):,} of {total:,}. More: --page {page + 1}")


def _runs_table(found: list[RunSummary]) -> str:
    import shutil

    from goalgraph.views.formatting import duration, one_line
    from goalgraph.views.terminal import paint, table, text_width

    rows = [[paint(title, "bold") for title in ("RUN", "STATUS", "BEGUN", "TOOK", "STEPS")]]
    for run in found:
        begun = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))
        steps = f"{run.steps_done}/{run.steps}"
        rows.append([run.run_id, paint(run.status, run.status), begun, duration(run.seconds), steps])
    lines = table(rows, indent="", right=[3, 4])
    room = (
        max(shutil.get_terminal_size().columns - text_width(lines[0]) - 2, 20)
        if streams.real_stdout().isatty()
        else 200
    )
    goals = [paint("GOAL", "bold"), *(one_line(run.goal, room) for run in found)]
    return "\n".join(f"{line}  {goal}" for line, goal in zip(lines, goals, strict=True))


@click.command("export", epilog=examples("goalgraph export last -o run.jsonl"))
@run_argument
@output_option
def export(run: str, output: str | None) -> None:
    """Write a run's events as JSON lines, one event a line."""
    from goalgraph.journal.store import Store

    with Store() as store:
        lines = store.export(run)
    if output not in (None, "-"):
        with open(output, "wb") as file:
            file.writelines(lines)
    elif streams.real_stdout().isatty():
        echo(b"".join(lines).decode())
    else:
        echo_bytes(lines)


@click.command("delete", epilog=examples("goalgraph delete last"))
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=complete_run)
@json_option
def delete(names: tuple[str, ...], as_json: bool) -> None:
    """Delete runs, with all that they recorded. A live run has to be cancelled first."""
    from goalgraph.errors import InputError
    from goalgraph.journal.store import Store

    with Store() as store:
        chosen = {run.run_id: run.status for run in map(store.summary, names)}
        if live := [run_id for run_id, status in chosen.items() if status == "running"]:
            raise InputError(f"run {live[0]} is running, so nothing was deleted. Cancel it first")
        _report([store.delete(run_id) for run_id in chosen], as_json)


@click.command(
    "prune",
    epilog=examples("goalgraph prune --older-than 30d", "goalgraph prune --keep 100 --dry-run"),
)
@click.option("--older-than", metavar="WHEN", callback=_age, help="Last active before: 30d, 12h or a date.")
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Spare the newest N that match.")
@_status_option
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
@json_option
def prune(as_json: bool, dry_run: bool, **filters: Any) -> None:
    """Delete old runs. Waiting and interrupted runs stay unless --status names them; live ones always do."""
    from goalgraph.journal.store import Store

    with Store() as store:
        _report(store.prune(dry_run=dry_run, **filters), as_json, dry_run=dry_run)


def _report(run_ids: list[str], as_json: bool, *, dry_run: bool = False) -> None:
    from goalgraph.wording import count

    if as_json:
        echo_json({"would_delete" if dry_run else "deleted": run_ids})
    elif run_ids:
        echo("\n".join(run_ids))
    echo_err(f"{'Would delete' if dry_run else 'Deleted'} {count(len(run_ids), 'run')}")
