"""Sets result files side by side: `python -m benchmarks.accuracy.compare plain.json goalgraph.json`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import click

_USAGE = ("model_calls", "input_tokens", "output_tokens")
Rows = Sequence[Mapping[str, Any]]


def table(results: Sequence[Mapping[str, Any]]) -> str:
    """Markdown. Calls, tokens and seconds are means for one question. Ratios are to the plain agent."""
    lines = [
        "| set | side | questions | right | valid plan at first | after repair | model calls | tool calls "
        "| tokens in | tokens out | seconds | ratio of calls | of tokens in | of tokens out |",
        "|---|---|" + "--:|" * 12,
    ]
    for name, sides in _by_set(results).items():
        plain = next((rows for side, rows in sides if side == "plain"), None)
        for side, rows in sides:
            if plain and {row["name"] for row in rows} != {row["name"] for row in plain}:
                raise ValueError(f"the results for {name} are of different questions")
            calls, tokens_in, tokens_out = usage = _means(rows)
            valid = [sum(row[key] for row in rows) for key in ("valid_at_first", "valid")]
            bases = _means(plain) if plain and side != "plain" else [0, 0, 0]
            cells = [
                *(name, side, len(rows), sum(row["passed"] for row in rows)),
                *(["", ""] if side == "plain" else valid),
                *(f"{calls:.1f}", f"{mean(row['tool_calls'] for row in rows):.1f}"),
                *(f"{tokens_in:,.0f}", f"{tokens_out:,.0f}", f"{mean(row['seconds'] for row in rows):.1f}"),
                *(f"{own / base:.2f}" if base else "" for own, base in zip(usage, bases, strict=True)),
            ]
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def approvals(rows: Rows) -> str:
    """How many approvals untrusted text added."""
    asked, effects = (sum(row[key] for row in rows) for key in ("approvals", "effects"))
    tasks = sum(row["approvals"] > 0 for row in rows)
    return f"{asked} approvals for {effects} calls with an effect, in {tasks} of {len(rows)} tasks"


def _by_set(results: Sequence[Mapping[str, Any]]) -> dict[str, list[tuple[str, Rows]]]:
    sets: dict[str, list[tuple[str, Rows]]] = {}
    for result in results:
        for measured in result["measured"]:
            is_learnt = result["learnt"] and measured["side"] != "plain"
            side = measured["side"] + (", shapes learnt" if is_learnt else "")
            sets.setdefault(measured["set"], []).append((side, measured["cases"]))
    return sets


def _means(rows: Rows) -> list[float]:
    return [mean(row["usage"][key] for row in rows) for key in _USAGE]


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--each", is_flag=True, help="Also list each question, with what a wrong run did.")
def main(files: tuple[Path, ...], each: bool) -> None:
    """Compare right answers, model calls and tokens in the files that `--out` wrote."""
    try:
        results = [json.loads(path.read_bytes()) for path in files]
        click.echo(table(results))
    except (ValueError, KeyError, TypeError) as error:
        raise click.UsageError(f"can't compare these files: {error}") from None
    for sides in _by_set(results).values() if each else ():
        runs = sorted(((side, row) for side, rows in sides for row in rows), key=lambda run: run[1]["name"])
        for number, (side, row) in enumerate(runs):
            if not number or row["name"] != runs[number - 1][1]["name"]:
                click.echo(f"\n{row['name']}: {row['question']}")
            click.echo(f"  {side}: {row['reason'] or 'right'}, {row['status']}, {row['calls_by_role']}")
            if not row["passed"]:
                click.echo(f"    run {row['run_id']} answered {row['answer']!r:.400}")
                click.echo(f"    expected {row['expected']!r:.600}")


if __name__ == "__main__":
    main()
