"""The idempotency keys of a batch's runs, by which a batch that was cut off finds what it has done."""

from __future__ import annotations

import sqlite3
import time

from goalgraph.hashing import digest
from goalgraph.journal.store import Store


class BatchKeys:
    """Makes the keys of one go at a job, which is a goal with its file of inputs.

    A row is known by its content, not its line, so the file may be mended or added to before a resume.
    """

    def __init__(self, job: str, batch: str | None = None) -> None:
        self.prefix = f"batch/{digest(job)}/{batch or f'{time.time_ns():016x}'}/"
        # SQLite moves a nameless database to a temporary file as it grows, so memory stays flat.
        self._seen = sqlite3.connect("", isolation_level=None)
        self._seen.execute("PRAGMA journal_mode = OFF")
        self._seen.execute("CREATE TABLE rows (digest TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def key_of(self, content: str) -> str:
        """The next row's key. Rows that are alike are numbered."""
        row = digest(content, 24)
        self._seen.execute(
            "INSERT INTO rows VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1", (row,)
        )
        (times,) = self._seen.execute("SELECT times FROM rows WHERE digest = ?", (row,)).fetchone()
        return f"{self.prefix}{row}-{times}"

    def close(self) -> None:
        self._seen.close()


def latest_batch(store: Store, job: str) -> tuple[str, bool] | None:
    """The name of the job's latest batch, and whether one of its runs was cut off."""
    within = "key > ?1 AND key < ?1 || '~'"
    with store.database.reading() as connection:
        (key,) = connection.execute(
            f"SELECT max(key) FROM runs WHERE {within}", (f"batch/{digest(job)}/",)
        ).fetchone()
        if key is None:
            return None
        prefix = key.rpartition("/")[0] + "/"
        query = f"SELECT 1 FROM runs WHERE {within} AND status IN ('running', 'interrupted') LIMIT 1"
        return prefix.split("/")[2], connection.execute(query, (prefix,)).fetchone() is not None
