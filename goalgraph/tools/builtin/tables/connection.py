"""A DuckDB connection that can reach one scratch folder and nothing else, and that stops when told to."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.sql_quoting import quoted
from goalgraph.tools.define.tool import ToolError

T = TypeVar("T")
Cancelled = Callable[[], bool]

# The file is read again within moments, so it is written for speed and not for size.
_PARQUET = (
    "FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 2000, WRITE_BLOOM_FILTER false, "
    "ROW_GROUP_SIZE 30720"
)


class Scratch:
    """A folder for working files, with the connection that is confined to it."""

    def __init__(self, folder: Path, connection: Any, settings: TableSettings, cancelled: Cancelled) -> None:
        self.folder, self.connection, self.settings, self.cancelled = folder, connection, settings, cancelled
        self._numbers = count()

    def new_file(self, suffix: str) -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def rows(self, sql: str) -> list[Any]:
        rows: list[Any] = self.connection.execute(sql).fetchall()
        return rows

    def row(self, sql: str) -> Any:
        return self.rows(sql)[0]

    def store(self, select: str) -> tuple[Path, int]:
        """Write a query's rows to a new Parquet file. Returns the file and the number of rows."""
        file = self.new_file(".parquet")
        return file, self.row(f"COPY ({select}) TO {quoted(str(file))} ({_PARQUET})")[0]

    def watched(self, items: Iterable[T]) -> Iterator[T]:
        """The items, for as long as the call is not cancelled."""
        for item in items:
            if self.cancelled():
                raise ToolError("the query was cancelled")
            yield item


@contextmanager
def open_scratch(folder: Path, settings: TableSettings, cancelled: Cancelled) -> Iterator[Scratch]:
    import duckdb

    config: dict[str, Any] = {
        "memory_limit": f"{settings.memory}B",
        "temp_directory": "",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    done = threading.Event()

    def interrupt_when_cancelled() -> None:
        while not done.wait(0.05):
            if cancelled():
                with suppress(duckdb.Error):
                    connection.interrupt()

    with duckdb.connect(config=config) as connection:
        connection.execute(
            "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET enable_external_file_cache = false;"
            f"SET allowed_directories = [{quoted(str(folder))}];"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        threading.Thread(target=interrupt_when_cancelled, name="goalgraph-query", daemon=True).start()
        try:
            yield Scratch(folder, connection, settings, cancelled)
        finally:
            done.set()
