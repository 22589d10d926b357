import asyncio
import re
from pathlib import Path

import pytest

from goalgraph import Engine, arun
from goalgraph.errors import InputError, RunStopped, WorkError
from goalgraph.models.pool import ModelPool
from goalgraph.models.protocol import ContextOverflow
from goalgraph.plan.goal import Goal
from goalgraph.testing import ModelError, ScriptedModel, call, reply
from tests.support.model_runs import ModelRun, model_run
from tests.support.model_server import KEY, ModelServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recordings" / "traffic.jsonl"


async def test_replies_are_found_by_role_and_step_in_any_order_and_with_no_model(file):
    with ModelServer(lambda r: reply(f"für {r.role} {r.step}\u2028", call("f", a=1), cost=0.5)) as server:
        model = {**server.model, "api_key": KEY, "native_tools": False}
        async with model_run(model, pool={"record": file}) as run:
            recorded = {step: await run.ask(step=step) for step in (None, "a", "b")}
    async with model_run(model="openai/gpt-4o", pool={"replay": file}) as again:
        assert {step: await again.ask(step=step) for step in ("b", "a", None)} == recorded
        with pytest.raises(RunStopped, match="no reply for the executor in step 'c'"):
            await again.ask(step="c")
    assert again.models.names == run.models.names and not again.models.traits("executor").native_tools
    assert KEY not in file.read_text("utf-8")


async def test_failures_are_replayed_too(file):
    model = ScriptedModel(
        steps={"a": ModelError("server", "down"), "b": ModelError("context_length", "long")}
    )
    for default, pool in [(model, {"record": file}), (None, {"replay": file})]:
        async with model_run(default, pool=pool) as run:
            with pytest.raises(WorkError, match="down"):
                await run.ask(step="a")
            with pytest.raises(ContextOverflow):
                await run.ask(step="b")


async def test_recording_a_resumed_run_keeps_its_earlier_calls(file):
    model = ScriptedModel(lambda request: request.key)
    async with model_run(model, pool={"record": file}) as run:
        await run.ask(key="before")
    async with model_run(model, pool={"record": file}, earlier=run.stored()) as resumed:
        await resumed.ask(key="after")
    async with model_run(pool={"replay": file}) as again:
        assert [(await again.ask(key=key)).text for key in ("before", "after")] == ["before", "after"]


async def test_each_goal_of_a_batch_gets_its_own_replies(file):
    async with ModelPool(ScriptedModel(["two", "one"]), record=file) as pool:
        runs = [ModelRun(await pool.for_run(Goal(goal=text))) for text in "12"]
        for run in reversed(runs):
            await run.ask()
    async with ModelPool(replay=file) as pool:
        assert [(await ModelRun(await pool.for_run(Goal(goal=text))).ask()).text for text in "12"] == [
            "one",
            "two",
        ]
        with pytest.raises(InputError, match="no run of this goal"):
            await pool.for_run(Goal(goal="3"))


async def test_a_recording_saved_by_another_editor_is_read(file):
    async with model_run(ScriptedModel("Grüße"), pool={"record": file}) as run:
        await run.ask()
    file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n\r\n").encode("utf-16"))
    async with model_run(pool={"replay": file}) as again:
        assert (await again.ask()).text == "Grüße"


async def test_another_kind_of_file_is_neither_replayed_nor_overwritten(tmp_path):
    goal_file = tmp_path / "goal.json"
    goal_file.write_text('{"goal": "mine"}')
    for pool, complaint in [
        ({"replay": goal_file}, "not a recording: line 1"),
        ({"replay": tmp_path / "absent"}, "can't read the recording"),
        ({"record": goal_file}, "left as it is"),
        ({"record": tmp_path}, "can't write the recording"),
        ({"record": goal_file, "replay": goal_file}, "not both"),
    ]:
        with pytest.raises(InputError, match=complaint):
            async with model_run(ScriptedModel(), pool=pool):
                pass
    assert goal_file.read_text() == '{"goal": "mine"}'


GREETING = {"steps": [{"id": "greet", "description": "Greet the customer"}], "answer": "{{greet}}"}


def greeter():
    return ScriptedModel(lambda request: "Hello " + re.search(r"customer-\d+", request.text)[0])


def greeting(number, **more):
    return {"goal": "Greet", "context": {"name": f"customer-{number}", **more}, "plan": GREETING}


async def answers(goals, **options):
    async with Engine(store=None, **options) as engine:
        handles = await asyncio.gather(*map(engine.start, goals))
        return [(await handle.result()).answer for handle in handles]


async def test_runs_that_differ_only_in_context_get_their_own_replies_in_any_order(file):
    await answers(map(greeting, range(20)), model=greeter(), record=file)
    order = [7, 19, 0, 7, 3]
    assert await answers(map(greeting, order), replay=file) == [f"Hello customer-{n}" for n in order]


async def test_an_input_that_was_not_recorded_is_an_error_even_if_only_one_was(file):
    await answers([greeting(1)], model=greeter(), record=file)
    with pytest.raises(InputError, match=r"no run of this goal with the context .*customer-2"):
        await answers([greeting(2)], replay=file)
    with pytest.raises(InputError, match="no run of this goal"):
        await answers([{**greeting(1), "goal": "Insult"}], replay=file)
    assert await answers([{**greeting(1), "limits": {"retries": 0}}], replay=file) == ["Hello customer-1"]


async def test_runs_that_differ_only_in_their_plan_get_their_own_replies(file):
    def goal(number):
        step = {"id": "greet", "description": f"Greet customer-{number}"}
        return {"goal": "Greet", "plan": {**GREETING, "steps": [step]}}

    await answers([goal(1), goal(2)], model=greeter(), record=file)
    assert await answers([goal(2), goal(1)], replay=file) == ["Hello customer-2", "Hello customer-1"]
    result = await arun(goal(3), replay=file, store=None)
    assert result.status == "failed" and "differ in plan" in result.stop_reason


async def test_repeats_of_one_input_are_replayed_in_turn_and_keep_their_replies_after_a_wait(file):
    steps = [
        {"id": "a", "description": "Pick a word"},
        {"id": "ok", "ask": "Is {{a}} fine?"},
        {"id": "b", "description": "Pick another, given {{ok}}"},
    ]
    goal = {"goal": "Pick", "plan": {"steps": steps, "answer": "{{a}} {{b}}"}}

    async def twice(order, **options):
        async with Engine(store=None, **options) as engine:
            waiting = [await (await engine.start(goal)).result() for _ in range(2)]
            return [(await (await engine.answer(waiting[n].run_id, "yes")).result()).answer for n in order]

    words = iter(["one", "two", "uno", "dos"])
    model = ScriptedModel(lambda _: next(words))
    assert await twice([0, 1], model=model, record=file) == ["one uno", "two dos"]
    assert await twice([1, 0], replay=file) == ["two dos", "one uno"]


async def test_a_recording_of_format_1_is_replayed_by_the_context_in_its_prompts():
    file = Path(__file__).with_name("recording-format-1.jsonl")
    goals = [greeting(3, notes="long " * 9000), greeting(1), {**greeting(2), "goal": "Reworded"}]
    assert await answers(goals, replay=file) == [f"Hello customer-{n}" for n in (3, 1, 2)]
    with pytest.raises(InputError, match="customer-4"):
        await answers([greeting(4)], replay=file)


async def test_follow_ups_in_the_same_words_get_the_replies_of_the_run_that_they_follow(file):
    async def conversation(order, **options):
        async with Engine(store=None, **options) as engine:
            earlier = [await (await engine.start(greeting(number))).result() for number in range(2)]
            again = {**greeting(9), "goal": "Once more"}
            return [
                (await (await engine.start(again, after=earlier[n].run_id)).result()).answer for n in order
            ]

    words = iter("abcd")
    assert await conversation([0, 1], model=ScriptedModel(lambda _: next(words)), record=file) == ["c", "d"]
    assert await conversation([1, 0], replay=file) == ["d", "c"]


async def test_a_resume_without_model_calls_keeps_the_earlier_ones_and_prompts_are_redacted(
    file, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    steps = [*GREETING["steps"], {"id": "ok", "ask": "Send {{greet}}?"}]
    goal = {**greeting(1, token=KEY), "plan": {**GREETING, "steps": steps}}
    await arun(goal, model=greeter(), record=file)
    async with Engine(model=greeter(), record=file) as engine:
        assert (await (await engine.answer("last", "yes")).result()).ok
    assert (await arun(goal, replay=file, on_question=lambda _: "yes")).answer == "Hello customer-1"
    assert KEY not in file.read_text("utf-8")


async def test_runs_that_took_a_shared_or_kept_plan_replay_alone_and_with_any_store(file, tmp_path):
    def model(step_id):
        plan = {
            "steps": [{"id": step_id, "description": "Greet {{context.name}}"}],
            "answer": f"{{{{{step_id}}}}}",
        }
        return ScriptedModel(
            lambda request: "Hello " + re.search(r"customer-\d+", request.text)[0], planner=plan
        )

    async def greet(numbers, store, **options):
        goals = [{"goal": "Greet", "context": {"name": f"customer-{n}"}, "reuse_plan": True} for n in numbers]
        async with Engine(store=tmp_path / store, **options) as engine:
            handles = await asyncio.gather(*map(engine.start, goals))
            results = [await handle.result() for handle in handles]
        assert [result.answer for result in results] == [f"Hello customer-{n}" for n in numbers], results
        return sum(result.usage["model_calls"] for result in results)

    await greet([9], "other", model=model("unlike"))
    for calls in (4, 3):  # first they share one planning, then all use the kept plan
        assert await greet([1, 2, 3], "own", model=model("greet"), record=file) == calls
        assert await greet([3, 2, 1], "other", replay=file) == calls
        for number in (1, 2, 3):
            await greet([number], f"empty-{calls}-{number}", replay=file)
