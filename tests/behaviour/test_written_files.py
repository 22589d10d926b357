"""The result lists the files that the built-in tools wrote."""

from types import SimpleNamespace

import pytest

from goalgraph.plan.goal import Goal
from goalgraph.tools.builtin import load_builtin

pytestmark = pytest.mark.anyio

TOOLS = ["write_file", "edit_file", "shell", "show_changes"]


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    goal = Goal.read({"goal": "a test"})
    tools = [load_builtin(name, goal).with_options(permission="safe") for name in TOOLS]
    return SimpleNamespace(tools=lambda: tools)


async def test_files_are_listed_and_compared_whichever_tool_wrote_them(drive):
    steps = [
        {"id": "a", "tool": "write_file", "args": {"path": "out/a.txt", "content": "one\n"}},
        {"id": "b", "tool": "edit_file", "args": {"path": "{{a.path}}", "old": "one", "new": "two"}},
        {"id": "c", "tool": "shell", "args": {"command": "cp {{b.path}} out/c.txt"}},
        {"id": "d", "tool": "show_changes", "args": {"path": "out"}, "depends_on": ["c"]},
    ]
    result = await drive(steps)
    assert result.files == result.to_dict()["files"] == ["out/a.txt", "out/c.txt"]
    assert result.steps["d"].output.count("+two\n") == 2


async def test_a_rerun_keeps_the_files_of_the_steps_that_it_reuses(open_engine):
    steps = [{"id": "a", "tool": "write_file", "args": {"path": "a.txt", "content": "one"}}]
    async with open_engine() as engine:
        first = await (await engine.start({"goal": "a test", "plan": {"steps": steps}})).result()
        again = await (await engine.rerun(first.run_id)).result()
    assert (again.steps["a"].reused, again.files) == (True, ["a.txt"])
