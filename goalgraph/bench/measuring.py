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
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.limiters import ConcurrencyLimiter, RateLimiter
from goalgraph.tools.define.tool import tool
from goalgraph.views.simulate import Call, Task, stage_end, stages

Setting = tuple[str, int | None]  # schedule, max_parallel
NO_TIME_LIMITS = dict.fromkeys(("total_timeout", "step_timeout", "tool_timeout"))
_SHORTEST_SLEEP = 0.001  # a timer is no finer


@tool(idempotent=True)
async def wait(seconds: float) -> None:
    """Do nothing for so long."""
    await asyncio.sleep(seconds)


Limiters = dict[str, tuple[ConcurrencyLimiter | None, list[RateLimiter]]]


@tool(idempotent=True)
async def wait_in_turn(seconds: float, calls: list[tuple[float, float, str]], context: Context) -> None:
    """Do nothing for so long, and queue for each call as the real one would."""
    limiters: Limiters = context.deps

    async def take_turn(delay: float, call: Call) -> None:
        places, rates = limiters.get(call.limit, (None, []))
        if delay > 0:
            await asyncio.sleep(delay)
        if places:
            await places.acquire()
        for rate in rates:
            await rate.wait()
        await asyncio.sleep(call.seconds)
        if places:
            places.release()

    done = 0.0
    for stage in stages(map(Call._make, calls)):
        turns = [take_turn(call.at - done, call) for call in stage]
        await (turns[0] if len(turns) == 1 else asyncio.gather(*turns))
        done = stage_end(stage)
    if seconds - done > _SHORTEST_SLEEP:
        await asyncio.sleep(seconds - done)


TOOLS = [wait, wait_in_turn]


def limiters_of(workload: Workload) -> Limiters:
    """Fresh limiters for one run of the workload, which are that run's `deps`."""
    return {
        name: (ConcurrencyLimiter(size) if size else None, [RateLimiter(*rate) for rate in rates])
        for name, (size, rates) in workload.call_limits.items()
    }


def goal_of(workload: Workload, setting: Setting) -> dict[str, Any]:
    """A goal whose plan has the workload's groups, locks and limits, and a step that waits for each task."""

    def waiting(task: Task) -> dict[str, Any]:
        if any(call.limit in workload.call_limits for call in task.calls):
            args = {"seconds": task.seconds, "calls": [list(call) for call in task.calls]}
            return {"tool": wait_in_turn.name, "args": args}
        return {"tool": wait.name, "args": {"seconds": task.seconds}}

    def steps(names: list[str]) -> list[dict[str, Any]]:
        ids = {name: f"s{number}" for number, name in enumerate(names)}
        return [step(name, ids) for name in names]

    def step(name: str, ids: dict[str, str]) -> dict[str, Any]:
        task, group = workload.tasks[name], workload.groups.get(name)
        spec: dict[str, Any] = {"id": ids[name], "depends_on": [ids[need] for need in task.needs]}
        spec["estimate"] = workload.estimates.get(name, task.seconds)
        if task.locks:
            spec["locks"] = list(task.locks)
        if group is None:
            return spec | waiting(task)
        inner = steps(group.tasks)
        if task.seconds:
            inner.append(
                {"id": "own", "depends_on": [s["id"] for s in inner], "estimate": 0, **waiting(task)}
            )
        return spec | {"steps": inner, "max_parallel": group.max_parallel}

    return {
        "goal": workload.name,
        "schedule": setting[0],
        "limits": {**NO_TIME_LIMITS, "max_parallel": setting[1]},
        "resources": workload.resources,
        "plan": {"steps": steps(workload.top)},
    }


async def time_run(engine: Engine, goal: dict[str, Any], limiters: Limiters | None = None) -> float:
    """Run the goal, and return the seconds from its start to its result."""
    began = perf_counter()
    result = await (await engine.start(goal, deps=limiters)).result()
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
        async with Engine(store=folder, tools=TOOLS, model="none") as engine:
            await time_run(engine, goal_of(Workload("warm-up", {"step": Task(0.001)}), ("eager", None)))
            for workload in workloads:
                progress(f"{workload.name}: {len(settings)} settings, {repeats} times each")
                samples: dict[Setting, list[float]] = {setting: [] for setting in settings}
                for _ in range(repeats):
                    for setting in settings:
                        goal = goal_of(workload, setting)
                        samples[setting].append(await time_run(engine, goal, limiters_of(workload)))
                rows += _rows(workload, samples)
    return rows


def _rows(workload: Workload, samples: dict[Setting, list[float]]) -> list[dict[str, Any]]:
    sequential = statistics.median(samples.get(("sequential", 1), [workload.lower_bound(1)]))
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
            "limited": workload.is_limited,
        }
        rows.append(row)
    return rows
