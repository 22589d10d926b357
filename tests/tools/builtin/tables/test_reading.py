"""Large and packed files, the cache, and the quick looks that other parts of goalgraph take."""

import asyncio
import gzip
import os
import subprocess
import sys

import duckdb
import pytest

from goalgraph.plan.builtin_settings import TableSettings
from goalgraph.tools.builtin.tables import cache, loading, texts
from goalgraph.tools.builtin.tables.records import read_records
from goalgraph.tools.builtin.tables.survey import describe_tables
from goalgraph.tools.builtin.workspace import Workspace
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

HEADER = "name,day,city,amount\n"
BODY = "".join(f"n{n},2024-01-{n % 28 + 1:02},Rome,{n}.5\n" for n in range(2100))
SUM = sum(n + 0.5 for n in range(2100))


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


async def test_limit_gives_the_first_rows_of_a_long_file(run):
    text = "id,name,amount\n" + "".join(f'{n},name {n},"$1,{n % 1000:03}.50"\n' for n in range(300_000))
    (run.folder / "t.csv").write_text(text + f"Total,,{300 * sum(range(1000, 2000)) + 150_000}\n")
    for _ in range(10):
        assert [row["id"] for row in await run.query("SELECT * FROM t LIMIT 3")] == [0, 1, 2]
    assert await run.query("SELECT count(*) AS n FROM t") == [{"n": 300_000}]
    assert "line 300002" in run.warned()


@pytest.mark.parametrize(
    ("text", "is_direct"),
    [
        (HEADER + BODY, True),
        (("Report\n\n" + HEADER + BODY + "\nSource: made up\n").replace("\n", "\r\n"), True),
        (HEADER + BODY + f"Total,,,{SUM}\n,,,\n", True),
        (HEADER + BODY + f"Guztira,,,{SUM}", True),
        (HEADER + BODY + f"A Total,,,{SUM}\n" + BODY, True),
        (HEADER + BODY + ' Zoe\u0308\xa0,,"a\n""b"", c", n/a \n,,,\n\n5" disk,,"",1\n' + BODY, True),
        ((HEADER + BODY).replace("\n", ",\n"), True),
        (HEADER + BODY + HEADER + BODY, False),
        (HEADER + BODY + "# a comment\nshort,2024-01-01\n" + BODY, False),
        (HEADER + BODY + 'x,,  "Rome",1\n' + BODY, False),
        (HEADER + BODY + "x,,Rome,1,2\n" + BODY, False),
        (HEADER + BODY + '"x,,Rome,1\n' + BODY, False),
    ],
    ids=range(12),
)
async def test_a_large_file_reads_like_a_small_one(run, monkeypatch, text, is_direct):
    sql = "SELECT count(*), sum(amount), count(day), md5(string_agg(t::TEXT ORDER BY t::TEXT)) FROM t"
    careful, warnings = await run.query(sql, text), run.record.warnings()
    cache.clear()
    monkeypatch.setattr(texts, "LARGE_BYTES", 0)
    through_python = calls_of(monkeypatch, texts, "store_rows")
    assert (await run.query(sql), run.record.warnings()) == (careful, warnings)
    assert bool(through_python) != is_direct


async def test_parallel_and_later_queries_share_one_reading_until_the_file_changes(run, monkeypatch):
    readings = calls_of(monkeypatch, loading, "store_csv")
    path, sql = run.folder / "t.csv", "SELECT sum(amount) AS s FROM t"
    path.write_text(HEADER + BODY + f"Total,,,{SUM}\n")
    assert await asyncio.gather(*(run.query(sql) for _ in range(4))) == [[{"s": SUM}]] * 4
    assert (len(readings), len(run.record.notes)) == (1, 4)
    before = path.stat()
    path.write_text(path.read_text().replace("Rome,0.5", "Rome,0.7"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await run.query(sql) == [{"s": SUM + 0.2}]


async def test_packed_files_get_the_same_care_and_a_limit(run):
    (run.folder / "a.csv.gz").write_bytes(gzip.compress(b"Report\nname,v\nx,1\ny,5\nTotal,6\n"))
    duckdb.sql(f"COPY (SELECT 'a,b' AS name, 6 AS v) TO '{run.folder}/a.csv.zst'")
    for name in ("a.csv.gz", "a.csv.zst"):
        assert await run.query(f"SELECT sum(v) AS s FROM '{name}'") == [{"s": 6}]
    (run.folder / "big.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**18) * 40)
    builtins = {"query_table": {"memory": "32 MiB"}}
    async with tool_run(workspace=run.folder, tools=["query_table"], builtins=builtins) as limited:
        for sql in ("FROM 'big.csv.gz'", "FROM read_csv('big.csv.gz', header = false)"):
            assert "more than the limit of 32 MiB" in (await limited.call("query_table", sql=sql)).error


def test_no_copy_outlives_its_process_for_long(tmp_path):
    script = "import os; from goalgraph.tools.builtin.tables.cache import _own_folder; _own_folder()"
    for ending, left in (("; os._exit(0)", 1), ("", 0)):
        subprocess.run(
            [sys.executable, "-c", script + ending], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True
        )
        assert len(list(tmp_path.iterdir())) == left


def test_a_survey_reads_only_the_start_of_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_MOST_PREVIEWED_WHOLE", 0)
    (tmp_path / "t.csv").write_text(HEADER + BODY * 5 + "a,faulty,row,with,more\n")
    duckdb.sql(f"COPY (SELECT 1::BIGINT AS n) TO '{tmp_path}/p.parquet'")
    (table,) = describe_tables(Workspace(tmp_path), "t.csv", TableSettings(), values=2)
    assert table.name == "'t.csv'"
    assert [(column.name, column.type, column.values) for column in table.columns[1:]] == [
        ("day", "DATE", ["2024-01-01", "2024-01-02"]),
        ("city", "VARCHAR", ["Rome"]),
        ("amount", "DECIMAL", [0.5, 1.5]),
    ]
    assert describe_tables(Workspace(tmp_path), "p.parquet", TableSettings())[0].columns[0].type == "BIGINT"


def test_records_are_the_text_as_written(tmp_path):
    (tmp_path / "t.csv").write_text("Orders\n\nid;amount\n007;1,50\n8;\n")
    remarks = []
    records = list(read_records(tmp_path / "t.csv", remarks.append))
    assert records == [(4, {"id": "007", "amount": "1,50"}), (5, {"id": "8", "amount": ""})]
    assert remarks == ["t.csv: left out what is above the table in line 1: 'Orders'"]
