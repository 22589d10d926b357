"""What is sent: parameters, keys, and the way of asking for JSON."""

import json

import pytest

from goalgraph.errors import RunStopped, WorkError
from tests.support.model_runs import HELLO, model_run, tool_spec
from tests.support.model_server import KEY, ModelServer, Raw, error, events

pytestmark = pytest.mark.anyio

OPEN = {"type": "object", "properties": {"args": {"type": "object"}}}
CLOSED = {
    "type": "object",
    "properties": {"a": {"type": "array", "items": {"type": "integer"}}},
    "required": ["a"],
    "additionalProperties": False,
}


def formats(server):
    return [request.body.get("response_format", {}).get("type", "text") for request in server.requests]


async def test_nothing_is_sent_unasked():
    with ModelServer("hi") as server:
        async with model_run(server.model) as run:
            await run.ask()
    [request] = server.requests
    assert request.body == {"model": "loopback", "messages": HELLO}
    assert request.path == "/v1/chat/completions" and "authorization" not in request.headers


@pytest.mark.parametrize("name", ["openai/loopback", "openrouter/loopback"], ids=["any server", "hosted"])
async def test_each_role_sends_its_own_parameters_and_provider_tools(name):
    search = {"type": "web_search", "depth": 2}
    with ModelServer("hi") as server:
        plain = {"name": name, "api_base": server.url, "api_key": KEY}
        tuned = {
            **plain,
            "temperature": 0,
            "max_tokens": 50,
            "params": {"top_k": 5, "stop": ["END"]},
            "headers": {"X-Team": "blue"},
            "provider_tools": [search],
        }
        async with model_run(model={"executor": tuned, "default": plain}) as run:
            await run.ask(step="a", tools=[tool_spec("f")])
            await run.ask()
    executor, planner = server.requests
    assert executor.body.items() >= {"temperature": 0, "max_tokens": 50, "top_k": 5, "stop": ["END"]}.items()
    assert executor.body["tools"][1] == search and executor.headers["x-team"] == "blue"
    assert executor.headers["authorization"] == f"Bearer {KEY}"
    assert not {"temperature", "max_tokens", "tools"} & set(planner.body)


@pytest.mark.parametrize("suffix", ["/v1/", "/v1/chat/completions"])
async def test_the_address_may_be_written_in_other_ways(suffix):
    with ModelServer("hi") as server:
        async with model_run({"name": "anything", "base_url": f"{server.origin}{suffix}?version=2"}) as run:
            await run.ask()
    assert server.requests[0].path == "/v1/chat/completions?version=2"


async def test_ollama_is_found_by_its_usual_variable(monkeypatch):
    with ModelServer("hi") as server:
        monkeypatch.setenv("OLLAMA_API_BASE", server.origin)
        async with model_run("ollama/qwen3:4b") as run:
            await run.ask(step="größe\r\n1")
    assert run.models.traits("executor").context_tokens == 4096
    [request] = server.requests
    assert (request.path, request.body["model"], request.step) == (
        "/v1/chat/completions",
        "qwen3:4b",
        "größe\r\n1",
    )


async def test_only_a_closed_schema_is_strict():
    with ModelServer("{}") as server:
        async with model_run(server.model) as run:
            await run.ask(schema=CLOSED)
            await run.ask(schema=OPEN, key="second")
            await run.ask(schema=CLOSED, key="third", tools=[tool_spec("f")])
    closed, opened, with_tools = server.requests
    assert closed.body["response_format"]["json_schema"] == {
        "name": "reply",
        "schema": CLOSED,
        "strict": True,
    }
    assert opened.body["response_format"]["json_schema"] == {"name": "reply", "schema": OPEN, "strict": False}
    assert "response_format" not in with_tools.body and json.dumps(CLOSED) in with_tools.text


@pytest.mark.parametrize(
    ("status", "refused", "tried"),
    [
        (400, ["json_schema"], ["json_schema", "json_object", "json_object"]),
        (422, ["json_schema", "json_object"], ["json_schema", "json_object", "text", "text"]),
        (500, ["json_schema"], ["json_schema", "json_object", "json_object"]),
    ],
)
async def test_a_refused_format_falls_back_and_is_remembered(status, refused, tried):
    def respond(request):
        kind = request.body.get("response_format", {}).get("type")
        return error(status, "This response_format type is unavailable now") if kind in refused else "{}"

    with ModelServer(respond) as server:
        async with model_run(server.model, limits={"retries": 0}) as run:
            await run.ask(schema=OPEN)
            await run.ask(schema=CLOSED, step="a")
    assert formats(server) == tried
    assert json.dumps(CLOSED) in server.requests[-1].text


async def test_one_refused_schema_does_not_weaken_the_others():
    with ModelServer(
        lambda r: error(400, "Invalid schema for response_format") if r.schema == OPEN else "{}"
    ) as server:
        async with model_run(server.model) as run:
            for key, schema in enumerate([OPEN, CLOSED, OPEN]):
                await run.ask(schema=schema, key=str(key))
    assert formats(server) == ["json_schema", "json_object", "json_schema", "json_object"]


async def test_json_mode_is_not_used_for_a_list_which_it_could_not_give():
    with ModelServer("[]") as server:
        async with model_run({**server.model, "structured_output": "json"}) as run:
            await run.ask(schema={"type": "array"})
    assert formats(server) == ["text"]


async def test_an_unrelated_refusal_is_not_tried_again():
    with ModelServer(error(400, "Your prompt was flagged")) as server:
        async with model_run(server.model) as run:
            with pytest.raises(WorkError, match="flagged"):
                await run.ask(schema=OPEN)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("parameter", "complaint"),
    [
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("stream", "Your organization must be verified to stream this model."),
    ],
)
async def test_our_own_parameters_give_way(parameter, complaint):
    pieces = []
    with ModelServer(lambda r: error(400, complaint) if parameter in r.body else "hi") as server:
        async with model_run({**server.model, "max_tokens": 99}) as run:
            for key in "ab":
                await run.ask(key=key, on_text=lambda piece, _: pieces.append(piece))
    assert len(server.requests) == 3 and pieces == ["hi", "hi"] and server.requests[-1].max_tokens == 99


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [
        ("Unsupported value: 'temperature' does not support 0.2", "remove `temperature`"),
        ("registry.ollama.ai/library/gemma does not support tools", '"native_tools": false'),
    ],
)
async def test_a_setting_that_the_model_refuses_stops_the_run(complaint, advice):
    with ModelServer(error(400, complaint)) as server:
        async with model_run({**server.model, "temperature": 0.2}) as run:
            with pytest.raises(RunStopped, match=advice):
                await run.ask(tools=[tool_spec("f")])


def anthropic(server, **settings):
    return {"name": "anthropic/claude-sonnet-4-6", "api_base": server.origin, "api_key": KEY, **settings}


def anthropic_stream(*blocks):
    start = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "content": []}
    yield {"type": "message_start", "message": {**start, "usage": {"input_tokens": 9, "output_tokens": 1}}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": piece} for piece in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


async def test_anthropic_gets_its_thinking_back_and_is_asked_to_cache_the_system_prompt():
    thinking = [
        {"type": "thinking_delta", "thinking": "Let me"},
        {"type": "thinking_delta", "thinking": " see"},
        {"type": "signature_delta", "signature": "opaque=="},
    ]
    blocks = [
        ({"type": "thinking", "thinking": ""}, thinking),
        ({"type": "tool_use", "id": "toolu_1", "name": "notes_add", "input": {}}, []),
    ]
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    with ModelServer(lambda _: events(anthropic_stream(*blocks))) as server:
        async with model_run(anthropic(server, stream=True, reasoning_effort="low")) as run:
            said = await run.ask(messages, tools=[tool_spec("notes.add")])
            result = {"role": "tool", "tool_call_id": "toolu_1", "content": "ok"}
            await run.ask([*messages, said.message, result], key="a last turn offers no tools")
    assert [(c.name, c.args) for c in said.tool_calls] == [("notes.add", {})]
    sent = server.requests[1].body
    assert sent["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "Let me see",
        "signature": "opaque==",
    }
    assert sent["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert messages[0] == {"role": "system", "content": "Be brief."}


async def test_an_open_schema_is_not_handed_to_a_provider_that_would_close_it():
    usage = {
        "input_tokens": 10,
        "output_tokens": 1,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 100,
    }
    body = {
        "content": [{"type": "text", "text": "{}"}],
        "model": "m",
        "stop_reason": "max_tokens",
        "usage": usage,
    }
    with ModelServer(Raw(json.dumps(body))) as server:
        async with model_run(anthropic(server)) as run:
            said = await run.ask(schema=OPEN)
            await run.ask(schema=CLOSED, key="second")
    opened, closed = (json.dumps(request.body) for request in server.requests)
    assert "additionalProperties" not in opened and "JSON Schema" in opened
    assert '"additionalProperties": false' in closed
    assert said.cut_off and said.input_tokens == 1110
    assert said.cost == pytest.approx(10 * 3e-6 + 1000 * 3e-7 + 100 * 3.75e-6 + 15e-6)


async def test_a_refusal_that_only_sounds_like_one_of_the_format_is_not_remembered():
    with ModelServer([*[error(400, "Could not parse the JSON body")] * 3, "{}"]) as server:
        async with model_run(server.model) as run:
            with pytest.raises(WorkError):
                await run.ask(schema=OPEN)
            await run.ask(schema=OPEN, key="second")
    assert formats(server) == ["json_schema", "json_object", "text", "json_schema"]
