"""Tools that misbehave harm neither their siblings nor the process."""

import asyncio
import contextlib
import contextvars
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from goalgraph import events as ev
from goalgraph.errors import RunStopped, Suspended
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError, tool
from goalgraph.tools.execute.blocking import ToolInterrupted, blocking_tool
from tests.support.needs import need
from tests.support.runs import until
from tests.support.tool_run import has_ended, tool_run

pytestmark = pytest.mark.anyio


async def fine():
    await asyncio.sleep(0)
    return "fine"


async def test_a_sync_tool_that_hangs_is_abandoned():
    release, seen = threading.Event(), []

    @tool(timeout=0.05)
    def hang(context: Context):
        release.wait()
        context.progress("too late")
        try:
            context.state["late"] = 1
        except Exception as error:
            seen.append((context.cancelled, str(error)))

    async with tool_run([hang, fine]) as run:
        hung, sibling = await asyncio.gather(run.call("hang"), run.call("fine"))
        release.set()
        await until(lambda: seen)
    assert (hung.outcome, hung.abandoned, hung.unknown, sibling.value) == ("timeout", True, True, "fine")
    assert hung.error.startswith("timed out after 0.05 s. Its outcome is unknown")
    assert seen == [(True, "this call has ended, so it can no longer write to the run's state")]
    assert run.record.events[-1] is hung or run.record.events[-1] is sibling


async def test_a_sync_tool_that_spins_is_stopped():
    need(hasattr(time, "pthread_getcpuclockid"), "threads have no CPU clock here")
    stopped = threading.Event()

    @tool(timeout=0.05)
    def spin():
        try:
            while True:
                pass
        finally:
            stopped.set()

    async with tool_run([spin]) as run:
        assert (await run.call("spin")).outcome == "timeout"
        await until(stopped.is_set)


async def test_200_sync_tools_run_at_once_and_threads_are_reused():
    barrier = threading.Barrier(200)

    @tool(timeout=100)
    def meet():
        barrier.wait()
        return threading.get_native_id()

    async with tool_run([meet]) as run:
        rounds = [await asyncio.gather(*(run.call("meet") for _ in range(200))) for _ in range(2)]
    first, second = ({returned.value for returned in results} for results in rounds)
    assert len(first) == 200
    assert len(first & second) > 100


@pytest.mark.parametrize("kind", ["sync", "inline", "task"])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (SystemExit(3), "the tool called sys.exit(3)"),
        (asyncio.CancelledError(), "the tool raised CancelledError"),
        (ValueError("no \ud800"), "ValueError: no \ufffd"),
        (ToolError("as it is"), "as it is"),
        (KeyError("x"), "KeyError: 'x' (test_running.py, line"),
        (ExceptionGroup("group", [ValueError("inner")]), "ValueError: inner"),
        (GeneratorExit(), "GeneratorExit"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_whatever_a_tool_raises_is_data(kind, error, message):
    def sync():
        raise error

    async def inline():
        raise error

    async def task():
        await asyncio.sleep(0)
        raise error

    async with tool_run([sync, inline, task, fine]) as run:
        before, failed, after = await asyncio.gather(run.call("fine"), run.call(kind), run.call("fine"))
    assert (before.value, failed.outcome, failed.unknown, after.value) == ("fine", "error", False, "fine")
    assert failed.error.startswith(message)


async def test_an_async_tool_is_cancelled_at_the_goals_timeout():
    cleaned = []

    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(True)

    async with tool_run([slow], limits={"tool_timeout": 0.02}) as run:
        returned = await run.call("slow")
    assert (returned.outcome, returned.abandoned, cleaned) == ("timeout", False, [True])


async def test_a_tools_own_timeout_and_cancellation_stay_its_own():
    async def careful():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        return "went on"

    async def rash():
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    async with tool_run([careful, rash]) as run:
        assert (await run.call("careful")).value == "went on"
        assert (await run.call("rash")).outcome == "error"


async def test_a_value_made_of_a_swallowed_cancellation_is_no_result():
    @tool(timeout=0.02)
    async def partial():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "half"

    async with tool_run([partial]) as run:
        returned = await run.call("partial")
    assert (returned.outcome, returned.value) == ("timeout", None)


def test_the_process_exits_past_tools_that_never_end(tmp_path):
    program = """
import asyncio, time
from tests.support.tool_run import tool_run

def hang():
    time.sleep(1000)

async def stubborn():
    while True:
        try:
            await asyncio.sleep(1000)
        except BaseException:
            pass

async def main():
    async with tool_run([hang, stubborn], limits={"tool_timeout": 0.05}) as run:
        for returned in await asyncio.gather(run.call("hang"), run.call("stubborn")):
            print(returned.outcome, returned.abandoned)

asyncio.run(main())
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=environment, timeout=100
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "timeout True\n" * 2, "")


async def test_a_tool_that_blocks_the_loop_is_named_once_and_times_out_no_sibling():
    blocked = asyncio.Event()

    async def hog():
        time.sleep(0.8)
        blocked.set()

    @tool(timeout=0.4)
    async def patient():
        await blocked.wait()
        for _ in range(5):
            await asyncio.sleep(0)

    async with tool_run([hog, patient]) as run:
        sibling = run.start("a", "patient")
        await asyncio.sleep(0)
        await run.enter("b", "hog")
        assert (await sibling).outcome == "ok"
    (note,) = [note for note in run.record.notes if note.data == "hog"]
    assert note.level == "warning"
    assert "hog blocked the event loop" in note.text


async def test_a_signal_handler_can_break_a_tool_off_the_loop():
    need(hasattr(signal, "SIGUSR1"), "no POSIX signals")
    names = []

    def on_signal(_number, frame):
        names.append(blocking_tool(frame))
        asyncio.get_running_loop().call_soon(call.cancel)
        raise ToolInterrupted

    async def hog():
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(1000)

    before = signal.signal(signal.SIGUSR1, on_signal)
    try:
        async with tool_run([hog]) as run:
            call = run.start("a", "hog")
            with pytest.raises(asyncio.CancelledError):
                await call
    finally:
        signal.signal(signal.SIGUSR1, before)
    (returned,) = run.events(ev.ToolReturned)
    assert (names, returned.outcome, returned.unknown) == (["hog"], "cancelled", True)
    assert blocking_tool(sys._getframe()) is None


@pytest.mark.parametrize("kind", ["by_subprocess", "by_slow_start", "by_polling", "by_system", "by_asyncio"])
async def test_cancelling_a_call_ends_its_processes_and_no_others(kind, tmp_path, monkeypatch):
    need(sys.platform == "linux", "uses sh, and /proc for os.system")
    pid_file = tmp_path / "pid"
    script = f"trap '' TERM; sleep 1000 & echo $! > '{pid_file}'; wait"

    def by_subprocess():
        subprocess.run(script, shell=True)

    def by_slow_start():
        fork_exec = subprocess._fork_exec
        monkeypatch.setattr(subprocess, "_fork_exec", lambda *args: (fork_exec(*args), time.sleep(2))[0])
        by_subprocess()

    def by_polling():
        with subprocess.Popen(script, shell=True) as process:
            try:
                while True:
                    process.poll()
            finally:
                process.kill()  # as `subprocess.run` does when it is interrupted

    def by_system():
        os.system(script)

    async def by_asyncio():
        process = await asyncio.create_subprocess_shell(script)
        await process.wait()

    kept = []

    def start_server():
        kept.append(subprocess.Popen(["sleep", "1000"]))

    async with tool_run(
        [by_subprocess, by_slow_start, by_polling, by_system, by_asyncio, start_server]
    ) as run:
        await run.call("start_server")
        try:
            call = run.start("a", kind)
            await until(lambda: pid_file.exists() and pid_file.read_text().strip())
            grandchild = int(pid_file.read_text())
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            await until(lambda: has_ended(grandchild))
            assert kept[0].poll() is None
        finally:
            kept[0].kill()
            kept[0].wait()


async def test_a_result_that_was_ready_when_the_cancel_came_is_kept():
    async def send():
        await asyncio.sleep(0)
        call.cancel()
        return "sent"

    async with tool_run([send]) as run:
        call = run.start("a", "send")
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not run.record.unsettled
        assert (await run.enter("a", "send")).value == "sent"


async def test_what_is_meant_for_the_run_passes_through():
    entries = []

    @tool(idempotent=True)
    async def pattern():
        entries.append(1)
        await asyncio.sleep(0)
        if len(entries) == 1:
            raise Suspended
        return "done"

    async def broke():
        raise RunStopped("no budget")

    async with tool_run([pattern, broke]) as run:
        with pytest.raises(Suspended):
            await run.enter("a", "pattern")
        assert (await run.enter("a", "pattern")).value == "done"
        with pytest.raises(RunStopped):
            await run.call("broke")


async def test_the_context_from_threads(tmp_path):
    request = contextvars.ContextVar("request")
    request.set("r1")

    def count(context: Context):
        context.state.change("n", lambda n: n + 1, 0)
        context.state["list"] = [1]
        context.state["list"].append(2)
        context.progress("half", 0.5)
        return [context.deps, context.run_id, context.step, context.workspace, request.get()]

    async with tool_run([count], deps="mine", workspace=tmp_path) as run:
        results = await asyncio.gather(*(run.call("count") for _ in range(20)))
    assert results[0].value == ["mine", "run-1", "s", str(tmp_path), "r1"]
    assert run.record.state == {"n": 20, "list": [1]}
    assert [(event.text, event.fraction) for event in run.events(ev.ToolProgressed)] == [("half", 0.5)] * 20


async def test_progress_from_a_tight_loop_is_thinned():
    async def chatty(context: Context):
        for number in range(20_000):
            context.progress(f"{number}", number)

    async with tool_run([chatty]) as run:
        await run.call("chatty")
    reports = run.events(ev.ToolProgressed)
    assert 100 <= len(reports) < 1000
    assert reports[-1].fraction == 1
