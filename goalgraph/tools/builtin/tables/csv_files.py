"""Reads the rows of a CSV file as people save it: with any encoding, line ends and delimiter."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import BinaryIO, TextIO

from goalgraph.plan.text import decode_text, guessed_encoding, is_binary
from goalgraph.tools.builtin.tables.cells import PADDING
from goalgraph.tools.builtin.tables.layout import SAMPLE_ROWS, Layout, find_layout, take_sample
from goalgraph.tools.builtin.tables.table import Remark, Row
from goalgraph.tools.define.tool import ToolError

NO_DELIMITER = "\x1f"
_END_MARKER = "\x1e"
_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 2**17
_CHUNK_BYTES = 2**20
_LONGEST_CELL = 2**28
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;\t|]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+$€£]?\d[\d.,]*")


def open_text(file: BinaryIO, name: str, remarks: list[Remark], encoding: str | None = None) -> TextIO:
    """Open a file as text. `encoding` is for one that is not Unicode; else a remark names the guess."""
    head = file.read(4096)
    if head.startswith(b"PK\x03\x04") or is_binary(head):
        raise ToolError(
            f"{name} holds binary data or a NUL character; the name of a workbook ends in .xlsx or .ods"
        )
    file.seek(0)
    is_utf8 = _is_utf8(file)
    file.seek(0)
    if is_utf8:
        return io.TextIOWrapper(file, "utf-8-sig")
    data = file.read()
    guess = guessed_encoding(data)
    text = data.decode(encoding, "replace") if guess and encoding else decode_text(data)
    if (guess and not encoding) or "\ufffd" in text:
        odd = re.search("\ufffd", text) or re.search(r"[^\x00-\x7f]", text)
        around = text[max(odd.start() - 15, 0) : odd.end() + 15] if odd else ""
        example = next((cell for cell in re.split(r'[,;\t|"\r\n]', around) if odd and odd[0] in cell), "")
        how = f"is not valid UTF-8 and was read as {encoding or guess}" if guess else "has damaged characters"
        remarks.append(
            Remark(f"it {how}, which gives {example!r}; if that is wrong, set builtins.query_table.encoding")
        )
    return io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")


def _is_utf8(file: BinaryIO) -> bool:
    chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
    try:
        return not any("\0" in text for text in codecs.iterdecode(chunks, "utf-8"))
    except UnicodeDecodeError:
        return False


def read_rows(lines: Iterable[str], delimiter: str, start: int = 1) -> Iterator[Row]:
    if csv.field_size_limit() < _LONGEST_CELL:  # the limit is process-wide, so it is never lowered
        csv.field_size_limit(_LONGEST_CELL)
    # Without this, GROUP BY would split a name whose accent is sometimes a separate character.
    composed = (unicodedata.normalize("NFC", line) for line in lines)
    reader = csv.reader(composed, delimiter=delimiter, skipinitialspace=True)
    line = start
    for cells in reader:
        yield line, [cell.strip(PADDING) for cell in cells]
        line = start + reader.line_num


def all_rows(text: TextIO, delimiter: str, layout: Layout) -> Iterator[Row]:
    """The rows from the start of the data. Raises ToolError if a quotation mark is left open."""
    text.seek(0)
    # The marker ends up inside a cell if a quotation mark is left open.
    lines = chain(text, ["\n", _END_MARKER])
    try:
        for line, cells in read_rows(lines, delimiter):
            if cells and cells[-1].endswith(_END_MARKER):
                if cells != [_END_MARKER]:
                    raise csv.Error(f"a quotation mark in line {line} is never closed")
            else:
                yield line, cells
    except csv.Error as error:
        raise ToolError(f"can't read {layout.name}: {error}") from None


def sniff(text: TextIO, name: str) -> tuple[str, Layout, list[Row]]:
    """The file's delimiter, its layout and its first rows."""
    head = text.read(_SAMPLE_CHARACTERS)
    if len(head) == _SAMPLE_CHARACTERS:
        head += text.readline()
    delimiter, head = find_delimiter(head)
    sample = _sample(head, delimiter)
    return delimiter, find_layout(sample, name), sample


def find_delimiter(text: str) -> tuple[str, str]:
    """The text's delimiter, and the text with a first line that only names it left blank."""
    first, _, rest = text.partition("\n")
    if hint := _DELIMITER_HINT.fullmatch(first):
        return hint[1], "\n" + rest
    return _delimiter(text), text


def _sample(text: str, delimiter: str) -> list[Row]:
    try:
        return take_sample(read_rows(io.StringIO(text), delimiter))
    except csv.Error:
        return []


def _delimiter(text: str) -> str:
    """The delimiter that splits the most rows into equal widths. A decimal comma fails on the first row."""
    text = "".join(islice(io.StringIO(text), 4 * SAMPLE_ROWS))
    samples = {mark: _sample(text, mark) for mark in _DELIMITERS if mark in text}
    widths = {
        mark: [len(cells) for _, cells in rows if any(cells) and not cells[0].startswith("#")]
        for mark, rows in samples.items()
    }

    def evenness(delimiter: str) -> tuple[float, int]:
        counts = Counter(width for width in widths[delimiter] if width > 1)
        width, count = max(counts.items(), key=lambda item: item[::-1], default=(0, 0))
        return count / max(len(widths[delimiter]), 1), width

    best = max(widths, key=evenness, default=",")
    first_line, _, rest = text.lstrip().partition("\n")
    if best != "," or best in first_line:
        return best
    if best not in widths or all(map(_NUMBER.fullmatch, rest.split())):
        return NO_DELIMITER
    # Under a long list of details, the table is the even run of rows at the end.
    run = list(takewhile(lambda width: width == widths[best][-1] > 1, reversed(widths[best])))
    return best if evenness(best)[0] >= 0.5 or len(run) > 2 else NO_DELIMITER
