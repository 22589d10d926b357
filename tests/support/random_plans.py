"""Random goals with groups, fan-outs, locks and limits, whose steps only sleep."""

import asyncio
import random

from goalgraph import tool
from goalgraph.bench.measuring import NO_TIME_LIMITS
from tests.support.clock import on_virtual_clock


def sleeper(name, **options):
    async def sleep(seconds: float, more: float = 0) -> None:
        """Sleep."""
        await asyncio.sleep(seconds + more)

    return tool(sleep, name=name, idempotent=True, **options)


def random_goal(seed):
    """A goal, and the limits that its tools have of themselves."""
    rng = random.Random(seed)

    def steps(prefix, count, depth):
        ids = [f"{prefix}{number}" for number in range(count)]
        return [step(own, ids[:number], depth) for number, own in enumerate(ids)]

    def step(own, earlier, depth):
        spec = {"id": own, "depends_on": rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 2])))}
        if rng.random() < 0.3:
            spec["locks"] = ["db"]
        if depth < 2 and rng.random() < 0.3:
            spec["for_each"] = [rng.uniform(0, 1) for _ in range(rng.randint(2, 4))]
        if depth < 2 and rng.random() < 0.3:
            spec["steps"] = steps(f"{own}_", rng.randint(2, 3), depth + 1)
        else:
            spec |= {"tool": rng.choice(["plain", "plain", "capped", "rated"])}
            spec["args"] = {"seconds": rng.uniform(0.2, 3), "more": "{{item}}" if "for_each" in spec else 0}
        if ("for_each" in spec or "steps" in spec) and rng.random() < 0.6:
            spec["max_parallel"] = rng.randint(1, 2)
        return spec

    goal = {
        "goal": f"Random plan {seed}",
        "schedule": rng.choice(["eager", "eager", "eager", "levels", "sequential"]),
        "limits": {**NO_TIME_LIMITS, "max_parallel": rng.choice([None, None, 1, 2, 4])},
        "resources": {"db": rng.randint(1, 2)},
        "plan": steps("s", rng.randint(3, 7), 0),
    }
    limits = {
        "capped": {"concurrency": rng.randint(1, 2)},
        "rated": {"rate_limit": f"{rng.randint(1, 2)}/4s"},
    }
    return goal, limits


def real_run(goal, limits=None, **options):
    """The record of a run on the virtual clock."""
    tools = [sleeper(name, **(limits or {}).get(name, {})) for name in ("plain", "capped", "rated")]

    async def run(engine):
        result = await (await engine.start(goal)).result()
        assert result.ok, result.stop_reason
        return result.record

    return on_virtual_clock(run, tools=[*tools, *options.pop("tools", ())], **options)
