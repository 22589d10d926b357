import pytest

from goalgraph.testing import ScriptedModel
from tests.support.runs import statuses
from tests.support.stage import step

pytestmark = pytest.mark.anyio


def each(step_id, items, value="{{item}}", *, args=(), **fields):
    fan_out = step(step_id, value, for_each=items, **fields)
    fan_out["args"] |= {"name": f"{step_id} {{{{index}}}}", **dict(args)}
    return fan_out


async def test_for_each_gives_the_results_in_order_whatever_their_pace(drive):
    cues = ["p 1 ended", "p 2 ended", None]
    steps = [step("list", cues), each("p", "{{list}}", "{{index}}", args={"after": "{{item}}"})]
    result = await drive(steps)
    assert result.answer == [0, 1, 2]
    assert [step.id for step in result.steps] == ["list", "p", "p[0]", "p[1]", "p[2]"]


async def test_an_empty_or_skipped_list_gives_an_empty_list(drive):
    steps = [
        step("none", []),
        step("off", when=False),
        each("p", "{{none}}"),
        each("q", "{{off}}", depends_on=["none"]),
    ]
    assert (await drive(steps)).answer == {"p": [], "q": []}


async def test_for_each_names_what_it_got_in_place_of_a_list(drive):
    result = await drive([step("a", {"rows": [1]}), each("p", "{{a}}")])
    assert "needs a list" in result.steps["p"].error
    assert "with the fields rows" in result.steps["p"].error


async def test_a_fan_out_has_its_own_concurrency_and_holds_no_slot(drive, stage):
    assert (await drive([each("p", list(range(6)), max_parallel=2, after="2 running")])).ok
    assert stage.most_running == 2
    assert (await drive([each("q", [1, 2])], limits={"max_parallel": 1})).answer == [1, 2]


async def test_an_item_may_have_several_steps_and_see_outer_ones(drive):
    inner = [step("get", "{{item}}{{suffix}}"), step("use", "{{get}} #{{index}}")]
    steps = [step("suffix", "!"), step("get", "outer"), {"id": "p", "for_each": ["a", "b"], "steps": inner}]
    assert (await drive(steps)).steps["p"].output == ["a! #0", "b! #1"]


async def test_fan_outs_nest(drive):
    steps = [{"id": "rows", "for_each": [[1, 2], [3]], "steps": [each("cells", "{{item}}", "<{{item}}>")]}]
    assert (await drive(steps)).answer == [["<1>", "<2>"], ["<3>"]]


@pytest.mark.parametrize(("max_failures", "status"), [(0, "partial"), (1, "succeeded")])
async def test_up_to_max_failures_items_leave_null(drive, max_failures, status):
    fan_out = each(
        "p", [False, True, False], "{{index}}", args={"fail": "{{item}}"}, max_failures=max_failures
    )
    result = await drive([fan_out])
    assert result.status == status
    if max_failures:
        assert result.answer == [0, None, 2]
    else:
        assert result.steps["p"].error.startswith("1 of 3 items failed: p[1]: ValueError: p 1 broke")


@pytest.mark.parametrize(
    "repair", [step("p[1]", "mended {{index}}"), each("p", [False, True], "mended {{index}}")]
)
async def test_a_patch_mends_one_item_and_the_others_are_not_redone(drive, stage, repair):
    fan_out = each("p", [False, True], "first {{index}}", args={"fail": "{{item}}"})
    result = await drive([fan_out], model=ScriptedModel(replanner=[{"steps": [repair]}]), answer="{{p}}")
    assert (result.status, result.answer, stage.calls["p 0"]) == ("succeeded", ["first 0", "mended 1"], 1)


async def test_when_rules_out_a_branch_and_a_join_sees_null(drive):
    steps = [
        step("kind", {"is": "cat"}),
        step("cat", when={"ref": "{{kind.is}}", "equals": "cat"}),
        step("dog", when={"ref": "{{kind.is}}", "not_equals": "cat"}),
        step("walk", "{{dog}}"),
        step("both", ["{{cat}}", "{{dog.name}}"]),
    ]
    result = await drive(steps)
    assert (result.status, result.steps["both"].output) == ("succeeded", ["cat", None])
    assert (result.steps["dog"].status, result.steps["walk"].status) == ("skipped", "skipped")


async def test_when_on_the_item_filters_a_fan_out(drive):
    assert (await drive([each("p", [1, 0, 2], when="{{item}}")])).answer == [1, None, 2]


async def test_an_optional_failure_is_null_and_is_not_replanned(drive):
    steps = [step("extra", fail=True, optional=True), step("use", ["{{extra.field}}"])]
    result = await drive(steps, model=ScriptedModel(), answer="{{use}}")
    assert (result.status, result.answer) == ("succeeded", [None])


async def test_a_race_cancels_the_loser_and_what_fed_it(drive, stage):
    steps = [
        step("feeder", after="never"),
        step("slow", "{{feeder}}"),
        step("broken", fail=True),
        step("fast", after="feeder began", depends_on=[]),
        step("first", ["{{slow}}", "{{broken}}", "{{fast}}"], join="any"),
    ]
    result = await drive(steps, model=ScriptedModel(), answer="{{first}}")
    assert (result.status, result.answer) == ("succeeded", [None, None, "fast"])
    assert (result.steps["feeder"].status, result.steps["slow"].status) == ("cancelled", "cancelled")


async def test_a_loser_with_a_side_effect_is_let_finish(drive):
    steps = [
        step("slow", tool="effect", after="first ended"),
        step("fast", after="slow began"),
        step("first", ["{{slow}}", "{{fast}}"], join="any"),
    ]
    result = await drive(steps)
    assert (result.answer, result.steps["slow"].status) == ([None, "fast"], "done")
    assert not result.record.unsettled


async def test_a_race_fails_only_when_none_can_be_done(drive):
    result = await drive(
        [step("a", fail=True), step("b", fail=True), step("first", depends_on=["a", "b"], join="any")]
    )
    assert (result.status, statuses(result)["first"]) == ("failed", "skipped")


@pytest.mark.parametrize(("slots", "cue"), [(1, None), (2, "2 running")])
async def test_a_resource_has_so_many_slots(drive, stage, slots, cue):
    assert (await drive([each("p", list(range(5)), locks=["db"], after=cue)], resources={"db": slots})).ok
    assert stage.most_running == slots


async def test_locks_in_any_order_and_at_any_depth_do_not_deadlock(drive):
    steps = [
        {"id": "g", "locks": ["x"], "steps": [step("same", locks=["x"]), step("other", locks=["y"])]},
        {"id": "h", "locks": ["y"], "steps": [step("other", locks=["x"])]},
        step("xy", locks=["x", "y"]),
        step("yx", locks=["y", "x"]),
    ]
    assert (await drive(steps)).ok


async def test_a_groups_own_timeout_covers_its_children(drive):
    result = await drive([{"id": "g", "timeout": 0.3, "steps": [step("hangs", after="never")]}])
    assert statuses(result) == {"g": "failed", "g/hangs": "cancelled"}


async def test_a_subgoal_is_planned_as_a_graph_within_the_parents_slots(drive, stage):
    model = ScriptedModel(planner={"steps": [step("x", "{{topic}}"), step("y")], "answer": "{{x}}+{{y}}"})
    steps = [step("topic", "owls"), {"id": "sub", "subgoal": "Study {{topic}}"}]
    result = await drive(steps, model=model, answer="{{sub}}", limits={"max_parallel": 1})
    assert (result.answer, result.steps["sub/x"].parent, stage.most_running) == ("owls+y", "sub", 1)
    assert 'Study <data source="topic">owls</data>' in model.asked("planner")[0].text


async def test_subgoals_stop_at_three_deep(drive):
    model = ScriptedModel(planner={"steps": [{"id": "s", "subgoal": "deeper"}]})
    result = await drive([{"id": "s", "subgoal": "start"}], model=model, replan="never")
    assert (result.status, len(model.asked("planner"))) == ("failed", 3)
    assert "limit of 3 deep" in result.steps["s"].error


async def test_groups_that_build_on_each_other_keep_to_the_limits_of_an_output(drive):
    def wrapped(name):
        template = f"{{{{{name}}}}}"
        for _ in range(60):
            template = [template]
        return template

    steps = [
        step("a"),
        {"id": "b", "steps": [step("x")], "answer": wrapped("a")},
        {"id": "c", "steps": [step("y")], "answer": wrapped("b")},
    ]
    result = await drive(steps)
    assert result.steps["b"].status == "done"
    assert "limit of 100 deep" in result.steps["c"].error
