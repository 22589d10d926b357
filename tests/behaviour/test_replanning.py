import pytest

from goalgraph import events as ev
from goalgraph.testing import ScriptedModel, reply
from tests.support.runs import statuses
from tests.support.stage import step

pytestmark = pytest.mark.anyio


def replanner(*patches):
    return ScriptedModel(replanner=list(patches), synthesizer="the answer")


async def test_without_a_replanner_dependents_are_skipped_with_the_cause(drive):
    result = await drive([step("a", fail=True), step("b", "{{a}}"), step("c", "{{b}}"), step("other")])
    assert (result.status, result.steps["other"].status) == ("partial", "done")
    assert result.steps["c"].skip_reason == "it needs 'a', which failed"


async def test_a_failed_leaf_causes_no_replan(drive):
    model = replanner()
    result = await drive([step("a"), step("leaf", fail=True)], model=model)
    assert (result.status, result.revision, model.asked("replanner")) == ("partial", 1, [])


async def test_a_patch_routes_round_a_failure_while_a_healthy_branch_runs(drive, stage):
    steps = [step("a"), step("b", "{{a}}", fail=True), step("c", "{{b}}"), step("healthy", after="c ended")]
    patch = {"reason": "use a mirror", "steps": [step("b2", "{{a}}!"), step("c", "{{b2}}")]}
    result = await drive(steps, model=replanner(patch), answer="{{c}}")
    assert (result.status, result.answer, stage.calls["a"]) == ("succeeded", "a!", 1)
    change = result.history[1]
    assert (change["added"], change["changed"], change["removed"]) == (["b2"], ["c"], ["b"])
    assert (change["trigger"]["step"], change["reason"]) == ("b", "use a mirror")
    assert result.steps["b"].status == "failed"


async def test_one_cap_ends_a_step_that_fails_under_ever_new_ids(drive):
    patches = [{"steps": [step(f"try{n}", fail=True), step("end", f"{{{{try{n}}}}}")]} for n in (1, 2)]
    steps = [step("ok"), step("try0", fail=True), step("end", "{{try0}}")]
    result = await drive(steps, model=replanner(*patches), limits={"max_replans": 2})
    assert (result.status, result.revision, result.steps["end"].status) == ("partial", 3, "skipped")
    assert "max_replans is 2" in result.stop_reason


async def test_an_empty_patch_gives_up(drive):
    steps = [step("a", fail=True), step("b", "{{a}}")]
    result = await drive(steps, model=replanner({"reason": "no other source", "steps": []}))
    assert (result.status, statuses(result)) == ("failed", {"a": "failed", "b": "skipped"})
    assert "no other source" in result.stop_reason


async def test_a_clash_is_asked_again_at_no_cost_with_its_steps_held(drive, stage):
    async def patch(request):
        if len(model.asked("replanner")) == 1:
            stage.cue("replanning")
            await stage.wait("late began")
            return {"steps": [step("a"), step("late", "rewritten")]}
        stage.cue("asked again")
        return {"steps": [step("a")]}

    model = ScriptedModel(replanner=patch)
    steps = [
        step("a", fail=True),
        step("gate", after="replanning"),
        step("late", depends_on=["gate"], after="asked again"),
    ]
    result = await drive(steps, model=model, answer="{{a}} {{late}}", limits={"max_replans": 1})
    assert (result.status, result.answer, stage.calls["late"]) == ("succeeded", "a late", 1)
    first, second = result.record.replans
    assert (first.ended.started, second.started.held) == (["late"], ["a", "late"])


async def test_failures_that_arrive_during_a_replan_share_the_next(open_engine, stage):
    async def patch(request):
        if len(model.asked("replanner")) > 1:
            return {"steps": [step("b"), step("c")]}
        stage.cue("replanning")
        await stage.wait("both failed")
        return {"steps": [step("a")]}

    model = ScriptedModel(replanner=patch)
    steps = [step("a", fail=True), *(step(name, fail=True, after="replanning") for name in "bc")]
    async with open_engine(model) as engine:
        handle = await engine.start({"goal": "x", "plan": {"steps": steps, "answer": "{{a}}{{b}}{{c}}"}})
        failed = 0
        async for event in handle.events():
            failed += isinstance(event, ev.StepFailed)
            if failed == 3:
                stage.cue("both failed")
        result = await handle.result()
    assert result.answer == "abc"
    assert [sorted(replan.started.failures) for replan in result.record.replans] == [["a"], ["b", "c"]]


async def test_a_spent_budget_ends_the_run_with_partial_results(drive):
    model = ScriptedModel(executor=reply("text", input_tokens=900, output_tokens=90), synthesizer="x")
    steps = [{"id": f"s{n}", "description": "write", "depends_on": [f"s{n - 1}"] * (n > 0)} for n in range(5)]
    result = await drive(steps, model=model, limits={"max_tokens": 2100})
    assert (result.status, result.steps["s0"].status, result.steps["s4"].status) == (
        "partial",
        "done",
        "pending",
    )
    assert "max_tokens" in result.stop_reason


async def test_an_approval_lets_exactly_that_call_run(open_engine, stage):
    async with open_engine() as engine:
        handle = await engine.start({"goal": "x", "plan": [step("send", tool="risky"), step("other")]})
        waiting = await handle.result()
        assert (waiting.status, waiting.waiting[0]["tool"], list(stage.calls)) == (
            "waiting",
            "risky",
            ["other"],
        )
        result = await (await engine.approve(handle.run_id)).result()
    assert (result.status, stage.calls) == ("succeeded", {"other": 1, "send": 1})


async def test_a_patch_to_a_waiting_step_voids_its_question(drive, stage):
    steps = [step("send", tool="risky"), step("gate"), step("a", fail=True, depends_on=["gate"])]
    model = replanner({"steps": [step("a"), step("send", "harmless")]})
    result = await drive(steps, model=model, answer="{{a}} {{send}}")
    assert (result.status, result.answer) == ("succeeded", "a harmless")
    assert [question.answered.decision for question in result.record.questions.values()] == ["void"]
