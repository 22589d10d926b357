"""A simulation: four ways to do the same look-ups, with scripted replies from a loopback model server."""

import asyncio
import json
import operator
import tempfile
import time
from typing import Annotated, TypedDict

import aiohttp
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.speed.agent_tasks import ANSWER, LOOKUP, Pace, compact, tasks
from benchmarks.speed.timing import print_row, print_table
from goalgraph import Engine, tool
from tests.support.model_server import ModelServer

GOAL = "Look up each topic, follow where it leads, and say what the sources say."


class Client:
    """A bare HTTP client, so that the other three pay for no framework's model layer."""

    def __init__(self, session, server):
        self._session, self._url = session, f"{server.url}/chat/completions"
        self.calls = self.input_tokens = self.output_tokens = 0

    async def ask(self, messages, **fields):
        async with self._session.post(self._url, json={"messages": messages, **fields}) as response:
            body = await response.json()
        self.calls += 1
        self.input_tokens += body["usage"]["prompt_tokens"]
        self.output_tokens += body["usage"]["completion_tokens"]
        return body["choices"][0]["message"]


async def outcome(task, args):
    try:
        return await task.lookup(**args)
    except ValueError as error:
        return f"error: {error}"


async def agent_loop(task, client):
    messages = [{"role": "user", "content": GOAL}]
    while True:
        message = await client.ask(messages, tools=[{"type": "function", "function": LOOKUP}])
        calls = message.get("tool_calls")
        if not calls:
            return
        results = await asyncio.gather(
            *(outcome(task, json.loads(c["function"]["arguments"])) for c in calls)
        )
        messages.append(message)
        for call, result in zip(calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


class Progress(TypedDict):
    steps: Annotated[dict, operator.or_]
    outputs: Annotated[dict, operator.or_]


async def plan_and_execute(task, client):
    """On LangGraph: plan, run each wave of ready steps as direct calls, replan after a failure, answer."""

    async def ask(request, state):
        content = f"{request}\nGoal: {GOAL}\nTools: {compact(LOOKUP)}\nSo far: {compact(state)}"
        return (await client.ask([{"role": "user", "content": content}]))["content"]

    async def plan(state):
        written = json.loads(await ask("Write the steps that are left, as JSON.", state))["steps"]
        return {
            "steps": {step["id"]: step for step in written},
            "outputs": {step["id"]: None for step in written},
        }

    async def execute(step):
        return {"outputs": {step["id"]: await outcome(task, step["args"])}}

    async def answer(state):
        await ask("Answer the goal.", state)

    def route(state):
        outputs = state["outputs"]
        if any(output and output.startswith("error") for output in outputs.values()):
            return "plan"
        sends = []
        for step in state["steps"].values():
            topic = step["args"]["topic"]
            topic = outputs[topic.strip("{}")] if topic.startswith("{{") else topic
            if outputs[step["id"]] is None and topic is not None:
                sends.append(Send("execute", {"id": step["id"], "args": {**step["args"], "topic": topic}}))
        return sends or "answer"

    builder = StateGraph(Progress)
    for node in (plan, execute, answer):
        builder.add_node(node)
    builder.add_node("gather", lambda state: None)
    for source, target in ((START, "plan"), ("plan", "gather"), ("execute", "gather"), ("answer", END)):
        builder.add_edge(source, target)
    builder.add_conditional_edges("gather", route)
    await builder.compile().ainvoke({"steps": {}, "outputs": {}})


async def with_peer(task, work, script):
    with ModelServer(script) as server:
        async with aiohttp.ClientSession() as session:
            client = Client(session, server)
            began = time.perf_counter()
            await work(task, client)
            return time.perf_counter() - began, client.calls, client.input_tokens, client.output_tokens


async def with_goalgraph(task, template):
    scripts = {
        "planner": task.plan(template),
        "executor": task.takeover(),
        "synthesizer": task.pace.streamed(ANSWER),
    }
    with ModelServer(**scripts) as server, tempfile.TemporaryDirectory() as folder:
        async with Engine(
            store=folder, tools=[tool(task.lookup, idempotent=True)], model=server.model
        ) as engine:
            began = time.perf_counter()
            result = await (await engine.start(GOAL)).result()
            seconds = time.perf_counter() - began
    assert result.ok, result
    return seconds, *(result.usage[key] for key in ("model_calls", "input_tokens", "output_tokens"))


CONTENDERS = {
    "ReAct": lambda task: with_peer(task, agent_loop, task.one_call_a_turn()),
    "parallel tool calls": lambda task: with_peer(task, agent_loop, task.all_ready_calls_a_turn()),
    "LangGraph plan-and-execute": lambda task: with_peer(
        task, plan_and_execute, [task.plan(), *[task.patch()] * task.fails, task.pace.streamed(ANSWER)]
    ),
    "goalgraph, written answer": lambda task: with_goalgraph(task, template=False),
    "goalgraph, answer template": lambda task: with_goalgraph(task, template=True),
}


async def simulation(options):
    instant = Pace(0, 0, 0)
    for contender in CONTENDERS.values():  # so that no row pays for an import
        await contender(list(tasks(instant))[1])
    pace = instant if options.quick else Pace()
    title = (
        f"Simulation: seconds (model calls, tokens in + out), at {pace.first_token:g} s to the first token, "
        f"{pace.per_token * 1000:g} ms a token and {pace.tool:g} s a tool call on average"
    )
    print_table(title, ["task", *CONTENDERS], [])
    for task in tasks(pace):
        cells = []
        for contender in CONTENDERS.values():
            seconds, calls, tokens_in, tokens_out = await contender(task)
            task.check()
            cells.append(f"{seconds:.2f} ({calls}, {tokens_in:,} + {tokens_out})")
        print_row([task.name, *cells])
