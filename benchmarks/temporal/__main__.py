"""Steps a second on Temporal with 1, 2 and 4 worker processes, beside the local driver."""

import argparse
import asyncio
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.metadata import version

import psutil

from benchmarks.temporal import waiting
from goalgraph import Engine
from tests.support.temporal import can_serve, dev_server, own_queue


def goal(steps, seconds, parallel, *, chained=False):
    plan = [
        {"id": n, "tool": "wait", "args": {"seconds": seconds}, "depends_on": [n - 1] * (chained and n > 0)}
        for n in range(steps)
    ]
    return {"goal": "Wait", "model": "none", "plan": plan, "limits": {"max_parallel": parallel}}


@contextmanager
def workers(backend, count, slots):
    command = [sys.executable, "-m", "goalgraph", "worker", "--backend", backend, "--slots", str(slots)]
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            started.append(subprocess.Popen([*command, "--tools", waiting.__file__], stderr=subprocess.PIPE))
            stack.enter_context(started[-1])
            stack.callback(started[-1].kill)
        for process in started:
            if b"Working for" not in (line := process.stderr.readline()):
                sys.exit(line.decode())
        yield [psutil.Process(process.pid) for process in started]


def cpu(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


async def timed(engine, given, repeats):
    """The median seconds from the start to the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = await (await engine.start(given)).result()
        times.append(time.perf_counter() - began)
        assert result.ok, result.stop_reason
    return statistics.median(times)


async def measure(name, options, slots, processes, **engine_options):
    steps, wait, repeats = options.steps, options.wait, options.repeats
    links = max(steps // 16, 1)
    async with Engine(**engine_options) as engine:
        await timed(engine, goal(slots, 0.1, None), 1)  # every worker's imports
        before = cpu(processes)
        # Temporal is kept supplied, so that only the workers' slots hold steps back.
        parallel = 2 * slots if "backend" in engine_options else slots
        rate = steps / await timed(engine, goal(steps, wait, parallel), repeats)
        used = (cpu(processes) - before) / (steps * repeats)
        link = await timed(engine, goal(links, 0, 1, chained=True), repeats) / links
    cells = [
        name,
        slots,
        f"{rate:.1f}",
        f"{rate * wait / slots:.0%}",
        f"{used * 1e3:.1f}",
        f"{link * 1e3:.1f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.temporal", description=__doc__)
    parser.add_argument("--address", metavar="HOST:PORT", help="a server; default: start a dev server")
    parser.add_argument("--steps", type=int, default=320)
    parser.add_argument("--wait", type=float, default=0.5, help="seconds that each step waits")
    parser.add_argument("--slots", type=int, default=8, help="of each worker")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not (options.address or can_serve()):
        sys.exit("Skipped: Temporal's `temporal` command is not on the PATH")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, temporalio {version('temporalio')}")
    print(f"{options.steps} steps that wait {options.wait:g} s each; the median of {options.repeats}\n")
    print(
        "| driver | slots | steps a second | of what the slots allow | CPU ms a step | ms a step in a chain |"
    )
    print("|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as home,
        nullcontext(options.address) if options.address else dev_server() as address,
    ):
        os.environ["GOALGRAPH_HOME"] = home
        for slots in (options.slots, 4 * options.slots):
            asyncio.run(measure("local", options, slots, [psutil.Process()], tools=[waiting.wait]))
        for count in (1, 2, 4):
            backend, name = own_queue(address), f"Temporal, {count} worker{'s' * (count > 1)}"
            with workers(backend, count, options.slots) as processes:
                asyncio.run(measure(name, options, count * options.slots, processes, backend=backend))


if __name__ == "__main__":
    main()
