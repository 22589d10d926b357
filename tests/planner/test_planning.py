import json
import threading
from datetime import date

import pytest

from goalgraph import events as ev
from goalgraph.models.protocol import Reply
from goalgraph.testing import ScriptedModel, call, reply
from goalgraph.tools.define.tool import tool
from tests.support.agents import Tools, direct, engine_for, events_of, last_text, run_goal, streamed_ids
from tests.support.model_server import ModelServer, delta, events
from tests.support.runs import ended

pytestmark = pytest.mark.anyio

TOKYO = direct("t", "population", {"city": "Tokyo"})
PARIS = direct("p", "population", {"city": "Paris"})
SUM = direct("sum", "add", {"a": "{{t}}", "b": "{{p}}"})
PLAN = {"steps": [TOKYO, PARIS, SUM], "answer": "{{sum}}"}
ONLY_TOKYO = {"steps": [TOKYO], "answer": "{{t}}"}


@pytest.fixture
def tools():
    return Tools()


async def test_the_planner_is_told_the_tools_specialists_and_context(tools):
    model = ScriptedModel(planner=PLAN)
    agents = {"poet": {"instructions": "Writes verse."}}
    result = await run_goal(model, tools, goal="Add them", context={"year": 1999}, agents=agents)
    rules, request = (message["content"] for message in model.requests[0].messages)
    assert result.answer == 48 and len(model.requests) == 1
    assert "Millions of people in a city." in rules and "poet: Writes verse." in rules
    assert str(date.fromtimestamp(result.record.started.created)) in request
    assert "1999" in request and "Add them" in request and "Add them" not in rules


async def test_a_fenced_plan_with_a_fence_inside_and_loose_fields(tools):
    description = "Explain\n```py\nprint(1)\n```"
    steps = [
        {"id": 1, "description": description, "depends_on": None, "mood": "good"},
        {**TOKYO, "args": '{"city": "Lima"}'},
    ]
    with ModelServer(planner=f"```json\n{json.dumps({'tasks': steps})}\n```", default="fine") as server:
        result = await run_goal(server.model, tools)
    assert result.status == "succeeded" and result.steps["t"].output == 10
    assert result.record.steps["1"].node.spec["description"] == description


async def test_fields_that_are_filled_with_blanks_mean_nothing(tools):
    blanks = {
        "for_each": [],
        "when": "",
        "steps": [],
        "join": "",
        "output_schema": {},
        "agent": "",
        "tools": [],
    }
    empty_loop = direct("none", "echo", {"value": "{{item}}"}, for_each=[])
    model = ScriptedModel(planner={"steps": [TOKYO | blanks, empty_loop], "answer": ""}, synthesizer="37")
    result = await run_goal(model, tools)
    assert (result.steps["t"].output, result.steps["none"].output, result.answer) == (37, [], "37")
    assert tools.calls == [("population", "Tokyo")]


async def test_a_subgoals_plan_may_refer_to_its_inputs(tools):
    inner = {"steps": [direct("n", "add", {"a": "{{t}}", "b": "{{item}}"})]}
    outer = {"id": "s", "subgoal": "Add", "for_each": [1, 2], "depends_on": ["t"]}
    result = await run_goal(
        ScriptedModel(planner=inner), tools, plan={"steps": [TOKYO, outer], "answer": "{{s}}"}
    )
    assert result.answer == [38, 39]


async def test_a_plan_sent_as_a_tool_call(tools):
    assert (await run_goal(ScriptedModel(planner=call("submit_plan", **PLAN)), tools)).answer == 48


async def test_faults_go_back_all_at_once_and_no_side_effect_runs_meanwhile(tools):
    bad = [
        direct("w", "write", {"text": "x"}),
        direct("c", "make_chart"),
        {**TOKYO, "depends_on": ["nowhere"]},
    ]
    model = ScriptedModel(planner=[{"steps": bad}, PLAN])
    result = await run_goal(model, tools)
    told = last_text(model.requests[1])
    assert all(word in told for word in ("make_chart", "population", "nowhere"))
    assert result.answer == 48 and ("write", "x") not in tools.calls
    (refusal,) = events_of(result, ev.PlanRefused)
    assert len(refusal.faults) == 2 and "make_chart" in refusal.reply


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"steps": []}, "no steps"),
        ("I would rather not.", 'no JSON object with "steps"'),
        ("", 'no JSON object with "steps"'),
        (reply(ONLY_TOKYO, cut_off=True), "cut off"),
        ({"steps": [direct(str(n), "write", {"text": "x"}) for n in range(26)]}, "max_steps allows 25"),
    ],
)
async def test_after_two_repairs_the_run_fails_with_the_cause(tools, said, cause):
    model = ScriptedModel(planner=said)
    result = await run_goal(model, tools)
    assert result.status == "failed" and cause in result.stop_reason
    assert len(model.requests) == len(events_of(result, ev.PlanRefused)) == 3


async def test_a_resume_after_failed_planning_asks_again(tools):
    async with engine_for(ScriptedModel(planner=["no", "no", "no", PLAN]), tools) as engine:
        failed = await ended(engine.start("Add"))
        assert (await ended(engine.resume(failed.run_id))).answer == 48


async def test_a_plan_with_the_richer_fields_runs(tools):
    steps = [
        direct("cities", "echo", {"value": ["Tokyo", "Lima"]}),
        direct("each", "population", {"city": "{{item}}"}, for_each="{{cities}}", locks=["census"]),
        direct("maybe", "broken", optional=True),
        direct("never", "write", {"text": "x"}, when="{{maybe}}"),
        {"id": "deeper", "subgoal": "Add Tokyo and Paris", "depends_on": ["each"]},
    ]
    plan = {"steps": steps, "answer": "{{each}} {{deeper}}"}
    model = ScriptedModel(planner=lambda request: PLAN if request.step else plan)
    result = await run_goal(model, tools)
    assert (result.status, result.answer) == ("succeeded", "[37, 10] 48")
    assert "[37, 10]" in model.asked("planner", step="deeper")[0].text

    from jsonschema import validate

    for step in steps:
        step.pop("on_error", None)
    validate(plan, model.requests[0].schema)


async def test_a_small_model_gets_examples_and_a_schema_that_rules_out_its_usual_faults(tools):
    from jsonschema import Draft202012Validator

    def plan(second, answer="{{b}}"):
        first = {"id": "a", "description": "", "tool": "population", "args": {"city": "Tokyo"}}
        return {
            "steps": [first, {"id": "b", "description": "", "tool": "add", "args": second}],
            "answer": answer,
        }

    model = ScriptedModel(planner=plan({"a": "{{a}}", "b": 1}), small=True)
    assert (await run_goal(model, tools)).answer == 38
    (request,) = model.requests
    assert "for_each" not in request.text and request.messages[2]["role"] == "assistant"
    fits = Draft202012Validator(request.schema).is_valid
    assert fits(plan({"a": "{{a}}", "b": 1}))
    assert not fits(plan({"a": "{{b}}", "b": 1}))
    assert not fits(plan({"a": 1}))
    assert not fits(plan({"a": 1, "b": 1}, answer="It is 2."))


async def test_the_first_step_starts_before_a_quarter_of_a_two_second_plan_is_sent():
    started, sent = threading.Event(), []

    @tool(idempotent=True)
    async def look(number: int) -> int:
        started.set()
        return len(sent)

    text = json.dumps(
        {"steps": [direct(f"s{n}", "look", {"number": n}) for n in range(10)], "answer": "{{s0}}"}
    )
    pieces = [text[start : start + 20] for start in range(0, len(text), 20)]

    def stream():
        for piece in pieces:
            if len(sent) == len(pieces) // 5:  # a busy machine gets time to catch up; a late start stays late
                started.wait(30)
            sent.append(piece)
            yield from (delta(content=piece), 2 / len(pieces))
        yield from (delta("stop"), "[DONE]")

    with ModelServer(planner=lambda _: events(stream())) as server:
        result = await run_goal(server.model, look)
    assert result.status == "succeeded" and result.answer < len(pieces) / 4
    assert len(events_of(result, ev.ToolCalled)) == 10 and result.revision == 1


async def test_only_harmless_calls_with_harmless_inputs_go_ahead(tools):
    after_write = direct("after", "echo", {"value": "{{w}}"})
    steps = [
        SUM,
        TOKYO,
        direct("w", "write", {"text": "x"}),
        after_write,
        {"id": "think", "description": "x"},
        PARIS,
    ]
    result = await run_goal(ScriptedModel("fine", planner={"steps": steps}), tools)
    assert streamed_ids(result) == ["t", "p", "sum"] and result.status == "succeeded"


async def test_a_repair_reuses_what_is_unchanged_and_redoes_the_rest(tools):
    draft = [
        TOKYO,
        {**PARIS, "args": {"city": "Lima"}},
        SUM,
        direct("x", "echo", {"value": 1}),
        direct("y", "no"),
    ]
    result = await run_goal(ScriptedModel(planner=[reply({"steps": draft}, duration=0.1), PLAN]), tools)
    assert (result.status, result.answer) == ("succeeded", 48)
    assert tools.calls.count(("population", "Tokyo")) == 1
    assert result.history[0]["added"] == ["t", "p", "sum"]


FAULT = {"ok": False, "problems": ["Paris is missing"]}


def with_critic(plans, verdicts):
    return ScriptedModel(planner=lambda request: (verdicts if "critic" in request.key else plans).pop(0))


async def test_the_critics_objection_leads_to_a_new_plan_before_anything_runs(tools):
    model = with_critic([ONLY_TOKYO, PLAN], [FAULT, {"ok": True}])
    result = await run_goal(model, tools, reflect={"plan": True})
    assert result.answer == 48 and not streamed_ids(result)
    assert "Paris is missing" in last_text(model.requests[2])


@pytest.mark.parametrize(
    ("plans", "verdicts", "rounds"),
    [
        ([ONLY_TOKYO, PLAN], [FAULT, FAULT], 3),
        ([PLAN, PLAN], [FAULT], 3),
        ([PLAN, "no", "no", "no"], [FAULT], 3),
        ([ONLY_TOKYO, PLAN], [FAULT], 1),
    ],
    ids=["same objection", "same plan", "no valid revision", "out of rounds"],
)
async def test_criticism_ends(tools, plans, verdicts, rounds):
    result = await run_goal(with_critic(plans, verdicts), tools, reflect={"plan": True, "rounds": rounds})
    assert result.answer == 48 and not plans and not verdicts
    (warning,) = result.warnings
    assert warning.startswith("the critic objected") and warning.endswith("Paris is missing")


async def test_nothing_runs_before_review_and_nothing_is_asked_twice(tools):
    model = ScriptedModel(planner=["no plan", PLAN])
    async with engine_for(model, tools) as engine:
        waiting = await ended(engine.start("Add", review=True))
        assert waiting.status == "waiting" and not tools.calls
        assert waiting.record.open_questions()[0].proposal == PLAN
        result = await ended(engine.approve(waiting.run_id))
    assert result.answer == 48 and len(model.requests) == 2 and len(events_of(result, ev.PlanRefused)) == 1


async def test_a_faulty_edit_is_asked_again_and_a_good_one_runs(tools):
    async with engine_for("none", tools) as engine:
        run_id = (await ended(engine.start("Add", plan=PLAN, review=True))).run_id
        again = await ended(engine.approve(run_id, edit={"steps": [SUM]}))
        assert again.status == "waiting" and "names no step" in again.record.open_questions()[0].text
        result = await ended(engine.approve(run_id, edit={"goal": "Add", "plan": ONLY_TOKYO}))
    assert result.answer == 37 and result.history[0]["reason"] == "edited in review"


async def test_a_reviewer_may_ask_for_changes_and_then_reject(tools):
    model = ScriptedModel(planner=[ONLY_TOKYO, PLAN])
    async with engine_for(model, tools) as engine:
        run_id = (await ended(engine.start("Add", review=True))).run_id
        revised = await ended(engine.answer(run_id, "Add Paris too"))
        assert revised.record.open_questions()[0].proposal == PLAN
        result = await ended(engine.reject(run_id, reason="too dear"))
    assert "Add Paris too" in last_text(model.requests[1])
    assert result.status == "failed" and "too dear" in result.stop_reason and not tools.calls


async def test_provider_fields_of_a_refused_plan_go_back_with_it(tools):
    signed = Reply({"role": "assistant", "content": '{"steps": []}', "signature": "S1"})
    model = ScriptedModel(planner=[signed, PLAN])
    await run_goal(model, tools)
    assert model.requests[1].messages[2]["signature"] == "S1"
