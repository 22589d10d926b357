import json

import pytest

from goalgraph import Context, Engine, InputError, tool
from goalgraph.testing import ScriptedModel, call
from tests.support.runs import ended, goal_of, statuses, step

pytestmark = pytest.mark.anyio

# a -> b -> c, and d on its own
CHAIN = [
    step("a", "echo", value="a"),
    step("b", "echo", value="{{a}}b"),
    step("c", "echo", value="{{b}}c"),
    step("d", "echo", value="d"),
]


async def reasons(engine, *arguments, **options):
    preview = await engine.preview_rerun("last", *arguments, **options)
    return {each["id"]: each["why"] for each in preview["run"]}


async def test_a_step_and_all_downstream_run_again_and_the_rest_is_reused(desk, engine):
    first = await ended(engine.start(goal_of(*CHAIN)))
    desk.calls.clear()
    assert await engine.preview_rerun("last", "b") == {
        "rerun_of": first.run_id,
        "run": [{"id": "b", "why": "it was asked for"}, {"id": "c", "why": "it needs 'b'"}],
        "reuse": ["a", "d"],
        "side_effects": [],
    }
    assert (desk.calls, engine.store.count()) == ([], 1)
    second = await ended(engine.rerun("last", "b"))
    assert (second.answer, desk.called("echo")) == (first.answer, ["ab", "abc"])
    assert [each.id for each in second.steps if each.reused] == ["a", "d"]
    assert engine.store.summary("last").rerun_of == first.run_id != second.run_id
    assert (await ended(engine.rerun("last"))).answer == first.answer
    assert len(desk.calls) == 2
    with pytest.raises(InputError, match="'bb', which does not exist"):
        await engine.rerun("last", "bb")


async def test_an_edited_plan_redoes_what_was_edited(engine):
    await ended(engine.start(goal_of(*CHAIN)))
    edited = [
        {**CHAIN[0], "timeout": 5},
        step("b", "echo", value="{{a}}B"),
        CHAIN[2],
        step("e", "echo", value="e"),
    ]
    assert await reasons(engine, plan=edited) == {
        "b": "the step was edited",
        "c": "it needs 'b'",
        "e": "it is new",
    }
    assert (await ended(engine.rerun("last", goal=goal_of(*edited)))).answer == {"c": "aBc", "e": "e"}


async def test_a_changed_context_redoes_the_steps_that_read_the_change(desk):
    steps = [
        step("x", "echo", value="{{context.x}}"),
        step("y", "echo", value="{{context.y}}"),
        {"id": "z", "description": "Think"},
    ]
    async with Engine(tools=[desk], model=ScriptedModel("fine")) as engine:
        await ended(engine.start(goal_of(*steps, context={"x": 1, "y": 2})))
        assert await reasons(engine) == {}
        assert set(await reasons(engine, context={"x": 1, "y": 3})) == {"y", "z"}


async def test_changed_tool_code_is_noticed_even_through_a_rerun_whose_source_is_deleted(tmp_path):
    source = "import goalgraph\n" + "".join(
        f"@goalgraph.tool(idempotent=True)\ndef {name}() -> int:\n    'A number.'\n    return {number}\n"
        for name, number in [("one", 1), ("two", 2)]
    )
    (tmp_path / "numerals.py").write_text(source)
    path = tmp_path / "goal.json"
    path.write_text(json.dumps(goal_of(step("a", "one"), step("b", "two"), tools=["./numerals.py"])))
    async with Engine() as engine:
        first = await ended(engine.start(path))
        await ended(engine.rerun("last"))
        engine.store.delete(first.run_id)
        (tmp_path / "numerals.py").write_text("# A comment\n" + source.replace("return 2", "return 22"))
        assert await reasons(engine) == {"b": "the tool two has changed"}
        assert (await ended(engine.rerun("last"))).answer == {"a": 1, "b": 22}


async def test_a_rerun_uses_the_replanned_plan_and_does_not_plan_again(desk):
    model = ScriptedModel(
        planner={
            "steps": [{"id": "a", "description": "Fetch"}, step("b", "echo", value="{{a}}")],
            "answer": "{{b}}",
        },
        steps={"a": [call("give_up", reason="down")]},
        replanner=[{"steps": [step("a2", "echo", value=2), step("b", "echo", value="{{a2}}")]}],
    )
    async with Engine(tools=[desk], model=model) as engine:
        await ended(engine.start("Fetch it"))
        with pytest.raises(InputError, match="no longer in the plan"):
            await engine.rerun("last", "a")
        result = await ended(engine.rerun("last", "b"))
    assert (result.answer, result.usage["model_calls"], statuses(result)) == (
        2,
        0,
        {"a2": "done", "b": "done"},
    )


async def test_a_rerun_uses_the_plan_as_it_was_edited_in_review(desk):
    async with Engine() as engine:
        await ended(engine.start(goal_of(step("a", "echo", value=1), tools=[desk], review=True)))
        await ended(engine.approve("last", edit={"steps": [step("a", "echo", value=2)]}))
        result = await ended(engine.rerun("last", "a", goal="In other words", tools=[desk]))
    assert (result.answer, result.record.goal["goal"], result.record.goal["review"]) == (
        2,
        "In other words",
        True,
    )


async def test_skips_races_and_failures(desk, engine):
    steps = [
        step("flag", "echo", value=False),
        {**step("ruled_out", "echo", value=1), "when": "{{flag}}"},
        step("after", "echo", value=["{{flag}}", "{{ruled_out}}"]),
        step("loser", "hold"),
        {**step("race", "echo", value="won"), "depends_on": ["loser", "flag"], "join": "any"},
        {**step("broken", "echo", value="{{flag.nothing}}"), "optional": True},
        step("despite", "echo", value="{{broken}}"),
    ]
    first = await ended(engine.start(goal_of(*steps, limits={"total_timeout": 20})))
    assert set(await reasons(engine)) == {"broken", "despite"}
    assert set(await reasons(engine, "loser")) == {"loser", "race", "broken", "despite"}
    second = await ended(engine.rerun("last"))
    assert (second.ok, second.answer) == (True, first.answer)
    assert [each.id for each in second.steps if each.reused] == ["flag", "after", "race"]


async def test_a_race_whose_loser_a_replan_dropped_can_be_rerun(desk):
    steps = [
        step("quick", "echo", value=1),
        step("loser", "hold"),
        {**step("race", "echo", value=["{{quick}}", "{{loser}}"]), "join": "any"},
        step("broken", "echo", value="{{race.nothing}}"),
        step("last", "echo", value="{{broken}}"),
    ]
    model = ScriptedModel("fine", replanner=json.dumps([step("last", "echo", value="{{race}}")]))
    async with Engine(tools=[desk], model=model) as engine:
        assert (await ended(engine.start(goal_of(*steps)))).history[1]["removed"] == ["loser", "broken"]
        desk.calls.clear()
        for start in ("last", "race"):
            again = await ended(engine.rerun("last", start))
            assert (again.ok, again.steps["last"].output) == (True, [1, None])
    assert not desk.called("hold")


async def test_one_item_of_a_fan_out_can_be_redone(desk, engine):
    fan = {**step("all", "echo", value="{{item}}"), "for_each": ["x", "y", "z"]}
    await ended(engine.start(goal_of(fan, step("last", "echo", value="{{all}}"))))
    await ended(engine.rerun("last", "last"))
    desk.calls.clear()
    assert (await engine.preview_rerun("last", "all[1]"))["reuse"] == ["all[0]", "all[2]"]
    assert (await ended(engine.rerun("last", "all[1]"))).answer == ["x", "y", "z"]
    assert desk.called("echo") == ["y", ["x", "y", "z"]]
    await ended(engine.rerun("last", "all"))
    assert len(desk.calls) == 6


async def test_a_group_redoes_a_child_and_those_after_it(desk, engine):
    await ended(engine.start(goal_of({"id": "g", "steps": CHAIN})))
    desk.calls.clear()
    assert (await ended(engine.rerun("last", "g/b"))).answer == {"c": "abc", "d": "d"}
    assert desk.called("echo") == ["ab", "abc"]


async def test_a_side_effect_is_repeated_only_with_consent(desk, engine):
    first = await ended(
        engine.start(goal_of(step("a", "echo", value="ada"), step("b", "send", to="{{a}}"), allow=["send"]))
    )
    [effect] = (await engine.preview_rerun("last", "a"))["side_effects"]
    assert (effect["step"], effect["tool"], effect["args"]) == ("b", "send", {"to": "ada"})
    [question] = (await ended(engine.rerun("last", "a"))).waiting
    assert f"of run {first.run_id} already called send" in question["text"]
    assert (await ended(engine.resume("last"))).status == "waiting"
    engine.store.delete(first.run_id)
    assert (await ended(engine.rerun("last", plan=[step("renamed", "send", to="ada")]))).status == "waiting"
    assert desk.called("send") == ["ada"]
    assert (await ended(engine.approve("last"))).ok
    assert (await ended(engine.rerun("last", "renamed", repeat=True))).ok
    assert (await ended(engine.rerun("last", "renamed"))).status == "waiting"
    assert desk.called("send") == ["ada"] * 3


async def test_a_rerun_does_not_get_round_an_unknown_outcome(desk, engine):
    handle = await engine.start(goal_of(step("a", "hold_effect", value=1)))
    await desk.reached.wait()
    await handle.cancel()
    [question] = (await ended(engine.rerun("last"))).waiting
    assert "may already have called hold_effect" in question["text"]


async def test_reused_steps_bring_their_shared_state():
    @tool(idempotent=True)
    def append(word: str, context: Context) -> str:
        """Add a word to the sentence."""
        return context.state.change("sentence", lambda sentence: sentence + word, "")

    async with Engine(tools=[append]) as engine:
        await ended(
            engine.start(
                goal_of(step("a", "append", word="x"), {**step("b", "append", word="y"), "depends_on": ["a"]})
            )
        )
        assert [(await ended(engine.rerun("last", name))).answer for name in "bba"] == ["xy"] * 3


def looking_engine(prices, last_step):
    """An engine whose planner looks at a price, and then copies it into one more step."""

    @tool(idempotent=True)
    def price() -> int:
        return prices[-1]

    @tool
    def pay(amount: int) -> int:
        return amount

    first = {"steps": [step("p", "price")], "more": True}
    later = [lambda _: {"steps": [{"id": "end", **last_step(prices[-1])}], "answer": "{{end}}"}] * 3
    return Engine(tools=[price, pay], model=ScriptedModel(planner=[first, *later]), store=None)


async def test_the_planner_looks_again_when_a_step_that_it_saw_runs_again():
    prices = [10]
    async with looking_engine(prices, lambda seen: {"code": f"{seen} * 2"}) as engine:
        assert (await ended(engine.start("Double the price"))).answer == 20
        same = await ended(engine.rerun("last", "end"))
        assert (same.answer, same.usage["model_calls"]) == (20, 0)
        for price in (50, 7):
            prices.append(price)
            result = await ended(engine.rerun("last", "p"))
            assert (result.status, result.answer) == ("succeeded", price * 2)


async def test_a_later_round_that_had_an_effect_is_kept_with_a_warning():
    async with looking_engine([10], lambda seen: {"tool": "pay", "args": {"amount": seen}}) as engine:
        await ended(engine.start("Pay the price"))
        result = await ended(engine.rerun("last", "p"))
    assert result.steps["end"].reused
    assert "the planner wrote 'end' after it saw the earlier output" in result.warnings[0]


async def test_an_answer_without_steps_is_written_again():
    model = ScriptedModel(planner=[{"steps": [], "answer": f"Hello {name}"} for name in ("Ada", "Bob")])
    async with Engine(model=model, store=None) as engine:
        await ended(engine.start("Greet", context={"name": "Ada"}))
        assert (await ended(engine.rerun("last", context={"name": "Bob"}))).answer == "Hello Bob"


async def test_one_and_true_are_different_contexts(engine):
    await ended(engine.start(goal_of({"id": "a", "code": "str(context['x'])"}, context={"x": [1]})))
    assert (await ended(engine.rerun("last", context={"x": [True]}))).answer == "[True]"
