import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, os, pathlib, signal, sys
import pytest

from goalgraph import Engine, tool
from goalgraph.patterns import loop, parallel, review, sequential

effects, fuse = pathlib.Path(sys.argv[1], "effects"), pathlib.Path(sys.argv[1], "fuse")

def write(task, draft=0):
    with effects.open("a") as file:
        file.write(f"{task}:{draft} ")
    return draft + task

@tool(idempotent=True)
def score(task: int, draft: int) -> float:
    "Kills the process once, in the second round of a review in the second round of the loop."
    if (task, draft) == (4, 8) and not fuse.exists():
        fuse.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return draft / task / 2

flow = loop(sequential(review(write, score), parallel(abs, abs, merge=sum)), rounds=2)

async def main():
    async with Engine() as engine:
        goal = flow.goal(1)
        handle = await (engine.resume("last", goal=goal) if fuse.exists() else engine.start(goal))
        print((await handle.result()).answer)

asyncio.run(main())
"""


@pytest.mark.slow
def test_nested_patterns_go_on_after_kill_9_without_repeating_an_effect(tmp_path):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    assert subprocess.run(command).returncode == -9
    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.stdout == "16\n", resumed.stderr
    assert (tmp_path / "effects").read_text().split() == ["1:0", "1:1", "4:0", "4:4"]
