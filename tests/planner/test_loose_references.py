import pytest

from goalgraph.testing import ScriptedModel
from tests.support.agents import Tools, direct, last_text, run_goal

pytestmark = pytest.mark.anyio

ORDER = direct("order", "echo", {"value": {"id": 7}})


def plan(value, answer="{{use}}", **keys):
    return {"steps": [ORDER, direct("use", "echo", {"value": value}, **keys)], "answer": answer}


@pytest.mark.parametrize(
    "faulty",
    [
        *map(plan, ["{order.id}", "No. ${order.id}", "$order.id", "$1", "${1}", "<order.id>", "#E1"]),
        plan("$1 * 2", depends_on=["order"]),
        plan({"deep": ["{item.id}"]}, for_each=[{"id": 7}]),
        plan("{{order.id}}", "It is {use}."),
        plan("{{order.id}}", "use"),
    ],
)
async def test_a_reference_in_another_notation_goes_back_for_repair(faulty):
    tools, model = Tools(), ScriptedModel(planner=[faulty, plan("{{order.id}}")])
    result = await run_goal(model, tools)
    assert result.answer == 7 and "double braces" in last_text(model.requests[1])
    assert all(value in ({"id": 7}, 7) for _, value in tools.calls)


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("{name}", "Go"),
        ("$1.50", "Go"),
        ("Take $1 off", "Go"),
        ("$25", "Go"),
        ("$1", "Bid $1"),
        ("a{1}", "Go"),
    ],
)
async def test_other_braces_and_dollars_are_text(text, goal):
    assert (await run_goal(ScriptedModel(planner=[plan(text)]), Tools(), goal=goal)).answer == text


async def test_a_patch_is_checked_too_and_a_persons_plan_is_not():
    patches = [{"steps": [direct("use", "echo", {"value": text})]} for text in ("{order.id}", "{{order.id}}")]
    steps = [ORDER, direct("use", "broken"), direct("own", "echo", {"value": "{order} {{use}}"})]
    result = await run_goal(
        ScriptedModel(replanner=patches), Tools(), plan={"steps": steps, "answer": "{{own}}"}
    )
    assert result.answer == "{order} 7"
