"""The commands, with workers as processes of their own."""

import signal
import time
from contextlib import ExitStack

import pytest

from goalgraph.testing import call
from tests.support.cli import finish, goalgraph, spawn, write_goal
from tests.support.model_server import ModelServer
from tests.support.served import Client

pytestmark = pytest.mark.slow

TOOLS = '''
import time
from pathlib import Path
from goalgraph import tool

def act(name: str, wait: bool = False) -> str:
    """Leave a line, and wait for a file if asked to."""
    with open("calls.txt", "a") as calls:
        calls.write(name + "\\n")
    while wait and not Path("go").exists():
        time.sleep(0.02)
    return name

read = tool(act, name="read", idempotent=True)
pay = tool(act, name="pay")
'''


def act(name, tool, *needs, wait=False):
    return {"id": name, "tool": tool, "args": {"name": name, "wait": wait}, "depends_on": needs}


class Farm:
    """The workers' folder is not the client's."""

    def __init__(self, folder, backend, stack):
        self.folder, self._backend, self._stack = folder, backend, stack
        folder.mkdir()
        (folder / "tools.py").write_text(TOOLS)
        (folder / "calls.txt").touch()

    def spawn(self, *arguments, **options):
        process = self._stack.enter_context(spawn(*arguments, "--backend", self._backend, **options))
        self._stack.callback(process.kill)
        return process

    def worker(self, *flags, env=None):
        process = self.spawn("worker", "--tools", "tools.py", *flags, cwd=self.folder, env=env)
        assert "Working for" in (line := process.stderr.readline()), line
        return process

    def calls(self):
        return sorted((self.folder / "calls.txt").read_text().split())

    def wait_for(self, *calls):
        while not set(calls) <= set(self.calls()):
            time.sleep(0.02)


@pytest.fixture
def farm(tmp_path, backend):
    with ExitStack() as stack:
        yield Farm(tmp_path / "farm", backend, stack)


def test_a_killed_worker_is_taken_over_and_nothing_finished_is_done_again(farm, tmp_path):
    def agent(request):
        turns = [call("pay", name="agent-paid"), call("read", name="agent-read", wait=True), "agent done"]
        return turns[sum(message["role"] == "tool" for message in request.body["messages"])]

    steps = [
        act("first", "pay"),
        act("read", "read", "first", wait=True),
        act("pay", "pay", "first", wait=True),
    ]
    steps += [{"id": "agent", "description": "Pay, then read"}, act("last", "pay", "read", "agent")]
    goal = write_goal(tmp_path, *steps, tools=["./tools.py"], model=None)
    with ModelServer(executor=agent, synthesizer="all done") as server:
        doomed = farm.worker("--takeover", 4, env=server.env)
        client = farm.spawn("run", goal, "--json")
        farm.wait_for("read", "pay", "agent-read")
        doomed.send_signal(signal.SIGKILL)
        doomed.wait()
        (farm.folder / "go").touch()
        farm.worker(env=server.env)

        waiting = finish(client)
        assert (waiting.code, waiting.steps["last"]["status"]) == (3, "done")
        assert [(each["kind"], each["step"]) for each in waiting.json["waiting"]] == [
            ("unknown_outcome", "pay")
        ]
        assert farm.calls() == [
            "agent-paid",
            "agent-read",
            "agent-read",
            "first",
            "last",
            "pay",
            "read",
            "read",
        ]
        assert len(server.asked("executor")) == 3

        resumed = goalgraph("resume", "last", "--retry", "pay", "--json")
        assert (resumed.code, resumed.json["answer"], farm.calls().count("pay")) == (0, "all done", 2)


def test_the_client_leaves_and_the_commands_and_the_server_still_work(farm, tmp_path):
    worker = farm.worker("--model", "none")
    goal = write_goal(tmp_path, act("a", "pay"), act("b", "pay", "a", wait=True))
    client = farm.spawn("run", goal)
    while "b" not in client.stderr.readline().split():
        assert client.poll() is None
    farm.wait_for("b")
    client.send_signal(signal.SIGINT)
    left = finish(client)
    assert (left.code, "goes on" in left.stderr) == (130, True)
    shown = goalgraph("show", "last", "--json")
    assert (shown.json["status"], shown.steps["a"]["output"]) == ("running", "a")

    server = farm.spawn("serve", "--port", 0, "--model", "none")
    with Client(*server.stdout.readline().split()[-1].split("/?token=")) as api:
        (farm.folder / "go").touch()
        api.until(shown.json["run_id"], lambda result: result["status"] == "succeeded")
        assert "run_finished" in str(list(api.events(shown.json["run_id"])))
        assert api.start(act("c", "read"), wait=True).json()["answer"] == "c"

    worker.send_signal(signal.SIGTERM)
    assert finish(worker).code == 0
    assert [run["status"] for run in goalgraph("runs", "--json").json] == ["succeeded"] * 2
    for command in ("history", "why", "graph"):
        assert goalgraph(command, shown.json["run_id"]).code == 0


def test_a_run_that_keeps_killing_workers_is_parked(farm, tmp_path):
    deadly = """
import os

@tool(idempotent=True)
def crash() -> str:
    "Kill the process, until that is mended."
    return "fine" if Path("mended").exists() else os._exit(9)
"""
    (farm.folder / "tools.py").write_text(TOOLS + deadly)
    worker = farm.worker("--takeover", 2)
    client = farm.spawn("run", write_goal(tmp_path, {"id": "boom", "tool": "crash"}), "--json")
    for _ in range(3):
        assert worker.wait(60) == 9
        worker = farm.worker("--takeover", 2)
    result = finish(client, 40).json
    assert (result["status"], worker.poll()) == ("interrupted", None)
    assert "died 3 times in a row during step 'boom', in a call of crash" in result["stop_reason"]
    (farm.folder / "mended").touch()
    assert goalgraph("resume", result["run_id"], "--json").json["answer"] == "fine"
