"""The files that a query names, opened through the workspace and offered to DuckDB as views.

DuckDB itself can read one scratch folder and nothing else, so a query reaches only what is put there.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin import csv_layout
from goalgraph.tools.builtin.csv_types import TypedTable
from goalgraph.tools.builtin.sql_quoting import quoted
from goalgraph.tools.builtin.workspace import Workspace, explained, matches
from goalgraph.tools.definition import ToolError

_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".parquet", *_JSON)
_MAX_FILES = 1000


class Sources:
    def __init__(self, connection: Any, workspace: Workspace, scratch: Path, settings: TableSettings) -> None:
        self._connection, self._workspace, self._scratch = connection, workspace, scratch
        self._settings = settings
        self._selects: dict[str, str] = {}
        self.copies: dict[str, str] = {}  # the workspace's path for each one in the scratch folder
        self.remarks: list[str] = []
        self.doubts: dict[str, str] = {}  # by column
        self.odd_values: dict[str, str] = {}

    @cached_property
    def _files(self) -> list[str]:
        return list(self._workspace.entries(self._workspace.root))

    @property
    def tables(self) -> list[str]:
        return [file for file in self._files if file.lower().endswith(SUFFIXES)]

    def by_stem(self, name: str) -> str | None:
        """The file that `FROM sales` means."""
        found = [file for file in self.tables if PurePosixPath(file).stem.lower() == name.lower()]
        if len(found) > 1:
            raise ToolError(f"{name} could be {' or '.join(map(repr, found[:5]))}; write the path in quotes")
        return found[0] if found else None

    def expand(self, pattern: str) -> list[str]:
        if not re.search(r"[*?\[]", pattern) or self._workspace.locate(pattern).exists():
            return [pattern]
        inside = self._workspace.relative(self._workspace.locate(pattern))
        found = [file for file in self._files if matches(f"top/{file}", f"top/{inside}")]
        if not 0 < len(found) <= _MAX_FILES:
            raise ToolError(f"{pattern!r} matches {len(found):,} files; it may match 1 to {_MAX_FILES:,}")
        return found

    def select(self, pattern: str, with_filename: bool) -> str:
        """SQL for the rows of all the files that match, with their columns lined up by name."""
        return " UNION ALL BY NAME ".join(self._each(pattern, with_filename))

    def _each(self, pattern: str, with_filename: bool) -> Iterator[str]:
        for path in self.expand(pattern):
            if path not in self._selects:
                self._selects[path] = self._load(path)
            select = self._selects[path]
            if with_filename and "filename" not in map(str.lower, self._connection.sql(select).columns):
                select = f"SELECT *, {quoted(path)} AS filename FROM ({select})"
            yield f"({select})"

    def _new_path(self, path: str, suffix: str) -> Path:
        target = self._scratch / f"{len(self.copies)}-copy{suffix}"
        self.copies[str(target)] = path
        return target

    def copy(self, path: str) -> str:
        """A copy that DuckDB may read, with text in UTF-8."""
        suffix = PurePosixPath(path).suffix.lower()
        target = self._new_path(path, suffix if suffix in (*SUFFIXES, ".gz", ".zst") else "")
        with self._workspace.open(path) as file, explained(path):
            if suffix in (".parquet", ".gz", ".zst"):
                with target.open("wb") as out:
                    shutil.copyfileobj(file, out)
            else:
                with target.open("w", encoding="utf-8", errors="replace") as text:
                    shutil.copyfileobj(csv_layout.open_text(file, path), text)
        return str(target)

    def _load(self, path: str) -> str:
        name = path.lower()
        if name.endswith(".parquet"):
            return f"SELECT * FROM read_parquet({quoted(self.copy(path))})"
        if name.removesuffix(".gz").removesuffix(".zst").endswith(_JSON):
            return f"SELECT * FROM read_json({quoted(self.copy(path))}, sample_size = -1)"
        if name.endswith((".gz", ".zst")):
            return f"SELECT * FROM read_csv({quoted(self.copy(path))}, sample_size = -1)"
        return self._load_csv(path)

    def _load_csv(self, path: str) -> str:
        rows = self._new_path(path, ".csv")
        with self._workspace.open(path) as file, explained(path):
            layout = csv_layout.tidy(csv_layout.open_text(file, path), path, rows)
        texts = f"goalgraph_texts_{len(self.copies)}"
        columns = {"line": "BIGINT", **{f"c{n}": "VARCHAR" for n in range(len(layout.columns))}}
        self._connection.execute(
            f"CREATE TABLE {texts} AS SELECT * FROM read_csv({quoted(str(rows))}, columns = {columns}, "
            "auto_detect = false, header = false, delim = ',', quote = '\"', escape = '\"', new_line = '\\n')"
        )
        table = TypedTable(self._connection, texts, layout, self._settings)
        self.remarks += [f"{path}: {remark}" for remark in layout.remarks[:5]]
        self.doubts |= {name: f"column {name!r} of {path!r}: {why}" for name, why in table.doubts.items()}
        self.odd_values |= {
            name: f"column {name!r} of {path!r} is text, because {why}"
            for name, why in table.odd_values.items()
        }
        return table.select
