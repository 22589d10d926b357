"""What only a real process shows: its streams, its signals and its exit."""

import json
import os
import signal
import sys
import time

import psutil
import pytest

from tests.support.cli import finish, goalgraph, goalgraph_process, spawn, write_goal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tests send POSIX signals")

TOOLS = """
import asyncio, multiprocessing, os, re, sqlite3, subprocess, sys, threading, time
from goalgraph import tool

print("at import")
ENDLESS = "with recursive c(x) as (select 1 union all select x + 1 from c) select count(*) from c"
SLEEPER = "sleep 200 & echo $! > pid.tmp; mv pid.tmp started; wait"

def begin():
    open("started", "w").close()

@tool
def noisy():
    print("from print \\x1b[2J")
    os.write(1, b"from the descriptor\\n")
    subprocess.run(["echo", "from a child"])
    threading.Thread(target=time.sleep, args=[200], daemon=False).start()
    return "caf\\u00e9 \\u2713"

@tool(idempotent=True)
def child():
    if not os.path.exists("started"):
        subprocess.run(SLEEPER, shell=True)
    return "again"

@tool(idempotent=True)
async def blocked_by_child():
    if not os.path.exists("started"):
        subprocess.run(SLEEPER, shell=True)
    return "again"

@tool
def spins():
    while True:
        pass

@tool(idempotent=True)  # so that it begins before the run's first commit
async def blocks():
    time.sleep(200)

@tool
async def blocks_in_c():
    begin()
    sqlite3.connect(":memory:").execute(ENDLESS).fetchall()

@tool
async def leaves_a_thread():
    await asyncio.to_thread(time.sleep, 200)

@tool
def keeps_the_interpreter():
    re.match("(a+)+$", "a" * 99 + "b")

@tool
def forks():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, [-1])
"""
SUM = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 2"}}


def goal_with(folder, tool, **keys):
    return write_goal(folder, SUM, {"id": "tool", "tool": tool, "depends_on": ["sum"]}, source=TOOLS, **keys)


def started(process, folder):
    while not (folder / "started").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    return process


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_nothing_that_a_tool_prints_reaches_stdout_and_no_thread_holds_the_exit(tmp_path):
    ran = goalgraph_process("run", goal_with(tmp_path, "noisy"), "--json", env={"PYTHONIOENCODING": "ascii"})
    assert (ran.code, ran.json["answer"]) == (0, "café ✓")
    for noise in ("at import", "from print", "from the descriptor", "from a child"):
        assert noise in ran.stderr
    assert "+ tool done" in ran.stderr and "caf\\xe9" in ran.stderr


def test_with_json_logs_every_line_of_stderr_is_json(tmp_path):
    ran = goalgraph_process("run", goal_with(tmp_path, "forks"), "--log-format", "json", "-vv")
    lines = [json.loads(line) for line in ran.stderr.splitlines()]
    assert (ran.code, json.loads(ran.stdout)) == (0, [1])
    assert "at import" in [line["text"] for line in lines if line["event"] == "printed"]
    assert [(line["step"], line["output"]) for line in lines if line["event"] == "step_done"] == [
        ("sum", 3),
        ("tool", [1]),
    ]


def test_readers_that_have_gone_stop_nothing(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    process = spawn("run", write_goal(tmp_path, SUM), stdout=writing, stderr=writing)
    os.close(writing)
    assert finish(process).code == 0
    assert goalgraph("show", "last", "--json").json["answer"] == 3


@pytest.mark.parametrize(("tool", "number"), [("child", signal.SIGINT), ("blocked_by_child", signal.SIGTERM)])
def test_a_signal_ends_the_run_and_its_children_and_leaves_it_resumable(tmp_path, tool, number):
    process = started(spawn("run", goal_with(tmp_path, tool), "--json"), tmp_path)
    process.send_signal(number)
    ran = finish(process)
    assert (ran.code, ran.json["status"]) == (130, "interrupted")
    assert [step["status"] for step in ran.json["steps"]] == ["done", "cancelled"]
    assert not is_alive(int((tmp_path / "started").read_text()))
    assert goalgraph("resume", "last").stdout == "again\n"


@pytest.mark.slow
def test_sigint_is_heard_by_a_run_that_a_script_put_in_the_background(tmp_path):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a shell leaves it for `command &`
    try:
        process = spawn("run", goal_with(tmp_path, "child"), "--json")
    finally:
        signal.signal(signal.SIGINT, before)
    started(process, tmp_path).send_signal(signal.SIGINT)
    assert finish(process).code == 130


@pytest.mark.slow
def test_a_signal_is_heard_while_the_loop_is_in_c_code(tmp_path):
    process = started(spawn("run", goal_with(tmp_path, "blocks_in_c"), "--json"), tmp_path)
    process.terminate()
    ran = finish(process)
    assert ran.code == 130
    assert goalgraph("show", "last", "--json").json["stop_reason"] == "interrupted by SIGTERM"


def test_a_signal_ends_a_tools_file_that_hangs_at_import(tmp_path):
    path = write_goal(tmp_path, SUM, source="import time\nopen('started', 'w').close()\ntime.sleep(200)")
    process = started(spawn("run", path, "--json"), tmp_path)
    process.send_signal(signal.SIGINT)
    ran = finish(process)
    assert (ran.code, ran.json["error"]) == (130, "interrupted")


@pytest.mark.slow
def test_the_total_timeout_holds_whatever_a_tool_does(tmp_path):
    processes = []
    for tool in ("spins", "blocks", "blocks_in_c", "leaves_a_thread"):
        (tmp_path / tool).mkdir()
        processes.append(spawn("run", goal_with(tmp_path / tool, tool), "--total-timeout", 2, "--json"))
    for ran in list(map(finish, processes)):
        assert (ran.code, ran.json["status"], ran.steps["sum"]["output"]) == (1, "timed_out", 3)
        stored = goalgraph("show", ran.json["run_id"], "--json")
        assert (stored.json["status"], stored.steps["tool"]["status"]) == ("timed_out", "cancelled")


@pytest.mark.slow
def test_a_tool_that_keeps_the_interpreter_ends_the_process_and_is_named(tmp_path):
    ran = goalgraph_process("run", goal_with(tmp_path, "keeps_the_interpreter"), "--total-timeout", 1)
    assert ran.code == 1 and "keeps_the_interpreter" in ran.stderr


def test_cancel_reaches_a_run_in_another_process(tmp_path):
    process = started(spawn("run", goal_with(tmp_path, "child"), "--json"), tmp_path)
    assert goalgraph("delete", "last").code == goalgraph("resume", "last").code == 2
    assert goalgraph("cancel", "last").code == 0
    ran = finish(process)
    assert (ran.code, ran.json["status"]) == (1, "cancelled")
    assert not is_alive(int((tmp_path / "started").read_text()))
