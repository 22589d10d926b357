"""What a local model of a few billion parameters is asked, and what its grammar lets it write."""

import json

import pytest

from goalgraph.agent.prompting import worked_examples
from goalgraph.agent.schemas import schema_violations
from goalgraph.testing import ScriptedModel
from tests.support.agents import Tools, direct, run_goal

pytestmark = pytest.mark.anyio

LIMA = {"id": "a", "description": "Look it up", "tool": "population", "args": {"city": "Lima"}}
TWICE = {"id": "b", "description": "Double it", "code": "2 * a"}
PLAN = {"steps": [LIMA, TWICE], "answer": "It is {{b}}."}


def compact(**scripts):
    model = ScriptedModel(**scripts)
    model.traits = model.traits._replace(local=True, compact=True)
    return model


async def test_the_grammar_leaves_out_the_faults_that_such_a_model_makes():
    model = compact(planner=[PLAN])
    assert (await run_goal(model, Tools())).answer == "It is 20."
    [request] = model.requests
    add = {"id": "b", "description": "Add", "tool": "add"}
    fine = [
        PLAN,
        {**PLAN, "steps": [LIMA, {**add, "args": {"a": "{{a}}", "b": 1}}]},
        {
            **PLAN,
            "steps": [LIMA, {"id": "b", "description": "Judge", "depends_on": ["a"], "tools": ["echo"]}],
        },
        {"steps": [], "answer": "Hello."},
        {"steps": [], "unmet": "No tool can."},
    ]
    faulty = [
        {**PLAN, "answer": "b"},
        {**PLAN, "answer": "It is 20."},
        {**PLAN, "more": True},
        {**PLAN, "steps": [{**LIMA, "tool": "census"}]},
        {**PLAN, "steps": [{**LIMA, "args": {"city": "Lima", "state": "open"}}]},
        {**PLAN, "steps": [{**LIMA, "code": "1"}]},
        {**PLAN, "steps": [{**TWICE, "for_each": "ticket"}]},
    ]
    assert [plan for plan in fine + faulty if not schema_violations(plan, request.schema)] == fine


async def test_a_repair_begins_as_the_plan_did_and_can_only_replace_what_failed():
    repair = {"reason": "a is a number", "steps": [TWICE]}
    model = compact(planner=[{**PLAN, "steps": [LIMA, {**TWICE, "code": "sum(a, a)"}]}], replanner=[repair])
    assert (await run_goal(model, Tools())).answer == "It is 20."
    planning, repairing = model.requests
    assert repairing.messages[:-1] == planning.messages[:-1]
    assert repairing.messages[-1]["content"].startswith(planning.messages[-1]["content"])
    assert "TypeError" in repairing.messages[-1]["content"]
    assert not schema_violations(repair, repairing.schema)
    for faulty in (
        {"steps": [], "drop": ["b"], "answer": "{{a}}"},
        {"steps": [], "unmet": "No."},
        {"steps": [LIMA]},
    ):
        assert schema_violations({**repair, **faulty}, repairing.schema)


async def test_it_may_give_up_on_a_call_and_a_checked_step_gets_the_full_form():
    giving_up = {"reason": "It is down", "steps": [], "unmet": "The source is down."}
    model = compact(replanner=[giving_up])
    result = await run_goal(model, Tools(), plan={"steps": [direct("a", "broken")], "answer": "{{a}}"})
    assert result.status != "succeeded" and not schema_violations(giving_up, model.requests[0].schema)

    checked = {"id": "a", "code": "1", "expect": "output > 1"}
    repair = {"reason": "It is too low", "steps": [{**checked, "code": "2"}]}
    model = compact(replanner=[repair])
    assert (await run_goal(model, plan={"steps": [checked], "answer": "{{a}}"})).answer == 2
    assert not schema_violations(repair, model.requests[0].schema)


@pytest.mark.parametrize(("tools", "examples"), [(["population"], worked_examples("agent")), ([], [])])
async def test_a_sub_agent_that_calls_tools_in_text_is_shown_examples(tools, examples):
    model = compact(executor='{"answer": "10"}', native_tools=False)
    plan = {"steps": [{"id": "a", "description": "Count", "tools": tools}], "answer": "{{a}}"}
    await run_goal(model, Tools(), plan=plan)
    assert list(model.requests[0].messages[1:-1]) == examples


async def test_an_answer_with_a_schema_is_left_to_the_writer():
    model = compact(planner=[{"steps": [LIMA]}], synthesizer=["10"])
    assert (await run_goal(model, Tools(), output_schema={"type": "integer"})).answer == 10
    assert schema_violations(PLAN, model.requests[0].schema)


def price(product: str) -> float:
    return 5


def inbox() -> list[str]:
    return ["Come to our wedding in Oslo"]


def weather(city: str) -> str:
    return f"rain in {city}"


@pytest.mark.parametrize(("number", "answer"), [(0, "15"), (1, "rain in Oslo")])
async def test_each_worked_example_fits_the_grammar_and_runs(number, answer):
    plan = json.loads(worked_examples("planner", "compact")[2 * number + 1]["content"])
    model = compact(planner=[plan], executor="Oslo")
    result = await run_goal(model, price, inbox, weather)
    assert result.status == "succeeded" and answer in result.answer
    assert not schema_violations(plan, model.requests[0].schema)
