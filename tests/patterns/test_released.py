"""A pattern's run that an earlier release left waiting goes on."""

import pytest

from goalgraph import Context, Engine, tool
from goalgraph.patterns import Agent, team
from goalgraph.patterns.team_tools import escalate
from goalgraph.testing import ScriptedModel, call


@pytest.mark.anyio
async def test_a_team_goes_on_although_its_tools_have_gained_arguments(monkeypatch):
    async def as_released(problem: str, context: Context) -> None: ...

    model = ScriptedModel(steps={"team/a": [call("team.escalate", problem="Pay?"), "paid"], "team/b": "."})
    goal = team(Agent("a"), Agent("b")).goal("Work")
    async with Engine(model=model) as engine:
        with monkeypatch.context() as patch:
            patch.setitem(vars(escalate), "digests", tool(as_released).digests)
            assert (await (await engine.start(goal)).result()).status == "waiting"
        result = await (await engine.answer("last", "yes", goal=goal)).result()
    assert result.answer == {"a": "paid", "b": "."}
