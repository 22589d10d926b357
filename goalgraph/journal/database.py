"""A SQLite file that threads and processes share. Only its owner can read it, and errors say what to do."""

from __future__ import annotations

import errno
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from goalgraph.errors import StoreError
from goalgraph.journal import full_disk
from goalgraph.journal.file_locks import lock

T = TypeVar("T")
U = TypeVar("U")

_BUSY_SECONDS = 60
_CREATION_SECONDS = 2
_DELETED_AT_ONCE = 200  # so that live runs get their turn to commit
_FULL = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_WRITE")
_UNWRITABLE = (*_FULL, "SQLITE_CANTOPEN", "SQLITE_READONLY")
# The bytes that every open connection locks, in the file and in its `-shm`. They are part of SQLite's format.
_SQLITE_SHARED_LOCK, _SQLITE_INDEX_LOCK = (0x40000002, 510), (128, 1)

# Closing any descriptor of a file drops the whole process's locks on it, SQLite's among them. So no thread
# may connect while another is creating, rewriting or letting go of the file.
_opening = threading.RLock()


class Schema(NamedTuple):
    """The tables of one kind of database file.

    A file's format number is the number of migrations applied to it. A released migration is never edited.
    """

    name: str  # what error messages call the file
    application_id: int
    migrations: tuple[tuple[str, ...], ...]
    pragmas: tuple[str, ...] = ()  # run on each new connection
    if_damaged: str = "Restore it from a backup, or move it away to begin a new one"


class StoreLost(StoreError):
    """The file was deleted, replaced or emptied, and took its runs with it."""


class Database:
    """A pool of connections to one file or, with no path, to a database in memory.

    `witness` is a file that exists only once the database has held data.
    """

    def __init__(self, path: Path | None, schema: Schema, witness: Path | None = None) -> None:
        self.path, self._schema, self._witness = path, schema, witness
        self._idle: list[sqlite3.Connection] = []
        self._inodes: tuple[int, int] | None = None  # of the file and its log, while connections are open
        weakref.finalize(self, _close_all, self._idle, path).atexit = False
        # A database in memory lives in its only connection. With a file, threads queue on this lock
        # instead of polling for SQLite's write lock.
        self._writing = threading.RLock()
        self._reading: AbstractContextManager[object] = nullcontext() if path else self._writing

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A read transaction. A file that doesn't exist reads as empty, and is not created."""
        with self._as_store_error(), self._reading, ExitStack() as stack:
            if self.path is None or self._inodes or self.path.exists():
                try:
                    connection = stack.enter_context(self._transaction("BEGIN"))
                except sqlite3.OperationalError as error:
                    if (
                        self.path is None
                        or self._inodes
                        or not error.sqlite_errorname.startswith(_UNWRITABLE)
                    ):
                        raise
                    connection = stack.enter_context(closing(_connect_read_only(self.path, self._schema)))
            else:
                connection = stack.enter_context(closing(_connect(":memory:", self._schema)))
            yield connection

    @contextmanager
    def writing(self, *, sync: bool = True) -> Iterator[sqlite3.Connection]:
        """A write transaction. Its commit survives a killed process and, with `sync`, a power cut."""
        setting = "PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL"
        with self._as_store_error(), self._writing:
            with self._transaction(setting, "BEGIN IMMEDIATE") as connection:
                yield connection
            if sync:  # a side effect may follow, and the commit may have taken long
                self._require_intact()

    def erase(
        self, delete: Callable[[sqlite3.Connection, Sequence[T]], list[U]], items: Sequence[T]
    ) -> list[U]:
        """Have `delete` remove the items, give their space back, and return all that it returned.

        This works on a full disk too. SQLite needs room for its log even to delete, so that is first tried in
        small commits, and then on a copy.
        """
        deleted: list[U] = []
        left = deque(items)

        def in_commits(database: Database, size: int, secure: str) -> None:
            while left:
                some = list(islice(left, size))
                with database.writing() as connection:
                    connection.execute(f"PRAGMA secure_delete = {secure}")
                    gone = delete(connection, some)
                deleted.extend(gone)
                for _ in some:
                    left.popleft()
                if size == 1:
                    database._shrink_in_steps()
            database.shrink()

        def on_copy(copy: Path) -> None:
            with closing(Database(copy, self._schema)) as database:
                in_commits(database, _DELETED_AT_ONCE, "ON")

        with _unless_full():
            in_commits(self, _DELETED_AT_ONCE, "ON")
            return deleted
        with _unless_full():
            self._shrink_in_steps()
            in_commits(self, 1, "FAST")  # freed pages are not zeroed, but are cut off right after
            return deleted
        assert self.path is not None
        with self._as_store_error(), self._writing:
            self.close()
            with _opening:
                if self.path in _open_files:
                    raise OSError(errno.EBUSY, "the disk is full, and this process has it in use")
                full_disk.rewrite(self.path, on_copy)
        return deleted

    def shrink(self, *, patient: bool = False) -> None:
        """Remove deleted data from the disk. Only if `patient` does this wait for other processes."""
        wait = _BUSY_SECONDS * 1000
        with self._as_store_error(), self._writing, self._transaction() as connection:
            try:
                connection.executescript(
                    f"PRAGMA incremental_vacuum; PRAGMA busy_timeout = {wait if patient else 0};"
                    "PRAGMA wal_checkpoint(TRUNCATE)"
                )
            finally:
                connection.execute(f"PRAGMA busy_timeout = {wait}")

    def close(self) -> None:
        """Close idle connections; the next use reopens them. A database in memory stays open and readable."""
        if self.path:
            self._inodes = None
            _close_all(self._idle, self.path)

    def _shrink_in_steps(self) -> None:
        """Shrink with a log that stays small. Each step frees room for a larger one."""
        with self._as_store_error(), self._writing, self._transaction() as connection:
            connection.executescript("PRAGMA wal_checkpoint(RESTART)")
            free, pages = connection.execute("PRAGMA freelist_count").fetchone()[0], 4
            while free > 0:
                connection.executescript(
                    f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(RESTART)"
                )
                free, pages = free - pages, pages * 2

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[sqlite3.Connection]:
        self._require_intact()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._open(self.path) if self.path else _connect(":memory:", self._schema)
        try:
            for statement in opening:
                connection.execute(statement)
            yield connection
            connection.commit()
        finally:
            connection.rollback()
            self._idle.append(connection)

    def _open(self, path: Path) -> sqlite3.Connection:
        self._refuse_emptied(path)
        with _opening:
            if path not in _open_files:
                full_disk.finish_rewrite(path)
            _create_private(path)
            file = _open_files.setdefault(path, _OpenFile())
            file.connections += 1
        connection = None
        try:
            connection = _connect(str(path), self._schema)
            with _opening:
                file.pin(path)
            self._inodes = self._inodes or _inodes_of(path)
        except BaseException:
            _close(connection, path)
            raise
        return connection

    def _require_intact(self) -> None:
        """SQLite goes on writing to a file that has lost its name, and reports success."""
        if self._inodes and self.path and _inodes_of(self.path) != self._inodes:
            raise StoreLost(
                f"{self._schema.name} {self.path} was deleted, replaced or emptied while this process was "
                "using it. Nothing more can be recorded until the process is restarted"
            )

    def _refuse_emptied(self, path: Path) -> None:
        """To SQLite an empty file is a new database. It is one only if nothing shows that it has had data."""
        if _size(path) == 0 and (_size(f"{path}-wal") or (self._witness and self._witness.exists())):
            while _size(path) == 0 and 0 <= time.time() - path.stat().st_mtime < _CREATION_SECONDS:
                time.sleep(0.01)  # another process may have just created it
            if _size(path) == 0:
                raise StoreLost(f"{self._schema.name} {path} was cut to 0 bytes. {self._schema.if_damaged}")

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, _Unusable) as error:
            problem = _describe_error(error, self._schema)
            raise StoreError(f"{self._schema.name} {self.path or 'in memory'} {problem}") from error


@dataclass
class _OpenFile:
    """A database file that this process has connections to."""

    connections: int = 0
    pins: list[int] = field(default_factory=list)

    def pin(self, path: Path) -> None:
        """Hold a second lock wherever SQLite holds one to say that the file is in use.

        A tool that reads these files drops SQLite's locks. The next process to leave would then take itself
        for the last one, and delete the log that this one still writes to.
        """
        if sys.platform == "linux" and not self.pins:
            for name, start, length in ((path, *_SQLITE_SHARED_LOCK), (f"{path}-shm", *_SQLITE_INDEX_LOCK)):
                with suppress(OSError):
                    self.pins.append(os.open(name, os.O_RDONLY))
                    lock(self.pins[-1], "shared", start, length)


_open_files: dict[Path, _OpenFile] = {}


def _forget_parents_files() -> None:
    global _opening
    for file in _open_files.values():
        while file.pins:
            os.close(file.pins.pop())
    _opening = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_files)


def _close(connection: sqlite3.Connection | None, path: Path | None) -> None:
    with _opening:
        pins = []
        if path:
            file = _open_files[path]
            file.connections -= 1
            pins = [] if file.connections else _open_files.pop(path).pins
        for pin in pins:  # or the last connection could not move the log into the file
            lock(pin, "none", 0, 0)
        if connection:
            connection.close()
        for pin in pins:
            os.close(pin)


def _close_all(connections: list[sqlite3.Connection], path: Path | None) -> None:
    with suppress(IndexError):
        while True:
            _close(connections.pop(), path)


def _size(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None


def _inodes_of(path: Path) -> tuple[int, int]:
    """What tells the file and its log from others of their names. It is 0 for what is missing or emptied."""
    file = log = 0
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.stat(path)
        file = found.st_ino if found.st_size else 0
        log = os.stat(f"{path}-wal").st_ino
    return file, log


@contextmanager
def _unless_full() -> Iterator[None]:
    """Pass over an error that a full disk may have caused."""
    try:
        yield
    except StoreError as error:
        if not getattr(error.__cause__, "sqlite_errorname", "").startswith(_FULL):
            raise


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
    if name.startswith("SQLITE_READONLY"):
        return "can't be written: it is read-only. GOALGRAPH_HOME chooses another folder"
    cause = error.strerror if isinstance(error, OSError) else error
    return f"can't be used: {cause}. GOALGRAPH_HOME chooses another folder"


def _create_private(path: Path) -> None:
    """Create the file, readable only by its owner. SQLite gives its side files the same permissions."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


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


def _connect_read_only(path: Path, schema: Schema) -> sqlite3.Connection:
    """Connect without writing a byte, for a full disk or a read-only mount. The log's index is in memory."""
    without_locks = "win32-none" if sys.platform == "win32" else "unix-none"
    options = f"mode=ro&vfs={without_locks}" if _size(f"{path}-wal") else "immutable=1"
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, isolation_level=None)
    try:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")
        missing = [
            each for migration in schema.migrations[_format(connection, schema) :] for each in migration
        ]
        if all(statement.startswith("CREATE TABLE") for statement in missing):
            for statement in missing:  # an older format's new tables are empty
                connection.execute(statement.replace("CREATE", "CREATE TEMP", 1))
        else:
            with closing(connection) as stored:
                stored.backup(connection := sqlite3.connect(":memory:", isolation_level=None))
            _migrate(connection, schema)
        connection.create_function("casefold", 1, str.casefold)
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
