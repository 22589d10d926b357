"""What a local model of a few billion parameters is asked, and what its grammar lets it write."""

import json

import pytest

from goalgraph import tool
from goalgraph.agent.prompting import worked_examples
from goalgraph.agent.schemas import schema_violations
from goalgraph.testing import ScriptedModel
from tests.support.agents import Tools, direct, last_text, run_goal

pytestmark = pytest.mark.anyio

LIMA = {"id": "a", "description": "Look it up", "tool": "population", "args": {"city": "Lima"}}
TWICE = {"id": "b", "description": "Double it", "code": "2 * a"}
PLAN = {"steps": [LIMA, TWICE], "answer": "It is {{b}}."}


def compact(**scripts):
    model = ScriptedModel(**scripts)
    model.traits = model.traits._replace(local=True, compact=True)
    return model


def assistant(step_id, name="assistant", **args):
    return {"id": step_id, "description": "Judge", "tool": name, "args": args}


async def test_the_grammar_leaves_out_the_faults_that_such_a_model_makes():
    model = compact(planner=[PLAN])
    assert (await run_goal(model, Tools())).answer == "It is 20."
    [request] = model.requests
    add = {"id": "b", "description": "Add", "tool": "add"}
    fine = [
        PLAN,
        {**PLAN, "steps": [LIMA, {**add, "args": {"a": "{{a}}", "b": 1}}]},
        {**PLAN, "steps": [LIMA, assistant("b", reads=["a"], tools=["echo"])]},
        {"steps": [], "answer": "Hello."},
        {"steps": [], "unmet": "No tool can."},
    ]
    faulty = [
        {**PLAN, "steps": [LIMA, assistant("b", tools=["echo"])]},
        {**PLAN, "more": True},
        {**PLAN, "steps": [{**LIMA, "tool": "census"}]},
        {**PLAN, "steps": [{**LIMA, "args": {"city": "Lima", "state": "open"}}]},
        {**PLAN, "steps": [{**LIMA, "code": "1"}]},
        {**PLAN, "steps": [{**TWICE, "for_each": "ticket"}]},
    ]
    assert [plan for plan in fine + faulty if not schema_violations(plan, request.schema)] == fine


async def test_a_call_of_the_assistant_is_a_sub_agent_whose_output_code_can_use():
    steps = [LIMA, assistant("pick", reads=["a"]), {**TWICE, "code": "sum(pick)"}]
    model = compact(planner=[{**PLAN, "steps": steps}], executor='{"answer": [10, 5]}', native_tools=False)
    result = await run_goal(model, Tools())
    spec = result.record.steps["pick"].node.spec
    assert (result.answer, spec["depends_on"], spec["tools"]) == ("It is 15.", ["a"], [])


async def test_the_assistant_is_shown_all_that_its_input_came_from_and_what_each_is():
    steps = [LIMA, {**LIMA, "id": "other"}, TWICE, assistant("c", reads=["b"])]
    model = compact(planner=[{"steps": steps, "answer": "{{c}} {{other}}"}], executor="Many")
    result = await run_goal(model, Tools())
    assert result.record.steps["c"].node.spec["depends_on"] == ["a", "b"]
    assert '<data source="b: Double it">\n20' in model.asked("executor")[0].text


async def test_a_repair_that_writes_a_value_in_place_of_its_input_goes_back():
    repairs = [{"reason": "Mended", "steps": [{"id": "b", "code": code}]} for code in ("2 * 7", "2 * a")]
    model = compact(planner=[{**PLAN, "steps": [LIMA, {**TWICE, "code": "a[0]"}]}], replanner=repairs)
    assert (await run_goal(model, Tools())).answer == "It is 20."
    assert "must compute its result from a" in last_text(model.requests[-1])


async def test_a_tool_that_is_named_assistant_stays_a_tool():
    steps = [assistant("a"), assistant("b", "assistant_", reads=["a"])]
    model = compact(planner=[{"steps": steps, "answer": "{{a}} {{b}}"}], executor="theirs")
    result = await run_goal(model, tool(name="assistant")(lambda: "mine"))
    assert result.answer == "mine theirs"
    assert not schema_violations({"steps": steps, "answer": ""}, model.requests[0].schema)


async def test_an_answer_that_uses_no_output_is_left_to_the_writer():
    model = compact(planner=[{"steps": [LIMA], "answer": "It is 7."}], synthesizer=["It is 10."])
    result = await run_goal(model, Tools())
    assert result.answer == "It is 10." and "used no output" in result.record.revisions[0].patch.reason


async def test_faulty_code_is_first_repaired_alone_and_never_replaced_by_a_call():
    faulty = {"id": "b", "code": "sum(a, a)"}
    repair = {"reason": "a is a number", "steps": [TWICE]}
    model = compact(
        planner=[{**PLAN, "steps": [LIMA, {**TWICE, **faulty}]}],
        replanner=[{**repair, "steps": [faulty]}, repair],
    )
    assert (await run_goal(model, Tools())).answer == "It is 20."
    planning, first, repairing = model.requests
    assert not schema_violations({**repair, "steps": [faulty]}, first.schema)
    assert schema_violations({**repair, "steps": [], "unmet": "No."}, first.schema)
    assert all(text in last_text(first) for text in ("10", "sum(a, a)", "Double it", "TypeError"))
    assert "The plan" not in first.text

    assert repairing.messages[:-1] == planning.messages[:-1]
    assert repairing.messages[-1]["content"].startswith(planning.messages[-1]["content"])
    assert "TypeError" in repairing.messages[-1]["content"]
    assert not schema_violations(repair, repairing.schema)
    for faulty in (
        {"steps": [], "drop": ["b"], "answer": "{{a}}"},
        {"steps": [LIMA]},
        {"steps": [{**LIMA, "id": "b"}]},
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


async def test_faulty_code_that_reads_the_context_is_repaired_with_the_context_in_view():
    repair = {"reason": "The key is n", "steps": [{**TWICE, "code": "2 * context['n']"}]}
    model, plan = (
        compact(replanner=[repair]),
        {"steps": [{"id": "b", "code": "context['n'][0]"}], "answer": "{{b}}"},
    )
    assert (await run_goal(model, plan=plan, context={"n": 4711})).answer == 9422
    assert "4711" in last_text(model.requests[0])
