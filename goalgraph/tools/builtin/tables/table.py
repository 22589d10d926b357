"""A table that has been read: where its rows are kept, its columns, and the remarks on reading it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from goalgraph.tools.builtin.tables.sql_quoting import identifier, quoted
from goalgraph.tools.define.tool import ToolError

Row = tuple[int, list[str]]  # the number of a line, and its cells


class EmptyTable(ToolError):
    """A file or a sheet has no rows at all."""


class Remark(NamedTuple):
    text: str
    warn: bool = True


@dataclass
class Column:
    name: str
    sql: str  # reads it from the table's Parquet file
    remarks: list[Remark] = field(default_factory=list)  # for the queries that use it
    is_costly: bool = False  # `sql` is too slow to run for each query
    ambiguous: str = ""  # why no query may name it
    odd: str = ""  # why it is text, though most of its values are numbers or dates
    as_number: str = ""  # for text such as `9 kg`: the SQL to use instead where a query ranks or adds it
    unit: str = ""
    doubt: str = ""  # why a ranking of it may not be the one that was meant


@dataclass
class Table:
    file: Path
    columns: list[Column]
    remarks: list[Remark] = field(default_factory=list)
    where: str = "true"
    total_labels: frozenset[str] = frozenset()  # of the rows that were left out as totals

    def select(self, as_numbers: frozenset[str] = frozenset()) -> str:
        """SQL for the rows. The columns in `as_numbers`, named in lower case, are numbers if they can be."""
        columns = (
            f"{(c.name.lower() in as_numbers and c.as_number) or c.sql} AS {identifier(c.name)}"
            for c in self.columns
        )
        return f"SELECT {', '.join(columns)} FROM {parquet(self.file)} WHERE {self.where}"


def parquet(file: Path) -> str:
    return f"read_parquet({quoted(str(file))}, hive_partitioning = false)"


def distinct_names(cells: list[str]) -> list[str]:
    """Make column names unique even without regard to case, as SQL needs them."""
    names: dict[str, str] = {}
    for number, cell in enumerate(cells, 1):
        name = wanted = " ".join(cell.split()) or f"column{number}"
        copy = 1
        while name.lower() in names:
            copy += 1
            name = f"{wanted}_{copy}"
        names[name.lower()] = name
    return list(names.values())
