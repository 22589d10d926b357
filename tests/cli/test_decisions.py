import json

import pytest

from goalgraph.testing import call
from tests.support.cli import goalgraph, write_goal
from tests.support.model_server import ModelServer

TOOLS = '''
import asyncio, os
from goalgraph import tool

@tool(permission="dangerous")
def send(to: str) -> str:
    """Send a message."""
    with open("sent.txt", "a") as file:
        file.write(to + "\\n")
    return f"sent to {to}"

@tool
async def stall() -> str:
    """Hangs until there is a file named go."""
    if not os.path.exists("go"):
        await asyncio.Event().wait()
    return "went"
'''
SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 2"}}


def send(step):
    return {"id": step, "tool": "send", "args": {"to": step}}


@pytest.fixture
def start(tmp_path):
    return lambda *steps, **keys: goalgraph(
        "run", write_goal(tmp_path, *steps, source=TOOLS, **keys), "--json"
    )


@pytest.fixture
def sent(tmp_path):
    (tmp_path / "sent.txt").touch()
    return lambda: sorted((tmp_path / "sent.txt").read_text().split())


def test_a_dangerous_call_waits_while_the_other_branches_finish(start, sent):
    ran = start(send("ann"), SUM)
    assert (ran.code, ran.steps["sum"]["status"], sent()) == (3, "done", [])
    assert [(q["step"], q["tool"], q["args"]) for q in ran.json["waiting"]] == [
        ("ann", "send", {"to": "ann"})
    ]
    assert f"goalgraph approve {ran.json['run_id']}" in ran.stderr
    assert (goalgraph("approve", ran.json["run_id"][:6]).code, sent()) == (0, ["ann"])
    assert (goalgraph("approve", "last").code, sent()) == (2, ["ann"])


def test_allow_needs_no_approval(tmp_path, sent):
    assert goalgraph("run", write_goal(tmp_path, send("ann"), source=TOOLS), "--allow", "send").code == 0
    assert sent() == ["ann"]


def test_several_waiting_calls_need_a_step_or_all(start, sent):
    start(send("ann"), send("bob"), send("cy"))
    assert (goalgraph("approve", "last").code, sent()) == (2, [])
    assert (goalgraph("approve", "last", "bob", "--edit", '{"to": "bea"}').code, sent()) == (3, ["bea"])
    assert (goalgraph("approve", "last", "--all").code, sent()) == (0, ["ann", "bea", "cy"])


@pytest.mark.parametrize("edit", ["{oops", "missing.json", "[1]", "-"])
def test_a_faulty_edit_approves_nothing(start, sent, edit):
    start(send("ann"))
    assert (goalgraph("approve", "last", "--edit", edit, stdin="null").code, sent()) == (2, [])
    assert goalgraph("show", "last", "--json").json["status"] == "waiting"


def test_a_rejection_reaches_the_sub_agent_with_its_reason(tmp_path, sent):
    plan = {"steps": [{"id": "a", "description": "Tell Ann"}]}
    with ModelServer(steps={"a": [call("send", to="ann"), call("give_up", reason="not allowed")]}) as server:
        assert goalgraph("run", write_goal(tmp_path, source=TOOLS, plan=plan), env=server.env).code == 3
        assert goalgraph("reject", "last", "--reason", "she is away", env=server.env).code == 1
    assert "she is away" in server.asked("executor")[1].text and sent() == []


def test_a_question_is_answered_later(start):
    double = {"id": "double", "tool": "calculator", "args": {"expression": "{{number}} * 2"}}
    assert "goalgraph answer" in start({"id": "number", "ask": "Which number?"}, double).stderr
    assert goalgraph("answer", "last", "--", "-21").stdout == "-42\n"


def test_a_plan_under_review_runs_as_it_was_edited(tmp_path):
    assert goalgraph("run", write_goal(tmp_path, SUM), "--review").code == 3
    edited = write_goal(tmp_path, {**SUM, "args": {"expression": "5 * 5"}}, name="edited.json")
    assert goalgraph("approve", "last", "--edit", edited).stdout == "25\n"


def test_information_goes_to_the_replanner(tmp_path):
    patch = {"reason": "not needed", "steps": [SUM], "drop": ["ask"], "answer": "{{sum}}"}
    with ModelServer(replanner=patch) as server:
        path = write_goal(tmp_path, plan=[{"id": "ask", "ask": "Which numbers?"}])
        assert goalgraph("run", path, env=server.env).code == 3
        assert goalgraph("inform", "last", "They are one and two", env=server.env).stdout == "3\n"
    assert "They are one and two" in server.asked("replanner")[0].text


@pytest.mark.parametrize(("flag", "output"), [("--retry", "went"), ("--skip", None)])
def test_after_a_timeout_a_call_of_unknown_outcome_needs_a_decision(start, tmp_path, flag, output):
    ran = start({"id": "a", "tool": "stall"}, limits={"total_timeout": 1})
    assert (ran.code, ran.json["status"]) == (1, "timed_out") and "goalgraph resume" in ran.stderr
    (tmp_path / "go").touch()
    waiting = goalgraph("resume", "last", "--total-timeout", "1m")
    assert waiting.code == 3 and "--retry a" in waiting.stderr
    resumed = goalgraph("resume", "last", flag, "a", "--json")
    assert (resumed.code, resumed.steps["a"]["output"]) == (0, output)


def test_a_cancelled_run_is_over(start, sent):
    start(send("ann"))
    cancelled = goalgraph("cancel", "last", "--json")
    assert (cancelled.code, cancelled.json["status"]) == (0, "cancelled")
    assert (goalgraph("approve", "last").code, sent()) == (2, [])


def test_a_rerun_repeats_a_side_effect_only_with_consent(start, sent):
    first = start(SUM, send("ann"), allow=["send"]).json["run_id"]
    preview = goalgraph("rerun", first, "--from", "ann", "--dry-run")
    assert "Would reuse 1 step\n  sum" in preview.stdout and 'send(to="ann")' in preview.stdout
    assert len(goalgraph("runs", "--json").json) == 1
    assert (goalgraph("rerun", first, "--from", "ann").code, sent()) == (3, ["ann"])
    assert (goalgraph("rerun", first, "--from", "ann", "--repeat").code, sent()) == (0, ["ann", "ann"])


@pytest.mark.parametrize("bare", [False, True])
def test_a_rerun_with_an_edit_reuses_what_is_unchanged(start, sent, tmp_path, bare):
    start(SUM, send("ann"), allow=["send"])
    steps = [{**SUM, "args": {"expression": "2 + 2"}}, send("ann")]
    edited = write_goal(tmp_path, *steps, source=TOOLS, allow=["send"], name="edited.json")
    if bare:
        edited.write_text(json.dumps({"steps": steps}))
    rerun = goalgraph("rerun", "last", "--goal", edited, "--json")
    assert (rerun.steps["sum"]["output"], rerun.steps["ann"]["reused"], sent()) == (4, True, ["ann"])
