"""The planner sees the shapes of earlier results, whichever driver ran the calls."""

import pytest

from goalgraph.testing import ScriptedModel
from tests.support.runs import ended

pytestmark = pytest.mark.anyio


async def test_a_later_run_is_shown_the_shape_but_not_the_values(open_engine):
    step = {"id": "a", "tool": "act", "args": {"name": "a", "value": [{"who": "Ada Lovelace", "days": 3}]}}
    model = ScriptedModel(planner={"steps": [step], "answer": "ok"})
    async with open_engine(model) as engine:
        for _ in range(2):
            assert (await ended(engine.start("Echo"))).status == "succeeded"
    first, second = (str(request.messages) for request in model.asked("planner"))
    assert "who: string" not in first
    assert "-> seen [{who: string, days: integer}]" in second
    assert "Lovelace" not in second
