"""Keeps the store up to date with runs that workers on other machines drive.

Whoever reads such a run first copies its new events in, so no process has to stay behind for that. Once the
run has stopped it is a run like any other in the store.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, StoreError
from goalgraph.journal import batches
from goalgraph.journal.batches import Batch, Tally
from goalgraph.journal.database import Database
from goalgraph.journal.segments import END, Segments, is_event
from goalgraph.journal.storage import Storage
from goalgraph.record import decode_event, encode_event, fold


class Source(NamedTuple):
    """Where a live run's log is, and how many of its segments have been copied."""

    run: int
    backend: str
    storage: str
    launch: str
    copied: int = 0


_COLUMNS = ", ".join(Source._fields)


def follow(database: Database, source: Source) -> None:
    with database.writing() as connection:
        connection.execute("INSERT OR REPLACE INTO mirrors VALUES (?, ?, ?, ?, ?, 1)", source)


def sources(database: Database, run: int | None = None) -> list[Source]:
    """Of this run, or of all, as far as they are live."""
    query = f"SELECT {_COLUMNS} FROM mirrors WHERE live AND run = coalesce(?, run)"
    with database.reading() as connection:
        return [Source(*row) for row in connection.execute(query, (run,))]


def update(database: Database, run: int | None = None) -> None:
    """Storage that is out of reach fails the reading of its run, but not a list of all runs."""
    for source in sources(database, run):
        with suppress(GoalgraphError) if run is None else nullcontext():
            segments, copied = Segments(Storage(source.storage), source.launch), source.copied
            while found := segments.read(copied):
                with database.writing(sync=False) as connection:
                    _copy(connection, source.run, source.launch, copied, found)
                copied += len(found)


def settle_unborn(database: Database, is_owned: Callable[[int], bool]) -> None:
    """A client died while it waited for its run to begin. Either that has begun by now, or it never will."""
    query = f"SELECT {_COLUMNS} FROM mirrors JOIN runs ON number = run WHERE live AND events = 0"
    with database.reading() as connection:
        unborn = [Source(*row) for row in connection.execute(query)]
    for source in unborn:
        if not is_owned(source.run):
            with suppress(GoalgraphError):
                Segments(Storage(source.storage), source.launch).append(0, [END])
                update(database, source.run)


def forget(connection: sqlite3.Connection, run: int, run_id: str) -> None:
    """Remove what a deleted run has left in shared storage."""
    for (location,) in connection.execute("SELECT storage FROM mirrors WHERE run = ?", (run,)).fetchall():
        Storage(location).remove(run_id)
        connection.execute("DELETE FROM mirrors WHERE run = ?", (run,))


def _copy(
    connection: sqlite3.Connection, run: int, launch: str, first: int, found: list[list[bytes]]
) -> None:
    ended = found[-1][-1] == END
    moved = connection.execute(
        "UPDATE mirrors SET copied = ?, live = ? WHERE run = ? AND launch = ? AND copied = ?",
        (first + len(found), not ended, run, launch, first),
    )
    row = connection.execute(f"SELECT events, {', '.join(Tally._fields)} FROM runs WHERE number = ?", (run,))
    stored = row.fetchone()
    lines = [line for segment in found for line in segment if is_event(line)]
    if not (moved.rowcount and stored and lines):  # or another reader was quicker
        return
    count, progress = stored[0], Tally(*stored[1:])
    try:
        for index, line in enumerate(lines):
            event = decode_event(line)
            if event.at < progress.seconds:  # no two machines' clocks agree
                event.at = progress.seconds
                lines[index] = encode_event(event)
            progress = _after(progress, event)
        if ended:
            progress = Tally.of(fold(map(decode_event, [*batches.read(connection, run, 0, count), *lines])))
    except ValueError as error:
        raise StoreError(f"the log {launch} in shared storage is damaged: {error}") from error
    batches.insert(connection, Batch(run, count, lines, progress))


def _after(progress: Tally, event: ev.Event) -> Tally:
    """A tally that needs no record, and is put right at the run's end."""
    progress = progress._replace(seconds=event.at)
    match event:
        case ev.RunResumed():
            return progress._replace(status="running", stop_reason="")
        case ev.PlanPatched():
            return progress._replace(steps=progress.steps + len(event.nodes))
        case ev.StepDone():
            return progress._replace(steps_done=progress.steps_done + 1)
        case ev.ModelReplied():
            spent = progress.cost if progress.model_calls else 0.0
            cost = None if spent is None or event.cost is None else spent + event.cost
            return progress._replace(model_calls=progress.model_calls + 1, cost=cost)
    return progress
