"""Patterns that are offered as tools."""

import pytest

from goalgraph.patterns import Agent, for_each, loop, parallel, team
from goalgraph.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio


@pytest.fixture
def run_pattern(drive, stage):
    async def run_pattern(pattern, given, model="none"):
        stage.tools = lambda: [pattern.as_tool("flow")]
        step = {"id": "f", "tool": "flow", "args": {"input": given}, "on_error": "fail"}
        return await drive([step], answer="{{f}}", model=model)

    return run_pattern


async def test_items_branches_and_feedback(run_pattern):
    grow = loop(
        lambda text, feedback="-": text + feedback, until=lambda text, round: (round == 2, f"{round}")
    )
    result = await run_pattern(for_each(parallel(grown=grow, size=len)), ["a", "bc"])
    assert result.answer == [{"grown": "a-1", "size": 1}, {"grown": "bc-1", "size": 2}]


async def test_a_team_with_a_choice_of_tools_and_a_handover(run_pattern):
    def in_turn(turn):
        return ["team.receive"] if turn < 3 else ["team.escalate"]

    escalation = call("team.escalate", problem="Too much")
    model = ScriptedModel(
        steps={
            "f/team/boss": [call("team.notify", to="clerk", text="Refund", data=900), "asked"],
            "f/team/clerk": [escalation, call("team.receive"), escalation],
            "f/team/clerk/boss": ["refunded"],
        }
    )
    crew = team(Agent("boss"), Agent("clerk", choose_tools=in_turn, max_turns=4), hub="boss")
    result = await run_pattern(crew, "Help", model)
    assert (result.answer, result.warnings) == ({"boss": "asked", "clerk": "refunded"}, [])
    assert "team.escalate may not be called in this turn" in model.asked(step="f/team/clerk")[1].text
