from __future__ import annotations

import asyncio
import json
import random
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

import click

from benchmarks import DATA
from benchmarks.accuracy.measuring import WAYS, Measurement, measure, table
from benchmarks.accuracy.questions import SETS, Question, with_answers
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError


@click.command(context_settings={"show_default": True})
@click.argument("sets", nargs=-1)
@click.option("--model", default="local", help="Any name that a goal file's `model` takes.")
@click.option("--data", type=click.Path(path_type=Path), default=DATA, show_default="../shared/data")
@click.option("--tools", multiple=True, default=["calculator"], help="The tools for a question file.")
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=WAYS)
@click.option("--sample", type=click.IntRange(1), help="Questions from each set, in a fixed shuffle.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Questions to leave out before the sample.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=600, help="Seconds for one run.")
@click.option("--out", type=click.File("w", "utf-8"), help="Write each run as a JSON line.")
def main(
    sets: tuple[str, ...],
    model: str,
    data: Path,
    tools: tuple[str, ...],
    ways: tuple[str, ...],
    sample: int | None,
    skip: int,
    timeout: float,
    out: TextIO | None,
) -> None:
    """Measure right answers, valid plans, calls, tokens and time, beside one plain ReAct agent.

    SETS are gsm8k, nestful and bfcl (the default), or files of JSON lines with `question` and `answer`.
    """
    chosen = {}
    for name in sets or SETS:
        if name in SETS and not data.is_dir():
            click.echo(f"Skipped {name}: there is no folder {data}. Name one with --data.", err=True)
            continue
        try:
            questions = SETS[name](data) if name in SETS else with_answers(Path(name), tools)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise click.UsageError(f"can't read {name}: {type(error).__name__}: {error}") from None
        random.Random(0).shuffle(questions)
        chosen[name] = questions[skip:][:sample]
    try:
        measurements = asyncio.run(_measure_all(chosen, model, ways, timeout, out))
    except GoalgraphError as error:
        raise click.ClickException(str(error)) from None
    if measurements:
        click.echo(table(measurements))


async def _measure_all(
    sets: dict[str, list[Question]], model: str, ways: tuple[str, ...], timeout: float, out: TextIO | None
) -> list[Measurement]:
    measurements = []
    async with Engine(store=None, model=model) as engine:
        for name, questions in sets.items():
            for way in ways:  # not in turns, which would empty the model's prompt cache each time
                for question in questions:
                    measurements.append(each := await measure(engine, name, question, way, timeout))
                    verdict = "right" if each.right else "wrong"
                    click.echo(f"{question.id} {way}: {verdict}, {each.status}, {each.seconds} s", err=True)
                    if out:
                        print(json.dumps(asdict(each)), file=out, flush=True)
    return measurements


if __name__ == "__main__":
    main()
