"""A SQLite file that threads and processes share. Only its owner can read it, and errors say what to do."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from goalgraph.errors import StoreError

_BUSY_SECONDS = 60

# Closing any descriptor of a file drops the whole process's locks on it, SQLite's among them. So no thread
# may connect while another is still creating the file.
_creating = threading.Lock()


class Schema(NamedTuple):
    """The tables of one kind of database file.

    A file's format number is the number of migrations applied to it. A released migration is never edited.
    """

    name: str  # what error messages call the file
    application_id: int
    migrations: tuple[tuple[str, ...], ...]
    pragmas: tuple[str, ...] = ()  # run on each new connection
    if_damaged: str = "Restore it from a backup, or move it away to begin a new one"


class Database:
    """A pool of connections to one file or, with no path, to a database in memory."""

    def __init__(self, path: Path | None, schema: Schema) -> None:
        self.path, self._schema = path, schema
        self._idle: list[sqlite3.Connection] = []
        weakref.finalize(self, _close_all, self._idle).atexit = False
        # A database in memory lives in its only connection. With a file, threads queue on this lock
        # instead of polling for SQLite's write lock.
        self._writing = threading.RLock()
        self._reading: AbstractContextManager[object] = nullcontext() if path else self._writing

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A read transaction. A file that doesn't exist reads as empty, and is not created."""
        with self._as_store_error(), self._reading:
            if self._idle or self.path is None or self.path.exists():
                with self._transaction("BEGIN") as connection:
                    yield connection
            else:
                empty = _connect(":memory:", self._schema)
                try:
                    yield empty
                finally:
                    empty.close()

    @contextmanager
    def writing(self, *, sync: bool = True) -> Iterator[sqlite3.Connection]:
        """A write transaction. Its commit survives a killed process and, with `sync`, a power cut."""
        setting = "PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL"
        with (
            self._as_store_error(),
            self._writing,
            self._transaction(setting, "BEGIN IMMEDIATE") as connection,
        ):
            yield connection

    def shrink(self, *, patient: bool = False) -> None:
        """Remove deleted data from the disk. Only if `patient` does this wait for other processes."""
        wait = _BUSY_SECONDS * 1000
        with self._as_store_error(), self._writing, self._transaction() as connection:
            connection.executescript(
                f"PRAGMA incremental_vacuum; PRAGMA busy_timeout = {wait if patient else 0};"
                f"PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {wait}"
            )

    def close(self) -> None:
        """Close idle connections; the next use reopens them. A database in memory stays open and readable."""
        if self.path:
            _close_all(self._idle)

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _connect(_private_file(self.path) if self.path else ":memory:", self._schema)
        try:
            for statement in opening:
                connection.execute(statement)
            yield connection
            connection.commit()
        finally:
            connection.rollback()
            self._idle.append(connection)

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, _Unusable) as error:
            problem = _describe_error(error, self._schema)
            raise StoreError(f"{self._schema.name} {self.path or 'in memory'} {problem}") from error


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


class _Unusable(Exception):
    """The database is intact, but belongs to another program or to a newer release."""


def _describe_error(error: Exception, schema: Schema) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if isinstance(error, _Unusable):
        return str(error)
    if name.startswith("SQLITE_FULL"):
        return "can't be written: the disk is full. Free some space; all that was committed is safe"
    if name.startswith("SQLITE_IOERR"):
        return f"can't be used: {error}. The disk may be full or failing; all that was committed is safe"
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return f"is damaged ({error}). {schema.if_damaged}"
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return f"has been locked by another process for {_BUSY_SECONDS} s"
    cause = error.strerror if isinstance(error, OSError) else error
    return f"can't be used: {cause}. GOALGRAPH_HOME chooses another folder"


def _private_file(path: Path) -> str:
    """Create the file, readable only by its owner. SQLite gives its side files the same permissions."""
    with _creating:
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return str(path)


def _connect(name: str, schema: Schema) -> sqlite3.Connection:
    connection = sqlite3.connect(name, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _format(connection, schema) < len(schema.migrations):
            _migrate(connection, schema)
        connection.execute("PRAGMA fullfsync = ON")  # a plain fsync on macOS stops at the drive's cache
        for pragma in schema.pragmas:
            connection.execute(f"PRAGMA {pragma}")
        connection.create_function("casefold", 1, str.casefold)  # SQLite folds only ASCII
    except BaseException:
        connection.close()
        raise
    return connection


def _format(connection: sqlite3.Connection, schema: Schema) -> int:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != schema.application_id and (application or version or tables):
        raise _Unusable("is a database of some other program, and was left as it is")
    if version > len(schema.migrations):
        raise _Unusable(
            f"has format {version}, and this release of goalgraph reads formats up to "
            f"{len(schema.migrations)}. Upgrade goalgraph, or set GOALGRAPH_HOME to another folder"
        )
    return int(version)


def _migrate(connection: sqlite3.Connection, schema: Schema) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When processes race to turn WAL on, SQLite fails the losers at once instead of waiting.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    connection.execute("BEGIN IMMEDIATE")
    # The format is read again, since another process may have migrated the file meanwhile.
    for migration in schema.migrations[_format(connection, schema) :]:
        for statement in migration:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {schema.application_id}")
    connection.execute(f"PRAGMA user_version = {len(schema.migrations)}")
    connection.commit()


def storable(text: str) -> str:
    """The text in a form that SQLite accepts: each lone surrogate is replaced by its escape."""
    return text.encode(errors="backslashreplace").decode()
