"""Rows a second, model calls and memory of `goalgraph run --inputs`, with a scripted planner on loopback."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.model_server import ModelServer

TOOLS = '''
from goalgraph import tool

@tool(idempotent=True)
async def price(sku: str) -> float:
    """The price of an article."""
    return int(sku) % 97 + 0.5
'''
PLAN = {
    "steps": [
        {"id": "unit", "tool": "price", "args": {"sku": "{{context.sku}}"}},
        {"id": "total", "code": "unit * context['count']"},
    ],
    "answer": "{{total}}",
}


def measure(folder, server, rows, jobs):
    """Run the batch, check each answer, and print its speed and its memory after each fifth of the rows."""
    command = [
        sys.executable,
        "-m",
        "goalgraph",
        "run",
        "goal.json",
        "--inputs",
        "rows.csv",
        "-q",
        f"-j{jobs}",
    ]
    env = {**os.environ, **server.env, "GOALGRAPH_HOME": str(folder / "store")}
    calls, began, memory, done = len(server.requests), time.perf_counter(), [], 0
    marks = {max(rows * part // 5 - 50, 1) for part in range(1, 6)}  # before the end, while the process lives
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        main = psutil.Process(process.pid)
        for done, line in enumerate(process.stdout, 1):
            answer = json.loads(line)["answer"]
            assert answer == (done % 97 + 0.5) * (done % 7), line
            if done in marks:
                memory.append(sum(each.memory_info().rss for each in (main, *main.children(recursive=True))))
    seconds = time.perf_counter() - began
    assert (process.returncode, done) == (0, rows)
    megabytes = ", ".join(f"{size / 1e6:.0f}" for size in memory)
    print(f"| {jobs} | {len(server.requests) - calls} | {seconds:.1f} | {rows / seconds:.0f} | {megabytes} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument(
        "--jobs", type=int, nargs="+", default=[1, 8], help="one batch for each, on one store"
    )
    options = parser.parse_args()
    print(f"{options.rows:,} rows; {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| `--jobs` | model calls | seconds | rows a second | MB after each fifth of the rows |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, ModelServer(planner=PLAN) as server:
        folder = Path(name)
        (folder / "shop.py").write_text(TOOLS)
        (folder / "goal.json").write_text(json.dumps({"goal": "Price the order.", "tools": ["./shop.py"]}))
        lines = (f"{number:06},{number % 7}\n" for number in range(1, options.rows + 1))
        (folder / "rows.csv").write_text("sku,count\n" + "".join(lines))
        for jobs in options.jobs:
            measure(folder, server, options.rows, jobs)


if __name__ == "__main__":
    main()
