"""One graph, written for each library in the way that library advises.

Each builder takes a workload and gives an async function that runs it. The peers' graphs are built and
compiled beforehand and untimed, while goalgraph reads and validates its plan on the clock.
"""

import asyncio
import operator
import uuid
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

import aiosqlite
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from pydantic_graph import GraphBuilder, reduce_null

from goalgraph import Engine, tool
from goalgraph.bench.measuring import NO_TIME_LIMITS
from goalgraph.plan.analysis import dependents_of, topological


class Body:
    """The work of every step, which also counts that each was done once."""

    def __init__(self, waits=True):
        self.runs = 0
        self.work = self._wait if waits else self._do_nothing

    async def _wait(self, seconds: float) -> int:
        """Wait. At 0 seconds, that is one turn of the event loop."""
        self.runs += 1
        await asyncio.sleep(seconds)
        return 1

    async def _do_nothing(self, seconds: float) -> int:
        """Return at once."""
        self.runs += 1
        return 1


def edges(workload):
    needs = {name: list(step.needs) for name, step in workload.tasks.items()}
    return {name: needs[name] for name in topological(needs)}


@asynccontextmanager
async def goalgraph(workload, body, folder=None, fsync=False, slots=None):
    steps = [
        {"id": name, "tool": "work", "args": {"seconds": step.seconds}, "depends_on": list(step.needs)}
        for name, step in workload.tasks.items()
    ]
    goal = {"goal": workload.name, "limits": {**NO_TIME_LIMITS, "max_parallel": slots}, "plan": steps}
    # The intent to call a tool that is not idempotent is synced to disk first.
    async with Engine(
        store=folder, tools=[tool(body.work, name="work", idempotent=not fsync)], model="none"
    ) as engine:

        async def run():
            assert (await (await engine.start(goal)).result()).ok

        yield run


@asynccontextmanager
async def bare_asyncio(workload, body):
    order = edges(workload)

    async def run():
        tasks = {}

        async def step(name):
            for need in order[name]:
                await tasks[need]
            return await body.work(workload.tasks[name].seconds)

        async with asyncio.TaskGroup() as group:
            for name in order:
                tasks[name] = group.create_task(step(name))

    yield run


@asynccontextmanager
async def checkpointer(folder, fsync):
    if folder is None:
        yield None
        return
    async with aiosqlite.connect(folder / "langgraph.db") as connection:
        saver = AsyncSqliteSaver(connection)
        await saver.setup()
        await connection.execute(f"PRAGMA synchronous={'FULL' if fsync else 'NORMAL'}")
        yield saver


def invoker(graph, given, saver):
    options = {"durability": "sync"} if saver else {}

    async def run():
        config = {"recursion_limit": 10**6, "configurable": {"thread_id": uuid.uuid4().hex}}
        await graph.ainvoke(given, config, **options)

    return run


class Count(TypedDict):
    done: Annotated[int, operator.add]


@asynccontextmanager
async def langgraph_state_graph(workload, body, folder=None, fsync=False):
    def node(seconds):
        async def step(state):
            return {"done": await body.work(seconds)}

        return step

    order = edges(workload)
    dependents = dependents_of(order)
    builder = StateGraph(Count)
    for name, needs in order.items():
        builder.add_node(name, node(workload.tasks[name].seconds))
        builder.add_edge(needs if len(needs) > 1 else needs[0] if needs else START, name)
        if not dependents[name]:
            builder.add_edge(name, END)
    async with checkpointer(folder, fsync) as saver:
        yield invoker(builder.compile(checkpointer=saver), {"done": 0}, saver)


@asynccontextmanager
async def langgraph_task(workload, body, folder=None, fsync=False):
    order = edges(workload)

    @task
    async def work(seconds):
        return await body.work(seconds)

    async def flow(_):
        futures = {}

        async def step(name):
            for need in order[name]:
                await futures[need]
            return await work(workload.tasks[name].seconds)

        for name in order:
            futures[name] = asyncio.ensure_future(step(name))
        return sum(await asyncio.gather(*futures.values()))

    async with checkpointer(folder, fsync) as saver:
        yield invoker(entrypoint(checkpointer=saver)(flow), 0, saver)


@asynccontextmanager
async def pydantic_graph(workload, body):
    def node(seconds):
        async def step(ctx):
            return await body.work(seconds)

        return step

    order = edges(workload)
    dependents = dependents_of(order)
    builder = GraphBuilder()
    steps = {name: builder.step(node(workload.tasks[name].seconds), node_id=name) for name in order}
    entries = dict(steps)
    for name, needs in order.items():
        if len(needs) > 1:
            entries[name] = builder.join(reduce_null, initial=None, node_id=f"before {name}")
            builder.add_edge(entries[name], steps[name])
    last = builder.end_node
    if sum(not following for following in dependents.values()) > 1:
        last = builder.join(reduce_null, initial=None, node_id="before the end")
        builder.add_edge(last, builder.end_node)
    builder.add(builder.edge_from(builder.start_node).to(*(steps[name] for name in order if not order[name])))
    for name, following in dependents.items():
        builder.add(builder.edge_from(steps[name]).to(*([entries[each] for each in following] or [last])))
    graph = builder.build()

    async def run():
        await graph.run()

    yield run


DURABLE = {
    "goalgraph": goalgraph,
    "LangGraph StateGraph": langgraph_state_graph,
    "LangGraph @task": langgraph_task,
}
ALL = {**DURABLE, "pydantic-graph": pydantic_graph, "bare asyncio": bare_asyncio}
