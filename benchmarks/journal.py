"""What the journal costs: CPU time for a no-op step with and without it, and listing a store of many runs.

python -m benchmarks.journal [--steps 1000] [--runs 10000]
"""

import argparse
import asyncio
import tempfile
import time

from goalgraph import Engine, tool
from goalgraph import events as ev
from goalgraph.journal import leases
from goalgraph.journal.store import Store

REPEATS = 5
LAYER = 20
NEEDS = {
    "chain": lambda number: [number - 1] if number else [],
    "fan-out": lambda number: [],
    "layered": lambda number: [number - LAYER, number - number % LAYER - 1] if number >= LAYER else [],
}


async def nothing() -> None:
    """Do nothing."""


async def cpu_per_step(shape, steps, store, *, idempotent):
    """Microseconds, from handing over the goal to its result, in all threads. The best of a few runs."""
    plan = [{"id": number, "tool": "nothing", "depends_on": NEEDS[shape](number)} for number in range(steps)]
    times = []
    async with Engine(store=store, tools=[tool(idempotent=idempotent)(nothing)], model="none") as engine:
        for _ in range(REPEATS):
            began = time.process_time()
            result = await (await engine.start({"goal": shape, "plan": plan})).result()
            times.append(time.process_time() - began)
            assert result.ok
    return min(times) / steps * 1e6


def fill(store, runs):
    for number in range(runs):
        started = ev.RunStarted(
            run_id=leases.new_run_id(), created=time.time(), goal={"goal": f"Goal {number}"}
        )
        lease = leases.create(store, started)
        lease.append([started, ev.RunFinished(status="succeeded" if number % 100 else "failed", reason="")])
        lease.release()


def milliseconds(folder, query):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        with Store(folder) as store:
            query(store)
        times.append(time.perf_counter() - began)
    return min(times) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=10_000)
    options = parser.parse_args()
    print(f"CPU microseconds for a no-op step, {options.steps:,} steps")
    print(f"{'':10}{'in memory':>12}{'journal':>12}{'journal, side effects':>24}")
    for shape in NEEDS:
        with tempfile.TemporaryDirectory() as folder:
            bare, kept, synced = (
                asyncio.run(cpu_per_step(shape, options.steps, store, idempotent=idempotent))
                for store, idempotent in [(None, True), (folder, True), (folder, False)]
            )
        print(f"{shape:10}{bare:12.0f}{kept:12.0f}{synced:24.0f}")
    print(f"\nMilliseconds to open a store of {options.runs:,} runs and list")
    queries = {
        "the newest 50": lambda store: store.runs(),
        "the oldest 50": lambda store: store.runs(offset=max(options.runs - 50, 0)),
        "50 that failed": lambda store: store.runs(status="failed"),
        "a search of all": lambda store: store.runs(search="nowhere"),
    }
    with tempfile.TemporaryDirectory() as folder:
        with Store(folder) as store:
            fill(store, options.runs)
        for name, query in queries.items():
            print(f"{name:22}{milliseconds(folder, query):8.1f}")


if __name__ == "__main__":
    main()
