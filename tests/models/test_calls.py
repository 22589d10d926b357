"""The journal of a run's model calls, their streamed text, and the budget."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph import events as ev
from goalgraph.errors import InputError, RunStopped
from goalgraph.models.protocol import Reply, request_tokens
from goalgraph.models.providers import listed_facts, listed_rates
from goalgraph.testing import ScriptedModel, reply
from tests.support.model_runs import HELLO, model_run
from tests.support.model_server import ModelServer, completion, delta, events

pytestmark = pytest.mark.anyio


async def test_a_reply_is_paid_for_once_and_its_text_is_told_again():
    model, pieces = ScriptedModel(["only once"]), []
    async with model_run(model) as run:
        first = await run.ask()
    async with model_run(model, earlier=run.stored()) as resumed:
        assert await resumed.ask(on_text=lambda *piece: pieces.append(piece)) == first
    assert pieces == [("only once", False)] and resumed.record.usage.model_calls == 1


async def test_the_journal_holds_each_message_once_and_gives_back_every_request():
    history, sent = [{"role": "system", "content": "A long brief."}, *HELLO], {}
    async with model_run(ScriptedModel("ok")) as run:
        for turn in "abcd":
            if turn == "d":  # the history is trimmed
                del history[1:3]
            sent[turn] = list(history)
            history += [(await run.ask(history, key=turn)).message, {"role": "user", "content": turn}]
    assert run.journal().count("A long brief.") == 1
    assert {turn: run.stored().own.request(turn) for turn in sent} == sent


async def test_a_call_that_a_crash_cut_short_does_not_spoil_the_requests_of_others():
    async def respond(request):
        return "ok" if request.key == "b" else await asyncio.Future()

    other = [{"role": "user", "content": "Something else"}]
    async with model_run(ScriptedModel(respond)) as run:
        lost = asyncio.create_task(run.ask(key="a"))
        await asyncio.sleep(0)
        await run.ask(key="b")
        lost.cancel()
    async with model_run(ScriptedModel("ok"), earlier=run.stored()) as resumed:
        await resumed.ask(other, key="a")
    assert [resumed.record.own.request(key) for key in "ab"] == [other, HELLO]


async def test_text_arrives_while_the_model_is_still_writing():
    seen = threading.Event()

    def stream():
        yield delta(content="First")
        yield delta("stop", content=" and last" if seen.wait(60) else " unseen")

    with ModelServer(events(stream())) as server:
        async with model_run(server.model) as run:
            assert (await run.ask(on_text=lambda *_: seen.set())).text == "First and last"


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("\n<think>Is it {2}?</think>\n\nFour", "Four"),
        ("<think>never ends", ""),
        ("<thin ice>", "<thin ice>"),
        ("<", "<"),
        ("Use <think> tags</think>", "Use <think> tags</think>"),
    ],
)
async def test_thoughts_are_neither_streamed_nor_returned(written, text):
    class Spelling:
        name = "spelling"

        async def complete(self, request):
            for letter in written:
                request.on_text(letter)
            return Reply.of(written)

    pieces = []
    async with model_run(Spelling()) as run:
        said = await run.ask(on_text=lambda piece, restart: pieces.append((piece, restart)))
    assert said.text == "".join(piece for piece, _ in pieces) == text
    assert not any(restart for _, restart in pieces)


async def test_two_hundred_streams_at_once_are_read_off_the_loop(monkeypatch):
    from goalgraph.models.clients.openai_chat import StreamAccumulator

    readers, add = set(), StreamAccumulator.add
    monkeypatch.setattr(
        StreamAccumulator, "add", lambda *args: readers.add(threading.current_thread()) or add(*args)
    )
    everyone = threading.Barrier(200)

    def respond(request):
        everyone.wait(100)
        return f"the reply to step {request.step}"

    with ModelServer(respond) as server:
        async with model_run({**server.model, "stream": True}) as run:
            replies = await asyncio.gather(*(run.ask(step=str(n)) for n in range(200)))
    assert [said.text for said in replies] == [f"the reply to step {n}" for n in range(200)]
    assert readers and threading.current_thread() not in readers


async def test_usage_is_estimated_when_the_server_gives_none_and_the_cost_stays_unknown():
    with ModelServer(completion({"content": "Hi"})) as server:
        async with model_run(server.model) as run:
            said = await run.ask()
    assert said.input_tokens > 0 and said.output_tokens > 0 and run.record.usage.cost is None


def test_a_long_prompt_is_priced_at_its_own_rates():
    rates = listed_rates(listed_facts("gemini", "gemini-2.5-pro"))
    assert rates.cost(300_000, 10) == pytest.approx(300_000 * 2 * rates.input + 10 * 1.5 * rates.output)
    assert listed_facts("ollama", "gpt-4o") == {}


def wordy(length):
    """Wants to write `length` tokens, and honours the cap as a provider does."""

    def respond(request):
        written = min(length, request.max_tokens)
        return reply(
            "text", input_tokens=request_tokens(request), output_tokens=written, cut_off=written < length
        )

    return respond


def spent(run):
    return run.record.usage.input_tokens + run.record.usage.output_tokens


async def ask_all(run, count):
    outcomes = await asyncio.gather(*(run.ask(step=f"s{n}") for n in range(count)), return_exceptions=True)
    assert all(isinstance(o, Reply) or (isinstance(o, RunStopped) and o.budget) for o in outcomes)
    return [outcome for outcome in outcomes if isinstance(outcome, Reply)]


@given(st.integers(1, 30_000), st.integers(1, 30), st.integers(1, 6000))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_max_tokens_holds_however_many_calls_are_out(limit, count, length):
    async def scenario():
        async with model_run(ScriptedModel(wordy(length)), limits={"max_tokens": limit}) as run:
            replies = await ask_all(run, count)
        assert spent(run) <= limit
        assert not any(said.cut_off for said in replies)
        assert len(replies) == count or limit < 3 * count * (length + 50)

    asyncio.run(scenario())


async def test_calls_that_fit_the_budget_together_run_together():
    together = asyncio.Barrier(8)

    async def respond(_):
        await together.wait()
        return "ok"

    async with model_run(ScriptedModel(respond), limits={"max_tokens": 200_000}) as run:
        assert len(await ask_all(run, 8)) == 8


async def test_a_reply_that_our_cap_cut_off_is_asked_for_again_with_more_room():
    model, pieces = ScriptedModel(wordy(5000)), []
    async with model_run(model, limits={"max_tokens": 100_000}) as run:
        said = await run.ask(on_text=lambda *piece: pieces.append(piece))
        assert await run.ask() == said
    assert not said.cut_off and [request.max_tokens for request in model.requests] == [4096, 16384]
    assert run.record.usage.output_tokens == 4096 + 5000 and pieces == [("text", False), ("text", True)]


async def test_the_budget_holds_against_a_server_that_counts_far_more_than_it_was_sent():
    with ModelServer(reply("ok", input_tokens=900, output_tokens=100)) as server:
        async with model_run(server.model, limits={"max_tokens": 5500}) as run:
            assert len(await ask_all(run, 20)) == 5
    assert spent(run) == 5000


async def test_what_was_spent_before_a_resume_still_counts():
    model = ScriptedModel(wordy(300))
    async with model_run(model, limits={"max_tokens": 340}) as run:
        await run.ask()
    async with model_run(model, limits={"max_tokens": 340}, earlier=run.stored()) as resumed:
        await resumed.ask()
        with pytest.raises(RunStopped, match=r"max_tokens reached: 31\d of 340 tokens are spent"):
            await resumed.ask(key="second")
    async with model_run(model, limits={"max_tokens": 1000}, earlier=resumed.stored()) as raised:
        await raised.ask(key="second")
    assert len(model.requests) == 2


async def test_max_cost_holds_at_a_given_price():
    with ModelServer(wordy(100)) as server:
        priced = {**server.model, "price": {"input": 10, "output": 100}}
        async with model_run(priced, limits={"max_cost": 0.05}) as run:
            assert len(await ask_all(run, 20)) == 4
    assert 0.04 < run.record.usage.cost <= 0.05


async def test_max_cost_holds_when_only_the_replies_tell_the_cost():
    async with model_run(ScriptedModel(reply("ok", cost=0.3)), limits={"max_cost": 1}) as run:
        assert len(await ask_all(run, 20)) == 3


async def test_max_cost_is_not_silently_void_without_a_price():
    with ModelServer() as server, pytest.raises(InputError, match="price of openai/loopback is not known"):
        async with model_run(server.model, limits={"max_cost": 1}):
            pass
    async with model_run(ScriptedModel("ok"), limits={"max_cost": 1}) as run:
        await run.ask()
    assert "`max_cost` does not count" in run.events(ev.Noted)[0].text
