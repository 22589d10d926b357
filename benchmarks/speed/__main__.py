import argparse
import asyncio
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import DATA
from benchmarks.speed import agents, latency, overhead, reading, scheduling, tables

PARTS = {
    "memory": overhead.in_memory,
    "journal": overhead.with_journal,
    "scale": overhead.at_scale,
    "workflows": scheduling.over_critical_path,
    "slots": scheduling.on_few_slots,
    "agents": agents.simulation,
    "replan": latency.failure_to_replanner,
    "streams": latency.many_streams,
    "startup": latency.start_up,
    "providers": latency.first_request,
    "listing": reading.listing,
    "report": reading.report,
    "tables": tables.csv_files,
}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed", description="Run it on an idle machine."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--repeats", type=int, default=5, help="of each CPU measurement")
    parser.add_argument("--chart", type=Path, help="where the part `memory` writes its SVG chart")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that it all runs")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"unknown part {unknown[0]!r}")
    peers = ", ".join(f"{name} {version(name)}" for name in ("langgraph", "pydantic-graph"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}; {peers}")
    for part in options.parts or PARTS:
        asyncio.run(PARTS[part](options))


if __name__ == "__main__":
    main()
