import asyncio
import datetime
import json
import signal
import threading

import pytest

from goalgraph import Context, Engine, Goal, GoalgraphError, Hooks, InputError, Plan, Step, arun, run, tool
from goalgraph import events as ev
from goalgraph.errors import RunConflict
from goalgraph.journal.store import Store
from goalgraph.testing import ScriptedModel, call, reply
from tests.support.runs import Desk, ended, goal_of, python, statuses, step, until

pytestmark = pytest.mark.anyio

SUM = goal_of(step("a", "calculator", expression="1 + 2"), step("b", "calculator", expression="{{a}} * 2"))


def population(city: str) -> int:
    """People in a city."""
    return {"Tokyo": 14, "Paris": 2}[city]


def test_run_plans_calls_functions_and_built_ins_and_stores_the_run():
    model = ScriptedModel(
        planner={
            "steps": [
                step("tokyo", "population", city="Tokyo"),
                {"id": "paris", "description": "Count Paris"},
                step("gap", "calculator", expression="{{tokyo}} - {{paris}}"),
            ],
            "answer": "{{gap}}",
        },
        steps={"paris": [call("population", city="Paris"), "2"]},
    )
    result = run("How many more?", tools=[population, "calculator"], model=model)
    assert (result.ok, result.answer, result.usage["model_calls"]) == (True, 12, 3)
    assert result.steps["gap"].output == result.steps[2]["output"] == 12
    assert result.history[0]["added"] == ["tokyo", "paris", "gap"]
    assert "succeeded" in repr(result) and "answer: 12" in repr(result)
    assert "tokyo" in result._repr_html_()
    assert json.loads(json.dumps(result.steps)) == result.to_dict()["steps"]
    with pytest.raises(KeyError, match="did you mean 'tokyo'"):
        result.steps["tokio"]
    assert Store().record("last").events == result.record.events


async def test_run_works_inside_a_running_loop():
    assert run(SUM, store=None).answer == 6


async def test_a_store_of_none_writes_nothing_and_still_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("GOALGRAPH_HOME", str(tmp_path / "home"))
    async with Engine(store=None, tools=[Desk()]) as engine:
        assert (await ended(engine.start(goal_of(step("a", "pay", amount=3))))).status == "waiting"
        assert (await ended(engine.approve("last"))).answer == "paid 3"
        assert [each.status for each in engine.store.runs()] == ["succeeded"]
    assert not (tmp_path / "home").exists()


async def test_every_form_of_goal(tmp_path):
    path = tmp_path / "goal.json"
    path.write_text(json.dumps(SUM))
    plan = Plan(steps=[Step(id="a", tool="calculator", args={"expression": "6"})])

    class Pattern:
        def to_goal(self):
            return goal_of(step("a", "population", city="Paris")), [population]

    for goal in (SUM, path, Goal.read(SUM), {"goal": "six", "plan": plan}):
        assert (await arun(goal, store=None)).answer == 6
    assert (await arun("six", plan=plan, store=None)).answer == 6
    assert (await arun(Pattern(), store=None)).answer == 2
    assert (await arun(goal_of(step("a", "population", city="Paris"), tools=[population]))).answer == 2


async def test_keys_lie_over_the_goal():
    goal = {**SUM, "limits": {"retries": 7, "max_parallel": 2}, "allow": ["calculator"], "model": "openai/x"}
    options = {"limits": {"max_parallel": 5, "total_timeout": None}, "allow": "read_file", "model": "none"}
    stored = (await arun(goal, schedule="levels", **options)).record.goal
    assert stored["limits"] == {"retries": 7, "max_parallel": 5, "total_timeout": None}
    assert (stored["allow"], stored["schedule"], stored["model"]) == (
        ["calculator", "read_file"],
        "levels",
        "none",
    )


async def test_context_is_the_same_json_that_a_resume_would_see():
    context = {"pair": (1, 2), 3: datetime.date(2024, 2, 1)}
    result = await arun(goal_of(step("a", "echo", value="{{context}}")), context=context, tools=[Desk()])
    assert result.answer == {"pair": [1, 2], "3": "2024-02-01"}


@pytest.mark.parametrize(
    ("goal", "options", "message"),
    [
        (SUM, {"shedule": "levels"}, "did you mean 'schedule'"),
        (SUM, {"context": {"client": object()}}, "go in `deps`"),
        (SUM, {"context": float("nan")}, "must be JSON data"),
        (SUM, {"backend": "nowhere"}, "nowhere"),
        (SUM, {"tools": ["./missing.py"]}, "missing.py"),
        (SUM, {"after": "abc"}, "no run 'abc'"),
        (SUM, {"hooks": Hooks(on_goal=lambda goal: f"not {goal.goal}")}, "refused: not A test"),
        (goal_of(step("a", "calculater")), {}, "calculater"),
        (42, {}, "not int"),
        ("", {}, "the goal is empty"),
        ("Plan this", {}, "no model is chosen"),
    ],
)
async def test_bad_input_is_refused_and_nothing_is_stored(goal, options, message):
    with pytest.raises(InputError, match=message):
        await arun(goal, **options)
    assert Store().runs() == []


async def test_an_engine_that_is_not_open_says_so():
    with pytest.raises(GoalgraphError, match="async with"):
        await Engine().start(SUM)


async def test_deps_reach_tools_and_are_not_stored():
    @tool
    def who(context: Context) -> int:
        """The length of the user's name."""
        return len(context.deps["user"])

    result = await arun(goal_of(step("a", "who")), tools=[who], deps={"user": "Grace Hopper"})
    assert result.answer == 12
    assert b"Hopper" not in b"".join(Store().export("last"))


async def test_every_reader_gets_every_event_whenever_it_joins():
    async def read(handle, after=0):
        return [event async for event in handle.events(after)]

    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.start(goal_of(step("a", "hold", value=1), step("b", "echo", value="{{a}}")))
        assert engine.store.summary(handle.run_id).status == "running"
        early, ahead = asyncio.create_task(read(handle)), asyncio.create_task(read(handle, 7))
        await desk.reached.wait()
        async with Engine() as other:
            elsewhere = asyncio.create_task(read(await other.attach("last")))
            desk.gate.set()
            events = (await handle.result()).record.events
            assert await early == await elsewhere == await read(handle) == events
            assert await ahead == events[7:]


async def test_the_answer_streams_to_readers_but_is_stored_whole():
    desk, model = Desk(), ScriptedModel(synthesizer=reply("A long answer that comes in several pieces."))
    async with Engine(tools=[desk], model=model) as engine:
        handle = await engine.start(goal_of(step("a", "hold")))
        pieces = []
        async for event in handle.events():
            desk.gate.set()
            pieces += [event.text] if isinstance(event, ev.TextStreamed) else []
        assert len(pieces) > 1 and "".join(pieces) == (await handle.result()).answer
        assert not any(isinstance(event, ev.TextStreamed) for event in engine.store.events("last"))


async def test_a_listener_that_fails_is_dropped_and_the_run_goes_on():
    heard = []
    result = await arun(
        SUM, listeners=[lambda record, event: 1 / 0, lambda record, event: heard.append(event)]
    )
    assert result.ok and heard == result.record.events
    assert result.warnings == ["a listener failed and was removed: ZeroDivisionError: division by zero"]


async def test_leaving_the_engine_interrupts_and_cancelling_a_wait_does_not():
    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.start(goal_of(step("a", "hold", value=1)))
        waiting = asyncio.create_task(handle.result())
        await desk.reached.wait()
        waiting.cancel()
        await asyncio.wait([waiting])
        assert handle.record.status == "running"
    assert (await handle.result()).status == Store().summary("last").status == "interrupted"


async def test_cancelling_arun_leaves_the_run_resumable():
    desk = Desk()
    running = asyncio.create_task(arun(goal_of(step("a", "hold", value=1)), tools=[desk]))
    await desk.reached.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    desk.gate.set()
    async with Engine(tools=[desk]) as engine:
        assert (await ended(engine.resume("last"))).answer == 1


def test_ctrl_c_in_run_commits_an_interrupted_run_and_names_it():
    source = """
        import time, goalgraph

        def nap() -> None:
            "Sleep."
            print("asleep", flush=True)
            time.sleep(600)

        try:
            goalgraph.run("Nap", plan=[{"id": "a", "tool": "nap"}], tools=[nap])
        except KeyboardInterrupt as interrupt:
            print(*interrupt.__notes__)
    """
    with python(source, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as child:
        assert child.stdout.readline() == "asleep\n"
        child.send_signal(signal.SIGINT)
        note = child.stdout.read()
    record = Store().record("last")
    assert f"run {record.run_id} was interrupted" in note
    assert (type(record.events[-1]), record.status) == (ev.RunFinished, "interrupted")


@pytest.mark.parametrize("store", ["file", None])
async def test_one_key_starts_one_run(store, tmp_path):
    desk, goal = Desk(), goal_of(step("a", "send", to="ada"))
    async with Engine(store=store and tmp_path, tools=[desk]) as engine:
        handles = await asyncio.gather(*(engine.start(goal, key="order 7") for _ in range(5)))
        results = [await handle.result() for handle in handles]
        assert sorted(handle.started_here for handle in handles) == [False] * 4 + [True]
        assert {(each.run_id, each.answer) for each in results} == {(results[0].run_id, "sent to ada")}
        assert (desk.called("send"), engine.store.run_for_key("order 7")) == (["ada"], results[0].run_id)
        with pytest.raises(RunConflict, match="another goal"):
            await engine.start(goal_of(step("a", "send", to="bo")), key="order 7")


async def test_runs_beyond_max_runs_are_stored_and_queue_in_order():
    desk = Desk()
    async with Engine(tools=[desk], max_runs=1) as engine:
        first, second, third, fourth = [
            await engine.start(goal_of(step("a", "hold", value=number)), origin="queue")
            for number in range(4)
        ]
        await desk.reached.wait()
        assert engine.live_runs == engine.store.count(status="running", origin="queue") == 4
        assert statuses(await third.cancel()) == {"a": "pending"}
        assert (await third.result()).status == "cancelled"
        desk.gate.set()
        assert [(await handle.result()).answer for handle in (first, second, fourth)] == [0, 1, 3]
        assert (desk.called("hold"), engine.live_runs) == ([0, 1, 3], 0)
        assert engine.store.events(second.run_id) == second.record.events


async def test_a_follow_up_is_told_of_the_earlier_run_and_inherits_its_state():
    @tool
    def count(context: Context) -> int:
        """Count up."""
        context.state["count"] = context.state.get("count", 40) + 1
        return context.state["count"]

    model = ScriptedModel(planner={"steps": [step("again", "count")], "answer": "{{again}}"})
    async with Engine(tools=[count], model=model) as engine:
        first = await ended(
            engine.start({"goal": "Count the geese", "plan": [step("a", "count")]}, model="none")
        )
        second = await ended(engine.start("Once more", after="last"))
    assert (first.answer, second.answer, second.record.started.after) == (41, 42, first.run_id)
    assert "Count the geese" in model.asked("planner")[0].text


async def test_tool_times_are_learnt_and_become_the_next_run_s_estimates():
    @tool
    async def slow() -> None:
        """Take a while."""
        await asyncio.sleep(0.05)

    first = await arun(goal_of(step("a", "slow")), tools=[slow])
    learnt = Store().estimates()["slow"]
    second = await arun(goal_of(step("a", "slow")), tools=[slow])
    assert learnt >= 0.05
    assert (first.record.steps["a"].node.estimate, second.record.steps["a"].node.estimate) == (None, learnt)


async def test_plan_gives_a_goal_file_that_runs_and_calls_no_tool():
    desk = Desk()
    model = ScriptedModel(planner={"steps": [step("a", "echo", value=5)], "answer": "{{a}}"})
    async with Engine(tools=[desk], model=model) as engine:
        planned = await engine.plan("Say five", review=False)
        assert (desk.calls, engine.store.runs()) == ([], [])
        assert (await ended(engine.start(planned))).answer == 5
    assert len(model.requests) == 1


async def test_validate_needs_no_key_and_reports_every_fault():
    async with Engine(model="anthropic/some-model") as engine:
        record = await engine.validate(goal_of({"id": "a", "description": "Think"}))
        assert [(each.id, each.status) for each in record.steps.values()] == [("a", "pending")]
        with pytest.raises(InputError) as refused:
            await engine.validate(goal_of(step("a", "nope"), step("b", "calculator", expression="{{c}}")))
        assert len(refused.value.faults) == 2
        assert "calculator" in [each.name for each in await engine.list_tools()]


async def test_file_tools_cannot_see_the_store(tmp_path):
    goal = Goal.read(goal_of(step("a", "list_files"))).located(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    for store in (tmp_path / "runs.db", tmp_path / "state"):
        listing = json.dumps((await arun(goal, store=store)).answer)
        assert "notes.txt" in listing and store.name not in listing


async def test_a_run_whose_loop_is_stuck_can_be_abandoned_from_a_thread():
    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.start(goal_of(step("a", "echo", value=1), step("b", "hold", value="{{a}}")))
        await desk.reached.wait()
        results = []
        thread = threading.Thread(target=lambda: results.append(handle.abandon("timed_out", "stuck")))
        thread.start()
        thread.join()
        assert statuses(results[0]) == {"a": "done", "b": "cancelled"}
        await until(lambda: engine.store.summary("last").status == "timed_out")
    assert Store().record("last").events == results[0].record.events


@pytest.mark.parametrize("turns", range(0, 40, 4))
async def test_a_resume_that_is_cancelled_at_any_moment_leaves_the_run_to_the_next(turns):
    desk = Desk()
    async with Engine(tools=[desk]) as engine:
        await ended(engine.start(goal_of(step("a", "pay", amount=1))))
        resuming = asyncio.create_task(engine.resume("last"))
        for _ in range(turns):
            await asyncio.sleep(0)
            await asyncio.to_thread(int)
        resuming.cancel()
        await asyncio.wait([resuming])
    async with Engine(tools=[desk]) as engine:
        assert (await ended(engine.approve("last"))).answer == "paid 1"


def test_a_file_name_in_a_string_is_not_sent_to_a_model_as_the_goal():
    with pytest.raises(InputError, match=r"pass Path\('goals/sum.json'\)"):
        run("goals/sum.json", model=ScriptedModel())


def test_the_store_in_memory_as_sqlite_spells_it(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    assert run(SUM, store=":memory:").answer == 6
    assert not list((tmp_path / "empty").iterdir())
