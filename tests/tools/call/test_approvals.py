"""Approvals, and the rule for calls whose outcome is unknown."""

import asyncio

import pytest

from goalgraph import events as ev
from goalgraph.errors import StoreError, Suspended
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ConnectionLost, tool
from tests.support.runs import until
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio


class Bank:
    def __init__(self):
        self.paid, self.keys, self.trouble = [], [], None

    @tool
    async def pay(self, amount: int, context: Context, currency: str = "EUR"):
        self.paid.append(amount)
        self.keys.append(context.idempotency_key)
        if self.trouble == "hang":
            await asyncio.Event().wait()
        if self.trouble:
            raise self.trouble
        return "paid"


@pytest.fixture
def bank():
    return Bank()


async def waits(work):
    with pytest.raises(Suspended) as suspended:
        await work
    return suspended.value.questions


async def test_a_dangerous_call_waits_each_time(bank):
    async with tool_run([bank.pay.with_options(permission="dangerous")]) as run:
        assert await waits(run.enter("a", "pay", {"amount": 5})) == await waits(
            run.enter("a", "pay", {"amount": 5})
        )
        assert (bank.paid, run.events(ev.ToolCalled)) == ([], [])
        asked = run.answer("approve")
        assert (asked.kind, asked.step, asked.tool, asked.args) == ("approval", "a", "pay", {"amount": 5})
        await waits(run.enter("a", "pay", {"amount": 500}))
        run.answer("void")
        assert (await run.enter("a", "pay", {"amount": 5})).value == "paid"
        await run.enter("a", "pay", {"amount": 5})
        await waits(run.enter("b", "pay", {"amount": 5}))
        run.answer("reject", reason="once is enough")
        rejected = await run.enter("b", "pay", {"amount": 5})
    assert (rejected.outcome, rejected.error) == ("refused", "a person rejected the call: once is enough")
    assert bank.paid == [5]
    assert not run.record.unsettled


@pytest.mark.parametrize(("edit", "outcome"), [("1", "ok"), ("all", "invalid"), (900, "refused")])
async def test_edited_arguments_are_checked_again(bank, edit, outcome):
    pay = bank.pay.with_options(permission="dangerous", allow_args={"amount": lambda amount: amount < 10})
    async with tool_run([pay]) as run:
        await waits(run.enter("a", "pay", {"amount": 5}))
        run.answer("approve", {"amount": edit})
        assert (await run.enter("a", "pay", {"amount": 5})).outcome == outcome
    assert bank.paid == ([1] if outcome == "ok" else [])
    assert run.events(ev.ToolCalled)[0].args == {"amount": edit}


async def test_nobody_is_asked_about_a_call_that_cannot_run(bank):
    async with tool_run([bank.pay.with_options(permission="dangerous")]) as run:
        assert (await run.call("pay", amount="all")).outcome == "invalid"
    assert not run.record.questions


async def test_parallel_steps_share_one_approval_of_a_sensitive_tool(bank):
    pay = bank.pay.with_options(permission="sensitive")
    async with tool_run([pay]) as run:
        assert await waits(run.enter("a", "pay", {"amount": 1})) == await waits(
            run.enter("b", "pay", {"amount": 2})
        )
        run.answer("approve", {"amount": 10})
    async with tool_run([pay], events=run.record.events) as resumed:
        for step, amount in (("b", 2), ("a", 1), ("c", 3)):
            await resumed.enter(step, "pay", {"amount": amount})
    assert bank.paid == [2, 10, 3]


async def test_a_rejection_of_a_sensitive_call_covers_that_call_alone(bank):
    async with tool_run([bank.pay.with_options(permission="sensitive")]) as run:
        await waits(run.enter("a", "pay", {"amount": 1}))
        run.answer("reject")
        await waits(run.enter("b", "pay", {"amount": 2}))
        run.answer("approve")
        assert (await run.enter("a", "pay", {"amount": 1})).outcome == "refused"
        assert (await run.enter("b", "pay", {"amount": 2})).outcome == "ok"


@pytest.mark.parametrize("entry", ["bank.pay", "bank.*", "tag:money"])
async def test_allow_waives_approval_but_not_a_confirmation(bank, entry):
    pay = bank.pay.with_options(permission="dangerous", namespace="bank", tags=["money"])
    async with tool_run([pay], allow=[entry]) as run:
        assert (await run.call("bank.pay", amount=1)).value == "paid"
        run.toolbox.confirm = lambda step, name, args: f"{name} has already happened"
        await waits(run.call("bank.pay", amount=1))
        assert run.answer("reject").text == "bank.pay has already happened"


async def test_the_intent_is_on_disk_before_the_call(bank):
    flushes = []

    async def flush(sync=True):
        flushes.append((sync, run.record.events[-1].type, list(bank.paid)))
        if len(flushes) == 2:
            raise StoreError("the disk is full")

    async with tool_run([bank]) as run:
        run.log.flush = flush
        await run.call("pay", amount=1)
        with pytest.raises(StoreError):
            await run.call("pay", amount=2)
    assert flushes[0] == (True, "tool_called", [])
    assert bank.paid == [1]


@pytest.mark.parametrize("trouble", ["hang", ConnectionLost("gone"), ConnectionResetError(), TimeoutError()])
async def test_nothing_gets_round_an_unknown_outcome(bank, trouble):
    spare = Bank()
    pay = bank.pay.with_options(
        timeout=0.02 if trouble == "hang" else None, fallback=spare.pay.with_options(name="spare")
    )
    bank.trouble = trouble
    async with tool_run([pay]) as run:
        lost = await run.enter("a", "pay", {"amount": 5}, retries=3)
        assert lost.unknown
        assert "may have taken effect" in lost.error
        assert await run.enter("a", "pay", {"amount": 5}) is lost
    bank.trouble = None
    async with tool_run([pay.with_options(timeout=None)], events=run.record.events) as resumed:
        for args in ({"amount": 5}, {"amount": "5"}, {"currency": "EUR", "amount": 5.0}):
            again = await resumed.call("pay", **args)
            assert (again.outcome, again.unknown) == ("refused", False)
            assert "in step a" in again.error
        assert (await resumed.call("pay", amount=6)).outcome == "ok"
    assert (bank.paid, spare.paid) == ([5, 6], [])


async def test_a_connection_that_was_never_made_leaves_no_doubt(bank):
    bank.trouble = ConnectionRefusedError()
    async with tool_run([bank]) as run:
        assert not (await run.call("pay", amount=5)).unknown
    assert bank.paid == [5]


async def test_identical_calls_may_run_side_by_side_but_not_after_a_lost_one(bank):
    bank.trouble = "hang"
    async with tool_run([bank.pay.with_options(timeout=0.02, concurrency=2)]) as run:
        results = await asyncio.gather(*(run.call("pay", amount=5) for _ in range(3)))
    assert [returned.outcome for returned in results] == ["timeout", "timeout", "refused"]


async def cut_off(run, bank, how):
    """The events that a crash or an interrupt in the middle of a call leaves behind."""
    bank.trouble, before = "hang", len(bank.paid)
    call = run.start("a", "pay", {"amount": 5})
    await until(lambda: len(bank.paid) > before)
    at_the_crash = list(run.record.events)
    call.cancel()
    await asyncio.wait([call])
    bank.trouble = None
    return at_the_crash if how == "crash" else run.record.events


@pytest.mark.parametrize("how", ["crash", "interrupt"])
@pytest.mark.parametrize(
    ("decision", "result", "paid", "twin"),
    [
        ("approve", ("ok", "paid"), [5, 5], "ok"),
        ("skip", ("ok", None), [5], "refused"),
        ("reject", ("refused", None), [5], "refused"),
    ],
)
async def test_a_call_that_was_cut_off_waits_for_a_person(bank, how, decision, result, paid, twin):
    async with tool_run([bank]) as run:
        events = await cut_off(run, bank, how)
    async with tool_run([bank], events=events) as resumed:
        question = await waits(resumed.enter("b", "pay", {"amount": 5}))
        assert await waits(resumed.enter("a", "pay", {"amount": 5})) == question
        asked = resumed.answer(decision)
        assert (asked.kind, asked.tool, asked.args) == ("unknown_outcome", "pay", {"amount": 5})
        for _ in range(2):
            returned = await resumed.enter("a", "pay", {"amount": 5})
            assert ((returned.outcome, returned.value), bank.paid) == (result, paid)
        assert len(set(bank.keys)) == 1
        assert (await resumed.enter("b", "pay", {"amount": 5})).outcome == twin
        assert len(set(bank.keys)) == 1 + (twin == "ok")


async def test_consent_covers_one_more_try(bank):
    async with tool_run([bank]) as run:
        events = await cut_off(run, bank, "crash")
    async with tool_run([bank], events=events) as second:
        await waits(second.enter("a", "pay", {"amount": 5}))
        second.answer("approve")
        events = await cut_off(second, bank, "crash")
    async with tool_run([bank], events=events) as third:
        await waits(third.enter("a", "pay", {"amount": 5}))
    assert bank.paid == [5, 5]


@pytest.mark.parametrize("how", ["crash", "interrupt"])
async def test_an_idempotent_call_that_was_cut_off_just_runs_again(bank, how):
    pay = bank.pay.with_options(idempotent=True)
    async with tool_run([pay]) as run:
        events = await cut_off(run, bank, how)
    assert not run.events(ev.ToolReturned)[0].unknown
    async with tool_run([pay], events=events) as resumed:
        assert (await resumed.enter("a", "pay", {"amount": 5})).value == "paid"


async def test_a_call_cancelled_before_it_began_is_not_in_doubt(bank):
    async with tool_run([bank.pay.with_options(rate_limit="1/h")]) as run:
        await run.call("pay", amount=1)
        queued = run.start("a", "pay", {"amount": 2})
        await asyncio.sleep(0.01)
        queued.cancel()
        await asyncio.wait([queued])
    async with tool_run([bank], events=run.record.events) as resumed:
        assert (await resumed.enter("a", "pay", {"amount": 2})).value == "paid"
    assert bank.paid == [1, 2]
