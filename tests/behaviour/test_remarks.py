"""What a tool leaves out or assumes reaches every model that sees its result, and the user."""

import json
from types import SimpleNamespace

import pytest

from goalgraph import Context, tool
from goalgraph.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio

LEFT_OUT = "left out the totals in line 4"
READ = {"id": "rows", "tool": "sales"}


@tool(idempotent=True)
def sales(context: Context) -> list[dict]:
    """List the sales."""
    context.remark(LEFT_OUT, warn=True)
    return [{"amount": 1}, {"amount": 5}]


@pytest.fixture
def stage():
    return SimpleNamespace(tools=lambda: [sales])


def told(request):
    return LEFT_OUT in json.dumps(request.messages)


async def test_a_remark_follows_the_data_to_sub_agents_and_the_writer(drive):
    model = ScriptedModel("fine")
    steps = [
        READ,
        {"id": "doubled", "code": "[row['amount'] * 2 for row in rows]"},
        {"id": "reads", "description": "Comment on {{doubled}}"},
        {"id": "each", "for_each": "{{doubled}}", "description": "Comment on {{item}}"},
        {"id": "apart", "description": "Say hello"},
    ]
    result = await drive(steps, model=model)
    assert result.steps["rows"].output == [{"amount": 1}, {"amount": 5}]
    assert [LEFT_OUT in warning for warning in result.warnings] == [True]
    assert [request.step for request in model.requests if not told(request)] == ["apart"]
    assert len(model.asked("synthesizer")) == 1


async def test_a_sub_agent_gets_the_remark_with_its_own_call(drive):
    model = ScriptedModel("six", executor=[call("sales"), "six"])
    await drive([{"id": "a", "description": "Add up"}], model=model)
    assert [told(request) for request in model.asked("executor")] == [False, True]


async def test_the_replanner_gets_it(drive):
    model = ScriptedModel("none", replanner={"reason": "no way", "steps": []})
    await drive([READ, {"id": "bad", "code": "rows[9]"}, {"id": "end", "code": "bad"}], model=model)
    assert told(model.asked("replanner")[0])


async def test_the_planners_next_round_gets_it(drive):
    model = ScriptedModel(planner=[{"steps": [READ], "more": True}, {"steps": [], "answer": "six"}])
    result = await drive(model=model)
    assert (result.answer, [told(request) for request in model.requests]) == ("six", [False, True])


async def test_the_planner_of_a_subgoal_gets_it(drive):
    model = ScriptedModel("six", planner={"steps": [{"id": "sum", "code": "6"}], "answer": "{{sum}}"})
    await drive([READ, {"id": "sub", "subgoal": "Add up {{rows}}"}], model=model)
    assert told(model.asked("planner")[0])
