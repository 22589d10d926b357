import pytest

from goalgraph import InputError
from tests.support.runs import statuses
from tests.support.stage import step

pytestmark = pytest.mark.anyio


async def test_independent_steps_overlap_and_references_keep_their_type(drive):
    steps = [
        step("a", {"rows": [4]}, after="b began"),
        step("b", 9, after="a began"),
        step("c", ["{{a.rows[0]}}", "{{a.rows[0]}} x {{b}}"]),
    ]
    result = await drive(steps)
    assert (result.status, result.answer) == ("succeeded", [4, "4 x 9"])


async def test_inserted_text_is_not_scanned_again(drive):
    steps = [step("1", "costs \\{{2}}"), step("2"), step("10", "blue"), step("11", "{{1}} and {{10}}")]
    assert (await drive(steps)).steps["11"].output == "costs {{2}} and blue"


async def test_a_missing_field_fails_the_step_and_lists_those_that_exist(drive):
    result = await drive([step("a", {"name": 1, "size": 2}), step("b", "{{a.nme}}")])
    assert result.steps["b"].error == "{{a.nme}} does not exist: {{a}} has the fields name, size"


async def test_eager_starts_a_step_while_the_level_before_it_still_runs(drive):
    steps = [step("slow", after="next ended"), step("quick"), step("next", depends_on=["quick"])]
    assert (await drive(steps)).answer == {"slow": "slow", "next": "next"}


async def test_levels_waits_for_the_whole_level(drive, stage):
    steps = [step("slow", after="quick ended"), step("quick"), step("next", depends_on=["quick"])]
    await drive(steps, schedule="levels")
    assert stage.order.index("slow ended") < stage.order.index("next began")


async def test_a_step_that_waits_for_a_person_holds_no_level_back(drive):
    steps = [{"id": "q", "ask": "Which?"}, step("a"), step("b", depends_on=["a"])]
    result = await drive(steps, schedule="levels")
    assert (result.status, statuses(result)) == ("waiting", {"q": "waiting", "a": "done", "b": "done"})


async def test_sequential_runs_one_at_a_time_in_the_written_order(drive, stage):
    await drive([step("a"), step("b", depends_on=["a"]), step("c"), step("d")], schedule="sequential")
    assert (stage.most_running, list(stage.calls)) == (1, ["a", "b", "c", "d"])


async def test_max_parallel_holds_and_is_used(drive, stage):
    steps = [step(f"s{n}", after="3 running") for n in range(9)]
    assert (await drive(steps, limits={"max_parallel": 3})).ok
    assert stage.most_running == 3


async def test_the_longest_remaining_path_starts_first(drive, stage):
    steps = [
        step("short", estimate=2),
        step("head", estimate=1),
        step("tail", estimate=5, depends_on=["head"]),
    ]
    await drive(steps, limits={"max_parallel": 1})
    assert list(stage.calls) == ["head", "tail", "short"]


async def test_a_step_timeout_fails_that_step_alone(drive):
    result = await drive([step("hangs", after="never", timeout=0.2), step("fine")])
    assert statuses(result) == {"hangs": "failed", "fine": "done"}
    assert "step_timeout of 0.2 s" in result.steps["hangs"].error


async def test_the_total_timeout_keeps_what_is_finished(drive, stage):
    steps = [step("a"), step("hangs", after="never", depends_on=["a"]), step("last", depends_on=["hangs"])]
    for seconds in (1, 5, 30):  # a busy machine may not get as far in the first
        result = await drive(steps, limits={"total_timeout": seconds})
        if stage.calls["hangs"]:
            break
    assert result.status == "timed_out"
    assert statuses(result) == {"a": "done", "hangs": "cancelled", "last": "pending"}


async def test_a_cancel_ends_the_running_steps(open_engine, stage):
    async with open_engine() as engine:
        handle = await engine.start({"goal": "x", "plan": [step("hangs", after="never")]})
        await stage.wait("hangs began")
        result = await handle.cancel()
        await stage.wait("hangs ended")
    assert (result.status, statuses(result)) == ("cancelled", {"hangs": "cancelled"})


async def test_a_faulty_plan_is_refused_before_anything_runs(drive, stage):
    with pytest.raises(InputError, match="unknown step 'nowhere'"):
        await drive([step("a"), step("b", depends_on=["nowhere"])])
    assert not stage.calls
