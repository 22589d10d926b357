"""Find the table in a CSV file as people save it: with any encoding or delimiter, among titles and notes."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, TextIO

from goalgraph.plan.text import decode_text, is_binary
from goalgraph.tools.define.tool import ToolError

_END_MARKER = "\n\x1e"
_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 2**17
_SAMPLE_ROWS = 200
_LONGEST_TRAILER = 20
_LONGEST_CELL = 2**28
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;\t|]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+$€£]?\d[\d.,]*")
_UNIT = re.compile(r"[-$€£¥%]|°[CF]|USD|EUR|GBP|kg|km|[(\[][^\d]{1,12}[)\]]")
_RULE = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*")

Row = tuple[int, list[str]]  # with the number of its line


@dataclass
class Layout:
    delimiter: str
    columns: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # about what was left out


def open_text(file: BinaryIO, name: str) -> TextIO:
    """Open a file as text. UTF-8, usual for large files, is streamed. Others are decoded in memory."""
    head = file.read(4096)
    if head.startswith(b"PK\x03\x04") or is_binary(head):
        raise ToolError(f"{name!r} holds binary data; if it is a spreadsheet, save it as CSV")
    file.seek(0)
    try:
        is_utf8 = not any(
            "\0" in text for text in codecs.iterdecode(iter(lambda: file.read(2**20), b""), "utf-8")
        )
    except UnicodeDecodeError:
        is_utf8 = False
    file.seek(0)
    if is_utf8:
        return io.TextIOWrapper(file, "utf-8-sig")
    return io.StringIO(decode_text(file.read()), newline=None)


def read_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    if csv.field_size_limit() < _LONGEST_CELL:  # the limit is process-wide, so it is never lowered
        csv.field_size_limit(_LONGEST_CELL)
    # Without this, GROUP BY would split a name whose accent is sometimes a separate character.
    composed = (unicodedata.normalize("NFC", line) for line in lines)
    reader = csv.reader(composed, delimiter=delimiter, skipinitialspace=True)
    start = 1
    for cells in reader:
        yield start, [cell.strip(" \t\xa0\u200b\ufeff\x1a") for cell in cells]
        start = reader.line_num + 1


def _sample(text: str, delimiter: str) -> list[Row]:
    try:
        rows = read_rows(io.StringIO(text), delimiter)
        return list(islice((row for row in rows if any(row[1])), _SAMPLE_ROWS))
    except csv.Error:
        return []


def _delimiter(text: str) -> str:
    """The delimiter that splits the most rows into equal widths. A decimal comma fails on the first row."""

    def evenness(delimiter: str) -> tuple[float, int]:
        widths = [len(cells) for _, cells in _sample(text, delimiter) if not cells[0].startswith("#")]
        width, count = max(
            Counter(w for w in widths if w > 1).items(), key=lambda item: item[::-1], default=(0, 0)
        )
        return count / max(len(widths), 1), width

    best = max(_DELIMITERS, key=evenness)
    first_line = text.lstrip().partition("\n")[0]
    rest = text.lstrip().partition("\n")[2].split()
    one_column = best not in first_line and (evenness(best)[0] < 0.5 or all(map(_NUMBER.fullmatch, rest)))
    return "\x1f" if one_column and best == "," else best


def find_delimiter(text: str) -> tuple[str, str]:
    """The delimiter, and the text with a first line such as `sep=;` left blank."""
    first, _, rest = text.partition("\n")
    if hint := _DELIMITER_HINT.fullmatch(first):
        return hint[1], "\n" + rest
    return _delimiter(text[:_SAMPLE_CHARACTERS]), text


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _header(sample: list[Row]) -> Row:
    """The first row that is about as full as the table's rows. Those above it are titles and comments."""
    rows = [
        row for row in sample if not (row[1][0].startswith("#") and _is_comment(row[1], sample))
    ] or sample
    usual = sorted(_filled(cells) for _, cells in rows)[len(rows) // 2]
    least = min(usual, max(2, usual * 0.6))
    candidates = [row for row in rows if _filled(row[1]) >= least]
    # A line such as "Created:, today" above a narrow table is recognised by the fuller row of names below it.
    for (line, cells), (_, below) in pairwise(candidates):
        below_is_names = all(cell and not re.search(r"^\W*\d", cell) for cell in below[:usual])
        has_gap = _filled(cells) < usual <= _filled(below) and (cells[0] or not any(cells[1:]))
        if not (cells[0].endswith(":") and not all(c.endswith(":") for c in cells if c)) and not (
            has_gap and below_is_names
        ):
            return line, cells
    return candidates[0]


def _is_comment(cells: list[str], sample: list[Row]) -> bool:
    return len(cells) != len(sample[-1][1]) or _filled(cells) == 1


def distinct_names(cells: list[str]) -> list[str]:
    """Make column names unique even without regard to case, as SQL needs them."""
    names: dict[str, str] = {}
    for number, cell in enumerate(cells, 1):
        name = wanted = " ".join(cell.split()) or f"column{number}"
        copy = 1
        while name.lower() in names:
            copy += 1
            name = f"{wanted}_{copy}"
        names[name.lower()] = name
    return list(names.values())


def extract_table(text: TextIO, name: str, target: Path) -> Layout:
    """Write the table's rows as plain CSV without a header, each after the number of its line."""
    head = text.read(_SAMPLE_CHARACTERS)
    if len(head) == _SAMPLE_CHARACTERS:
        head = head.rpartition("\n")[0] or head
    delimiter, head = find_delimiter(head)
    layout, sample = Layout(delimiter), _sample(head, delimiter)
    if not sample:
        raise ToolError(f"{name!r} holds no table")
    header_line, header = _header(sample)
    if sample[0][0] < header_line:
        layout.remarks.append(f"the header is line {header_line}, and what is above it was left out")
    below = [cells for line, cells in sample if line >= header_line]
    used = [n for n, cell in enumerate(header) if cell or any(any(cells[n : n + 1]) for cells in below)]
    names = [header[n] for n in used]
    if len(names) > 1 and all(re.fullmatch(r"-?\d+[.,]\d+|\d{1,3}", cell) for cell in names):
        layout.remarks.append("there is no header, so the columns are column1, column2, …")
        names, header_line = [""] * len(names), header_line - 1
    elif len(below) > 2 and all(map(_UNIT.fullmatch, filter(None, below[1]))):
        header_line = next(line for line, _ in sample if line > header_line)
        layout.remarks.append(f"the units in line {header_line} were left out")
    layout.columns = distinct_names(names)

    text.seek(0)

    rows = (row for row in read_rows(_with_end_marker(text), layout.delimiter) if row[0] > header_line)
    with target.open("w", encoding="utf-8", errors="replace", newline="") as out:
        writer = csv.writer(out, lineterminator="\n")
        try:
            for line, cells in _without_trailer(rows, layout, header if any(names) else None):
                if len(cells) != len(header) or len(used) != len(header):
                    cells = _fitted(cells, used, line)
                if cells[-1].endswith(_END_MARKER):
                    raise csv.Error(f"a quotation mark in line {line} is never closed")
                writer.writerow([line, *cells])
        except csv.Error as error:
            raise ToolError(f"can't read {name!r}: {error}") from None
    return layout


def _with_end_marker(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines and then a marker, which ends up inside a cell if a quotation mark is left open."""
    yield from lines
    yield "\n"
    yield _END_MARKER[1:]


def _fitted(cells: list[str], used: list[int], line: int) -> list[str]:
    if any(cell.endswith(_END_MARKER) for cell in cells):
        return [_END_MARKER]
    kept = [cells[n] if n < len(cells) else "" for n in used]
    if _filled(kept) < _filled(cells):
        raise csv.Error(
            f"line {line} has more values than the header has names; "
            "a value that holds the delimiter needs quotation marks"
        )
    return kept


def _without_trailer(rows: Iterable[Row], layout: Layout, header: list[str] | None) -> Iterator[Row]:
    """Leave out empty rows, repeated headers, comment lines, and the notes under the table."""
    width = len(layout.columns)
    held: list[Row] = []
    after_gap = False
    for line, cells in rows:
        filled = _filled(cells)
        if not filled or cells == [_END_MARKER[1:]]:
            after_gap = True
        elif width > 1 and (cells == header or _RULE.fullmatch("".join(cells))):
            continue
        elif width > 1 and len(cells) < width and cells[0].startswith("#"):
            layout.remarks.append(f"the comment in line {line} was left out")
        elif width > 1 and _is_note(cells, width, after_gap) and len(held) < _LONGEST_TRAILER:
            held.append((line, cells))
        else:
            yield from held
            yield line, cells
            held, after_gap = [], False
    if held:
        layout.remarks.append(f"the notes from line {held[0][0]} on were left out: {held[0][1][0][:60]!r}")


def _is_note(cells: list[str], width: int, after_gap: bool) -> bool:
    if cells[-1].endswith(_END_MARKER) or not cells[0] or _NUMBER.fullmatch(cells[0]):
        return False
    if _filled(cells) > 1:
        return after_gap and len(cells) < width
    return after_gap or len(cells) == 1 or cells[0].count(" ") >= 3 or ": " in cells[0]
