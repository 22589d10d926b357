"""Tool calls as servers really send them, and as they go back."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import events as ev
from goalgraph.models.clients.dialect import ToolNames
from goalgraph.testing import call, reply
from tests.support.model_runs import HELLO, model_run, tool_spec
from tests.support.model_server import ModelServer, completion, delta, error, events

pytestmark = pytest.mark.anyio


def part(name=None, arguments=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def results(said):
    return [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls]


async def test_missing_and_repeated_ids_become_unique_and_are_the_same_everywhere():
    calls = [
        part("f", "{}", id=None),
        part("f", "{}", id=""),
        part("f", "{}", id="x"),
        part("f", "{}", id="x"),
    ]
    with ModelServer(completion({"tool_calls": calls})) as server:
        async with model_run(server.model) as run:
            first = await run.ask()
            second = await run.ask([*HELLO, first.message, *results(first)], key="second")
        async with model_run(server.model, earlier=run.stored()) as resumed:
            assert (await resumed.ask()).tool_calls == first.tool_calls
    ids = [c.id for c in first.tool_calls]
    assert ids[2] == "x" and all(ids) and len({*ids, *(c.id for c in second.tool_calls)}) == 8
    assert [c["id"] for c in run.events(ev.ModelReplied)[0].message["tool_calls"]] == ids
    assert [c["id"] for c in server.requests[1].messages[1]["tool_calls"]] == ids


@pytest.mark.parametrize(
    ("written", "args"),
    [
        ("", {}),
        ("  ", {}),
        (None, {}),
        ("null", {}),
        ({"a": 1}, {"a": 1}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ('{"a": "two\nlines"}', {"a": "two\nlines"}),
        ('{"a": ', None),
        ("[1]", None),
        ('{"a": NaN}', None),
        ("[" * 100_000, None),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_arguments_are_read_or_refused_and_go_back_as_valid_json(written, args):
    with ModelServer(completion({"tool_calls": [part("f", written, id="1")]})) as server:
        async with model_run(server.model) as run:
            said = await run.ask()
            await run.ask([*HELLO, said.message, *results(said)], key="second")
    [request] = said.tool_calls
    assert (request.args, request.error is None) == (args or {}, args is not None)
    assert json.loads(server.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"]) == (
        args or {}
    )


STREAMS = {
    "interleaved": [
        part("f", '{"a"', index=0, id="1"),
        part("g", '{"b"', index=1, id="2"),
        part(None, ": 1}", index=0),
        part(None, ": 2}", index=1),
    ],
    "no index": [
        part("f", '{"a"', id="1"),
        part(None, ": 1}"),
        part("g", '{"b"', id="2"),
        part(None, ": 2}"),
    ],
    "always index 0": [part("f", '{"a": 1}', index=0, id="1"), part("g", '{"b": 2}', index=0, id="2")],
    "no index and no id": [part("f", '{"a": 1}', id=""), part("g", '{"b": 2}', id="")],
    "one id for all": [part("f", '{"a": 1}', index=0, id="1"), part("g", '{"b": 2}', index=1, id="1")],
    "first index 1": [part("f", '{"a": 1}', index=1, id="1"), part("g", {"b": 2}, index=2, id="2")],
    "name in every piece": [
        part("f", '{"a"', index=0, id="1"),
        part("f", ": 1}", index=0, id="1"),
        part("f", "", index=0, id="1"),
        part("g", '{"b": 2}', index=1, id="2"),
    ],
    "a new id in every piece": [
        part("f", '{"a"', index=0, id="1"),
        part("", ": 1}", index=0, id="7"),
        part("g", '{"b": 2}', index=1, id="2"),
    ],
    "a new index in every piece": [
        part("f", '{"a"', index=0, id="1"),
        part(None, ": 1}", index=1),
        part("g", '{"b": 2}', index=2, id="2"),
    ],
}


@pytest.mark.parametrize("parts", STREAMS.values(), ids=STREAMS)
async def test_streamed_calls_are_told_apart(parts):
    with ModelServer(events([*(delta(tool_calls=[p]) for p in parts), delta("stop"), "[DONE]"])) as server:
        async with model_run({**server.model, "stream": True}) as run:
            said = await run.ask()
    assert [(c.name, c.args) for c in said.tool_calls] == [("f", {"a": 1}), ("g", {"b": 2})]


async def test_a_signature_survives_streaming_and_a_resume():
    signature = {"google": {"thought_signature": "opaque=="}}
    thinking = [{"type": "reasoning.text", "index": 0, "text": "Let me see", "signature": "sig"}]

    def respond(request):
        if len(request.messages) > 1:
            sent = request.messages[1]
            whole = (
                sent["tool_calls"][0].get("extra_content") == signature
                and sent["reasoning_details"] == thinking
            )
            return "thanks" if whole else error(400, "the signature is missing")
        return events(
            [
                delta(reasoning_details=[{**thinking[0], "text": "Let me", "signature": ""}]),
                delta(reasoning_details=[{**thinking[0], "text": " see"}]),
                delta(tool_calls=[part("f", "", index=0, id="1", extra_content=signature)]),
                delta(tool_calls=[part(None, "{}", index=0, extra_content=signature)]),
                delta("tool_calls"),
            ]
        )

    with ModelServer(respond) as server:
        async with model_run({**server.model, "stream": True}) as run:
            await run.ask()
        async with model_run(server.model, earlier=run.stored()) as resumed:
            said = await resumed.ask()
            assert (await resumed.ask([*HELLO, said.message, *results(said)], key="second")).text == "thanks"


async def test_a_field_that_the_server_refuses_is_left_out_from_then_on():
    def respond(request):
        if any("channel" in message for message in request.messages):
            return error(400, "'messages.1' : property 'channel' is unsupported")
        return "fine"

    history = [*HELLO, {"role": "assistant", "content": "Hi", "channel": "final", "reasoning": "hm"}, *HELLO]
    with ModelServer(respond) as server:
        async with model_run(server.model) as run:
            await run.ask(history)
            await run.ask(history, key="second")
    assert len(server.requests) == 3
    assert server.requests[2].messages[1] == {"role": "assistant", "content": "Hi", "reasoning": "hm"}


@pytest.mark.parametrize("stream", [False, True])
async def test_no_call_of_a_reply_that_was_cut_off_may_run(stream):
    with ModelServer(reply(call("write", text="all of it?"), cut_off=True)) as server:
        async with model_run({**server.model, "stream": stream}) as run:
            said = await run.ask()
    assert said.cut_off and "cut off" in said.tool_calls[0].error and said.tool_calls[0].args == {}


async def test_an_empty_reply_is_returned_and_can_be_sent_back():
    with ModelServer(completion({"content": None})) as server:
        async with model_run(server.model) as run:
            said = await run.ask()
            await run.ask([*HELLO, said.message, *HELLO], key="second")
    assert (said.text, said.tool_calls) == ("", [])
    assert server.requests[1].messages[1]["content"]


async def test_names_that_collide_once_made_legal_are_mapped_both_ways():
    names = ["notes.add", "notes_add", "größe", "9 lives", "x" * 70 + "a", "x" * 70 + "b"]
    with ModelServer(lambda request: reply(*(call(tool.name) for tool in request.tools))) as server:
        async with model_run(server.model) as run:
            tools = [tool_spec(name) for name in names]
            said = await run.ask(tools=tools)
            await run.ask([*HELLO, said.message, *results(said)], key="second", tools=tools)
    offered = [tool.name for tool in server.requests[0].tools]
    assert len(set(offered)) == len(names) and offered[1] == "notes_add"
    assert [c.name for c in said.tool_calls] == names
    assert [c["function"]["name"] for c in server.requests[1].messages[1]["tool_calls"]] == offered


@given(st.sets(st.text("ab._ é9", min_size=1, max_size=70), max_size=8))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_any_names_map_to_legal_ones_and_back(real):
    names = ToolNames(real)
    for name in real:
        assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", names.wire(name))
        assert names.real(names.wire(name)) == name
