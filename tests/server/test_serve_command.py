import signal
from contextlib import contextmanager

import pytest

from goalgraph.server.app import listen_on
from tests.support.cli import finish, goalgraph, spawn
from tests.support.served import Client

TOOLS = '''
import asyncio
from pathlib import Path
from goalgraph import tool

@tool
def note() -> str:
    """Leave a line."""
    with open("notes.txt", "a") as notes:
        notes.write("once\\n")
    return "noted"

@tool(idempotent=True)
async def hold() -> str:
    """Wait for a file."""
    while not Path("go").exists():
        await asyncio.sleep(0.02)
    return "let go"
'''


@contextmanager
def serving(folder, **env):
    process = spawn("serve", "--port", 0, "--tools", "./tools.py", "--model", "none", cwd=folder, env=env)
    try:
        line = process.stdout.readline()
        assert "http://127.0.0.1:" in line, finish(process).stderr
        yield process, line.split()[-1]
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_run_goes_on_after_the_server_was_killed(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    steps = [{"id": "note", "tool": "note"}, {"id": "hold", "tool": "hold", "depends_on": ["note"]}]
    with serving(tmp_path) as (process, address), Client(*address.split("/?token=")) as client:
        run_id = client.start(*steps).json()["run_id"]
        client.until(run_id, lambda result: result["steps"][1]["status"] == "running")
        assert client.start({"id": "a", "tool": "calculator", "args": {"expression": "1"}}).status_code == 400
    assert goalgraph("show", run_id, "--json").json["status"] == "interrupted"

    (tmp_path / "go").touch()
    with (
        serving(tmp_path, GOALGRAPH_TOKEN="one, two") as (process, address),
        Client(address, "two") as client,
    ):
        assert "token" not in address
        assert client.until(run_id, lambda result: result["status"] == "succeeded")["answer"] == "let go"
        (tmp_path / "go").unlink()
        events = client.events(client.start({"id": "hold", "tool": "hold"}).json()["run_id"])
        next(events)
        process.send_signal(signal.SIGTERM)
        outcome = finish(process)
    assert (outcome.code, (tmp_path / "notes.txt").read_text()) == (0, "once\n")
    assert f"Resumed run {run_id}" in outcome.stderr and "Traceback" not in outcome.stderr
    assert goalgraph("show", "last", "--json").json["stop_reason"] == "the engine was closed"


def test_bad_settings_are_refused_before_serving(tmp_path):
    with listen_on("127.0.0.1", 0) as taken:
        busy = goalgraph("serve", "--port", taken.getsockname()[1])
    assert (busy.code, "already in use" in busy.stderr) == (2, True)
    for flags, words in [
        (["--tools", "./missing.py"], "missing.py"),
        (["--rate-limit", "often"], "--rate-limit"),
    ]:
        outcome = goalgraph("serve", "--port", 0, *flags, cwd=tmp_path)
        assert (outcome.code, outcome.stdout, words in outcome.stderr) == (2, "", True)


DEADLY = '''
import os, time
from pathlib import Path
from goalgraph import tool

@tool(idempotent=True)
def crash() -> str:
    """Kill the process, until that is mended."""
    if Path("mended").exists():
        return "fine"
    time.sleep(0.2)
    with open("crashes.txt", "a") as crashes:
        crashes.write("x")
    os._exit(9)
'''


@pytest.mark.slow
def test_a_run_that_keeps_killing_the_server_is_parked_and_its_neighbour_is_not(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS + DEADLY)
    with serving(tmp_path) as (process, address), Client(*address.split("/?token=")) as client:
        beside = client.start({"id": "hold", "tool": "hold"}).json()["run_id"]
        deadly = client.start({"id": "boom", "tool": "crash"}).json()["run_id"]
        assert process.wait(30) == 9
    with serving(tmp_path) as (process, _):
        assert process.wait(30) == 9
    with serving(tmp_path) as (process, _):  # the last try of each is made alone
        assert beside in next(line for line in process.stderr if line.startswith("Resumed"))
        (tmp_path / "go").touch()
        assert process.wait(30) == 9
    for _ in range(2):
        with serving(tmp_path) as (process, address), Client(*address.split("/?token=")) as client:
            assert "is parked" in next(line for line in process.stderr if deadly in line)
            result = client.get(f"/runs/{deadly}").json()
    assert (result["status"], (tmp_path / "crashes.txt").read_text()) == ("interrupted", "xxx")
    assert "died 3 times in a row during step 'boom', in a call of crash" in result["stop_reason"]

    (tmp_path / "mended").touch()
    assert goalgraph("resume", deadly, "--json", cwd=tmp_path).json["answer"] == "fine"
    assert goalgraph("resume", beside, "--json", cwd=tmp_path).json["answer"] == "let go"
