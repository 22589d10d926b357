"""The rules that providers are known to have, one by one."""

import json
from types import SimpleNamespace

import pytest

from goalgraph import Engine, Reply, arun
from goalgraph.errors import RunStopped, WorkError
from goalgraph.models.providers import PROVIDERS, listed_facts
from goalgraph.testing import call, reply
from tests.support.model_runs import HELLO, THROUGH_LITELLM, model_run, tool_spec
from tests.support.model_server import KEY, ModelServer, Raw, error
from tests.support.providers import (
    REFUSAL,
    STAND_INS,
    Anthropic,
    Gemini,
    Groq,
    Ollama,
    OpenAI,
    OpenRouter,
    objects_in,
)

pytestmark = pytest.mark.anyio

SYSTEM = [{"role": "system", "content": "Be brief."}]
F, G = tool_spec("f"), tool_spec("g")
either_client = pytest.mark.parametrize("route", [{}, THROUGH_LITELLM], ids=["light client", "litellm"])


def spec(name, **schema):
    return SimpleNamespace(name=name, description="A tool.", parameters=schema)


async def turn(run, messages, tools):
    """Asks for a reply, and adds it and the results of its calls to the messages."""
    said = await run.ask(list(messages), key=str(len(messages)), tools=tools)
    messages += [
        said.message,
        *({"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls),
    ]
    return said


def notes(run):
    return " ".join(note.text for note in run.record.notes)


# Anthropic


async def test_thinking_that_is_bound_to_another_conversation_is_left_out_once_and_for_all():
    messages = [*SYSTEM, *HELLO]
    with Anthropic(call("f")) as server:
        async with model_run(server.model) as run:
            for tools in ([F], [F, G], [F, G], [F, G]):
                await turn(run, messages, tools)
    assert len(server.refusals) == 1 and "different conversation" in server.refusals[0]
    thinks = [
        t["content"][0]["type"] == "thinking" for t in server.sent[-1].messages if t["role"] == "assistant"
    ]
    assert thinks == [False, True, True] and "thinking_blocks" in messages[2]
    assert "refused its own earlier thinking" in notes(run)


async def test_an_unlisted_model_behind_anthropics_api_is_told_the_schema_in_words():
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    with Anthropic("{}", name="look-alike") as server:
        async with model_run(server.model) as run:
            await run.ask(schema=schema)
    body = server.sent[0].body
    assert "output_config" not in body and json.dumps(schema) in body["system"][0]["text"]


async def test_the_resend_works_through_litellm_too():
    messages = [*SYSTEM, *HELLO]
    with Anthropic([call("f"), "Done"]) as server:
        async with model_run({**server.model, **THROUGH_LITELLM}) as run:
            await turn(run, messages, [F])
            assert (await turn(run, messages, [F, G])).text == "Done"


@either_client
async def test_each_turn_reads_the_turn_before_from_the_cache(route):
    messages = [*SYSTEM, {"role": "user", "content": "A long task. " * 500}]
    with Anthropic(reply(call("f"), call("f"))) as server:
        async with model_run({**server.model, **route}) as run:
            first, second, third = [await turn(run, messages, [F]) for _ in range(3)]
    assert not server.refusals and max(second.cost, third.cost) < first.cost / 4


async def test_a_question_that_is_asked_once_is_not_written_to_the_cache():
    with Anthropic("Hi") as server:
        async with model_run(server.model) as run:
            await run.ask([*SYSTEM, *HELLO])
    body = server.sent[0].body
    assert "cache_control" in body["system"][0] and "cache_control" not in json.dumps(body["messages"])


HISTORY = [
    *SYSTEM,
    *HELLO,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a1", "content": "ok"},
]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("openrouter/anthropic/claude-sonnet-5.5", {}),
        ("openrouter/anthropic/claude-sonnet-5.5", THROUGH_LITELLM),
        ("openai/claude-behind-a-gateway", {}),
        (
            "bedrock/us.anthropic.claude-sonnet-4-6",
            {
                "params": {
                    "aws_region_name": "us-east-1",
                    "aws_access_key_id": "a",
                    "aws_secret_access_key": "b",
                }
            },
        ),
    ],
    ids=["OpenRouter", "OpenRouter by litellm", "gateway", "Bedrock"],
)
async def test_claudes_history_is_marked_on_other_routes(name, settings):
    with ModelServer(error(400, "That will do")) as server:
        async with model_run({"name": name, "api_base": server.url, "api_key": KEY, **settings}) as run:
            with pytest.raises(WorkError, match="That will do"):
                await run.ask(HISTORY, tools=[F])
    last = server.requests[0].body["messages"][-1]
    assert any({"cache_control", "cachePoint"} & set(each) for each in objects_in(last))


async def test_claudes_history_is_marked_for_vertex(monkeypatch):
    """Vertex needs a token from Google, so this stops at litellm's translation of the request."""
    from goalgraph.models.clients import litellm_client

    await litellm_client.load_litellm()
    from litellm.llms.vertex_ai.vertex_ai_partner_models.anthropic.transformation import (
        VertexAIAnthropicConfig,
    )

    async def translate(arguments, *_):
        body = VertexAIAnthropicConfig().transform_request(
            "claude-sonnet-4-6", arguments["messages"], {}, {}, {}
        )
        return {"choices": [{"message": {"content": json.dumps(body["messages"][-1])}}]}

    monkeypatch.setattr(litellm_client, "send", translate)
    async with model_run("vertex_ai/claude-sonnet-4-6") as run:
        assert "cache_control" in json.loads((await run.ask(HISTORY, tools=[F])).text)["content"][-1]


async def test_a_gateway_that_refuses_cache_marks_gets_none():
    def respond(request):
        return error(400, "Unknown field cache_control") if "cache_control" in str(request.body) else "Hi"

    with ModelServer(respond) as server:
        async with model_run({**server.model, "name": "openai/claude"}) as run:
            assert (await run.ask(HISTORY)).text == "Hi"


@either_client
async def test_hidden_thinking_is_not_a_stall(route):
    with Anthropic(reply("Done", delay=0.5)) as server:
        async with model_run({**server.model, **route, "stream": True, "stall_timeout": 0.25}) as run:
            assert (await run.ask(retries=0)).text == "Done"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("provider", STAND_INS)
async def test_a_refusal_is_reported_once_and_by_name(provider, stream, loopback_is_openai):
    with STAND_INS[provider](REFUSAL) as server:
        result = await arun("Do harm", model={**server.model, "stream": stream}, store=None)
    assert result.status == "failed" and f"{server.model['name']} refused to answer" in result.stop_reason
    assert len(server.sent) == result.usage["model_calls"] == 1
    assert provider != "anthropic" or "(cyber: Not allowed.)" in result.stop_reason


@pytest.mark.parametrize("stream", [True, False])
async def test_a_refusal_through_litellm_is_named_too(stream):
    with Anthropic(REFUSAL) as server:
        async with model_run({**server.model, **THROUGH_LITELLM, "stream": stream}) as run:
            with pytest.raises(WorkError, match="refused to answer"):
                await run.ask()


async def test_a_fallback_is_asked_after_a_refusal_also_in_a_replay(tmp_path):
    goal = {"goal": "g", "plan": {"steps": [{"id": "a", "description": "Work"}], "answer": "{{a}}"}}
    with Anthropic(REFUSAL) as first, Gemini("Done") as second:
        model = {**first.model, "fallbacks": [second.model]}
        result = await arun(goal, model=model, store=None, record=tmp_path / "calls.jsonl")
    replayed = await arun(goal, model=model, store=None, replay=tmp_path / "calls.jsonl")
    assert result.answer == replayed.answer == "Done" and result.usage["model_calls"] == 2
    assert "stands in for anthropic/claude-sonnet-5-5 (refusal)" in notes(result)


@either_client
@pytest.mark.parametrize("stream", [True, False])
async def test_a_paused_turn_is_continued(route, stream):
    paused = Reply.of("Searching. ", finish_reason="pause_turn", output_tokens=10)
    search = {"provider_tools": [{"type": "web_search_20250305", "name": "web_search"}], "stream": stream}
    pieces = []
    with Anthropic([paused, reply("High tide is at six.", output_tokens=5), "Yes"]) as server:
        async with model_run({**server.model, **route, **search}) as run:
            said = await run.ask(on_text=lambda piece, _: pieces.append(piece))
            assert said.text == "".join(pieces) == "Searching. High tide is at six."
            assert (said.output_tokens, said.cut_off) == (15, False)
            if not route:
                await run.ask([*HELLO, said.message, *HELLO], key="second")
                kinds = [block["type"] for block in server.sent[2].messages[1]["content"]]
                assert kinds == ["thinking", "text", "server_tool_use", "thinking", "text"]


async def test_a_setting_that_claude_has_dropped_is_named():
    with Anthropic("Hi") as server:
        async with model_run({**server.model, "temperature": 0}) as run:
            with pytest.raises(RunStopped, match="remove `temperature`"):
                await run.ask()


async def test_a_token_in_the_environment_is_sent_as_a_bearer_token(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    with Anthropic("Hi") as server:
        server.key_header = ("authorization", f"Bearer {KEY}")
        async with model_run({**server.model, "api_key": None, "api_base": f"{server.origin}/v1/"}) as run:
            assert (await run.ask()).text == "Hi"


# OpenAI


async def test_gpt_5_6_behind_a_base_url_turns_to_responses_for_its_tools():
    messages = list(HELLO)
    with OpenAI([call("f"), "Done"], name="gpt-5.6-terra") as server:
        async with model_run({**server.model, "seed": 1}) as run:
            assert [(await turn(run, messages, [F])).text for _ in range(2)] == ["", "Done"]
    assert [request.path for request in server.sent] == ["/v1/chat/completions", *["/v1/responses"] * 2]
    assert server.sent[2].body["input"][1]["encrypted_content"] and "is not sent seed" in notes(run)


async def test_a_gateway_without_responses_gets_tools_without_reasoning_and_the_run_says_so():
    messages = list(HELLO)
    with OpenAI([call("f"), "Done"], name="gpt-5.6-terra") as server:
        server.responses = False
        async with model_run(server.model) as run:
            assert [(await turn(run, messages, [F])).text for _ in range(2)] == ["", "Done"]
        assert len(server.sent) == 4 and "calls tools without reasoning" in notes(run)
        async with model_run({**server.model, "reasoning_effort": "high"}) as run:
            with pytest.raises(RunStopped, match="remove `reasoning_effort`"):
                await run.ask(tools=[F])


@either_client
async def test_responses_does_not_invent_optional_arguments(route, loopback_is_openai):
    find = spec("find", type="object", properties={"name": {"type": "string"}, "city": {"type": "string"}})
    with OpenAI(call("find", name="Ada")) as server:
        async with model_run({**server.model, **route}) as run:
            assert (await run.ask(tools=[find])).tool_calls[0].args == {"name": "Ada"}
    assert server.sent[-1].path == "/v1/responses"


@pytest.mark.parametrize("provider", STAND_INS)
async def test_arrays_without_items_and_alternatives_at_the_top_are_made_acceptable(
    provider, loopback_is_openai
):
    by = [{"properties": {name: {"type": "array"}}, "required": [name]} for name in ("ids", "names")]
    with STAND_INS[provider](call("find", ids=[1])) as server:
        async with model_run(server.model) as run:
            assert (await run.ask(tools=[spec("find", anyOf=by)])).tool_calls[0].args == {"ids": [1]}
    assert not server.refusals


@pytest.mark.parametrize(
    ("stand_in", "odd"), [(OpenAI, {"type": "string", "pattern": "(?<=a)b"}), (Anthropic, {"type": "file"})]
)
async def test_one_odd_tool_does_not_fail_the_request(stand_in, odd, loopback_is_openai):
    plain = spec("plain", type="object", properties={"n": {"type": "integer", "minimum": 3}})
    tools = [plain, spec("odd", type="object", properties={"x": odd})]
    with stand_in("Done") as server:
        async with model_run(server.model) as run:
            assert [(await run.ask(key=key, tools=tools)).text for key in "ab"] == ["Done"] * 2
    first, second = server.sent[-1].body["tools"]
    assert len(server.refusals) == 1 and plain.parameters in first.values()
    assert json.dumps(odd) in second["description"] and "refused the schema of the tool odd" in notes(run)


# Gemini


@either_client
async def test_free_form_values_survive_on_gemini(route):
    save = spec(
        "save",
        type="object",
        properties={"record": {"type": "object"}, "value": {}, "id": {"type": "string"}},
    )
    args = {"record": {"city": "Oslo"}, "value": [1, 2], "id": "7"}
    with Gemini(call("save", **args)) as server:
        async with model_run({**server.model, **route}) as run:
            assert (await run.ask(tools=[save])).tool_calls[0].args == args


async def test_a_malformed_call_of_geminis_is_tried_again():
    malformed = Raw(json.dumps({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}))
    with Gemini([malformed, call("f")]) as server:
        async with model_run(server.model) as run:
            assert (await run.ask(tools=[F])).tool_calls[0].name == "f"


async def test_a_prompt_that_gemini_blocks_is_a_refusal():
    with Gemini(Raw(json.dumps({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))) as server:
        async with model_run(server.model) as run:
            with pytest.raises(WorkError, match=r"refused to answer \(the prompt was blocked: PROHIBITED"):
                await run.ask()


# OpenRouter, Ollama, Groq and Mistral


@either_client
async def test_openrouter_gets_its_reasoning_details_back(route):
    messages = list(HELLO)
    with OpenRouter([call("f"), "Done"], name="google/gemma-9") as server:
        async with model_run({**server.model, **route}) as run:
            for _ in range(2):
                await turn(run, messages, [F])
    assert server.sent[1].messages[1]["reasoning_details"][0]["data"] == "opaque"


@pytest.mark.parametrize("name", ["openrouter/maker/new", "openrouter/maker/new:nitro"])
async def test_openrouter_is_asked_for_the_window(name):
    with OpenRouter(name="maker/new") as server:
        async with model_run({**server.model, "name": name}) as run:
            traits = run.models.traits("planner")
    assert (traits.context_tokens, traits.vision) == (2_000_000, True)


@pytest.mark.parametrize(
    ("options", "settings", "window"),
    [
        ({"window": 32_768}, {}, 32_768),
        ({"window": 32_768}, {"context_tokens": 8000}, 8000),
        ({"window": 4096}, {"context_tokens": 32_768}, 4096),
        ({"shown": {"remote_host": "the cloud"}}, {}, 262_144),
    ],
    ids=["as loaded", "less by choice", "more than the server has", "cloud"],
)
async def test_ollama_is_asked_for_the_window(options, settings, window):
    with Ollama("Hi", **options) as server:
        async with model_run({**server.model, **settings}) as run:
            await run.ask()
    assert run.models.traits("planner").context_tokens == window
    assert ("OLLAMA_CONTEXT_LENGTH" in notes(run)) == (window == 4096)


async def test_a_long_goal_reaches_ollama_whole():
    goal = " ".join(f"Rule {number} holds." for number in range(1500))
    with Ollama({"steps": [], "answer": "Noted"}) as server:
        async with Engine(store=None, model=server.model) as engine:
            assert (await (await engine.start(goal)).result()).answer == "Noted"
    assert goal in server.requests[0].text


async def test_a_goal_that_does_not_fit_ollamas_window_is_refused_and_not_cut():
    goal = " ".join(f"Rule {number} holds." for number in range(1500))
    with Ollama({"steps": [], "answer": "Noted"}, window=4096) as server:
        result = await arun(goal, model=server.model, store=None)
    assert result.status == "failed" and "context_tokens" in result.stop_reason and not server.requests


@pytest.mark.parametrize(
    ("provider", "path", "page", "window"),
    [
        ("hosted_vllm", "/v1/models", {"data": [{"id": "m", "max_model_len": 8192}]}, 8192),
        ("lm_studio", "/api/v0/models", {"data": [{"id": "m", "loaded_context_length": 6000}]}, 6000),
        ("hosted_vllm", "/v1/models", {"data": [{"id": "m", "max_model_len": "long"}]}, 32_768),
        ("hosted_vllm", "/v1/models", ["not", "a", "list of models"], 32_768),
    ],
)
async def test_other_servers_are_asked_for_the_window(provider, path, page, window):
    with ModelServer() as server:
        server.pages[path] = page
        async with model_run({"name": f"{provider}/m", "api_base": server.origin}) as run:
            assert run.models.traits("planner").context_tokens == window


async def test_groq_gets_json_mode_without_a_stream_or_its_options():
    with Groq({"a": 1}) as server:
        async with model_run(server.model) as run:
            await run.ask(schema={"type": "object"}, on_text=lambda *_: None)
    [request] = server.sent
    assert "response_format" in request.body and not {"stream", "stream_options"} & set(request.body)


@pytest.mark.parametrize("provider", sorted(set(STAND_INS) - {"openrouter"}))
def test_no_default_model_is_due_to_be_retired(provider):
    facts = listed_facts(provider, PROVIDERS[provider].default_model)
    assert facts["supports_function_calling"] and "deprecation_date" not in facts
