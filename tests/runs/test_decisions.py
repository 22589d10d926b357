import asyncio

import pytest

from goalgraph import Engine, Hooks, InputError, arun
from goalgraph import events as ev
from goalgraph.errors import RunConflict
from goalgraph.journal.store import Store
from goalgraph.testing import ScriptedModel, call
from tests.support.runs import ended, goal_of, statuses, step, until

pytestmark = pytest.mark.anyio

PAY = goal_of(step("a", "pay", amount=5))
TWO = goal_of(step("a", "pay", amount=1), step("b", "pay", amount=2), step("c", "echo", value=3))


async def test_other_branches_finish_and_another_engine_approves_later(desk, engine):
    waiting = await arun(TWO, tools=[desk])
    assert statuses(waiting) == {"a": "waiting", "b": "waiting", "c": "done"}
    assert [(each["step"], each["tool"], each["args"]) for each in waiting.waiting] == [
        ("a", "pay", {"amount": 1}),
        ("b", "pay", {"amount": 2}),
    ]
    with pytest.raises(InputError, match="2 questions are open"):
        await engine.approve("last")
    with pytest.raises(RunConflict, match="nothing is waiting at 'c'"):
        await engine.approve("last", "c")
    assert statuses(await ended(engine.approve("last", "b"))) == {"a": "waiting", "b": "done", "c": "done"}
    assert (await ended(engine.approve(waiting.run_id[:6]))).ok
    assert desk.calls == [("echo", 3), ("pay", 2), ("pay", 1)]
    with pytest.raises(RunConflict, match="no open question"):
        await engine.approve("last")


async def test_all_decides_every_question(desk, engine):
    await ended(engine.start(TWO))
    assert (await ended(engine.approve("last", all=True))).ok
    await ended(engine.start(TWO))
    assert statuses(await ended(engine.reject("last", all=True))) == {
        "a": "failed",
        "b": "failed",
        "c": "done",
    }
    assert desk.called("pay") == [1, 2]


async def test_edited_arguments_are_used_and_a_slip_leaves_the_question_open(desk, engine):
    await ended(engine.start(PAY))
    for slip, message in [
        ({"amont": 4}, "don't fit pay"),
        ({"amount": "many"}, "don't fit"),
        ([4], "object"),
    ]:
        with pytest.raises(InputError, match=message):
            await engine.approve("last", edit=slip)
    assert (await ended(engine.approve("last", edit={"amount": 4}))).answer == "paid 4"
    assert desk.called("pay") == [4]


async def test_a_rejection_reaches_the_sub_agent_with_its_reason(desk):
    model = ScriptedModel(steps={"a": [call("pay", amount=900), call("send", to="boss"), "asked"]})
    async with Engine(tools=[desk], model=model) as engine:
        await ended(
            engine.start(
                {"goal": "Pay", "plan": {"steps": [{"id": "a", "description": "Pay"}], "answer": "{{a}}"}}
            )
        )
        assert (await ended(engine.reject("last", reason="over budget"))).answer == "asked"
    assert "over budget" in model.requests[1].text
    assert (len(model.requests), desk.calls) == (3, [("send", "boss")])


async def test_an_ask_step_takes_any_json_and_is_not_approved(engine):
    await ended(engine.start(goal_of({"id": "q", "ask": "Which?"}, step("a", "echo", value="{{q.city}}"))))
    with pytest.raises(InputError, match="answer it"):
        await engine.approve("last")
    assert (await ended(engine.answer("last", {"city": "Köln"}))).answer == "Köln"


async def test_two_approvals_at_once_pay_once(desk, engine):
    await ended(engine.start(PAY))
    async with Engine(tools=[desk]) as other:
        deciders = [engine.approve("last"), engine.approve("last"), other.approve("last")]
        outcomes = await asyncio.gather(*map(ended, deciders), return_exceptions=True)
    assert all(isinstance(outcome, RunConflict) or outcome.ok for outcome in outcomes)
    assert desk.called("pay") == [5]


@pytest.mark.parametrize("through", ["the same engine", "the inbox"])
async def test_a_live_run_takes_an_approval_at_once(desk, engine, through):
    handle = await engine.start(goal_of(step("a", "pay", amount=5), step("slow", "hold")))
    await until(lambda: engine.store.record("last").open_questions())
    async with Engine() as other:
        decider = other if through == "the inbox" else engine
        with pytest.raises(RunConflict, match="only at a resume"):
            await decider.approve("last", limits={"retries": 1})
        following = await decider.approve("last")
        await until(lambda: desk.called("pay"))
        desk.gate.set()
        assert (await following.result()).to_dict() == (await handle.result()).to_dict()


@pytest.mark.parametrize(
    ("said", "status", "paid"),
    [
        (True, "succeeded", [5]),
        (False, "failed", []),
        (None, "waiting", []),
        ({"amount": 2}, "succeeded", [2]),
        (ev.Answered(question="", decision="reject", reason="no"), "failed", []),
        ("no", "waiting", []),
        (1, "waiting", []),
        (ev.Answered(question="", decision="skip"), "waiting", []),
    ],
)
async def test_what_a_callback_may_return(desk, said, status, paid):
    result = await arun(PAY, tools=[desk], store=None, on_question=lambda asked: said)
    assert (result.status, desk.called("pay")) == (status, paid)
    assert bool(result.warnings) == (status == "waiting" and said is not None)


async def test_a_callback_gets_one_question_at_a_time_and_open_ones_after_a_resume(desk):
    await arun(TWO, tools=[desk])
    order = []

    async def ask(asked):
        order.append(asked.step)
        await asyncio.sleep(0.01)
        order.append(asked.step)
        return True

    async with Engine(tools=[desk], on_question=ask) as engine:
        assert (await ended(engine.resume("last"))).ok
    assert order == ["a", "a", "b", "b"]


async def test_on_waiting_hears_once_the_run_is_stored_and_may_itself_approve(desk):
    finished = []

    async def on_waiting(result):
        assert Store().summary(result.run_id).status == "waiting"
        finished.append(await ended(engine.approve(result.run_id)))

    async with Engine(tools=[desk], hooks=Hooks(on_waiting=on_waiting)) as engine:
        assert (await ended(engine.start(PAY))).warnings == []
    assert [result.answer for result in finished] == ["paid 5"]


async def test_a_failure_of_on_waiting_is_a_stored_warning(desk):
    result = await arun(PAY, tools=[desk], hooks=Hooks(on_waiting=lambda result: 1 / 0))
    assert result.status == "waiting" and "on_waiting failed" in result.warnings[0]
    assert Store().record("last").notes[0].text == result.warnings[0]


async def test_a_plan_under_review_is_revised_edited_or_rejected(desk):
    plans = [{"steps": [step("a", "send", to=name)], "answer": "{{a}}"} for name in ("ada", "bo", "cy")]
    async with Engine(tools=[desk], model=ScriptedModel(planner=plans)) as engine:
        first = await ended(engine.start("Write", review=True))
        revised = await ended(engine.answer("last", "Write to bo instead"))
        assert [each.waiting[0]["proposal"] for each in (first, revised)] == plans[:2]
        edit = {"steps": [step("a", "send", to="di")], "answer": "{{a}}"}
        assert (await ended(engine.approve("last", edit=edit))).answer == "sent to di"
        await ended(engine.start("Write", review=True))
        assert "too costly" in (await ended(engine.reject("last", reason="too costly"))).stop_reason
    assert desk.called("send") == ["di"]


async def test_a_given_plan_survives_its_review(desk, engine):
    await arun(goal_of(step("a", "send", to="ada")), review=True, tools=[desk])
    assert (await ended(engine.approve("last"))).answer == "sent to ada"


@pytest.mark.parametrize("state", ["waiting", "live elsewhere"])
async def test_information_replans_and_the_patch_voids_the_approval(desk, state):
    patch = {"reason": "The price fell", "steps": [step("a", "pay", amount=3)]}
    model = ScriptedModel(replanner=[patch], synthesizer="done")
    async with Engine(tools=[desk], model=model) as engine, Engine(tools=[desk], model=model) as other:
        handle = await engine.start(goal_of(step("a", "pay", amount=5), step("slow", "hold")))
        if state == "waiting":
            desk.gate.set()
            await handle.result()
        await until(
            engine.store.record("last").open_questions if state == "waiting" else handle.record.open_questions
        )
        old = handle.record.open_questions()[0].question
        informed = await other.inform("last", "It now costs 3")
        await until(lambda: len(engine.store.record("last").revisions) == 2)
        desk.gate.set()
        assert [each["args"] for each in (await informed.result()).waiting] == [{"amount": 3}]
        with pytest.raises(RunConflict, match="nothing is waiting"):
            await engine.approve("last", old)
        assert (await ended(engine.approve("last"))).ok
    assert "It now costs 3" in model.asked("replanner")[0].text
    assert desk.called("pay") == [3]


async def test_information_is_refused_where_nothing_could_act_on_it(engine):
    await ended(engine.start(PAY))
    with pytest.raises(InputError, match="no replanner"):
        await engine.inform("last", "It now costs 3")


async def test_cancel_ends_a_waiting_run_for_good(desk, engine):
    await ended(engine.start(TWO))
    cancelled = await engine.cancel("last", "not needed")
    assert (cancelled.status, cancelled.stop_reason, cancelled.waiting) == ("cancelled", "not needed", [])
    assert statuses(cancelled) == {"a": "cancelled", "b": "cancelled", "c": "done"}
    assert (await engine.cancel("last")).to_dict() == cancelled.to_dict()
    for attempt in (engine.resume("last"), engine.approve("last", all=True)):
        with pytest.raises(RunConflict, match="cancelled"):
            await attempt
    await ended(engine.start(goal_of(step("a", "echo", value=1))))
    with pytest.raises(RunConflict, match="already ended"):
        await engine.cancel("last")


async def test_naming_a_fan_out_decides_for_its_items_and_no_others(desk, engine):
    each = {**step("each", "pay", amount="{{item}}"), "for_each": [1, 2]}
    await arun(goal_of(each, step("other", "pay", amount=3)), tools=[desk])
    result = await ended(engine.approve("last", "each"))
    assert (sorted(desk.called("pay")), [asked["step"] for asked in result.waiting]) == ([1, 2], ["other"])


async def test_nothing_is_shown_as_running_in_a_run_that_waits(desk):
    group = {
        "id": "group",
        "depends_on": ["first"],
        "steps": [{**step("x", "echo", value=1), "locks": ["till"]}],
    }
    pay = {**step("pay", "pay", amount=1), "locks": ["till"]}
    result = await arun(goal_of(pay, step("first", "echo", value=0), group), tools=[desk])
    assert statuses(result) == {"pay": "waiting", "first": "done", "group": "waiting", "group/x": "pending"}
