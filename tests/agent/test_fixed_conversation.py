"""Tools and earlier messages stay as they were, and a short window never costs the goal."""

import json
from itertools import pairwise

import pytest

from goalgraph.agent.conversation import tool_message
from goalgraph.agent.excerpts import Excerpts
from goalgraph.agent.history import History
from goalgraph.agent.prompting import as_data, system, user
from goalgraph.testing import ScriptedModel, call
from goalgraph.tools.define.tool import tool
from tests.support.agents import Tools, direct, engine_for, last_text, offered, run_goal
from tests.support.runs import ended

pytestmark = pytest.mark.anyio

ONE_STEP = {"steps": [{"id": "s", "description": "Count people"}], "answer": "It is {{s}}"}


def assert_only_grows(requests):
    assert len(requests) > 1
    for before, after in pairwise(requests):
        assert after.messages[: len(before.messages)] == before.messages
        assert (offered(after), after.schema) == (offered(before), before.schema)


def ledgers(count, words=3):
    def made(number):
        description = f"Read ledger {number}. " + "It has many entries. " * words
        return tool(name=f"ledger_{number}", description=description, idempotent=True)(lambda: number)

    return [made(number) for number in range(count)]


async def test_a_found_tool_a_long_result_and_the_last_turn_change_nothing():
    script = [
        call("search_tools", query="echo argument"),
        call("call_tool", name="echo", args={"value": "word " * 10_000}),
        "37",
    ]
    model, tools = ScriptedModel(executor=script), Tools()
    result = await run_goal(model, *ledgers(9), tools, plan=ONE_STEP, max_tools=3, limits={"max_turns": 3})
    assert result.answer == "It is 37" and "echo" not in offered(model.requests[0])
    assert "read_output with id" in last_text(model.requests[2])
    assert_only_grows(model.requests)


@pytest.mark.parametrize("context", [None, "word " * 10_000], ids=["plain", "with an excerpt"])
async def test_a_later_round_has_the_tools_of_the_first(context):
    first = {"steps": [{"id": "long", "code": "'word ' * 10000"}], "more": True}
    reading = [call("read_output", id="context", offset=30_000)] if context else []
    model = ScriptedModel(planner=[first, *reading, {"steps": [], "answer": "Read."}])
    assert (await run_goal(model, Tools(), context=context)).answer == "Read."
    assert ("read_output with id" if context else "a code step can read") in last_text(model.requests[1])
    assert "Error" not in last_text(model.requests[-1])
    assert_only_grows(model.requests)


async def test_what_a_person_adds_during_a_wait_is_appended():
    model = ScriptedModel(executor=[call("pay", amount=5), "paid"], replanner={"steps": []})
    async with engine_for(model, Tools()) as engine:
        waiting = await ended(engine.start({"goal": "Pay", "plan": ONE_STEP}))
        await ended(engine.inform(waiting.run_id, "Use euros"))
        assert (await ended(engine.approve(waiting.run_id))).ok
    assert "Use euros" in last_text(model.asked("executor")[1])
    assert_only_grows(model.asked("executor"))


def test_trimming_leaves_out_the_thinking_that_came_before_it():
    def turn(number, size):
        thinking = [{"type": "thinking", "signature": f"signed {number}"}]
        asking = {"role": "assistant", "content": None, "thinking_blocks": thinking}
        return [asking, tool_message(str(number), as_data("tool", "x " * size))]

    history = History([system("Rules."), user("Task.")], Excerpts())
    for number in range(3):
        history.add(turn(number, 500), "gist")
    assert json.dumps(history.messages(2000)).count("signed") == 3
    history.add(turn(3, 1500), "gist")
    trimmed = history.messages(2000)
    assert "signed" not in json.dumps(trimmed)
    history.add(turn(4, 10), "gist")
    assert history.messages(2000) == [*trimmed, *turn(4, 10)]


async def test_the_tool_list_gives_way_before_the_goal():
    goal = " ".join(f"Check entry {number}." for number in range(200)) + " Use ledger_41."
    model = ScriptedModel(
        planner={"steps": [direct("a", "ledger_41")], "answer": "{{a}}"}, context_tokens=4096
    )
    result = await run_goal(model, *ledgers(60, words=20), goal=goal, max_tools=100)
    sent = model.requests[0].text
    assert result.answer == 41 and goal in sent and "ledger_41(" in sent and "many entries" not in sent
    assert any("context window of 4,096 tokens" in warning for warning in result.warnings)


async def test_a_goal_that_cannot_fit_is_refused_and_not_sent():
    model = ScriptedModel(planner=ONE_STEP, context_tokens=4096)
    result = await run_goal(model, Tools(), goal="Check this too. " * 2000)
    assert result.status == "failed" and not model.requests
    assert "window is 4,096" in result.stop_reason and "context_tokens" in result.stop_reason
