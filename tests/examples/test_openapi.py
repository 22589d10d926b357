"""A real OpenAPI service on loopback, through the real bridge."""

import socket
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi import FastAPI, HTTPException

from goalgraph import Engine

GOAL = Path(__file__).parents[2] / "examples" / "openapi" / "goal.json"


@pytest.fixture
def deleted(monkeypatch):
    app, deleted = FastAPI(), []

    @app.get("/orders/{order}", operation_id="get_order")
    def get_order(order: str) -> dict[str, int]:
        if order != "A-1":
            raise HTTPException(404, "no such order")
        return {"price": 20}

    @app.delete("/orders/{order}", operation_id="delete_order")
    def delete_order(order: str) -> None:
        deleted.append(order)

    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        monkeypatch.setenv("OPENAPI_URL", f"http://127.0.0.1:{listening.getsockname()[1]}/openapi.json")
        monkeypatch.setenv("PYTHON", sys.executable)
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        yield deleted
        server.should_exit = True
        thread.join()


@pytest.mark.anyio
@pytest.mark.slow
async def test_reads_run_errors_fail_and_writes_wait(deleted):
    plan = [
        {"id": "found", "tool": "api.get_order", "args": {"order": "A-1"}},
        {"id": "missing", "tool": "api.get_order", "args": {"order": "B-9"}},
        {"id": "delete", "tool": "api.delete_order", "args": {"order": "A-1"}},
    ]
    async with Engine(model="none") as engine:
        result = await (await engine.start(GOAL, plan=plan)).result()
    assert result.steps["found"].output == {"price": 20}
    assert "no such order" in result.steps["missing"].error
    assert [question["tool"] for question in result.waiting] == ["api.delete_order"] and deleted == []
