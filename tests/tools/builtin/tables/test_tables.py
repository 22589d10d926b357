import asyncio
import threading

import duckdb
import pytest

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables.connection import open_scratch
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

CLEAN = "name,day,amount\nZoë,2024-01-02,1234.5\nAl,2024-03-25,-0.1\n"
ROWS = [
    {"name": "Zoë", "day": "2024-01-02", "amount": 1234.5},
    {"name": "Al", "day": "2024-03-25", "amount": -0.1},
]


SAVED = {
    "clean": CLEAN,
    "utf-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "a mark and old Mac line ends": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "German Excel": "sep=;\nname;day;amount\nZoë;02.01.2024;1.234,50 €\nAl;25.03.2024;-0,10 €\n".encode(
        "cp1252"
    ),
    "US Excel": 'name,day,amount\nZoë,1/2/24,"$1,234.50"\nAl,3/25/24,($0.10)\n',
    "month names": 'name,day,amount\nZoë,2-Jan-24,1 234.5\nAl,"March 25, 2024",−.1\n',
    "titles and notes": "Sales,,\nCreated:,today,\n,,\n" + CLEAN + ",,\nSource: made up,,\n",
    "comments": "# made up, by hand\n" + CLEAN + "# the end\n",
    "totals": CLEAN + "Total,,1234.4\n",
    "padding": ", name , day, amount,\n\n, Zoë , 2024-01-02, 1234.5,\n,,,,\n,Al,2024-03-25,-0.1\n",
    "units": CLEAN.replace("amount\n", "amount\n,-,(EUR)\n"),
    "accents as characters of their own": CLEAN.replace("ë", "e\u0308"),
    "a repeated header": CLEAN.replace("Al,", "name,day,amount\nAl,"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
async def test_csv_as_people_save_it(run, saved):
    assert await run.query(files=saved) == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["1", "N/A", ""], [1, None, None]),
        (["NA", "DE"], ["NA", "DE"]),
        (["12.5%", "3%"], [0.125, 0.03]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1e3", "2.5"], [1000.0, 2.5]),
        (["$5", "€5"], ["$5", "€5"]),
        (["TRUE", "false"], [True, False]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["1.2.3", "1.10.24"], ["1.2.3", "1.10.24"]),
        (["2024-01-02T03:04:05+01:00", "1/25/2024 3:04 pm"], ["2024-01-02T02:04:05", "2024-01-25T15:04:00"]),
        (['"a\r\n""b"", c"', '5" disk'], ['a\n"b", c', '5" disk']),
    ],
)
async def test_a_column_gets_a_type_only_if_every_value_fits(run, cells, values):
    rows = await run.query(files="id,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    assert [row["v"] for row in rows] == values


async def test_what_can_be_read_two_ways_is_not_guessed(run, tmp_path):
    text = "id;day;amount\na;01/02/2024;1.234\nb;03/04/2024;2.000\n"
    assert await run.query("SELECT count(id) AS n FROM t", text) == [{"n": 2}]
    assert "'1.234' can be read two ways" in await run.query("SELECT sum(amount) FROM t")
    assert "query_table.date_order" in await run.query("SELECT id FROM t WHERE day > '2024-01-15'")
    builtins = {"query_table": {"decimal": ",", "date_order": "dmy"}}
    async with tool_run(workspace=tmp_path / "work", tools=["query_table"], builtins=builtins) as told:
        settled = await told.call("query_table", sql="SELECT sum(amount) s, min(day) d FROM t")
    assert settled.value == [{"s": 3234, "d": "2024-02-01"}]
    assert await run.query("SELECT sum(a) s FROM t", "a;b\n1.234;0,5\n") == [{"s": 1234}]


async def test_numbers_with_one_bad_cell_are_not_ranked_as_text(run):
    for sql in ("SELECT max(v) FROM t", "FROM t ORDER BY v", "FROM t WHERE v > '5'"):
        assert "line 4 has '#DIV/0!'" in await run.query(sql, "id,v\na,9\nb,10\nc,#DIV/0!\n")
    assert await run.query("SELECT max(TRY_CAST(v AS INT)) AS m FROM t") == [{"m": 10}]
    assert await run.query("SELECT id FROM t WHERE v = '9' ORDER BY id") == [{"id": "a"}]


async def test_faulty_json_is_named(run):
    assert 'Malformed JSON in file "j.json"' in await run.query("FROM j", {"j.json": '[{"a": 1}, oops]'})


async def test_what_was_left_out_is_in_the_record(run):
    await run.query(files=SAVED["totals"])
    assert run.record.warnings() == [
        "t.csv: left out the totals in line 4 ('Total'), which repeat what other rows hold"
    ]
    assert len(await run.query(files="brand,litres\nShell,3\nTotal,5\n")) == 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has more values than the header"),
        ('a,b\n1,2\n"x,3\n4,5\n', "quotation mark in line 3 is never closed"),
        ("a,b\nx,2\ny,3\nz,about 4\n", "line 4 has 'about 4'"),
        ("", "holds no table"),
        (b"PK\x03\x04", "holds binary data"),
    ],
)
async def test_a_faulty_file_is_named_with_its_line(run, text, reason):
    assert reason in await run.query("SELECT sum(b) FROM 't.csv'", text)


async def test_ways_to_name_a_file(run, tmp_path):
    await run.query(
        "SELECT 1", {"données/sales.csv": CLEAN, "top.csv": CLEAN, "j.json": '[{"a": 1}]'.encode("utf-16")}
    )
    duckdb.sql(f"COPY (SELECT 2 AS a) TO '{tmp_path}/work/p.parquet'")
    for source in (
        "sales",
        "'données/sales.csv'",
        '"données/*.csv" AS sales',
        "top.csv sales",
        "read_csv_auto('données/sales.csv')",
        "read_csv(['données/sales.csv'], header = true) sales",
    ):
        assert await run.query(f"SELECT 'é' AS e, max(sales.amount) AS m FROM {source}") == [
            {"e": "é", "m": 1234.5}
        ]
    assert await run.query("WITH x AS (FROM 'j.json') SELECT * FROM x, 'p.parquet'") == [{"a": 1, "a_2": 2}]
    assert [row["column_name"] for row in await run.query("DESCRIBE 'top.csv'")] == ["name", "day", "amount"]
    for sql in ("DESCRIBE top.csv", "SUMMARIZE top", "DESCRIBE SELECT * FROM read_csv('top.csv')"):
        assert len(await run.query(sql)) == 3
    assert "The workspace's tables: 'j.json', 'p.parquet'" in await run.query("FROM nothing")


async def test_a_pattern_joins_files_by_column_name(run):
    files = {
        "m/1.csv": "n,v\na,0.1\n",
        "m/2.csv": "v;n\n0,2;b\n",
        "m/3.csv": "n,v\n",
        "m/deep/4.csv": "n,v\nc,9\n",
    }
    rows = await run.query("SELECT sum(v) AS v, max(filename) AS f FROM 'm/*.csv'", files)
    assert rows == [{"v": 0.3, "f": "m/2.csv"}]


async def test_it_only_reads_and_only_the_workspace(run, tmp_path):
    files = dict.fromkeys([".env", "../outside.csv", ".git/t.csv"], "a\nsecret\n") | {"t.csv": CLEAN}
    await run.query("SELECT 1", files)
    (tmp_path / "work/link.csv").symlink_to(tmp_path / "outside.csv")
    for sql, reason in {
        "FROM '../outside.csv'": "outside the workspace",
        "FROM '../*.csv'": "outside the workspace",
        "FROM 'link.csv'": "outside the workspace",
        "FROM read_csv('.env', header = false)": "hidden",
        "FROM '.git/*.csv'": "hidden",
        "FROM read_text('.env')": "can't be used",
        "FROM read_csv('.e' || 'nv')": "can't be used",
        "FROM glob('*')": "can't be used",
        "FROM query('FROM ''.env''')": "can't be used",
        f"COPY (SELECT 1) TO '{tmp_path}/work/made.csv'": "only one SELECT",
        "SELECT 1; SET enable_external_access = true": "only one SELECT",
        f"ATTACH '{tmp_path}/work/made.db'": "only one SELECT",
        "FROM range(101)": "more than 100 rows",
        "SELEC 1": "can't be read",
    }.items():
        assert reason in await run.query(sql), sql
    assert len(await run.query("FROM '**/*.csv'")) == 2
    assert not list(tmp_path.glob("work/made*"))


def test_duckdb_itself_can_reach_no_file_and_no_setting(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    (tmp_path / "scratch").mkdir()
    with open_scratch(tmp_path / "scratch", TableSettings(), bool) as scratch:
        for sql in (f"FROM '{tmp_path}/t.csv'", f"FROM '{tmp_path}/scratch/../t.csv'", "RESET memory_limit"):
            with pytest.raises(duckdb.Error, match=r"disabled|locked"):
                scratch.rows(sql)


async def test_a_query_is_stopped_at_its_timeout(tmp_path):
    async with tool_run(
        workspace=tmp_path, tools=["query_table"], limits={"tool_timeout": 0.3, "retries": 0}
    ) as run:
        returned = await run.call("query_table", sql="SELECT sum(hash(range)) FROM range(1e15::BIGINT)")
        async with asyncio.timeout(30):
            while any(thread.name == "goalgraph-query" for thread in threading.enumerate()):
                await asyncio.sleep(0.02)
    assert returned.outcome == "timeout"


async def test_without_duckdb_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("goalgraph.tools.builtin.tables.query.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"\[tables\]"):
        async with tool_run(tools=["query_table"]):
            pass
