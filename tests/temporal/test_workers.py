"""What holds for a run holds across its workers. With one slot each, no two steps share a worker."""

import asyncio
import json

import pytest

from goalgraph import Context, Goal, Reply, tool
from goalgraph import events as ev
from goalgraph.patterns import Agent, team
from goalgraph.temporal.worker import workflow
from goalgraph.testing import ScriptedModel, call, reply
from tests.support.runs import ended, goal_of, statuses
from tests.support.stage import step
from tests.support.temporal import histories

pytestmark = pytest.mark.anyio


async def test_another_workers_live_call_is_no_unknown_outcome(engine, workers, stage):
    @tool
    async def send(context: Context) -> str:
        stage.cue(f"{context.step} began")
        await stage.wait("second began")
        return "sent"

    steps = [{"id": "first", "tool": "send"}, step("gate", after="first began")]
    steps.append({"id": "second", "tool": "send", "depends_on": ["gate"]})
    async with workers(2, tools=[send], slots=1):
        assert (await ended(engine.start(goal_of(*steps)))).answer == {"first": "sent", "second": "sent"}


async def test_a_call_of_unknown_outcome_is_refused_on_every_worker(engine, workers, stage):
    first = step("pay", tool="effect", after="never", optional=True)
    twins = [{**first, "id": f"again{n}", "depends_on": ["pay"]} for n in range(3)]
    async with workers(2, slots=1):
        result = await ended(engine.start(goal_of(first, *twins, limits={"tool_timeout": 0.1})))
    assert stage.calls == {"pay": 1}
    assert all("already called with these arguments" in result.steps[each["id"]].error for each in twins)


async def test_a_sensitive_tool_is_asked_about_once(engine, workers):
    @tool(permission="sensitive")
    def peek(n: int) -> int:
        return n

    fan_out = {"id": "p", "for_each": list(range(6)), "tool": "peek", "args": {"n": "{{item}}"}}
    async with workers(3, tools=[peek], slots=1):
        assert len((await ended(engine.start(goal_of(fan_out)))).waiting) == 1
        assert (await ended(engine.approve("last"))).answer == list(range(6))


async def test_workers_share_one_budget(engine, workers):
    model = ScriptedModel(executor=reply("text", input_tokens=900, output_tokens=90, delay=0.2))
    steps = [{"id": f"s{n}", "description": "write"} for n in range(6)]
    async with workers(3, model=model, slots=1):
        result = await ended(engine.start(goal_of(*steps, limits={"max_tokens": 2100})))
    assert (result.status, result.usage["model_calls"]) == ("partial", 2)


async def test_steps_start_while_the_plan_is_streamed(engine, workers, stage):
    class Streaming:
        name = "streaming"

        async def complete(self, request):
            text = json.dumps(
                {"steps": [step("a"), step("b", "{{a}}!"), step("c", "{{b}}?")], "answer": "{{c}}"}
            )
            request.on_text(text[: text.index('{"id": "c"')])
            await stage.wait("b ended")
            return Reply.of(text)

    async with workers(2, model=Streaming()):
        assert (await ended(engine.start("Go"))).answer == "a!?"
    assert stage.calls == {"a": 1, "b": 1, "c": 1}


async def test_a_team_talks_across_workers(engine, workers):
    scripts = {
        "a": [call("team.send", to="b", text="ping"), call("team.receive", sender="b"), "got it"],
        "b": [call("team.receive"), call("team.notify", to="a", text="pong"), "replied"],
    }
    model = ScriptedModel(lambda request: scripts[request.step.rpartition("/")[2]][int(request.key[5:]) - 1])
    pair = team(Agent("a"), Agent("b")).as_tool("pair")
    plan = {"steps": [{"id": "t", "tool": "pair", "args": {"input": "Work"}}], "answer": "{{t}}"}
    async with workers(2, model=model, tools=[pair], slots=1):
        result = await ended(engine.start({"goal": "x", "plan": plan}))
    assert result.answer == {"a": "got it", "b": "replied"}
    assert "pong" in model.asked("executor")[-1].text + model.asked("executor")[-2].text


async def test_a_tool_runs_only_on_its_queue_and_the_wait_is_not_the_steps_time(engine, workers, backend):
    def tools(place):
        return [tool(lambda: place, name="render", queue=f"{backend.rpartition('=')[2]}-gpu")]

    model = ScriptedModel(executor=[call("render"), "rendered"], synthesizer="done")
    steps = [{"id": "direct", "tool": "render", "timeout": 1.5}, {"id": "agent", "description": "Render it"}]
    async with workers(tools=tools("here"), model=model):
        handle = await engine.start(goal_of(*steps))
        warning = await anext(event async for event in handle.events() if isinstance(event, ev.Noted))
        await asyncio.sleep(1.6)
        async with workers(on=f"{backend}-gpu", tools=tools("on the GPU"), model=model):
            result = await handle.result()
    assert "no worker is on the task queue" in warning.text
    assert [each.output for each in result.steps] == ["on the GPU", "rendered"]
    assert ["on the GPU" in request.text for request in model.asked("executor")] == [False, True]


async def test_a_workers_memory_keeps_the_run(engine, workers):
    operator = Goal.read({"goal": "-", "memory": "shop", "embeddings": "none"})
    model = ScriptedModel(planner={"steps": [step("count")], "answer": "{{count}}"})
    async with workers(operator=operator, model=model):
        for _ in range(2):
            assert (await ended(engine.start("Count the owls"))).ok
    assert [request.text.count("Count the owls") for request in model.asked("planner")] == [1, 2]


async def test_a_shutdown_lets_a_side_effect_finish(engine, workers, stage):
    async with workers(grace=60):
        handle = await engine.start(goal_of(step("a", tool="effect", after="stopping"), step("b", "{{a}}")))
        await stage.wait("a began")
        asyncio.get_running_loop().call_later(0.3, stage.cue, "stopping")
    async with workers():
        assert (await handle.result()).answer == "a"
    assert stage.calls == {"a": 1, "b": 1}


async def test_work_that_a_shutdown_cuts_off_goes_to_another_worker(engine, workers, stage):
    async with workers():
        handle = await engine.start(goal_of(step("read", after="go"), step("pay", tool="effect", after="go")))
        await stage.wait("read began")
        await stage.wait("pay began")
    stage.cue("go")
    async with workers():
        assert statuses(await handle.result()) == {"read": "done", "pay": "waiting"}
        assert stage.calls == {"read": 2, "pay": 1}
        assert (await ended(engine.resume("last", skip="pay"))).answer == {"read": "read", "pay": None}


async def test_an_output_of_10_mib_passes_between_workers(engine, workers):
    def make() -> str:
        return "x" * 10 * 2**20

    def measure(text: str) -> int:
        return len(text)

    steps = [{"id": "big", "tool": "make"}]
    steps += [{"id": name, "tool": "measure", "args": {"text": "{{big}}"}} for name in "ab"]
    async with workers(2, tools=[make, measure], slots=1):
        result = await ended(engine.start(goal_of(*steps)))
    assert (result.answer, len(result.steps["big"].output)) == (
        {"a": 10 * 2**20, "b": 10 * 2**20},
        10 * 2**20,
    )


async def test_a_long_run_continues_as_new_with_its_timers_and_questions(
    engine, workers, stage, client, monkeypatch
):
    monkeypatch.setattr(workflow, "LONG_HISTORY", 40)
    monkeypatch.setattr(workflow, "MOST_PENDING", 3)
    steps = [{"id": "q", "ask": "Well?"}, *(step(f"s{n}") for n in range(12))]
    steps.append(step("hangs", after="never", timeout=0.2, depends_on=[each["id"] for each in steps[1:]]))
    async with workers(2):
        result = await ended(engine.start(goal_of(*steps)))
        assert len(await histories(client, engine.store, result.run_id)) > 1
    assert (result.status, result.steps["hangs"].status) == ("waiting", "failed")
    assert (len(stage.calls), set(stage.calls.values())) == (13, {1})
    assert stage.most_running <= 3


@pytest.mark.slow
@pytest.mark.timeout(1800)
async def test_a_plan_of_5000_steps(engine, workers, stage, client, monkeypatch):
    monkeypatch.setattr(workflow, "_LONGEST_HISTORY", 8000)  # a slow machine may give up every earlier drain
    steps = [step(f"s{n}", depends_on=[f"s{n - 2500}"] * (n >= 2500)) for n in range(5000)]
    async with workers(2, slots=100):
        limits = {"max_parallel": None, "total_timeout": None}
        result = await ended(engine.start(goal_of(*steps, limits=limits)))
        found = await histories(client, engine.store, result.run_id)
    assert (result.status, len(stage.calls), set(stage.calls.values())) == ("succeeded", 5000, {1})
    assert len(found) > 1
    assert max(event.ByteSize() for history in found for event in history.events) < 2**17
