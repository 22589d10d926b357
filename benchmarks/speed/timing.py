"""Running contenders in turns, and printing what was measured."""

import gc
import statistics
import time
from contextlib import AsyncExitStack
from typing import NamedTuple

from benchmarks.speed.contenders import Body


class Times(NamedTuple):
    wall: float
    cpu: float  # of all threads


async def interleaved(builders, workload, repeats, warm_up=None, waits=True):
    """Each builder's median times. The first, untimed run is of `warm_up` if that is given."""
    async with AsyncExitStack() as stack:
        runners = {}
        for name, build in builders.items():
            body = Body(waits)
            runners[name] = body, await stack.enter_async_context(build(workload, body))
            if warm_up is None:
                await runners[name][1]()
            else:
                async with build(warm_up, Body()) as run:
                    await run()
        samples = {name: [] for name in runners}
        for _ in range(repeats):
            for name, (body, run) in runners.items():
                body.runs = 0
                samples[name].append(await timed(run))
                assert body.runs == len(workload.tasks), f"{name} ran {body.runs} steps of {workload.name}"
    return {name: Times(*map(statistics.median, zip(*times, strict=True))) for name, times in samples.items()}


async def timed(run):
    # Otherwise each contender's collections would walk the others' graphs and imports.
    gc.collect()
    gc.freeze()
    try:
        wall, cpu = time.perf_counter(), time.process_time()
        await run()
        return Times(time.perf_counter() - wall, time.process_time() - cpu)
    finally:
        gc.unfreeze()


def print_table(title, headings, rows):
    """As Markdown, a row as soon as it is there."""
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print_row(row)


def print_row(cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
