import sqlite3
from contextlib import closing

import pytest

from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

SHOP = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, who TEXT, day TEXT, total REAL, code TEXT, raw BLOB, gone INT);
INSERT INTO orders VALUES (1, 'O''Brien, "Al"\r\n', '2024-01-02', 0.1, '007', x'00ff', NULL),
    (9007199254740993, '', '2024-03-25', 20, 'NULL', NULL, NULL);
CREATE VIEW large AS SELECT id FROM orders WHERE total > 1;
"""


def database(path, script=SHOP):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


async def test_values_are_as_stored(run):
    database(run.folder / "shop.db")
    rows = await run.query("FROM shop.orders")
    assert [list(row.values()) for row in rows] == [
        [1, 'O\'Brien, "Al"\r\n', "2024-01-02", 0.1, "007", "X'00FF'", None],
        [9007199254740993, "", "2024-03-25", 20, "NULL", None, None],
    ]
    assert await run.query("SELECT month(day) AS m FROM shop.orders JOIN shop.large USING (id)") == [{"m": 3}]
    assert await run.query("SELECT city FROM orders JOIN t USING (id)", "id,city\n1,Rome\n") == [
        {"city": "Rome"}
    ]


@pytest.mark.parametrize("name", ["main", "temp", "memory", "my shop#1?"])
async def test_any_name_will_do(run, name):
    database(run.folder / f"{name}.sqlite")
    assert await run.query(f'SELECT count(orders.id) AS n FROM "{name}".orders') == [{"n": 2}]
    assert len(await run.query(f'DESCRIBE "{name}".orders')) == 7


async def test_text_among_numbers_is_not_ranked_as_text(run):
    values = "(9.75, '9', 9), ('n/a', '120', 'ask'), (1234.5, '30', 10)"
    database(run.folder / "d.db", f"CREATE TABLE t (a, b TEXT, c); INSERT INTO t VALUES {values}")
    assert await run.query("SELECT max(a) a, max(b) b FROM d.t") == [{"a": 1234.5, "b": 120}]
    assert "row 2 has 'ask'" in await run.query("SELECT max(c) FROM d.t")


async def test_errors_name_the_cause_and_what_exists(run):
    database(run.folder / "shop.db", SHOP + "CREATE TABLE empty (n INT);")
    for sql in ("FROM shop.order_lines", "FROM 'shop.db'", "FROM shop"):
        assert "Its tables: shop.orders, shop.large, shop.empty" in await run.query(sql), sql
    assert await run.query("SELECT sum(n) AS s FROM shop.empty") == [{"s": None}]
    assert "is not a SQLite database" in await run.query("FROM other.t", {"other.db": "text"})
    assert "only one SELECT" in await run.query("DELETE FROM shop.orders")


async def test_a_database_in_wal_mode_is_left_as_it_is_and_read_afresh(run):
    path = run.folder / "shop.db"
    database(path, "PRAGMA journal_mode = wal;" + SHOP)
    before = path.read_bytes()
    assert len(await run.query("FROM shop.orders")) == 2
    assert (list(run.folder.iterdir()), path.read_bytes()) == ([path], before)
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        for rows in (3, 4):
            writer.execute("INSERT INTO orders (who) VALUES ('new')")
            assert len(await run.query("FROM shop.orders")) == rows


async def test_hidden_databases_and_endless_views_are_refused(tmp_path):
    endless = (
        "WITH RECURSIVE r(x) AS (SELECT printf('%.9999c', 'x') UNION ALL SELECT x FROM r) SELECT x FROM r"
    )
    database(tmp_path / "d.db", f"CREATE VIEW endless AS {endless}")
    database(tmp_path / "private.db")
    builtins = {"query_table": {"memory": "32 MiB"}, "files": {"hide": ["private.db"]}}
    async with tool_run(workspace=tmp_path, tools=["query_table"], builtins=builtins) as run:
        assert "limit of 32 MiB" in (await run.call("query_table", sql="FROM d.endless")).error
        assert "hidden" in (await run.call("query_table", sql='FROM "private.db".orders')).error
        assert (await run.call("query_table", sql="FROM orders")).error.endswith("tables: d.endless")
