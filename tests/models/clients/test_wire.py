"""Replies that real providers gave, served from loopback through the real clients."""

import json

import pytest

from benchmarks import DATA
from goalgraph import events as ev
from goalgraph.errors import RunStopped, WorkError
from goalgraph.models.protocol import ContextOverflow
from tests.support.model_runs import HELLO, model_run, tool_spec
from tests.support.model_server import KEY, ModelServer, Raw

pytestmark = pytest.mark.anyio

# The providers that are served under their own name. Every OpenAI-style reply is also read as it would be
# from a gateway.
OWN_NAME = ("anthropic", "cerebras", "deepseek", "gemini", "groq", "mistral", "ollama", "openrouter")
RAISED = {"auth": RunStopped, "not_found": RunStopped, "context_length": ContextOverflow}


def recordings():
    for path in sorted(DATA.glob("wire/*.json")):
        provider = path.stem.partition("-")[0]
        if provider not in ("anthropic", "gemini"):
            yield path.stem, "openai"
        if provider in OWN_NAME:
            yield path.stem, provider
        elif provider in ("openai", "google"):
            yield path.stem, "openai itself"


def serving(wire):
    return ModelServer(Raw(wire["body"], wire["status"], wire["content_type"]))


def settings(wire, provider, server):
    return {
        "name": f"{provider}/{wire['model']}",
        "api_base": server.origin if provider == "anthropic" else server.url,
        "api_key": KEY,
        "stream": "event-stream" in wire["content_type"],
    }


@pytest.mark.parametrize(("name", "provider"), list(recordings()))
async def test_a_recorded_reply_gives_what_it_should(shared_data, name, provider, capfd, request):
    if provider == "openai itself":
        provider = "openai"
        request.getfixturevalue("loopback_is_openai")
    wire = json.loads((shared_data / "wire" / f"{name}.json").read_bytes())
    expect, streamed = wire["expect"], []
    tools = [tool_spec(name) for name in {call["name"] for call in expect.get("tool_calls", ())}]
    with serving(wire) as server:
        async with model_run(settings(wire, provider, server), limits={"retries": 0}) as run:
            if "error" in expect:
                with pytest.raises(RAISED.get(expect["error"], WorkError)) as raised:
                    await run.ask()
                assert [failed.kind for failed in run.events(ev.ModelFailed)] == [expect["error"]]
                assert "{" not in str(raised.value) and "litellm" not in str(raised.value)
            else:
                reply = await run.ask(tools=tools, on_text=lambda piece, _: streamed.append(piece))
                assert reply.text == "".join(streamed) == expect["text"]
                assert [{"name": c.name, "arguments": c.args} for c in reply.tool_calls] == expect[
                    "tool_calls"
                ]
                assert all(call.id and not call.error for call in reply.tool_calls)
                assert reply.input_tokens > 0 and reply.output_tokens > 0 and not reply.cut_off
    assert len(server.requests) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "provider", "field"),
    [
        ("google-tool-empty-id", "openai", "thought_signature"),
        ("gemini-parallel-tools", "gemini", "thoughtSignature"),
        ("deepseek-parallel-tools-reasoning", "openai", "reasoning_content"),
        ("deepseek-parallel-tools-reasoning", "deepseek", "reasoning_content"),
    ],
)
async def test_provider_fields_go_back_after_a_resume(shared_data, name, provider, field):
    wire = json.loads((shared_data / "wire" / f"{name}.json").read_bytes())
    value = json.JSONDecoder().raw_decode(wire["body"].partition(f'"{field}": ')[2])[0]
    tools = [tool_spec(call["name"]) for call in wire["expect"]["tool_calls"]]
    with serving(wire) as server:
        async with model_run(settings(wire, provider, server)) as run:
            await run.ask(tools=tools)
        async with model_run(settings(wire, provider, server), earlier=run.stored()) as resumed:
            reply = await resumed.ask(tools=tools)
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in reply.tool_calls
            ]
            await resumed.ask([*HELLO, reply.message, *results], key="second", tools=tools)
    assert len(server.requests) == 2
    assert f'"{field}": {json.dumps(value)}' in json.dumps(server.requests[1].body)


@pytest.mark.parametrize(
    ("name", "provider", "tokens", "cost"),
    [
        ("openrouter-tool-stream", "openai", (633, 75), 0.001008),  # as the provider reports it
        ("openrouter-tool-stream", "openrouter", (633, 75), 0.001008),
        ("anthropic-tool-stream", "anthropic", (633, 75), 633 * 1e-6 + 75 * 5e-6),  # by the price list
        ("google-tool-empty-id", "openai", (35, 74), None),  # reasoning that only the total shows
        ("ollama-parallel-tools-reasoning", "ollama", (235, 320), None),
    ],
)
async def test_usage_and_cost(shared_data, name, provider, tokens, cost):
    wire = json.loads((shared_data / "wire" / f"{name}.json").read_bytes())
    with serving(wire) as server:
        async with model_run(settings(wire, provider, server)) as run:
            await run.ask(tools=[tool_spec("weather")])
    usage = run.record.usage
    assert (usage.input_tokens, usage.output_tokens) == tokens
    assert usage.cost == (cost and pytest.approx(cost))
