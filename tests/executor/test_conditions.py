import pytest

from goalgraph.plan.verdicts import UnclearVerdict, read_verdict
from goalgraph.testing import ScriptedModel
from tests.support.agents import Tools, direct, last_text, run_goal

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "value", [True, "Yes", "**Yes**, it is late.", "APPROVED", "Verdict: pass", '{"ok": true}', "Ja."]
)
def test_verdicts_that_say_yes(value):
    assert read_verdict(value) is True


@pytest.mark.parametrize(
    "value", [False, 0, "No, it was paid on time.", "Not yet", "no\nIt is fine", {"ok": False, "why": "x"}]
)
def test_verdicts_that_say_no(value):
    assert read_verdict(value) is False


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        0.5,
        "No doubt it is late",
        "Correct the date",
        "Yes, if unpaid",
        "Yes. No.",
        "Maybe",
        {"n": 1},
    ],
)
def test_an_unclear_verdict_is_an_error(value):
    with pytest.raises(UnclearVerdict, match="neither yes nor no"):
        read_verdict(value)


async def decided(when, source, script=None, **model):
    model = ScriptedModel(executor=script, synthesizer="Not decided.", **model)
    steps = [{"id": "a", **source}, direct("remind", "write", {"text": "x"}, when=when)]
    result = await run_goal(model, Tools(), plan={"steps": steps, "answer": "ok"}, replan="never")
    return result, model.asked("executor")


ASKED = {"description": "Is it late?", "tools": []}


def equals(value, key="equals"):
    return {"ref": "{{a}}", key: value}


@pytest.mark.parametrize(
    ("when", "script", "status"),
    [
        ("{{a}}", ["No, it was paid on time."], "skipped"),
        ("{{a}}", ["Yes, by a week."], "done"),
        ("{{a}}", ["It was paid on time.", "No."], "skipped"),
        (equals("yes"), ["Yes"], "done"),
        (equals(True), ["Yes, it is."], "done"),
        (equals("no", "not_equals"), ["No. It was paid."], "skipped"),
        (equals("billing"), ["**Billing**."], "done"),
        (equals("billing"), ["It is billing.", "billing"], "done"),
        (equals("billing"), ["I would say that this is about billing.", "Billing"], "done"),
        (equals("billing"), ["shipping"], "skipped"),
        (equals("none", "not_equals"), ["None found.", "none"], "skipped"),
        (equals("none", "not_equals"), ["The date is wrong, and so is the sum."], "done"),
        ({"code": "a"}, ["No, it was paid."], "skipped"),
        ({"code": "not a"}, ["No, it was paid."], "done"),
        ({"code": "a == 'late'"}, ["Late."], "done"),
    ],
)
async def test_a_sub_agent_that_feeds_a_condition_is_held_to_a_verdict_or_a_choice(when, script, status):
    result, requests = await decided(when, ASKED, script)
    assert result.steps["remind"].status == status and len(requests) == len(script)


async def test_a_sub_agent_that_stays_unclear_fails_and_nothing_is_sent():
    result, requests = await decided("{{a}}", ASKED, "Hard to say.")
    assert '"Yes." or "No."' in last_text(requests[0])
    assert not result.ok and "neither yes nor no" in result.steps["a"].error


async def test_a_small_models_grammar_allows_only_a_verdict():
    result, requests = await decided("{{a}}", ASKED, {"answer": "no"}, small=True, native_tools=False)
    assert requests[0].schema["anyOf"][0]["properties"]["answer"] == {"enum": ["yes", "no"]}
    assert result.steps["remind"].status == "skipped"


async def test_a_choice_that_is_no_verdict_fails_the_step_that_tests_it():
    source = {**ASKED, "output_schema": {"enum": ["paid", "unpaid"]}}
    result, _ = await decided("{{a}}", source, "paid")
    assert "neither yes nor no" in result.steps["remind"].error


@pytest.mark.parametrize(
    ("when", "value", "status"),
    [
        ("{{a}}", "ann@example.com", "done"),
        ("{{a}}", "Failed: disk full", "done"),
        ("{{a}}", "No, it was paid.", "skipped"),
        ("{{a}}", "0", "skipped"),
        (equals("yes"), True, "done"),
        (equals("Ab"), "ab", "skipped"),
    ],
)
async def test_a_tools_text_is_data(when, value, status):
    result, _ = await decided(when, {"tool": "echo", "args": {"value": value}})
    assert result.steps["remind"].status == status
