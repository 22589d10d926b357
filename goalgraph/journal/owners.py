"""Tracks which runs have an owner. A run's owner locks one byte of a file beside the store.

The system drops the lock the moment the process dies, so there is no heartbeat to lag and no process id to be
reused. These are record locks, not `flock`, for two reasons. A child that a tool forks would inherit an
`flock` and keep a dead run alive, and a record lock can be tested without taking it.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from goalgraph.errors import StoreError

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _drop(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def _test(descriptor: int) -> None:
        _take(descriptor)
        _drop(descriptor)
else:

    def _take(descriptor: int) -> None:
        os.lockf(descriptor, os.F_TLOCK, 1)

    def _drop(descriptor: int) -> None:
        os.lockf(descriptor, os.F_ULOCK, 1)

    def _test(descriptor: int) -> None:
        os.lockf(descriptor, os.F_TEST, 1)


@dataclass
class _LockFile:
    descriptor: int | None
    held: set[int] = field(default_factory=set)


# Record locks belong to the process, and closing any descriptor of the file drops them all. So a process
# has one descriptor for each file, and tracks the locks it holds itself.
_files: dict[object, _LockFile] = {}
_guard = threading.Lock()


def _forget_parents_locks() -> None:
    global _guard
    _files.clear()
    _guard = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_locks)


class Owners:
    """The owners of a store's runs, by run number. With no path, only this process is tracked."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def claim(self, run: int) -> bool:
        """Become the run's owner. Returns False if it already has one."""
        with self._at(run) as file:
            if run in file.held or self._refused(file, take=True):
                return False
            file.held.add(run)
            return True

    def release(self, run: int) -> None:
        with self._at(run) as file:
            file.held.discard(run)
            if file.descriptor is not None:
                _drop(file.descriptor)

    def is_owned(self, run: int) -> bool:
        with self._at(run) as file:
            return run in file.held or self._refused(file, take=False)

    @staticmethod
    def _refused(file: _LockFile, *, take: bool) -> bool:
        try:
            if file.descriptor is not None:
                (_take if take else _test)(file.descriptor)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return True
            raise
        return False

    @contextmanager
    def _at(self, run: int) -> Iterator[_LockFile]:
        """The lock file, positioned at this run's byte. It is closed afterwards unless a lock is held."""
        name = self._path or self
        with _guard:
            try:
                if name not in _files:
                    opened = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600) if self._path else None
                    _files[name] = _LockFile(opened)
                file = _files[name]
                try:
                    if file.descriptor is not None:
                        os.lseek(file.descriptor, run, os.SEEK_SET)
                    yield file
                finally:
                    if not file.held:
                        del _files[name]
                        if file.descriptor is not None:
                            os.close(file.descriptor)
            except OSError as error:
                raise StoreError(f"the store's lock file {self._path} can't be used: {error}") from error
