"""Reads the sheets of Excel and OpenDocument workbooks as rows of text, to be treated like a CSV file's."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib.util import find_spec
from typing import Any, BinaryIO
from xml.parsers.expat import ExpatError
from zipfile import ZipFile

from goalgraph.errors import missing_extra
from goalgraph.tools.builtin.archives import check_unpacked_size, megabytes
from goalgraph.tools.builtin.tables.cells import PADDING
from goalgraph.tools.builtin.tables.sheet_xml import Cell, SheetFacts, column_number, ods_facts, xlsx_facts
from goalgraph.tools.builtin.tables.table import Remark, Row
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import count

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
RANGE = re.compile(r"(.+)!([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})?", re.IGNORECASE)
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Reading takes several times a workbook's unpacked size, and about this much for each cell of its grid.
_MEMORY_PER_BYTE = 4
_MEMORY_PER_CELL = 100
_LOOKS_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_RAISE_IT = "builtins.query_table.memory sets it"


def is_workbook(file: BinaryIO) -> bool:
    """Whether the content is a workbook's. Some programs export text under the name .xls."""
    head = file.read(4)
    file.seek(0)
    return head in (_ZIP, _OLE)


class Workbook:
    """An open workbook. `memory` is the number of bytes that reading a sheet may take."""

    def __init__(self, file: BinaryIO, name: str, memory: int, cancelled: Callable[[], bool] = bool) -> None:
        if find_spec("python_calamine") is None:
            raise ToolError(missing_extra("reading a workbook", "tables").message)
        import python_calamine as calamine

        self._name, self._memory, self._cancelled = name, memory, cancelled
        self._data = file.read(memory // _MEMORY_PER_BYTE + 1)
        if len(self._data) > memory // _MEMORY_PER_BYTE:
            raise ToolError(f"{name} is larger than the limit of {megabytes(len(self._data))}; {_RAISE_IT}")
        self._archive, self._ods = None, None
        with self._reading():
            if self._data.startswith(_ZIP):
                check_unpacked_size(io.BytesIO(self._data), name, memory // _MEMORY_PER_BYTE)
                self._archive = ZipFile(io.BytesIO(self._data))
                members = self._archive.namelist()
                if "xl/workbook.bin" in members:
                    raise ToolError(f"{name} is a binary workbook; save it as .xlsx")
                if "content.xml" in members:
                    self._ods = ods_facts(self._archive, self._check)
                    self._check_cells(sum(facts.height * facts.width for facts in self._ods.values()))
            elif "EncryptedPackage".encode("utf-16-le") in self._data:
                raise calamine.PasswordError
            self._book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(self._data))
        sheets = [each for each in self._book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        self.hidden = [each.name for each in sheets if each.visible != calamine.SheetVisibleEnum.Visible]
        self.sheets = sorted((each.name for each in sheets), key=self.hidden.__contains__)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import python_calamine as calamine

        try:
            yield
        except calamine.PasswordError:
            raise ToolError(f"{self._name} is protected by a password") from None
        except ToolError:
            raise
        except (
            calamine.CalamineError,
            ExpatError,
            LookupError,
            StopIteration,
            ValueError,
            OverflowError,
        ) as error:
            raise ToolError(
                f"{self._name} can't be read as a workbook: {error or 'a part is missing'}"
            ) from None
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # how Rust code fails
                raise
            raise ToolError(f"{self._name} can't be read as a workbook: {error}") from None

    def _check(self, facts: SheetFacts) -> None:
        if self._cancelled():
            raise ToolError("the query was cancelled")
        self._check_cells(facts.height * facts.width)
        if facts.characters > (limit := self._memory // _MEMORY_PER_BYTE):
            raise ToolError(
                f"{self._name} unpacks to more text than the limit of {megabytes(limit)}; {_RAISE_IT}"
            )

    def _check_cells(self, cells: int) -> None:
        if cells > (limit := self._memory // _MEMORY_PER_CELL):
            raise ToolError(
                f"{self._name} spans at least {cells:,} cells, empty ones included, and the limit is "
                f"{limit:,}; {_RAISE_IT}"
            )

    def values(self, part: str, remarks: list[Remark]) -> Iterator[tuple[int, list[Any]]]:
        """The numbered rows of a sheet, or of a range of it such as `Sales!B3:F20`."""
        area = None if part in self.sheets else RANGE.fullmatch(part)
        name = area[1] if area else part
        with self._reading():
            facts = self._facts(name)
            sheet = self._book.get_sheet_by_name(name)
            grid: list[list[Any]] = sheet.to_python(skip_empty_area=False) if sheet.start else []
            merged = facts.merged or sheet.merged_cell_ranges or []
        width = max([facts.width, *map(len, grid[:1])])
        grid += ([] for _ in range(facts.height - len(grid)))
        for cells in grid:
            cells += [""] * (width - len(cells))
        for (row, column), text in facts.errors.items():
            grid[row][column] = text
        if facts.uncomputed:
            text = f"{count(len(facts.uncomputed), 'formula')}, the first in {_address(facts.uncomputed[0])}"
            remarks.append(
                Remark(
                    f"{text}, had no saved result and were read as null; save it from a spreadsheet program"
                )
            )
        if facts.hidden_rows:
            remarks.append(
                Remark(f"{count(facts.hidden_rows, 'row')} that the sheet hides or filters out were read too")
            )
        if name in self.hidden:
            remarks.append(Remark("this sheet is hidden in the workbook", warn=False))
        _fill_merged(grid, merged, remarks)
        if area:
            top, bottom = max(int(area[3]), 1), int(area[5] or len(grid))
            left, right = column_number(area[2]), column_number(area[4]) + 1
            return enumerate((cells[left:right] for cells in grid[top - 1 : bottom]), top)
        return enumerate(grid, 1)

    def rows(self, part: str, remarks: list[Remark]) -> Iterator[Row]:
        return ((number, [cell_text(cell) for cell in cells]) for number, cells in self.values(part, remarks))

    def _facts(self, sheet: str) -> SheetFacts:
        if self._ods is not None:
            return self._ods[sheet]
        if self._archive is not None:
            return xlsx_facts(self._archive, sheet, self._check)
        return self._xls_facts(sheet)

    def _xls_facts(self, name: str) -> SheetFacts:
        import xlrd

        try:
            book = xlrd.open_workbook(
                file_contents=self._data, on_demand=True, ragged_rows=True, logfile=io.StringIO()
            )
            sheet = book.sheet_by_name(name)
        except Exception as error:
            raise ValueError(error) from None
        errors = {
            (row, column): xlrd.error_text_from_code.get(sheet.cell_value(row, column), "#ERROR!")
            for row in range(sheet.nrows)
            for column, kind in enumerate(sheet.row_types(row))
            if kind == xlrd.XL_CELL_ERROR
        }
        return SheetFacts(sheet.nrows, sheet.ncols, errors=errors)


def _address(cell: Cell) -> str:
    letters, column = "", cell[1] + 1
    while column:
        column, rest = divmod(column - 1, 26)
        letters = chr(65 + rest) + letters
    return f"{letters}{cell[0] + 1}"


def _fill_merged(grid: list[list[Any]], merged: list[tuple[Cell, Cell]], remarks: list[Remark]) -> None:
    """Repeat a label or a date in each row that its cell covers. A number is not, or a sum would grow."""
    filled: list[Cell] = []
    unfilled: list[Cell] = []
    for (top, left), (bottom, _) in merged:
        if top < min(bottom, len(grid)) and left < len(grid[top]) and (value := grid[top][left]) != "":
            covered = [cells for cells in grid[top + 1 : bottom + 1] if any(cell != "" for cell in cells)]
            if covered and isinstance(value, int | float):
                unfilled.append((top, left))
            elif covered:
                filled.append((top, left))
                for cells in covered:
                    cells[left] = value
    if filled:
        text = f"the value of a merged cell, such as {_address(filled[0])}, was repeated in each of its rows"
        remarks.append(Remark(text, warn=False))
    if unfilled:
        text = (
            f"the number in a merged cell, such as {_address(unfilled[0])}, is only in the first of its rows"
        )
        remarks.append(Remark(text))


def cell_text(value: Any) -> str:
    """A cell's value as text that can be read in only one way."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).replace("\r\n", "\n").strip(PADDING)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        # A spreadsheet shows 15 digits. The rest is the noise of binary fractions, as in 0.1 + 0.2.
        text = str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
        return text + "0" if _LOOKS_GROUPED.fullmatch(text) else text
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return value.isoformat(" ") if isinstance(value, datetime) else str(value)
