import struct
import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter
import xlwt

from goalgraph.tools.builtin.tables.records import read_records
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

SALES = [["region", "day", "amount"], ["North", date(2024, 1, 2), 1.234], ["South", date(2024, 3, 25), 20]]
ROWS = [
    {"region": "North", "day": "2024-01-02", "amount": 1.234},
    {"region": "South", "day": "2024-03-25", "amount": 20},
]


def xlsx(path, change=None, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name.replace("_", " "))
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        if change:
            change(sheet)


def ods(path, rows):
    def cell(value):
        if isinstance(value, date):
            return f'<table:table-cell office:value-type="date" office:date-value="{value}"/>'
        if not isinstance(value, str):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        text = f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return value if value.startswith("<") else text

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    body += '<table:table-row table:number-rows-repeated="1048000">'
    body += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content><office:body><office:spreadsheet><table:table table:name="Sales">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )


def xls(path, rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sales")
    for row, cells in enumerate(rows):
        for column, value in enumerate(cells):
            if value == "#DIV/0!":
                sheet.row(row).set_cell_error(column, 7)
            else:
                sheet.write(row, column, value, xlwt.easyxf(num_format_str="D-MMM-YY" if column == 1 else ""))
    book.save(path)


async def test_ways_to_name_a_sheet(run):
    (run.folder / "data").mkdir()
    xlsx(run.folder / "data/book.xlsx", Empty=[], Sales=SALES, Q1_Costs=[["cost"], [3]])
    for name in ("book.Sales", "BOOK.sales", '"data/book.xlsx".Sales', "'data/book.xlsx.Sales'", "Sales"):
        assert (
            await run.query(f"SELECT Sales.* FROM {name}" if "'" not in name else f"FROM {name}") == ROWS
        ), name
    assert await run.query('SELECT book."Q1 Costs".cost FROM book."Q1 Costs"') == [{"cost": 3}]
    assert await run.query('FROM book."Sales!A1:A2"') == [{"region": "North"}]
    assert [row["column_type"] for row in await run.query("DESCRIBE book.Sales")][:2] == ["VARCHAR", "DATE"]
    assert not run.warned()
    assert await run.query("FROM 'data/book.xlsx'") == ROWS
    assert "only the sheet 'Sales' was read, and not book.\"Q1 Costs\"" in run.warned()


async def test_an_error_lists_what_exists(run):
    xlsx(run.folder / "book.xlsx", Sales=SALES, Q1_Costs=[["unit cost"], [3]])
    sheets = 'book.Sales, book."Q1 Costs"'
    for sql in ("FROM book.Sale", "FROM nothing", "FROM other.Sales", "FROM read_xlsx('book.xlsx')"):
        assert sheets in await run.query(sql), sql
    assert ", ".join(row["name"] for row in await run.query("SHOW TABLES")) == sheets
    for column in ("price", "c.price"):
        error = await run.query(f'SELECT {column} FROM book.Sales, book."Q1 Costs" c')
        assert "The columns of book.Sales: region, day, amount" in error
        assert '"unit cost"' in error


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "xls"])
async def test_each_format_keeps_dates_and_errors(run, suffix):
    path = run.folder / f"book.{suffix}"
    write = {"xlsx": lambda path, rows: xlsx(path, Sales=rows), "ods": ods, "xls": xls}[suffix]
    write(path, [["Report"], [], *SALES, ["Total", "", 21.234]])
    assert await run.query("FROM book.Sales") == ROWS
    assert "book." + suffix + ", Sales: left out the totals in row 6" in run.warned()

    rows = [*SALES, ["West", date(2024, 4, 1), "#DIV/0!"]]
    if suffix == "xlsx":
        xlsx(path, lambda sheet: sheet.write_formula("C4", "=1/0", None, "#DIV/0!"), Sales=rows)
    elif suffix == "ods":
        rows[3][2] = (
            '<table:table-cell table:formula="of:=1/0" office:value-type="string" office:string-value="" '
            'calcext:value-type="error"><text:p>#DIV/0!</text:p></table:table-cell>'
        )
    if suffix != "xlsx":
        write(path, rows)
    assert (await run.query("FROM book.Sales"))[2]["amount"] == "#DIV/0!"
    assert "row 4 has '#DIV/0!'" in await run.query("SELECT sum(amount) FROM book.Sales")


async def test_cells_of_every_kind(run):
    cells = {
        "n": 3,
        "sum": 0.1 + 0.2,
        "code": "007",
        "ok": True,
        "at": datetime(2024, 1, 2, 3, 4),
        "t": time(9, 30),
    }
    xlsx(run.folder / "b.xlsx", S=[list(cells), list(cells.values())])
    expected = cells | {"sum": 0.3, "at": "2024-01-02T03:04:00", "t": "09:30:00"}
    assert await run.query("FROM b.S") == [expected]
    assert list(read_records(run.folder / "b.xlsx", print)) == [(2, expected | {"at": "2024-01-02 03:04:00"})]


async def test_merged_cells_hidden_rows_and_formulas_without_results(run):
    def change(sheet):
        sheet.merge_range("A2:A3", "North")
        sheet.set_row(2, options={"hidden": True})
        sheet.write_formula("B4", "=B2*2", None, "")

    xlsx(run.folder / "b.xlsx", change, S=[["region", "v", "w"], ["", 1, 1], ["", 5, 1], ["South", "", 1]])
    rows = await run.query("SELECT region, sum(v) AS v FROM b.S GROUP BY ALL ORDER BY region")
    assert rows == [{"region": "North", "v": 6}, {"region": "South", "v": None}]
    assert "1 row that the sheet hides" in run.warned()
    assert "1 formula, the first in B4, had no saved result" in run.warned()


async def test_a_file_that_is_no_workbook_is_named(run):
    xlsx(run.folder / "whole.xlsx", Sales=SALES)
    for data, reason in {
        (run.folder / "whole.xlsx").read_bytes()[:900]: "is damaged",
        b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"): "protected by a password",
        b"\xd0\xcf\x11\xe0 and no more": "can't be read as a workbook",
        b"<html><table>": "holds HTML",
    }.items():
        assert reason in await run.query("FROM b.Sales", {"b.xlsx": data})
    assert await run.query("FROM 'b.xls'", {"b.xls": "a\tb\nx\t1\n"}) == [{"a": "x", "b": 1}]


async def test_a_workbook_that_unpacks_too_large_is_refused(tmp_path):
    xlsx(tmp_path / "far.xlsx", lambda sheet: sheet.write("XFD1048576", 1), S=SALES)
    xlsx(tmp_path / "shared.xlsx", S=[["x" * 30_000]] * 1000)
    ods(
        tmp_path / "wide.ods",
        [['<table:table-cell office:value="1" table:number-columns-repeated="999999999"/>']],
    )
    xlsx(tmp_path / "big.xlsx", S=SALES)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 2**25)
    honest = (tmp_path / "big.xlsx").read_bytes()
    (tmp_path / "liar.xlsx").write_bytes(honest.replace(struct.pack("<I", 2**25), struct.pack("<I", 99)))
    builtins = {"query_table": {"memory": "64 MiB"}}
    async with tool_run(workspace=tmp_path, tools=["query_table"], builtins=builtins) as run:
        for name, reason in {
            "far": "spans at least 17,179,869,184 cells",
            "shared": "more text than the limit of 16 MiB",
            "wide": "spans at least",
            "big": "unpacks to 32 MiB, and the limit is 16 MiB",
            "liar": "is damaged",
        }.items():
            assert reason in (await run.call("query_table", sql=f"FROM {name}.S")).error


async def test_a_cover_sheet_is_passed_over(run):
    xlsx(run.folder / "b.xlsx", Cover=[["Sales report"], ["Exported on Monday"]], Sales=SALES)
    assert await run.query("FROM 'b.xlsx'") == ROWS
    assert "and not b.Cover" in run.warned()
