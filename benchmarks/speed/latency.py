"""Delays that a user would feel: starting up, reacting to a failure, a loop held up by many streams."""

import asyncio
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.timing import print_table
from goalgraph import Engine, tool
from goalgraph.testing import reply
from tests.support.model_server import ModelServer
from tests.support.providers import STAND_INS


async def start_up(options):
    with tempfile.TemporaryDirectory() as folder:
        step = {"id": "sum", "tool": "calculator", "args": {"expression": "1 + 1"}}
        goal = Path(folder, "goal.json")
        goal.write_text(json.dumps({"goal": "Add", "model": "none", "plan": [step]}))
        commands = {
            "`from pydantic import BaseModel`": ["-c", "from pydantic import BaseModel"],
            "`goalgraph --help`": ["-m", "goalgraph", "--help"],
            "`goalgraph run`, model `none`": ["-m", "goalgraph", "run", str(goal)],
        }
        environment = {**os.environ, "GOALGRAPH_HOME": folder}
        samples = {name: [] for name in commands}
        for _ in range(1 if options.quick else 21):
            for name, words in commands.items():
                began = time.perf_counter()
                subprocess.run([sys.executable, *words], env=environment, check=True, capture_output=True)
                samples[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    base = next(iter(medians.values()))
    rows = [[name, f"{seconds * 1000:.0f}", f"{seconds / base:.1f}"] for name, seconds in medians.items()]
    print_table("Start-up", ["command", "ms", "ratio"], rows)


async def first_request(options):
    """From the start of `goalgraph run` until the planner's request arrives, by provider."""
    arrivals = []

    def planner(request):
        arrivals.append(time.perf_counter())
        return {"steps": [], "answer": "Hello"}

    kinds = {"an OpenAI-compatible server": ModelServer, **STAND_INS}
    samples = {name: [] for name in kinds}
    own = {k: v for k, v in os.environ.items() if not k.endswith(("_API_KEY", "_API_BASE", "_BASE_URL"))}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 if options.quick else 11):
            for name, kind in kinds.items():
                with kind(planner=planner) as server:
                    # Or OpenAI's stand-in would count as one more compatible server.
                    as_hosted = "import goalgraph.models.connector as c; c._OPENAI_HOST = '127.0.0.1'; "
                    start = (
                        f"{as_hosted if name == 'openai' else ''}from goalgraph.cli.main import main; main()"
                    )
                    environment = {**own, **server.env, "GOALGRAPH_HOME": folder}
                    command, began = [sys.executable, "-c", start, "run", "Say hello"], time.perf_counter()
                    subprocess.run(command, env=environment, check=True, capture_output=True)
                    samples[name].append(arrivals[-1] - began)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    base = next(iter(medians.values()))
    rows = [[name, f"{seconds * 1000:.0f}", f"{seconds / base:.2f}"] for name, seconds in medians.items()]
    print_table("From the command's start to the first request", ["provider", "ms", "ratio"], rows)


async def failure_to_replanner(options):
    failed, asked = [], []

    @tool(idempotent=True)
    async def fetch(works: bool = True) -> int:
        """Fail on request, a moment after the start."""
        await asyncio.sleep(0.3)
        if not works:
            failed.append(time.perf_counter())
            raise ValueError("the source is down")
        return 1

    def replanner(request):
        asked.append(time.perf_counter())
        return {"reason": "try again", "steps": [{"id": "s0", "tool": "fetch"}]}

    steps = [
        {"id": f"s{n}", "tool": "fetch", "args": {"works": n > 0}, "on_error": "fail"} for n in range(25)
    ]
    goal = {"goal": "Fetch", "plan": {"steps": steps, "answer": "{{s0}}"}}
    with ModelServer(replanner=replanner) as server, tempfile.TemporaryDirectory() as folder:
        async with Engine(store=folder, tools=[fetch], model=server.model) as engine:
            for _ in range(2 if options.quick else 15):
                assert (await (await engine.start(goal)).result()).ok
    first, *later = [(end - start) * 1000 for start, end in zip(failed, asked, strict=True)]
    rows = [[f"{first:.1f}", f"{statistics.median(later):.1f}", f"{max(later):.1f}"]]
    print_table(
        "From a failure to the replanner's request arriving, in ms", ["first", "median", "worst"], rows
    )


def serve_streams(pipe, seconds):
    with ModelServer(reply("sixteen letters " * 200, duration=seconds)) as server:
        pipe.send(server.model)
        pipe.recv()


async def many_streams(options):
    agents = 5 if options.quick else 200
    gaps = []

    async def watch():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            gaps.append(time.perf_counter() - before)

    def goal(width):
        steps = [{"id": f"s{n}", "description": f"Write note {n}"} for n in range(width)]
        return {"goal": "Write", "limits": {"max_parallel": None}, "plan": {"steps": steps, "answer": "done"}}

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=serve_streams, args=(theirs, 0.1 if options.quick else 3), daemon=True
    )
    process.start()
    with tempfile.TemporaryDirectory() as folder:
        async with Engine(store=folder, model={**ours.recv(), "stream": True}) as engine:
            await (await engine.start(goal(1))).result()
            watcher = asyncio.create_task(watch())
            result = await (await engine.start(goal(agents))).result()
            watcher.cancel()
    ours.send("stop")
    process.join()
    assert result.ok, result
    headings = ["sub-agents", "chunks each", "longest stall of the loop, ms"]
    print_table("Sub-agents streaming at once", headings, [[agents, 200, f"{max(gaps) * 1000:.0f}"]])
