"""Copies the events of runs on Temporal from their shared log into the store.

Whoever reads such a run first copies its new events in, so no background process is needed. Once the run has
stopped, it is like any other run in the store.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError, StoreError
from goalgraph.journal import batches, shapes
from goalgraph.journal.batches import Batch, RunStats
from goalgraph.journal.database import Database
from goalgraph.journal.shared_log import END, Segments, SharedStorage, is_event
from goalgraph.record import decode_event, encode_event, fold
from goalgraph.record.shapes import learnt_shapes


class Source(NamedTuple):
    """Where a live run's shared log is, and how many of its segments have been copied."""

    run: int
    backend: str
    storage: str
    launch: str
    copied: int = 0


_COLUMNS = ", ".join(Source._fields)


def follow(database: Database, source: Source) -> None:
    """Start mirroring a run."""
    with database.writing() as connection:
        connection.execute("INSERT OR REPLACE INTO mirrors VALUES (?, ?, ?, ?, ?, 1)", source)


def sources(database: Database, run: int | None = None) -> list[Source]:
    """The source of this run or, by default, of all runs. Runs that have stopped are left out."""
    query = f"SELECT {_COLUMNS} FROM mirrors WHERE live AND run = coalesce(?, run)"
    with database.reading() as connection:
        return [Source(*row) for row in connection.execute(query, (run,))]


def update(database: Database, run: int | None = None) -> None:
    """Copy in the new events of this run or, by default, of all runs.

    Unreachable storage is an error only when one run is asked for, so that listing all runs still works.
    """
    for source in sources(database, run):
        with suppress(GoalgraphError) if run is None else nullcontext():
            segments, copied = Segments(SharedStorage(source.storage), source.launch), source.copied
            while found := segments.read(copied):
                with database.writing(sync=False) as connection:
                    _copy(connection, source.run, source.launch, copied, found)
                copied += len(found)


def settle_unstarted(database: Database, is_owned: Callable[[int], bool]) -> None:
    """Settle the runs whose client died while waiting for them to start.

    Writing END as the first segment keeps such a run from ever starting. If it has started, the write is
    refused and its events are copied in.
    """
    query = f"SELECT {_COLUMNS} FROM mirrors JOIN runs ON number = run WHERE live AND events = 0"
    with database.reading() as connection:
        unstarted = [Source(*row) for row in connection.execute(query)]
    for source in unstarted:
        if not is_owned(source.run):
            with suppress(GoalgraphError):
                Segments(SharedStorage(source.storage), source.launch).append(0, [END])
                update(database, source.run)


def end_without_log(database: Database, source: Source, last_lines: list[bytes]) -> None:
    """Stop mirroring a run whose shared log is gone, as if that had ended with these events."""
    with database.writing() as connection:
        _copy(connection, source.run, source.launch, source.copied, [[*last_lines, END]])


def forget(connection: sqlite3.Connection, run: int, run_id: str) -> None:
    """Remove what a deleted run has left in shared storage."""
    for (location,) in connection.execute("SELECT storage FROM mirrors WHERE run = ?", (run,)).fetchall():
        SharedStorage(location).remove(run_id)
        connection.execute("DELETE FROM mirrors WHERE run = ?", (run,))


def _copy(
    connection: sqlite3.Connection, run: int, launch: str, first: int, found: list[list[bytes]]
) -> None:
    ended = found[-1][-1] == END
    moved = connection.execute(
        "UPDATE mirrors SET copied = ?, live = ? WHERE run = ? AND launch = ? AND copied = ?",
        (first + len(found), not ended, run, launch, first),
    )
    row = connection.execute(
        f"SELECT events, {', '.join(RunStats._fields)} FROM runs WHERE number = ?", (run,)
    )
    stored = row.fetchone()
    lines = [line for segment in found for line in segment if is_event(line)]
    if not (moved.rowcount and stored and lines):  # nothing is new, or another reader copied it first
        return
    count, stats = stored[0], RunStats(*stored[1:])
    try:
        for index, line in enumerate(lines):
            event = decode_event(line)
            if event.at < stats.seconds:  # no two machines' clocks agree
                event.at = stats.seconds
                lines[index] = encode_event(event)
            stats = _stats_after(stats, event)
        if ended:
            earlier = batches.read(connection, run, 0, count).events()
            record = fold([*earlier, *map(decode_event, lines)])
            stats = RunStats.of(record)
            shapes.save(connection, learnt_shapes(record))
    except ValueError as error:
        raise StoreError(f"the log {launch} in shared storage is damaged: {error}") from error
    batches.insert(connection, Batch(run, count, lines, stats))


def _stats_after(stats: RunStats, event: ev.Event) -> RunStats:
    """The figures after one more event. They need no record, and are recomputed exactly when the run ends."""
    stats = stats._replace(seconds=event.at)
    match event:
        case ev.RunResumed():
            return stats._replace(status="running", stop_reason="")
        case ev.PlanPatched():
            return stats._replace(steps=stats.steps + len(event.nodes))
        case ev.StepDone():
            return stats._replace(steps_done=stats.steps_done + 1)
        case ev.ModelReplied():
            spent = stats.cost if stats.model_calls else 0.0
            cost = None if spent is None or event.cost is None else spent + event.cost
            return stats._replace(model_calls=stats.model_calls + 1, cost=cost)
    return stats
