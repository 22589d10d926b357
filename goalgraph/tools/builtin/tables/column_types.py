"""Gives columns of text their types, from numbers and dates as people write them.

A column gets a type only if every value fits it. Where two readings fit and differ (1,234 or 01/02/2024) and
nothing else in the file settles it, the column is not guessed at: a query that uses it fails and says why.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from goalgraph.tools.builtin.tables.cells import CLEAR_DAY, CURRENCY, DATE, DAY, MISSING, NUMBER, QUANTITY
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.sql_quoting import quoted
from goalgraph.tools.builtin.tables.table import Column, Remark
from goalgraph.wording import count

_SPACE = "[ \xa0\u202f\u2009]"
_TIME = r"[ T,]+(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?) ?([AaPp][Mm])?$"
_ISO_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"
_ZONE = r"\d:\d\d(:\d\d)?(\.\d+)? ?[-+]\d\d"
_CLEAR_FORMATS = ["%Y %m %d", "%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,17})(\.\d+)?"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_PLAIN_TIMESTAMP = rf"{_ISO_DAY}[T ]\d\d:\d\d:\d\d(\.\d+)?Z?"
_PHONE = r"\+\d[\d ]{6,}"
_STARTS_WITH_NUMBER = r"[^\w\s]{0,2}\d.{0,24}"
_RANKS_AS_TEXT = re.compile(r"\d{4}-.*|\d\d:\d\d(:\d\d)?|0\d+")
_DATE_NAME = re.compile(r"(?i)(\b|_)(date|day|datum|fecha)(\b|_)")
_DAY_NUMBER = re.compile(r"[2-5]\d{4}(\.\d+)?")
_SAMPLE_ROWS = 200
_SAMPLE_VALUES = 20
_LONGEST_VALUE = 60


def _digits(value: str) -> str:
    """SQL for the value without its currency or percent sign, and with its minus in front."""
    text = f"regexp_replace(translate({value}, '−–', '--'), '{_SPACE}*({CURRENCY}|%){_SPACE}*', '')"
    return rf"regexp_replace(regexp_replace({text}, '^\((.*)\)$', '-\1'), '^(\d.*)-$', '-\1')"


def _number(value: str, mark: str) -> str:
    """SQL for the value as plain digits, if it is a number with this decimal mark. 007 is a code."""
    group = "[" + ("," if mark == "." else ".") + "'’" + _SPACE[1:]
    whole = rf"0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    shape = rf"[-+]?(({whole})(\{mark}\d*)?|\{mark}\d+)([eE][-+]?\d{{1,3}})?"
    plain = f"replace(regexp_replace({value}, {quoted(group)}, '', 'g'), ',', '.')"
    return f"CASE WHEN regexp_full_match({value}, {quoted(shape)}) THEN {plain} END"


def _as_number(digits: str, places: int) -> str:
    """SQL that casts digits to a number. Amounts become decimals, so that their sums are exact."""
    return f"({digits})::" + ("DOUBLE" if places > 6 else f"DECIMAL(30, {places})" if places else "BIGINT")


def _timestamp(value: str, order: str) -> str:
    day = f"regexp_replace({value}, '{_TIME}', '')"
    words = f"regexp_replace({day}, '[-/., ]+', ' ', 'g')"
    start = "%d %m" if order == "dmy" else "%m %d"
    clock = (
        rf"trim(regexp_extract({value}, '{_TIME}', 1) || ' ' || upper(regexp_extract({value}, '{_TIME}', 2)))"
    )
    time = f"try_strptime({clock}, ['%H:%M:%S', '%H:%M', '%H:%M:%S.%f', '%I:%M:%S %p', '%I:%M %p'])::TIME"
    date = (
        f"CASE WHEN regexp_full_match({day}, '{DAY}') "
        f"THEN try_strptime({words}, ['{start} %y', '{start} %Y']) "
        f"WHEN regexp_full_match({day}, '{CLEAR_DAY}') THEN try_strptime({words}, {_CLEAR_FORMATS}) END"
    )
    return (
        f"CASE WHEN regexp_full_match({value}, '{_ISO_TIMESTAMP}') "
        f"THEN try_cast({value} AS TIMESTAMPTZ)::TIMESTAMP "
        f"ELSE ({date})::DATE + CASE WHEN {clock} = '' THEN TIME '00:00' ELSE {time} END END"
    )


def as_double(value: str, mark: str, sample: list[str]) -> str:
    """SQL for the value as a number with this decimal mark, or null. `sample` has some of the values."""
    quick = value if mark == "." else f"replace(replace({value}, '.', ''), ',', '.')"
    if sample and (found := _format_of(sample)) and found.mark == mark:
        quick = found.digits(value)
    slow = f"try_cast({_number(_digits(value), mark)} AS DOUBLE)"
    return f"CASE WHEN {value} IS NOT NULL THEN coalesce(try_cast({quick} AS DOUBLE), {slow}) END"


@dataclass
class _Format:
    """A way of writing values that one pattern checks and a cast reads, which is many times quicker."""

    pattern: str
    type: str  # empty for a number, whose type depends on its decimal places
    digits: Callable[[str], str] = str  # given SQL for the value, SQL for what is cast
    mark: str = "."

    def fits(self, value: str) -> str:
        """SQL for whether the value is written so. It is null for null."""
        matches = f"regexp_full_match({value}, {quoted(self.pattern)})"
        is_valid = f"({value} IS NULL OR try_cast({value} AS {self.type}) IS NOT NULL)"
        return f"({matches} AND {is_valid})" if self.type else matches


def _format_of(sample: list[str]) -> _Format | None:
    formats = [_Format(_ISO_DAY, "DATE"), _Format(_PLAIN_TIMESTAMP, "TIMESTAMP"), _Format(_PLAIN_NUMBER, "")]
    sign = found[0] if (found := re.search(CURRENCY, sample[0])) else ""
    for mark, group in (".,", ",."):
        if any(re.search(rf"\{mark}\d\d?\D*$", value) for value in sample):
            formats.append(_amount_format(sign, mark, group))
    return next(
        (each for each in formats if all(re.fullmatch(each.pattern, v, re.ASCII) for v in sample)), None
    )


def _amount_format(sign: str, mark: str, group: str) -> _Format:
    amount = rf"(0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}(\{group}\d{{3}}){{1,5}})(\{mark}\d\d?)?"
    symbol = re.escape(sign)

    def digits(value: str) -> str:
        bare = f"replace(replace({value}, {quoted(sign)}, ''), ' ', '')" if sign else value
        return f"replace(replace({bare}, '{group}', ''), ',', '.')"

    return _Format(f"-?({symbol})?{amount}( ?{symbol})?" if sign else f"-?{amount}", "", digits, mark)


@dataclass
class _Draft:
    """A column while its type is worked out."""

    column: Column
    raw: str  # SQL for its text
    missing: tuple[str, ...]
    sample: list[str] = field(default_factory=list)  # the first values, without those that are missing
    kind: str = "text"
    readings: dict[str, str] = field(
        default_factory=dict
    )  # SQL for each decimal mark or date order that fits
    disputed: str | None = None  # a value on which two readings differ
    is_settled: bool = False

    @property
    def is_value(self) -> str:
        return f"lower({self.raw}) NOT IN ({', '.join(map(quoted, self.missing))})"

    @property
    def value(self) -> str:
        return f"CASE WHEN {self.is_value} THEN {self.raw} END"

    def mostly(self, pattern: re.Pattern[str] | str) -> bool:
        fitting = sum(len(v) <= _LONGEST_VALUE and bool(re.fullmatch(pattern, v)) for v in self.sample)
        return fitting * 2 >= len(self.sample) > 0

    def remark(self, text: str, *, warn: bool = False) -> None:
        self.column.remarks.append(Remark(text, warn))


class ColumnTyper:
    """Works out the types of the text columns of one Parquet file.

    `rows` is the file with a WHERE clause. `place` says where in the user's file the row of an index is.
    """

    def __init__(
        self,
        scratch: Scratch,
        rows: str,
        place: Callable[[int], str],
        delimiter: str = "",
        missing: tuple[str, ...] = MISSING,
    ) -> None:
        self._scratch, self._rows, self._place = scratch, rows, place
        self._delimiter, self._missing = delimiter, missing

    def infer(self, columns: list[Column], *, inspect_text: bool = True) -> None:
        """Change the columns, whose SQL gives text, to give the type that all their values fit."""
        drafts = self._drafts(columns)
        self._settle_usual_formats(drafts)
        for draft in drafts:
            if not draft.is_settled:
                self._profile(draft)
        proven = {next(iter(draft.readings)) for draft in drafts if len(draft.readings) == 1}
        for draft in drafts:
            if not draft.is_settled and draft.readings:
                self._choose_reading(draft, proven)
            elif inspect_text and not draft.is_settled and not draft.column.odd:
                self._inspect_text(draft)

    def infer_mixed(self, columns: list[Column]) -> bool:
        """For columns that their file gives both numbers and text, such as "n/a". Says if all got a type."""
        before = [column.sql for column in columns]
        self.infer(columns)
        for column, sql in zip(columns, before, strict=True):
            if column.sql == sql and not (column.odd or column.as_number):
                column.doubt = column.doubt or "it mixes text with other values"
        return all(column.sql != sql for column, sql in zip(columns, before, strict=True))

    def inspect(self, columns: list[Column], *, dates: bool = False) -> None:
        """For columns that their file declares as text: find those that would rank wrongly as text.

        With `dates`, a column of ISO dates becomes one of dates.
        """
        drafts = self._drafts(columns, empty_is_null=False)
        if dates:
            self._settle_usual_formats([draft for draft in drafts if draft.mostly(_ISO_DAY + ".*")])
        for draft in drafts:
            if not draft.is_settled:
                self._inspect_text(draft)

    def _drafts(self, columns: list[Column], *, empty_is_null: bool = True) -> list[_Draft]:
        drafts = [_Draft(column, column.sql, self._missing) for column in columns]
        selected = ", ".join(draft.raw for draft in drafts)
        first = (
            self._scratch.rows(f"SELECT {selected} FROM {self._rows} LIMIT {_SAMPLE_ROWS}") if drafts else []
        )
        for number, draft in enumerate(drafts):
            values = [
                row[number] for row in first if row[number] and row[number].lower() not in draft.missing
            ]
            if len(values) < _SAMPLE_VALUES and len(first) == _SAMPLE_ROWS:
                sql = f"SELECT {draft.raw} FROM {self._rows} AND {draft.is_value} LIMIT {_SAMPLE_VALUES}"
                values = [value for (value,) in self._scratch.rows(sql)]
            draft.sample, draft.is_settled = values[:_SAMPLE_VALUES], not values
            if (
                not values
                and empty_is_null
                and not self._scratch.row(f"SELECT count({draft.raw}) FROM {self._rows}")[0]
            ):
                draft.column.sql = "NULL"
        return drafts

    def _settle_usual_formats(self, drafts: list[_Draft]) -> None:
        """Check in one pass the columns that are written as programs write them. Most are."""
        formats = [(draft, found) for draft in drafts if draft.sample and (found := _format_of(draft.sample))]
        checks = []
        for draft, found in formats:
            places = (
                f"CASE WHEN contains({draft.raw}, '.') THEN strlen({draft.raw}) - instr({draft.raw}, '.') END"
            )
            checks.append(f"bool_and({found.fits(draft.raw)})")
            checks.append(f"max({places})" if found.pattern == _PLAIN_NUMBER else "0" if found.type else "2")
        results = self._scratch.row(f"SELECT {', '.join(checks)} FROM {self._rows}") if checks else ()
        for (draft, found), all_fit, places in zip(formats, results[::2], results[1::2], strict=True):
            misfits = f"FROM {self._rows} AND NOT {found.fits(draft.raw)} AND {draft.is_value} LIMIT 1"
            if places == 3 or (not all_fit and self._scratch.rows(misfits)):  # 1.234 may mean 1234
                continue
            digits = found.digits(draft.raw if all_fit else draft.value)
            draft.column.sql = f"({digits})::{found.type}" if found.type else _as_number(digits, places or 0)
            draft.column.is_costly = found.digits is not str
            draft.readings, draft.is_settled = {found.mark: digits} if places else {}, True
            self._remark_on_conversion(draft, has_missing=not all_fit)

    def _profile(self, draft: _Draft) -> None:
        """Find the readings that fit every value."""
        kind = max(_KINDS, key=lambda kind: draft.mostly(_KINDS[kind][0]))
        looks, ways, read = _KINDS[kind]
        if not draft.mostly(looks) or (kind == "number" and self._are_codes(draft)):
            return
        a, b = (read("v", way) for way in (ways[0], ways[-1]))
        *misfits, draft.disputed, units = self._scratch.row(
            "SELECT min((line, v)) FILTER (a IS NULL), min((line, v)) FILTER (b IS NULL), "
            f"arg_min(v, line) FILTER (a <> b), count(DISTINCT nullif(regexp_extract(v, '{CURRENCY}'), '')) "
            f"FROM (SELECT v, line, {a} AS a, {b} AS b FROM {self._distinct(draft)})"
        )
        readings = {way: read(draft.value, way) for way, bad in zip(ways, misfits, strict=False) if not bad}
        if not readings:
            index, value = max(misfits)
            draft.column.odd = f"{self._place(index)} has {value[:40]!r}"
            draft.remark(f"is text, because {draft.column.odd}", warn=not value.isdigit())
        elif kind == "number" and units > 1:
            draft.column.odd = "it mixes currencies"
            draft.remark("is text, because it mixes currencies", warn=True)
        else:
            draft.kind, draft.readings = kind, readings

    def _distinct(self, draft: _Draft) -> str:
        """SQL for the distinct values `v`, each with the index of its first row as `line`."""
        values = f"SELECT {draft.raw} AS v, min(file_row_number) AS line FROM {self._rows} GROUP BY v"
        return f"(FROM ({values}) WHERE lower(v) NOT IN ({', '.join(map(quoted, draft.missing))}))"

    def _are_codes(self, draft: _Draft) -> bool:
        """Whether the column holds phone numbers, whose plus is no sign. Signed amounts have a minus too."""
        has_phone, has_amount = self._scratch.row(
            f"SELECT bool_or(regexp_full_match(v, '{_PHONE}')), bool_or(regexp_matches(v, '^[-−]|[.,]')) "
            f"FROM {self._distinct(draft)}"
        )
        if has_phone and not has_amount:
            draft.column.doubt = "its values look like phone numbers"
        return bool(draft.column.doubt)

    def _choose_reading(self, draft: _Draft, proven: set[str]) -> None:
        column, ways, settings = draft.column, list(draft.readings), self._scratch.settings
        if draft.disputed and len(ways) > 1:
            given: set[str | None] = {settings.decimal, settings.date_order}
            usual = self._usual_way(draft.kind, draft.disputed)
            settled = (chosen for hint in (given, proven, {usual}) if len(chosen := hint & set(ways)) == 1)
            setting = 'decimal to "." or ","' if draft.kind == "number" else 'date_order to "dmy" or "mdy"'
            if (choice := next(settled, None)) is None:
                advice = f"the goal has to set builtins.query_table.{setting}"
                column.ambiguous = f"{draft.disputed!r} can be read two ways; {advice}"
                draft.remark(f"is shown as text, because {column.ambiguous}")
                return
            ways = [way for way in ways if way in choice]
            if ways[0] not in given:
                # In a file with commas between its cells, 1.234 is all but certain.
                is_sure = ways[0] == "." and (self._delimiter == "," or "." in proven)
                text = f"has {draft.disputed!r}, which was read {_WAYS[ways[0]]}"
                draft.remark(f"{text}; to change that, set builtins.query_table.{setting}", warn=not is_sure)
        sql = draft.readings[ways[0]]
        if draft.kind == "number":
            sql = self._sized(draft, ways[0])
        elif draft.kind == "date":
            sql = self._dated(draft, ways[0])
        column.sql, column.is_costly = sql, True
        self._remark_on_conversion(draft, has_missing=True)

    def _usual_way(self, kind: str, value: str) -> str | None:
        if kind == "date":
            return "dmy" if "." in value[:3] else None
        # Spreadsheets write semicolons where the comma is the decimal mark, and commas where it is not.
        return "." if self._delimiter == "," or (self._delimiter != ";" and "," not in value) else None

    def _sized(self, draft: _Draft, mark: str) -> str:
        places, longest, scientific, percent = self._scratch.row(
            "SELECT max(length(split_part(d, '.', 2))), max(length(ltrim(split_part(d, '.', 1), '-'))), "
            "bool_or('e' IN lower(d)), bool_or('%' IN v) "
            f"FROM (SELECT {_number(_digits('v'), mark)} AS d, v FROM {self._distinct(draft)})"
        )
        digits = draft.readings[mark]
        number = f"({digits})::DOUBLE" if scientific or longest > 18 else _as_number(digits, places)
        if not percent:
            return number
        draft.remark("has percentages, which were read as fractions: 12.5% is 0.125")
        return f"{number} * CASE WHEN '%' IN {draft.raw} THEN 0.01 ELSE 1 END"

    def _dated(self, draft: _Draft, order: str) -> str:
        mark = next((mark for mark in "/.-" if mark in draft.sample[0]), "/")
        has_time, has_zone, is_simple = self._scratch.row(
            f"SELECT bool_or(':' IN v), bool_or(regexp_matches(v, '{_ZONE}')), "
            rf"bool_and(regexp_full_match(v, '\d\d?\{mark}\d\d?\{mark}\d{{4}}')) FROM {self._distinct(draft)}"
        )
        if has_zone:
            draft.remark("has times with a zone, which were converted to UTC", warn=True)
        if is_simple:
            written = mark.join(("%d", "%m", "%Y") if order == "dmy" else ("%m", "%d", "%Y"))
            return f"try_strptime({draft.raw}, '{written}')::DATE"
        return draft.readings[order] if has_time else f"({draft.readings[order]})::DATE"

    def _remark_on_conversion(self, draft: _Draft, *, has_missing: bool) -> None:
        if sign := re.search(CURRENCY, draft.sample[0]) if NUMBER.fullmatch(draft.sample[0]) else None:
            draft.remark(f"has amounts in {sign[0]}, which were read as numbers")
        if _DATE_NAME.search(draft.column.name) and all(map(_DAY_NUMBER.fullmatch, draft.sample)):
            advice = "if they are Excel's day numbers, add them to DATE '1899-12-30'"
            draft.remark(f"has numbers such as {draft.sample[0]}; {advice}", warn=True)
        if has_missing:
            cells, example = self._scratch.row(
                f"SELECT count(*), min({draft.raw}) FROM {self._rows} AND NOT {draft.is_value}"
            )
            if cells:
                draft.remark(f"has {count(cells, 'cell')} such as {example!r}, read as null", warn=True)

    def _inspect_text(self, draft: _Draft) -> None:
        """Prepare for a query that ranks or adds up text which holds numbers, such as `9 kg`."""
        column = draft.column
        if column.doubt or draft.mostly(_PHONE):
            column.doubt = "its values look like phone numbers"
        elif draft.mostly(QUANTITY) or draft.mostly(_PLAIN_NUMBER):
            self._inspect_quantities(draft)
        elif draft.mostly(_STARTS_WITH_NUMBER) and not all(map(_RANKS_AS_TEXT.fullmatch, draft.sample)):
            column.doubt = f"it has values such as {draft.sample[0]!r}"

    def _inspect_quantities(self, draft: _Draft) -> None:
        column, pattern = draft.column, quoted(f"^{QUANTITY.pattern}$")

        def amount(value: str) -> str:
            return f"regexp_replace({value}, {pattern}, '\\1')"

        units, misfit, shortest, longest = self._scratch.row(
            f"SELECT list(DISTINCT lower(regexp_extract(v, {pattern}, 2))), "
            f"min((line, v)) FILTER (NOT regexp_full_match({amount('v')}, '[-−+]?[\\d.,''’ ]+')), "
            f"min(length(v)), max(length(v)) FROM {self._distinct(draft)}"
        )
        # "1 day" and "2 days" have the same unit.
        units = sorted({unit.removesuffix("s") if len(unit) > 2 else unit for unit in units if unit})
        if misfit and units:
            column.odd = f"{self._place(misfit[0])} has {misfit[1][:40]!r}"
        elif len(units) > 1:
            column.odd = f"it mixes the units {', '.join(units[:5])}"
        elif misfit:
            column.doubt = f"{self._place(misfit[0])} has {misfit[1][:40]!r}"
        elif units or shortest < longest or not draft.sample[0].isdigit():
            numbers = Column(column.name, amount(draft.raw))
            self.infer([numbers], inspect_text=False)
            if numbers.odd or numbers.ambiguous or numbers.doubt:
                column.doubt = numbers.odd or numbers.ambiguous or numbers.doubt
            else:
                column.as_number, column.unit = numbers.sql, "".join(units)
                column.remarks += numbers.remarks
        if column.odd:
            draft.remark(f"is text, because {column.odd}", warn=True)


_WAYS = {
    ".": "with the point as its decimal mark",
    ",": "with the comma as its decimal mark",
    "dmy": "with the day first",
    "mdy": "with the month first",
}
# What a value of each kind roughly looks like, the ways to read it, and the SQL for a value and a way.
_KINDS: dict[str, tuple[re.Pattern[str], tuple[str, ...], Callable[[str, str], str]]] = {
    "date": (DATE, ("dmy", "mdy"), _timestamp),
    "number": (NUMBER, (".", ","), lambda value, mark: _number(_digits(value), mark)),
    "flag": (
        re.compile("true|false", re.IGNORECASE),
        ("flag",),
        lambda value, _: f"CASE lower({value}) WHEN 'true' THEN true WHEN 'false' THEN false END",
    ),
}
