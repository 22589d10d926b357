"""Runs a goal through Engine with a few tools whose calls are counted."""

from goalgraph import events as ev
from goalgraph.engine import Engine
from goalgraph.tools.define.tool import tool
from tests.support.runs import ended

PEOPLE = {"Tokyo": 37, "Paris": 11, "Lima": 10}


class Tools:
    def __init__(self):
        self.calls = []

    @tool(idempotent=True)
    async def population(self, city: str) -> int:
        """Millions of people in a city."""
        self.calls.append(("population", city))
        if city not in PEOPLE:
            raise LookupError(f"no city is called {city}")
        return PEOPLE[city]

    @tool(idempotent=True)
    async def add(self, a: int, b: int) -> int:
        """The sum of two numbers."""
        self.calls.append(("add", a, b))
        return a + b

    @tool(idempotent=True)
    async def echo(self, value) -> object:
        """Its argument."""
        self.calls.append(("echo", value))
        return value

    @tool
    async def broken(self, city: str = "") -> int:
        """A source that is down."""
        self.calls.append(("broken", city))
        raise RuntimeError("the source is down")

    @tool
    async def write(self, text: str) -> str:
        """Append a line."""
        self.calls.append(("write", text))
        return "written"

    @tool(permission="dangerous")
    async def pay(self, amount: int) -> str:
        """Send money."""
        self.calls.append(("pay", amount))
        return "paid"


def direct(step_id, tool_name, args=None, **keys):
    """A step that calls a tool, and fails if the call does."""
    return {"id": step_id, "tool": tool_name, "args": args or {}, "on_error": "fail", **keys}


def engine_for(model, *tools, **options):
    return Engine(store=None, model=model, tools=tools, **options)


async def run_goal(model, *tools, hooks=None, on_question=None, goal="Find out", **keys):
    async with engine_for(model, *tools, hooks=hooks, on_question=on_question) as engine:
        return await ended(engine.start({"goal": goal, **keys}))


def events_of(result, kind):
    return [event for event in result.record.events if type(event) is kind]


def streamed_ids(result):
    return [patch.nodes[0].id for patch in events_of(result, ev.PlanPatched) if patch.cause == "stream"]


def offered(request):
    return [tool.name for tool in request.tools]


def last_text(request):
    return request.messages[-1]["content"]
