"""A hosted model's stand-in, through the real client."""

import asyncio

import pytest

from goalgraph.testing import call
from tests.support.model_server import HANG
from tests.support.providers import REFUSAL, Anthropic, named_events

pytestmark = pytest.mark.anyio


async def test_claudes_thinking_outlasts_a_wait_for_an_approval(open_engine, stage):
    turns = [call("act", name="look"), call("risky", name="pay"), "Paid"]
    plan = {"steps": [{"id": "a", "description": "Pay", "tools": ["act", "risky"]}], "answer": "{{a}}"}
    with Anthropic(turns) as server:
        async with open_engine(server.model) as engine:
            waiting = await (await engine.start({"goal": "g", "plan": plan})).result()
            result = await (await engine.approve(waiting.run_id)).result()
    assert (result.answer, server.refusals, stage.calls["pay"]) == ("Paid", [], 1)


async def test_a_refusal_fails_its_step(drive):
    with Anthropic(REFUSAL) as server:
        result = await drive([{"id": "a", "description": "Do harm"}], model=server.model, replan="never")
    assert "refused to answer" in result.steps[0].error and len(server.sent) == 1


async def test_a_reply_that_a_cancellation_cuts_off_is_said_to_be_missing(open_engine):
    with Anthropic(named_events([{"type": "ping"}, HANG])) as server:
        async with open_engine(server.model) as engine:
            handle = await engine.start("g")
            while not server.sent:
                await asyncio.sleep(0.01)
            await engine.cancel(handle.run_id)
            result = await handle.result()
    assert result.status == "cancelled"
    assert any("missing from the run's usage" in note.text for note in result.record.notes)
