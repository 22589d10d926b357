"""Budgets, keys and recordings in whole runs."""

import pytest

from goalgraph import Engine, arun
from goalgraph.testing import ScriptedModel, call, reply
from tests.support.model_server import KEY, ModelServer, error

pytestmark = pytest.mark.anyio

PLAN = {"steps": [{"id": name, "description": f"Work on {name}"} for name in "abcdef"]}


async def test_a_spent_budget_leaves_partial_results_and_a_higher_one_goes_on(tmp_path):
    model = ScriptedModel(reply("done", input_tokens=4900, output_tokens=100))
    async with Engine(store=tmp_path, model=model) as engine:
        handle = await engine.start({"goal": "g", "plan": PLAN, "limits": {"max_tokens": 17_000}})
        stopped = await handle.result()
        finished = await (await engine.resume(stopped.run_id, limits={"max_tokens": 100_000})).result()
    assert stopped.status == "partial" and "max_tokens" in stopped.stop_reason
    assert sum(step.status == "done" for step in stopped.steps) == stopped.usage["model_calls"] == 3
    assert finished.status == "succeeded" and len(model.asked("executor")) == 6


async def test_a_rejected_key_ends_the_run_without_a_replan_and_is_not_stored(tmp_path):
    plan = {"steps": [{"id": "a", "description": "Work"}, {"id": "b", "description": "Use {{a}}"}]}
    with ModelServer(error(401, f"Incorrect API key provided: {KEY}")) as server:
        goal = {"goal": "g", "plan": plan, "model": {**server.model, "api_key": KEY}}
        result = await arun(goal, store=tmp_path)
    assert result.status == "failed" and "Set `api_key`" in result.stop_reason and len(server.requests) == 1
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_a_run_with_a_replan_is_replayed_without_its_server(tmp_path):
    scripts = {
        "planner": {"steps": [{"id": "a", "description": "Try"}, {"id": "b", "description": "Double {{a}}"}]},
        "replanner": {"reason": "Try again", "steps": [{"id": "a", "description": "Try harder"}]},
        "steps": {
            "a": [call("give_up", reason="too hard"), "21"],
            "b": [call("calculator", expression="21 * 2"), "42"],
        },
        "synthesizer": "It is 42.",
    }
    file = tmp_path / "traffic.jsonl"
    with ModelServer(**scripts) as server:
        recorded = await arun("g", model=server.model, record=file, store=None)
    replayed = await arun("g", model=server.model, replay=file, store=None)
    assert (replayed.answer, replayed.revision, replayed.usage) == ("It is 42.", 2, recorded.usage)
