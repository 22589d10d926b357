"""Real goals on a local model above 2B. It downloads 6 GB, and takes minutes for each goal.

pytest finds no file of this name by itself, so ask for it: `.venv/bin/pytest tests/models/check_smollm3.py`.
"""

from pathlib import Path

import pytest

from goalgraph.engine import Engine
from tests.support.runs import ended

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(3600)]

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo" / "goal.json"


def list_tickets() -> list[dict[str, str]]:
    """Open support tickets, each with its id, customer and text."""
    return [
        {"id": "T1", "customer": "Ada", "text": "Lovely lamp, thank you!"},
        {"id": "T2", "customer": "Bo", "text": "The chair came with a broken leg. I want my money back."},
        {"id": "T3", "customer": "Cy", "text": "Do you ship to Norway?"},
    ]


def order_total(customer: str) -> float:
    """What a customer paid for their last order, in euros."""
    return {"Ada": 39.0, "Bo": 184.5, "Cy": 12.0}[customer]


@pytest.fixture(scope="module")
async def engine():
    """One for all tests, so that the model is loaded, and reads the worked examples, only once."""
    async with Engine(store=None, model="local/HuggingFaceTB/SmolLM3-3B") as engine:
        yield engine


async def test_a_sub_agent_reads_what_no_call_can_pick_out(engine):
    goal = "Read the tickets and find the customer who asks for a refund. How much did that customer pay?"
    result = await ended(engine.start(goal, tools=[list_tickets, order_total]))
    assert result.status == "succeeded" and "184.5" in result.answer
    attempts = [attempt for step in result.record.steps.values() for attempt in step.attempts.values()]
    assert any(attempt.model_calls for attempt in attempts)  # planned as one, or taking over a faulty call


async def test_it_plans_the_demo(engine):
    result = await ended(engine.start(DEMO))
    assert result.status == "succeeded" and "23775" in result.answer


async def test_a_sub_agent_calls_tools_and_answers_from_their_results(engine):
    goal = "Who paid more for their last order, Ada or Cy, and how much was it?"
    plan = {"steps": [{"id": "find", "description": goal}], "answer": "{{find}}"}
    result = await ended(engine.start(goal, plan=plan, tools=[order_total]))
    assert result.status == "succeeded" and "Ada" in result.answer and "39" in result.answer


async def test_it_repairs_faulty_code(engine):
    steps = [
        {"id": "a", "tool": "order_total", "args": {"customer": "Ada"}},
        {"id": "b", "code": "sum(a, 5, 2)"},
    ]
    goal = "What does Ada's last order come to with 5 euros for shipping and 2 for wrapping?"
    result = await ended(engine.start(goal, plan={"steps": steps, "answer": "{{b}}"}, tools=[order_total]))
    assert (result.status, result.answer) == ("succeeded", 46)


async def test_a_takeover_finds_another_source_and_hands_on_a_number(engine):
    def fx_main(currency: str) -> float:
        """Dollars for one unit of a currency."""
        raise RuntimeError("service is down")

    def fx_backup(currency: str) -> float:
        """Dollars for one unit of a currency, from the second source."""
        return 1.25

    steps = [{"id": "a", "tool": "fx_main", "args": {"currency": "GBP"}}, {"id": "b", "code": "80 * a"}]
    goal, plan = "What are 80 pounds (GBP) in dollars?", {"steps": steps, "answer": "{{b}}"}
    result = await ended(engine.start(goal, plan=plan, tools=[fx_main, fx_backup]))
    assert (result.status, result.answer) == ("succeeded", 100)
