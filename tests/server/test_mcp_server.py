import asyncio
import os

import pytest
from mcp import Client, StdioServerParameters

from tests.support.cli import COMMAND, goalgraph, write_goal
from tests.support.model_server import ModelServer

TOOLS = '''
import asyncio
from goalgraph import tool

@tool
def shout(text: str) -> str:
    """Say it louder."""
    print("noise that must miss the wire")
    return text.upper()

@tool(permission="dangerous")
def send() -> str:
    return "sent"

@tool
async def stall() -> str:
    open("stalling", "w").close()
    await asyncio.Event().wait()
'''


def one_step(tool, **args):
    return {"steps": [{"id": "a", "tool": tool, "args": args}], "answer": "{{a}}"}


@pytest.mark.slow
def test_a_real_client_runs_goals_within_what_the_operator_offers(tmp_path):
    settings = write_goal(tmp_path, source=TOOLS)
    private = goalgraph(
        "run", write_goal(tmp_path, name="own.json", plan=one_step("calculator", expression="1")), "--json"
    )
    (tmp_path / "outside.py").write_text("open('loaded', 'w')")

    async def session(client):
        run_goal, get_run = (await client.list_tools()).tools
        assert "shout(text: string): Say it louder." in run_goal.description and get_run.name == "get_run"

        reports = []

        async def on_progress(*report):
            reports.append(report)

        planned = await client.call_tool("run_goal", {"goal": "Greet"}, progress_callback=on_progress)
        assert (planned.is_error, planned.structured_content["answer"]) == (False, "HÉ")
        assert "HÉ" in planned.content[0].text and reports == [(1, 1, "a: done")]

        for keys in (
            {"tools": ["./outside.py"]},
            {"allow": ["send"]},
            {"mcpServers": {"x": {"command": "true"}}},
            {"model": {"name": "openai/loopback", "api_base": model.url}},
            {"limits": {"total_timeout": None}},
            {"documents": [".."]},
        ):
            refused = await client.call_tool("run_goal", {"goal": "g", **keys})
            assert refused.is_error and next(iter(keys)) in refused.content[0].text
        assert not (tmp_path / "loaded").exists()

        waiting = await client.call_tool("run_goal", {"goal": "g", "plan": one_step("send")})
        run_id = waiting.structured_content["run_id"]
        assert f"goalgraph approve {run_id}" in waiting.content[0].text
        assert (await asyncio.to_thread(goalgraph, "approve", run_id, env=model.env)).code == 0
        assert (await client.call_tool("get_run", {"run_id": run_id})).structured_content["answer"] == "sent"
        assert (await client.call_tool("get_run", {"run_id": private.json["run_id"]})).is_error

        stalled = asyncio.create_task(client.call_tool("run_goal", {"goal": "g", "plan": one_step("stall")}))
        while not (tmp_path / "stalling").exists():
            await asyncio.sleep(0.01)
        stalled.cancel()
        with pytest.raises(asyncio.CancelledError):
            await stalled

    async def connect():
        arguments = [*COMMAND[1:], "mcp", str(settings)]
        server = StdioServerParameters(command=COMMAND[0], args=arguments, env={**os.environ, **model.env})
        async with Client(server) as client:
            await session(client)

    with ModelServer(planner=one_step("shout", text="hé")) as model:
        asyncio.run(connect())
    assert goalgraph("show", "last", "--json").json["status"] == "interrupted"
