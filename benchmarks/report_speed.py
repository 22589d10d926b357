"""How long the HTML report takes to write, and to open in Chromium, as runs grow.

    python -m benchmarks.report_speed

Each run is real: layers of 50 steps that do nothing, each needing two steps of the layer before.
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

import click

from goalgraph import run, tool
from goalgraph.views.render import render_graph
from tests.support.browser import chromium, strict_page

WIDTH = 50
# Milliseconds from the start of the navigation to the frame after the one that first shows the graph.
OPENED = """() => new Promise((resolve) =>
    requestAnimationFrame(() => requestAnimationFrame(() => resolve(performance.now()))))"""


@tool(idempotent=True)
async def nothing() -> int:
    """Do nothing."""
    return 0


def layered_run(size):
    chance = random.Random(0)
    steps = [{"id": f"s{number}", "tool": "nothing"} for number in range(size)]
    for number in range(WIDTH, size):
        layer = number - number % WIDTH
        steps[number]["depends_on"] = [f"s{need}" for need in chance.sample(range(layer - WIDTH, layer), 2)]
    return run({"goal": f"{size} steps", "model": "none", "plan": steps}, tools=[nothing], store=None).record


def seconds_to_open(browser, path):
    with strict_page(browser) as page:
        page.goto(path.as_uri())
        page.locator(".blocks path").first.wait_for(state="attached")
        return page.evaluate(OPENED) / 1000


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
def main(sizes):
    records = {size: layered_run(size) for size in sizes or (100, 1000, 10_000)}
    print("| steps | file | written in | opens in (median of 5) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder, "report.html")
        for size, record in records.items():
            began = time.perf_counter()
            path.write_text(render_graph(record, "html"), "utf-8")
            written = time.perf_counter() - began
            opened = statistics.median(seconds_to_open(browser, path) for _ in range(5))
            print(f"| {size:,} | {path.stat().st_size / 1e6:.1f} MB | {written:.2f} s | {opened:.2f} s |")


if __name__ == "__main__":
    main()
