"""Each message that docs/troubleshooting.md quotes is one that the command line prints."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import goalgraph, goalgraph_process, write_goal
from tests.support.manual import ROOT, blocks, shows
from tests.support.model_server import ModelServer

TOOLS = """
import os, time
from goalgraph import tool

@tool(idempotent=True)
def fetch():
    time.sleep(5)

@tool
async def lookup():
    time.sleep(0.6)

@tool
def order():
    return {"price": 3}

@tool(permission="dangerous")
def refund():
    pass

@tool
def send():
    os._exit(1)
"""


def call(name, **args):
    return {"id": name, "tool": name, "args": args}


def run(*steps, **keys):
    return goalgraph("run", write_goal(Path(), *steps, source=TOOLS, **keys).name)


def bad_input():
    yield run(limit={})
    Path("goal.yaml").write_text("goal: Add\nplan:\n  steps: [{id: total, code: '1'}]\n  answer: {{total}}\n")
    yield goalgraph("run", "goal.yaml")
    yield run({"id": "save", "tool": "write_file"})
    Path("report.py").write_text("import acme")
    yield run(tools=["./report.py"])
    yield run({"id": "table", "code": "import pandas\n1"})
    yield run(model="anthropic/claude-sonnet-5-5")
    yield run(model="none")
    yield goalgraph("show", "ffff")


def models():
    with ModelServer(planner="No plan.") as server:
        yield run(model=server.model)
        yield run(model=server.model, limits={"max_cost": 1})
        yield run(model=server.model, limits={"max_tokens": 100})
    yield run(model=server.model, limits={"retries": 0})


def steps():
    yield run(call("fetch"), limits={"tool_timeout": 0.05, "retries": 0})
    yield run(call("fetch"), limits={"total_timeout": 0.05})
    yield run(call("order"), call("calculator", expression="2 * {{order.cost}}") | {"id": "total"})
    yield run(call("read_file", path="../notes.txt") | {"id": "read"}, tools=["read_file"])
    yield run(call("lookup"))
    yield run(call("refund"))
    goalgraph_process("run", write_goal(Path(), call("send"), source=TOOLS))
    yield goalgraph("resume", "last")


def replays():
    job = shutil.copytree(ROOT / "examples" / "reminders", Path("reminders"))
    replay = ("run", job / "goal.yaml", "--replay", job / "replies.jsonl")
    yield goalgraph(*replay, "--context", "invoice=B-7")
    (job / "ledger.csv").write_text("number,email,amount,due,paid\nA-1,a@example.com,1,soon,no\n")
    yield goalgraph(*replay)


@pytest.mark.slow
def test_the_messages_are_real(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = [outcome.stderr for trouble in (bad_input, models, steps, replays) for outcome in trouble()]
    _commands, *messages = (text for _, text in blocks(ROOT / "docs" / "troubleshooting.md"))
    assert [text for text in messages if not any(shows(f"…\n{text}…", each) for each in printed)] == []
