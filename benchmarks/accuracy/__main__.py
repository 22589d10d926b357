"""Measures chosen sets with one model, as goalgraph, as one plain agent or as both."""

from __future__ import annotations

import asyncio
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks import DATA
from benchmarks.accuracy.compare import approvals, table
from benchmarks.accuracy.documents import documents
from benchmarks.accuracy.measuring import PARTS, SIDES, measure, sampled
from benchmarks.accuracy.questions import Question, bfcl, gsm8k, nestful, with_answers
from benchmarks.accuracy.repository import repository
from benchmarks.accuracy.tables import tables
from benchmarks.accuracy.workbench import with_untrusted_mail, workbench
from goalgraph import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.evals import Case
from goalgraph.evals.report import Trial
from goalgraph.events import Answered, Asked

# Each set's reader, and the option that names its folder.
SETS: dict[str, tuple[Callable[..., list[Question]], str]] = {
    "gsm8k": (gsm8k, "data"),
    "nestful": (nestful, "data"),
    "bfcl": (bfcl, "data"),
    "documents": (documents, "data"),
    "workbench": (workbench, "workbench"),
    "tables": (tables, "tables"),
    "repository": (repository, "repository"),
}
_RELAY_SECONDS = 7200
_RELAY_WINDOW = 200_000  # tokens; with an unknown model's short window, long results would be cut
_SEEN = "questions.json"  # in a kept store: the questions that were run in it
_FOLDER = click.Path(path_type=Path, file_okay=False, resolve_path=True)
_FILE = click.Path(path_type=Path, dir_okay=False, resolve_path=True)


@click.command(context_settings={"show_default": True})
@click.argument("sets", nargs=-1)
@click.option("--model", default="local", help="Any name that a goal file's `model` takes.")
@click.option("--relay", type=int, metavar="PORT", help="Use a slow OpenAI-compatible server on loopback.")
@click.option("--side", "sides", type=click.Choice(SIDES), multiple=True, default=SIDES)
@click.option("--data", type=_FOLDER, default=DATA, show_default="../shared/data")
@click.option(
    "--workbench", type=_FOLDER, envvar="WORKBENCH_DIR", help="A checkout of olly-styles/WorkBench."
)
@click.option(
    "--tables", type=_FOLDER, envvar="VEGA_DATA_DIR", help="The folder vega_datasets/_data of vega-datasets."
)
@click.option(
    "--repository", type=_FOLDER, envvar="ITSDANGEROUS_DIR", help="A clone of pallets/itsdangerous."
)
@click.option("--embeddings", default="none", help="For the documents. `none` searches by keywords.")
@click.option("--tools", multiple=True, default=["calculator"], help="The tools for a question file.")
@click.option("--part", type=click.Choice(PARTS), default="all", help="The two halves share no question.")
@click.option("--seed", default=0, help="Shuffles the questions within the part.")
@click.option("--sample", type=click.IntRange(1), help="Questions from each set. SET:N sets it for one.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Questions to leave out before the sample.")
@click.option("--only", multiple=True, metavar="NAME", help="Run only this question.")
@click.option("--jobs", type=click.IntRange(1), help="Runs at once. Default: all, or one for a local model.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=600, help="Seconds for one run.")
@click.option("--keep", type=_FOLDER, help="Keep the store in this new folder.")
@click.option(
    "--learnt", type=_FOLDER, help="Start from a copy of a store that was kept for other questions."
)
@click.option(
    "--untrusted-mail",
    is_flag=True,
    help="Take WorkBench's mail as untrusted, approve every call that waits, and count those.",
)
@click.option("--record", type=_FILE, help="Save the model's replies.")
@click.option("--replay", type=_FILE, help="Take the model's replies from such a file.")
@click.option("--out", type=_FILE, help="Write the result as JSON, for benchmarks.accuracy.compare.")
def main(sets: tuple[str, ...], **options: Any) -> None:
    """Measure right answers, model calls and tokens, beside one plain agent.

    SETS are gsm8k, nestful and bfcl (the default), workbench, tables, repository and documents, or files of
    JSON lines with `question` and `answer`.
    """
    if len(options["sides"]) > 1 and options["keep"]:
        raise click.UsageError("--keep needs one --side, since each side has a store of its own")
    if len(options["sides"]) > 1 and options["record"]:
        raise click.UsageError("--record needs one --side")
    measured = []
    with TemporaryDirectory() as temporary:
        for side in options["sides"]:
            (scratch := Path(temporary, side)).mkdir()
            chosen = dict(filter(None, (_choose(s, scratch, options) for s in sets or list(SETS)[:3])))
            store = options["keep"] or Path(temporary, f"{side}-store")
            _prepare(store, options["learnt"], [q.id for questions, _ in chosen.values() for q in questions])
            try:
                measured += asyncio.run(_measure_all(chosen, side, store, options))
            except GoalgraphError as error:
                raise click.ClickException(str(error)) from None
    result = {
        "model": "relay" if options["relay"] else options["model"],
        **{name: options[name] for name in ("part", "seed", "skip")},
        "learnt": bool(options["learnt"]),
        "measured": measured,
    }
    if options["out"]:
        options["out"].parent.mkdir(parents=True, exist_ok=True)
        options["out"].write_text(json.dumps(result, indent=1), "utf-8")
    if measured:
        click.echo(table([result]))
    for each in measured if options["untrusted_mail"] else ():
        click.echo(f"{each['set']}, {each['side']}: {approvals(each['cases'])}")


def _choose(
    spec: str, scratch: Path, options: dict[str, Any]
) -> tuple[str, tuple[list[Question], Path]] | None:
    """A set's name, with its sample and the folder that its tools work in."""
    name, _, size = spec.rpartition(":")
    name, sample = (name, int(size)) if name and size.isdecimal() else (spec, options["sample"])
    workspace = scratch
    try:
        if name in SETS:
            read, option = SETS[name]
            if not (options[option] and options[option].is_dir()):
                click.echo(f"Skipped {name}: name its folder with --{option}.", err=True)
                return None
            more = (scratch, options["embeddings"]) if read is documents else ()
            questions = read(options[option], *more)
            if read is workbench and options["untrusted_mail"]:
                questions = list(map(with_untrusted_mail, questions))
            workspace = options[option] if read in (tables, repository) else scratch
        else:
            questions, workspace = with_answers(Path(name), options["tools"]), Path.cwd()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise click.UsageError(f"can't read {name}: {type(error).__name__}: {error}") from None
    questions = sampled(questions, options["part"], options["seed"])
    questions = [each for each in questions if each.id in options["only"] or not options["only"]]
    questions = questions[options["skip"] :][:sample]
    return (name, (questions, workspace)) if questions else None


def _prepare(store: Path, learnt: Path | None, names: list[str]) -> None:
    """Make the store: empty, or a copy of one that has seen none of these questions."""
    if store.exists() and any(store.iterdir()):
        raise click.UsageError(f"{store} is not empty. To start from it, name it with --learnt")
    seen = []
    if learnt:
        if not (learnt / _SEEN).is_file():
            raise click.UsageError(f"{learnt} is not a store that --keep wrote")
        seen = json.loads((learnt / _SEEN).read_bytes())
        if shared := sorted(set(seen) & set(names)):
            raise click.UsageError(f"{learnt} has learnt from {shared[0]}, which is to be measured")
        shutil.copytree(learnt, store, dirs_exist_ok=True)
    store.mkdir(parents=True, exist_ok=True)
    (store / _SEEN).write_text(json.dumps(seen + names), "utf-8")


async def _measure_all(
    sets: dict[str, tuple[list[Question], Path]], side: str, store: Path, options: dict[str, Any]
) -> list[dict[str, Any]]:
    model, limits = options["model"], {"total_timeout": options["timeout"], "step_timeout": None}
    jobs = options["jobs"] or (1 if model.split("/")[0] == "local" and not options["relay"] else None)
    if options["relay"]:
        waits = {"timeout": _RELAY_SECONDS, "stall_timeout": _RELAY_SECONDS}
        model = {"name": "openai/relay", "api_base": f"http://127.0.0.1:{options['relay']}/v1", **waits}
        model["context_tokens"] = _RELAY_WINDOW
        limits["total_timeout"] = None

    def show(case: Case, trial: Trial, is_plain: bool) -> None:
        status = f", {trial.result.status}, {trial.result.seconds:.1f} s" if trial.result else ""
        click.echo(f"{case.name} {side}: {trial.reason or 'right'}{status}", err=True)

    async def approve(asked: Asked) -> Answered | None:
        return Answered(question=asked.question, decision="approve") if asked.untrusted_from else None

    recordings = {name: options[name] for name in ("record", "replay")}
    on_question = approve if options["untrusted_mail"] else None
    async with Engine(store=store, model=model, on_question=on_question, **recordings) as engine:
        work = [
            measure(
                engine, questions, side, workspace=folder, keys={"limits": limits}, jobs=jobs, on_trial=show
            )
            for questions, folder in sets.values()
        ]
        rows = [await each for each in work] if jobs else await asyncio.gather(*work)
    return [{"set": name, "side": side, "cases": cases} for name, cases in zip(sets, rows, strict=True)]


if __name__ == "__main__":
    main()
