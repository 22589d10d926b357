"""What can happen to a store's files: they are deleted, emptied, read by a tool, or can't be written."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from goalgraph import Engine, run, tool
from goalgraph.errors import StoreError
from goalgraph.journal.shared_log import Segments, SharedStorage
from tests.support.cli import goalgraph
from tests.support.needs import need
from tests.support.runs import ROOT, Desk, goal_of, printed_by, step
from tests.support.served import served

pytestmark = pytest.mark.anyio


def replace(home):
    shutil.copy(home / "journal.db", home / "copy")
    os.replace(home / "copy", home / "journal.db")


MISHAPS = {
    "folder": shutil.rmtree,
    "file": lambda home: (home / "journal.db").unlink(),
    "log": lambda home: (home / "journal.db-wal").unlink(),
    "emptied": lambda home: os.truncate(home / "journal.db", 0),
    "replaced": replace,
}


@pytest.mark.parametrize("mishap", MISHAPS)
async def test_no_side_effect_follows_the_loss_of_the_store(tmp_path, mishap):
    desk, home = Desk(), tmp_path / "home"
    goal = goal_of(step("hold", "hold"), step("send", "send", to="ada") | {"depends_on": ["hold"]})
    async with Engine(store=home, tools=[desk.hold, desk.send], model="none") as engine:
        handle = await engine.start(goal)
        await desk.reached.wait()
        MISHAPS[mishap](home)
        desk.gate.set()
        with pytest.raises(StoreError, match=r"deleted, replaced or emptied.*has stopped$"):
            await handle.result()
        with pytest.raises(StoreError, match="deleted, replaced or emptied"):
            await engine.start(goal)
    assert desk.called("send") == []


def test_a_server_without_its_store_is_not_healthy_and_starts_nothing(tmp_path):
    desk = Desk()
    with served(tmp_path, tools=[desk.send]) as client:
        assert client.start(step("a", "send", to="ada"), wait=True).json()["status"] == "succeeded"
        assert client.get("/health").json() == {"status": "ok"}
        shutil.rmtree(os.environ["GOALGRAPH_HOME"])
        health = client.get("/health")
        assert (health.status_code, health.json()) == (503, {"status": "the store can't be used"})
        assert "was deleted" in client.start(step("a", "send", to="bob"), wait=True).json()["error"]
    assert desk.called("send") == ["ada"]


def test_a_shared_log_that_was_deleted_takes_no_more_lines(tmp_path):
    segments = Segments(SharedStorage(str(tmp_path / "shared")), "run/launch")
    assert segments.append(0, [b"first"]) is None
    shutil.rmtree(tmp_path / "shared")
    with pytest.raises(StoreError, match="was deleted"):
        segments.append(1, [b"second"])


def test_a_store_that_was_cut_to_nothing_is_damaged_until_it_is_removed(tmp_path):
    goal, file = goal_of(step("sum", "calculator", expression="1 + 1")), tmp_path / "journal.db"
    file.touch()  # an empty file that never held a run is a new store
    assert run(goal, store=tmp_path, model="none").answer == 2
    os.truncate(file, 0)
    os.utime(file, (0, 0))
    for command in ("runs", "doctor"):
        outcome = goalgraph(command, env={"GOALGRAPH_HOME": str(tmp_path)})
        assert (outcome.code, "0 bytes" in " ".join((outcome.stdout + outcome.stderr).split())) == (1, True)
    file.unlink()
    assert run(goal, store=tmp_path, model="none").answer == 2


LOOK = """
import json, sys
from goalgraph.journal.store import Store
with Store(sys.argv[1]) as store:
    print(json.dumps(store.summary("last").status))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no locks that belong to a descriptor")
def test_a_tool_that_reads_the_stores_files_drops_no_lock(tmp_path):
    @tool
    def back_up() -> list[str]:
        """Copy the store, and see how the run looks to other processes."""
        shutil.copytree(tmp_path / "home", tmp_path / "backup")
        return [printed_by(LOOK, tmp_path / "home") for _ in range(2)]

    result = run(goal_of(step("a", "back_up")), tools=[back_up], store=tmp_path / "home", model="none")
    assert result.answer == ["running", "running"]
    assert printed_by(LOOK, tmp_path / "home") == "succeeded"


def test_a_deleted_lock_file_is_locked_again(tmp_path):
    @tool(timeout=10)
    def tidy() -> str:
        """Delete the lock file, and see how the run looks to another process."""
        (tmp_path / "journal.db-owners").unlink()
        deadline = time.monotonic() + 5
        while not (tmp_path / "journal.db-owners").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return printed_by(LOOK, tmp_path)

    assert run(goal_of(step("a", "tidy")), tools=[tidy], store=tmp_path, model="none").answer == "running"


# On a small disk or a read-only mount of the test's own

PRELUDE = """
import contextlib, json, os, shutil, subprocess, sys
from goalgraph import run, tool
from goalgraph.errors import StoreError
from goalgraph.journal.store import Store

home = os.environ["GOALGRAPH_HOME"]

@tool
def noise(size: int) -> str:
    "Make text."
    return os.urandom(size // 2).hex()

def store(size, count=1):
    steps = [{"id": f"s{n}", "tool": "noise", "args": {"size": size}} for n in range(count)]
    return run({"goal": "noise", "plan": {"steps": steps, "answer": "done"}}, tools=[noise], model="none",
               schedule="sequential").run_id

def fill(but=0):
    with open(f"{home}/filler", "ab", buffering=0) as file:
        file.write(bytes(max(shutil.disk_usage(home).free - but, 0)))

def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "goalgraph", *arguments], capture_output=True)
    assert done.returncode == 0, (arguments, done.stdout, done.stderr)
    return done.stdout
"""


def mounted(home, mount, source):
    need(shutil.which("bwrap"), "bubblewrap is not on the PATH")
    home.mkdir(exist_ok=True)
    done = subprocess.run(
        ["bwrap", "--dev-bind", "/", "/", *map(str, mount), sys.executable, "-c", PRELUDE + source],
        env={**os.environ, "PYTHONPATH": str(ROOT), "GOALGRAPH_HOME": str(home), "TMPDIR": str(home.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def on_small_disk(tmp_path, source):
    return mounted(tmp_path / "home", ["--size", 3 * 2**20, "--tmpfs", tmp_path / "home"], source)


@pytest.mark.parametrize("room", [0, 120_000])
@pytest.mark.slow
def test_runs_are_listed_deleted_and_pruned_on_a_full_disk(tmp_path, room):
    source = f"""
ids = [store(200_000) for _ in range(3)]
fill({room})
assert all(each.encode() in command("runs") for each in ids)
command("delete", ids[0])
fill({room})
assert Store().prune(keep=1) == [ids[1]]
assert shutil.disk_usage(home).free > 150_000
print(json.dumps([[run.run_id for run in Store().runs()] == ids[2:], Store().record(ids[2]).answer]))
"""
    assert on_small_disk(tmp_path, source) == [True, "done"]
    assert os.listdir(tmp_path) == ["home"]


@pytest.mark.slow
def test_the_run_that_filled_the_disk_can_be_deleted_even_across_a_crash(tmp_path):
    source = """
kept = store(100_000)
with contextlib.suppress(StoreError):
    store(100_000, 40)
fill()
if not os.fork():
    from goalgraph.journal import full_disk
    def half_written(path, file):
        file.seek(0), file.write(bytes(20_000)), file.flush(), os._exit(0)
    full_disk._write_back = half_written
    Store().delete("last")
    os._exit(1)
assert os.wait()[1] == 0
is_alone = [run.run_id for run in Store().runs()] == [kept]
print(json.dumps([is_alone, len(Store().record(kept).steps["s0"].output)]))
store(100_000)
"""
    assert on_small_disk(tmp_path, source) == [True, 100_000]


@pytest.mark.parametrize("state", ["closed", "live", "killed", "format 1"])
@pytest.mark.slow
async def test_runs_are_read_on_a_read_only_mount(tmp_path, state):
    home, desk = tmp_path / "home", Desk()
    source = """
statuses = [run.status for run in Store().runs(search="")]
assert b'"run_started"' in command("export", "last")
command("runs"), command("show", "last")
try:
    store(10)
except StoreError:
    print(json.dumps(statuses))
"""
    async with Engine(store=home, tools=[desk.hold], model="none") as engine:
        handle = await engine.start(goal_of(step("hold", "hold")))
        await desk.reached.wait()
        if state == "live":
            assert mounted(home, ["--ro-bind", home, home], source) == ["running"]
            return
        shutil.copytree(home, tmp_path / "killed", ignore=shutil.ignore_patterns("*-shm", "*-owners"))
        desk.gate.set()
        await handle.result()
    (tmp_path / "old").mkdir()
    shutil.copy(Path(__file__).parent / "formats/format-1.sqlite", tmp_path / "old/journal.db")
    folder, statuses = {
        "closed": (home, ["succeeded"]),
        "killed": (tmp_path / "killed", ["interrupted"]),
        "format 1": (tmp_path / "old", ["interrupted", "waiting", "succeeded"]),
    }[state]
    assert mounted(home, ["--ro-bind", folder, home], source) == statuses
