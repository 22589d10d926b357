"""An atomic run that falls short undoes its effects, and so does `undo` by hand."""

import asyncio

import pytest

from goalgraph.errors import RunConflict
from goalgraph.testing import ScriptedModel, call
from tests.support.runs import ended, goal_of, statuses
from tests.support.shop import Shop, order, states, step

pytestmark = pytest.mark.anyio

DONE = ["book Ada", "charge 90"]
UNDONE = [*DONE, "refund 90", "cancel_booking B-Ada 2"]


@pytest.fixture
def stage():
    return Shop()


def with_hold(goal):
    """The second step's undo needs approval."""
    goal["plan"]["steps"][1]["tool"] = "hold"
    return goal


async def test_a_run_that_falls_short_is_undone_in_reverse_and_keeps_its_status(open_engine, stage):
    async with open_engine() as engine:
        result = await ended(engine.start(order()))
        again = await ended(engine.resume(result.run_id))
        by_hand = await ended(engine.undo(result.run_id))
    assert (result.status, stage.log, result.waiting) == ("partial", UNDONE, [])
    assert result.effects == [
        {"step": "book", "tool": "book", "args": {"guest": "Ada"}, "state": "undone"},
        {"step": "charge", "tool": "charge", "args": {"amount": 90}, "state": "undone"},
    ]
    report = "Undone: charge in step 'charge', book in step 'book'. No effect remains."
    assert result.stop_reason == f"step 'last' failed (it is down for good). {report}"
    assert result.answer.startswith(report)
    assert again.to_dict() == by_hand.to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("last", "atomic", "status"), [("look", True, "succeeded"), ("fail", False, "partial")]
)
async def test_other_runs_keep_their_effects_until_they_are_undone_by_hand(
    open_engine, stage, last, atomic, status
):
    goal = order(last, atomic=atomic)
    goal["plan"]["answer"] = "Booked {{book}}"
    async with open_engine() as engine:
        result = await ended(engine.start(goal))
        assert (result.status, states(result)) == (status, [("book", "done"), ("charge", "done")])
        undone = await ended(engine.undo(result.run_id))
    assert (undone.status, stage.log) == (status, UNDONE)
    assert undone.answer.startswith("Undone: charge")
    assert undone.answer.endswith("Before that, the answer was: Booked B-Ada")


async def test_a_timeout_undoes_with_time_of_its_own(open_engine, stage):
    async with open_engine() as engine:
        handle = await engine.start(order("hang", limits={"total_timeout": 3}))
        result = await handle.result()
    made = stage.log[: len(stage.log) // 2]  # a busy machine may not get as far as the last step
    assert (result.status, made) == ("timed_out", DONE[: len(made)])
    assert states(result) == [(entry.split()[0], "undone") for entry in made]


@pytest.mark.parametrize("last", ["hang", "risk"])
async def test_a_cancel_undoes_a_live_run_and_one_that_waits(open_engine, stage, last):
    async with open_engine() as engine:
        handle = await engine.start(order(last))
        await (stage.reached.wait() if last == "hang" else handle.result())
        assert stage.log == DONE
        result = await engine.cancel(handle.run_id)
    assert (result.status, stage.log, result.waiting) == ("cancelled", UNDONE, [])
    assert statuses(result)["last"] == "cancelled"


async def test_after_an_undo_by_hand_a_waiting_plan_cannot_go_on(open_engine, stage):
    async with open_engine() as engine:
        waiting = await ended(engine.start(order("risk", atomic=False)))
        result = await ended(engine.undo(waiting.run_id))
        for attempt in (engine.approve, engine.resume):
            with pytest.raises(RunConflict):
                await attempt(waiting.run_id)
    assert (result.status, stage.log, statuses(result)["last"]) == ("cancelled", UNDONE, "cancelled")


async def test_a_run_without_effects_can_still_go_on(open_engine):
    async with open_engine() as engine:
        result = await ended(engine.start(goal_of(step("last", "fail"), atomic=True)))
    assert (result.status, result.effects, result.answer) == ("failed", [], None)
    assert not result.record.is_final


async def test_a_failed_undo_stops_no_other_and_is_tried_again_only_by_hand(open_engine, stage):
    goal = order()
    goal["plan"]["steps"].insert(0, step("mail", "mail"))
    goal["plan"]["steps"][1]["depends_on"] = ["mail"]
    stage.down.add("refund")
    async with open_engine() as engine:
        result = await ended(engine.start(goal))
        assert states(result) == [("mail", "done"), ("book", "undone"), ("charge", "undo_failed")]
        assert result.stop_reason.endswith(
            "Undone: book in step 'book'. Remains: charge in step 'charge' (its undo failed: refund is down),"
            " mail in step 'mail' (it has no undo)."
        )
        stage.down.clear()
        assert states(await ended(engine.resume(result.run_id))) == states(result)
        again = await ended(engine.undo(result.run_id))
    assert (again.status, stage.log[1:]) == ("partial", [*DONE, "cancel_booking B-Ada 2", "refund 90"])
    assert again.stop_reason.count("Undone") == again.answer.count("Undone") == 1


@pytest.mark.parametrize(("decision", "state"), [("approve", "undone"), ("reject", "undo_failed")])
async def test_an_undo_that_needs_approval_waits_under_the_same_status(open_engine, stage, decision, state):
    async with open_engine() as engine:
        result = await ended(engine.start(with_hold(order())))
        (asked,) = result.waiting
        assert (result.status, stage.log) == ("partial", ["book Ada", "hold 90"])
        assert (asked["step"], asked["tool"], asked["args"]) == ("charge", "release", {"amount": 90})
        assert "Still to be undone: hold in step 'charge', book in step 'book'" in result.stop_reason
        for go_on in (engine.resume, engine.undo):
            assert (await ended(go_on(result.run_id))).waiting == [asked]
        result = await ended(getattr(engine, decision)(result.run_id, "charge"))
    assert (result.status, result.waiting) == ("partial", [])
    assert states(result) == [("book", "undone"), ("charge", state)]
    assert stage.log[2:] == ["release 90"] * (state == "undone") + ["cancel_booking B-Ada 2"]


async def test_a_cancelled_run_takes_a_decision_on_its_undo(open_engine, stage):
    async with open_engine() as engine:
        waiting = await ended(engine.start(with_hold(order("risk"))))
        cancelled = await engine.cancel(waiting.run_id)
        assert (cancelled.status, [asked["tool"] for asked in cancelled.waiting]) == (
            "cancelled",
            ["release"],
        )
        result = await ended(engine.approve(waiting.run_id))
    assert (result.status, stage.log[2:]) == ("cancelled", ["release 90", "cancel_booking B-Ada 2"])


async def test_a_person_at_hand_is_asked_at_once(open_engine, stage):
    async with open_engine(on_question=lambda asked: True) as engine:
        result = await ended(engine.start(with_hold(order())))
    assert (result.status, states(result)) == ("partial", [("book", "undone"), ("charge", "undone")])


@pytest.mark.parametrize("mute", ["charge", "refund"])
@pytest.mark.parametrize(("decision", "state"), [("retry", "undone"), ("skip", "unknown")])
async def test_an_unknown_outcome_is_left_to_a_person(open_engine, stage, mute, decision, state):
    stage.mute.add(mute)
    async with open_engine() as engine:
        result = await ended(engine.start(order()))
        assert (result.status, states(result)) == ("partial", [("book", "undone"), ("charge", "unknown")])
        assert [(each["kind"], each["step"]) for each in result.waiting] == [("unknown_outcome", "charge")]
        assert stage.log.count("refund 90") == (mute == "refund")
        stage.mute.clear()
        result = await ended(engine.resume(result.run_id, **{decision: "charge"}))
    assert (result.status, result.waiting, states(result)[1]) == ("partial", [], ("charge", state))
    assert stage.log.count("refund 90") == (mute == "refund") + (decision == "retry")


async def test_items_code_sub_agents_fallbacks_and_cached_calls_all_count(drive, stage):
    source = "await call('charge', amount=3)\nfor _ in range(2):\n    await call('pledge', amount=4)"
    steps = [
        {**step("each", "charge", amount="{{item}}"), "for_each": [1, 2], "max_parallel": 1},
        {"id": "code", "code": source, "tools": ["charge", "pledge"], "depends_on": ["each"]},
        {"id": "agent", "description": "Charge 5", "depends_on": ["code"]},
        step("card", "card", "agent", amount=6),
        step("last", "fail", "card"),
    ]
    model = ScriptedModel(executor=[call("charge", amount=5), "done"], synthesizer="Charged")
    result = await drive(steps, model=model, atomic=True, replan="never")
    assert [(each["tool"], each["args"]["amount"], each["state"]) for each in result.effects] == [
        (name, amount, "undone")
        for amount, name in enumerate(["charge", "charge", "charge", "pledge", "charge", "wire"], 1)
    ]
    assert stage.log[6:] == [f"refund {amount}" for amount in range(6, 0, -1)]


async def test_the_effect_of_a_replaced_attempt_is_undone(drive, stage):
    first = {**step("pay", "charge", amount=1), "expect": "output > 5"}
    model = ScriptedModel(replanner={"steps": [step("pay", "charge", amount=9)]}, synthesizer="Paid")
    result = await drive([first, step("last", "fail", "pay")], model=model, atomic=True)
    assert stage.log == ["charge 1", "charge 9", "refund 9", "refund 1"]
    assert states(result) == [("pay", "undone")] * 2


async def test_what_the_plan_took_back_itself_is_not_undone_again(drive, stage):
    steps = [
        step("one", "charge", amount=7),
        step("two", "charge", "one", amount=7),
        step("back", "refund", "two", amount=7),
        step("last", "fail", "back"),
    ]
    result = await drive(steps, atomic=True)
    assert stage.log == ["charge 7", "charge 7", "refund 7", "refund 7"]
    assert states(result) == [("one", "undone"), ("two", "undone"), ("back", "done")]


async def test_a_rerun_reuses_no_undone_step_and_repeats_it_unasked(open_engine, stage):
    async with open_engine() as engine:
        first = await ended(engine.start(order()))
        result = await ended(engine.rerun(first.run_id, goal=order("look")))
    assert (result.status, stage.log) == ("succeeded", [*UNDONE, *DONE])


async def test_an_inherited_effect_is_undone_once_in_the_whole_family(open_engine, stage):
    async with open_engine() as engine:
        first = await ended(engine.start(order(atomic=False)))
        second = await ended(engine.rerun(first.run_id))
        third = await ended(engine.rerun(second.run_id, atomic=True))
        assert (stage.log, states(third)) == (UNDONE, [("book", "undone"), ("charge", "undone")])
        with pytest.raises(RunConflict, match=f"run {third.run_id} has undone 2 effects"):
            await engine.resume(first.run_id)
        assert states(await ended(engine.undo(second.run_id))) == states(third)
        assert stage.log == UNDONE
        await ended(engine.rerun(first.run_id))
    assert stage.log == [*UNDONE, *DONE]


async def test_a_cancel_while_the_replanner_works_is_undone_in_full(open_engine, stage):
    async def thinking(request):
        stage.reached.set()
        await asyncio.Event().wait()

    async with open_engine(ScriptedModel(replanner=thinking)) as engine:
        handle = await engine.start(order(replan="always", model=None))
        await stage.reached.wait()
        result = await handle.cancel()
    assert (result.status, stage.log) == ("cancelled", UNDONE)


async def test_a_strangers_value_reaches_no_undo_unasked(drive, stage):
    result = await drive(order()["plan"]["steps"], atomic=True, untrusted=["book"])
    (asked,) = result.waiting
    assert (asked["tool"], asked["untrusted_from"]) == ("cancel_booking", ["book"])
    assert stage.log == UNDONE[:3]


async def test_the_planner_hears_of_undos_only_where_there_are_any(drive):
    said = {}
    without = {"deny": ["book", "charge", "hold", "pledge"]}
    for name, keys in {"atomic": {"atomic": True}, "undos": {}, "none": without}.items():
        model = ScriptedModel(planner={"steps": [step("look", "look")], "answer": "{{look}}"})
        await drive(model=model, **keys)
        said[name] = str(model.asked("planner")[0].messages)
    assert "Tools that have an undo: book, charge, hold, pledge. Put an effect that can" in said["undos"]
    assert "undone for you" in said["atomic"]
    assert "undone for you" not in said["undos"]
    assert "undo" not in said["none"]


async def test_a_file_is_restored(open_engine, stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stage, "tools", lambda: [*Shop().tools(), "write_file"])
    (tmp_path / "a.txt").write_text("old")
    steps = step("write", "write_file", path="a.txt", content="new"), step("last", "fail", "write")
    async with open_engine() as engine:
        result = await ended(engine.start(goal_of(*steps, atomic=True, allow=["write_file"])))
    assert (states(result), (tmp_path / "a.txt").read_text()) == ([("write", "undone")], "old")
