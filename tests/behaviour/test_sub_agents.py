import pytest

from goalgraph.testing import ScriptedModel, call, reply
from tests.support.runs import statuses
from tests.support.stage import step

pytestmark = pytest.mark.anyio


async def test_a_verdict_a_calls_value_and_an_answer_for_the_user(drive):
    fetch = step("fetch")
    steps = [
        {"id": "late", "description": "Is it late?", "tools": []},
        {**step("remind"), "when": "{{late}}"},
        {"id": "get", "description": "Fetch it", "tools": [fetch["tool"]]},
        {"id": "say", "description": "Report {{get}}", "tools": []},
    ]
    scripts = {
        "late": ["It was paid.", "No, it was paid."],
        "get": [reply(call(fetch["tool"], **fetch["args"]), call("return_result"))],
        "say": ["All is well."],
    }
    model = ScriptedModel(steps=scripts)
    result = await drive(steps, model=model, answer="{{say}}")
    assert (result.status, result.answer, statuses(result)["remind"]) == (
        "succeeded",
        "All is well.",
        "skipped",
    )
    assert result.steps["get"].output == "fetch" and "straight to the user" in model.asked(step="say")[0].text


async def test_the_writer_says_that_the_goal_was_not_reached(drive):
    result = await drive(
        [step("a")], model=ScriptedModel(synthesizer="UNMET: b is unknown\nOnly a is known.")
    )
    assert (result.status, result.answer) == ("partial", "Only a is known.")
    assert result.stop_reason.startswith("b is unknown")
