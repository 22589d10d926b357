"""The run that gets crashed, and the operator who sees it through.

A planner, three sub-agents, a fan-out, a source that is down and forces a replan, a payment that needs
approval and a written answer. The model is scripted and keeps no state, so a new process gets the same
replies. Every tool and model call adds a line to a ledger outside the store, which the trials check.
"""

import asyncio
import json
import os
import re
import time
from pathlib import Path

from goalgraph import Context, Engine, tool
from goalgraph.testing import ScriptedModel, call, reply
from goalgraph.tools.execute.context import in_run

ANSWER = "Paid 42 for: north is booked, south is booked."
EFFECTS = ["book north-1", "book north-2", "book south-1", "book south-2", "mail ada", "mail bo", "pay 42"]

PLAN = {
    "steps": [
        {"id": "price", "tool": "quote", "args": {"source": "main"}, "on_error": "fail"},
        {"id": "north", "description": "Book the north rooms"},
        {"id": "south", "description": "Book the south rooms"},
        {"id": "invite", "for_each": ["ada", "bo"], "tool": "mail", "args": {"what": "{{item}}"}},
        {"id": "settle", "description": "Pay exactly {{price}}", "depends_on": ["north", "south", "invite"]},
    ]
}
PATCH = {
    "reason": "The main source is down.",
    "steps": [{"id": "price", "tool": "quote", "args": {"source": "backup"}, "on_error": "fail"}],
}


class Ledger:
    def __init__(self, folder: Path):
        self.path = folder / "ledger.jsonl"

    def add(self, kind, text):
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, json.dumps([kind, text]).encode() + b"\n")
        os.close(descriptor)

    def entries(self, kind):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [text for each, text in map(json.loads, lines) if each == kind]


def make_tools(ledger, pause):
    """`pause` is slept before and after each effect, so that a kill can land on either side of it."""

    def act(context, effect):
        time.sleep(pause)
        ledger.add("call", f"{context.step} {in_run(context).call}")
        ledger.add("effect", effect)
        time.sleep(pause)
        return "done"

    @tool(idempotent=True)
    def quote(source: str, context: Context) -> int:
        """The price."""
        ledger.add("call", f"{context.step} {source}")
        if source == "main":
            raise LookupError("the source is down")
        return 42

    @tool
    def book(what: str, context: Context) -> str:
        """Book a room."""
        return act(context, f"book {what}")

    @tool
    def mail(what: str, context: Context) -> str:
        """Send an invitation."""
        return act(context, f"mail {what}")

    @tool(permission="dangerous")
    def pay(what: str, context: Context) -> str:
        """Pay an amount."""
        return act(context, f"pay {what}")

    return [quote, book, mail, pay]


def make_model(ledger, pause):
    def said(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        if request.role != "executor":
            paid = re.findall(r"Paid \d+ for: [a-z, ]+\.", request.text)
            return {"planner": [PLAN], "replanner": [PATCH], "synthesizer": paid[-1:]}[request.role]
        if request.step == "settle":
            amount = re.search(r"Pay exactly <data[^>]*>(\d+)", request.text)[1]
            booked = ", ".join(sorted(set(re.findall(r"\b[ns]o[ru]th is booked", request.text))))
            return [[call("pay", what=amount)], [f"Paid {amount} for: {booked}."]][turn]
        rooms = [call("book", what=f"{request.step}-{number}") for number in (1, 2)]
        turns = [rooms] if request.step == "north" else [[room] for room in rooms]
        return [*turns, [f"{request.step} is booked"]][turn]

    def respond(request):
        ledger.add("model", f"{request.step} {request.key}")
        return reply(*said(request), delay=pause)

    return ScriptedModel(respond)


async def _operate(folder, pause, careful, on_launch):
    ledger = Ledger(folder)
    tools, model = make_tools(ledger, pause), make_model(ledger, pause)
    async with Engine(store=folder / "store", tools=tools, model=model) as engine:
        handle = await (engine.resume("last") if engine.store.runs() else engine.start("Arrange the meeting"))
        on_launch()
        while (result := await handle.result()).status == "waiting":
            question = result.waiting[0]
            effect = f"{question['tool']} {question['args']['what']}"
            if question["kind"] == "approval":
                ledger.add("approval", effect)
                handle = await engine.approve("last", question["id"])
            elif careful and effect in ledger.entries("effect"):
                ledger.add("skip", effect)
                handle = await engine.resume("last", skip=question["id"])
            else:
                ledger.add("retry", effect)
                handle = await engine.resume("last", retry=question["id"])


def operate(folder, pause=0.0, *, careful=True, on_launch=lambda: None):
    """Start or resume the run and decide its questions.

    Told of an unknown outcome, a `careful` operator looks in the ledger and skips a call that took effect.
    The other kind always says retry.
    """
    asyncio.run(_operate(folder, pause, careful, on_launch))
