"""Small tools, goals and waits for tests of the engine."""

import asyncio
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from goalgraph import tool

ROOT = Path(__file__).resolve().parents[2]


def step(step_id, tool_name, /, **args):
    return {"id": step_id, "tool": tool_name, "args": args}


def goal_of(*steps, **keys):
    return {"goal": "A test", "plan": {"steps": list(steps)}, **keys}


async def ended(starting):
    return await (await starting).result()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def statuses(result):
    return {each.id: each.status for each in result.steps}


class Desk:
    """Tools that note their calls. `hold` and `hold_effect` wait until `gate` is set."""

    def __init__(self):
        self.calls = []
        self.gate = asyncio.Event()
        self.reached = asyncio.Event()

    @tool(idempotent=True)
    async def echo(self, value: object) -> object:
        """Return the value."""
        self.calls.append(("echo", value))
        return value

    @tool
    async def send(self, to: str) -> str:
        """Send a letter."""
        self.calls.append(("send", to))
        return f"sent to {to}"

    @tool(permission="dangerous")
    async def pay(self, amount: int) -> str:
        """Pay an amount."""
        self.calls.append(("pay", amount))
        return f"paid {amount}"

    @tool(idempotent=True)
    async def hold(self, value: object = None) -> object:
        """Wait for the gate."""
        self.calls.append(("hold", value))
        self.reached.set()
        await self.gate.wait()
        return value

    @tool
    async def hold_effect(self, value: object = None) -> object:
        """Take effect, then wait for the gate."""
        self.calls.append(("hold_effect", value))
        self.reached.set()
        await self.gate.wait()
        return value

    def called(self, name):
        return [value for each, value in self.calls if each == name]


def python(source, *arguments, **options):
    """A child process that runs the source, with pipes for its input and output."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def printed_by(source, *arguments):
    """The JSON that a child process prints."""
    with python(source, *arguments) as child:
        output = child.stdout.read()
    assert child.returncode == 0, output
    return json.loads(output)
