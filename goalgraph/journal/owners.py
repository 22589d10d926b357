"""Tracks which runs have an owner. A run's owner locks one byte of a file beside the store.

The system drops the lock the moment the process dies, so there is no heartbeat to lag and no process id to be
reused. Unlike an `flock`, a lock on a byte can be tested without taking it.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from goalgraph.errors import StoreError
from goalgraph.journal.file_locks import BY_DESCRIPTOR, is_locked, lock


@dataclass
class _LockFile:
    descriptor: int | None = None
    held: set[int] = field(default_factory=set)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


# A process has one descriptor for each file, since on some systems closing a second one would drop its locks.
_files: dict[object, _LockFile] = {}
_guard = threading.Lock()


def _forget_parents_locks() -> None:
    """A child that a tool forks shares the descriptors, and would keep a dead run's lock alive."""
    global _guard
    for file in _files.values():
        with suppress(OSError):
            file.close()
    _files.clear()
    _guard = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_locks)


class Owners:
    """The owners of a store's runs, by run number. With no path, only this process is tracked."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def claim(self, run: int) -> bool:
        """Become the run's owner. Returns False if it already has one."""
        with self._file() as file:
            if self.path and file.descriptor is None:
                file.descriptor = _open_to_lock(self.path)
            if run in file.held or not (file.descriptor is None or lock(file.descriptor, "exclusive", run)):
                return False
            file.held.add(run)
            return True

    def release(self, run: int) -> None:
        with self._file() as file:
            if run in file.held and file.descriptor is not None:
                lock(file.descriptor, "none", run)
            file.held.discard(run)

    def is_owned(self, run: int) -> bool:
        with self._file() as file:
            if self.path and file.descriptor is None:
                with suppress(FileNotFoundError):
                    file.descriptor = os.open(self.path, os.O_RDONLY)
            return run in file.held or (file.descriptor is not None and is_locked(file.descriptor, run))

    def renew(self) -> None:
        """Take this process's locks again, if the file was deleted or the system may have dropped them."""
        with self._file() as file:
            if self.path is None or file.descriptor is None:
                return
            is_gone = not (
                self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(file.descriptor))
            )
            if is_gone:
                reopened = _open_to_lock(self.path)
                file.close()
                file.descriptor = reopened
            for run in file.held if is_gone or not BY_DESCRIPTOR else ():
                lock(file.descriptor, "exclusive", run)  # if another was quicker, only one of both can commit

    @contextmanager
    def _file(self) -> Iterator[_LockFile]:
        """The lock file. It is closed afterwards unless a lock is held."""
        name = self.path or self
        with _guard:
            file = _files.setdefault(name, _LockFile())
            try:
                yield file
            except OSError as error:
                raise StoreError(f"the store's lock file {self.path} can't be used: {error}") from error
            finally:
                if not file.held:
                    del _files[name]
                    file.close()


def _open_to_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
