"""The real server on a loopback port, in a thread of the test's process."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import httpx

from goalgraph import Engine, tool
from goalgraph.plan.goal import Goal
from goalgraph.server.access import AccessRules
from goalgraph.server.app import WebServer, create_app, listen_on
from goalgraph.server.service import RunService

TOKEN = "test-token"


class Client(httpx.Client):
    def __init__(self, url, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=url, headers=headers, timeout=90, trust_env=False)
        self.url = url

    def start(self, *steps, wait=False, headers=None, **keys):
        """Post a goal. With `steps` it has a given plan and no model."""
        goal = {"goal": "A test", **({"model": "none", "plan": list(steps)} if steps else {}), **keys}
        return self.post("/runs", json=goal, params={"wait": wait}, headers=headers)

    def until(self, run_id, holds):
        while not holds(result := self.get(f"/runs/{run_id}").json()):
            time.sleep(0.03)
        return result

    def events(self, run_id, after=None):
        """The server-sent events, each as a dict of its fields, with `data` decoded."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.stream("GET", f"/runs/{run_id}/events", headers=headers) as response:
            fields = {}
            for line in response.iter_lines():
                name, _, value = line.partition(": ")
                if name:
                    fields[name] = json.loads(value) if name == "data" else value
                elif fields:
                    yield fields
                    fields = {}


@contextmanager
def served(
    workspace, *, tools=(), model=None, access=None, max_runs=8, capacity=72, port=0, operator=None, **keys
):
    """Yields a Client. `operator` and `keys` hold the keys of the operator's goal."""
    started = Future()

    async def serve(listener):
        goal = Goal.read({"goal": "any", **(operator or {}), **keys}).located(workspace)
        async with Engine(tools=tools, model=model, max_runs=max_runs) as engine:
            service = RunService(engine, goal, await engine.list_tools(goal), capacity=capacity)
            server = WebServer(create_app(service, access or AccessRules([TOKEN])))
            started.set_result(server)
            await server.serve([listener])

    def main(listener):
        try:
            asyncio.run(serve(listener))
        except Exception as error:
            started.set_exception(error)

    with listen_on("127.0.0.1", port) as listener:
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=main, args=[listener], daemon=True)
        thread.start()
        server = started.result()
        try:
            with client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Gate:
    """Holds a tool or a scripted model until the test, in another thread, opens it."""

    def __init__(self):
        self._open = threading.Event()

    def open(self):
        self._open.set()

    def wait(self):
        assert self._open.wait(60)

    async def passed(self):
        while not self._open.is_set():
            await asyncio.sleep(0.01)


class Shop:
    """A tool that pays money after an approval. `paid` has its calls."""

    def __init__(self):
        self.paid = []

        @tool(permission="dangerous")
        async def refund(order: int, amount: float = 5) -> str:
            """Pay an order back."""
            self.paid.append((order, amount))
            return f"refunded {order}"

        self.tools = [refund]

    @staticmethod
    def refunds(*orders):
        return [
            {"id": f"r{order}", "tool": "refund", "args": {"order": order, "amount": 5}} for order in orders
        ]


def visit(page, client, place=""):
    page.goto(f"{client.url}/?token={TOKEN}#{place}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(control):
    """Click until a click counts. The page ignores one on a deciding control that has only just moved."""
    listen = """() => {
      window.counted = false;
      const note = (event) => (counted = !event.defaultPrevented && !!event.target.closest("button, input"));
      addEventListener("click", note, { once: true });
    }"""
    for _ in range(20):
        control.page.evaluate(listen)
        control.click()
        if control.page.evaluate("counted"):
            return
    raise AssertionError(f"every click on {control} was ignored")
