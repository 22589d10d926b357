"""The `query_table` tool: one read-only DuckDB query over the workspace's files, workbooks and databases.

The tables that a query names are opened through the workspace, stored in a scratch folder, and offered to
DuckDB as views. DuckDB can read only that folder, so a query reaches nothing else.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from goalgraph.errors import missing_extra
from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.cache import new_scratch
from goalgraph.tools.builtin.tables.catalog import Catalog, Source
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.loading import Loader
from goalgraph.tools.builtin.tables.sql_analysis import Node, ParsedQuery
from goalgraph.tools.builtin.tables.sql_quoting import identifier, join_sql, quoted, readable_identifier
from goalgraph.tools.builtin.tables.table import Column, Remark, distinct_names
from goalgraph.tools.builtin.workspace import Workspace
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import Tool, ToolError
from goalgraph.wording import capped, some_of

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_READERS = re.compile(r"read_(csv|json|ndjson)(_auto)?|read_parquet|parquet_scan")
_GENERATORS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
_STRING = rb"'(?:[^']|'')*'"
_PART = rb'(?:"(?:[^"]|"")*"|[\w\x80-\xff]+)'
_TABLE_NAME = re.compile(rb"%b|%b(?:\.%b)*" % (_STRING, _PART, _PART))
_READER_CALL = re.compile(rb"\w+\s*\(\s*(%b|\[\s*%b(?:\s*,\s*%b)*\s*\])\s*([,)])" % ((_STRING,) * 3))
_DESCRIBE = re.compile(rb"(?i)^\s*(describe|summarize)\s+(?:table\s+)?(%b)[\s;]*$" % _TABLE_NAME.pattern)
_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables\s*;?\s*", re.IGNORECASE)
_OWN_CATALOGS = ("memory", "temp", "system", "information_schema", "pg_catalog")
_MOST_COLUMNS_NAMED = 100

Change = tuple[int, int, str]  # a span of the query's text, and what replaces it


class _Query:
    """A query whose names of tables are replaced by views."""

    def __init__(self, scratch: Scratch, catalog: Catalog, sql: str) -> None:
        self._scratch, self._catalog = scratch, catalog
        # DuckDB counts positions in bytes, and gives none for a table that follows DESCRIBE directly.
        self._text = _DESCRIBE.sub(rb"\1 FROM \2", sql.encode())
        self._parsed = ParsedQuery(scratch, self._text.decode())
        catalog.loader.sought = self._parsed.sought
        self._views: dict[tuple[str, ...], list[Source]] = {}
        self._as_numbers: frozenset[str] = frozenset()

    def run(self) -> Any:
        import duckdb

        sql, parsed = self._rewritten(), self._parsed
        self._check_columns()
        self._as_numbers = frozenset(
            name
            for _, column in self._columns()
            if column.as_number
            and (
                (name := column.name.lower()) in parsed.ranked | parsed.computed
                or (column.unit and name in parsed.cast)
            )
        )
        try:
            return self._execute(sql)
        except (duckdb.BinderException, duckdb.ConversionException):
            if not self._as_numbers:
                raise
        self._as_numbers = frozenset()  # the query also treats such a column as text
        return self._execute(sql)

    def _execute(self, sql: str) -> Any:
        connection = self._scratch.connection
        for name, sources in self._views.items():
            if len(name) > 1:
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(name[0])}")
            selects = " UNION ALL BY NAME ".join(map(self._select, sources))
            connection.execute(f"CREATE OR REPLACE VIEW {'.'.join(map(identifier, name))} AS {selects}")
        return connection.execute(sql)

    def _select(self, source: Source) -> str:
        select = source.table.select(self._as_numbers)
        if "filename" in self._parsed.columns - {column.name.lower() for column in source.table.columns}:
            select = f"SELECT *, {quoted(source.path)} AS filename FROM ({select})"
        return f"({select})"

    def _rewritten(self) -> str:
        changes = []
        for node in self._parsed.nodes:
            if node.get("type") == "BASE_TABLE":
                changes.append(self._table(node))
            elif node.get("type") == "TABLE_FUNCTION":
                changes.append(self._function(node))
        text = self._text
        for start, end, replacement in sorted(set(filter(None, changes)), reverse=True):
            text = text[:start] + replacement.encode() + text[end:]
        return text.decode()

    def _new_view(self, sources: list[Source], node: Node, alias: str) -> str:
        """SQL for a view of the sources, under the alias that DuckDB would give unless the query has one."""
        name = f"goalgraph_view_{len(self._views)}"
        self._views[name,] = sources
        return name if node.get("alias") else f"{name} AS {identifier(alias or 'file')}"

    def _table(self, node: Node) -> Change | None:
        parts = tuple(filter(None, (node.get(key) for key in ("catalog_name", "schema_name", "table_name"))))
        name = ".".join(parts)
        if name.lower() in self._parsed.own_tables and not self._catalog.has_file(name):
            return None
        if not (sources := self._catalog.find(parts)):
            return None
        is_part = len(parts) > 1 and sources[0].part is not None and name != sources[0].path
        # A view of the same name keeps references such as shop.orders.id valid.
        keeps_name = (is_part and len(parts) == 2 and parts[0].lower() not in _OWN_CATALOGS) or not re.search(
            r"[./*\\]", name
        )
        written = _TABLE_NAME.match(self._text, min(node["query_location"], len(self._text)))
        if written and not keeps_name:
            return *written.span(), self._new_view(
                sources, node, parts[-1] if is_part else PurePosixPath(name).stem
            )
        # Without a position, as for a DESCRIBE inside a query, the view has to take the name.
        if len(parts) > 2:
            raise ToolError(f"write {name} as {self._catalog.written(sources[0].path, sources[0].part)}")
        self._views[parts] = sources
        return None

    def _function(self, node: Node) -> Change | None:
        name = node["function"]["function_name"].lower()
        if name in _GENERATORS:
            return None
        call = _READER_CALL.match(self._text, min(node["query_location"], len(self._text)))
        if call is None or not _READERS.fullmatch(name):
            raise ToolError(
                f"{name}(…) can't be used like this; name the table instead, as in FROM 'sales.csv' or "
                f"FROM book.Sales. {self._catalog.summary()}"
            )
        patterns = [text[1:-1].decode().replace("''", "'") for text in re.findall(_STRING, call[1])]
        if call[2] == b")":
            return *call.span(), self._new_view(
                self._catalog.load(patterns), node, PurePosixPath(patterns[0]).stem
            )
        # With options of its own, the call is DuckDB's to interpret.
        copies = [self._catalog.copy(path) for pattern in patterns for path in self._catalog.expand(pattern)]
        return *call.span(1), f"[{', '.join(map(quoted, copies))}]"

    def _sources(self) -> list[Source]:
        return list({source.label: source for sources in self._views.values() for source in sources}.values())

    def _columns(self) -> Iterator[tuple[Source, Column]]:
        return ((source, column) for source in self._sources() for column in source.table.columns)

    def _check_columns(self) -> None:
        """Refuse a query that names an ambiguous column, or ranks a column that is text by accident.

        `SELECT *` is allowed, since it shows such a column as it is written.
        """
        for source, column in self._columns():
            name = f"column {column.name!r} of {source.label!r}"
            if column.ambiguous and column.name.lower() in self._parsed.columns:
                raise ToolError(f"{name}: {column.ambiguous}")
            if column.odd and column.name.lower() in self._parsed.ranked:
                raise ToolError(
                    f"{name} is text, because {column.odd}, and as text 9 is above 10; "
                    "use TRY_CAST, or CAST(… AS TEXT) if that is meant"
                )

    def remarks(self) -> Iterator[Remark]:
        """What was left out of the tables, and what was converted in the columns that the query uses."""
        yield from self._catalog.remarks
        for source in self._sources():
            yield from (Remark(f"{source.label}: {text}", warn) for text, warn in source.table.remarks)
        for source, column in self._columns():
            for text, warn in self._column_remarks(column):
                yield Remark(f"{source.label}: column {column.name!r} {text}", warn)
        for sources in self._views.values():
            names = [{column.name.lower() for column in source.table.columns} for source in sources]
            used = set().union(*names) & self._parsed.columns
            for source, own in zip(sources, names, strict=True):
                if lacking := sorted(used - own):
                    yield Remark(
                        f"{source.label} has no column {some_of(lacking, 5)}, so its rows have null there"
                    )

    def _column_remarks(self, column: Column) -> Iterator[Remark]:
        parsed, name = self._parsed, column.name.lower()
        if name not in parsed.columns and not parsed.has_star:
            return
        is_number = name in self._as_numbers and bool(column.as_number)
        if is_number or not column.as_number:
            matters = name in parsed.columns or parsed.ranks_unnamed
            yield from (Remark(text, warn and matters) for text, warn in column.remarks)
        if is_number:
            yield Remark(
                f"is text, and was read as numbers{column.unit and ' in '}{column.unit}",
                warn=bool(column.unit),
            )
        elif (column.doubt or column.as_number) and (name in parsed.ranked or parsed.ranks_unnamed):
            why = column.doubt or "it holds numbers as text"
            yield Remark(f"ranks as text, in which 9 is above 10: {why}")

    def tool_error(self, error: Exception) -> ToolError:
        message = str(error).partition("\n\nLINE ")[0].strip()[:1000]
        for copy, path in self._catalog.loader.copies.items():
            message = message.replace(copy, path)
        first = message.partition("\n")[0]
        if re.match(r"Catalog Error: (Table|Schema)|Binder Error: Catalog", message):
            return ToolError(f"{first} {self._catalog.summary()}")
        if self._views and re.match(
            r"Binder Error: .*(not found|does not (have|exist)|Could not find)", first
        ):
            return ToolError("\n".join([first, *capped([*map(self._described, self._sources())], 8)]))
        if "VARCHAR" in message or "Conversion Error" in message:
            odd = [
                f"column {column.name!r} of {source.label!r} is text, because {column.odd or column.doubt}"
                for source, column in self._columns()
                if (column.odd or column.doubt) and column.name.lower() in self._parsed.columns
            ]
            return ToolError("\n".join([first, *odd[:5]]))
        return ToolError(message)

    def _described(self, source: Source) -> str:
        names = some_of(
            [readable_identifier(column.name) for column in source.table.columns], _MOST_COLUMNS_NAMED
        )
        remarks = "".join(f"\n  ({remark.text})" for remark in source.table.remarks[:3])
        return f"The columns of {self._catalog.written(source.path, source.part)}: {names}{remarks}"


def jsonable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return {key: jsonable(item) for key, item in value.items()} if isinstance(value, dict) else value


def _run(context: Context, sql: str, settings: TableSettings) -> list[dict[str, Any]]:
    import duckdb

    if "\0" in sql:
        raise ToolError("SQL can't hold a NUL character")
    workspace = Workspace.of(context)
    with new_scratch(settings, lambda: context.cancelled) as scratch:
        catalog = Catalog(workspace, Loader(scratch, workspace))
        if _SHOW_TABLES.fullmatch(sql):
            return [{"name": catalog.written(*table)} for table in catalog.listing()]
        query = _Query(scratch, catalog, sql)
        try:
            result = query.run()
            names = distinct_names([column[0] for column in result.description])
            rows = result.fetchmany(settings.max_rows + 1)
        except duckdb.Error as error:
            raise query.tool_error(error) from None
    if len(rows) > settings.max_rows:
        raise ToolError(f"the result has more than {settings.max_rows:,} rows; aggregate, or add a LIMIT")
    for text, warn in query.remarks():
        context.remark(text, warn=warn)
    return [dict(zip(names, jsonable(row), strict=True)) for row in rows]


def make_query_table(goal: Goal) -> Tool:
    if find_spec("duckdb") is None:
        raise missing_extra("the tool 'query_table'", "tables")

    def query_table(context: Context, sql: str) -> list[dict[str, Any]]:
        """Run one read-only DuckDB SELECT over CSV, JSON, Parquet, Excel or SQLite files. Gives rows.

        FROM 'sales.csv' reads a file, book.Sales a sheet of book.xlsx, shop.orders a table of shop.db.
        They can be joined. Numbers and dates come typed, and titles and rows of totals are left out.
        SHOW TABLES lists the tables, and DESCRIBE book.Sales the columns.

        Args:
            sql: Such as SELECT region, sum("Net amount") AS total FROM book."Q1 Sales" GROUP BY region.
                'sales/*.csv' reads several files as one, with a column filename.
        """
        return _run(context, sql, goal.builtins.query_table)

    return Tool(query_table, name="query_table", idempotent=True, joiners={"sql": join_sql})
