"""A quick look at a file's tables, for the planner: their names, columns and types."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.cache import new_scratch
from goalgraph.tools.builtin.tables.catalog import Catalog
from goalgraph.tools.builtin.tables.catalog import is_table_file as is_table_file
from goalgraph.tools.builtin.tables.connection import Scratch
from goalgraph.tools.builtin.tables.loading import Loader
from goalgraph.tools.builtin.tables.query import jsonable
from goalgraph.tools.builtin.tables.table import Table
from goalgraph.tools.builtin.workspace import Workspace
from goalgraph.tools.define.tool import ToolError
from goalgraph.tools.define.values import json_form

_MOST_TABLES = 50
_ROWS_SAMPLED = 200


@dataclass
class ColumnShape:
    name: str
    type: str
    values: list[Any]


@dataclass
class TableShape:
    name: str  # as it is written after FROM
    columns: list[ColumnShape]


def describe_tables(
    workspace: Workspace, path: str, settings: TableSettings, *, values: int = 0
) -> list[TableShape]:
    """The tables of a file, with up to `values` values of each column. It blocks, and raises ToolError.

    Of a large file only the start is read, and a large workbook or JSON document is refused.
    """
    import duckdb

    with new_scratch(settings) as scratch:
        loader = Loader(scratch, workspace, preview=True)
        catalog = Catalog(workspace, loader)
        try:
            parts = loader.parts(path)
            if parts is None:
                return [
                    TableShape(catalog.written(path, None), _columns(scratch, loader.table(path), values))
                ]
            shapes = []
            for part in parts[:_MOST_TABLES]:
                with suppress(ToolError):  # an empty sheet or a broken view does not hide the others
                    columns = _columns(scratch, loader.table(path, part), values)
                    shapes.append(TableShape(catalog.written(path, part), columns))
        except duckdb.Error:
            raise ToolError(f"{path!r} can't be read as a table") from None
        return shapes


def _columns(scratch: Scratch, table: Table, values: int) -> list[ColumnShape]:
    rows = scratch.rows(f"{table.select()} LIMIT {_ROWS_SAMPLED if values else 0}")
    columns = []
    for number, (name, kind, *_) in enumerate(scratch.connection.description):
        distinct = {repr(row[number]): row[number] for row in rows if row[number] is not None}
        shown = json_form(jsonable(list(distinct.values())[:values]))
        columns.append(ColumnShape(name, "DECIMAL" if str(kind).startswith("DECIMAL(") else str(kind), shown))
    return columns
