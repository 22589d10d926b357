"""Several real processes that share one store."""

import json
import os
import subprocess
import sys

import pytest

from goalgraph import Engine
from goalgraph.errors import RunConflict
from goalgraph.journal.store import Store
from tests.support.runs import ROOT, Desk, ended, printed_by, python, statuses

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")]

OWNER = """
    import os, sys, time, goalgraph

    @goalgraph.tool(idempotent=True)
    def hold(value: object = None) -> object:
        "Wait for the gate."
        if os.fork() == 0:  # a tool's child that outlives the owner must not keep the run alive
            os.close(1)
            sys.stdin.read()
            os._exit(0)
        print("holding", flush=True)
        time.sleep(600)

    plan = [{"id": "a", "tool": "hold", "args": {"value": 1}}]
    print(goalgraph.run("Hold", plan=plan, tools=[hold], limits={"tool_timeout": None}).stop_reason)
"""


async def test_a_run_has_one_owner_until_that_is_killed():
    desk = Desk()
    desk.gate.set()
    with python(OWNER) as owner:
        async with Engine(tools=[desk]) as engine:
            try:
                assert owner.stdout.readline() == "holding\n"
                watching = await engine.attach("last")
                assert engine.store.summary("last").status == "running"
                with pytest.raises(RunConflict, match="already running"):
                    await engine.resume("last")
            finally:
                owner.kill()
            seen = await watching.result()
            assert (seen.status, statuses(seen)) == ("interrupted", {"a": "cancelled"})
            assert [each.status for each in engine.store.runs()] == ["interrupted"]
            assert (await ended(engine.resume("last"))).answer == 1


async def test_cancel_reaches_another_process():
    with python(OWNER) as owner:
        try:
            assert owner.stdout.readline() == "holding\n"
            async with Engine() as engine:
                result = await engine.cancel("last", "no longer wanted")
            assert (result.status, statuses(result)) == ("cancelled", {"a": "cancelled"})
            assert owner.stdout.readline() == "no longer wanted\n"
        finally:
            owner.kill()


@pytest.mark.slow
def test_eight_processes_share_a_store_from_its_first_open(tmp_path):
    source = """
        import asyncio, json, os, sys, traceback
        from goalgraph import Engine, run
        from tests.support.runs import Desk, ended, goal_of, step

        names = ["ada", "bo", *("{{s%d}}" % number for number in range(8))]
        goal = goal_of(*(step(f"s{number}", "send", to=name) for number, name in enumerate(names)))
        run(goal, tools=[Desk()], store=None)

        async def work(store):
            async with Engine(store=store, tools=[Desk()]) as engine:
                starts = [engine.start(goal, key="shared"), *(engine.start(goal) for _ in range(3))]
                results = await asyncio.gather(*map(ended, starts))
                assert all(result.ok for result in results)
                assert all(engine.store.events(each.run_id) == each.record.events for each in results)

        codes = []
        for store in sys.argv[1:]:
            gate, opener = os.pipe()
            for _ in range(8):
                if os.fork() == 0:
                    try:
                        os.close(opener)
                        os.read(gate, 1)
                        asyncio.run(work(store))
                    except BaseException:
                        traceback.print_exc()
                        os._exit(1)
                    os._exit(0)
            os.close(opener)
            codes += [os.wait()[1] for _ in range(8)]
        print(json.dumps(codes))
    """
    stores = [tmp_path / name for name in "ab"]
    assert printed_by(source, *stores) == [0] * 16
    for path in stores:
        with Store(path) as store:
            assert [(each.status, each.steps_done) for each in store.runs()] == [("succeeded", 10)] * 25


def crashes(*options):
    command = [sys.executable, "-m", "benchmarks.crashes", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_a_crash_at_every_commit_loses_nothing_and_repeats_nothing():
    report = crashes("--every-commit")
    assert report["faults"] == []
    assert report["unknown_outcomes_asked"] > 0
    assert {"planning", "replanning", "in a side effect", "with the run waiting", "answering"} <= set(
        report["killed"]
    )


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_kills_at_random_times_lose_nothing_and_repeat_nothing():
    report = crashes("--kills", "6")
    assert (report["kills"], report["faults"]) == (6, [])
