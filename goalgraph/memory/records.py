"""Files of records (CSV, JSON lines, JSON arrays), in which each record is a document."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, zip_longest
from typing import Any

from goalgraph.memory.chunks import Section
from goalgraph.plan.references import as_text
from goalgraph.tools.builtin.csv_layout import find_delimiter, read_rows
from goalgraph.wording import some_of

_TITLE_KEYS = ("title", "name")
_TEXT_KEYS = ("text", "content", "body")
_SAMPLE_ROWS = 50
_LONGEST_MENDED = 4000
_JSON = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")


def _section(fields: Iterable[tuple[str, Any]], title: str, line: int) -> Section:
    """The record's text, then its other fields by name."""
    rest = [(key.strip(), as_text(value).strip()) for key, value in fields if value is not None]
    rest = [(key, value) for key, value in rest if value]

    def take(keys: tuple[str, ...]) -> str:
        found = next((field for key in keys for field in rest if field[0].lower() == key), None)
        if found is None:
            return ""
        rest.remove(found)
        return found[1]

    own_title, text = take(_TITLE_KEYS), take(_TEXT_KEYS)
    body = "\n".join([text, *(f"{key}: {value}" if key else value for key, value in rest)]).strip()
    return Section(own_title or title, body or own_title, str(line))


def read_json_lines(text: str, title: str, complain: Callable[[str], None]) -> Iterator[Section]:
    """Records may also span lines, or stand in an array. A bad line costs only itself."""
    position = counted_to = 0
    line = 1
    bad: list[str] = []
    if text.lstrip().startswith("[") and text.rstrip().endswith("]") and _is_json(text):
        position, text = text.index("[") + 1, text.rstrip()[:-1]
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < len(text):
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            record, position = _record_at(text, position)
            yield _section(record.items() if isinstance(record, dict) else [("", record)], title, line)
        except (ValueError, RecursionError):
            bad.append(str(line))
            position = text.find("\n", position) + 1 or len(text)
    if bad:
        complain(f"skipped what is not JSON on line {some_of(bad, 10)}")


def _record_at(text: str, start: int) -> tuple[Any, int]:
    if text[start] not in '{["':
        raise ValueError
    # An error's position is counted from the top, so the decoder gets a window and not the whole file.
    for doubling in count():
        window = text[start : start + (4096 << doubling)]
        try:
            record, length = _JSON.raw_decode(window)
        except json.JSONDecodeError as error:
            cut_off = error.pos > len(window) - 10 or error.msg.startswith("Unterminated")
            if not cut_off or start + len(window) == len(text):
                break
        else:
            return record, start + length
    import json5  # it is slow, so it gets only single short lines, for slips such as a trailing comma

    line = text[start : start + _LONGEST_MENDED].partition("\n")[0]
    return json5.loads(line.rstrip(", ")), start + len(line)


def _is_json(text: str) -> bool:
    try:
        _JSON.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def read_json(text: str, title: str, complain: Callable[[str], None]) -> Iterator[Section]:
    if _is_json(text):
        yield from read_json_lines(text, title, complain)
    else:  # with comments, say: still worth finding
        yield Section(title, text, 1)


def read_csv(text: str, title: str, complain: Callable[[str], None]) -> Iterator[Section]:
    delimiter, text = find_delimiter(text)
    rows = [row for row in read_rows(io.StringIO(text), delimiter) if any(row[1])]
    # The header is the first row that is more than half as full as rows get; above it may be captions.
    filled = [sum(map(bool, cells)) for _, cells in rows[:_SAMPLE_ROWS]]
    header_at = next((index for index, cells in enumerate(filled) if 2 * cells > max(filled)), 0)
    for index, (line, cells) in enumerate(rows):
        if index < header_at or len(rows) == 1:
            yield Section(title, " ".join(filter(None, cells)), str(line))
        elif index > header_at and cells != rows[header_at][1]:
            yield _section(zip_longest(rows[header_at][1], cells, fillvalue=""), title, line)
