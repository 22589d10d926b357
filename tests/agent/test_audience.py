"""What a sub-agent is told, and the ways in which its output gets to its readers."""

import pytest

from goalgraph import events as ev
from goalgraph.testing import ScriptedModel, call, reply
from goalgraph.tools.builtin.commands import sandbox
from goalgraph.tools.call.hooks import Hooks
from tests.support.agents import Tools, engine_for, last_text, offered, run_goal
from tests.support.needs import need

pytestmark = pytest.mark.anyio

TOKYO, RETURN = call("population", city="Tokyo"), call("return_result")


def plan(answer="{{s}}", **keys):
    return {"steps": [{"id": "s", "description": "Count people", **keys}], "answer": answer}


async def test_a_step_without_tools_hears_nothing_of_them():
    model = ScriptedModel(planner=plan("It is {{s}}", tools=[]), executor="37")
    await run_goal(model, Tools())
    request = model.asked("executor")[0]
    assert offered(request) == ["give_up"]
    assert not any(word in request.text for word in ("calls", "Limits", "straight to the user"))


async def test_it_is_told_its_limits_its_check_and_its_reader():
    model = ScriptedModel(executor="37")
    steps = plan(tools=["population"], expect="int(output) > 0", timeout=50)
    await run_goal(model, Tools(), plan=steps, limits={"max_turns": 4, "tool_timeout": 7})
    for part in ("4 turns, 50 s in all, 7 s for a call", "int(output) > 0", "straight to the user"):
        assert part in model.requests[0].text
    assert "sandbox" not in model.requests[0].text


async def test_the_planner_and_the_sub_agent_are_told_what_the_sandbox_hides():
    need(sandbox.unavailable() is None, "there is no sandbox")
    model = ScriptedModel(planner=plan(tools=["shell"]), executor="37")
    await run_goal(model, "shell")
    assert ["no network" in request.text for request in model.requests] == [True, True]


@pytest.mark.parametrize(
    ("script", "keys", "output"),
    [
        ([reply(TOKYO, RETURN)], {}, 37),
        ([reply(RETURN, TOKYO, call("population", city="Lima"))], {}, [37, 10]),
        ([reply(call("population", city="Tokio"), RETURN), reply(TOKYO, RETURN)], {}, 37),
        ([RETURN, TOKYO, RETURN], {}, 37),
        ([reply(TOKYO, RETURN), "many"], {"output_schema": {"type": "string"}}, "many"),
    ],
)
async def test_a_step_can_end_with_a_calls_value(script, keys, output):
    model = ScriptedModel(executor=script)
    result = await run_goal(model, Tools(), plan=plan(**keys), limits={"max_turns": len(script)})
    assert result.answer == output and len(model.requests) == len(script)


async def streamed(model, steps, hooks=None):
    """The text that a reader who obeys `restart` is left with, and the number of its pieces."""
    text, pieces = "", 0
    async with engine_for(model, Tools(), hooks=hooks) as engine:
        handle = await engine.start("Count", plan=steps, replan="never")
        async for event in handle.events():
            if isinstance(event, ev.TextStreamed) and event.step is None:
                text, pieces = ("" if event.restart else text) + event.text, pieces + 1
        return text, pieces, await handle.result()


async def test_an_output_that_is_the_answer_streams_and_is_not_worded_again():
    answer = "Tokyo has 37 million people, which is more than Paris has."
    text, pieces, result = await streamed(
        ScriptedModel(executor=[reply("Let me see.", TOKYO), answer]), plan()
    )
    assert text == result.answer == answer and pieces > 3 and result.usage["model_calls"] == 2


async def test_what_a_failing_step_streamed_is_withdrawn():
    text, _, result = await streamed(ScriptedModel(executor=[call("broken"), "It is 37."]), plan())
    assert text == "" and not result.ok


@pytest.mark.parametrize(
    ("answer", "hooks"), [("It is {{s}}", None), ("{{s}}", Hooks(on_answer=lambda _: None))]
)
async def test_a_part_of_the_answer_or_one_under_a_hook_does_not_stream(answer, hooks):
    assert (await streamed(ScriptedModel(executor="37"), plan(answer), hooks))[1] == 0


@pytest.mark.parametrize(
    ("said", "calls"), [("Ten days [leave.md:1].", 3), ("Ten days.", 4), ("Ten days [other.md:9].", 4)]
)
async def test_with_documents_only_an_answer_without_true_citations_is_written_again(
    tmp_path, monkeypatch, said, calls
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leave.md").write_text("Staff have ten days of leave.")
    model = ScriptedModel(
        planner=plan(tools=["search_documents"]),
        executor=[call("search_documents", query="leave"), said],
        synthesizer="Ten days [leave.md:1].",
    )
    result = await run_goal(model, documents=["leave.md"], embeddings="none", tools=["search_documents"])
    assert result.answer == "Ten days [leave.md:1]." and len(model.requests) == calls
    assert '"{{id}}" of a last sub-agent' in last_text(model.requests[0])


async def test_the_replanner_sees_what_a_failed_sub_agent_had_found():
    script = [call("add", a=4000, b=711), call("give_up", reason="no more")]
    model = ScriptedModel(executor=script, replanner={"steps": []})
    await run_goal(model, Tools(), plan=plan(), replan="always")
    assert "4711" in last_text(model.asked("replanner")[0])
