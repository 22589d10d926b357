"""A decision is stored or refused, at whatever moment it comes."""

import asyncio
import random

import pytest

from goalgraph import Engine
from goalgraph import events as ev
from goalgraph.errors import RunConflict
from goalgraph.testing import ScriptedModel
from tests.support.runs import Desk, ended, goal_of, step, until

pytestmark = pytest.mark.anyio

ASKING = goal_of({"id": "name", "ask": "Who?"})


async def first_question(handle):
    await until(handle.record.open_questions)


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


@pytest.mark.parametrize("store", ["store", None])
async def test_an_approval_in_any_turn_of_the_loop_after_the_question_is_kept(tmp_path, store):
    desk, asked = Desk(), asyncio.Queue()

    def listen(record, event):
        if isinstance(event, ev.StepStarted) and not record.questions:
            asked.put_nowait(record)

    async def approve_after(count):
        record = await asked.get()
        while not record.questions:
            await turns(1)
        await turns(count)
        return await ended(engine.approve(record.run_id))

    async with Engine(store=store and tmp_path, tools=[desk.pay], listeners=[listen]) as engine:
        for count in range(12):
            approving = asyncio.create_task(approve_after(count))
            await engine.start(goal_of(step("pay", "pay", amount=count)), model="none")
            assert (await approving).answer == f"paid {count}"
    assert desk.called("pay") == list(range(12))


async def test_answers_at_seeded_moments_are_kept(open_engine):
    rng = random.Random(8)
    async with open_engine() as engine:
        for number in range(5):
            handle = await engine.start(ASKING)
            await first_question(handle)
            await turns(rng.randint(0, 6))
            assert (await ended(engine.answer(handle.run_id, f"Ada {number}"))).answer == f"Ada {number}"


async def test_of_two_answers_from_other_engines_one_is_stored_and_the_other_refused(open_engine):
    async def never(_):
        await asyncio.Event().wait()

    async with open_engine(on_question=never) as owner, Engine() as one, Engine() as other:
        handle = await owner.start(goal_of({"id": "name", "ask": "Who?"}, {"id": "more", "ask": "And?"}))
        await until(lambda: len(owner.store.record(handle.run_id).open_questions()) == 2)
        sent = {"Ada": one, "Grace": other}
        outcomes = await asyncio.gather(
            *(engine.answer(handle.run_id, name, "name") for name, engine in sent.items()),
            return_exceptions=True,
        )
        taken = [name for name, end in zip(sent, outcomes, strict=True) if not isinstance(end, RunConflict)]
        result = await ended(one.answer(handle.run_id, "nobody", "more"))
        assert taken == [result.answer["name"]]


async def test_information_that_comes_as_the_run_stops_is_stored(tmp_path):
    desk = Desk()
    model = ScriptedModel(replanner=lambda _: {"reason": "Nothing changes.", "steps": []})
    async with Engine(store=tmp_path, tools=[desk.hold], model=model) as engine:
        for count in range(8):
            desk.reached.clear()
            handle = await engine.start(goal_of(step("hold", "hold")))
            await desk.reached.wait()
            handle.interrupt()
            await turns(count)
            await engine.inform(handle.run_id, "The price has changed.")
            assert ev.Informed in map(type, engine.store.events(handle.run_id))
