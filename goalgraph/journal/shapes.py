"""Keeps the shapes of tools' results in the store, for the planners of later runs."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from goalgraph.errors import StoreError
from goalgraph.journal.database import Database, storable
from goalgraph.record.shapes import Shape, learnt_shapes, merged, shape_text
from goalgraph.record.types import RunRecord

Known = Mapping[str, tuple[str, str]]  # by tool: its fingerprint, and the shape of its results as text


def known(database: Database) -> Known:
    with database.reading() as connection:
        rows = connection.execute("SELECT tool, fingerprint, text FROM tool_shapes")
        return {tool: (fingerprint, text) for tool, fingerprint, text in rows}


def learn(database: Database, record: RunRecord) -> None:
    """Add what a run's calls have shown. The run has ended, so a store that is full does not fail it."""
    if not (learnt := learnt_shapes(record)):
        return
    with suppress(StoreError):
        with database.reading() as connection:
            has_news = bool(_changed_rows(connection, learnt))
        if has_news:
            with database.writing(sync=False) as connection:
                save(connection, learnt)


def save(connection: sqlite3.Connection, learnt: Mapping[str, tuple[str, Shape]]) -> None:
    """Merge shapes into the stored ones. What was learnt from another version of a tool is replaced."""
    rows = _changed_rows(connection, learnt)
    connection.executemany("INSERT OR REPLACE INTO tool_shapes VALUES (?, ?, ?, ?)", rows)


def _changed_rows(
    connection: sqlite3.Connection, learnt: Mapping[str, tuple[str, Shape]]
) -> list[tuple[str, str, bytes, str]]:
    rows = []
    for tool, (fingerprint, seen) in learnt.items():
        query = "SELECT shape FROM tool_shapes WHERE tool = ? AND fingerprint = ?"
        before = Shape()
        if stored := connection.execute(query, (storable(tool), fingerprint)).fetchone():
            with suppress(msgspec.DecodeError):  # a damaged shape is learnt anew
                before = msgspec.json.decode(stored[0], type=Shape)
        if (shape := merged(before, seen)) != before:
            rows.append((storable(tool), fingerprint, msgspec.json.encode(shape), shape_text(shape)))
    return rows
