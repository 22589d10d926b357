"""Writes and reads a run's events in batches: the JSON lines of one commit, with a checksum."""

from __future__ import annotations

import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.journal.database import storable
from goalgraph.journal.large_values import LARGE, Unpacker, pack
from goalgraph.record import RunRecord
from goalgraph.record.summary import reported_steps

_ROW_BYTES = 4 * 2**20  # SQLite refuses a row of a gigabyte, which a few large outputs would reach
_LATEST_RUN_WEIGHT = 0.5


class RunStats(NamedTuple):
    """The figures that the list of runs shows. They are stored so that listing reads no events."""

    status: str
    stop_reason: str
    seconds: float
    steps: int
    steps_done: int
    model_calls: int
    cost: float | None

    @classmethod
    def of(cls, record: RunRecord, steps_done: int | None = None) -> RunStats:
        """A record's figures. A live run passes its own `steps_done`, as counting is slow in a large plan."""
        steps = len(record.steps)
        if steps_done is None:
            reported = reported_steps(record)
            steps, steps_done = len(reported), sum(step.status == "done" for step in reported)
        calls, cost = record.usage.model_calls, record.usage.cost
        return cls(record.status, record.stop_reason, record.seconds, steps, steps_done, calls, cost)


@dataclass
class Batch:
    """Events that are committed together or not at all."""

    run: int
    first: int  # the index of the first event in the run's journal
    lines: list[bytes]
    stats: RunStats
    taken: list[int] = field(default_factory=list)  # inbox messages to delete in the same commit
    tool_times: dict[str, float] = field(default_factory=dict)


def insert(connection: sqlite3.Connection, batch: Batch) -> None:
    """Append a batch to its run, and update the run's row, the inbox and the tool times."""
    end = batch.first + len(batch.lines)
    status, stop_reason, *counts = batch.stats
    # The event count is a fencing token: if a run ever had two owners, the second could commit nothing.
    updated = connection.execute(
        "UPDATE runs SET updated = ?, events = ?, stop_reason = ?, seconds = ?, steps = ?,"
        " steps_done = ?, model_calls = ?, cost = ? WHERE number = ? AND events = ?",
        (time.time(), end, storable(stop_reason[:500]), *counts, batch.run, batch.first),
    )
    if not updated.rowcount:
        raise StoreError("another process has written to this run or deleted it")
    # The status is set separately, because setting it rewrites an index page even if it is unchanged.
    connection.execute("UPDATE runs SET status = ?1 WHERE number = ?2 AND status != ?1", (status, batch.run))
    first, values = batch.first, dict[str, bytes]()
    has_large = max(map(len, batch.lines), default=0) >= LARGE
    for lines in _rows([pack(line, values) for line in batch.lines] if has_large else batch.lines):
        data = b"\n".join(lines)
        connection.execute(
            "INSERT INTO batches VALUES (?, ?, ?, ?)", (batch.run, first, zlib.crc32(data), data)
        )
        first += len(lines)
    for digest, value in values.items():
        connection.execute("INSERT OR IGNORE INTO large_values VALUES (?, ?, ?)", (batch.run, digest, value))
    for message in batch.taken:
        connection.execute("DELETE FROM inbox WHERE number = ?", (message,))
    for tool, seconds in batch.tool_times.items():
        connection.execute(
            "INSERT INTO tool_times VALUES (?1, ?2)"
            " ON CONFLICT (tool) DO UPDATE SET seconds = seconds + (?2 - seconds) * ?3",
            (storable(tool), seconds, _LATEST_RUN_WEIGHT),
        )


def _rows(lines: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    start = size = 0
    for end, line in enumerate(lines, 1):
        size += len(line)
        if size >= _ROW_BYTES or end == len(lines):
            yield lines[start:end]
            start, size = end, 0


class Stored(NamedTuple):
    """Events as they were read from the store: their packed lines, and the large values of those."""

    packed: list[bytes]
    values: Unpacker

    def lines(self) -> Iterator[bytes]:
        return map(self.values.line, self.packed)

    def events(self) -> list[ev.Event]:
        """Raises ValueError if a line is not an event."""
        return list(map(self.values.event, self.packed))


def read(connection: sqlite3.Connection, run: int, after: int, count: int) -> Stored:
    """The run's events from index `after` on. Raises ValueError unless those up to `count` are intact."""

    def load(digest: str) -> bytes | None:
        query = "SELECT CAST(data AS BLOB) FROM large_values WHERE run = ? AND digest = ?"
        found = connection.execute(query, (run, digest)).fetchone()
        return found[0] if found else None

    stored = Stored(_packed_lines(connection, run, after, count), Unpacker(load))
    for line in stored.packed:
        stored.values.preload(line)
    return stored


def _packed_lines(connection: sqlite3.Connection, run: int, after: int, count: int) -> list[bytes]:
    if after >= count:
        return []
    rows = connection.execute(
        "SELECT first, checksum, CAST(lines AS BLOB) FROM batches WHERE run = ?1"
        " AND first >= (SELECT max(first) FROM batches WHERE run = ?1 AND first <= ?2) ORDER BY first",
        (run, after),
    )
    lines: list[bytes] = []
    for first, checksum, data in rows:
        if zlib.crc32(data) != checksum or (lines and first != after + len(lines)):
            break
        lines += data.split(b"\n")[max(0, after - first) :]
    if after + len(lines) != count:
        raise ValueError(f"its events from number {after + len(lines)} on are not as they were written")
    return lines
