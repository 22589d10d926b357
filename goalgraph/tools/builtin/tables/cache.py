"""Keeps the tables that this process has read, so that a file is read once for as long as it is unchanged.

Their Parquet files are in a private temporary folder, which is removed at exit. The folder of a process that
was killed is removed by the next one.
"""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.connection import Cancelled, Scratch, open_scratch
from goalgraph.tools.builtin.tables.table import Table
from goalgraph.tools.define.tool import ToolError

T = TypeVar("T", Table, list[str])

_PREFIX = "goalgraph-tables-"
_MOST_BYTES = 2 * 2**30
_MOST_ENTRIES = 2000
_lock = threading.Condition()
_kept: OrderedDict[Hashable, tuple[Table | list[str], int]] = OrderedDict()  # each with its file's size
_being_read: set[Hashable] = set()


@cache
def _folder(pid: int) -> Path:
    """The folder of a process. A forked child gets one of its own."""
    from filelock import FileLock

    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/in-use"):
        with suppress(OSError), FileLock(marker.with_name("lock"), timeout=0):
            shutil.rmtree(marker.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = FileLock(folder / "lock", thread_local=False)
    lock.acquire()
    (folder / "in-use").touch()

    def remove() -> None:
        if os.getpid() == pid:
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return folder


def _own_folder() -> Path:
    with _lock:
        folder = _folder(os.getpid())
        folder.mkdir(mode=0o700, exist_ok=True)  # a cleaner of old temporary files may have removed it
        return folder


@contextmanager
def new_scratch(settings: TableSettings, cancelled: Cancelled = bool) -> Iterator[Scratch]:
    with (
        tempfile.TemporaryDirectory(dir=_own_folder()) as folder,
        open_scratch(Path(folder), settings, cancelled) as scratch,
    ):
        yield scratch


def cached(scratch: Scratch, key: Hashable, read: Callable[[], T]) -> T:
    """What `read` gives, or gave for this key before. Of calls that overlap, one reads and the others wait.

    A table's file is in the caller's scratch folder, where it stays even if the cache drops it.
    """
    with _lock:
        while key in _being_read:
            if scratch.cancelled():
                raise ToolError("the query was cancelled")
            _lock.wait(0.05)
        if key in _kept:
            _kept.move_to_end(key)
            with suppress(FileNotFoundError):
                return _linked(_kept[key][0], scratch.new_file(".parquet"))  # type: ignore[return-value]
        _being_read.add(key)
    try:
        value = read()
        _keep(key, _linked(value, _own_folder() / f"{uuid4().hex}.parquet"))
        return value
    finally:
        with _lock:
            _being_read.remove(key)
            _lock.notify_all()


def _linked(value: Table | list[str], file: Path) -> Table | list[str]:
    if not isinstance(value, Table):
        return value
    try:
        os.link(value.file, file)
    except OSError:
        shutil.copyfile(value.file, file)
    return replace(value, file=file)


def _keep(key: Hashable, value: Table | list[str]) -> None:
    with _lock:
        _kept[key] = value, value.file.stat().st_size if isinstance(value, Table) else 0
        total = sum(size for _, size in _kept.values())
        while len(_kept) > _MOST_ENTRIES or (total > _MOST_BYTES and len(_kept) > 1):
            _, (oldest, size) = _kept.popitem(last=False)
            total -= size
            if isinstance(oldest, Table):
                oldest.file.unlink(missing_ok=True)


def clear() -> None:
    with _lock:
        while _kept:
            _, (value, _) = _kept.popitem()
            if isinstance(value, Table):
                value.file.unlink(missing_ok=True)
