"""Shrinks a SQLite file on a disk that has no room left for SQLite's own log.

The change is made to a copy on another disk, which is then written over the file. While that is under way, a
link beside the file points to the copy, so that the next process can finish the job after a crash. A link
needs no space for data.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from goalgraph.journal.file_locks import lock

T = TypeVar("T")

SQLITE_LOCKS = (0x40000000, 512)  # the bytes that SQLite locks in a database file
_WAIT_SECONDS = 3


def rewrite(path: Path, change: Callable[[Path], T]) -> T:
    """Apply `change` to a copy of the database, and put that in its place. Raises OSError if it can't."""
    log = Path(f"{path}-wal")
    with _alone_with(path) as file:
        size = sum(each.stat().st_size for each in (path, log) if each.exists())
        copy = _scratch_folder(3 * size + 2**20) / "copy.db"
        try:
            with open(copy, "wb") as target:
                shutil.copyfileobj(file, target)
            if log.exists():
                shutil.copyfile(log, f"{copy}-wal")
            outcome = change(copy)
            if copy.stat().st_size > size + shutil.disk_usage(path.parent).free:
                raise OSError(errno.ENOSPC, "the disk is full, and this would not free any of it")
            with open(copy, "rb+") as written:
                os.fsync(written.fileno())
            link_of(path).symlink_to(copy)
        except BaseException:
            shutil.rmtree(copy.parent)
            raise
        _write_back(path, file)
    return outcome


def link_of(path: Path) -> Path:
    return Path(f"{path}-rewrite")


def finish_rewrite(path: Path) -> None:
    """Complete a rewrite whose process died, if there is one."""
    if link_of(path).is_symlink():
        with _alone_with(path) as file:
            if link_of(path).is_symlink():
                _write_back(path, file)


def _write_back(path: Path, file: BinaryIO) -> None:
    link = link_of(path)
    copy = link.readlink()
    if not copy.exists() or copy.stat().st_uid != link.lstat().st_uid:
        raise OSError(
            errno.ENOENT,
            f"a crash cut its rewriting short, and the copy {copy} is gone. Restore it from a backup, or "
            f"delete {link} to read what is left",
        )
    for ending in ("-wal", "-shm"):
        Path(f"{path}{ending}").unlink(missing_ok=True)
    with open(copy, "rb") as source:
        file.seek(0)
        shutil.copyfileobj(source, file)
    file.truncate()
    file.flush()
    os.fsync(file.fileno())
    link.unlink()
    copy.unlink()
    with suppress(OSError):
        copy.parent.rmdir()


@contextmanager
def _alone_with(path: Path) -> Iterator[BinaryIO]:
    """The open file, while no connection has it open and none can read it."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with open(path, "rb+") as file:
        while not lock(file.fileno(), "exclusive", *SQLITE_LOCKS):
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, "the disk is full. Stop the other processes that use it first")
            time.sleep(0.02)
        yield file


def _scratch_folder(size: int) -> Path:
    for place in filter(None, (os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm")):
        with suppress(OSError):
            if shutil.disk_usage(place).free > size:
                return Path(tempfile.mkdtemp(prefix="goalgraph-", dir=place)).resolve()
    raise OSError(
        errno.ENOSPC,
        f"the disk is full. Free some space, or set TMPDIR to a folder with {size // 2**20 + 1} MB free",
    )
