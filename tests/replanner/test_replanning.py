import asyncio
from itertools import count

import pytest

from goalgraph import events as ev
from goalgraph.testing import ModelError, ScriptedModel, call
from goalgraph.tools.define.tool import tool
from tests.support.agents import Tools, direct, engine_for, events_of, last_text, run_goal
from tests.support.model_server import ModelServer
from tests.support.runs import ended

pytestmark = pytest.mark.anyio

PLAN = {
    "steps": [
        direct("folder", "write", {"text": "made"}),
        direct("count", "broken", {"city": "Tokyo"}, depends_on=["folder"]),
        direct("more", "add", {"a": "{{count}}", "b": 1}),
    ],
    "answer": "{{more}}",
}
CENSUS = direct("count", "population", {"city": "Tokyo"})
PATCH = {"reason": "use the census", "steps": [CENSUS]}


@pytest.fixture
def tools():
    return Tools()


async def replanned(script, *tools, plan=PLAN, model=None, **keys):
    model = ScriptedModel(replanner=script, synthesizer="Something is missing.", **(model or {}))
    return await run_goal(model, *tools, plan=plan, **keys), model.asked("replanner")


async def test_the_replanner_sees_the_run_and_finished_work_is_kept(tools):
    with ModelServer(replanner=PATCH) as server:
        result = await run_goal(server.model, tools, goal="Count and add", plan=PLAN)
    told = last_text(server.requests[0])
    for part in (
        "Count and add",
        '[done] {"id": "folder"',
        "written",
        '[pending] {"id": "more"',
        "source is down",
    ):
        assert part in told
    assert (result.status, result.answer) == ("succeeded", 38) and tools.calls.count(("write", "made")) == 1
    assert result.history[1]["reason"] == "use the census" and result.history[1]["changed"] == ["count"]


async def test_it_is_told_what_is_running(tools):
    asked = asyncio.Event()

    async def slow() -> int:
        await asked.wait()
        return 1

    def replanner(request):
        asked.set()
        return PATCH

    plan = {**PLAN, "steps": [direct("slow", "slow"), *PLAN["steps"]]}
    result, requests = await replanned(replanner, tools, slow, plan=plan)
    assert '[running] {"id": "slow"' in requests[0].text and result.status == "succeeded"


async def test_a_bad_patch_is_repaired(tools):
    bad = {"steps": [direct("folder", "write", {"text": "again"}), {**CENSUS, "id": "other"}]}
    result, requests = await replanned([bad, f"Sorry:\n```\n{PATCH}\n```"], tools)
    assert "can't be rewritten" in last_text(requests[1]) and "is not replaced" in last_text(requests[1])
    assert result.answer == 38 and [refusal.replan for refusal in events_of(result, ev.PlanRefused)] == [1]


async def test_a_bare_array_stands_for_all_steps_not_started(tools):
    script = '[{"id": "more", "tool": "population", "args": {"city": "Lima"}}]'
    result, _ = await replanned(script, tools)
    assert result.answer == 10 and result.history[1]["removed"] == ["count"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ({"reason": "no other source", "steps": []}, "no other source"),
        ("{}", "empty patch"),
        ("[]", "empty patch"),
        ("Hm.", "no valid patch in 3 tries"),
        (ModelError("bad_request", "refused by the provider"), "refused by the provider"),
    ],
)
async def test_without_a_patch_the_failure_stands(tools, script, reason):
    result, _ = await replanned(script, tools)
    assert result.status == "partial" and result.steps["more"].status == "skipped"
    assert reason in events_of(result, ev.ReplanAbandoned)[0].reason


async def test_one_cap_ends_a_step_that_is_offered_again_under_fresh_ids(tools):
    numbers = count(1)

    def again(request):
        fresh = f"count{next(numbers)}"
        return {
            "reason": f"try {fresh}",
            "steps": [direct(fresh, "broken"), direct("more", "echo", {"value": f"{{{{{fresh}}}}}"})],
        }

    result, requests = await replanned(again, tools)
    assert len(requests) == 3 and result.status == "partial" and result.steps["folder"].output == "written"
    assert "try count1" in requests[2].text and "try count2" in requests[2].text


async def test_it_is_told_of_an_unknown_outcome(tools):
    @tool(timeout=0.05)
    async def send(text: str) -> None:
        await asyncio.Event().wait()

    plan = {"steps": [direct("mail", "send", {"text": "hello"})], "answer": "{{mail}}"}
    _, requests = await replanned("{}", tools, send, plan=plan)
    assert 'must not be repeated:\n- step "mail": send {"text": "hello"}' in requests[0].text


async def test_new_information_changes_the_plan(tools):
    plan = {"steps": [{"id": "ok", "ask": "Go on?"}, {**CENSUS, "depends_on": ["ok"]}], "answer": "{{count}}"}
    lima = {"steps": [{**CENSUS, "args": {"city": "Lima"}, "depends_on": ["ok"]}]}
    model = ScriptedModel(replanner=lima)
    async with engine_for(model, tools) as engine:
        run_id = (await ended(engine.start("Count", plan=plan))).run_id
        await ended(engine.inform(run_id, "I meant Lima"))
        result = await ended(engine.answer(run_id, "yes"))
    assert "I meant Lima" in model.requests[0].text and result.answer == 10


async def test_of_a_wide_fan_out_it_sees_the_failed_item_and_may_replace_it(tools):
    cities = ["Lima"] * 300 + ["Tokio"]
    plan = {
        "steps": [direct("all", "population", {"city": "{{item}}"}, for_each=cities)],
        "answer": "{{all[300]}}",
    }
    result, requests = await replanned({"steps": [{**CENSUS, "id": "all[300]"}]}, tools, plan=plan)
    assert result.answer == 37
    assert "Tokio" in requests[0].text and len(last_text(requests[0])) < 6000


async def test_it_can_read_the_rest_of_a_long_output(tools):
    plan = {**PLAN, "steps": [direct("folder", "echo", {"value": "{{context}}"}), *PLAN["steps"][1:]]}
    script = [call("read_output", id="folder", offset=50_000), PATCH]
    result, requests = await replanned(
        script, tools, plan=plan, context="a" * 50_000 + "use the census" + "z" * 50_000
    )
    assert "use the census" not in requests[0].text and "use the census" in last_text(requests[1])
    assert result.answer == 38


@pytest.mark.parametrize(
    ("decision", "answer"),
    [(True, 38), ({"steps": [{**CENSUS, "args": {"city": "Lima"}}]}, 11), (False, "Something is missing.")],
    ids=["approve", "edit", "reject"],
)
async def test_a_patch_waits_for_review(tools, decision, answer):
    proposals = []

    async def review(asked):
        proposals.append(asked.proposal)
        return True if len(proposals) == 1 else decision

    result, requests = await replanned(PATCH, tools, review=True, on_question=review)
    assert proposals[1] == PATCH and result.answer == answer and len(requests) == 1


async def web_population(city: str) -> int:
    """Ask a web service."""
    raise RuntimeError("offline")


async def test_a_small_model_may_only_pick_a_similar_tool_for_the_failed_call(tools):
    from jsonschema import Draft202012Validator

    def patch(tool_name, step_id="count"):
        step = {"id": step_id, "description": "", "tool": tool_name, "args": {"city": "Tokyo"}}
        return {"steps": [step], "reason": "down"}

    plan = {"steps": [{**CENSUS, "tool": "web_population"}], "answer": "{{count}}"}
    result, requests = await replanned(
        patch("population"), tools, web_population, plan=plan, model={"small": True}
    )
    fits = Draft202012Validator(requests[0].schema).is_valid
    assert result.answer == 37 and fits(patch("population"))
    assert not any(map(fits, [patch("broken"), patch("web_population"), patch("population", "other")]))


async def test_without_a_similar_tool_a_small_model_is_not_asked(tools):
    result, requests = await replanned(PATCH, tools, model={"small": True})
    assert not requests and result.status == "partial" and "a similar one" in result.stop_reason
