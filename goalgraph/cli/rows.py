"""Reads the file of `--inputs`, one row at a time, and works out what its rows have in common."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

from goalgraph.errors import InputError
from goalgraph.plan.bounds import MAX_GOAL_BYTES
from goalgraph.plan.json_syntax import SyntaxFault, parse_json
from goalgraph.plan.loading import BATCH_SUFFIXES, parse_data, read_file
from goalgraph.plan.text import decode_text
from goalgraph.record.shapes import Shape, merged, shape_of, shape_text

Row = tuple[int, dict[str, Any] | InputError]  # with its line

_TEXT_TABLES = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_MOST_FIELDS = 500
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_DIGIT_CODE = re.compile(r"\+[0-9]+|0[0-9]+|[0-9]{16,}")
_CODE_COLUMN = re.compile(
    r"phone|mobile|postal|postcode|version|(?<![a-z])(tel|fax|zip|zipcode|code|sku|isbn|ean|iban)(?![a-z])"
)
_BOOLEANS = {"true": True, "false": False}


class Rows:
    """The rows of a file. Making this reads it through once, unless it is a pipe, and keeps no row.

    `defaults` is the context that the rows are laid over. `warn` hears of what was assumed or left out.
    """

    def __init__(self, name: str, defaults: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        self.name = "standard input" if name == "-" else name
        self.path = None if name == "-" else Path(name).expanduser().absolute()
        self.is_pipe = self.path is None or self.path.is_fifo() or self.path.is_char_device()
        self.total: int | None = None
        self.fields: dict[str, str] | None = None  # the type of each field of the context
        self.optional: list[str] = []  # the fields that many rows lack
        self._defaults, self.warn = defaults, warn
        self._suffix = self.path.suffix.lower() if self.path else ""
        self._converters: dict[str, Callable[[str], Any]] = {}
        if not self.is_pipe:
            self._scan()
        elif self._suffix in _TEXT_TABLES + _WORKBOOKS:
            raise InputError(f"{name} is a pipe, and only JSON lines can be read from one")

    def __iter__(self) -> Iterator[Row]:
        for line, row in self._read(lambda _: None):
            yield line, row if isinstance(row, InputError) else self._converted(line, row)

    def _converted(self, line: int, row: dict[str, Any]) -> dict[str, Any]:
        values = self._filled(row)
        for name in self._converters.keys() & values.keys():
            values[name] = self._converters[name](values[name])
            if isinstance(values[name], str):
                self.warn(f"{self.name}, line {line}: {name} is {values[name]!r:.60}, among numbers")
        return values

    def _filled(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row without its empty cells, which give no value."""
        if self._suffix not in _TEXT_TABLES + _WORKBOOKS:
            return row
        return {name: cell for name, cell in row.items() if not isinstance(cell, str) or cell.strip()}

    def _scan(self) -> None:
        columns: dict[str, _Column] = defaultdict(_Column)
        is_text, self.total, readable = self._suffix in _TEXT_TABLES, 0, 0
        for _, row in self._read(self.warn):
            self.total += 1
            if isinstance(row, InputError):
                continue
            readable += 1
            filled = self._filled(row)
            for name in row:
                column = columns[name]
                if name in filled:
                    column.add(filled[name], is_text)
            if len(columns) > _MOST_FIELDS:
                raise InputError(f"the rows of {self.name} have more than {_MOST_FIELDS} different fields")
        if not self.total:
            raise InputError(f"{self.name} holds no rows")
        self.fields = {name: shape_text(shape_of(value)) for name, value in self._defaults.items()}
        for name, column in columns.items():
            absent = readable - column.values
            if is_text:
                self._choose_type(name, column)
            if name in self._defaults and absent:
                column.shape = merged(column.shape, shape_of(self._defaults[name]))
            elif absent > max(1, readable / 10):  # fewer are more likely to be faulty rows
                self.optional.append(name)
            self.fields[name] = shape_text(column.shape) or "any"

    def _choose_type(self, name: str, column: _Column) -> None:
        """Read a column of text as numbers or booleans, unless it holds codes that only look like numbers."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        is_code = column.has_codes or _CODE_COLUMN.search(words)
        if not column.values or isinstance(self._defaults.get(name), str):
            return
        if column.booleans == column.values:
            self._converters[name], column.shape = _boolean, Shape(["boolean"])
        elif column.numbers * 2 > column.values and not is_code:
            self._converters[name] = _number
            column.shape = Shape(["number" if column.has_fractions else "integer"])

    def _read(self, remark: Callable[[str], None]) -> Iterator[Row]:
        path = self.path
        if path is None:
            yield from self._json_lines(sys.stdin.buffer)
        elif not (self.is_pipe or path.is_file()):
            read_file(path)  # it raises, with the cause
        elif self.is_pipe or self._suffix in BATCH_SUFFIXES:
            try:
                with path.open("rb") as file:
                    yield from self._json_lines(file)
            except OSError as error:
                raise InputError(f"{self.name} can't be read: {error.strerror}") from None
        elif self._suffix == ".json":
            yield from self._listed(parse_data(read_file(path), name=self.name))
        elif self._suffix in _TEXT_TABLES + _WORKBOOKS:
            yield from _table_rows(path, remark)
        else:
            raise InputError(f"{self.name}: inputs are a .csv, .tsv, .jsonl, .json, .xlsx, .xls or .ods file")

    def _listed(self, data: Any) -> Iterator[Row]:
        if not isinstance(data, list):
            raise InputError(f"{self.name} should hold a list of objects. JSON lines end in .jsonl")
        return ((number, _as_row(item)) for number, item in enumerate(data, 1))

    def _json_lines(self, file: IO[bytes]) -> Iterator[Row]:
        first = file.readline()
        lines: Iterable[str] = map(decode_text, chain([first], file))
        if b"\0" in first or first.startswith(
            (b"\xff\xfe", b"\xfe\xff")
        ):  # UTF-16 has no byte for a line's end
            lines = decode_text(first + file.read()).split("\n")
        for number, line in enumerate(lines, 1):
            text = line.strip().strip("\ufeff\x1a")
            if text == "[" and number == 1:
                raise InputError(f"{self.name} holds a JSON list, so its name should end in .json")
            if text and not text.startswith(("#", "//")):
                yield number, _parsed(text)


@dataclass
class _Column:
    """What the values of one field have been."""

    shape: Shape = field(default_factory=Shape)
    values: int = 0
    numbers: int = 0
    booleans: int = 0
    has_codes: bool = False
    has_fractions: bool = False

    def add(self, value: Any, is_text: bool) -> None:
        self.values += 1
        self.shape = merged(self.shape, shape_of(value))
        if is_text:
            kind = type(_number(value))
            self.numbers += kind is not str
            self.booleans += value.strip().lower() in _BOOLEANS
            self.has_fractions |= kind is float
            self.has_codes |= bool(_DIGIT_CODE.fullmatch(value.strip()))


def _number(text: str) -> Any:
    """The number that the text spells, if it can be held without loss. Else the text."""
    digits = text.strip()
    if not _NUMBER.fullmatch(digits):
        return text
    if "." not in digits:
        return int(digits)
    return float(digits) if len(digits.strip("-0.")) <= 16 or repr(float(digits)) == digits else text


def _boolean(text: str) -> Any:
    return _BOOLEANS.get(text.strip().lower(), text)


def _parsed(text: str) -> dict[str, Any] | InputError:
    if len(text) > MAX_GOAL_BYTES:
        return InputError(f"it is larger than the limit of {MAX_GOAL_BYTES >> 20} MiB")
    try:
        return _as_row(parse_json(text.removesuffix(",")))
    except SyntaxFault as fault:
        return InputError("it can't be read as JSON", [fault.cause])


def _as_row(data: Any) -> dict[str, Any] | InputError:
    return data if isinstance(data, dict) else InputError(f"a row is an object, not {data!r:.60}")


def _table_rows(path: Path, remark: Callable[[str], None]) -> Iterator[Row]:
    from goalgraph.tools.builtin.tables.records import read_records
    from goalgraph.tools.define.tool import ToolError

    try:
        yield from read_records(path, remark)
    except ToolError as error:
        raise InputError(str(error)) from None
