"""How loops, critics and people say yes, no and why."""

import pytest

from goalgraph.patterns import Agent, human_review, loop, refine, review, sequential
from goalgraph.testing import ScriptedModel


def writer(task, draft="", changes=()):
    return f"{draft or task}+"


def saying(*verdicts):
    return lambda draft: verdicts[draft.count("+") - 1]


@pytest.mark.parametrize(
    "no", [False, None, "Not yet", "No, too small", {"ok": False, "feedback": "more"}, (False, "more")]
)
@pytest.mark.parametrize("yes", [True, "APPROVED", {"ok": True, "feedback": "fine"}])
def test_a_loop_goes_on_until_a_clear_yes(no, yes):
    assert loop(lambda n: n + 1, until=lambda n: yes if n == 3 else no).run(0, store=None).answer == 3


@pytest.mark.parametrize("unclear", ["Maybe", {"feedback": "more"}, 0.5, ["too small"]])
def test_an_unclear_condition_is_an_error(unclear):
    result = loop(lambda n: n + 1, until=lambda n: unclear).run(0, store=None)
    assert result.status != "succeeded" and "neither yes nor no" in result.stop_reason


def add(text, feedback="start"):
    return f"{text} {feedback}"


@pytest.mark.parametrize("body", [add, sequential(str.strip, add), loop(add, rounds=1)])
def test_the_next_round_gets_the_feedback_and_until_the_round(body):
    flow = loop(body, until=lambda text, round: {"ok": round == 3, "feedback": f"{{{{r{round}}}}}"})
    assert flow.run("x", store=None).answer == "x start {{r1}} {{r2}}"


def test_a_field_of_the_input_comes_before_what_the_loop_offers():
    flow = loop(lambda total, round: {"total": total + round, "round": round * 2}, rounds=2)
    assert flow.run({"total": 0, "round": 10}).answer == {"total": 30, "round": 40}


def test_agents_in_a_loop_give_and_get_feedback():
    judge = {"loop/judge": {"ok": False, "feedback": "Name the price."}, "loop/judge 2": "true"}
    model = ScriptedModel("text", steps=judge)
    assert loop(Agent("writer"), until=Agent("judge")).run("An advert", model=model).ok
    assert "Name the price." in model.asked(step="loop/writer 2")[0].text
    assert "Name the price." not in model.asked(step="loop/judge 2")[0].text


@pytest.mark.parametrize("pattern", [refine, review])
@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("Shorter", "APPROVED"),
        ("Looks good, but cut the end.", "No changes needed."),
        (["Correct: the date"], []),
        ("Looks good. Cut the last line.", "Looks good, no changes needed."),
        ("Approved, once the date is right.", "**Approved.** Well put."),
        (False, True),
        ("no", "LGTM!"),
        ({"ok": False, "changes": []}, {"ok": True, "feedback": "Nicely put."}),
        ({"approved": True, "changes": ["Cut the end"]}, {"changes": ["none"]}),
        ({"ok": False, "score": 0.9}, '{"changes": [], "score": 0.9}'),
        (0.2, {"score": 1}),
    ],
)
def test_a_critic_is_read_as_it_is_meant(pattern, no, yes):
    result = pattern(writer, saying(no, yes)).run("x", store=None)
    assert (result.answer, result.warnings) == ("x++", [])


@pytest.mark.parametrize("unclear", [None, {}, {"ok": "perhaps"}, {"score": "high"}, {"stars": 3}])
def test_an_unclear_critique_is_an_error(unclear):
    assert refine(writer, saying(unclear)).run("x", store=None).steps["refine"].status == "failed"


@pytest.mark.parametrize("pattern", [refine, review])
def test_a_rising_score_is_something_new(pattern):
    critic = saying(*({"changes": ["Better"], "score": score} for score in (0.2, 0.5, 0.9)))
    assert pattern(writer, critic).run("x").answer == "x+++"


def test_refine_keeps_the_best_draft_of_a_critic_that_only_scores():
    result = refine(writer, saying(4, 7, 1)).run("x")
    assert result.answer == "x++" and "round 2 is kept" in result.warnings[0]


@pytest.mark.parametrize(
    ("answers", "output"),
    [
        (["no"], None),
        (["No, that is rude."], None),
        (["Yes"], "draft"),
        (["ok, thanks"], "draft"),
        (["Yes, send it", "yes"], "draft"),
        (["Yes, send it", "Yes, send it"], None),
        (["Nobody is late."], "Nobody is late."),
    ],
)
def test_a_persons_yes_or_no_is_never_the_text(answers, output):
    replies = iter(answers)
    result = human_review().run("draft", on_question=lambda asked: next(replies))
    assert (result.answer, result.ok) == (output, output is not None)


def test_a_no_with_a_reason_goes_to_the_writer():
    replies = iter(["No, make it longer", "yes"])
    assert human_review(writer).run("x", on_question=lambda asked: next(replies)).answer == "x++"
