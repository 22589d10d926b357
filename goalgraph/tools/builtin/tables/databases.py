"""Reads the tables and views of a SQLite database, without changing it."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from goalgraph.tools.builtin.archives import megabytes
from goalgraph.tools.builtin.tables.column_types import ColumnTyper
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.sql_quoting import identifier
from goalgraph.tools.builtin.tables.table import Column, Remark, Table, distinct_names, parquet
from goalgraph.tools.builtin.tables.texts import read_texts
from goalgraph.tools.define.tool import ToolError

DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".db3")
_MAGIC = b"SQLite format 3\0"
_WAL_FORMAT = b"\x02"
_STEPS_BETWEEN_CHECKS = 100_000
_LONGEST_VALUE = 2**26
_ROWS_AT_ONCE = 200
_BUSY_SECONDS = 5


@contextmanager
def open_database(scratch: Scratch, file: BinaryIO, real: Path, name: str) -> Iterator[sqlite3.Connection]:
    """`file` is the database as the workspace opened it, and `real` its path, which SQLite needs."""
    head = file.read(100)
    if head and not head.startswith(_MAGIC):
        raise ToolError(f"{name} is not a SQLite database, or it is encrypted")
    # To read a database in WAL mode, SQLite would leave two files beside it. Without a log it needs neither.
    is_at_rest = head[18:19] == _WAL_FORMAT and not os.path.exists(f"{real}-wal")
    before = os.fstat(file.fileno())
    try:
        uri = f"{real.as_uri()}?mode=ro{'&immutable=1' if is_at_rest else ''}"
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS)) as database:
            if not os.path.samestat(before, os.stat(real)):
                raise ToolError(f"{name} was replaced while it was opened")
            database.text_factory = lambda data: data.decode(errors="replace")
            database.set_progress_handler(scratch.cancelled, _STEPS_BETWEEN_CHECKS)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
            database.executescript("PRAGMA query_only = on; PRAGMA trusted_schema = off; BEGIN")
            yield database
    except sqlite3.Error as error:
        raise ToolError(f"can't read {name}: {error}") from None
    if is_at_rest and os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
        raise ToolError(f"{name} changed while it was read; try again")


def table_names(database: sqlite3.Connection) -> list[str]:
    sql = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    return [name for (name,) in database.execute(sql)]


def read_table(
    scratch: Scratch, database: sqlite3.Connection, table: str, name: str, most_rows: int = -1
) -> Table:
    """Copy a table. SQLite lets any column hold any value, so the types come from the values."""
    described = database.execute(f"SELECT * FROM {identifier(table)} LIMIT 0").description
    names = [each[0] for each in described]
    declared = dict(database.execute("SELECT name, upper(type) FROM pragma_table_xinfo(?)", [table]))
    # `quote` writes 12, 1.5, 'text', X'00FF' or NULL, which DuckDB reads as CSV.
    values = ", ".join(f"quote({identifier(column)})" for column in names)
    rows = database.execute(f"SELECT {values} FROM {identifier(table)} NOT INDEXED LIMIT {most_rows}")
    plain, size, longest = scratch.new_file(".csv"), 0, 2**19
    kinds: list[set[str]] = [set() for _ in names]  # the first characters of each column's values
    with plain.open("w", encoding="utf-8", newline="") as out:
        while batch := rows.fetchmany(_ROWS_AT_ONCE):
            lines = [",".join(row) + "\n" for row in batch]
            size, longest = size + out.write("".join(lines)), max(longest, *map(len, lines))
            if size > scratch.settings.memory:
                limit = megabytes(scratch.settings.memory)
                raise ToolError(
                    f"{name} is larger than the limit of {limit}; builtins.query_table.memory sets it"
                )
            for seen, cells in zip(kinds, zip(*batch, strict=True), strict=True):
                seen.update({value[0] for value in cells})
    options = f"nullstr = 'NULL', allow_quoted_nulls = false, max_line_size = {4 * longest}"
    file, _ = scratch.store(f"FROM {read_texts(plain, len(names), ',', options, quote=chr(39))}")
    plain.unlink()

    columns = [Column(column, f"c{number}") for number, column in enumerate(distinct_names(names))]
    texts: list[Column] = []
    mixed: list[Column] = []
    for column, written, seen in zip(columns, names, kinds, strict=True):
        has_numbers, has_text = bool(seen - set("NX'")), "'" in seen
        if "X" in seen:
            column.remarks.append(Remark("holds binary values, which are shown in hexadecimal", warn=False))
        elif has_text:
            (mixed if has_numbers else texts).append(column)
        elif has_numbers:
            is_whole = not scratch.row(
                f"SELECT bool_or(regexp_matches({column.sql}, '[.eI]')) FROM {parquet(file)}"
            )[0]
            column.sql += "::BIGINT" if is_whole else "::DOUBLE"
        else:
            column.sql += f"::{_declared_type(declared.get(written, ''))}"
    typer = ColumnTyper(scratch, f"{parquet(file)} WHERE true", lambda index: f"row {index + 1}", ",")
    typer.infer_mixed(mixed)
    typer.inspect(texts, dates=True)
    return Table(file, columns)


def _declared_type(declared: str) -> str:
    """The type for a column without values."""
    kinds = {
        "INT": "BIGINT",
        "REAL": "DOUBLE",
        "FLOA": "DOUBLE",
        "DOUB": "DOUBLE",
        "NUM": "DOUBLE",
        "DEC": "DOUBLE",
    }
    kinds |= {"DATETIME": "TIMESTAMP", "TIMESTAMP": "TIMESTAMP", "DATE": "DATE"}
    return next((kind for word, kind in kinds.items() if word in declared), "VARCHAR")
