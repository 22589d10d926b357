"""What a step costs when it does nothing."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.speed import contenders
from benchmarks.speed.timing import interleaved, print_row, print_table, timed
from goalgraph.bench.report import Bar, bar_chart
from goalgraph.bench.workloads import from_shape

SHAPES = ("chain", "fan-out", "layered")


async def compare(title, builders, options, waits=False):
    steps = 30 if options.quick else 1000
    print_table(title, ["shape", *builders, "goalgraph / LangGraph's better"], [])
    groups = {}
    for shape in SHAPES:
        times = await interleaved(builders, from_shape(shape, steps, 0), options.repeats, waits=waits)
        micros = {name: each.cpu / steps * 1e6 for name, each in times.items()}
        better = min(value for name, value in micros.items() if name.startswith("LangGraph"))
        print_row(
            [shape, *(f"{value:,.0f}" for value in micros.values()), f"{micros['goalgraph'] / better:.2f}"]
        )
        groups[shape] = [
            Bar(name, value, f"{value:,.0f} µs", name == "goalgraph") for name, value in micros.items()
        ]
    return groups


async def in_memory(options):
    groups = await compare("CPU µs per no-op step, in memory", contenders.ALL, options)
    if options.chart:
        legend = "1,000 async steps that do nothing, in memory. Shorter is better."
        options.chart.write_text(bar_chart("CPU time per step", legend, groups), encoding="utf-8")
    await compare("CPU µs per step that awaits once, in memory", contenders.ALL, options, waits=True)


async def with_journal(options):
    for fsync, title in ((False, "committed"), (True, "committed and synced to disk")):
        with tempfile.TemporaryDirectory() as folder:
            builders = {
                name: partial(build, folder=Path(folder), fsync=fsync)
                for name, build in contenders.DURABLE.items()
            }
            await compare(f"CPU µs per no-op step, {title} before each step", builders, options)


async def at_scale(options):
    small, large = (30, 300) if options.quick else (1000, 100_000)
    headings = [
        "shape",
        f"µs at {small:,}",
        f"µs at {large:,}",
        "ratio",
        f"kB at {small:,}",
        f"kB at {large:,}",
        "ratio",
    ]
    print_table(
        "Time and peak memory per step, by the size of the plan, on the default 32 slots", headings, []
    )
    for shape in SHAPES:
        micros, kilobytes = [], []
        for steps in (small, large):
            async with contenders.goalgraph(
                from_shape(shape, steps, 0), contenders.Body(waits=False), slots=32
            ) as run:
                times = sorted([(await timed(run)).wall for _ in range(9 if steps == small else 1)])
                micros.append(times[len(times) // 2] / steps * 1e6)
                tracemalloc.start()
                await run()
                kilobytes.append(tracemalloc.get_traced_memory()[1] / steps / 1000)
                tracemalloc.stop()
        cells = [*(f"{each:.0f}" for each in micros), f"{micros[1] / micros[0]:.2f}"]
        print_row(
            [shape, *cells, *(f"{each:.1f}" for each in kilobytes), f"{kilobytes[1] / kilobytes[0]:.2f}"]
        )
