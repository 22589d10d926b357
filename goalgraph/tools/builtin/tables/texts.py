"""Stores a table's cells as text in a Parquet file, with the columns c0, c1, … and nulls for empty cells.

Rows normally pass through Python, which knows every layout. The body of a large CSV file goes straight to
DuckDB, which is some twenty times as fast, and which gives up at the first row that needs more care.
"""

from __future__ import annotations

import codecs
import csv
import io
import unicodedata
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TextIO

from goalgraph.tools.builtin.tables.cells import PADDING
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.csv_files import all_rows, read_rows, sniff
from goalgraph.tools.builtin.tables.layout import Layout, data_rows
from goalgraph.tools.builtin.tables.sql_quoting import quoted
from goalgraph.tools.builtin.tables.table import Row, parquet
from goalgraph.tools.define.tool import ToolError

LARGE_BYTES = 2**18
_CHUNK_BYTES = 2**20
_TAIL_BYTES = 2**16
_TAIL_LINES = 60
_DUCKDB_LINE_BYTES = 2**21
_SMALL_BUFFERS = f"buffer_size = {2**22}"


@dataclass
class Texts:
    file: Path
    layout: Layout
    count: int
    place: Callable[[int], str]  # where in its file a row is, given its index
    delimiter: str = ""

    @property
    def source(self) -> str:
        return parquet(self.file)


def store_rows(scratch: Scratch, rows: Iterable[Row], layout: Layout, delimiter: str = "") -> Texts:
    plain, lines, longest = scratch.new_file(".csv"), array("q"), 0
    with plain.open("w", encoding="utf-8", errors="replace", newline="") as out:
        writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for line, cells in scratch.watched(data_rows(rows, layout)):
            longest = max(longest, writer.writerow(cells))
            lines.append(line)
    options = f"max_line_size = {4 * longest + 8}" if 4 * longest > _DUCKDB_LINE_BYTES else ""
    file, count = scratch.store(f"FROM {read_texts(plain, len(layout.columns), ',', options)}")
    plain.unlink()
    return Texts(file, layout, count, lambda index: f"{layout.unit} {lines[index]}", delimiter)


def read_texts(file: Path, width: int, delimiter: str, options: str = "", quote: str = '"') -> str:
    """SQL that reads a CSV file that has no header and is well formed."""
    columns = {f"c{number}": "VARCHAR" for number in range(width)}
    return (
        f"read_csv({quoted(str(file))}, columns = {columns}, auto_detect = false, header = false, "
        f"delim = {quoted(delimiter)}, quote = {quoted(quote)}, escape = {quoted(quote)}, new_line = '\\n'"
        f"{options and ', '}{options})"
    )


def store_csv(scratch: Scratch, text: TextIO, name: str) -> Texts:
    import duckdb

    delimiter, layout, sample = sniff(text, name)
    body = [row for row in sample if row[0] >= layout.first_line and any(row[1])]
    if body and len(layout.columns) > 1 and text.buffer.seek(0, io.SEEK_END) > LARGE_BYTES:
        copy = scratch.new_file(".csv")
        try:
            return _store_directly(
                scratch, text, copy, delimiter, replace(layout, remarks=[*layout.remarks]), body[0]
            )
        except (duckdb.InvalidInputException, duckdb.ConversionException, csv.Error, ToolError):
            pass
        finally:
            copy.unlink(missing_ok=True)
    return store_rows(scratch, all_rows(text, delimiter, layout), layout, delimiter)


def _store_directly(
    scratch: Scratch, text: TextIO, copy: Path, delimiter: str, layout: Layout, first: Row
) -> Texts:
    start, width = first[0], len(first[1])
    if width <= layout.used[-1] or not delimiter.isascii():
        raise csv.Error("the first row is short")
    with copy.open("w+b") as out:
        lines, is_clean = _copy_lines(scratch, text.buffer, start, delimiter, out)
        lines = _cut_notes(out, lines, start, delimiter, layout)

    cells = [f"c{number}" if is_clean else _cleaned(f"c{number}") for number in layout.used]
    unusual = [f"trim(c{n}) <> ''" for n in range(width) if n not in layout.used]
    unusual += (f"prefix(c{layout.used[0]}, '{rule}')" for rule in ("--", "=="))
    for header in layout.headers:
        named = [f"contains(c{n}, {quoted(cell)})" for n, cell in enumerate(header[:width]) if cell]
        unusual.append(" AND ".join(named[:3]) or "false")
    has_value = " OR ".join(f"({cell}) IS NOT NULL" for cell in cells)
    file, count = scratch.store(
        f"SELECT {', '.join(f'{cell} AS c{index}' for index, cell in enumerate(cells))} "
        f"FROM {read_texts(copy, width, delimiter, _SMALL_BUFFERS)} "
        f"WHERE CASE WHEN {' OR '.join(unusual)} THEN error('an unusual row') "
        f"WHEN ({cells[0]}) IS NOT NULL THEN true ELSE {has_value} END"
    )

    def place(index: int) -> str:
        # DuckDB gives no line numbers, so they are known only if each line was one row.
        return f"line {start + index}" if count == lines else f"row {index + 1} of the data"

    return Texts(file, layout, count, place, delimiter)


def _cleaned(cell: str) -> str:
    """SQL that does to a cell what `read_rows` does. Most need nothing, which is much quicker to test."""
    needs_it = (
        f"{cell} < '!' OR suffix({cell}, ' ') OR suffix({cell}, chr(9)) OR strlen({cell}) <> length({cell})"
    )
    return (
        f"CASE WHEN {needs_it} THEN CASE WHEN prefix(ltrim({cell}), '\"') THEN error('a quote after spaces') "
        f"ELSE nullif(nfc_normalize(trim({cell}, {quoted(PADDING)})), '') END ELSE {cell} END"
    )


def _copy_lines(
    scratch: Scratch, file: BinaryIO, start: int, delimiter: str, out: BinaryIO
) -> tuple[int, bool]:
    """Copy UTF-8 text from line `start` on. Returns the number of lines, and whether all cells are clean."""
    import numpy as np

    file.seek(0)
    file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
    lines, is_clean, to_skip = 0, True, start - 1
    for chunk in scratch.watched(iter(lambda: file.read(_CHUNK_BYTES) + file.readline(), b"")):
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *skipped, chunk = chunk.split(b"\n", to_skip)
        to_skip -= len(skipped)
        chunk += b"\n" if chunk and not chunk.endswith(b"\n") else b""
        out.write(chunk)
        codes = np.frombuffer(chunk, np.uint8)
        edges = codes == ord("\n")
        lines += int(np.count_nonzero(edges))
        if is_clean:
            edges |= (codes == ord(delimiter)) | (codes == ord('"'))
            spaces = codes == ord(" ")
            is_padded = spaces[:1].any() or (spaces[1:] & edges[:-1]).any() or (spaces[:-1] & edges[1:]).any()
            text = chunk.decode()
            is_clean = not is_padded and unicodedata.is_normalized("NFC", text)
            is_clean = is_clean and not any(mark in text for mark in PADDING if mark not in (" ", delimiter))
            is_clean = is_clean and not (delimiter == "\t" and '"' in text)  # a quoted cell may end in a tab
    return lines, is_clean


def _cut_notes(out: BinaryIO, lines: int, start: int, delimiter: str, layout: Layout) -> int:
    """Cut off what follows the last row of data, and return how many lines are left."""
    size = out.tell()
    out.seek(max(size - _TAIL_BYTES, 0))
    tail = [line + b"\n" for line in out.read().split(b"\n")[1:-1]]
    padding = f'{delimiter}" \n'.encode()
    written = [number for number, line in enumerate(tail) if line.strip(padding)]
    tail = tail[written[-_TAIL_LINES:][0] :] if written else []
    # A line with an odd number of quotation marks may be the inside of a cell, so reading starts after it.
    odd = [number for number, line in enumerate(tail) if line.count(b'"') % 2]
    tail = tail[odd[0] + 1 :] if len(odd) % 2 else tail
    first = start + lines - len(tail)
    rows = list(read_rows((line.decode() for line in tail), delimiter, first))
    begin = next((n for n, (_, cells) in enumerate(rows) if len(cells) > layout.used[-1]), len(rows))
    kept = list(data_rows(rows[begin:], layout))
    if not kept:
        raise csv.Error("the end of the data was not found")
    end = next((line for line, _ in rows if line > kept[-1][0]), start + lines)
    out.truncate(size - sum(map(len, tail[end - first :])))
    return end - start
