"""The rows of a CSV file or a workbook as records, found as `query_table` finds them but without DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.cells import CLEAR_TOTAL_LABEL
from goalgraph.tools.builtin.tables.csv_files import all_rows, open_text, sniff
from goalgraph.tools.builtin.tables.layout import Layout, data_rows, find_layout, take_sample
from goalgraph.tools.builtin.tables.table import EmptyTable, Remark, Row
from goalgraph.tools.builtin.tables.workbooks import Workbook, cell_text, is_workbook
from goalgraph.tools.builtin.workspace import as_tool_error

Record = tuple[int, dict[str, Any]]  # with the number of its line


def read_records(path: Path, remark: Callable[[str], None]) -> Iterator[Record]:
    """The rows of a CSV file, or of a workbook's first sheet with data. Raises ToolError.

    A CSV file's values are text as it is written. A sheet's numbers and booleans keep their types. `remark`
    is told what was left out or assumed.
    """
    name = repr(path.name)
    remarks: list[Remark] = []

    def records(rows: Iterable[Row], layout: Layout) -> Iterator[Record]:
        for line, cells in data_rows(rows, layout):
            if layout.kinds and CLEAR_TOTAL_LABEL.search(label := next(filter(None, cells), "")):
                remarks.append(Remark(f"kept {layout.unit} {line} ({label!r}), which is labelled as a total"))
            tell(remarks, layout.remarks)
            yield line, dict(zip(layout.columns, cells, strict=True))
        tell(remarks, layout.remarks)

    def tell(*lists: list[Remark]) -> None:
        for pending in lists:
            while pending:
                remark(f"{path.name}: {pending.pop(0).text}")

    with as_tool_error(str(path)), path.open("rb") as file:
        if not is_workbook(file):
            text = open_text(file, name, remarks)
            delimiter, layout, _ = sniff(text, name)
            yield from records(all_rows(text, delimiter, layout), layout)
            return
        workbook = Workbook(file, name, TableSettings().memory)
    for number, sheet in enumerate(workbook.sheets, 1):
        values = dict(workbook.values(sheet, remarks))
        rows = [(line, [cell_text(cell) for cell in cells]) for line, cells in values.items()]
        if sample := take_sample(rows):
            if workbook.sheets[number:]:
                remarks.append(Remark(f"only the sheet {sheet!r} was read"))
            layout = find_layout(sample, name, "row")
            for line, record in records(rows, layout):
                cells = (values[line][position] for position in layout.used)
                yield line, {key: _typed(cell, record[key]) for key, cell in zip(record, cells, strict=True)}
            return
    raise EmptyTable(f"{name} holds no table")


def _typed(value: Any, text: str) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(text)
    return value if isinstance(value, int) else text
