"""Times workloads under each schedule. The times include validation and writing the journal."""

from __future__ import annotations

import asyncio
import statistics
import tempfile
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from goalgraph.bench.workloads import Workload
from goalgraph.engine import Engine
from goalgraph.errors import GoalgraphError
from goalgraph.tools.define.tool import tool
from goalgraph.views.simulate import Task

Setting = tuple[str, int | None]  # schedule, max_parallel
NO_TIME_LIMITS = dict.fromkeys(("total_timeout", "step_timeout", "tool_timeout"))


@tool(idempotent=True)
async def wait(seconds: float) -> None:
    """Do nothing for so long."""
    await asyncio.sleep(seconds)


def goal_of(workload: Workload, setting: Setting, *, estimates: bool = True) -> dict[str, Any]:
    """A goal whose plan has a `wait` step for each task of the workload."""
    steps = [
        {"id": name, "tool": wait.name, "args": {"seconds": task.seconds}, "depends_on": list(task.needs)}
        | ({"estimate": task.seconds} if estimates else {})
        for name, task in workload.tasks.items()
    ]
    limits = {**NO_TIME_LIMITS, "max_parallel": setting[1]}
    return {"goal": workload.name, "schedule": setting[0], "limits": limits, "plan": {"steps": steps}}


async def time_run(engine: Engine, goal: dict[str, Any]) -> float:
    """Run the goal, and return the seconds from its start to its result."""
    began = perf_counter()
    result = await (await engine.start(goal)).result()
    seconds = perf_counter() - began
    if not result.ok:
        raise GoalgraphError(f"the benchmark run of {goal['goal']} is {result.status}: {result.stop_reason}")
    return seconds


async def measure(
    workloads: Sequence[Workload],
    schedules: Sequence[str],
    sweep: Sequence[int | None],
    repeats: int,
    progress: Callable[[str], None],
) -> list[dict[str, Any]]:
    """Time each workload under each setting. Repeats are interleaved, so that noise affects all alike."""
    settings: list[Setting] = [
        (schedule, slots) for schedule in schedules for slots in ([1] if schedule == "sequential" else sweep)
    ]
    rows = []
    with tempfile.TemporaryDirectory(prefix="goalgraph-bench-") as folder:
        async with Engine(store=folder, tools=[wait], model="none") as engine:
            await time_run(engine, goal_of(Workload("warm-up", {"step": Task(0.001)}), ("eager", None)))
            for workload in workloads:
                progress(f"{workload.name}: {len(settings)} settings, {repeats} times each")
                samples: dict[Setting, list[float]] = {setting: [] for setting in settings}
                for _ in range(repeats):
                    for setting in settings:
                        samples[setting].append(await time_run(engine, goal_of(workload, setting)))
                rows += _rows(workload, samples)
    return rows


def _rows(workload: Workload, samples: dict[Setting, list[float]]) -> list[dict[str, Any]]:
    sequential = statistics.median(samples.get(("sequential", 1), [workload.work]))
    rows = []
    for (schedule, slots), times in samples.items():
        seconds, bound = statistics.median(times), workload.lower_bound(slots)
        row = {
            "workload": workload.name,
            "steps": len(workload.tasks),
            "schedule": schedule,
            "max_parallel": slots,
            "seconds": seconds,
            "fastest": min(times),
            "slowest": max(times),
            "repeats": len(times),
            "speedup": sequential / seconds,
            "lower_bound": bound,
            "over_lower_bound": seconds / bound if bound else None,
            "work": workload.work,
            "critical_path": workload.critical_path,
            "time_scale": workload.scale,
        }
        rows.append(row)
    return rows
