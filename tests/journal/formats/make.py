"""Write a small store in today's format, and what its runs read as: python -m tests.journal.formats.make

Run it once for each new format. Every later release must open the files of all the earlier ones, so this
refuses to write over them.
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

from goalgraph import Engine, Goal, tool
from goalgraph.journal.migrations import MIGRATIONS
from goalgraph.journal.store import Store
from goalgraph.record import history_json, result_json
from goalgraph.testing import ScriptedModel, call


@tool(idempotent=True)
def price(source: str) -> int:
    """The price at a source."""
    return {"backup": 42}[source]


@tool(permission="dangerous")
def pay(amount: int) -> str:
    """Pay an amount."""
    return f"paid {amount}"


def mailer(deliver):
    @tool
    def mail(to: str) -> str:
        """Send a letter."""
        return deliver(to)

    return mail


def goal(text, plan=None):
    return Goal.read({"goal": text, "plan": plan}).located(Path("/"))


def quote(source):
    return {"id": "price", "tool": "price", "args": {"source": source}, "on_error": "fail"}


async def fill(path):
    model = ScriptedModel(
        planner={"steps": [quote("main"), {"id": "settle", "description": "Pay {{price}}"}]},
        replanner={"reason": "The main source is down.", "steps": [quote("backup")]},
        steps={"settle": [call("pay", amount=42), "Paid."]},
        synthesizer="The bill of 42 € is paid.",
    )
    tools = [price, pay, mailer(lambda to: os.kill(os.getpid(), signal.SIGKILL))]
    async with Engine(store=path, tools=tools, model=model) as engine:
        await (await engine.start(goal("Replanned, approved and answered"))).result()
        await (await engine.approve("last")).result()
        paying = [quote("backup"), {"id": "pay", "tool": "pay", "args": {"amount": "{{price}}"}}]
        await (await engine.start(goal("Waiting for an approval", paying), model="none")).result()
        mailing = [{"id": "mail", "for_each": ["ada"], "tool": "mail", "args": {"to": "{{item}}"}}]
        mailing[0]["description"] = "A value that is large enough to be stored apart. " * 100
        await (await engine.start(goal("Killed in a side effect", mailing), model="none")).result()


def readings(store):
    records = [store.record(run.run_id) for run in store.runs()]
    return {r.goal["goal"]: {"result": result_json(r), "history": history_json(r)} for r in records}


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format-{len(MIGRATIONS)}.sqlite")
    if path.exists():
        sys.exit(f"{path.name} exists already")
    if os.fork() == 0:
        asyncio.run(fill(path))
    os.wait()
    with Store(path) as store:
        path.with_suffix(".json").write_text(json.dumps(readings(store), indent=1) + "\n")
    path.with_name(f"{path.name}-owners").unlink()
