"""Looking at what has run: listing a store of many runs, and the report of a large one."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.speed.timing import print_row, print_table
from goalgraph import arun
from goalgraph import events as ev
from goalgraph.bench.measuring import goal_of, wait
from goalgraph.bench.workloads import from_shape
from goalgraph.journal import leases
from goalgraph.journal.store import Store
from goalgraph.views.render import render_graph
from tests.support.browser import CHROMIUM, chromium, strict_page

# Milliseconds from the start of the navigation to the frame after the one that first shows the graph.
OPENED = """() => new Promise((resolve) =>
    requestAnimationFrame(() => requestAnimationFrame(() => resolve(performance.now()))))"""


def fill(store, runs):
    for number in range(runs):
        started = ev.RunStarted(
            run_id=leases.new_run_id(), created=time.time(), goal={"goal": f"Goal {number}"}
        )
        lease = leases.create(store, started)
        lease.append([started, ev.RunFinished(status="succeeded" if number % 100 else "failed", reason="")])
        lease.release()


def milliseconds(folder, filters):
    began = time.perf_counter()
    with Store(folder) as store:
        store.runs(**filters)
    return (time.perf_counter() - began) * 1000


async def listing(options):
    runs = 100 if options.quick else 10_000
    queries = {
        "the newest 50": {},
        "the oldest 50": {"offset": runs - 50},
        "50 that failed": {"status": "failed"},
        "a search of all": {"search": "nowhere"},
    }
    print_table(f"Opening a store of {runs:,} runs and listing", ["runs", "ms"], [])
    with tempfile.TemporaryDirectory() as folder:
        with Store(folder) as store:
            fill(store, runs)
        for name, filters in queries.items():
            median = statistics.median(milliseconds(folder, filters) for _ in range(options.repeats))
            print_row([name, f"{median:.1f}"])


def seconds_to_open(path, repeats):
    samples = []
    with chromium() as browser:
        for _ in range(repeats):
            with strict_page(browser) as page:
                page.goto(path.as_uri())
                page.locator(".blocks path").first.wait_for(state="attached")
                samples.append(page.evaluate(OPENED) / 1000)
    return statistics.median(samples)


async def report(options):
    print_table("The HTML report of a layered run", ["steps", "file", "written in", "opens in Chromium"], [])
    for steps in (30,) if options.quick else (100, 1000, 10_000):
        goal = goal_of(from_shape("layered", steps, 0), ("eager", None))
        record = (await arun(goal, tools=[wait], model="none", store=None)).record
        with tempfile.TemporaryDirectory() as folder:
            path, began = Path(folder, "report.html"), time.perf_counter()
            path.write_text(render_graph(record, "html"), "utf-8")
            written, opened = time.perf_counter() - began, "skipped: Chromium is not on PATH"
            if CHROMIUM:  # in a thread, since Playwright runs an event loop of its own
                opened = f"{await asyncio.to_thread(seconds_to_open, path, options.repeats):.2f} s"
            print_row([f"{steps:,}", f"{path.stat().st_size / 1e6:.1f} MB", f"{written:.2f} s", opened])
