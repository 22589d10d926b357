"""The whole loop on a strict stand-in for each provider, through the real client."""

import json

import pytest

from goalgraph import Engine, tool
from goalgraph.testing import call, reply
from tests.support.cli import goalgraph_process
from tests.support.model_runs import HELLO, THROUGH_LITELLM, model_run, tool_spec
from tests.support.providers import STAND_INS, OpenAI
from tests.support.sdk_types import sdk_faults

pytestmark = pytest.mark.anyio

WITH_AN_SDK = ("openai", "anthropic", "gemini", "mistral", "groq")


def story():
    """A sub-agent reads a long result and waits for an approval. Another gives up, and is replanned."""
    steps = [
        {"id": "book", "description": "Read the timetable, and book", "tools": ["timetable", "book"]},
        {"id": "price", "description": "Find the price", "tools": []},
        {"id": "total", "tool": "calculator", "args": {"expression": "{{price}} * 2"}},
    ]
    turns = [
        reply("Let me look.", call("timetable", day="Monday"), call("timetable", day="Friday")),
        call("book", seat={"row": 7, "wishes": ["window"]}),
        "Booked row 7.",
    ]
    return {
        "planner": {"steps": steps},
        "steps": {"book": turns, "price": [call("give_up", reason="no list"), "21"]},
        "replanner": {"reason": "Guess", "steps": [{"id": "price", "description": "Guess it", "tools": []}]},
        "synthesizer": "Row 7 is booked, for 42.",
    }


@pytest.mark.parametrize("stream", [None, True, False], ids=["default", "streamed", "whole"])
@pytest.mark.parametrize("provider", STAND_INS)
async def test_plan_sub_agent_replan_resume_and_answer(provider, stream, tmp_path, loopback_is_openai):
    booked = []

    @tool(idempotent=True)
    def timetable(day: str, notes: list | None = None) -> str:
        """The trains of a day."""
        return f"{day}: 08:15 to the coast. " * 3000

    @tool(permission="sensitive")
    def book(seat: dict, coupon: str = "") -> str:
        """Books a seat."""
        booked.append((seat, coupon))
        return "booked"

    with STAND_INS[provider](**story()) as server:
        options = {"store": tmp_path, "model": {**server.model, "stream": stream}, "tools": [timetable, book]}
        async with Engine(**options) as engine:
            waiting = await (await engine.start({"goal": "Book a seat", "tools": ["calculator"]})).result()
        assert waiting.status == "waiting", (waiting.stop_reason, server.refusals)
        async with Engine(**options) as engine:
            result = await (await engine.approve(waiting.run_id)).result()
    assert (result.status, result.answer, server.refusals) == ("succeeded", "Row 7 is booked, for 42.", [])
    assert booked == [({"row": 7, "wishes": ["window"]}, "")]
    assert result.usage["model_calls"] == len(server.sent) == 8 and len(result.record.replans) == 1
    assert not [note.text for note in result.record.notes if note.topic == "model"]
    if provider in WITH_AN_SDK:
        assert [fault for request in server.sent for fault in sdk_faults(provider, request)] == []


@pytest.mark.parametrize("provider", WITH_AN_SDK)
async def test_settings_and_schemas_are_sent_as_the_sdk_types_them(provider, loopback_is_openai):
    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer", "minimum": 1}},
        "required": ["n"],
        "additionalProperties": False,
    }
    settings = {"max_tokens": 5000, "reasoning_effort": "low", "params": {"stop": ["END"]}}
    settings |= {} if provider == "anthropic" else {"seed": 3, "temperature": 0.5, "top_p": 0.9}
    with STAND_INS[provider]({"n": 1}) as server:
        async with model_run({**server.model, **settings}) as run:
            assert json.loads((await run.ask(schema=schema)).text) == {"n": 1}
    [request] = server.sent
    assert sdk_faults(provider, request) == []
    assert "5000" in (sent := json.dumps(request.body).lower()) and '"low"' in sent and "minimum" in sent
    request.body["unheard_of"] = 1
    assert sdk_faults(provider, request)


@pytest.mark.parametrize("provider", STAND_INS)
async def test_a_setting_that_only_litellm_knows_goes_through_it(provider, loopback_is_openai):
    with STAND_INS[provider]([call("f"), "Done"]) as server:
        async with model_run({**server.model, **THROUGH_LITELLM}) as run:
            said = await run.ask(tools=[tool_spec("f")])
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "ok"}
            last = await run.ask([*HELLO, said.message, result], key="second", tools=[tool_spec("f")])
        assert last.text == "Done" and len(server.refusals) == (provider == "openai")  # to learn its API
        assert all("drop_params" not in request.body for request in server.sent)


@pytest.mark.parametrize("provider", STAND_INS)
async def test_a_conversation_that_litellm_began_goes_on_with_the_light_client(provider, loopback_is_openai):
    """The journals of the first release hold replies in litellm's form."""
    tools = [tool_spec("f")]
    with STAND_INS[provider]([call("f"), "Done"]) as server:
        async with model_run({**server.model, **THROUGH_LITELLM}) as run:
            await run.ask(tools=tools)
        async with model_run(server.model, earlier=run.stored()) as resumed:
            said = await resumed.ask(tools=tools)
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "ok"}
            assert (await resumed.ask([*HELLO, said.message, result], key="next", tools=tools)).text == "Done"
    before, after = server.sent[0], server.sent[-1]
    assert before.body.get("model") == after.body.get("model")
    assert before.path == after.path or provider == "openai"


@pytest.mark.parametrize("second", STAND_INS)
@pytest.mark.parametrize("first", ["openai", "anthropic", "gemini", "deepseek"])
async def test_one_provider_takes_over_the_conversation_of_another(first, second, loopback_is_openai):
    tools = [tool_spec("f")]
    with (
        STAND_INS[first](reply("Let me see.", call("f"), call("f"))) as one,
        STAND_INS[second]("Done") as other,
    ):
        other.insists_on_reasoning = False
        async with model_run(model={"planner": one.model, "executor": other.model}) as run:
            said = await run.ask(tools=tools)
            results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls]
            assert (await run.ask([*HELLO, said.message, *results], step="a", tools=tools)).text == "Done"
    assert other.refusals == []


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
@pytest.mark.slow
def test_a_key_in_the_environment_is_enough_and_litellm_is_not_imported(provider):
    with STAND_INS[provider]({"steps": [], "answer": "Hello"}) as server:
        env = {**server.env, "GOALGRAPH_MODEL": "", "PYTHONPROFILEIMPORTTIME": "1"}
        outcome = goalgraph_process("run", "Say hello", env=env)
    assert (outcome.code, outcome.stdout.strip()) == (0, "Hello")
    assert " litellm\n" not in outcome.stderr and " aiohttp\n" in outcome.stderr


async def test_an_older_openai_model_keeps_to_chat_completions(loopback_is_openai):
    with OpenAI("Hi", name="gpt-4.1") as server:
        async with model_run({**server.model, "max_tokens": 50}) as run:
            await run.ask(tools=[tool_spec("f")])
    [request] = server.sent
    assert request.path == "/v1/chat/completions" and sdk_faults("openai", request) == []
