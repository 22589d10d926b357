"""Which of a takeover's calls is the step's output."""

import pytest

from goalgraph.testing import ScriptedModel, call, reply
from tests.support.agents import Tools, direct, engine_for, last_text, offered, run_goal
from tests.support.runs import ended

pytestmark = pytest.mark.anyio

RETURN, LOOK = call("return_result"), call("only_looking")
LS = call("shell", command="ls")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").write_text("amount\n1\n2\n")


def release_after(tool, args):
    steps = [{"id": "verify", "tool": tool, "args": args}, direct("release", "write", {"text": "go"})]
    steps[1]["depends_on"] = ["verify"]
    plan = {"steps": steps, "answer": "{{verify}}"}
    return {"goal": "Release", "plan": plan, "replan": "never", "allow": ["shell"]}


async def taken_over(script, tool, **args):
    tools, model = Tools(), ScriptedModel(executor=script, synthesizer="It failed.")
    result = await run_goal(model, tools, "shell", "query_table", **release_after(tool, args))
    return result, ("write", "go") in tools.calls, model.asked("executor")


@pytest.mark.parametrize(
    "script",
    [[LS, call("give_up", reason="it fails")], [LS, "The check fails.", "It really fails."]],
)
async def test_a_look_in_the_shell_does_not_pass_for_the_command(script):
    result, released, requests = await taken_over(script, "shell", command="exit 1")
    assert not released and not result.ok and "none becomes the output by itself" in requests[0].text


@pytest.mark.parametrize(
    "ending",
    [
        [reply(call("shell", command="echo fine"), RETURN)],
        [call("shell", command="echo fine"), RETURN],
        [call("shell", command="echo fine"), "fine"],
    ],
)
async def test_a_command_is_the_result_when_the_model_says_so(ending):
    result, released, _ = await taken_over([LS, *ending], "shell", command="ecko fine")
    assert released and result.answer == "fine"


async def test_the_failed_command_itself_is_the_result_once_it_succeeds():
    script = [call("shell", command="echo 1 > made"), call("shell", command="cat made")]
    result, _, _ = await taken_over(script, "shell", command="cat made")
    assert result.answer == "1"


async def test_a_description_of_the_table_is_not_the_answer():
    total = call("query_table", sql="SELECT sum(amount) AS total FROM 'sales.csv'")
    script = [call("query_table", sql="DESCRIBE 'sales.csv'"), reply(total, RETURN)]
    result, _, _ = await taken_over(script, "query_table", sql="SELECT sum(price) FROM 'sales.csv'")
    assert result.answer == (await taken_over([], "query_table", **total.args))[0].answer


async def test_any_call_can_be_marked_as_a_look():
    script = [reply(call("population", city="Paris"), LOOK), call("population", city="Tokyo")]
    result, _, requests = await taken_over(script, "population", city="Tokio")
    assert result.answer == 37 and "only_looking" in offered(requests[0])


async def test_words_after_nothing_but_looks_are_no_output():
    script = [reply(call("population", city="Paris"), LOOK), "Only Paris is known."]
    _, released, _ = await taken_over(script, "population", city="Tokio")
    assert not released


async def test_of_two_successful_calls_neither_is_taken_on_a_guess():
    both = reply(call("population", city="Paris"), call("population", city="Tokyo"))
    result, _, _ = await taken_over([both, "37"], "population", city="Tokio")
    assert result.answer == 37


SLOW_ONCE = "if [ -e began ]; then echo passed; else touch began; sleep 30; fi"


async def test_a_command_that_timed_out_can_be_changed_or_with_approval_repeated():
    model = ScriptedModel(executor=[call("shell", command=SLOW_ONCE)])
    goal = {**release_after("shell", {"command": SLOW_ONCE}), "limits": {"tool_timeout": 3}}
    async with engine_for(model, Tools(), "shell") as engine:
        waiting = await ended(engine.start(goal))
        assert waiting.status == "waiting" and "timed out" in waiting.record.open_questions()[0].text
        result = await ended(engine.approve(waiting.run_id))
    told = last_text(model.requests[0])
    assert "such as a test run" in told and "won't be made again" not in told and "Don't do it" not in told
    assert result.answer == "passed"


async def doubled_after(script, failing, *tools):
    plan = {"steps": [{"id": "a", "tool": failing}, {"id": "b", "code": "2 * a"}], "answer": "{{b}}"}
    model = ScriptedModel(executor=script)
    return await run_goal(model, Tools(), *tools, plan=plan, replan="never"), model.asked("executor")


@pytest.mark.parametrize("words", [["10"], ["11"], ["About 10 million.", "10"]])
async def test_words_in_place_of_a_number_are_a_number(words):
    result, requests = await doubled_after([call("population", city="Lima"), *words], "broken")
    assert (result.status, result.answer) == ("succeeded", 2 * int(words[-1]))
    assert ("later steps need a JSON integer" in last_text(requests[-1])) == (len(words) > 1)


async def test_words_that_repeat_a_value_keep_its_type_when_the_tool_declares_none():
    def untyped():
        raise RuntimeError("down")

    result, _ = await doubled_after([call("population", city="Lima"), "10"], "untyped", untyped)
    assert result.answer == 20
