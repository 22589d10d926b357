"""What the members of a pattern are given: arguments, names, memory, limits and tools."""

import pytest

from goalgraph import Engine, InputError, run, tool
from goalgraph.patterns import Agent, debate, for_each, loop, parallel, refine, route, sequential
from goalgraph.testing import ScriptedModel, call, reply


def total(qty: int, price: float, discount: float = 0.0) -> float:
    return qty * price - discount


def same(value):
    return value


def constants(*values):
    return [lambda _, *, value=value: value for value in values]


@pytest.mark.parametrize("place", [sequential, lambda last: sequential(same, last)], ids=["first", "later"])
@pytest.mark.parametrize(
    ("function", "given", "answer"),
    [
        (total, {"qty": 2, "price": 5, "discount": 3}, 7),
        (total, {"qty": 2, "price": 5, "note": "{{x}}"}, 10),
        (total, [2, 5, 3], 7),
        (total, '{"qty": 2, "price": 5, "discount": 3}', 7),
        (lambda words, most=1: words[:most], ["a", "b"], ["a"]),
        (lambda words, most=1: words[:most], {"words": "abc", "most": 2}, "ab"),
        (lambda a=1, b=2: a + b, {"b": 5}, 6),
        (lambda a, **rest: [a, rest], {"a": 1, "b": 2}, [1, {"b": 2}]),
        (lambda *parts: sum(parts), [1, 2, 3], 6),
    ],
)
def test_a_function_gets_the_same_arguments_wherever_it_stands(place, function, given, answer):
    result = place(function).run(given, store=None)
    assert (result.status, result.answer) == ("succeeded", answer)


def test_an_input_that_does_not_fit_is_an_error():
    with pytest.raises(InputError, match="nothing for price"):
        sequential(total).run({"qty": 1})
    assert "given 4 values" in sequential(same, total).run([1, 2, 3, 4]).stop_reason


def test_a_function_after_a_step_keeps_its_guards():
    guarded = tool(allow_args={"qty": [1]})(total)
    result = sequential(same, guarded).run({"qty": 2, "price": 5})
    assert result.steps["total"].status == "failed" and "qty" in result.steps["total"].error


def joined(parts: list[str], separator: str = "+") -> str:
    return separator.join(parts)


@pytest.mark.parametrize(
    ("merge", "answer"),
    [
        (lambda a, b="": f"{a}|{b}", "x|y"),
        (lambda a, b, c="z": a + b + c, "xyz"),
        (lambda parts, *, end="!": [*parts, end], ["x", "y", "!"]),
        (lambda *parts: "".join(parts), "xy"),
        (joined, "x+y"),
    ],
)
def test_a_merge_gets_every_output(merge, answer):
    assert parallel(*constants("x", "y"), merge=merge).run(store=None).answer == answer


@pytest.mark.parametrize("merge", [lambda a, b: a + b, lambda a, b=0: a + b])
def test_a_merge_that_would_drop_an_output_is_refused_before_anything_runs(merge):
    with pytest.raises(InputError, match="given 3 values"):
        parallel(*constants(1, 2, 3), merge=merge).run()


def test_named_branches_give_an_object_and_merge_by_name():
    assert parallel(size=len, loud=str.upper).run("ab").answer == {"size": 2, "loud": "AB"}
    flow = parallel({"name": str.upper, "size": len}, merge=lambda size, name: name * size)
    assert flow.run("ab").answer == "ABAB"
    with pytest.raises(InputError, match="no parameter for loud"):
        parallel(size=len, loud=str.upper, merge=lambda size: size)
    with pytest.raises(InputError, match="all its branches or for none"):
        parallel(len, loud=str.upper)


def test_for_each_runs_any_member_on_every_item():
    orders = [{"qty": 1, "price": 2}, {"qty": 2, "price": 5, "discount": 1}]
    assert for_each(total, merge=sum).run(orders).answer == 11
    assert for_each(total).run([]).answer == []
    nested = sequential(same, for_each(for_each(loop(lambda n: 2 * n, rounds=2)), max_parallel=1))
    assert nested.run([[1, 2], [3]]).answer == [[4, 8], [12]]
    routed = for_each(route(lambda n: n > 1, {"yes": str, "no": parallel(same, same)}))
    assert routed.run([1, 2]).answer == [[1, 1], "2"]
    assert "total" in for_each(total).draw()


def test_for_each_gives_an_agent_its_own_item():
    model = ScriptedModel(lambda request: request.messages[-1]["content"].split("Your task")[1].split()[-1])
    assert for_each(Agent("echo")).run(["owl", "{{cat}}"], model=model).answer == ["owl", "{{cat}}"]


def test_for_each_says_what_failed():
    result = for_each(lambda n: 1 / n, max_failures=1).run([0, 2])
    assert result.answer == [None, 0.5] and "1 of 2 items are null" in result.warnings[0]
    assert for_each(lambda n: 1 / n).run([0, 2]).status != "succeeded"
    with pytest.raises(InputError, match="needs a list"):
        for_each(same).run({"a": 1})


def test_agents_are_told_their_names_and_debaters_their_sides():
    model = ScriptedModel(lambda request: request.step)
    parallel(Agent("pros"), Agent("cons")).run("Tea", model=model)
    assert all(f'Your name is "{name}"' in model.asked(step=name)[0].text for name in ("pros", "cons"))
    debate(Agent("ann"), Agent("bob"), judge=Agent("judge"), rounds=1).run("Tea?", model=model)
    assert "argue for the proposal" in model.asked(step="debate/ann")[0].text
    assert "argue against the proposal" in model.asked(step="debate/bob")[0].text


def test_agents_are_told_of_the_run_before_and_of_memory():
    note = {"id": "note", "tool": "remember", "args": {"text": "The motto must rhyme."}}
    settings = {"memory": "shop", "embeddings": "none"}
    run({"goal": "Note", "plan": [note], "model": "none", **settings})
    first = sequential(lambda _: "Vienna").run("Pick a city")
    model = ScriptedModel(lambda request: {"changes": [], "score": 1} if "critic" in request.step else "ok")
    flow = refine(Agent("writer"), Agent("critic"))
    assert flow.run("A motto for it", model=model, after=first.run_id, **settings).ok
    assert all("Vienna" in each.text and "must rhyme" in each.text for each in model.requests)


def look(n: int) -> int:
    """Look."""
    return n


def test_an_agent_has_limits_of_its_own():
    script = [*(call("look", n=n) for n in range(12)), "seen"]
    assert Agent("a", tools=[look], max_turns=13).run(model=ScriptedModel(list(script))).answer == "seen"
    result = Agent("a", tools=[look], max_turns=2).run(model=ScriptedModel(list(script)))
    assert "used up its 2 turns (its own max_turns)" in result.stop_reason
    slow = ScriptedModel(reply("late", duration=30))
    assert "timed out" in Agent("a", timeout=0.01).run(model=slow).stop_reason


@pytest.mark.parametrize(
    "options", [{"max_turns": 0}, {"timeout": -1}, {"choose_tools": ["look"]}, {"choose_tools": lambda n: []}]
)
def test_a_faulty_option_of_an_agent_is_refused(options):
    with pytest.raises(InputError, match="the agent 'a'"):
        Agent("a", **options)


@pytest.mark.anyio
async def test_the_choice_of_tools_is_told_and_enforced_and_outlives_a_wait():
    paid, turns = [], []

    @tool(permission="dangerous")
    def pay(n: int) -> str:
        """Pay."""
        paid.append(n)
        return "paid"

    def after_a_look(turn, calls, tools):
        turns.append(turn)
        return tools if any(each["tool"] == "look" for each in calls) else ["look"]

    model = ScriptedModel([call("pay", n=1), call("look", n=2), call("pay", n=2), "done"])
    goal = Agent("a", tools=[look, pay], choose_tools=after_a_look).goal("Pay")
    async with Engine(model=model) as engine:
        assert (await (await engine.start(goal)).result()).status == "waiting"
        result = await (await engine.approve("last", goal=goal)).result()
    assert (result.answer, paid, turns) == ("done", [2], [1, 2, 3, 4])
    assert "only these of your tools: look." in model.requests[0].text
    assert "pay may not be called in this turn" in model.requests[1].text
    assert len({tuple(each.name for each in request.tools) for request in model.requests}) == 1


@pytest.mark.parametrize(("choice", "fault"), [(["lok"], "did you mean 'look'"), (None, "a list of tools")])
def test_a_faulty_choice_of_tools_fails_the_agent(choice, fault):
    result = Agent("a", tools=[look], choose_tools=lambda: choice).run(model=ScriptedModel("hi"))
    assert result.status == "failed" and fault in result.stop_reason
