"""One plan for many inputs, on either driver."""

import asyncio
import json
from datetime import date

import pytest

from goalgraph.journal import plans
from goalgraph.testing import ScriptedModel, reply
from tests.support.stage import step

pytestmark = pytest.mark.anyio

PLAN = {"steps": [step("echo", "{{context.city}}")], "answer": "{{echo}}"}


async def job(engine, context, **keys):
    goal = {"goal": "Name the city", "context": context, "reuse_plan": True, **keys}
    return await (await engine.start(goal)).result()


async def test_the_planner_sees_no_value_and_its_plan_serves_later_runs(open_engine):
    model = ScriptedModel(planner=PLAN)
    async with open_engine(model) as engine:
        first = await job(engine, {"city": "Lyon", "stock": {"ann@example.org": 4711}})
    async with open_engine(model) as engine:
        second = await job(engine, {"city": "Oslo", "stock": {"bo@example.org": 1}})
        (kept,) = plans.all_kept(engine.store)
    assert (first.answer, second.answer, second.usage["model_calls"]) == ("Lyon", "Oslo", 0)
    assert (first.reused_plan, second.reused_plan, kept.successes) == (None, kept.shared.id, 2)
    assert second.history[0]["reason"] == f"kept plan {kept.shared.id}, from run {first.run_id}"
    (request,) = model.requests
    shown = json.dumps(request.messages)
    assert "{string: integer}" in shown
    assert not any(value in shown for value in ("Lyon", "ann@", "4711", date.today().isoformat()))


async def test_runs_that_start_together_share_one_planning(open_engine):
    model = ScriptedModel(planner=reply(PLAN, delay=0.1))
    async with open_engine(model) as engine:
        results = await asyncio.gather(*(job(engine, {"city": f"city {n}"}) for n in range(5)))
    assert [result.answer for result in results] == [f"city {n}" for n in range(5)]
    assert len(model.requests) == 1


async def test_a_plan_whose_run_failed_is_not_kept(open_engine):
    broken = {"steps": [step("echo", fail=True)], "answer": "{{echo}}"}
    async with open_engine(ScriptedModel(planner=[broken, PLAN])) as engine:
        assert not (await job(engine, {"city": "Lyon"}, replan="never")).ok
        assert plans.all_kept(engine.store) == []
        assert (await job(engine, {"city": "Oslo"}, replan="never")).answer == "Oslo"


async def test_other_instructions_get_a_plan_of_their_own(open_engine):
    model = ScriptedModel(planner=PLAN)
    async with open_engine(model) as engine:
        for rule in ("Be brief.", "Be kind.", "Be brief."):
            await job(engine, {"city": "Lyon"}, instructions=rule)
    assert [request.messages[0]["content"].split("\n")[-1] for request in model.requests] == [
        "Be brief.",
        "Be kind.",
    ]


async def test_an_input_without_a_needed_field_is_refused_and_costs_no_planning(open_engine):
    model, shared = ScriptedModel(planner=PLAN), {"fields": {"city": "string"}}
    async with open_engine(model) as engine:
        lacking = await job(engine, {}, reuse_plan=shared)
        whole = await job(engine, {"city": "Oslo"}, reuse_plan=shared)
    assert "it has no value for 'city'" in lacking.stop_reason and lacking.steps == []
    assert (whole.answer, len(model.requests)) == ("Oslo", 1)


async def test_a_typed_result(open_engine):
    async with open_engine() as engine:
        handle = await engine.start("Name the day", plan=[step("day", "2027-03-01")], output_type=date)
        assert (await handle.result()).output == date(2027, 3, 1)
