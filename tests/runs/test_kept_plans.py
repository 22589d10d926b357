"""When a plan is kept, shared, dropped and made anew."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from goalgraph import Engine, run, tool
from goalgraph.journal import plans
from goalgraph.journal.store import Store
from goalgraph.testing import ScriptedModel, reply
from tests.support.served import served

PLAN = {
    "steps": [{"id": "n", "tool": "half", "args": {"number": "{{context.number}}"}, "on_error": "fail"}],
    "answer": "{{n}}",
}


def half(number: int) -> int:
    """Half of an even number."""
    if number % 2:
        raise ValueError("odd")
    return number // 2


def job(model, number=4, goal="Halve it", **options):
    defaults = {"tools": [half], "context": {"number": number}, "replan": "never"}
    return run(goal, model=model, reuse_plan=True, **defaults | options)


def kept():
    with Store() as store:
        return plans.all_kept(store)


@pytest.mark.parametrize(
    "change",
    [
        {"goal": "Halve that"},
        {"role": "clerk"},
        {"tools": [tool(half, description="Another.")]},
        {"tools": [half, "calculator"]},
        {"context": {"number": 4, "unit": "kg"}},
        {"output_type": int},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_to_the_job_is_planned_anew(change):
    model = ScriptedModel(planner=PLAN)
    assert [job(model).answer, job(model, **change).answer, job(model, 8).answer] == [2, 2, 4]
    assert len(model.requests) == 2


def test_another_model_plans_anew():
    job(ScriptedModel(planner=PLAN))
    assert job(ScriptedModel(planner=PLAN, name="other")).usage["model_calls"] == 1


def test_engines_that_start_together_share_one_planning():
    model = ScriptedModel(planner=reply(PLAN, delay=0.2))
    with ThreadPoolExecutor(4) as pool:
        assert [r.answer for r in pool.map(lambda n: job(model, n), [2, 4, 6, 8])] == [1, 2, 3, 4]
    assert len(model.requests) == 1


def test_a_plan_that_keeps_failing_is_made_anew():
    model = ScriptedModel(planner=PLAN, synthesizer="no")
    for number in (2, 1, 1, 2, 1, 1, 1):
        job(model, number)
    assert len(model.asked("planner")) == 1 and kept() == []
    assert job(model).ok and len(model.asked("planner")) == 2


def test_a_run_replans_for_itself_and_its_patch_is_not_kept():
    patch = {"reason": "odd", "steps": [{"id": "n", "code": "3.5"}]}
    model = ScriptedModel(planner=PLAN, replanner=patch)
    assert [job(model, n, replan="always").answer for n in (4, 7, 10)] == [2, 3.5, 5]
    assert "3.5" not in json.dumps(kept()[0].to_dict()["plan"])


def test_later_rounds_see_the_values_and_are_not_kept():
    def planner(request):
        if len(request.messages) == 2:
            return {"steps": PLAN["steps"], "more": True}
        return {"steps": [], "answer": "saw 4444" if "4444" in request.messages[1]["content"] else "other"}

    model = ScriptedModel(planner=planner)
    assert [job(model, n).answer for n in (4444, 6, 4444)] == ["saw 4444", "other", "saw 4444"]
    assert len(model.requests) == 4


def test_an_answer_without_steps_is_never_kept():
    assert job(ScriptedModel(planner={"steps": [], "answer": "2"})).ok
    assert kept() == []


def test_no_repair_quotes_a_value():
    wrong = {"steps": [{**PLAN["steps"][0], "args": {"number": "{{context.numbr}}"}}]}
    model = ScriptedModel(planner=[wrong, PLAN])
    assert job(model, 4712).answer == 2356
    shown = json.dumps(model.requests[1].messages)
    assert "did you mean 'number'" in shown and "4712" not in shown


def test_memory_surveyed_values_and_an_earlier_run_stay_out(tmp_path):
    (tmp_path / "people.csv").write_text("name,age\nZebedee,40\n")
    model = ScriptedModel("{}", planner=PLAN)
    options = {"tools": [half, "query_table"], "survey": "values", "workspace": tmp_path}
    options |= {"memory": "notes", "embeddings": "none"}
    first = run("Halve it", model=model, context={"number": 9130}, **options)
    assert "Zebedee" in json.dumps(model.asked("planner")[0].messages)
    job(model, **options)
    shown = json.dumps(model.asked("planner")[1].messages)
    assert "people.csv" in shown and "Zebedee" not in shown and "4565" not in shown
    follow_up = job(model, after=first.run_id, **options)
    assert follow_up.reused_plan is None and "4565" in json.dumps(model.asked("planner")[2].messages)


def test_a_type_that_the_planner_did_not_see_is_a_warning():
    model = ScriptedModel(planner=PLAN)
    job(model)
    assert job(model, 4.0).warnings == []
    assert "is of the type string, and the plan was written for integer" in job(model, "4").warnings[0]


def test_a_recording_holds_the_kept_plan_that_it_used(tmp_path):
    job(ScriptedModel(planner=PLAN))
    job(ScriptedModel(), 6, record=tmp_path / "run.jsonl")
    assert job(None, 6, replay=tmp_path / "run.jsonl", store=None).answer == 3


@pytest.mark.anyio
async def test_runs_that_wait_share_a_plan_which_is_kept_once_one_succeeds():
    model = ScriptedModel(planner=PLAN)
    async with Engine(model=model, tools=[tool(half, permission="dangerous")]) as engine:
        for number in (2, 4):
            handle = await engine.start("Halve it", context={"number": number}, reuse_plan=True)
            assert (await handle.result()).status == "waiting"
        assert len(model.requests) == 1 and kept() == []
        assert (await (await engine.approve("last")).result()).answer == 2
    assert len(kept()) == 1


@pytest.mark.anyio
async def test_a_reviewers_changes_are_not_kept():
    model = ScriptedModel(planner=[PLAN, {"steps": [{"id": "n", "code": "99"}], "answer": "{{n}}"}])
    async with Engine(model=model, tools=[half]) as engine:
        await (await engine.start("Halve it", context={"number": 2}, reuse_plan=True, review=True)).result()
        await (await engine.answer("last", "Just say 99")).result()
        assert (await (await engine.approve("last")).result()).answer == 99
    assert kept() == []


def test_the_server_reuses_a_plan_only_for_the_same_tools(tmp_path):
    model = ScriptedModel(planner=PLAN)
    with served(tmp_path, tools=[half, "calculator"], model=model, reuse_plan=True) as client:
        first, second = (client.start(wait=True, context={"number": n}).json() for n in (4, 6))
        narrowed = client.start(wait=True, context={"number": 6}, tools=["half"]).json()
    assert [(result["answer"], bool(result["reused_plan"])) for result in (first, second, narrowed)] == [
        (2, False),
        (3, True),
        (3, False),
    ]
