"""`query_table` on large CSV files, beside DuckDB's own reader. Each contender has a process of its own."""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.speed.timing import print_row, print_table

SQL = (
    "SELECT region, count(*) AS orders, round(sum(price), 2) AS total FROM 'orders.csv' GROUP BY 1 ORDER BY 1"
)
REGIONS = ("North", "South", "East", "West")
PARALLEL = 4
LABELS = {
    "duckdb": "DuckDB's own, streaming the two columns",
    "duckdb_table": "DuckDB's own, loading the file into a table",
    "query_table": "`query_table`",
    "parallel": f"{PARALLEL} `query_table` steps at once",
}


def write_orders(path, megabytes, formatted):
    """Eight columns. A formatted file has a title, US dates, amounts such as $1,234.50, and a total."""
    chance, cents, number = random.Random(1), 0, 0
    with path.open("w") as out:
        out.write(
            ("Orders\n\n" if formatted else "") + "id,day,region,customer,product,quantity,price,note\n"
        )
        while out.tell() < megabytes * 10**6:
            for _ in range(1000):
                month, day, price = chance.randint(1, 12), chance.randint(1, 28), chance.randint(1, 499_999)
                date = f"{month}/{day}/2024" if formatted else f"2024-{month:02}-{day:02}"
                amount = f'"${price / 100:,.2f}"' if formatted else f"{price / 100:.2f}"
                number, cents = number + 1, cents + price
                out.write(
                    f"{number},{date},{chance.choice(REGIONS)},Customer {chance.randint(1, 50_000)},"
                    f"Product {chance.randint(1, 500)},{chance.randint(1, 99)},{amount},"
                    f"order note number {chance.randint(1, 10**7)}\n"
                )
        if formatted:
            out.write(f'Total,,,,,,"${cents / 100:,.2f}",\n')
    return number, cents


async def csv_files(options):
    headings = ["file", "reader", "first query, s", "later query, s", "peak memory, MB"]
    print_table("query_table: a sum by group over a CSV file of 8 columns", headings, [])
    for megabytes in (1,) if options.quick else (30, 300):
        for formatted, contenders in (
            (False, list(LABELS)),
            (True, ["query_table"]),
        ):
            with tempfile.TemporaryDirectory() as folder:
                expected = write_orders(Path(folder, "orders.csv"), megabytes, formatted)
                for name in contenders:
                    samples = [
                        measured(name, folder, expected)
                        for _ in range(1 if options.quick else options.repeats)
                    ]
                    first, later, memory = map(statistics.median, zip(*samples, strict=True))
                    file = f"{megabytes} MB, {'formatted' if formatted else 'plain'}"
                    print_row([file, LABELS[name], f"{first:.2f}", f"{later:.3f}", f"{memory:.0f}"])


def measured(name, folder, expected):
    command = [sys.executable, "-m", "benchmarks.speed.tables", name, folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True)
    rows, *figures = json.loads(done.stdout)
    assert (sum(row[1] for row in rows), round(sum(row[2] for row in rows) * 100)) == expected, name
    return figures


async def contend(name, folder):
    """Print the rows, the seconds of the first and of a later query, and the process's peak memory."""
    import duckdb

    from goalgraph import Engine

    async def by_duckdb(sql):
        with duckdb.connect(config={"file_search_path": folder}) as connection:
            if name == "duckdb_table" and sql == SQL:
                connection.execute("CREATE TABLE orders AS FROM 'orders.csv'")
                sql = sql.replace("'orders.csv'", "orders")
            return connection.execute(sql).fetchall()

    async def by_tool(sql):
        steps = PARALLEL if name == "parallel" else 1
        plan = [{"id": f"q{n}", "tool": "query_table", "args": {"sql": sql}} for n in range(steps)]
        goal = Path(folder, "goal.json")
        goal.write_text(
            json.dumps(
                {"goal": "Sum", "tools": ["query_table"], "plan": plan, "limits": {"tool_timeout": 300}}
            )
        )
        result = await (await engine.start(goal)).result()
        assert result.status == "succeeded", result.stop_reason
        return [list(row.values()) for row in result.steps["q0"].output]

    peak = 0

    def watch_memory():
        nonlocal peak
        process = psutil.Process()
        while True:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)

    threading.Thread(target=watch_memory, daemon=True).start()
    query, times = by_duckdb if name.startswith("duckdb") else by_tool, []
    async with Engine(model="none", store=Path(folder, "store")) as engine:
        await query("SELECT 1")  # so that imports are not timed
        for _ in range(4):
            start = time.perf_counter()
            rows = await query(SQL)
            times.append(time.perf_counter() - start)
    print(json.dumps([rows, times[0], statistics.median(times[1:]), peak / 10**6]))


if __name__ == "__main__":
    asyncio.run(contend(*sys.argv[1:]))
