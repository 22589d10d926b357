import pytest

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
