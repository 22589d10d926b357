"""Reads from a workbook's XML what calamine does not report: error cells, hidden rows and a sheet's size.

The size must be known first. calamine builds a full grid, so one cell in a far corner would take all memory.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from xml.parsers import expat
from zipfile import ZipFile

Attributes = dict[str, str]
Cell = tuple[int, int]  # row and column, from 0
_MOST_ERRORS_REPEATED = 1000


@dataclass
class SheetFacts:
    height: int = 0
    width: int = 0
    characters: int = 0
    errors: dict[Cell, str] = field(default_factory=dict)
    uncomputed: list[Cell] = field(default_factory=list)  # formulas that were saved without their results
    hidden_rows: int = 0
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)


@lru_cache(maxsize=1024)
def _local(tag: str) -> str:
    return tag.rpartition(":")[2]


@lru_cache(maxsize=2**14)
def column_number(letters: str) -> int:
    """0 for A, 26 for AA."""
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters.upper()))) - 1


def _parse(
    archive: ZipFile,
    member: str,
    start: Callable[[str, Attributes], None],
    end: Callable[[str], None] | None = None,
    text: Callable[[str], None] | None = None,
) -> None:
    def refuse_entities(*_: object) -> None:
        raise expat.ExpatError("it defines XML entities")

    parser = expat.ParserCreate()
    parser.buffer_text, parser.EntityDeclHandler = True, refuse_entities
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
    names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    with archive.open(names[member.lower()]) as content:
        while chunk := content.read(2**20):
            parser.Parse(chunk)


def _elements(archive: ZipFile, member: str, wanted: str) -> list[Attributes]:
    found: list[Attributes] = []

    def start(tag: str, attributes: Attributes) -> None:
        if _local(tag) == wanted:
            found.append({_local(key): value for key, value in attributes.items()})

    _parse(archive, member, start)
    return found


def _relations(archive: ZipFile, part: str) -> list[Attributes]:
    """The parts that a part refers to, each with its path in the archive as `Target`."""
    folder, name = posixpath.split(part)
    relations = _elements(archive, posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship")
    for relation in relations:
        relation["Target"] = posixpath.normpath(posixpath.join(folder, relation["Target"])).lstrip("/")
    return relations


def xlsx_facts(archive: ZipFile, sheet: str, check: Callable[[SheetFacts], None]) -> SheetFacts:
    """`check` is called after each row, and may raise to stop the reading."""
    book = next(
        each["Target"] for each in _relations(archive, "") if each["Type"].endswith("/officeDocument")
    )
    relations = _relations(archive, book)
    wanted = next(each["id"] for each in _elements(archive, book, "sheet") if each["name"] == sheet)
    lengths: list[int] = []

    def start(tag: str, _: Attributes) -> None:
        if _local(tag) == "si":
            lengths.append(0)

    def text(piece: str) -> None:
        if lengths:
            lengths[-1] += len(piece)

    for each in relations:
        if each["Type"].endswith("/sharedStrings") and each["Target"] in archive.namelist():
            _parse(archive, each["Target"], start, text=text)
    reader = _XlsxSheet(lengths, check)
    member = next(each["Target"] for each in relations if each["Id"] == wanted)
    _parse(archive, member, reader.start, reader.end, reader.text)
    return reader.facts


class _XlsxSheet:
    def __init__(self, string_lengths: list[int], check: Callable[[SheetFacts], None]) -> None:
        self.facts, self._lengths, self._check = SheetFacts(), string_lengths, check
        self._row = self._column = -1
        self._type = self._tag = self._value = ""
        self._has_formula = self._is_hidden = False

    def start(self, tag: str, attributes: Attributes) -> None:
        self._tag = tag = _local(tag)
        if tag == "c":
            place = attributes.get("r", "")
            letters = place.rstrip("0123456789")
            self._column = column_number(letters) if letters else self._column + 1
            self._row = int(place[len(letters) :]) - 1 if letters else self._row
            self._type, self._value, self._has_formula = attributes.get("t", ""), "", False
        elif tag == "f":
            self._has_formula = True
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            self._is_hidden = attributes.get("hidden") in ("1", "true")

    def text(self, piece: str) -> None:
        if self._tag in ("v", "t"):
            self._value += piece

    def end(self, tag: str) -> None:
        facts, tag, self._tag = self.facts, _local(tag), ""
        if tag == "row":
            facts.hidden_rows += self._is_hidden and facts.height > self._row
            self._check(facts)
        elif tag == "c" and (self._value or self._has_formula or self._type == "inlineStr"):
            facts.height, facts.width = max(facts.height, self._row + 1), max(facts.width, self._column + 1)
            if self._type == "s" and self._value.isdecimal() and int(self._value) < len(self._lengths):
                facts.characters += self._lengths[int(self._value)]
            elif self._type == "e":
                facts.errors[self._row, self._column] = self._value or "#ERROR!"
            elif self._has_formula and not self._value and self._type != "str":
                facts.uncomputed.append((self._row, self._column))


def ods_facts(archive: ZipFile, check: Callable[[SheetFacts], None]) -> dict[str, SheetFacts]:
    """The facts of every sheet, since calamine reads them all when it opens the file."""
    reader = _OdsContent(check)
    _parse(archive, "content.xml", reader.start, reader.end, reader.text)
    return reader.sheets


class _OdsContent:
    def __init__(self, check: Callable[[SheetFacts], None]) -> None:
        self.sheets: dict[str, SheetFacts] = {}
        self._facts, self._check = SheetFacts(), check
        self._row = self._column = 0
        self._rows = 1  # how often the present row is repeated
        self._is_hidden = False
        self._cell: Attributes = {}
        self._shown = ""

    def start(self, tag: str, attributes: Attributes) -> None:
        if tag == "table:table":
            self._facts = self.sheets[attributes.get("table:name", "")] = SheetFacts()
            self._row = 0
        elif tag == "table:table-row":
            self._column, self._rows = 0, int(attributes.get("table:number-rows-repeated", 1))
            self._is_hidden = attributes.get("table:visibility", "visible") != "visible"
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._cell, self._shown = attributes, ""
        elif tag == "text:s":
            self._facts.characters += int(attributes.get("text:c", 1)) * self._rows

    def text(self, piece: str) -> None:
        self._shown += piece

    def end(self, tag: str) -> None:
        if tag == "table:table-row":
            self._facts.hidden_rows += self._rows if self._is_hidden and self._facts.height > self._row else 0
            self._row += self._rows
            self._check(self._facts)
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            columns = int(self._cell.get("table:number-columns-repeated", 1))
            self._add_cell(columns, self._shown.strip())
            self._column += columns

    def _add_cell(self, columns: int, shown: str) -> None:
        facts, cell, row, column = self._facts, self._cell, self._row, self._column
        has_value = shown or "office:value-type" in cell or any(key.endswith("value") for key in cell)
        if not has_value and "table:formula" not in cell:
            return
        facts.height, facts.width = max(facts.height, row + self._rows), max(facts.width, column + columns)
        facts.characters += max(len(shown), len(cell.get("office:string-value", ""))) * columns * self._rows
        spans = [int(cell.get(f"table:number-{way}-spanned", 1)) for way in ("rows", "columns")]
        if spans != [1, 1]:
            facts.merged.append(((row, column), (row + spans[0] - 1, column + spans[1] - 1)))
        is_formula = "table:formula" in cell
        if cell.get("calcext:value-type") == "error" or (is_formula and re.match(r"#[A-Z]|Err:\d", shown)):
            for down in range(min(self._rows, _MOST_ERRORS_REPEATED)):
                for across in range(min(columns, _MOST_ERRORS_REPEATED)):
                    facts.errors[row + down, column + across] = shown or "#ERROR!"
        elif not has_value:
            facts.uncomputed.append((row, column))
