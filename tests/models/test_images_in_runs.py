"""Images in a whole run, on a strict stand-in for each provider."""

import json

import pytest

from goalgraph import Engine, Goal
from goalgraph import events as ev
from goalgraph.plan.images import image_uri
from goalgraph.testing import call, reply
from tests.support.pictures import noise, picture, uri
from tests.support.providers import STAND_INS
from tests.support.sdk_types import sdk_faults
from tests.tools.mcp.test_stdio import server as mcp_server

pytestmark = pytest.mark.anyio

PLAN = {"steps": [{"id": "look", "description": "Look"}], "answer": "{{look}}"}


@pytest.mark.parametrize("provider", STAND_INS)
async def test_through_each_real_client_with_a_resume_and_a_replay(provider, tmp_path, loopback_is_openai):
    photo, scan, shot = image_uri(noise(60)), uri("blue"), uri("green")
    (tmp_path / "scan.png").write_bytes(picture("blue"))
    block = {"type": "image", "mimeType": "image/png", "data": shot.partition(",")[2]}
    (tmp_path / "a.tools").write_text('[{"name": "shot", "annotations": {"destructiveHint": false}}]')
    turns = [
        reply(call("read_file", path="scan.png"), call("calculator", expression="1 + 1")),
        call("a_shot", result={"content": [{"type": "text", "text": "The page"}, block]}),
        "A cat",
    ]
    keys = {"context": {"photo": photo}, "mcpServers": {"a": mcp_server("a")}}
    goal = Goal.read({"goal": "Look", **keys}).located(tmp_path)
    recording = tmp_path / "calls.jsonl"
    with STAND_INS[provider](planner=PLAN, steps={"look": turns}) as server:
        options = {"store": tmp_path / "store", "model": {**server.model, "vision": True}}
        async with Engine(**options) as engine:
            waiting = await (await engine.start(goal)).result()
        assert waiting.status == "waiting", (waiting.stop_reason, server.refusals)
        async with Engine(**options, record=recording) as engine:
            result = await (await engine.approve(waiting.run_id)).result()
    assert (result.answer, server.refusals, result.warnings) == ("A cat", [], [])
    sent = [json.dumps(request.body) for request in server.sent]
    counts = [[text.count(image.partition(",")[2]) for image in (photo, scan, shot)] for text in sent]
    assert counts == [[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 2]]  # the script's own call holds the last too
    assert provider in ("deepseek", "openrouter") or sdk_faults(provider, server.sent[-1]) == []
    asked = repr([event for event in result.record.events if type(event) is ev.ModelCalled])
    assert "PNG, 60x60]" in asked and photo[-200:] not in asked
    assert recording.read_text().count(photo[-200:]) <= 1
    async with Engine(store=None, replay=recording, on_question=lambda question: True) as engine:
        assert (await (await engine.start(goal)).result()).answer == "A cat"
