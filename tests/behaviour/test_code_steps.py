import pytest

from goalgraph.testing import ScriptedModel
from tests.support.runs import goal_of, statuses
from tests.support.stage import step

pytestmark = pytest.mark.anyio

ORDERS = [{"email": "a@example.com", "days": 40}, {"email": "b@example.com", "days": 3}]


def code(step_id, source, **fields):
    return {"id": step_id, "code": source, **fields}


async def test_code_filters_decides_and_words_the_answer_without_a_model(drive, stage):
    steps = [
        step("orders", ORDERS, expect="len(output) > 0"),
        code("late", "[o for o in orders if o['days'] > context['grace']]"),
        step("remind", "{{item.email}}", for_each="{{late}}", tool="effect"),
        step("alert", when={"code": "len(late) > 10"}),
        code("say", "f'Reminded {len(remind)}: {late[0]['email']}. Alert: {alert}'"),
    ]
    result = await drive(steps, answer="{{say}}", context={"grace": 30})
    assert (result.status, result.answer) == ("succeeded", "Reminded 1: a@example.com. Alert: None")
    assert (statuses(result)["alert"], stage.calls["alert"]) == ("skipped", 0)


async def test_code_pages_through_a_tool(drive, stage):
    source = """
        rows = []
        while len(rows) < 3:
            rows.append(await call("act", name="page", value=len(rows)))
        rows + await asyncio.gather(call("act", name="same"), call("act", name="same"))
    """
    result = await drive([code("all", source, tools=["act"])])
    assert (result.answer, stage.calls["page"], stage.calls["same"]) == ([0, 1, 2, None, None], 3, 2)


async def test_code_waits_for_approvals_through_a_bare_except_and_repeats_no_effect(open_engine, stage):
    source = """
        first = await call("effect", name="before", value=random.random())
        try:
            paid = await gather(*[call("risky", name=n, value=n) for n in ("x", "y")])
        except:
            paid = "swallowed"
        paid
    """
    async with open_engine() as engine:
        waiting = await (await engine.start(goal_of(code("pay", source, tools=["effect", "risky"])))).result()
        assert (waiting.status, [asked["args"]["name"] for asked in waiting.waiting]) == (
            "waiting",
            ["x", "y"],
        )
        result = await (await engine.approve(waiting.run_id, all=True)).result()
    assert (result.status, result.answer) == ("succeeded", ["x", "y"])
    assert dict(stage.calls) == {"before": 1, "x": 1, "y": 1}


async def test_a_false_expect_of_a_last_step_goes_to_the_replanner_and_to_no_sub_agent(drive):
    model = ScriptedModel(replanner=[{"steps": [step("find", ["found"], expect="output")]}])
    steps = [{"id": "find", "tool": "act", "args": {"name": "f", "value": []}, "expect": "len(output) > 0"}]
    result = await drive(steps, model=model, answer="ready")
    assert (result.status, result.revision, model.asked("executor")) == ("succeeded", 2, [])
    assert "expect `len(output) > 0` is false; the output was: []" in result.history[1]["trigger"]["error"]


async def test_nothing_that_depends_on_a_false_expect_starts(drive, stage):
    result = await drive([step("a", 1), step("b", 2, expect="output == a"), step("c", "{{b}}")])
    assert (result.status, statuses(result)) == ("partial", {"a": "done", "b": "failed", "c": "skipped"})


async def test_to_repeat_an_effect_of_failed_code_needs_approval_and_to_go_on_does_not(open_engine, stage):
    def mailing(names, end):
        return code("mail", f"for n in {names}:\n    await call('effect', name=n)\n{end}", tools=["effect"])

    model = ScriptedModel(replanner=[{"steps": [mailing(["b", "a"], "'done'")]}])
    async with open_engine(model) as engine:
        result = await (await engine.start(goal_of(mailing(["a"], "1 / 0")))).result()
    assert (result.status, dict(stage.calls)) == ("waiting", {"a": 1, "b": 1})
    assert "before it failed" in result.waiting[0]["text"]
    shown = model.asked("replanner")[0].messages[-1]["content"]
    assert 'effect {"name": "a"}' in shown and "ZeroDivisionError" in shown and "line 3: 1 / 0" in shown


async def test_the_planner_looks_at_results_and_goes_on_in_the_same_conversation(drive):
    first = {"steps": [step("raw", "unshown"), code("size", "len(raw)")], "more": True}
    second = {"steps": [code("twice", "size * 2")], "more": True}
    model = ScriptedModel(planner=[first, second, {"steps": [], "answer": "It is {{twice}}."}])
    result = await drive(model=model)
    assert (result.status, result.answer, result.revision) == ("succeeded", "It is 14.", 2)
    one, two, three = (request.messages for request in model.requests)
    assert (two[:2], three[:4]) == (one, two)
    assert '"size">\n7\n' in two[-1]["content"] and "unshown" not in two[-1]["content"]
    assert '"twice">\n14\n' in three[-1]["content"] and "size" not in three[-1]["content"]


async def test_at_the_cap_of_rounds_the_run_is_partial(drive):
    rounds = [{"steps": [step(f"s{n}")], "more": True} for n in range(4)]
    model = ScriptedModel(planner=rounds, synthesizer="so far")
    result = await drive(model=model, limits={"max_rounds": 2})
    assert (result.status, result.revision, result.answer) == ("partial", 3, "so far")
    assert "max_rounds (2)" in result.stop_reason


async def test_a_planner_that_looks_is_shown_a_failure_even_if_nothing_is_done(drive):
    rounds = [{"steps": [step("a", fail=True)], "more": True}, {"steps": [step("b")], "answer": "{{b}}"}]
    model = ScriptedModel(planner=rounds)
    result = await drive(model=model)
    assert (result.status, result.answer) == ("succeeded", "b")
    assert "a broke" in model.requests[1].messages[-1]["content"] and "a broke" in result.warnings[0]


@pytest.mark.parametrize(
    ("replies", "status", "answer"),
    [
        ([{"steps": [], "unmet": "no such tool"}], "failed", None),
        ([{"steps": [step("a")], "answer": "half", "unmet": "no such tool"}], "partial", "half"),
        (
            [{"steps": [step("a")], "more": True}, {"answer": "Sorry", "unmet": "no such tool"}],
            "partial",
            "Sorry",
        ),
    ],
)
async def test_a_planner_can_say_no(drive, replies, status, answer):
    result = await drive(model=ScriptedModel(planner=replies))
    assert (result.status, result.stop_reason, result.answer) == (status, "no such tool", answer)


async def test_a_goal_that_needs_no_tool_takes_one_call(drive):
    result = await drive(model=ScriptedModel(planner=[{"steps": [], "answer": "Hello."}]))
    assert (result.status, result.answer, result.usage["model_calls"]) == ("succeeded", "Hello.", 1)


async def test_the_answer_does_not_wait_for_a_sub_agent_that_nothing_reads(drive, stage):
    async def never(_):
        await stage.wait("never")

    idle = {"id": "muse", "description": "Think.", "tools": []}
    model = ScriptedModel(planner={"steps": [idle, step("a")], "answer": "{{a}}"}, executor=never)
    result = await drive(model=model)
    assert (result.status, result.answer, statuses(result)["muse"]) == ("succeeded", "a", "cancelled")
