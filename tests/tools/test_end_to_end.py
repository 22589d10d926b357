"""The call path under the real engine and command line."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from goalgraph import Context, Engine, Tool, arun, tool
from goalgraph.testing import ScriptedModel, call
from goalgraph.tools.execute.context import in_run
from tests.support.cli import finish, goalgraph, goalgraph_process, spawn, write_goal
from tests.support.needs import need
from tests.support.tool_run import has_ended

EXAMPLE = Path(__file__).parents[2] / "examples" / "tools" / "goal.json"
UNRULY = """
import asyncio, datetime, os, sys, time
from goalgraph import tool

print("noise on import")

@tool(timeout=0.2)
def hang():
    time.sleep(1000)

@tool(timeout=0.2)
def spin():
    while True:
        pass

@tool
def leave():
    sys.exit(3)

@tool
async def cancel():
    raise asyncio.CancelledError

@tool
async def block():
    time.sleep(0.3)

@tool
def noisy():
    print("noise")
    os.write(1, b"noise")
    return [datetime.date(2026, 1, 1), float("nan"), "\\ud800", os.environ["SHOP_TOKEN"]]
"""
SLEEPER = """
import subprocess
from goalgraph import Context

def send(context: Context):
    subprocess.run("echo $$ >> pids; exec sleep 1000", shell=True, cwd=context.workspace)
"""


@pytest.mark.slow
def test_unruly_tools_harm_neither_siblings_nor_json_nor_the_exit(tmp_path):
    names = ["hang", "spin", "leave", "cancel", "block", "noisy"]
    goal = write_goal(tmp_path, *({"id": name, "tool": name} for name in names), source=UNRULY)
    outcome = goalgraph_process("run", goal, "--json", env={"SHOP_TOKEN": "made-up-token-4711"})
    assert outcome.code == 1
    assert [outcome.steps[name]["status"] for name in names] == ["failed"] * 4 + ["done"] * 2
    assert outcome.steps["noisy"]["output"] == ["2026-01-01", "NaN", "\ufffd", "[redacted]"]
    assert any("block blocked the event loop" in warning for warning in outcome.json["warnings"])
    stored = b"".join(f.read_bytes() for f in Path(os.environ["GOALGRAPH_HOME"]).rglob("*") if f.is_file())
    assert b"[redacted]" in stored
    assert b"made-up-token" not in stored + outcome.stderr.encode()


@pytest.mark.slow
def test_ctrl_c_ends_a_tools_child_and_the_call_is_not_repeated_silently(tmp_path):
    need(sys.platform != "win32", "uses sh and signals")
    pids = tmp_path / "pids"
    process = spawn("run", write_goal(tmp_path, {"id": "a", "tool": "send"}, source=SLEEPER), "--json")
    while process.poll() is None and not (pids.exists() and pids.read_text()):
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    stopped = finish(process)
    assert (stopped.code, stopped.json["status"]) == (130, "interrupted")
    assert has_ended(int(pids.read_text()))
    waiting = goalgraph("resume", "last", "--json")
    assert (waiting.code, waiting.json["waiting"][0]["tool"]) == (3, "send")
    assert goalgraph("resume", "last", "--skip", "a").code == 0
    assert len(pids.read_text().split()) == 1


def test_a_tools_file_that_fails_exits_2_with_its_line(tmp_path):
    outcome = goalgraph("run", write_goal(tmp_path, {"id": "a", "tool": "x"}, source="\n1 / 0"), "--json")
    assert outcome.code == 2
    assert "tools.py, line 2: ZeroDivisionError" in outcome.json["error"]
    assert goalgraph("runs", "--json").json == []


def test_the_example_waits_for_approval_and_uses_its_fallback():
    waiting = goalgraph("run", EXAMPLE, "--json")
    assert (waiting.code, waiting.steps["rate"]["output"]) == (3, 1.25)
    assert goalgraph("approve", "last", "--json").json["answer"] == "refunded 50.00 USD to ada@example.com"


@pytest.mark.anyio
@pytest.mark.parametrize("cut_by", ["tool_timeout", "step_timeout"])
async def test_neither_a_takeover_nor_a_replan_repeats_a_call_in_doubt(cut_by):
    sent = []

    async def send(to: str):
        sent.append(to)
        await asyncio.Event().wait()

    first = {"id": "a", "tool": "send", "args": {"to": "x"}}
    model = ScriptedModel(
        executor=[call("send", to="x"), call("give_up", reason="it was refused")],
        replanner={"reason": "again", "steps": [first]},
        synthesizer="It may have been sent.",
    )
    async with Engine(store=None, tools=[send], model=model) as engine:
        plan = {"steps": [first | ({"timeout": 1} if cut_by == "step_timeout" else {})], "answer": "{{a}}"}
        limits = {"max_replans": 1, "tool_timeout": 0.02 if cut_by == "tool_timeout" else None}
        result = await (await engine.start("Send it.", plan=plan, limits=limits)).result()
    assert sent == ["x"]
    assert (result.status, len(result.history)) == ("failed", 2)
    assert "may have taken effect" in model.asked("replanner")[0].text


@pytest.mark.anyio
async def test_parallel_steps_wait_on_one_question_for_a_sensitive_tool():
    @tool(permission="sensitive")
    def note(n: int):
        return n

    plan = [{"id": "all", "for_each": [1, 2, 3], "tool": "note", "args": {"n": "{{item}}"}}]
    async with Engine(store=None, tools=[note], model="none") as engine:
        waiting = await (await engine.start("Note.", plan=plan)).result()
        assert len(waiting.waiting) == 1
        assert (await (await engine.approve(waiting.run_id)).result()).answer == [1, 2, 3]


@pytest.mark.anyio
async def test_a_sub_agent_finds_a_tool_among_hundreds_and_calls_it():
    async def answer(args, context):
        return 1.25

    tools = [Tool.from_schema(f"page_{n}", "Read a page.", {}, answer) for n in range(300)]
    tools.append(Tool.from_schema("fx", "Convert currencies.", {}, answer))
    found = call("call_tool", name="fx", args={})
    model = ScriptedModel(executor=[call("search_tools", query="currency"), found, "1.25 dollars"])
    plan = {"steps": [{"id": "a", "description": "What is a euro worth?"}], "answer": "{{a}}"}
    result = await arun("Rate.", tools=tools, model=model, plan=plan, store=None)
    first, second, _ = ({tool.name for tool in request.tools} for request in model.asked("executor"))
    assert result.answer == "1.25 dollars"
    assert len(first) < 35
    assert second == first and "fx" not in first and "call_tool" in first


@pytest.mark.anyio
async def test_a_plan_may_name_a_version():
    tools = [tool(name="rate", version=n)(lambda n=n: n) for n in (1, 2)]
    steps = [{"id": "old", "tool": "rate@1"}, {"id": "new", "tool": "rate"}]
    result = await arun("Rate.", tools=tools, model="none", plan=steps, store=None)
    assert result.answer == {"old": 1, "new": 2}


@pytest.mark.anyio
async def test_after_an_interrupt_identical_calls_wait_for_the_decision_and_then_run(tmp_path):
    ticks, begun = [], asyncio.Event()

    async def tick():
        ticks.append(1)
        if not begun.is_set():
            begun.set()
            await asyncio.Event().wait()

    plan = [{"id": name, "tool": "tick"} for name in "abc"]
    options = {"store": tmp_path, "tools": [tick], "model": "none"}
    async with Engine(**options) as engine:
        await engine.start("Tick.", plan=plan, limits={"max_parallel": 1})
        await begun.wait()
    async with Engine(**options) as engine:
        waiting = await (await engine.resume("last")).result()
        assert ([question["step"] for question in waiting.waiting], len(ticks)) == (["a"], 1)
        result = await (await engine.resume("last", retry="a")).result()
    assert (result.status, len(ticks)) == ("succeeded", 4)


@pytest.mark.anyio
async def test_a_shared_question_outlives_the_step_that_asked_it():
    @tool(permission="sensitive")
    async def note(n: int):
        return n

    plan = [
        {"id": "loser", "tool": "note", "args": {"n": 1}, "estimate": 100},
        {"id": "other", "tool": "note", "args": {"n": 2}},
        {"id": "winner", "tool": "calculator", "args": {"expression": "1"}},
        {"id": "race", "tool": "calculator", "args": {"expression": "2"}},
    ]
    plan[3] |= {"depends_on": ["loser", "winner"], "join": "any"}
    async with Engine(store=None, tools=[note, "calculator"], model="none") as engine:
        waiting = await (await engine.start("Race.", plan=plan, limits={"max_parallel": 1})).result()
        assert len(waiting.waiting) == 1
        result = await (await engine.approve(waiting.run_id)).result()
    assert (result.status, result.steps["other"].output) == ("succeeded", 2)


@pytest.mark.anyio
async def test_a_tool_that_waits_for_child_steps_is_called_once():
    @tool(idempotent=True)
    async def double(context: Context):
        return in_run(context).scope.expand(
            "sum", {"steps": [{"id": "x", "tool": "calculator", "args": {"expression": "1+1"}}]}
        )

    async with Engine(store=None, tools=[double, "calculator"], model="none") as engine:
        handle = await engine.start("Double.", plan=[{"id": "a", "tool": "double"}])
        called = [event.tool async for event in handle.events() if event.type == "tool_called"]
        assert ((await handle.result()).answer, called) == (2, ["double", "calculator"])
