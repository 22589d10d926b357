"""The main job with a real model. The goals were chosen to be within the reach of so small a one."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from goalgraph.agent.prompting import worked_examples
from goalgraph.engine import Engine
from tests.support.needs import need
from tests.support.runs import ended

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SMALL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
PLANETS = [str(EXAMPLES / "demo" / "planets.py"), "calculator"]


def protons(element: str) -> int:
    """Protons in an atom of a chemical element."""
    return {"gold": 79, "iron": 26, "neon": 10, "tin": 50}[element.lower()]


def assert_planned_and_parallel(result, lookups):
    *first, last = result.record.steps.values()
    assert result.status == "succeeded" and result.usage["model_calls"] == 1
    assert len(first) == lookups and last.node.needs == [step.id for step in first]
    assert max(step.started for step in first) < min(step.finished for step in first)


@pytest.mark.slow
async def test_the_local_model_plans_three_goals_and_routes_round_a_source_that_is_down():
    """In one test, so that the model is loaded, and reads the worked examples, only once."""
    need(find_spec("xllamacpp"), "the `local` extra is not installed")
    async with Engine(store=None) as engine:
        result = await ended(engine.start(EXAMPLES / "demo" / "goal.json", model=SMALL))
        assert "23775" in result.answer
        assert_planned_and_parallel(result, 3)

        goal = "How many km more is the diameter of Earth than the diameter of Mars?"
        result = await ended(engine.start(goal, tools=PLANETS, model=SMALL))
        assert "5964 km" in result.answer
        assert_planned_and_parallel(result, 2)

        result = await ended(engine.start(EXAMPLES / "source_down" / "goal.json", model=SMALL))
        assert result.answer == "Saturn is 113744 km wider than Mars."
        repair = result.history[1]
        assert (
            "503" in repair["trigger"]["error"]
            and repair["changed"] == ["saturn"]
            and "mars" in repair["kept"]
        )

        engine.registry.add(protons)
        goal = "What is the total of the protons in gold, iron and neon?"
        result = await ended(engine.start(goal, tools=["calculator"], model=SMALL))
        assert "115" in result.answer
        assert_planned_and_parallel(result, 3)


@pytest.mark.parametrize("package", ["planner", "replanner", "agent", "executor"])
def test_the_worked_examples_are_about_other_subjects(package):
    text = str(worked_examples(package)).lower()
    assert not [
        word for word in ("planet", "diameter", "mars", "observatory", "proton", "gold") if word in text
    ]


async def test_the_example_without_a_model():
    async with Engine(store=None) as engine:
        result = await ended(engine.start(EXAMPLES / "no_model" / "goal.json"))
    assert result.answer == "On average, a giant planet is 10 times as wide as a rocky one."
    assert result.usage["model_calls"] == 0
