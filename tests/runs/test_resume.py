import shutil

import pytest

from goalgraph import Engine, InputError, arun, tool
from goalgraph.errors import RunConflict
from goalgraph.testing import ScriptedModel, call, reply
from tests.support.model_server import ModelServer, error
from tests.support.runs import Desk, ended, goal_of, statuses, step

pytestmark = pytest.mark.anyio

EFFECT = goal_of(step("a", "hold_effect", value=1), step("b", "echo", value="{{a}}"))


async def interrupted(desk, goal, **options):
    desk.reached.clear()
    desk.gate.clear()
    async with Engine(tools=[desk], **options) as engine:
        handle = await engine.start(goal)
        await desk.reached.wait()
        handle.interrupt()
        result = await handle.result()
    desk.gate.set()
    return result


async def test_a_resume_redoes_only_the_idempotent_call_that_was_in_flight():
    desk = Desk()
    goal = goal_of(
        step("a", "send", to="ada"), step("b", "hold", value="{{a}}"), step("c", "echo", value="{{b}}")
    )
    stopped = await interrupted(desk, goal)
    assert (stopped.status, statuses(stopped)) == (
        "interrupted",
        {"a": "done", "b": "cancelled", "c": "pending"},
    )
    async with Engine(tools=[desk]) as engine:
        handle = await engine.resume("last")
        assert "run_resumed" in [event.type for event in handle.record.events]
        assert (await handle.result()).answer == "sent to ada"
        again = await engine.resume("last")
        assert (again.started_here, (await again.result()).answer) == (False, "sent to ada")
    assert [name for name, _ in desk.calls] == ["send", "hold", "hold", "echo"]


@pytest.mark.parametrize("asked_first", [True, False])
@pytest.mark.parametrize(("option", "answer", "effects"), [("retry", 1, [1, 1]), ("skip", None, [1])])
async def test_retry_and_skip_settle_an_unknown_outcome(asked_first, option, answer, effects):
    desk = Desk()
    await interrupted(desk, EFFECT)
    async with Engine(tools=[desk]) as engine:
        if asked_first:
            [question] = (await ended(engine.resume("last"))).waiting
            assert (question["kind"], question["step"], question["args"]) == (
                "unknown_outcome",
                "a",
                {"value": 1},
            )
            with pytest.raises(InputError, match="`retry` or `skip`"):
                await engine.approve("last", all=True)
        result = await ended(engine.resume("last", **{option: "a"}))
    assert (result.ok, result.answer, desk.called("hold_effect")) == (True, answer, effects)


async def test_a_retry_covers_one_try():
    desk = Desk()
    await interrupted(desk, EFFECT)
    desk.gate.clear()
    desk.reached.clear()
    async with Engine(tools=[desk]) as engine:
        handle = await engine.resume("last", retry="a")
        await desk.reached.wait()
        handle.interrupt()
        await handle.result()
        assert (await ended(engine.resume("last"))).status == "waiting"
    assert desk.called("hold_effect") == [1, 1]


async def test_naming_a_fan_out_covers_its_items():
    desk = Desk()
    await interrupted(desk, goal_of({**step("all", "hold_effect", value="{{item}}"), "for_each": [1, 2]}))
    async with Engine(tools=[desk]) as engine:
        assert (await ended(engine.resume("last", skip="all", retry="all[1]"))).answer == [None, 2]


async def test_a_field_of_a_skipped_call_is_null():
    desk = Desk()
    await interrupted(desk, goal_of(step("a", "hold_effect", value=1), step("b", "echo", value=["{{a.id}}"])))
    async with Engine(tools=[desk]) as engine:
        assert (await ended(engine.resume("last", skip="a"))).answer == [None]


async def test_a_fan_out_that_goes_on_no_longer_says_why_it_was_cancelled():
    desk = Desk()
    await interrupted(desk, goal_of({**step("all", "hold_effect", value="{{item}}"), "for_each": [1]}))
    async with Engine(tools=[desk]) as engine:
        parent = (await ended(engine.resume("last"))).steps["all"]
    assert (parent.status, parent.skip_reason, parent.finished) == ("waiting", None, None)


async def test_retry_and_skip_are_checked_and_a_refusal_frees_the_run():
    desk = Desk()
    await interrupted(desk, EFFECT)
    async with Engine(tools=[desk]) as engine:
        with pytest.raises(InputError, match=r"(?s)'b' has no call.*step 'a': hold_effect"):
            await engine.resume("last", retry="b")
        with pytest.raises(InputError, match="not both"):
            await engine.resume("last", retry="a", skip=["a"])
        with pytest.raises(InputError, match="rerun"):
            await engine.resume("last", plan=[step("a", "echo", value=1)])
        assert (await ended(engine.resume("last", skip="a"))).ok


async def test_a_retry_of_a_step_that_has_failed_points_to_rerun():
    desk = Desk()
    failed = await arun(EFFECT, tools=[desk], limits={"tool_timeout": 0.01})
    assert statuses(failed) == {"a": "failed", "b": "skipped"}
    async with Engine(tools=[desk]) as engine:
        with pytest.raises(InputError, match="rerun from 'a'"):
            await engine.resume("last", retry="a")


async def test_a_timed_out_run_goes_on_with_new_limits():
    desk = Desk()
    goal = goal_of(step("a", "hold", value=1), limits={"total_timeout": 0.05, "retries": 5})
    assert (await arun(goal, tools=[desk])).status == "timed_out"
    desk.gate.set()
    async with Engine(tools=[desk]) as engine:
        result = await ended(engine.resume("last", limits={"total_timeout": None}))
    assert (result.answer, result.record.goal["limits"]) == (1, {"total_timeout": None, "retries": 5})


async def test_a_spent_budget_goes_on_with_a_larger_one_and_pays_for_nothing_twice():
    desk = Desk()
    script = [reply(call("send", to="ada"), input_tokens=4000, output_tokens=4000), "sent"]
    model = ScriptedModel(steps={"a": script}, synthesizer="done")
    async with Engine(tools=[desk], model=model) as engine:
        spent = await ended(
            engine.start(goal_of({"id": "a", "description": "Write"}, limits={"max_tokens": 8000}))
        )
        assert not spent.ok and "max_tokens" in spent.stop_reason
        assert (await ended(engine.resume("last", limits={"max_tokens": 100_000}))).answer == "done"
    assert (len(model.requests), desk.called("send")) == (3, ["ada"])


async def test_a_run_that_a_rejected_key_ended_goes_on_with_another_model():
    desk = Desk()
    goal = goal_of(step("a", "send", to="ada"), {"id": "b", "description": "Sum up {{a}}"})
    with ModelServer(executor=error(401)) as closed, ModelServer("fine") as opened:
        assert not (await arun(goal, tools=[desk], model=closed.model)).ok
        async with Engine(tools=[desk]) as engine:
            assert (await ended(engine.resume("last", model=opened.model))).answer == "fine"
    assert desk.called("send") == ["ada"]


async def test_a_resume_finds_its_tools_files_and_model_from_any_folder(tmp_path, monkeypatch):
    home = tmp_path / "my work"
    home.mkdir()
    (home / "name.txt").write_text("Ada")
    (home / "greeting.py").write_text(
        "def greet(name: str) -> str:\n    'Greet.'\n    return 'Hello ' + name\n"
    )
    goal = goal_of(
        {"id": "go", "ask": "Go?"},
        {**step("a", "read_file", path="name.txt"), "depends_on": ["go"]},
        step("b", "greet", name="{{a}}"),
    )
    with (
        ModelServer(synthesizer="from the first model") as first,
        ModelServer(synthesizer="second") as second,
    ):
        monkeypatch.chdir(home)
        runs = [await arun(goal, tools=["./greeting.py", "read_file"], model=first.model) for _ in range(3)]
        monkeypatch.chdir(tmp_path)
        async with Engine() as engine:
            same = await ended(engine.answer(runs[0].run_id, "yes", goal={**goal, "model": first.model}))
            assert (same.steps["b"].output, same.answer) == ("Hello Ada", "from the first model")
            assert (await ended(engine.answer(runs[1].run_id, "yes", model=second.model))).answer == "second"
            shutil.rmtree(home)
            with pytest.raises(InputError, match="my work does not exist"):
                await engine.answer(runs[2].run_id, "yes", model="none")


async def test_a_resume_keeps_the_model_that_the_environment_had_chosen(monkeypatch):
    with ModelServer(synthesizer="written") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("GOALGRAPH_MODEL", "openai/chosen-once")
        await arun(goal_of({"id": "go", "ask": "Go?"}))
        monkeypatch.delenv("GOALGRAPH_MODEL")
        async with Engine() as engine:
            assert (await ended(engine.answer("last", "yes"))).answer == "written"
        assert server.requests[0].body["model"] == "chosen-once"


async def test_a_tool_that_has_gone_or_changed_is_reported():
    def spare() -> None:
        """Never called."""

    @tool(name="pay", permission="dangerous")
    def pay_more(amount: int, currency: str = "EUR") -> str:
        """Pay."""
        return f"{amount} {currency}"

    await arun(goal_of(step("a", "pay", amount=5)), tools=[Desk().pay, spare])
    async with Engine() as engine:
        with pytest.raises(InputError, match="the tool pay is gone"):
            await engine.approve("last")
        engine.registry.add(pay_more)
        with pytest.raises(InputError, match="the tool pay has changed its schema"):
            await engine.approve("last")
        result = await ended(engine.approve("last", force=True))
    assert result.answer == "5 EUR"
    assert result.warnings == ["the tool pay has changed its schema", "the tool spare is gone"]


async def test_a_goal_s_own_tools_are_kept_by_the_engine_or_given_again():
    class Pattern:
        def to_goal(self):
            return goal_of(step("a", "pay", amount=5)), [Desk().pay]

    async with Engine() as engine:
        first, second = [await ended(engine.start(Pattern())) for _ in range(2)]
        assert (await ended(engine.approve(first.run_id))).ok
    async with Engine() as engine:
        assert (await ended(engine.approve(second.run_id, goal=Pattern()))).ok


async def test_a_resume_keeps_the_role():
    @tool(roles=["clerk"])
    def stamp(after: str) -> str:
        """Stamp a form."""
        return "stamped"

    async with Engine(tools=[stamp]) as engine:
        await ended(
            engine.start(goal_of({"id": "q", "ask": "Go?"}, step("a", "stamp", after="{{q}}")), role="clerk")
        )
        assert (await ended(engine.answer("last", "yes"))).answer == "stamped"
        with pytest.raises(InputError, match="unknown key 'role'"):
            await engine.rerun("last", role="admin")


async def test_a_live_run_cannot_be_resumed_rerun_followed_or_deleted():
    desk = Desk()
    async with Engine(tools=[desk]) as engine, Engine(tools=[desk]) as other:
        await engine.start(goal_of(step("a", "hold")))
        for each in (engine, other):
            for attempt in (each.resume("last"), each.rerun("last"), each.start("More", after="last")):
                with pytest.raises(RunConflict, match="running"):
                    await attempt
        with pytest.raises(RunConflict, match="running"):
            other.store.delete("last")
        assert other.store.prune(keep=0, status="running") == []
