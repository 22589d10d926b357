import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import Engine, InputError
from goalgraph.patterns import (
    Agent,
    debate,
    human_review,
    loop,
    quick,
    refine,
    review,
    sequential,
    swarm,
    team,
)
from goalgraph.testing import ScriptedModel


def writer(task, draft="", changes=()):
    return f"{draft or task}+{len(changes)}"


def test_refine_revises_until_no_change_is_asked_for():
    verdicts = iter([{"changes": ["shorter"], "score": 0.4}, {"changes": [], "score": 0.9}])
    model = ScriptedModel(
        lambda request: next(verdicts) if "critic" in request.step else f"by {request.step}"
    )
    result = refine(Agent("writer"), Agent("critic")).run("A motto", model=model)
    assert result.answer == "by refine/writer 2"
    assert result.stop_reason.endswith("the critic asked for no change in round 2")
    second = model.asked(step="refine/writer 2")[0].text
    assert all(part in second for part in ("A motto", "by refine/writer", "shorter"))


def test_refine_ends_early_when_a_round_finds_nothing_new():
    result = refine(writer, lambda draft: ["same"], rounds=10).run("x")
    assert (result.answer, "round 2 found nothing new" in result.stop_reason) == ("x+0+1", True)


@pytest.mark.parametrize(
    ("scores", "answer", "reason"),
    [
        ([0.1, 0.8], "x+0+1", "the score 0.8 reached the threshold"),
        ([0.1, 0.6, 0.3], "x+0+1", "round 2 is kept"),
    ],
)
def test_review_stops_at_the_threshold_or_keeps_the_best_round(scores, answer, reason):
    result = review(writer, lambda draft: scores[draft.count("+") - 1]).run("x")
    assert (result.answer, reason in result.stop_reason) == (answer, True)


def test_a_swarm_hands_over_until_one_answers():
    model = ScriptedModel(
        steps={
            "swarm/triage": {"to": "billing", "message": "charged twice"},
            "swarm/billing": {"to": "done", "message": "refunded"},
        }
    )
    result = swarm(Agent("triage"), Agent("billing", "You handle refunds.")).run("Help", model=model)
    assert (result.answer, result.steps["swarm"].stop_reason) == (
        "refunded",
        "billing answered after 1 handover",
    )
    assert "billing: You handle refunds." in model.asked(step="swarm/triage")[0].text
    assert "charged twice" in model.asked(step="swarm/billing")[0].text


def test_a_swarm_that_goes_in_circles_fails():
    def ping(task):
        return {"to": "pong", "message": "yours"}

    def pong(task):
        return {"to": "ping", "message": "yours"}

    assert "goes in circles" in swarm(ping, pong).run("x").steps["swarm"].error


def test_debaters_hear_each_other_and_the_judge_decides():
    def low(arguments):
        return arguments.get("high", 1)

    def high(arguments):
        return 9

    result = debate(low, high, judge=lambda arguments: sum(arguments.values()), rounds=5).run("?")
    assert (result.answer, result.steps["debate"].stop_reason) == (
        18,
        "step decided once all agreed, in round 2",
    )


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("decide", "answer", "reason"),
    [
        (lambda engine, again: engine.approve("last", **again), "x+0+1", "a person approved it"),
        (lambda engine, again: engine.approve("last", edit="mine", **again), "mine", "a person edited it"),
        (lambda engine, again: engine.reject("last", reason="dull", **again), None, "failed"),
    ],
)
async def test_a_human_review_outlives_its_engine(decide, answer, reason):
    again = {"goal": human_review(writer).goal("x")}
    async with Engine() as engine:
        assert (await (await engine.start(again["goal"])).result()).waiting[0]["proposal"] == "x+0"
    async with Engine() as engine:
        revised = await (await engine.answer("last", "add more", **again)).result()
        assert revised.waiting[0]["proposal"] == "x+0+1"
        result = await (await decide(engine, again)).result()
    assert (result.answer, reason in result.stop_reason) == (answer, True)


def test_quick_reads_precedence_and_brackets():
    model = ScriptedModel(
        lambda request: {"changes": [], "score": 1} if request.schema or "/critic" in request.step else "ok"
    )
    result = quick("researcher > analyst | (shout > shout) > writer <-> critic", shout=str.upper).run(
        "x", model=model
    )
    needs = {step.id: step.node.needs for step in result.record.plan_steps() if not step.node.parent}
    assert result.ok
    assert needs == {
        "researcher": [],
        "analyst": ["researcher"],
        "upper": ["researcher"],
        "upper 2": ["upper"],
        "refine": ["analyst", "upper 2"],
    }


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("writer > critc", r"'critc' \(character 10\): unknown name \(did you mean 'critic'"),
        ("(writer", "its end: expected \\)"),
        ("writer -> critic", "expected >, | or <->"),
        ("", "expected a name"),
        ("(" * 5000, "limit of 100"),
    ],
    ids=range(5),
)
def test_quick_names_the_place_of_a_slip(text, fault):
    with pytest.raises(InputError, match=fault):
        quick(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["writer", "critic", ">", "|", "<->", "(", ")", " ", "<", "é"]), max_size=9))
def test_any_shorthand_is_refused_clearly_or_can_be_drawn(tokens):
    try:
        pattern = quick("".join(tokens))
    except InputError as error:
        assert "can't read" in str(error)
    else:
        assert all(name in pattern.draw() for name in {"writer", "critic"} & set(tokens))


@pytest.mark.parametrize("format", ["text", "mermaid", "dot", "svg"])
def test_nested_patterns_are_drawn_before_they_run(format):
    lead = Agent("lead", tools=[Agent("helper")])
    flow = sequential(
        team(Agent("left"), Agent("right")), loop(review(lead, Agent("critic"))), human_review()
    )
    drawing = flow.draw(format)
    assert all(name in drawing for name in ("left", "loop", "helper", "critic", "person"))
