"""Give a CSV file's columns their types, from numbers and dates as people write them.

A column gets a type only if every value fits it. Where two readings fit and differ (1,234 or 01/02/2024) and
nothing else in the file settles it, the column is not guessed at: a query that uses it fails and says why.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.csv_layout import Layout
from goalgraph.tools.builtin.tables.sql_quoting import quoted

_MISSING = (
    *("", "na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "nil"),
    *("\\n", "-", "--", "–", "—", "?", "."),
)
_CURRENCY = r"(?:US|R|C|A)?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł"
_SPACE = "[ \xa0\u202f\u2009]"
_TIME = r"[ T,]+(\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?) ?([AaPp][Mm])?$"
_ISO_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"
_DAY = r"\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d|\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}"
_CLEAR_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d\d?\.?[- /][A-Za-z]{3,9}\.?[- /,]+\d\d(\d\d)?"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
)
_CLEAR_FORMATS = ["%Y %m %d", "%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,17})(\.\d+)?"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_TOTAL = r"(?i)(grand )?(totals?|sum|summe|gesamt|totaal|totale|合计|合計):?"


def _digits(value: str) -> str:
    """SQL for the value without its currency or percent sign, and with its minus in front."""
    text = f"regexp_replace(translate({value}, '−–', '--'), '{_SPACE}*({_CURRENCY}|%){_SPACE}*', '')"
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
        f"CASE WHEN regexp_full_match({day}, '{_DAY}') "
        f"THEN try_strptime({words}, ['{start} %y', '{start} %Y']) "
        f"WHEN regexp_full_match({day}, '{_CLEAR_DAY}') THEN try_strptime({words}, {_CLEAR_FORMATS}) END"
    )
    return (
        f"CASE WHEN regexp_full_match({value}, '{_ISO_TIMESTAMP}') "
        f"THEN try_cast({value} AS TIMESTAMPTZ)::TIMESTAMP "
        f"ELSE ({date})::DATE + CASE WHEN {clock} = '' THEN TIME '00:00' ELSE {time} END END"
    )


@dataclass
class _Column:
    name: str
    raw: str  # its name in the table of texts
    kind: str = "text"
    readings: dict[str, str] = field(
        default_factory=dict
    )  # SQL for each decimal mark or date order that fits
    disputed: str | None = None  # a value on which two readings differ
    settled: str | None = None  # its SQL, if it needs no clean-up

    @property
    def value(self) -> str:
        return f"CASE WHEN lower({self.raw}) NOT IN ({', '.join(map(quoted, _MISSING))}) THEN {self.raw} END"


class TypedTable:
    """Infers the column types of a table that was loaded as text.

    `select` is the SQL that reads the table with those types. `ambiguous` has the columns that can be read in
    two ways, and so can't be used.
    """

    def __init__(self, connection: Any, texts: str, layout: Layout, settings: TableSettings) -> None:
        self._connection, self._texts, self._layout = connection, texts, layout
        self.ambiguous: dict[str, str] = {}
        self.odd_values: dict[str, str] = {}  # why a column of mostly numbers or dates is text
        columns = [_Column(name, f"c{n}") for n, name in enumerate(layout.columns)]
        total_line = self._total_line(columns)
        self._rows = f"{texts} WHERE line <> {total_line}"
        first_rows = connection.execute(f"SELECT * EXCLUDE (line) FROM {self._rows} LIMIT 20").fetchall()
        for n, column in enumerate(columns):
            if not self._is_plain(column, [row[n] for row in first_rows if row[n]]):
                self._profile(column)
        proven = {next(iter(c.readings)) for c in columns if len(c.readings) == 1}
        given: set[str | None] = {settings.decimal, settings.date_order}
        typed = [f"{self._typed(c, proven, given)} AS {quoted(c.name, chr(34))}" for c in columns]
        self.select = f"SELECT {', '.join(typed)} FROM {self._rows}"

    def _row(self, sql: str) -> Any:
        return self._connection.execute(sql).fetchone()

    def _total_line(self, columns: list[_Column]) -> int:
        """The line number of a final row of totals, or 0. Keeping that row would count everything twice."""
        last = self._row(f"SELECT * FROM {self._texts} ORDER BY line DESC LIMIT 1")
        if last is None or not re.fullmatch(_TOTAL, next(filter(None, last[1:]), "")):
            return 0
        line: int = last[0]
        for column, cell in zip(columns, last[1:], strict=True):
            for mark in ".," if cell else "":
                number = f"try_cast({_number(_digits(column.raw), mark)} AS DOUBLE)"
                total, rest = self._row(
                    f"SELECT sum({number}) FILTER (line = {line}), sum({number}) FILTER (line < {line}) "
                    f"FROM {self._texts}"
                )
                if total is not None and rest is not None and abs(total - rest) <= 0.01 + abs(total) * 1e-4:
                    self._layout.remarks.append(f"the row of totals in line {line} was left out")
                    return line
        return 0

    def _profile(self, column: _Column) -> None:
        values = f"(SELECT {column.value} AS v, line FROM {self._rows}) WHERE v IS NOT NULL"
        sample = [
            value for (value,) in self._connection.execute(f"SELECT v FROM {values} LIMIT 20").fetchall()
        ]
        if not sample:
            column.kind = (
                "empty" if self._row(f"SELECT count({column.raw}) FROM {self._rows}") == (0,) else "text"
            )
            return
        kind = max(_KINDS, key=lambda kind: sum(bool(_KINDS[kind][0].fullmatch(value)) for value in sample))
        looks, ways, read = _KINDS[kind]
        if sum(bool(looks.fullmatch(value)) for value in sample) * 2 < len(sample):
            return
        a, b = (read("v", way) for way in (ways[0], ways[-1]))
        distinct = (
            f"SELECT v, line, {a} AS a, {b} AS b FROM (SELECT v, min(line) AS line FROM {values} GROUP BY v)"
        )
        *misfits, column.disputed, units = self._row(
            "SELECT min((line, v)) FILTER (a IS NULL), min((line, v)) FILTER (b IS NULL), "
            f"arg_min(v, line) FILTER (a <> b), count(DISTINCT nullif(regexp_extract(v, '{_CURRENCY}'), '')) "
            f"FROM ({distinct})"
        )
        column.readings = {
            way: read(column.value, way) for way, bad in zip(ways, misfits, strict=False) if not bad
        }
        if not column.readings:
            line, value = max(misfits)
            self.odd_values[column.name] = f"line {line} has {value[:40]!r}"
        elif kind == "number" and units > 1:
            column.readings, self.odd_values[column.name] = {}, "it mixes currencies"
        else:
            column.kind = kind

    def _is_plain(self, column: _Column, sample: list[str]) -> bool:
        """Whether the column is formatted as programs write it. Most are, and skip the slow clean-up."""
        raw = column.raw
        if not sample:
            return False
        if not any(value.lower() in _MISSING or _LOOKS_TYPED.fullmatch(value) for value in sample):
            return True
        if all(re.fullmatch(_ISO_DAY, value) for value in sample):
            fits = f"regexp_full_match({raw}, '{_ISO_DAY}') AND try_cast({raw} AS DATE) IS NOT NULL"
            if self._row(f"SELECT bool_and({fits}) FILTER ({raw} IS NOT NULL) FROM {self._rows}")[0]:
                column.settled = f"{raw}::DATE"
        elif all(re.fullmatch(_PLAIN_NUMBER, value) for value in sample):
            fits, places = self._row(
                f"SELECT bool_and(regexp_full_match({raw}, '{_PLAIN_NUMBER}')), "
                f"max(length(split_part({raw}, '.', 2))) FROM {self._rows}"
            )
            if fits and places != 3:  # 1.234 may mean 1234
                column.settled, column.readings = _as_number(raw, places), {".": raw} if places else {}
        return column.settled is not None

    def _typed(self, column: _Column, proven: set[str], given: set[str | None]) -> str:
        if column.settled:
            return column.settled
        if column.kind in ("text", "empty"):
            return column.raw if column.kind == "text" else "NULL"
        ways = list(column.readings)
        if column.disputed:
            usual = self._usual_way(column.kind, column.disputed)
            settled = (chosen for hint in (given, proven, {usual}) if len(chosen := hint & set(ways)) == 1)
            if (choice := next(settled, None)) is None:
                setting = (
                    'decimal to "." or ","' if column.kind == "number" else 'date_order to "dmy" or "mdy"'
                )
                advice = f"the goal has to set builtins.query_table.{setting}"
                self.ambiguous[column.name] = f"{column.disputed!r} can be read two ways; {advice}"
                return column.raw
            ways = [way for way in ways if way in choice]
        sql = column.readings[ways[0]]
        if column.kind == "number":
            return self._sized(sql, column.raw)
        if (
            column.kind == "date"
            and not self._row(f"SELECT bool_or(':' IN {column.raw}) FROM {self._rows}")[0]
        ):
            return f"({sql})::DATE"
        return sql

    def _usual_way(self, kind: str, value: str) -> str | None:
        if kind == "date":
            return "dmy" if "." in value[:3] else None
        # Spreadsheets write semicolons where the comma is the decimal mark, and commas where it is not.
        delimiter = self._layout.delimiter
        return "." if delimiter == "," or (delimiter != ";" and "," not in value) else None

    def _sized(self, digits: str, raw: str) -> str:
        places, longest, scientific, percent = self._row(
            "SELECT max(length(split_part(d, '.', 2))), max(length(ltrim(split_part(d, '.', 1), '-'))), "
            f"bool_or('e' IN lower(d)), bool_or('%' IN v) "
            f"FROM (SELECT {digits} AS d, v FROM (SELECT DISTINCT {raw}, {raw} AS v FROM {self._rows}))"
        )
        number = f"({digits})::DOUBLE" if scientific or longest > 18 else _as_number(digits, places)
        return f"{number} * CASE WHEN '%' IN {raw} THEN 0.01 ELSE 1 END" if percent else number


# What a value of each kind roughly looks like, the ways to read it, and the SQL for a value and a way.
_KINDS = {
    "date": (
        re.compile(rf"({_DAY}|{_CLEAR_DAY})([ T,].*)?"),
        ("dmy", "mdy"),
        _timestamp,
    ),
    "number": (
        re.compile(
            rf"[-−–+(\s]*({_CURRENCY})?[-−\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*({_CURRENCY}|%)?[-)]?"
        ),
        (".", ","),
        lambda value, mark: _number(_digits(value), mark),
    ),
    "flag": (
        re.compile("true|false", re.IGNORECASE),
        ("flag",),
        lambda value, _: f"CASE lower({value}) WHEN 'true' THEN true WHEN 'false' THEN false END",
    ),
}
_LOOKS_TYPED = re.compile("|".join(looks.pattern for looks, _, _ in _KINDS.values()), re.IGNORECASE)
