"""Errors by kind: what is tried again, what fails the work, and what stops the run."""

import asyncio
import json
import socket
import threading
from email.utils import formatdate
from time import monotonic, time

import pytest

from goalgraph import events as ev
from goalgraph.errors import RunStopped, WorkError
from goalgraph.models.clients.errors import response_error
from goalgraph.models.protocol import ContextOverflow
from goalgraph.testing import ModelError, ScriptedModel
from tests.support.model_runs import THROUGH_LITELLM, model_run
from tests.support.model_server import DROP, HANG, KEY, ModelServer, Raw, completion, delta, error, events

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["light client", "litellm with the openai package", "litellm's own HTTP"])
def either_client(request, monkeypatch):
    provider = "openrouter" if "own" in request.param else "openai"
    if "package" in request.param:
        request.getfixturevalue("loopback_is_openai")
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    settings = {"name": f"{provider}/loopback", **(THROUGH_LITELLM if "litellm" in request.param else {})}
    return lambda server, **more: {**settings, "api_base": server.url, **more}


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), "Set OPEN.*_API_KEY"),
        (error(403, "Forbidden"), "Set OPEN.*_API_KEY"),
        (error(404, "no such model"), "GOALGRAPH_MODEL"),
        (error(400, "loopback is not a valid model ID"), "GOALGRAPH_MODEL"),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "credit"),
    ],
    ids=["401", "403", "404", "400 for a model", "429 for money"],
)
async def test_a_fault_of_the_settings_stops_the_run_at_once(either_client, response, advice):
    with ModelServer(response) as server:
        async with model_run(either_client(server)) as run:
            with pytest.raises(RunStopped, match=advice) as raised:
                await run.ask()
    assert len(server.requests) == 1 and not raised.value.budget
    assert KEY not in str(raised.value) + run.journal() and KEY in run.models.secrets


async def test_transient_faults_are_tried_again_within_the_limit(either_client):
    with ModelServer([error(500), error(503), "there", error(502), error(529, "Overloaded")]) as server:
        async with model_run(either_client(server)) as run:
            assert (await run.ask()).text == "there"
            with pytest.raises(WorkError, match="Overloaded"):
                await run.ask(key="second", retries=1)
    assert len(server.requests) == 5
    assert [waited.reason for waited in run.events(ev.Waited)] == ["retry"] * 3
    assert run.record.usage.model_calls == 1


@pytest.mark.parametrize(
    "ending",
    [[DROP], [], [{"error": {"message": "Overloaded", "code": 503}}]],
    ids=["connection cut", "no finish reason", "error in the stream"],
)
async def test_half_a_stream_is_never_taken_for_the_reply(either_client, ending):
    seen, pieces = threading.Event(), []

    def half():
        yield delta(content="The wrong")
        seen.wait(60)
        yield from ending

    with ModelServer([events(half()), "Right"]) as server:
        async with model_run(either_client(server)) as run:
            said = await run.ask(on_text=lambda *piece: (pieces.append(piece), seen.set()))
    assert "missing from the run's usage" in run.record.notes[0].text
    assert said.text == "Right" and pieces == [("The wrong", False), ("Right", True)]


@pytest.mark.parametrize(
    ("body", "setting"),
    [([HANG], {"timeout": 1}), ([delta(content="Once"), HANG], {"stall_timeout": 0.05})],
    ids=["at once", "midway"],
)
async def test_a_stalled_stream_times_out(either_client, body, setting):
    with ModelServer(events(body)) as server:
        async with model_run(either_client(server, stream=True, **setting)) as run:
            with pytest.raises(WorkError, match="timed out"):
                await run.ask(retries=0)
    assert "missing from the run's usage" in run.record.notes[0].text


async def test_silence_before_the_first_text_is_not_a_stall(either_client):
    body = [delta(role="assistant", content=""), 0.3, delta("stop", content="Done"), "[DONE]"]
    with ModelServer(events(body)) as server:
        async with model_run(either_client(server, stream=True, stall_timeout=0.15)) as run:
            assert (await run.ask(retries=0)).text == "Done"
    assert not run.record.notes


async def test_a_reply_that_never_begins_times_out(either_client):
    with ModelServer(lambda _: server.stopped.wait()) as server:
        async with model_run(either_client(server, timeout=0.05)) as run:
            with pytest.raises(WorkError, match="timed out"):
                await run.ask(retries=0)


async def test_a_server_that_is_down_is_named(either_client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = type("Down", (), {"url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"})
        async with model_run(either_client(server)) as run:
            with pytest.raises(WorkError, match=f"Is a server listening at {server.url}"):
                await run.ask()
    assert len(run.events(ev.Waited)) == 2


async def test_cancelling_a_call_hangs_up(either_client):
    def endless():
        while True:
            yield from (delta(content="on and "), 0.005)

    streaming = asyncio.Event()
    with ModelServer(events(endless())) as server:
        async with model_run(either_client(server)) as run:
            asking = asyncio.create_task(run.ask(on_text=lambda *_: streaming.set()))
            await streaming.wait()
            asking.cancel()
            while not server.hang_ups:
                await asyncio.sleep(0.01)
    assert asking.cancelled() and not run.events(ev.ModelReplied)
    assert "missing from the run's usage" in run.record.notes[0].text


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        (Raw("<html><h1>Bad gateway</h1></html>", 502, "text/html"), r"\(HTTP 502: Bad gateway\)"),
        (Raw("Welcome to my home page"), "not a chat completion: Welcome"),
        (Raw(""), "broke off"),
        (Raw('{"choices": []}'), "no message"),
        (Raw('{"choices": [{"message": {"tool_calls": [7]}}]}'), "no message"),
        (Raw('{"error": {"message": "upstream died", "code": 502}}'), "upstream died"),
        (events([{"choices": "x"}]), "does not hold chat completion chunks"),
        (events([delta(content="a"), '{"choices": [', delta("stop"), "[DONE]"]), "broke off"),
        (completion({"content": "Half"}, "error"), "ended the reply early"),
    ],
)
async def test_what_is_not_a_reply_is_a_named_fault(response, complaint):
    with ModelServer(response) as server:
        async with model_run(server.model) as run:
            with pytest.raises(WorkError, match=complaint):
                await run.ask(retries=0)


async def test_a_stream_is_read_however_it_is_framed():
    text = json.dumps(delta(content="Grüß\u2028e"), ensure_ascii=False, indent=1).replace("\n", "\r\ndata:")
    body = f"\ufeff: hello\r\n\r\nevent: chunk\r\ndata:{text}\r\n\r\ndata: [DONE]\r\n\r\n".encode()
    with ModelServer(Raw([*(bytes([byte]) for byte in body), HANG])) as server:
        async with model_run(server.model) as run:
            assert (await run.ask()).text == "Grüß\u2028e"


async def test_context_overflow_is_left_to_the_caller_and_not_asked_twice(either_client):
    with ModelServer(error(400, "This model's maximum context length is 8192 tokens")) as server:
        async with model_run(either_client(server)) as run:
            for _ in range(2):
                with pytest.raises(ContextOverflow):
                    await run.ask()
    assert len(server.requests) == 1


async def test_a_rate_limit_slows_all_steps_and_they_all_finish():
    """Six steps, and a server that takes two requests at once."""
    places, refusals, arrivals = threading.Semaphore(2), [], []
    all_came = threading.Barrier(6)

    def respond(request):
        arrivals.append(monotonic())
        first_wave, accepted = len(arrivals) <= 6, places.acquire(blocking=False)
        if first_wave:
            all_came.wait(60)
        if not accepted:
            refusals.append(monotonic())
            return error(429, retry_after=0.2)
        places.release()
        return request.step

    with ModelServer(respond) as server:
        async with model_run(server.model, limits={"retries": 1}) as run:
            replies = await asyncio.gather(*(run.ask(step=step) for step in "abcdef"))
    assert [said.text for said in replies] == list("abcdef")
    assert min(arrivals[6:]) >= refusals[0] + 0.2
    waits = [waited.seconds for waited in run.events(ev.Waited) if "429" in waited.detail]
    assert len(set(waits)) == len(waits) >= 4 and min(waits) >= 0.2


async def test_a_rate_limit_holds_back_a_step_that_it_did_not_hit(either_client):
    arrivals = {}

    def respond(request):
        first = not arrivals
        arrivals.setdefault(request.step, monotonic())
        return error(429, retry_after=0.3) if first else "ok"

    with ModelServer(respond) as server:
        async with model_run(either_client(server)) as run:
            with pytest.raises(WorkError, match="rate limited"):
                await run.ask(step="a", retries=0)
            await run.ask(step="b")
    assert arrivals["b"] - arrivals["a"] >= 0.3


async def test_a_rate_limit_that_never_lifts_ends_every_call():
    model = ScriptedModel(ModelError("rate_limit", "slow down"))
    async with model_run(model) as run:
        outcomes = await asyncio.gather(*(run.ask(step=str(n)) for n in range(20)), return_exceptions=True)
    assert all(isinstance(outcome, WorkError) for outcome in outcomes)
    assert len(model.requests) <= 20 * 4


async def test_max_concurrency_holds_also_when_waiting_calls_are_cancelled():
    together = threading.Barrier(2)
    with ModelServer(lambda _: str(together.wait(60))) as server:
        async with model_run({**server.model, "max_concurrency": 2}) as run:
            asking = [asyncio.create_task(run.ask(step=str(n))) for n in range(8)]
            await asyncio.sleep(0)
            for task in asking[2:4]:
                task.cancel()
            await asyncio.gather(*asking[:2], *asking[4:])
    assert server.most_active == 2 and len(server.requests) == 6
    assert [waited.reason for waited in run.events(ev.Waited)] == ["concurrency"] * 4


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"retry-after-ms": "250", "Retry-After": "1"}, "", 0.25),
        ({"Retry-After": formatdate(0, usegmt=True)}, "", 0),
        ({"Retry-After": "soon"}, "", None),
        ({"Retry-After": "nan"}, "", None),
        ({}, '{"error": {"details": [{"retryDelay": "12s"}]}}', 12),
        ({}, "Please try again in 350ms.", 0.35),
    ],
)
def test_the_wait_that_a_provider_asks_for(headers, body, seconds):
    assert response_error(429, body, headers).retry_after == seconds


def test_a_wait_until_a_date():
    assert 3000 < response_error(429, "", {"Retry-After": formatdate(time() + 3600)}).retry_after <= 3600


@pytest.mark.parametrize(
    ("response", "tries"),
    [(error(500), 3), (error(401), 1), (error(429, retry_after=3600), 1)],
    ids=["down", "bad key", "long rate limit"],
)
async def test_a_fallback_answers_and_the_run_says_so(response, tries):
    with ModelServer(response) as first, ModelServer("from the spare") as second:
        spare = {"name": "openai/spare", "api_base": second.url}
        async with model_run({**first.model, "fallbacks": [spare]}) as run:
            assert (await run.ask(step="a")).text == "from the spare"
            assert len(first.requests) == tries
            assert (await run.ask(step="b")).text == "from the spare"
    assert {replied.model for replied in run.events(ev.ModelReplied)} == {"openai/spare"}
    assert "openai/spare stands in for openai/loopback" in run.record.notes[0].text


async def test_a_broken_fallback_does_not_stop_a_run_whose_model_may_come_back():
    with ModelServer(error(500, "first")) as first, ModelServer(error(401, "second")) as second:
        async with model_run({**first.model, "fallbacks": second.model}) as run:
            with pytest.raises(WorkError, match=r"first.*then.*second"):
                await run.ask()


async def test_an_exception_in_a_users_model_fails_the_work():
    async with model_run(ScriptedModel([ConnectionResetError(), KeyError("oops")])) as run:
        with pytest.raises(WorkError, match="scripted failed: KeyError: 'oops'"):
            await run.ask()


async def test_a_users_model_that_returns_text_is_told_so():
    class Plain:
        name = "plain"

        async def complete(self, request):
            return "hello"

    async with model_run(Plain()) as run:
        with pytest.raises(WorkError, match="must return a Reply, not str"):
            await run.ask()
