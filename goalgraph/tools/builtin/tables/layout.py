"""Finds the table among the rows of a CSV file or a sheet: its header, and the titles and notes around it.

Every row that is left out gets a remark.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

from goalgraph.tools.builtin.tables.cells import SUMMARY_LABEL, Kind, filled, kind_of, typed_columns
from goalgraph.tools.builtin.tables.table import EmptyTable, Remark, Row, distinct_names
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import clipped, some_of

SAMPLE_ROWS = 200
_LONGEST_PREAMBLE = 40
_MOST_HEADER_ROWS = 4
_LONGEST_TRAILER = 20
_ROWS_PROFILED = 20
_UNIT = re.compile(r"[-$€£¥%]|°[CF]|USD|EUR|GBP|kg|km|[(\[][^\d]{1,12}[)\]]")
_RULE = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*|```\w*")
_YEAR = re.compile(r"(19|20)\d\d")
_DETAIL = re.compile(
    r"(?i):$|\b(account|acct|iban|bic|sort code|currency|balance|period|statement|holder|branch|created"
    r"|generated|exported|report|from|to|konto\w*|zeitraum|währung|saldo|compte|solde|cuenta)\b"
)
_COLUMN_WORD = re.compile(
    r"(?i)\b(amount|date|value|price|cost|debit|credit|balance|quantity|qty|count|sales|revenue|betrag|datum"
    r"|montant|importe|fecha)\b"
)
_NOTE = re.compile(
    r"(?i)[*†#©]|\(?\d+ (rows?|records?)\b|(sources?|notes?|quelle|hinweis|stand|fuente|nota)\s*\d?:"
    r"|(report |data )?(generated|exported|printed|created|downloaded|updated|prepared)( (on|at|by|from)\b|:)"
    r"|end of (report|file|data|statement)|page \d|copyright\b|confidential\b|all (figures|amounts|values)\b"
    r"|(total|number of) (rows|records)"
)


@dataclass
class Layout:
    """Where a table is. `unit` is the word for a place in its file: a line, or a row of a sheet."""

    name: str
    unit: str
    columns: list[str] = field(default_factory=list)
    used: list[int] = field(default_factory=list)  # the position of each column among a row's cells
    headers: list[list[str]] = field(default_factory=list)
    first_line: int = 1  # the data begins here or later
    kinds: dict[int, Kind] = field(default_factory=dict)  # of the typed columns, by position
    is_spaced: bool = False  # empty lines between its rows are usual
    remarks: list[Remark] = field(default_factory=list)

    def left_out(self, what: str, rows: list[Row]) -> None:
        first, last = rows[0][0], rows[-1][0]
        place = f"{self.unit} {first}" if first == last else f"{self.unit}s {first} to {last}"
        text = clipped(" / ".join(", ".join(filter(None, cells)) for _, cells in rows), 200)
        self.remarks.append(Remark(f"left out {what} in {place}: {text!r}"))


def take_sample(rows: Iterable[Row]) -> list[Row]:
    """The first rows. Of a run of empty ones, only the first is kept."""
    sample: list[Row] = []
    for row in rows:
        if any(row[1]) or (sample and any(sample[-1][1])):
            sample.append(row)
        if len(sample) == SAMPLE_ROWS:
            break
    return sample


def find_layout(sample: list[Row], name: str, unit: str = "line") -> Layout:
    """The layout of the table that begins among these rows."""
    layout = Layout(name, unit)
    written = [row for row in sample if any(row[1])]
    if not written:
        raise EmptyTable(f"{name} holds no table")
    rows = [row for row in written if not _is_rule(row[1]) and not _is_comment(row[1], written)] or written
    after_gap = {line for (_, above), (line, _) in pairwise(sample) if not any(above)}
    layout.is_spaced = len(rows) > 2 and all(line in after_gap for line, _ in rows[1:])
    if layout.is_spaced:
        after_gap = set()

    start = _below_details(rows, _first_full_row(rows), after_gap)
    end = _end_of_block(rows, start, after_gap)
    layout.kinds = typed_columns(cells for _, cells in rows[start + 1 : end][:_ROWS_PROFILED])
    if _is_data(rows[start][1], [cells for _, cells in rows[start + 1 : end]], layout.kinds):
        header: list[Row] = []
        top = layout.first_line = rows[start][0]
    else:
        header = _header_rows(rows[:end], start, layout.kinds, after_gap)
        top, layout.first_line = header[0][0], header[-1][0] + 1
    if above := [row for row in written if row[0] < top and not _is_rule(row[1])]:
        layout.left_out("what is above the table", above)

    layout.headers = [cells for _, cells in header]
    body = [cells for line, cells in rows[:end] if line >= layout.first_line]
    width = max(map(len, layout.headers or body))
    layout.used = [n for n in range(width) if any(any(cells[n : n + 1]) for cells in layout.headers + body)]
    layout.columns = distinct_names(_names(header, layout))
    if not header:
        text = f"{unit} {top} looks like data and not like a header, so the columns are column1, column2, …"
        layout.remarks.append(Remark(text))
    return layout


def _is_rule(cells: list[str]) -> bool:
    return bool(_RULE.fullmatch("".join(cells)))


def _is_comment(cells: list[str], rows: list[Row]) -> bool:
    is_narrow = len(cells) != len(rows[-1][1]) or filled(cells) == 1
    return cells[0].startswith("#") and is_narrow and kind_of(cells[0]) is not None


def _at(cells: list[str], number: int) -> str:
    return cells[number] if number < len(cells) else ""


def _extent(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _is_names(cells: list[str]) -> bool:
    """Whether the row could be a header: it has several cells, and all are words."""
    words = [cell for cell in cells if cell]
    return len(words) > 1 and all(kind_of(word) == "text" for word in words)


def _fits(cells: list[str], kinds: dict[int, Kind]) -> bool:
    """Whether the row has values in the typed columns, and only of their kinds."""
    found = [kind_of(_at(cells, number)) for number in kinds]
    return any(found) and all(
        kind in (None, wanted) for kind, wanted in zip(found, kinds.values(), strict=True)
    )


def _first_full_row(rows: list[Row]) -> int:
    """The first row that is about as full as the table's rows. Those above it are titles."""
    usual = sorted(filled(cells) for _, cells in rows)[len(rows) // 2]
    least = min(usual, max(2, usual * 0.6))
    candidates = [number for number, row in enumerate(rows) if filled(row[1]) >= least]
    # A line such as "Created:, today" above a narrow table is recognised by the fuller row of names below it.
    for number, following in pairwise(candidates):
        cells, below = rows[number][1], rows[following][1]
        below_is_names = all(cell and not re.search(r"^\W*\d", cell) for cell in below[:usual])
        has_gap = filled(cells) < usual <= filled(below) and (cells[0] or not any(cells[1:]))
        is_label = cells[0].endswith(":") and not all(cell.endswith(":") for cell in cells if cell)
        if not is_label and not (has_gap and below_is_names):
            return number
    return candidates[0]


def _below_details(rows: list[Row], start: int, after_gap: set[int]) -> int:
    """The row at which the table starts, if what seems to start at `start` is only a list of details."""
    for number in range(start + 1, min(len(rows) - 1, _LONGEST_PREAMBLE)):
        line, cells = rows[number]
        above = [each for _, each in rows[start:number]]
        has_gap = line in after_gap
        if cells in above or not (has_gap or _is_names(cells)) or re.search(SUMMARY_LABEL, cells[0]):
            continue
        below = [each for _, each in rows[number + 1 : number + 1 + _ROWS_PROFILED]]
        if _ends_details(above, cells, below, has_gap):
            start = number
    return start


def _ends_details(above: list[list[str]], cells: list[str], below: list[list[str]], has_gap: bool) -> bool:
    kinds = typed_columns(below)
    # The first row may well be a header such as "Account, Balance", so its words prove nothing.
    keys = [row[0] for row in above[_is_names(above[0]) and len(above) > 1 :]]
    is_pairs = max(map(filled, above)) <= 2
    is_keyed = is_pairs and any(_DETAIL.search(key) for key in keys)
    is_table = len(above) > 2 and _is_names(above[0]) and bool(typed_columns(above[1:])) and not is_keyed
    is_wider = min(_extent(cells), _extent(below[0])) > max(map(_extent, above))
    if not _is_names(cells):  # details above a table without a header
        return is_keyed and _fits(cells, kinds) and (is_wider or not any(_fits(row, kinds) for row in above))
    if is_table and (has_gap or not is_wider):
        return False
    if is_wider:
        return bool(kinds) or has_gap or is_keyed
    if not kinds or not all(_at(cells, number) for number in kinds):
        return has_gap and is_keyed and not kinds
    is_named = len(kinds) > 1 or any(_COLUMN_WORD.search(cells[number]) for number in kinds)
    if any(_fits(row, kinds) for row in above):
        return (is_keyed and (has_gap or is_named)) or (has_gap and is_named)
    has_values = any(
        kind_of(c) in ("number", "date") and not _YEAR.fullmatch(c) for row in above for c in row
    )
    return has_gap or (is_named and is_pairs and (has_values or (is_keyed and len(above) > 1)))


def _end_of_block(rows: list[Row], start: int, after_gap: set[int]) -> int:
    """Where the rows end that can be trusted to show the table's types: at a gap before a row of names."""
    later = range(start + 2, len(rows))
    return next((n for n in later if rows[n][0] in after_gap and _is_names(rows[n][1])), len(rows))


def _is_data(cells: list[str], body: list[list[str]], kinds: dict[int, Kind]) -> bool:
    """Whether the first row is one of the table's rows, so that there is no header."""
    values = [cell for cell in cells if cell]
    if len(values) > 1 and all(re.fullmatch(r"-?\d+[.,]\d+|\d{1,3}", cell) for cell in values):
        return True
    if not kinds:  # among words, only a value that comes again shows it
        others = [row for row in body if row != cells]
        repeats = [sum(_at(row, n) == cell for row in others) for n, cell in enumerate(cells) if cell]
        return any(re.fullmatch(r"\S+@\S+\.\w+|https?://\S+", cell) for cell in values) or max(repeats) > 1
    if not _fits(cells, kinds):
        return False
    numbers = {n: _at(cells, n) for n in kinds if kind_of(_at(cells, n))}
    are_years = all(
        _YEAR.fullmatch(cell) and not all(_YEAR.fullmatch(_at(row, n)) for row in body[:5])
        for n, cell in numbers.items()
    )
    is_count = len(numbers) > 2 and list(numbers.values()) == [str(n + 1) for n in range(len(numbers))]
    return not (are_years or is_count)


def _header_rows(rows: list[Row], start: int, kinds: dict[int, Kind], after_gap: set[int]) -> list[Row]:
    """The row at `start`, with the rows of group names above it and of further names or units below it."""
    first = last = start
    while last - first + 1 < _MOST_HEADER_ROWS and last + 2 < len(rows):
        if not _continues_header([cells for _, cells in rows[first : last + 1]], rows[last + 1][1], kinds):
            break
        last += 1
    while first > 0 and last - first + 1 < _MOST_HEADER_ROWS and rows[first][0] not in after_gap:
        upper = rows[first - 1][1]
        is_group_names = filled(upper) > 1 or not upper[0]
        is_needed = not _is_complete(_joined(rows[first : last + 1])) or (first < last and not upper[0])
        if not is_group_names or not is_needed or upper[0].endswith(":"):
            break
        first -= 1
    return rows[first : last + 1]


def _continues_header(header: list[list[str]], cells: list[str], kinds: dict[int, Kind]) -> bool:
    if all(map(_UNIT.fullmatch, filter(None, cells))):
        return True
    if cells in header or re.search(SUMMARY_LABEL, cells[0]):
        return False
    names = _joined([(0, row) for row in header])
    is_open = not _is_complete([_at(names, n) for n in kinds])
    typed = [cell for n in kinds if kind_of(cell := _at(cells, n))]
    words = [cell for cell in typed if kind_of(cell) == "text"]
    if not typed or len(words) < len(typed):
        return is_open and len(typed) > 1 and all(c in words or _YEAR.fullmatch(c) for c in typed)
    # One word where a number belongs may be an odd value, and so may "absent" all along the row.
    is_named = any(_COLUMN_WORD.search(word) or _UNIT.fullmatch(word) for word in words)
    return is_open or len(set(words)) > 1 or is_named or (not cells[0] and bool(header[-1][0]))


def _is_complete(names: list[str]) -> bool:
    """Whether the names tell all columns apart. The first columns and the last may be margins."""
    inner = names[next((n for n, name in enumerate(names) if name), 0) : _extent(names)]
    return bool(inner) and all(inner) and len(set(inner)) == len(inner)


def _joined(header: list[Row]) -> list[str]:
    """One name for each column. A group's name stands above its first column, and counts for them all."""
    width = max(len(cells) for _, cells in header)
    parts: list[list[str]] = [[] for _ in range(width)]
    starts: set[int] = set()
    for depth, (_, cells) in enumerate(header, 1):
        group = ""
        for number in range(width):
            cell = _at(cells, number)
            spreads = any(_at(lower, number) for _, lower in header[depth:]) and number not in starts
            group = cell or (group if spreads else "")
            if group and group not in parts[number]:
                parts[number].append(group)
        starts |= {n for n, cell in enumerate(cells) if cell and (n == 0 or cells[n - 1] != cell)}
    return [" ".join(words) for words in parts]


def _names(header: list[Row], layout: Layout) -> list[str]:
    if not header:
        return [""] * len(layout.used)
    names = [_at(header[0][1], number) for number in layout.used]
    if len(header) == 1:
        return names
    if all(names) and _is_complete(names):
        layout.left_out("the rest of the header", header[1:])
        return names
    joined = _joined(header)
    place = f"{layout.unit}s {header[0][0]} to {header[-1][0]}"
    layout.remarks.append(Remark(f"{place} were taken as the header, and their names joined"))
    return [joined[number] for number in layout.used]


def data_rows(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """The table's rows, each with one cell for each column."""
    used = layout.used
    is_whole = used == list(range(len(used)))
    for line, cells in _without_notes((row for row in rows if row[0] >= layout.first_line), layout):
        if is_whole and len(cells) == len(used):
            yield line, cells
            continue
        kept = [_at(cells, number) for number in used]
        if filled(kept) < filled(cells):
            if layout.unit == "line":
                raise ToolError(
                    f"can't read {layout.name}: line {line} has more values than the header has names; "
                    "a value that holds the delimiter needs quotation marks"
                )
            beside = [cell for number, cell in enumerate(cells) if number not in used]
            layout.left_out("what is beside the table", [(line, beside)])
        if any(kept):
            yield line, kept


def _without_notes(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Leave out empty rows, repeated headers, comments, and whatever is under the table."""
    width = len(layout.columns)
    held: list[Row] = []
    comments: list[Row] = []
    repeats: list[str] = []
    after_gap = has_data = False
    end: Row = (0, [])
    for (line, cells), (_, following) in pairwise(chain(rows, [end])):
        if not any(cells):
            after_gap = has_data and not layout.is_spaced
        elif width == 1:
            yield line, cells
        elif cells in layout.headers:
            repeats.append(str(line))
        elif cells[0][:1] in "-=:+|`" and _is_rule(cells):
            continue
        elif len(cells) < width and cells[0].startswith("#"):
            comments.append((line, cells))
        elif after_gap and _starts_another_table(cells, following, layout):
            layout.left_out("a second table, and all below it, which begins", [*held, (line, cells)])
            held = []
            break
        elif len(held) < _LONGEST_TRAILER and _is_note(cells, layout, after_gap or bool(held)):
            held.append((line, cells))
        else:
            yield from held
            yield line, cells
            held, after_gap, has_data = [], False, True
    if repeats:
        text = f"left out the header where it comes again, in {layout.unit} {some_of(repeats, 5)}"
        layout.remarks.append(Remark(text, warn=False))
    if comments:
        layout.left_out("the comments", comments)
    if held:
        layout.left_out("the notes under the table", held)


def _starts_another_table(cells: list[str], following: list[str], layout: Layout) -> bool:
    if filled(cells) < 2 or not any(following) or re.search(SUMMARY_LABEL, cells[0]):
        return False
    if cells[0] and layout.headers and cells[0] == layout.headers[0][0]:
        return True
    if not _is_names(cells):
        return False
    words = {cell for number in layout.kinds if (cell := _at(cells, number))}
    is_named = len(words) > 1 or any(map(_COLUMN_WORD.search, words))
    has_other_kinds = bool(layout.kinds) and typed_columns([following]).keys() - layout.kinds.keys()
    return is_named or bool(has_other_kinds) or _extent(cells) > layout.used[-1] + 1


def _is_note(cells: list[str], layout: Layout, after_gap: bool) -> bool:
    """Whether a row, if none of data follows it, is a note. A long name with no other cell filled is data."""
    count = filled(cells)
    if count > 2:
        return after_gap and len(cells) < len(layout.columns) and kind_of(cells[0]) == "text"
    position, first = next((number, cell) for number, cell in enumerate(cells) if cell)
    if kind_of(first) != "text":
        return False
    is_marked, is_misplaced = bool(_NOTE.match(first)), position in layout.kinds
    if count == 1:
        return after_gap or is_marked or is_misplaced
    is_detail = first.endswith(":") or (is_misplaced and bool(_DETAIL.search(first)))
    is_narrow = len(cells) < len(layout.columns) or (is_marked and first[0].isalpha())
    return (after_gap and (is_narrow or is_detail)) or (is_misplaced and (is_marked or is_detail))
