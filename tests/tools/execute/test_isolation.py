import asyncio
import os
import subprocess
import sys
import threading

import psutil
import pytest

from goalgraph import events as ev
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import tool
from tests.support.needs import need
from tests.support.runs import until
from tests.support.tool_run import has_ended, tool_run

pytestmark = pytest.mark.anyio

TOOLS = """
import os, threading
from pydantic import BaseModel
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import tool

LOCK = threading.Lock()  # it can't be pickled, so the tool must be found by its file

class Order(BaseModel):
    count: int

@tool(isolate=True)
async def work(order: Order, context: Context):
    with LOCK:
        print("noise")
        os.write(1, b"more noise")
    context.progress("half", 0.5)
    context.state.change("total", lambda total: total + order.count, 0)
    return {"pid": os.getpid(), "deps": context.deps, "step": context.step, "set": {2, 1}}
"""
SPINNER = f"""
import os, subprocess
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import tool

if os.getpid() != {os.getpid()}:  # on import, which the timeout leaves out
    child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    with open(__file__ + ".pids", "w") as file:
        print(os.getpid(), child.pid, file=file)

@tool(isolate=True)
def spin(context: Context):
    context.progress("spinning")
    while True:
        pass
"""


async def test_calls_run_in_processes_with_a_context_and_keep_off_stdout(tmp_path, capfd):
    (tmp_path / "my tools.py").write_text(TOOLS)
    async with tool_run(tools=["./my tools.py"], workspace=tmp_path, deps={"user": "ada"}) as run:
        first, second = await asyncio.gather(*(run.call("work", order={"count": n}) for n in ("2", 3)))
    assert len({os.getpid(), first.value["pid"], second.value["pid"]}) == 3
    assert first.value | {"pid": 0} == {"pid": 0, "deps": {"user": "ada"}, "step": "s", "set": [1, 2]}
    assert run.record.state == {"total": 5}
    assert len(run.events(ev.ToolProgressed)) == 2
    assert not psutil.pid_exists(first.value["pid"])
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "more noise" in printed.err


@pytest.mark.parametrize("outcome", ["timeout", "cancelled"])
async def test_the_process_is_killed_with_its_children(tmp_path, outcome):
    need(sys.platform != "win32", "uses sleep")
    (tmp_path / "spinner.py").write_text(SPINNER)
    limits = {"tool_timeout": 0.05 if outcome == "timeout" else None}
    async with tool_run(tools=["spinner.py"], workspace=tmp_path, limits=limits) as run:
        call = run.start("a", "spin")
        if outcome == "cancelled":
            await until(lambda: run.events(ev.ToolProgressed))
            call.cancel()
        await asyncio.wait([call])
    processes = [int(pid) for pid in (tmp_path / "spinner.py.pids").read_text().split()]
    (returned,) = run.events(ev.ToolReturned)
    assert (returned.outcome, returned.unknown, returned.abandoned) == (outcome, True, False)
    await until(lambda: all(map(has_ended, processes)))


async def test_a_closure_that_crashes_fails_or_lacks_its_deps():
    status = 7

    @tool(isolate=True)
    def misbehave(how: str, context: Context):
        return os._exit(status) if how == "crash" else context.deps

    async with tool_run([misbehave], deps=threading.Lock()) as run:
        crashed, failed = await asyncio.gather(*(run.call("misbehave", how=how) for how in ("crash", "deps")))
    assert (crashed.outcome, crashed.unknown) == ("error", True)
    assert "exited with status 7" in crashed.error
    assert (failed.unknown, failed.error) == (
        False,
        "this run's deps can't be pickled, so an isolated tool can't have them",
    )


async def test_a_script_s_tool_dies_with_a_parent_that_is_killed(tmp_path):
    need(sys.platform != "win32", "uses process groups")
    program = """
import asyncio, os, time
from goalgraph.tools.define.tool import tool
from tests.support.tool_run import tool_run

@tool(isolate=True, timeout=1000)
def wait():
    print(os.getpid(), flush=True)
    time.sleep(1000)

async def main():
    async with tool_run([wait]) as run:
        await run.call("wait")

asyncio.run(main())
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, env=environment) as parent:
        try:
            child = int(parent.stderr.readline())
        finally:
            parent.kill()
    await until(lambda: has_ended(child))
