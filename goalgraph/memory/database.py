"""A SQLite file of user data: private, versioned, and shared between threads and processes."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from goalgraph.errors import StoreError

_BUSY_SECONDS = 60


class Database:
    """`migrations[n]` takes the file from format n to n + 1. Released ones are never edited."""

    def __init__(self, path: Path, what: str, migrations: Sequence[str], remedy: str = "") -> None:
        self.path = path
        self._what, self._remedy = what, remedy
        self._lock = threading.RLock()
        with self._errors_explained():
            for folder in reversed([folder for folder in path.parents[:2] if not folder.exists()]):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Changing the journal mode doesn't wait for other processes, so openers take turns.
            with FileLock(f"{path}.opening", mode=0o600):
                # Closing a descriptor drops the process's SQLite locks on that file: open only a new one.
                if not path.exists():
                    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
                self._db = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                try:
                    self._migrate(migrations)
                except BaseException:
                    self._db.close()
                    raise

    def _migrate(self, migrations: Sequence[str]) -> None:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > len(migrations):
            raise StoreError(
                f"{self._what} in {self.path} has format {found}, from a newer goalgraph; this one reads "
                f"up to format {len(migrations)}. Upgrade goalgraph. The file was left as it is."
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA secure_delete = ON")
        for number, script in enumerate(migrations[found:], found + 1):
            self._db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"can't use {self._what} in {self.path}: {error}. {self._remedy}".strip()
            ) from error

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors_explained():
            yield self._db

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self.connection() as db, db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db

    def close(self) -> None:
        with self._lock:
            self._db.close()
