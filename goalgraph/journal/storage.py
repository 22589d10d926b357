"""Files that several machines share: in a folder, or at an fsspec URL. A file is written once, whole."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from goalgraph.errors import InputError, StoreError, missing_extra

# Where fsspec only looks before it writes, two workers could both believe that they were first.
_ATOMIC_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "abfs", "az", "memory")
_in_memory = threading.Lock()  # that one looks first too, but serves a single process


class Storage:
    """Its methods block, and raise StoreError."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._files = _Objects(location) if "://" in location else _Folder(Path(location))

    def read(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return self._files.read(name)
        return None

    def create(self, name: str, data: bytes) -> bool:
        """False if the file exists. Of several who try at once, exactly one succeeds."""
        with self._explained(), suppress(FileExistsError):
            self._files.create(name, data)
            return True
        return False

    def remove(self, folder: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._files.remove(folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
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

    def create(self, name: str, data: bytes) -> None:
        path = self._root / name
        if path.exists():
            raise FileExistsError(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.urandom(8).hex()}")
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, path)  # unlike a rename it fails if the name is taken, on NFS too
        finally:
            draft.unlink(missing_ok=True)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def remove(self, folder: str) -> None:
        shutil.rmtree(self._root / folder)


class _Objects:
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

    def create(self, name: str, data: bytes) -> None:
        with _in_memory if self._system.protocol == "memory" else nullcontext():
            self._system.pipe_file(f"{self._root}/{name}", data, mode="create")

    def remove(self, folder: str) -> None:
        self._system.rm(f"{self._root}/{folder}", recursive=True)
