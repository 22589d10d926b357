"""Each saving that `why` offers, against a real run with that change, on a virtual clock."""

import asyncio
import random
import re
from copy import deepcopy

import pytest

from goalgraph import Retry, ToolError, tool
from goalgraph.bench.measuring import NO_TIME_LIMITS
from goalgraph.plan.scoping import nested
from goalgraph.testing import ScriptedModel, call, reply
from goalgraph.views.why import why_json
from tests.support.clock import on_virtual_clock
from tests.support.random_plans import random_goal, real_run, sleeper


def about(seconds):
    return pytest.approx(seconds, abs=0.01)


def sleep(step_id, seconds, tool="plain", **fields):
    return {"id": step_id, "tool": tool, "args": {"seconds": seconds}, **fields}


def goal_of(plan=None, **limits):
    return {"goal": "Wait", "plan": plan, "limits": {**NO_TIME_LIMITS, **limits}}


def offered(record):
    return {saving["text"]: saving["seconds"] for saving in why_json(record)["savings"]}


def with_change(goal, limits, saving):
    """The goal and the tools' limits, changed as a user would after reading the saving."""
    goal, limits = deepcopy(goal), deepcopy(limits)
    specs = {spec["id"]: spec for step in goal["plan"] for spec in nested(step)}
    name = re.search(r"(?: of (?:\S*/)?([^\s,]+)|$)", saving["text"].removesuffix(","))[1]
    match saving["kind"]:
        case "schedule":
            goal["schedule"] = "eager"
        case "max_parallel":
            (specs[name] if name else goal["limits"])["max_parallel"] = None
        case "lock":
            goal["resources"]["db"] = 1000
        case "concurrency" | "rate_limit":
            del limits[name][saving["kind"]]
        case "edge":
            need, step = (each.rpartition("/")[2] for each in saving["edge"])
            specs[step]["depends_on"].remove(need)
    return goal, limits


@pytest.mark.slow
def test_the_savings_of_random_plans_are_those_of_real_reruns():
    kinds = set()
    for seed in range(40):
        goal, limits = random_goal(seed)
        record = real_run(goal, limits)
        for saving in why_json(record)["savings"]:
            rerun = real_run(*with_change(goal, limits, saving))
            assert saving["seconds"] == about(record.seconds - rerun.seconds), (seed, saving)
            kinds.add(saving["kind"])
    assert kinds == {"schedule", "max_parallel", "lock", "concurrency", "rate_limit", "edge"}


def test_a_fan_out_whose_items_have_steps_of_their_own():
    steps = [sleep("a", 0.5), sleep("b", 0.8, depends_on=["a"])]
    record = real_run(goal_of([{"id": "each", "for_each": [*range(5)], "max_parallel": 1, "steps": steps}]))
    assert offered(record) == {
        "lifting the max_parallel of each": about(5.2),
        "dropping the edge each[0]/a → each[0]/b, in every item, which carries no data": about(2.5),
    }


def test_a_queue_for_a_tool_is_no_work():
    plan = [sleep(name, 1, "capped") for name in "abcd"]
    why = why_json(real_run(goal_of(plan), {"capped": {"concurrency": 1}}))
    figures = [why["parallelism"], why["total_work"], why["tool_seconds"], why["critical_path"]["seconds"]]
    assert figures == about([1, 4, 4, 1])
    assert [step["seconds"] for step in why["steps"]] == about([1] * 4)


@pytest.mark.parametrize("settings", [{}, {"capped": {"cache": 60}}])
def test_calls_side_by_side_in_one_step_queue_too(settings):
    model = ScriptedModel(steps={"all": [reply(*(call("capped", seconds=n) for n in (1, 2, 3))), "Done."]})
    goal = goal_of({"steps": [{"id": "all", "description": "Wait"}], "answer": "{{all}}"})
    record = real_run(goal | {"tool_settings": settings}, {"capped": {"concurrency": 1}}, model=model)
    assert offered(record) == {"lifting the concurrency of capped, which is 1": about(3)}
    assert why_json(record)["total_work"] == about(6)


def test_no_saving_is_offered_that_a_limit_behind_it_would_take_back():
    plan = [sleep(name, 1, "capped") for name in "abcd"]
    assert offered(real_run(goal_of(plan, max_parallel=1), {"capped": {"concurrency": 1}})) == {}


def test_planning_looking_replanning_answering_and_retries():
    tries = []

    @tool
    async def flaky(fails: int) -> None:
        """Fail at first."""
        tries.append(1)
        if len(tries) <= fails:
            raise Retry(after=2)

    @tool
    async def down() -> None:
        """Fail."""
        raise ToolError("down")

    def run(planning=3, looking=4, replanning=5, answering=6, retry=1):
        tries.clear()
        random.seed(0)  # for the jitter of the retry
        good, last = sleep("b", 1, depends_on=["a"]), sleep("c", 1, depends_on=["b"])
        first = [
            {"id": "a", "tool": "flaky", "args": {"fails": retry}},
            {"id": "b", "tool": "down", "on_error": "fail", "depends_on": ["a"]} if replanning else good,
            last,
        ]
        extra = sleep("d", 1, depends_on=["c"])
        plans = [
            reply({"steps": first if looking else [*first, extra], "more": bool(looking)}, delay=planning)
        ]
        model = ScriptedModel(
            planner=[*plans, reply({"steps": [extra]}, delay=looking)],
            replanner=reply({"steps": [good]}, delay=replanning),
            synthesizer=reply("Done.", delay=answering),
        )
        return real_run(goal_of(), tools=[flaky, down], model=model)

    record = run()
    savings = {saving["kind"]: saving["seconds"] for saving in why_json(record)["savings"]}
    for kind in ("planning", "looking", "replanning", "answering", "retry"):
        assert savings[kind] == pytest.approx(record.seconds - run(**{kind: 0}).seconds, abs=0.01), kind


def test_a_person_s_delay():
    def run(delay):
        async def answered(engine):
            plan = [{"id": "q", "ask": "Go on?"}, sleep("a", 1, depends_on=["q"]), sleep("beside", 3)]
            handle = await engine.start(goal_of(plan))
            await asyncio.sleep(delay)
            await engine.answer(handle.run_id, "Yes")
            return (await handle.result()).record

        return on_virtual_clock(answered, tools=[sleeper("plain")])

    record = run(2.9)
    assert offered(record)["no waits for people"] == about(record.seconds - run(0.001).seconds)
