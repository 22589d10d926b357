"""Reads a workspace file of any of the formats into a `Table`, or finds it in the cache."""

from __future__ import annotations

import gzip
import io
import os
import re
import shutil
import time
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import tee
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from goalgraph.tools.builtin.archives import megabytes
from goalgraph.tools.builtin.tables.cache import cached
from goalgraph.tools.builtin.tables.cells import MISSING
from goalgraph.tools.builtin.tables.column_types import ColumnTyper
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.csv_files import open_text
from goalgraph.tools.builtin.tables.databases import DATABASE_SUFFIXES, open_database, read_table, table_names
from goalgraph.tools.builtin.tables.layout import find_layout, take_sample
from goalgraph.tools.builtin.tables.sql_quoting import identifier, quoted
from goalgraph.tools.builtin.tables.table import Column, Remark, Table, parquet
from goalgraph.tools.builtin.tables.texts import Texts, store_csv, store_rows
from goalgraph.tools.builtin.tables.totals import find_totals
from goalgraph.tools.builtin.tables.workbooks import WORKBOOK_SUFFIXES, Workbook, is_workbook
from goalgraph.tools.builtin.workspace import Workspace, as_tool_error
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import count

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
FLAT_SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES)  # of the files that hold one table
CONTAINER_SUFFIXES = (*WORKBOOK_SUFFIXES, *DATABASE_SUFFIXES)
PACKED_SUFFIXES = (".gz", ".zst")
_CHUNK_BYTES = 2**20
_MOST_LISTED = 20  # rows to leave out that each query looks for; more are removed from the file
_COARSE_CLOCK_SECONDS = 3
_PREVIEW_BYTES = 2**18
_PREVIEW_ROWS = 500
_MOST_PREVIEWED_WHOLE = 2**21


class Loader:
    """Reads files for one query. With `preview` it reads only enough of a large file to know its columns."""

    def __init__(self, scratch: Scratch, workspace: Workspace, *, preview: bool = False) -> None:
        self.scratch, self._workspace, self._preview = scratch, workspace, preview
        self.copies: dict[str, str] = {}  # the workspace's path for each copy that an error may name
        self.sought: set[str] = set()  # the texts that the query looks for, such as a total's label
        self._keeps_totals = False
        self._workbooks: dict[Hashable, Workbook] = {}

    def parts(self, path: str) -> list[str] | None:
        """The sheets of a workbook or the tables of a database. None for a file that is one table."""
        if not path.lower().endswith(CONTAINER_SUFFIXES):
            return None
        with self._open(path) as (file, key):
            if path.lower().endswith(WORKBOOK_SUFFIXES):
                if not is_workbook(file):
                    return None
                return cached(self.scratch, (key, "parts"), lambda: self._workbook(file, path, key).sheets)
            with open_database(self.scratch, file, self._workspace.locate(path), repr(path)) as database:
                return table_names(database)

    def table(self, path: str, part: str | None = None) -> Table:
        table = self._cached_table(path, part, keep_totals=False)
        if asked_for := sorted(table.total_labels & self.sought):
            table = self._cached_table(path, part, keep_totals=True)
            remark = Remark(f"kept the rows of totals, since the query asks for {asked_for[0]!r}")
            return replace(table, remarks=[*table.remarks, remark])
        return table

    def _cached_table(self, path: str, part: str | None, *, keep_totals: bool) -> Table:
        self._keeps_totals = keep_totals
        with self._open(path) as (file, key):
            is_cut = self._preview and os.fstat(file.fileno()).st_size > _MOST_PREVIEWED_WHOLE
            return cached(
                self.scratch,
                (key, part, is_cut, keep_totals),
                lambda: self._read(file, path, part, key, is_cut=is_cut),
            )

    def copy(self, path: str, remarks: list[Remark]) -> str:
        """Copy a file for one of DuckDB's own readers, converting text to UTF-8, and return its path."""
        suffix = PurePosixPath(path).suffix.lower()
        with self._open(path) as (file, _):
            if suffix in PACKED_SUFFIXES:
                self._unpacked(file, path).unlink()  # to hold it to the limit
                file.seek(0)
            if suffix in (".parquet", *PACKED_SUFFIXES):
                return str(self._copied(file, path, suffix))
            return str(self._copied_text(file, path, suffix if suffix in FLAT_SUFFIXES else "", remarks))

    @contextmanager
    def _open(self, path: str) -> Iterator[tuple[BinaryIO, Hashable]]:
        """The file, and a key that changes whenever it does."""
        with self._workspace.open(path) as file, as_tool_error(path):
            states = [os.fstat(file.fileno())]
            if path.lower().endswith(DATABASE_SUFFIXES):
                with suppress(FileNotFoundError):
                    states.append(os.stat(f"{self._workspace.locate(path)}-wal"))
            key: list[Hashable] = [path, self.scratch.settings.model_dump_json(exclude={"max_rows"})]
            for state in states:
                key += state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
                # A file system that keeps whole seconds would not show another change within the same one.
                if (
                    state.st_mtime_ns % 10**9 == 0
                    and abs(time.time() - state.st_mtime) < _COARSE_CLOCK_SECONDS
                ):
                    key.append(object())
            yield file, tuple(key)

    def _read(self, file: BinaryIO, path: str, part: str | None, key: Hashable, *, is_cut: bool) -> Table:
        name = path.lower()
        if part is not None and name.endswith(DATABASE_SUFFIXES):
            with open_database(self.scratch, file, self._workspace.locate(path), repr(path)) as database:
                rows = _PREVIEW_ROWS if is_cut else -1
                return self._finished(read_table(self.scratch, database, part, f"{part!r} of {path!r}", rows))
        if part is not None:
            return self._read_sheet(self._workbook(file, path, key), path, part)
        if name.endswith(".parquet"):
            return self._read_parquet(file, path, is_cut=is_cut)
        if is_cut:
            if name.endswith((".json", *PACKED_SUFFIXES)):
                raise ToolError(f"{path!r} is too large to look into quickly")
            file = io.BytesIO(_whole_lines(file.read(_PREVIEW_BYTES)))
        if not name.endswith(PACKED_SUFFIXES):
            return self._read_text(file, path, name)
        unpacked = self._unpacked(file, path)
        with unpacked.open("rb") as content:
            return self._read_text(content, path, name.rpartition(".")[0])

    def _workbook(self, file: BinaryIO, path: str, key: Hashable) -> Workbook:
        if self._preview and os.fstat(file.fileno()).st_size > _MOST_PREVIEWED_WHOLE:
            raise ToolError(f"{path!r} is too large to look into quickly")
        if key not in self._workbooks:  # only the last is kept open, since a pattern may match many
            scratch = self.scratch
            self._workbooks = {key: Workbook(file, repr(path), scratch.settings.memory, scratch.cancelled)}
        return self._workbooks[key]

    def _read_sheet(self, workbook: Workbook, path: str, part: str) -> Table:
        remarks: list[Remark] = []
        first, rows = tee(workbook.rows(part, remarks))
        sample = take_sample(first)
        del first  # or it would hold on to every row that is read
        layout = find_layout(sample, f"sheet {part!r} of {path!r}", "row")
        # In a workbook #N/A is an error like any other.
        missing = tuple(text for text in MISSING if not text.startswith("#"))
        return self._typed(store_rows(self.scratch, rows, layout), remarks, missing)

    def _read_text(self, file: BinaryIO, path: str, name: str) -> Table:
        remarks: list[Remark] = []
        if name.endswith(JSON_SUFFIXES):
            return self._read_json(
                self._copied_text(file, path, PurePosixPath(name).suffix, remarks), remarks
            )
        text = open_text(file, repr(path), remarks, self.scratch.settings.encoding)
        if name.endswith(WORKBOOK_SUFFIXES) and text.read(200).lstrip().startswith("<"):
            raise ToolError(f"{path!r} holds HTML or XML, and no workbook; open it and save it as .xlsx")
        text.seek(0)
        return self._typed(store_csv(self.scratch, text, repr(path)), remarks, MISSING)

    def _typed(self, texts: Texts, remarks: list[Remark], missing: tuple[str, ...]) -> Table:
        labels = {} if self._keeps_totals else find_totals(self.scratch, texts)
        totals = list(labels)
        columns = [Column(name, f"c{number}") for number, name in enumerate(texts.layout.columns)]
        where = f"NOT list_contains({totals}, file_row_number)" if totals else "true"
        if len(totals) > _MOST_LISTED:
            where = f"file_row_number NOT IN (SELECT unnest({totals}))"
        ColumnTyper(
            self.scratch, f"{texts.source} WHERE {where}", texts.place, texts.delimiter, missing
        ).infer(columns)
        self._remark_on_lone_cells(texts)
        table = Table(
            texts.file,
            columns,
            [*remarks, *texts.layout.remarks],
            where,
            frozenset(filter(None, labels.values())),
        )
        return self._finished(table)

    def _remark_on_lone_cells(self, texts: Texts) -> None:
        """A row with only its first cell filled may be a heading or a note."""
        layout = texts.layout
        if len(layout.columns) < 2 or layout.used[0] in layout.kinds:
            return
        alone = " AND ".join(f"c{number} IS NULL" for number in range(1, len(layout.columns)))
        rows, first = self.scratch.row(
            f"SELECT count(*), min((file_row_number, c0)) FROM {texts.source} WHERE {alone}"
        )
        if rows:
            text = f"kept {count(rows, 'row')} with only the first cell filled, as in {texts.place(first[0])}"
            layout.remarks.append(
                Remark(f"{text} ({first[1][:60]!r})", warn=len(layout.columns) > 2 or " " in first[1])
            )

    def _finished(self, table: Table) -> Table:
        """The table with its costly conversions done once, and not for each query."""
        if not any(column.is_costly for column in table.columns) and "SELECT" not in table.where:
            return table
        # The other columns keep their names in the file, so their SQL stays valid.
        stored = [f"{c.sql} AS typed{n}" if c.is_costly else f"c{n}" for n, c in enumerate(table.columns)]
        order = " ORDER BY file_row_number" if "SELECT" in table.where else ""
        file, _ = self.scratch.store(
            f"SELECT {', '.join(stored)} FROM {parquet(table.file)} WHERE {table.where}{order}"
        )
        for number, column in enumerate(table.columns):
            column.sql = f"typed{number}" if column.is_costly else column.sql
        return replace(table, file=file, where="true")

    def _read_json(self, copy: Path, remarks: list[Remark]) -> Table:
        source = f"read_json({quoted(str(copy))}, sample_size = -1)"
        types = {name: kind for name, kind, *_ in self.scratch.rows(f"DESCRIBE FROM {source}")}
        # Parquet would round the largest integers.
        stored = [
            f"{identifier(name)}{'::JSON' if 'HUGEINT' in kind else ''} AS c{number}"
            for number, (name, kind) in enumerate(types.items())
        ]
        file, _ = self.scratch.store(f"SELECT {', '.join(stored)} FROM {source}")
        copy.unlink()
        columns = [Column(name, f"c{number}") for number, name in enumerate(types)]
        typer = ColumnTyper(self.scratch, f"{parquet(file)} WHERE true", lambda n: f"record {n + 1}", ",")
        for column, kind in zip(columns, types.values(), strict=True):
            if "HUGEINT" in kind:
                column.sql += f"::{kind}"
            elif kind == "JSON":
                raw, column.sql = column.sql, f"({column.sql} ->> '$')"
                if not typer.infer_mixed([column]):
                    column.sql = raw
            elif re.search(r"\bJSON\b", kind):
                column.doubt = "some of its fields mix numbers and text"
        typer.inspect([column for column in columns if types[column.name] == "VARCHAR"])
        return self._finished(Table(file, columns, remarks))

    def _read_parquet(self, file: BinaryIO, path: str, *, is_cut: bool) -> Table:
        if is_cut:  # the columns are described at the end
            size = file.seek(0, os.SEEK_END)
            file.seek(size - 8)
            file.seek(max(size - 8 - int.from_bytes(file.read(4), "little"), 0))
            footer = self._copied(io.BytesIO(b"PAR1" + file.read()), path, ".parquet")
            types = self.scratch.rows(f"DESCRIBE FROM {parquet(footer)}")
            nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind, *_ in types)
            copy, _ = self.scratch.store(f"SELECT {nulls} LIMIT 0")
        else:
            copy = self._copied(file, path, ".parquet")
        types = self.scratch.rows(f"DESCRIBE FROM {parquet(copy)}")
        columns = [Column(name, identifier(name)) for name, *_ in types]
        typer = ColumnTyper(self.scratch, f"{parquet(copy)} WHERE true", lambda n: f"row {n + 1}", ",")
        typer.inspect(
            [column for column, (_, kind, *_) in zip(columns, types, strict=True) if kind == "VARCHAR"]
        )
        return Table(copy, columns)

    def _new_copy(self, path: str, suffix: str) -> Path:
        target = self.scratch.new_file(f"-copy{suffix}")
        self.copies[str(target)] = path
        return target

    def _copied(self, file: BinaryIO, path: str, suffix: str) -> Path:
        target = self._new_copy(path, suffix)
        with target.open("wb") as out:
            shutil.copyfileobj(file, out, _CHUNK_BYTES)
        return target

    def _copied_text(self, file: BinaryIO, path: str, suffix: str, remarks: list[Remark]) -> Path:
        target = self._new_copy(path, suffix)
        with target.open("w", encoding="utf-8", errors="replace") as out:
            shutil.copyfileobj(
                open_text(file, repr(path), remarks, self.scratch.settings.encoding), out, _CHUNK_BYTES
            )
        return target

    def _unpacked(self, file: BinaryIO, path: str) -> Path:
        target, limit = self.scratch.new_file(""), self.scratch.settings.memory
        limit = _MOST_PREVIEWED_WHOLE * 4 if self._preview else limit
        chunks = _gunzipped(file) if path.lower().endswith(".gz") else self._zstd_lines(file, path)
        try:
            with target.open("wb") as out:
                for chunk in self.scratch.watched(chunks):
                    if out.tell() + len(chunk) > limit:
                        raise ToolError(
                            f"{path!r} unpacks to more than the limit of {megabytes(limit)}; "
                            "builtins.query_table.memory sets it"
                        )
                    out.write(chunk)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ToolError(f"{path!r} is damaged: {error}") from None
        return target

    def _zstd_lines(self, file: BinaryIO, path: str) -> Iterator[bytes]:
        """Python has no zstd, so DuckDB unpacks the file, as a table with a line in each row."""
        result = self.scratch.connection.execute(
            f"FROM read_csv({quoted(str(self._copied(file, path, '.zst')))}, columns = {{line: 'VARCHAR'}}, "
            "auto_detect = false, header = false, delim = '\x01', quote = '', escape = '', "
            "max_line_size = 33554432)"
        )
        while rows := result.fetchmany(1000):
            yield "".join(f"{line or ''}\n" for (line,) in rows).encode()


def _gunzipped(file: BinaryIO) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=file) as content:
        yield from iter(lambda: content.read(_CHUNK_BYTES), b"")


def _whole_lines(head: bytes) -> bytes:
    """The start of a file, cut at the end of a line that is not inside a quoted cell."""
    lines = head.splitlines(keepends=True)[:-1]
    quotes = sum(line.count(b'"') for line in lines)
    for _ in range(min(len(lines) // 2, 200)):
        if quotes % 2 == 0:
            break
        quotes -= lines.pop().count(b'"')
    return b"".join(lines) or head
