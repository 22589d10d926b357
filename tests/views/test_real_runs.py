"""The views of real runs after each of their events, as the live page would draw them."""

import asyncio
import json

import pytest

from goalgraph import Engine, Retry, ToolError, tool
from goalgraph.patterns import loop
from goalgraph.record import RunRecord, fold_event
from goalgraph.testing import ScriptedModel, call
from goalgraph.views.details import StepDetails, details_text
from goalgraph.views.graph import graph_at
from goalgraph.views.history import history_text
from goalgraph.views.page import page_data
from goalgraph.views.render import render_graph
from goalgraph.views.why import why_json, why_text

pytestmark = pytest.mark.anyio


def echo_step(step_id, value, **keys):
    return {"id": step_id, "tool": "echo", "args": {"value": value}, "on_error": "fail", **keys}


PLAN = [
    echo_step("list", ["x", "bad", "z"], locks=["db"]),
    {
        "id": "each",
        "for_each": "{{list}}",
        "max_parallel": 2,
        "steps": [echo_step("in", "{{item}}"), echo_step("out", "{{in}}")],
    },
    echo_step("flaky", "retry", locks=["db"]),
    echo_step("never", 1, when=False),
    echo_step("slow", "slow"),
    echo_step("first", 1, depends_on=["slow", "flaky"], join="any"),
    {"id": "agent", "description": "Think", "depends_on": ["each", "never"]},
    {"id": "ask", "ask": "Go on?", "depends_on": ["agent"]},
]


def check_every_moment(events):
    record = RunRecord()
    for event in events:
        fold_event(record, event)
        page = json.loads(json.dumps(page_data(record)))
        assert page["why"]["critical_path"]["seconds"] <= record.seconds + 1e-9
        for row in page["timeline"]:
            assert all(0 <= start <= end <= record.seconds + 1e-4 for _, start, end in row["segments"]), row
    for step in record.steps:
        assert step in details_text(StepDetails(record).of_step(step))
    assert history_text(record) and why_text(record) and details_text(StepDetails(record).of_planning())


async def test_a_run_with_a_review_a_fan_out_a_race_a_replan_and_a_rerun():
    tries = []

    @tool(idempotent=True)
    async def echo(value: object) -> object:
        """Give it back."""
        if value == "bad":
            raise ToolError("a bad item")
        if value == "retry" and not tries:
            tries.append(value)
            raise Retry("busy", after=0.01)
        await asyncio.sleep(60 if value == "slow" else 0)
        return value

    model = ScriptedModel(
        "Done.",
        planner={"steps": PLAN},
        replanner={"reason": "Leave it out", "steps": [echo_step("each[1]", "y")]},
        steps={"agent": [call("echo", value=1), "One.", "One again."]},
    )
    async with Engine(store=None, tools=[echo], model=model) as engine:
        result = await (await engine.start("Everything", review=True)).result()
        assert "○" in render_graph(result.record, "text") and "← each, never" in render_graph(
            result.record, "text"
        )
        while result.status == "waiting":
            asks = result.waiting[0]["kind"] == "ask"
            result = await (await (engine.answer("last", "yes") if asks else engine.approve("last"))).result()
        assert (result.status, result.revision) == ("succeeded", 2), result.stop_reason
        rerun = await (await engine.rerun("last", "ask")).result()

    check_every_moment(result.record.events)
    check_every_moment(rerun.record.events)
    assert 'echo(value="z")' in render_graph(result.record, "text")
    why = why_json(result.record)
    kinds = [part["kind"] for part in why["critical_path"]["parts"]]
    assert kinds[:2] == ["planning", "person"] and "replanning" in kinds and kinds[-1] == "answering"
    assert {"person", "retry"} <= why["waits"].keys()


async def test_the_rounds_of_a_loop_are_drawn_one_after_another():
    def longer(text):
        return text + "!"

    async with Engine(store=None) as engine:
        result = await (await engine.start(loop(longer, rounds=3).goal("Hi"))).result()
    check_every_moment(result.record.events)
    first, second, third = graph_at(result.record).by_parent()["loop"]
    assert (first.needs, second.needs, third.needs) == ([], [first.id], [second.id])
    assert "Why it stopped" in details_text(StepDetails(result.record).of_step("loop"))
