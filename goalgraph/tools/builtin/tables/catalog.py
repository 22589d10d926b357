"""The tables of a workspace, and what a name after FROM means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from goalgraph.tools.builtin.tables.databases import DATABASE_SUFFIXES
from goalgraph.tools.builtin.tables.loading import CONTAINER_SUFFIXES, FLAT_SUFFIXES, Loader
from goalgraph.tools.builtin.tables.sql_quoting import identifier, quoted, readable_identifier
from goalgraph.tools.builtin.tables.table import EmptyTable, Remark, Table
from goalgraph.tools.builtin.tables.workbooks import RANGE
from goalgraph.tools.builtin.workspace import Workspace, matches
from goalgraph.tools.define.tool import ToolError
from goalgraph.wording import some_of

SUFFIXES = (*FLAT_SUFFIXES, *CONTAINER_SUFFIXES)
_MOST_FILES = 1000
_MOST_OPENED = 20  # workbooks and databases that are opened only to list their tables
_MOST_NAMED = 40


def is_table_file(path: str) -> bool:
    """Whether `query_table` reads a file of this name. Excel marks its lock files with `~$`."""
    return path.lower().endswith(SUFFIXES) and not PurePosixPath(path).name.startswith("~$")


class Source(NamedTuple):
    path: str
    part: str | None  # the sheet, or the table of a database
    table: Table

    @property
    def label(self) -> str:
        return self.path if self.part is None else f"{self.path}, {self.part}"


class Catalog:
    def __init__(self, workspace: Workspace, loader: Loader) -> None:
        self._workspace, self.loader = workspace, loader
        self.remarks: list[Remark] = []

    @cached_property
    def _files(self) -> list[str]:
        return list(self._workspace.entries(self._workspace.root))

    @cached_property
    def table_files(self) -> list[str]:
        return [file for file in self._files if is_table_file(file)]

    def find(self, parts: Sequence[str]) -> list[Source]:
        """The tables that a dotted name stands for. There are none if the name is for DuckDB to resolve."""
        name, owner = ".".join(parts), ".".join(parts[:-1])
        if owner.lower().endswith(CONTAINER_SUFFIXES):
            return self.load([owner], parts[-1])
        if len(parts) == 1 and not re.search(r"[./*\\]", name):
            return self._by_bare_name(name)
        if len(parts) > 1 and not (name.lower().endswith(SUFFIXES) and self._workspace.locate(name).exists()):
            containers = self._by_stem(owner, CONTAINER_SUFFIXES)
            holders = [file for file in containers if len(containers) == 1 or self._part(file, parts[-1])]
            if containers:
                return self.load([_only(name, holders or containers[:1])], parts[-1])
            if not name.lower().endswith(SUFFIXES):
                return []
        # 'book.xlsx.Sales' and the like, which are what a path in quotes suggests.
        suffixes = "|".join(map(re.escape, CONTAINER_SUFFIXES))
        split = re.fullmatch(rf"(.+?(?:{suffixes}))(?:::|[.#!:/])(.+)", name, re.IGNORECASE)
        if split and not self._workspace.locate(name).exists():
            return self.load([split[1]], split[2])
        return self.load([name])

    def has_file(self, stem: str) -> bool:
        return bool(self._by_stem(stem, FLAT_SUFFIXES))

    def copy(self, path: str) -> str:
        """The path of a copy of the file, for one of DuckDB's own readers."""
        remarks: list[Remark] = []
        copy = self.loader.copy(path, remarks)
        self.remarks += (Remark(f"{path}: {text}", warn) for text, warn in remarks)
        return copy

    def _by_stem(self, stem: str, suffixes: tuple[str, ...]) -> list[str]:
        files = (file for file in self.table_files if file.lower().endswith(suffixes))
        return [file for file in files if PurePosixPath(file).stem.lower() == stem.lower()]

    def _by_bare_name(self, name: str) -> list[Source]:
        if files := self._by_stem(name, FLAT_SUFFIXES) or self._by_stem(name, CONTAINER_SUFFIXES):
            return self.load([_only(name, files)])
        found = [(file, part) for file, part in self.listing() if part and part.lower() == name.lower()]
        if len(found) > 1:
            raise ToolError(f"{name} could be {' or '.join(self.written(*each) for each in found[:5])}")
        return [source for file, part in found for source in self.load([file], part)]

    def expand(self, pattern: str) -> list[str]:
        if not re.search(r"[*?\[]", pattern) or self._workspace.locate(pattern).exists():
            return [pattern]
        inside = self._workspace.relative(self._workspace.locate(pattern))
        files = (file for file in self._files if not PurePosixPath(file).name.startswith("~$"))
        found = [file for file in files if matches(f"top/{file}", f"top/{inside}")]
        if not 0 < len(found) <= _MOST_FILES:
            raise ToolError(f"{pattern!r} matches {len(found):,} files; it may match 1 to {_MOST_FILES:,}")
        return found

    def load(self, patterns: Iterable[str], wanted: str | None = None) -> list[Source]:
        return [self._load(path, wanted) for pattern in patterns for path in self.expand(pattern)]

    def _load(self, path: str, wanted: str | None) -> Source:
        parts = self.loader.parts(path)
        if parts is None:
            return Source(path, None, self.loader.table(path))
        if wanted is not None and (part := self._part(path, wanted)):
            return Source(path, part, self.loader.table(path, part))
        is_database = path.lower().endswith(DATABASE_SUFFIXES)
        noun = "table" if is_database else "sheet"
        if wanted is None and (len(parts) == 1 or not is_database):
            return self._first_table(path, parts)
        fault = f"has no {noun} {wanted!r}" if wanted is not None else f"needs the name of a {noun}"
        raise ToolError(f"{path!r} {fault}. Its {noun}s: {self._names(path, parts) or 'none'}")

    def _first_table(self, path: str, parts: list[str]) -> Source:
        """The first sheet with data. One with a single column may be a cover, and comes last."""
        found: list[Source] = []
        empty = []
        for part in parts:
            try:
                found.append(Source(path, part, self.loader.table(path, part)))
            except EmptyTable:
                empty.append(part)
            if found and len(found[-1].table.columns) > 1:
                found.reverse()
                break
        if not found:
            raise ToolError(f"{path!r} holds no table")
        chosen = found[0]
        if others := self._names(path, [part for part in parts if part != chosen.part and part not in empty]):
            self.remarks.append(Remark(f"{path}: only the sheet {chosen.part!r} was read, and not {others}"))
        return chosen

    def _part(self, path: str, wanted: str) -> str | None:
        """The sheet or table of that name, whatever its case and the spaces around it."""
        parts = self.loader.parts(path) or []
        if wanted in parts or (wanted == "sqlite_master" and path.lower().endswith(DATABASE_SUFFIXES)):
            return wanted
        area = RANGE.fullmatch(wanted)
        name, cells = (area[1], wanted[len(area[1]) :]) if area else (wanted, "")
        return next(
            (part + cells for part in parts if part.strip().casefold() == name.strip().casefold()), None
        )

    def _names(self, path: str, parts: list[str]) -> str:
        return some_of([self.written(path, part) for part in parts], _MOST_NAMED)

    def written(self, path: str, part: str | None) -> str:
        """What to write after FROM for this table."""
        if part is None:
            return quoted(path)
        stem = PurePosixPath(path).stem
        is_plain = len(self._by_stem(stem, CONTAINER_SUFFIXES)) == 1 and f".{part.lower()}" not in SUFFIXES
        return f"{readable_identifier(stem) if is_plain else identifier(path)}.{readable_identifier(part)}"

    def listing(self) -> list[tuple[str, str | None]]:
        """Each table of the workspace, as its file and its part. A file that isn't opened is listed whole."""
        tables: list[tuple[str, str | None]] = []
        opened = 0
        for file in self.table_files:
            parts = None
            if file.lower().endswith(CONTAINER_SUFFIXES) and (opened := opened + 1) <= _MOST_OPENED:
                with suppress(ToolError):
                    parts = self.loader.parts(file)
            tables += [(file, part) for part in parts] if parts else [(file, None)]
        return tables

    def summary(self) -> str:
        names = some_of([self.written(*table) for table in self.listing()], _MOST_NAMED)
        return f"The workspace's tables: {names or 'none'}"


def _only(name: str, files: list[str]) -> str:
    if len(files) > 1:
        raise ToolError(
            f"{name} could be in {' or '.join(map(identifier, files[:5]))}; write the path in its place"
        )
    return files[0]
