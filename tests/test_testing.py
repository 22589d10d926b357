import asyncio

import pytest

from goalgraph.errors import RunStopped
from goalgraph.testing import ModelError, ScriptedModel, call, reply
from tests.support.model_runs import model_run

pytestmark = pytest.mark.anyio


async def test_a_steps_script_comes_before_its_roles_and_that_before_the_default():
    model = ScriptedModel("anything", planner={"steps": []}, executor="any step", steps={"a": "step a"})
    async with model_run(model) as run:
        said = [await run.ask(step="a"), await run.ask(step="b"), await run.ask()]
        said.append(await run.ask(role="synthesizer", key="answer"))
    assert [one.text for one in said] == ["step a", "any step", '{"steps": []}', "anything"]
    assert [request.step for request in model.asked("executor")] == ["a", "b"]
    assert model.asked(step="a")[0].text == "Hello"


async def test_parallel_steps_each_go_through_a_list():
    async def work(step):
        return [await run.ask(step=step, key=key) for key in "12"]

    model = ScriptedModel(executor=[reply("Both.", call("f", tool="x"), call("g")), "done"])
    async with model_run(model) as run:
        for first, second in await asyncio.gather(work("a"), work("b")):
            assert [(c.name, c.args) for c in first.tool_calls] == [("f", {"tool": "x"}), ("g", {})]
            assert (first.text, second.text) == ("Both.", "done")
        with pytest.raises(RunStopped, match="2 replies for the executor in step 'a'"):
            await run.ask(step="a", key="3")
        with pytest.raises(RunStopped, match="no reply for the planner"):
            await run.ask()


async def test_a_script_may_fail_and_may_be_a_function():
    async def echo(request):
        return request.text.upper()

    async with model_run(ScriptedModel([ModelError("server", "busy", retry_after=0.001), echo])) as run:
        assert (await run.ask()).text == "HELLO"


async def test_a_failed_assertion_in_a_script_stops_the_run():
    def check(request):
        assert "Goodbye" in request.text, "no farewell"

    async with model_run(ScriptedModel(check)) as run:
        with pytest.raises(RunStopped, match="AssertionError: no farewell"):
            await run.ask()
