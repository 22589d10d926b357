"""Images in user and tool messages, in each provider's form."""

import json

import pytest

from goalgraph.models.protocol import count_tokens
from goalgraph.testing import call, reply
from tests.support.model_runs import THROUGH_LITELLM, model_run, tool_spec
from tests.support.model_server import ModelServer
from tests.support.providers import STAND_INS, Gemini
from tests.support.sdk_types import sdk_faults

pytestmark = pytest.mark.anyio

PHOTO, CHART = "UGhvdG8h", "Q2hhcnQh"


def picture(text, data):
    return [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
    ]


async def show(server, **settings):
    """Shows a photo in the question, and a chart in the first of two results."""
    question, tools = [{"role": "user", "content": picture("What is this?", PHOTO)}], [tool_spec("draw")]
    async with model_run({**server.model, **settings}) as run:
        said = await run.ask(question, tools=tools)
        results = [
            {"role": "tool", "tool_call_id": request.id, "content": content}
            for request, content in zip(said.tool_calls, (picture("Drawn", CHART), "Nothing"), strict=True)
        ]
        assert (await run.ask([*question, said.message, *results], key="next", tools=tools)).text == "A cat"
    return run


SCRIPT = [reply(call("draw"), call("draw")), "A cat"]


@pytest.mark.parametrize("provider", STAND_INS)
async def test_both_images_reach_the_model(provider, loopback_is_openai):
    with STAND_INS[provider](SCRIPT) as server:
        await show(server, vision=True)
    sent = json.dumps(server.sent[-1].body)
    assert (
        not server.refusals and [sent.count(part) for part in (PHOTO, CHART, "Drawn", "Nothing")] == [1] * 4
    )
    assert provider in ("deepseek", "openrouter") or sdk_faults(provider, server.sent[-1]) == []


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "openrouter"])
async def test_both_images_reach_the_model_through_litellm(provider):
    with STAND_INS[provider](SCRIPT) as server:
        await show(server, **THROUGH_LITELLM)
    sent = json.dumps(server.sent[-1].body)
    assert not server.refusals and PHOTO in sent and CHART in sent


async def test_an_older_gemini_gets_the_image_after_the_results():
    with Gemini(SCRIPT, name="gemini-2.5-flash-lite") as server:
        await show(server)
    parts = server.sent[-1].body["contents"][-1]["parts"]
    assert [next(iter(part)) for part in parts] == ["functionResponse", "functionResponse", "inlineData"]


async def test_a_model_that_cannot_see_and_its_user_are_told():
    with ModelServer(SCRIPT) as server:
        run = await show(server)
    assert not run.models.traits("planner").vision and "image_url" not in json.dumps(server.requests[1].body)
    assert server.requests[1].text.count("can't see images") == 2
    assert '"vision": true' in run.record.notes[0].text


def test_an_image_counts_the_same_whatever_the_size_of_its_file():
    assert 1600 < count_tokens(picture("Look", "A" * 3_000_000)) < 1700
    assert count_tokens([json.dumps(picture("Text that only looks like one", "A" * 30_000))]) > 10_000
