"""The shared log: a run's events as workers on many machines write them, and the storage that holds them.

The log is a series of numbered files of lines, called segments. A writer must have read every segment before
the one that it creates, and only one writer can create it. So all readers see one order, and a writer always
learns that another has taken over its work.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from goalgraph.errors import InputError, StoreError, missing_extra
from goalgraph.journal.large_values import LARGE, Unpacker, pack

FORMAT = 2  # the version of all the files in a launch's folder. Format 1 had no files of large values
_HEADINGS = [b"goalgraph log, format %d" % number for number in range(1, FORMAT + 1)]  # of the first line
END = b"end"  # the log's last line
_MAX_BYTES = 32 * 2**20  # for one call of `read`


def is_event(line: bytes) -> bool:
    """Whether the line is an event. The other lines are messages between the writers."""
    return line.startswith(b'{"type"')


class Segments:
    """The shared log of one start or resume. `launch` is its folder in the storage, `RUN/NAME`."""

    def __init__(self, storage: SharedStorage, launch: str) -> None:
        self.storage, self.launch = storage, launch
        self._next_look = 0.0
        self._packs = True  # not in a log of format 1, which workers of an earlier release may be reading
        self._stored: set[str] = set()  # the large values that are known to be in the storage

    def read(self, first: int) -> list[list[bytes]]:
        """The lines of each segment from number `first` on, up to a size limit. Empty if there are none."""
        found: list[list[bytes]] = []
        size, unpacker = 0, self.unpacker()
        while size < _MAX_BYTES and (data := self.storage.read(self._name(first + len(found)))):
            try:
                data = unpacker.line(data)
            except ValueError as error:
                raise StoreError(f"the log {self.launch} in shared storage is damaged: {error}") from error
            found.append(data.split(b"\n"))
            size += len(data)
        if first == 0 and found:
            if (heading := found[0].pop(0)) not in _HEADINGS:
                raise StoreError(
                    f"{self.launch} in the shared storage begins {heading[:40].decode(errors='replace')!r}, "
                    f"and this release of goalgraph reads formats up to {FORMAT}"
                )
            self._packs = heading != _HEADINGS[0]
        return found

    def packed(self, line: bytes) -> bytes:
        """The line without its event's large values, each of which is stored in a file of its own."""
        if len(line) < LARGE or not self._packs:
            return line
        values: dict[str, bytes] = {}
        control, tab, event = line.rpartition(b"\t")
        line = control + tab + pack(event, values)
        for digest in values.keys() - self._stored:
            self.storage.create(f"{self.launch}/values/{digest}", values[digest])
            self._stored.add(digest)
        return line

    def unpacker(self) -> Unpacker:
        return Unpacker(lambda digest: self.storage.read(f"{self.launch}/values/{digest}"))

    def append(self, number: int, lines: list[bytes]) -> list[list[bytes]] | None:
        """Create segment `number` and return None or, if it exists, return the segments from it on."""
        if number:
            self._require_beginning()
        data = b"\n".join(map(self.packed, lines if number else [_HEADINGS[-1], *lines]))
        if self.storage.create(self._name(number), data):
            return None
        found = self.read(number)
        # If a reply is lost, the storage client repeats its request and finds its own write in the way.
        return None if found[:1] == [lines] else found

    def _require_beginning(self) -> None:
        """Nobody can read a log that has lost its first segment, so what follows would go unrecorded."""
        if time.monotonic() >= self._next_look:
            if not self.storage.exists(self._name(0)):
                raise StoreError(
                    f"the log {self.launch} was deleted from {self.storage.location} while in use"
                )
            if "://" in self.storage.location:  # there each look costs a request
                self._next_look = time.monotonic() + 1

    def _name(self, number: int) -> str:
        return f"{self.launch}/log/{number:08}"


# For other protocols fsspec checks for the file and then writes it, so two workers could both create it.
_ATOMIC_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "abfs", "az", "memory")
_in_memory = threading.Lock()  # memory:// also checks first, but within one process a lock is enough


class SharedStorage:
    """Files that several machines share, in a folder or at an fsspec URL. Each is written once, atomically.

    The methods block, and raise StoreError.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self._files = _ObjectStore(location) if "://" in location else _Folder(Path(location))

    def read(self, name: str) -> bytes | None:
        with self._as_store_error(), suppress(FileNotFoundError):
            return self._files.read(name)
        return None

    def create(self, name: str, data: bytes) -> bool:
        """Create a file, or return False if it exists. Of several concurrent calls, exactly one succeeds."""
        with self._as_store_error(), suppress(FileExistsError):
            self._files.create(name, data)
            return True
        return False

    def exists(self, name: str) -> bool:
        with self._as_store_error():
            return self._files.exists(name)

    def remove(self, folder: str) -> None:
        with self._as_store_error(), suppress(FileNotFoundError):
            self._files.remove(folder)

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each of fsspec's clients has errors of its own
            raise StoreError(f"the shared storage {self.location} can't be used: {error}") from error


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, name: str) -> bytes:
        with open(f"{self._root}/{name}", "rb") as file:
            return file.read()

    def exists(self, name: str) -> bool:
        return os.path.exists(f"{self._root}/{name}")

    def create(self, name: str, data: bytes) -> None:
        path = self._root / name
        if path.exists():
            raise FileExistsError(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{os.urandom(8).hex()}")
        try:
            with open(temporary, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.link(temporary, path)  # unlike a rename it fails if the name is taken, on NFS too
        finally:
            temporary.unlink(missing_ok=True)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self, folder: str) -> None:
        shutil.rmtree(self._root / folder)


class _ObjectStore:
    def __init__(self, url: str) -> None:
        protocol = url.partition("://")[0]
        if protocol not in _ATOMIC_PROTOCOLS:
            raise InputError(
                f"shared storage can't be at a {protocol}:// URL, where a file can't be created atomically. "
                "Use a folder, or s3://, gs:// or abfs://"
            )
        try:
            from fsspec.core import url_to_fs
        except ImportError:
            raise missing_extra("Shared storage at a URL", "temporal") from None
        try:
            self._system: Any
            self._system, self._root = url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"the shared storage {url} can't be opened: {error}") from None

    def read(self, name: str) -> bytes:
        return bytes(self._system.cat_file(f"{self._root}/{name}"))

    def exists(self, name: str) -> bool:
        return bool(self._system.exists(f"{self._root}/{name}"))

    def create(self, name: str, data: bytes) -> None:
        with _in_memory if self._system.protocol == "memory" else nullcontext():
            self._system.pipe_file(f"{self._root}/{name}", data, mode="create")

    def remove(self, folder: str) -> None:
        self._system.rm(f"{self._root}/{folder}", recursive=True)
