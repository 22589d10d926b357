"""Tools with effects and undos, which note what they do."""

import asyncio

from goalgraph import Context, tool
from goalgraph.tools.define.tool import ConnectionLost, ToolError


def step(step_id, tool_name, /, *needs, **args):
    return {"id": step_id, "tool": tool_name, "args": args, "depends_on": list(needs), "on_error": "fail"}


def order(last="fail", **keys):
    """Book, charge, and then call the tool `last`."""
    steps = [
        step("book", "book", guest="Ada"),
        step("charge", "charge", "book", amount=90),
        step("last", last, "charge"),
    ]
    return {"goal": "Book a room", "plan": {"steps": steps}, "atomic": True, **keys}


def states(result):
    return [(effect["step"], effect["state"]) for effect in result.effects]


class Shop:
    """`log` has each call that took effect. The tools in `down` fail, and those in `mute` give no reply."""

    def __init__(self):
        self.log, self.keys = [], []
        self.down, self.mute = set(), set()
        self.reached = asyncio.Event()

    def did(self, name, detail):
        if name in self.down:
            raise ToolError(f"{name} is down")
        self.log.append(f"{name} {detail}")
        if name in self.mute:
            raise ConnectionLost("no reply")

    def tools(self):
        @tool
        async def cancel_booking(result: str | None, nights: int, context: Context) -> None:
            self.keys.append(context.idempotency_key)
            self.did("cancel_booking", f"{result} {nights}")

        @tool(undo=cancel_booking)
        async def book(guest: str, nights: int = 2) -> str:
            self.did("book", guest)
            return f"B-{guest}"

        @tool
        async def refund(amount: int) -> None:
            self.did("refund", amount)

        @tool(undo="refund")
        async def charge(amount: int, note: str = "") -> int:
            self.did("charge", amount)
            return amount

        @tool
        async def mail(to: str = "all") -> None:
            self.did("mail", to)

        @tool(idempotent=True)
        async def fail() -> None:
            raise ToolError("it is down for good")

        @tool(idempotent=True)
        async def look() -> str:
            return "fine"

        @tool(idempotent=True)
        async def hang() -> None:
            self.reached.set()
            await asyncio.Event().wait()

        @tool(permission="dangerous")
        async def risk() -> None:
            self.did("risk", "taken")

        @tool(undo=refund)
        async def wire(amount: int) -> None:
            self.did("wire", amount)

        @tool(permission="dangerous")
        async def release(amount: int) -> None:
            self.did("release", amount)

        @tool(undo=release)
        async def hold(amount: int) -> None:
            self.did("hold", amount)

        @tool(idempotent=True, cache=True, cache_scope="engine", undo=refund)
        async def pledge(amount: int) -> None:
            self.did("pledge", amount)

        @tool(fallback=wire)
        async def card(amount: int) -> None:
            raise ToolError("the card was declined")

        return [book, charge, refund, mail, fail, look, hang, risk, hold, pledge, card]
