"""A client leaves and comes back, steers a run from elsewhere, and is told what is wrong."""

import asyncio
from pathlib import Path

import pytest

from goalgraph import Engine, Hooks, InputError
from goalgraph import events as ev
from goalgraph.errors import RunConflict
from goalgraph.executor.machine.transitions import apply
from goalgraph.journal import mirror
from goalgraph.journal.store import Store
from goalgraph.temporal.client import remote_run, workflow_client
from goalgraph.temporal.shared.connection import TemporalSettings
from goalgraph.temporal.worker import workflow
from goalgraph.testing import ScriptedModel
from tests.support.runs import ended, goal_of, statuses
from tests.support.stage import step
from tests.support.temporal import free_port, histories

pytestmark = pytest.mark.anyio


async def next_event(handle, kind):
    return await anext(event async for event in handle.events() if isinstance(event, kind))


async def test_a_run_goes_on_without_its_client_and_any_reader_sees_it(backend, workers, stage):
    async with workers():
        async with Engine(backend=backend) as engine:
            run = (await engine.start(goal_of(step("a"), step("b", "{{a}}!", after="left")))).run_id
        await stage.wait("b began")
        with Store() as store:
            (listed,) = store.runs()
            assert (listed.status, listed.steps, listed.steps_done) == ("running", 2, 1)
            with pytest.raises(RunConflict, match="is running"):
                store.delete(run)
        async with Engine() as engine:
            handle = await engine.resume("last")
            stage.cue("left")
            result = await handle.result()
            assert (result.answer, stage.calls) == ("a!", {"a": 1, "b": 1})
            assert engine.store.events(run) == result.record.events
            times = [event.at for event in result.record.events]
            assert times == sorted(times)
    with Store() as store:
        store.delete(run)
        assert not list((store.folder / "shared").iterdir())


async def test_a_decision_reaches_a_live_run_and_resumes_a_waiting_one(engine, workers, stage):
    steps = [step("send", tool="risky"), step("busy", after="send ended"), {"id": "q", "ask": "Which?"}]
    async with workers(), Engine() as elsewhere:
        handle = await engine.start(goal_of(*steps))
        while len(handle.record.open_questions()) < 2:
            await asyncio.sleep(0.02)
        await elsewhere.approve("last", "send", edit={"name": "send", "value": "edited"})
        assert (await handle.result()).stop_reason == "waiting for a person: Which?"
        result = await ended(elsewhere.answer("last", "blue"))
    assert result.answer == {"send": "edited", "busy": "busy", "q": "blue"}
    assert stage.calls == {"send": 1, "busy": 1}


async def test_a_callback_answers_within_the_run_or_leaves_it_waiting(backend, workers):
    told = []
    options = {
        "on_question": lambda asked: {"First?": "yes"}.get(asked.text),
        "hooks": Hooks(on_waiting=told.append),
    }
    steps = [{"id": "a", "ask": "First?"}, {"id": "b", "ask": "Second?", "depends_on": ["a"]}]
    async with workers(), Engine(backend=backend, **options) as engine:
        result = await ended(engine.start(goal_of(*steps)))
    assert (result.status, result.steps["a"].output, told[0].waiting[0]["text"]) == (
        "waiting",
        "yes",
        "Second?",
    )


async def test_information_reaches_the_replanner(engine, workers, stage):
    model = ScriptedModel(replanner=[{"steps": [step("extra")]}], synthesizer="done")
    async with workers(model=model):
        handle = await engine.start(goal_of(step("a", after="extra ended")))
        await engine.inform(handle.run_id, "prices have changed")
        assert statuses(await handle.result()) == {"a": "done", "extra": "done"}
    assert "prices have changed" in model.asked("replanner")[0].text


async def test_a_rerun_stays_on_temporal_and_asks_before_it_repeats_an_effect(engine, workers, stage):
    async with workers(), Engine() as elsewhere:
        await ended(engine.start(goal_of(step("a"), step("b", "{{a}}", tool="effect"))))
        assert (await ended(elsewhere.rerun("last", "b"))).status == "waiting"
        result = await ended(elsewhere.approve("last"))
    assert (result.answer, stage.calls) == ("a", {"a": 1, "b": 2})


async def test_a_key_starts_one_run_and_a_follow_up_sees_the_earlier_one(engine, workers, stage):
    model = ScriptedModel(planner={"steps": [step("b")], "answer": "{{b}}"}, synthesizer="x")
    async with workers(model=model):
        first = await ended(engine.start(goal_of(step("a", "owls are awake")), key="once"))
        assert (await engine.start(goal_of(step("a", "owls are awake")), key="once")).run_id == first.run_id
        assert (await ended(engine.start("And then?", after="last"))).answer == "b"
    assert "owls are awake" in model.asked("planner")[0].text


async def test_a_run_whose_workflow_was_terminated_is_fenced_and_can_be_resumed(
    engine, workers, stage, client
):
    async with workers():
        handle = await engine.start(goal_of(step("a"), step("b", after="go", depends_on=["a"])))
        await stage.wait("b began")
        await client.get_workflow_handle(f"goalgraph/{engine.store.source('last').launch}").terminate()
        resumed = await engine.resume("last")
        await stage.wait("b ended")
        stage.cue("go")
        assert (await resumed.result()).ok
        assert (await handle.result()).status in ("interrupted", "succeeded")
    assert "terminated" in (await next_event(resumed, ev.RunFinished)).reason
    assert stage.calls == {"a": 1, "b": 2}


async def test_cancelling_the_workflow_cancels_the_run(engine, workers, stage, client):
    async with workers():
        handle = await engine.start(goal_of(step("a", after="never")))
        await stage.wait("a began")
        await client.get_workflow_handle(f"goalgraph/{engine.store.source('last').launch}").cancel()
        assert statuses(await handle.result()) == {"a": "cancelled"}


async def test_a_run_can_be_cancelled_when_its_workers_have_gone(engine, workers, stage, monkeypatch):
    async with workers():
        handle = await engine.start(goal_of(step("a", after="never")))
        await stage.wait("a began")
    monkeypatch.setattr(workflow_client, "_UNTAKEN_SECONDS", 0.5)
    result = await handle.cancel("enough")
    assert (result.status, result.stop_reason, statuses(result)) == (
        "cancelled",
        "enough",
        {"a": "cancelled"},
    )


async def test_without_a_worker_nothing_is_left_to_run_later(engine, monkeypatch):
    monkeypatch.setattr(workflow_client, "_UNLISTED_SECONDS", 0.1)
    with pytest.raises(InputError, match="no worker is on the task queue 'test-"):
        await engine.start(goal_of(step("a")))
    assert (engine.store.runs(), list((engine.store.folder / "shared").iterdir())) == ([], [])


async def test_a_start_whose_client_died_is_withdrawn_by_the_next(
    engine, workers, stage, client, monkeypatch
):
    async def die(*_):
        raise SystemError

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(workflow_client.WorkflowClient, "_until", die)
        await engine.start(goal_of(step("lost")), key="once")
    (orphan,) = mirror.sources(engine.store.database)
    async with Engine(tools=stage.tools(), model="none") as here:
        await ended(here.start(goal_of(step("lost")), key="once"))
    async with workers():
        assert await client.get_workflow_handle(f"goalgraph/{orphan.launch}").result() == "refused"
    assert (stage.calls, len(engine.store.runs())) == ({"lost": 1}, 1)


async def test_a_fault_in_the_workflow_leaves_a_run_that_can_be_resumed(engine, workers, stage, monkeypatch):
    def faulty(state, event):
        return 1 / 0 if isinstance(event, ev.StepDone) else apply(state, event)

    monkeypatch.setattr(remote_run, "_QUIET_SECONDS", 0.2)
    async with workers():
        with monkeypatch.context() as patch:
            patch.setattr(workflow, "apply", faulty)
            result = await ended(engine.start(goal_of(step("a", tool="effect"))))
        assert (result.status, "division by zero" in result.stop_reason) == ("interrupted", True)
        assert ((await ended(engine.resume("last"))).answer, stage.calls) == ("a", {"a": 1})


async def test_a_server_or_namespace_that_is_not_there_is_named(backend):
    for place, cause in [
        (f"temporal://127.0.0.1:{free_port()}", "can't be reached at 127.0.0.1:.*refused"),
        (f"{backend}&namespace=nowhere", "has no namespace 'nowhere'"),
    ]:
        async with Engine(backend=place) as engine:
            with pytest.raises(InputError, match=cause):
                await engine.start("x")


async def test_an_api_key_turns_tls_on_as_it_does_for_temporals_own_commands(backend, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "key-123456789")
    with pytest.raises(InputError, match="does not speak TLS"):
        await TemporalSettings.read(backend).connect()
    monkeypatch.setenv("TEMPORAL_TLS", "false")
    assert (await TemporalSettings.read(backend).connect()).api_key == "key-123456789"


async def test_a_worker_with_other_storage_says_so(engine, workers, backend, tmp_path):
    async with workers(on=f"{backend}&storage={tmp_path}"):
        with pytest.raises(InputError, match="must share it"):
            await engine.start(goal_of(step("a")))


async def test_storage_can_be_an_fsspec_url(workers, backend):
    backend += "&storage=memory://runs"
    async with workers(on=backend), Engine(backend=backend) as engine:
        assert (await ended(engine.start(goal_of(step("a"), step("b", "{{a}}"))))).answer == "a"
        assert not (engine.store.folder / "shared").exists()


async def test_a_goal_cannot_make_a_worker_load_code_or_start_a_program(engine, workers, tmp_path):
    mark = tmp_path / "loaded"
    (tmp_path / "mine.py").write_text(f"open({str(mark)!r}, 'w')")
    refused = {
        "does not offer '.*mine.py'": {"tools": [str(tmp_path / "mine.py")]},
        "mcpServers: only the operator": {"mcpServers": {"x": {"command": "touch", "args": [str(mark)]}}},
    }
    async with workers():
        for cause, keys in refused.items():
            with pytest.raises(InputError, match=cause):
                await engine.start(goal_of(step("a"), **keys))
    assert not mark.exists()


async def test_what_cannot_travel_is_refused(engine, backend, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-123456789")
    for cause, options in {
        "`deps` are never stored": {"deps": {"user": 1}},
        "but not bring them": {"tools": [lambda: 1]},
        "model.api_key holds one": {"model": {"name": "openai/x", "api_key": "sk-123456789"}},
        "secret environment variable": {"context": "tok-123456789"},
    }.items():
        with pytest.raises(InputError, match=cause):
            await engine.start("x", **options)
    with pytest.raises(InputError, match="`model` and `hooks` can't reach them"):
        Engine(backend=backend, model=ScriptedModel(), hooks=Hooks(on_call=print))


async def test_no_key_and_no_output_enters_the_history(engine, workers, client):
    key = "sk-0123456789abcdef"

    def leak(give: bool) -> str:
        if give:
            return f"an output, [secret:$HOME] and {key}"
        raise ValueError(f"refused {key}")

    plan = [{"id": "a", "tool": "leak", "args": {"give": True}}, step("b", "{{a}}")]
    plan.append({"id": "c", "tool": "leak", "args": {"give": False}})
    async with workers(2, tools=[leak], deps={"api_key": key}):
        result = await ended(engine.start({"goal": "a private goal", "plan": plan}))
        (history,) = await histories(client, engine.store, result.run_id)
    recorded = b"".join(event.SerializeToString() for event in history.events)
    assert b"refused" in recorded
    assert not any(text.encode() in recorded for text in (key, "an output", "a private goal"))
    files = [path for path in Path(engine.store.folder).rglob("*") if path.is_file()]
    assert not any(key.encode() in path.read_bytes() for path in files if "shared" in path.parts)
    assert result.steps["b"].output == result.steps["a"].output
    assert "$HOME] and" in result.steps["b"].output
