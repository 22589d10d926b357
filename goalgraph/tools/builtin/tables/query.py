"""The `query_table` tool: one read-only DuckDB query over the workspace's CSV, JSON and Parquet files.

The files that a query names are opened through the workspace, copied to a scratch folder, and offered to
DuckDB as views. DuckDB can read only that folder, so a query reaches nothing else.
"""

from __future__ import annotations

import json
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from importlib.util import find_spec
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from goalgraph.errors import missing_extra
from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.csv_layout import distinct_names, extract_table, open_text
from goalgraph.tools.builtin.tables.csv_types import TypedTable
from goalgraph.tools.builtin.tables.sql_quoting import join_sql, quoted
from goalgraph.tools.builtin.workspace import Workspace, as_tool_error, matches
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.wording import some_of

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_JSON = (".json", ".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", ".parquet", *_JSON)
_MAX_FILES = 1000


class TableFiles:
    """Loads the workspace files that one query reads."""

    def __init__(self, connection: Any, workspace: Workspace, scratch: Path, settings: TableSettings) -> None:
        self._connection, self._workspace, self._scratch = connection, workspace, scratch
        self._settings = settings
        self._selects: dict[str, str] = {}
        self.copies: dict[str, str] = {}  # the workspace's path for each one in the scratch folder
        self.remarks: list[str] = []
        self.ambiguous: dict[str, str] = {}  # by column
        self.odd_values: dict[str, str] = {}

    @cached_property
    def _files(self) -> list[str]:
        return list(self._workspace.entries(self._workspace.root))

    @property
    def tables(self) -> list[str]:
        return [file for file in self._files if file.lower().endswith(_SUFFIXES)]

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
        """Copy a file to the scratch folder, converting text to UTF-8, and return the copy's path."""
        suffix = PurePosixPath(path).suffix.lower()
        target = self._new_path(path, suffix if suffix in (*_SUFFIXES, ".gz", ".zst") else "")
        with self._workspace.open(path) as file, as_tool_error(path):
            if suffix in (".parquet", ".gz", ".zst"):
                with target.open("wb") as out:
                    shutil.copyfileobj(file, out)
            else:
                with target.open("w", encoding="utf-8", errors="replace") as text:
                    shutil.copyfileobj(open_text(file, path), text)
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
        with self._workspace.open(path) as file, as_tool_error(path):
            layout = extract_table(open_text(file, path), path, rows)
        texts = f"goalgraph_texts_{len(self.copies)}"
        columns = {"line": "BIGINT", **{f"c{n}": "VARCHAR" for n in range(len(layout.columns))}}
        self._connection.execute(
            f"CREATE TABLE {texts} AS SELECT * FROM read_csv({quoted(str(rows))}, columns = {columns}, "
            "auto_detect = false, header = false, delim = ',', quote = '\"', escape = '\"', new_line = '\\n')"
        )
        table = TypedTable(self._connection, texts, layout, self._settings)
        self.remarks += [f"{path}: {remark}" for remark in layout.remarks[:5]]
        self.ambiguous |= {
            name: f"column {name!r} of {path!r}: {why}" for name, why in table.ambiguous.items()
        }
        self.odd_values |= {
            name: f"column {name!r} of {path!r} is text, because {why}"
            for name, why in table.odd_values.items()
        }
        return table.select


_READERS = re.compile(r"read_(csv|json|ndjson)(_auto)?|read_parquet|parquet_scan")
_GENERATORS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
_RANKING = re.compile(r"min|max|median|quantile\w*|ORDER_MODIFIER|COMPARE_(LESS|GREATER|BETWEEN)\w*")
_STRING = rb"'(?:[^']|'')*'"
_PART = rb'(?:"(?:[^"]|"")*"|[\w\x80-\xff]+)'
_TABLE_NAME = re.compile(rb"%b|%b(?:\.%b)*" % (_STRING, _PART, _PART))
_READER_CALL = re.compile(rb"\w+\s*\(\s*(%b|\[\s*%b(?:\s*,\s*%b)*\s*\])\s*([,)])" % ((_STRING,) * 3))

Node = dict[str, Any]


def _connect(scratch: Path, settings: TableSettings) -> Any:
    import duckdb

    connection = duckdb.connect(
        config={
            "memory_limit": f"{settings.memory}B",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false;"
        f"SET allowed_directories = [{quoted(str(scratch))}];"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def _nodes(tree: Any, stop_at: tuple[str, ...] = ()) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if node is not tree and node.get("class") in stop_at:
                continue
            yield node
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


class _Query:
    """A query whose file names are replaced by views."""

    def __init__(self, connection: Any, files: TableFiles, sql: str) -> None:
        self.connection, self.files = connection, files
        self.text = sql.encode()  # DuckDB counts positions in bytes
        parsed = json.loads(connection.execute(f"SELECT json_serialize_sql({quoted(sql)})").fetchone()[0])
        if parsed["error"] and parsed["error_type"] == "parser":
            raise ToolError(f"the SQL can't be read: {parsed['error_message']}")
        if parsed["error"] or len(parsed["statements"]) != 1:
            hint = "; a PIVOT needs its IN list" if "pivot" in sql.lower() else ""
            raise ToolError(f"only one SELECT, DESCRIBE or SUMMARIZE is run, and nothing is written{hint}")
        self.nodes = list(_nodes(parsed["statements"]))
        self.columns = {name.lower() for node in self.nodes for name in node.get("column_names") or ()}
        self.numbers = count()

    def rewritten(self) -> str:
        changes = []
        for node in self.nodes:
            if node.get("type") == "BASE_TABLE":
                changes.append(self.table(node))
            elif node.get("type") == "TABLE_FUNCTION":
                changes.append(self.function(node))
        text = self.text
        for start, end, replacement in sorted(set(filter(None, changes)), reverse=True):
            text = text[:start] + replacement.encode() + text[end:]
        return text.decode()

    def view(self, patterns: list[str], *name: str) -> str:
        """Create a view of the files, under the given schema and name or else under a generated name."""
        parts = [quoted(part, '"') for part in name or [f"goalgraph_view_{next(self.numbers)}"]]
        if len(parts) > 1:
            self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {parts[0]}")
        selects = (self.files.select(pattern, "filename" in self.columns) for pattern in patterns)
        view = ".".join(parts)
        self.connection.execute(f"CREATE OR REPLACE VIEW {view} AS {' UNION ALL BY NAME '.join(selects)}")
        return view

    def table(self, node: Node) -> tuple[int, int, str] | None:
        name = ".".join(
            filter(None, (node.get(key) for key in ("catalog_name", "schema_name", "table_name")))
        )
        if not re.search(r"[./*\\]", name):
            if path := self.files.by_stem(name):
                self.view([path], name)
            return None
        if node.get("schema_name") and not name.lower().endswith(_SUFFIXES):
            return None
        if written := _TABLE_NAME.match(self.text, min(node["query_location"], len(self.text))):
            return *written.span(), self.view([name]) + self.alias(node, name)
        # The table of a DESCRIBE or a SUMMARIZE comes without its position, so the view takes its name.
        self.view([name], *filter(None, (node.get("schema_name"), node["table_name"])))
        return None

    def function(self, node: Node) -> tuple[int, int, str] | None:
        name = node["function"]["function_name"].lower()
        if name in _GENERATORS:
            return None
        call = _READER_CALL.match(self.text, min(node["query_location"], len(self.text)))
        if call is None or not _READERS.fullmatch(name):
            raise ToolError(
                f"{name}(…) can't be used like this; name the file instead, as in FROM 'sales.csv'"
            )
        patterns = [text[1:-1].decode().replace("''", "'") for text in re.findall(_STRING, call[1])]
        if call[2] == b")":
            return *call.span(), self.view(patterns) + self.alias(node, patterns[0])
        # With options of its own, the call is DuckDB's to interpret.
        copies = [self.files.copy(path) for pattern in patterns for path in self.files.expand(pattern)]
        return *call.span(1), f"[{', '.join(map(quoted, copies))}]"

    def alias(self, node: Node, path: str) -> str:
        """An AS clause with the name that DuckDB would give the file's table, unless the query has one."""
        if node.get("alias"):
            return ""
        return " AS " + quoted(PurePosixPath(path).stem or "file", '"')

    def check_columns(self) -> None:
        """Refuse a query that names an ambiguous column, or orders by a column that is text by accident.

        `SELECT *` is allowed, since it shows such a column as it is written.
        """
        for name, why in self.files.ambiguous.items():
            if name.lower() in self.columns:
                raise ToolError(why)
        ranked = {
            inner["column_names"][-1].lower()
            for node in self.nodes
            if _RANKING.fullmatch(node.get("function_name") or str(node.get("type")))
            for inner in _nodes(node, stop_at=("CAST", "FUNCTION", "SUBQUERY", "CASE"))
            if inner.get("column_names")
        }
        for name, why in self.files.odd_values.items():
            if name.lower() in ranked:
                raise ToolError(
                    f"{why}, and as text 9 is above 10; use TRY_CAST, or CAST(… AS TEXT) if that is meant"
                )


def _jsonable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return {key: _jsonable(item) for key, item in value.items()} if isinstance(value, dict) else value


def _tool_error(error: Exception, files: TableFiles) -> ToolError:
    message = str(error).partition("\n\nLINE ")[0].strip()[:1000]
    for copy, path in files.copies.items():
        message = message.replace(copy, path)
    if "Catalog Error: Table" in message:
        names = some_of([*map(quoted, files.tables)], 30) or "none"
        message = f"{message.splitlines()[0]} The workspace's tables: {names}"
    elif "VARCHAR" in message or "Conversion Error" in message:
        message = "\n".join([message.splitlines()[0], *list(files.odd_values.values())[:5]])
    return ToolError(message)


def _run(context: Context, sql: str, settings: TableSettings) -> list[dict[str, Any]]:
    import duckdb

    if "\0" in sql:
        raise ToolError("SQL can't hold a NUL character")
    done = threading.Event()
    with TemporaryDirectory(prefix="goalgraph-") as scratch, _connect(Path(scratch), settings) as connection:

        def interrupt_when_cancelled() -> None:
            while not done.wait(0.05):
                if context.cancelled:
                    with suppress(duckdb.Error):
                        connection.interrupt()

        threading.Thread(target=interrupt_when_cancelled, name="goalgraph-query", daemon=True).start()
        files = TableFiles(connection, Workspace.of(context), Path(scratch), settings)
        try:
            query = _Query(connection, files, sql)
            rewritten = query.rewritten()
            query.check_columns()
            result = connection.execute(rewritten)
            names = distinct_names([column[0] for column in result.description])
            rows = result.fetchmany(settings.max_rows + 1)
        except duckdb.Error as error:
            raise _tool_error(error, files) from None
        finally:
            done.set()
    if len(rows) > settings.max_rows:
        raise ToolError(f"the result has more than {settings.max_rows:,} rows; aggregate, or add a LIMIT")
    used = [why for name, why in files.odd_values.items() if name.lower() in query.columns]
    for remark in files.remarks + used:
        context.progress(remark)
    return [dict(zip(names, _jsonable(row), strict=True)) for row in rows]


def make_query_table(goal: Goal) -> Tool:
    if find_spec("duckdb") is None:
        raise missing_extra("the tool 'query_table'", "tables")

    def query_table(context: Context, sql: str) -> list[dict[str, Any]]:
        """Run a read-only DuckDB SQL query over CSV, JSON or Parquet files. Gives a list of rows.

        Args:
            sql: Such as SELECT region, sum(amount) AS total FROM 'sales.csv' GROUP BY region.
                DESCRIBE 'sales.csv' gives the columns, and 'sales/*.csv' reads several files as one.
        """
        return _run(context, sql, goal.builtins.query_table)

    return Tool(query_table, name="query_table", idempotent=True, joiners={"sql": join_sql})
