import asyncio
import re

import pytest

from goalgraph import events as ev
from goalgraph.models.protocol import Reply
from goalgraph.testing import ModelError, ScriptedModel, call, reply
from goalgraph.tools.define.tool import tool
from tests.support.agents import Tools, engine_for, events_of, last_text, offered, run_goal
from tests.support.model_server import ModelServer, completion, error
from tests.support.runs import ended

pytestmark = pytest.mark.anyio

TOKYO = call("population", city="Tokyo")


@pytest.fixture
def tools():
    return Tools()


def one_step(**keys):
    return {"plan": {"steps": [{"id": "s", "description": "Count people", **keys}], "answer": "{{s}}"}}


async def run_step(script, *tools, step=None, model=None, **keys):
    model = ScriptedModel(executor=script, synthesizer="It failed.", **(model or {}))
    result = await run_goal(model, *tools, replan="never", **one_step(**(step or {})), **keys)
    return result.steps["s"], model.asked("executor")


async def test_it_calls_observes_and_answers(tools):
    step, requests = await run_step([TOKYO, "37 million"], tools)
    assert step.output == "37 million"
    assert last_text(requests[1]) == '<data source="population">\n37\n</data>'
    assert requests[1].messages[:2] == requests[0].messages
    assert offered(requests[1]) == offered(requests[0])


async def test_it_sees_its_own_inputs_and_no_others(tools):
    model = ScriptedModel(executor="ok")
    steps = [
        {"id": "mine", "tool": "echo", "args": {"value": "for me"}},
        {"id": "other", "tool": "echo", "args": {"value": "not for me"}},
        {
            "id": "s",
            "description": "Use it",
            "input_from": {"mine": "the phrase"},
            "expected_output": "A word",
        },
    ]
    await run_goal(model, tools, plan={"steps": steps, "answer": "{{s}}"}, context={"unit": "metric"})
    text = model.requests[0].text
    assert all(part in text for part in ("for me", "the phrase", "A word", "metric"))
    assert "not for me" not in text


async def test_a_long_task_stays_whole_and_a_long_output_in_it_is_an_excerpt(tools):
    model, rules = ScriptedModel(executor="ok"), "Be exact. " * 900
    steps = [
        {"id": "page", "tool": "echo", "args": {"value": "x" * 50_000}},
        {"id": "name", "tool": "echo", "args": {"value": "Jo"}},
        {"id": "s", "description": rules + "Sum up {{page}} for {{name}}. " + rules},
    ]
    await run_goal(model, tools, plan={"steps": steps, "answer": "{{s}}"})
    text = last_text(model.requests[0])
    assert f'{rules}Sum up \n<data source="page">' in text
    assert f'</data>\n for <data source="name">Jo</data>. {rules}' in text
    assert text.count("x") < 35_000


async def test_the_calls_of_a_turn_run_at_the_same_time():
    barrier = asyncio.Barrier(3)

    async def meet(name: str) -> str:
        await barrier.wait()
        return name

    step, requests = await run_step([reply(*(call("meet", name=name) for name in "xyz")), "met"], meet)
    assert step.output == "met"
    assert [message["content"].split()[2] for message in requests[1].messages[-3:]] == ["x", "y", "z"]


async def test_one_failure_among_three_calls_repeats_nothing(tools):
    turn = reply(TOKYO, call("broken"), call("write", text="x"))
    step, requests = await run_step([turn, "done"], tools)
    first, second, third = (message["content"] for message in requests[1].messages[-3:])
    assert "37" in first and "the source is down" in second and "written" in third
    assert step.status == "done" and len(tools.calls) == 3


async def test_siblings_finish_while_one_call_waits_for_approval(tools):
    model = ScriptedModel(executor=[reply(call("pay", amount=5), call("write", text="x")), "all done"])
    async with engine_for(model, tools) as engine:
        waiting = await ended(engine.start({"goal": "Pay", **one_step()}))
        assert waiting.status == "waiting" and tools.calls == [("write", "x")]
        result = await ended(engine.approve(waiting.run_id))
    assert result.answer == "all done"
    assert tools.calls == [("write", "x"), ("pay", 5)] and len(model.requests) == 2


@pytest.mark.parametrize(
    ("script", "cause", "turns"),
    [
        ([call("give_up", reason="no such city")], "gave up: no such city", 1),
        (TOKYO, "same call 4 times", 4),
        ([call("population", city=city) for city in "xyz"], "3 failed turns.*no city is called z", 3),
        ([call("nothing"), "", call("add", a="many")], "3 failed turns", 3),
        ([call("broken"), "It is 37."], "every tool call failed.*the source is down", 2),
        ([reply(call("write", text="x"), cut_off=True), "Written."], "every tool call failed.*cut off", 2),
        ([call("search_tools", query="source"), call("broken"), "37"], "every tool call failed", 3),
        (reply("The answer is", cut_off=True), "3 failed turns.*cut off", 3),
    ],
)
async def test_stop_rules(tools, script, cause, turns):
    step, requests = await run_step(script, tools)
    assert step.status == "failed" and re.search(cause, step.error)
    assert len(requests) == turns


async def test_a_good_turn_clears_the_count_of_failed_ones(tools):
    bad = [call("population", city=city) for city in "wxyz"]
    step, _ = await run_step([*bad[:2], TOKYO, *bad[2:], "37"], tools)
    assert step.output == "37"


@pytest.mark.parametrize(("last", "status"), [("3", "done"), (call("write", text="x"), "failed")])
async def test_the_last_turn_is_announced_and_runs_no_call(tools, last, status):
    step, requests = await run_step([TOKYO, call("add", a=1, b=2), last], tools, limits={"max_turns": 3})
    assert step.status == status and ("write", "x") not in tools.calls
    assert offered(requests[2]) == offered(requests[0]) and "your last" in last_text(requests[2])


async def test_a_cut_off_call_is_not_run(tools):
    step, requests = await run_step([reply(call("write", text="half"), cut_off=True), TOKYO, "37"], tools)
    assert "cut off" in last_text(requests[1])
    assert step.output == "37" and tools.calls == [("population", "Tokyo")]


async def test_unreadable_arguments_go_back_to_the_model(tools):
    function = {"name": "write", "arguments": '{"text": '}
    garbled = Reply({"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": function}]})
    step, requests = await run_step([garbled, TOKYO, "37"], tools)
    assert "was not run" in last_text(requests[1]) and step.output == "37"


MISSPELT = {"tool": "population", "args": {"city": "Tokio"}}


async def test_a_takeover_that_mends_the_call_outputs_the_tools_value(tools):
    step, requests = await run_step([TOKYO], tools, step=MISSPELT)
    assert step.output == 37 and len(requests) == 1
    assert "no city is called Tokio" in requests[0].text


async def test_a_takeover_may_use_another_tool(tools):
    step, _ = await run_step([call("echo", value=37), "37"], tools, step=MISSPELT)
    assert step.output == 37


async def test_a_takeover_cannot_talk_its_way_out(tools):
    step, _ = await run_step("Probably 40.", tools, step=MISSPELT)
    assert step.status == "failed" and "no city is called Tokio" in step.error


async def test_an_unknown_outcome_is_told_and_not_repeated():
    sent = []

    @tool(timeout=0.05)
    async def send(text: str) -> None:
        sent.append(text)
        await asyncio.Event().wait()

    script = [call("send", text="hi"), call("give_up", reason="unsure")]
    step, requests = await run_step(script, send, step={"tool": "send", "args": {"text": "hi"}})
    assert sent == ["hi"] and "Don't do it again" in requests[0].text
    assert "may have taken effect" in requests[0].text and "may have taken effect" in step.error


async def test_a_specialist_has_its_instructions_and_only_its_tools(tools):
    agents = {"counter": {"instructions": "Count in millions.", "tools": ["population", "add"]}}
    script = [reply(call("write", text="x"), TOKYO), "37"]
    step, requests = await run_step(
        script, tools, step={"agent": "counter", "tools": ["population", "write"]}, agents=agents
    )
    assert "Count in millions." in requests[0].messages[0]["content"]
    assert offered(requests[0]) == ["population", "give_up", "return_result", "read_output"]
    assert step.output == "37" and tools.calls == [("population", "Tokyo")]


async def test_a_specialist_has_its_own_model(tools):
    with ModelServer("general") as general, ModelServer("special") as special:
        agents = {"expert": {"model": special.model}}
        result = await run_goal(general.model, tools, agents=agents, **one_step(agent="expert"))
    assert result.answer == "special" and not general.requests


async def test_a_huge_output_is_an_excerpt_whose_rest_can_be_read():
    def dump() -> str:
        return "a" * 1_000_000 + " the code is 4711 " + "z" * 1_000_000

    def search(request):
        return call("read_output", id=re.search(r'with id "(.*?)"', last_text(request))[1], find="CODE IS")

    step, requests = await run_step([call("dump"), search, "4711"], dump)
    assert offered(requests[0]) == offered(requests[2])
    assert len(last_text(requests[1])) < 32_300 and "shortened" in last_text(requests[1])
    assert "the code is 4711" in last_text(requests[2]) and step.output == "4711"


COUNT = {"type": "object", "properties": {"people": {"type": "integer"}}, "required": ["people"]}


async def test_an_output_that_breaks_its_schema_is_repaired(tools):
    script = [{"people": "many"}, 'Sure:\n```json\n{"people": 37,}\n```']
    step, requests = await run_step(script, tools, step={"output_schema": COUNT})
    assert "$.people: 'many' is not of type 'integer'" in last_text(requests[1])
    assert step.output == {"people": 37}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ("string", "2024", "2024"),
        ("integer", "37", 37),
        ("array", '{"items": [1]}', [1]),
        ("string", "a b", "a b"),
    ],
)
async def test_outputs_that_are_not_objects(tools, schema, text, value):
    step, _ = await run_step(text, tools, step={"output_schema": {"type": schema}})
    assert step.output == value


async def test_a_model_without_tool_calls_acts_through_json(tools):
    calls = [{"tool": "population", "args": {"city": city}} for city in ("Tokyo", "Paris")]
    step, requests = await run_step(
        [{"calls": calls}, {"answer": {"people": 48}}],
        tools,
        step={"output_schema": COUNT},
        model={"native_tools": False},
    )
    assert step.output == {"people": 48}
    assert not requests[0].tools and "Millions of people" in requests[0].text
    assert "37" in last_text(requests[1]) and "11" in last_text(requests[1])

    from jsonschema import Draft202012Validator

    fits = Draft202012Validator(requests[0].schema).is_valid
    assert fits({"calls": calls}) and fits({"answer": {"people": 48}})
    assert not fits({"calls": [{"tool": "population", "args": {"town": "Lima"}}]})


async def test_after_an_overflow_the_history_shrinks(tools):
    pages = [call("echo", value=letter * 3000) for letter in "abcd"]
    step, requests = await run_step([*pages, ModelError("context_length", "too long"), "done"], tools)
    assert step.output == "done"
    assert len(requests[5].text) < len(requests[4].text) * 0.6
    assert "Count people" in requests[5].text and "Done so far" in requests[5].text


async def test_through_the_real_client_ids_and_provider_fields_come_back(tools):
    def function(city):
        return {"name": "population", "arguments": f'{{"city": "{city}"}}'}

    calls = [
        {"id": None, "type": "function", "function": function("Tokyo"), "extra_content": {"signature": "S1"}},
        {"id": "", "type": "function", "function": function("Paris")},
    ]

    def follow_up(request):
        return "48" if "S1" in str(request.messages) else error(400, "the signature is missing")

    with ModelServer(executor=[completion({"tool_calls": calls}, "tool_calls"), follow_up]) as server:
        result = await run_goal(server.model, tools, **one_step())
    *_, asking, first, second = server.requests[1].messages
    ids = [made["id"] for made in asking["tool_calls"]]
    assert result.answer == "48" and len(set(ids)) == 2 and all(ids)
    assert ids == [first["tool_call_id"], second["tool_call_id"]]
    assert sorted(ids) == sorted(event.call for event in events_of(result, ev.ToolCalled))


def judged(*verdicts):
    """A script that gives these verdicts, and otherwise plays a sub-agent that learns from a lesson."""
    left = list(verdicts)

    def script(request):
        if request.key.startswith("verify"):
            return left.pop(0)
        return "37 million" if "give a number" in request.text else "Many."

    return script


async def test_a_retry_carries_the_verifiers_lesson(tools):
    script = judged({"ok": False, "problems": ["give a number"]}, {"ok": True})
    step, requests = await run_step(
        script, tools, step={"expected_output": "A count"}, reflect={"steps": True}
    )
    assert step.output == "37 million" and len(requests) == 4


async def test_a_useless_output_fails_the_step(tools):
    script = judged(*[{"ok": False, "problems": ["it is vague"]}] * 3)
    step, _ = await run_step(script, tools, step={"expected_output": "A count"}, reflect={"steps": True})
    assert step.status == "failed" and "it is vague" in step.error


async def test_a_verifier_that_gives_no_verdict_holds_nothing_up(tools):
    script = judged("Hm.", "Hm.", "Hm.")
    step, _ = await run_step(script, tools, step={"expected_output": "A count"}, reflect={"steps": True})
    assert step.output == "Many."
