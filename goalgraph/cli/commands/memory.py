"""`goalgraph memory`: read and edit long-term memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from goalgraph.cli.display.output import echo, echo_err, echo_json
from goalgraph.cli.options import examples, json_option, load_record, model_option, run_argument

if TYPE_CHECKING:
    from goalgraph.memory.long_term.database import Entry, Kind, MemoryDatabase, Space


def _duration(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    from goalgraph.plan.fields import seconds

    if value is None:
        return None
    amount = seconds(value)
    if not isinstance(amount, float) or amount <= 0:
        raise click.BadParameter(f"expected a time such as 12h or 30d, not {value!r}")
    return amount


space_argument = click.argument("space")
expire_option = click.option(
    "--expire", metavar="TIME", callback=_duration, help="Keep it only this long, such as 12h or 30d."
)
embeddings_option = click.option(
    "--embeddings", metavar="NAME", help="As the goal key: local, local/REPO, a litellm name or none."
)
tag_option = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="A tag of the fact. Repeatable."
)
tag_filter = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Only facts with this tag. Repeatable."
)
date_option = click.option("--date", metavar="DAY", help="The day from which it holds, such as 2026-03-31.")


@contextmanager
def _memory() -> Iterator[MemoryDatabase]:
    from goalgraph.journal.store import Store
    from goalgraph.memory.long_term.database import MemoryDatabase

    with Store() as store:
        assert store.folder is not None
        with closing(MemoryDatabase(store.folder)) as database:
            yield database


@contextmanager
def _space(name: str, embeddings: str | None = "none", *, may_be_new: bool = False) -> Iterator[Space]:
    from pathlib import Path

    from goalgraph.errors import did_you_mean
    from goalgraph.memory.long_term.database import Space
    from goalgraph.memory.retrieval.embeddings import open_embedder
    from goalgraph.plan.memory_settings import MemorySettings

    MemorySettings.read({"space": name}, what="the space")
    with _memory() as database:
        known = [space["space"] for space in database.spaces()]
        if name not in known and not may_be_new:
            echo_err(f"The space {name!r} is empty{did_you_mean(name, known)}")
        yield Space(database, name, open_embedder(embeddings, Path.cwd(), _progress, echo_err))


def _progress(text: str, fraction: float | None) -> None:
    if fraction == 1:
        echo_err(f"{text}: done")


def _print(entries: list[Entry], as_json: bool) -> None:
    from goalgraph.wording import clipped

    if as_json:
        echo_json([entry.to_dict() for entry in entries])
        return
    for entry in entries:
        data = entry.to_dict()
        text = " ".join(entry.text.split())
        if entry.kind == "episode":
            text = f"{clipped(text, 100)} ({data['status']}, {len(data['failures'])} failed)"
        until = f" (until {data['expires'][:10]})" if data["expires"] else ""
        marks = " (pinned)" * entry.pinned + "".join(f" #{tag}" for tag in entry.tags)
        echo(f"{entry.id:>4}  {entry.kind:<7}  {entry.date or data['updated'][:10]}  {text}{until}{marks}")


@click.group(
    epilog=examples('goalgraph memory remember shop "Prices are in euros."', "goalgraph memory list shop")
)
def memory() -> None:
    """Read and edit long-term memory: the facts and episodes of the space that a goal names in `memory`."""


@memory.command(epilog=examples("goalgraph memory spaces"))
@json_option
def spaces(as_json: bool) -> None:
    """List the spaces."""
    with _memory() as database:
        found = database.spaces()
    if as_json:
        echo_json(found)
    elif not found:
        echo_err("Nothing is remembered yet.")
    else:
        echo("facts  episodes  space")
        for space in found:
            echo("{facts:>5}  {episodes:>8}  {space}".format(**space))


@memory.command("list", epilog=examples("goalgraph memory list shop --kind episode"))
@space_argument
@click.option("--kind", type=click.Choice(["fact", "episode"]), help="Only entries of this kind.")
@tag_filter
@json_option
def list_entries(space: str, kind: Kind | None, tags: tuple[str, ...], as_json: bool) -> None:
    """List a space's entries, newest first."""
    from goalgraph.memory.long_term.facts import checked_tags

    wanted = set(checked_tags(tags))
    with _space(space) as opened:
        _print([entry for entry in opened.entries(kind) if wanted.issubset(entry.tags)], as_json)


@memory.command(epilog=examples("goalgraph memory show shop 3"))
@space_argument
@click.argument("entry_id", metavar="ID", type=int)
@json_option
def show(space: str, entry_id: int, as_json: bool) -> None:
    """Show one entry in full. An episode reads as the planner is told it."""
    from goalgraph.memory.long_term.episodes import describe

    with _space(space) as opened:
        entry = opened.get(entry_id)
    if as_json:
        echo_json(entry.to_dict())
        return
    echo(describe(entry) if entry.kind == "episode" else entry.text)
    for wording in entry.data.get("earlier", []):
        echo(f"Earlier wording: {wording}")
    for old in entry.to_dict().get("history", []):
        echo(f"Replaced: {old['text']} ({old['date']})")
    shown = entry.to_dict() | {"tags": ", ".join(entry.tags), "pinned": "yes" * entry.pinned}
    for name, value in shown.items():
        if value and name in ("run_id", "updated", "expires", "date", "tags", "pinned"):
            echo(f"{name.removesuffix('_id').capitalize()}: {value}")


@memory.command(epilog=examples('goalgraph memory remember shop "The sale ends on Friday." --expire 7d'))
@space_argument
@click.argument("text")
@tag_option
@date_option
@click.option("--pin", is_flag=True, help="Show it to every run, whatever its goal.")
@click.option(
    "--replaces", metavar="ID", type=int, multiple=True, help="A fact that this one makes untrue. Repeatable."
)
@expire_option
@embeddings_option
@json_option
def remember(
    space: str,
    text: str,
    tags: tuple[str, ...],
    date: str | None,
    pin: bool,
    replaces: tuple[int, ...],
    expire: float | None,
    embeddings: str | None,
    as_json: bool,
) -> None:
    """Store a fact. One with the same words is merged with it."""
    from goalgraph.memory.long_term.facts import Details

    with _space(space, embeddings, may_be_new=True) as opened:
        fact, merged = opened.remember(text, None, expire, (), Details(date, tags, pin), replaces)
        related = [each for each, _ in opened.recall(text, 4) if each.id != fact.id]
    if as_json:
        echo_json({**fact.to_dict(), "merged": merged})
    else:
        echo(f"Merged into fact {fact.id}" if merged else f"Remembered as fact {fact.id}")
        if related and not (merged or replaces):
            echo_err("If it makes one of these untrue, run this again with --replaces ID:")
            for each in related:
                echo_err(f"{each.id:>4}  {' '.join(each.text.split())}")


@memory.command(epilog=examples('goalgraph memory recall shop "which currency?"'))
@space_argument
@click.argument("query")
@click.option("-k", "most", type=click.IntRange(1, 1000), default=5, help="How many at most. Default: 5.")
@click.option("--kind", type=click.Choice(["fact", "episode"]), default="fact", help="Default: fact.")
@tag_filter
@embeddings_option
@json_option
def recall(
    space: str,
    query: str,
    most: int,
    kind: Kind,
    tags: tuple[str, ...],
    embeddings: str | None,
    as_json: bool,
) -> None:
    """Find the entries that bear on a query, best first."""
    with _space(space, embeddings) as opened:
        found = opened.recall(query, most, kind, tags=tags)
    if as_json:
        echo_json([{**entry.to_dict(), "score": score} for entry, score in found])
    elif found:
        _print([entry for entry, _ in found], as_json=False)
    else:
        echo_err("Nothing was recalled.")


@memory.command(epilog=examples('goalgraph memory update shop 1 "Prices are in Swiss francs."'))
@space_argument
@click.argument("entry_id", metavar="ID", type=int)
@click.argument("text", required=False)
@tag_option
@date_option
@click.option("--pin/--unpin", default=None, help="Whether every run is shown it.")
@expire_option
@json_option
def update(
    space: str,
    entry_id: int,
    text: str | None,
    tags: tuple[str, ...],
    date: str | None,
    pin: bool | None,
    expire: float | None,
    as_json: bool,
) -> None:
    """Change a fact's text, tags, date or pin. The old text goes to its history."""
    from goalgraph.memory.long_term.facts import Details

    if text is None and pin is None and not (tags or date or expire):
        raise click.UsageError("say what to change: a TEXT, --tag, --date, --pin, --unpin or --expire")
    with _space(space) as opened:
        fact = opened.update(entry_id, text, None, expire, (), Details(date, tags or None, pin))
    if as_json:
        echo_json(fact.to_dict())
    else:
        echo(f"Updated fact {fact.id}")


@memory.command(
    epilog=examples("goalgraph memory forget shop 1 4", "goalgraph memory forget shop --older-than 90d")
)
@space_argument
@click.argument("entry_ids", metavar="[ID]...", type=int, nargs=-1)
@click.option(
    "--older-than", metavar="TIME", callback=_duration, help="All that was last written before then."
)
@click.option("--all", "everything", is_flag=True, help="The whole space.")
@json_option
def forget(
    space: str, entry_ids: tuple[int, ...], older_than: float | None, everything: bool, as_json: bool
) -> None:
    """Remove entries for good, and list them."""
    import time

    if sum(map(bool, (entry_ids, older_than, everything))) != 1:
        raise click.UsageError("say what to forget, in one way: ids, --older-than or --all")
    with _space(space) as opened:
        before = time.time() - older_than if older_than else float("inf")
        gone = opened.forget(list(entry_ids) or [old.id for old in opened.entries() if old.updated < before])
    _print(gone, as_json)
    echo_err(f"Forgot {len(gone)}.")


@memory.command(epilog=examples("goalgraph memory learn shop last"))
@space_argument
@run_argument
@model_option
@expire_option
@embeddings_option
@json_option
def learn(
    space: str, run: str, model: str | None, expire: float | None, embeddings: str | None, as_json: bool
) -> None:
    """Have a model draw lasting facts from a finished run, and store them."""
    import asyncio

    from goalgraph.cli.process.streams import reserve_stdout
    from goalgraph.memory.long_term.tools import learn_afterwards

    record = load_record(run)
    with _space(space, embeddings, may_be_new=True) as opened, reserve_stdout():
        facts = asyncio.run(learn_afterwards(record, model, opened, expire, _progress))
    _print(facts, as_json)
    echo_err(f"Remembered {len(facts)}.")
