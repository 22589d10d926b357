"""What the answer's writer is told, and how it says that the goal was not reached."""

import pytest
from jsonschema import Draft202012Validator

from goalgraph.testing import ScriptedModel, call
from tests.executor.test_answer import COUNT, TOKYO, streamed_text
from tests.support.agents import Tools, direct, last_text, run_goal

pytestmark = pytest.mark.anyio

CLOSED = {**COUNT, "additionalProperties": False}
NUMBERS = {"type": "array", "items": {"type": "integer"}}


async def test_it_sees_the_calls_that_were_made_each_failure_and_the_replans_reason():
    steps = [
        {"id": "count", "tool": "population", "args": {"city": "Tokio"}},
        direct("source", "broken"),
        direct("note", "write", {"text": "{{count}} and {{source}}"}),
        direct("each", "write", {"text": "to {{item}}"}, for_each=["Ann"]),
        direct("alarm", "write", {"text": "help"}, when=False),
    ]
    patch = {"reason": "Lima stands in", "steps": [direct("source", "population", {"city": "Lima"})]}
    model = ScriptedModel(executor=call("population", city="Tokyo"), replanner=patch, synthesizer="Done.")
    await run_goal(model, Tools(), plan={"steps": steps})
    told = last_text(model.asked("synthesizer")[0])
    for part in ("37 and 10", "to Ann", '"Tokyo"', "called Tokio", "the source is down", "Lima stands in"):
        assert part in told
    assert "not done" not in told and "alarm" in told.partition("a condition ruled them out")[2]


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("UNMET: no figure for Oslo\n\nTokyo has 37; Oslo is unknown.", "Tokyo has 37; Oslo is unknown."),
        ("**UNMET:** no figure for Oslo", "no figure for Oslo"),
    ],
)
async def test_it_can_say_that_the_goal_was_not_reached(said, answer):
    text, result = await streamed_text(ScriptedModel(synthesizer=said), [TOKYO])
    assert (result.status, result.answer, text) == ("partial", answer, answer)
    assert result.stop_reason.startswith("no figure for Oslo")


@pytest.mark.parametrize("said", ["Unmet demand is 37.", "UN", "UNMET needs are few."])
async def test_an_answer_that_only_begins_alike_is_an_answer(said):
    text, result = await streamed_text(ScriptedModel(synthesizer=said), [TOKYO])
    assert result.ok and result.answer == text == said


@pytest.mark.parametrize(
    ("schema", "said", "status", "answer"),
    [
        (COUNT, {"_unmet": "no figure", "people": 37}, "partial", {"people": 37}),
        (CLOSED, {"_unmet": "no figure", "answer": None}, "partial", None),
        (CLOSED, {"_unmet": None, "answer": {"people": 37}}, "succeeded", {"people": 37}),
        (NUMBERS, {"_unmet": "no figure", "answer": None}, "partial", None),
        (NUMBERS, {"_unmet": None, "answer": [37]}, "succeeded", [37]),
    ],
)
async def test_it_can_say_so_under_a_schema(schema, said, status, answer):
    model = ScriptedModel(synthesizer=[said])
    text, result = await streamed_text(model, [TOKYO], output_schema=schema)
    assert Draft202012Validator(model.requests[0].schema).is_valid(said)
    assert (result.status, result.answer) == (status, answer) and "_unmet" not in text


async def test_the_reason_alone_needs_no_repair():
    _, result = await streamed_text(
        ScriptedModel(synthesizer=[{"_unmet": "no figure"}]), [TOKYO], output_schema=COUNT
    )
    assert (result.status, result.answer) == ("partial", None) and "no figure" in result.stop_reason
