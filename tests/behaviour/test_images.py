"""Images reach the models that can see, under either driver."""

import pytest

from goalgraph.testing import ScriptedModel, call
from tests.support.pictures import images_in, picture, uri
from tests.support.stage import step

pytestmark = pytest.mark.anyio

RED, BLUE, GREEN = uri("red"), uri("blue"), uri("green")


async def test_from_the_context_a_step_and_a_call_and_again_after_a_wait(open_engine):
    turns = [call("act", name="shot", value=GREEN), call("risky", name="pay"), "seen"]
    plan = {"steps": [step("chart", {"png": BLUE}), {"id": "look", "description": "Look at {{chart.png}}"}]}
    model = ScriptedModel(planner=plan, executor=turns, synthesizer="Done.", vision=True)
    async with open_engine(model) as engine:
        waiting = await (await engine.start({"goal": "Look", "context": {"photo": picture("red")}})).result()
        result = await (await engine.approve(waiting.run_id)).result()
    assert (result.status, result.warnings) == ("succeeded", [])
    assert images_in(model.asked("planner")[0]) == [RED]
    assert list(map(images_in, model.asked("executor"))) == [[RED, BLUE], *[[RED, BLUE, GREEN]] * 2]
    assert not any("base64" in request.text for request in model.asked("executor"))


async def test_the_planner_keeps_seeing_them_in_later_rounds(drive):
    rounds = [{"steps": [step(name, image)], "more": True} for name, image in (("a", BLUE), ("b", GREEN))]
    model = ScriptedModel(planner=[*rounds, {"steps": [], "answer": "Three"}], vision=True)
    assert (await drive(model=model, context=RED)).answer == "Three"
    assert list(map(images_in, model.requests)) == [[RED], [RED, BLUE], [RED, BLUE, GREEN]]
