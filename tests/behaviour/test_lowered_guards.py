"""A resume does not go on with weaker guards than the run had, unless it is forced."""

import pytest

from goalgraph import InputError, tool
from tests.support.runs import ended
from tests.support.stage import step

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        ({"permission": "dangerous"}, "pay was dangerous, and is now safe"),
        ({"allow_args": {"name": ["pay"]}}, "pay has lost a list of allowed values for 'name'"),
    ],
)
async def test_a_lowered_guard_needs_force(open_engine, stage, before, complaint):
    act = stage.tools()[0].function
    steps = [{"id": "go", "ask": "Go?"}, step("pay", "{{go}}", tool="pay")]
    stage.tools = lambda: [tool(act, name="pay", **before)]
    async with open_engine() as engine:
        await ended(engine.start({"goal": "a test", "plan": steps}))
    stage.tools = lambda: [tool(act, name="pay")]
    async with open_engine() as engine:
        with pytest.raises(InputError, match=complaint):
            await engine.answer("last", "yes")
        assert not stage.calls
        result = await ended(engine.answer("last", "yes", force=True))
    assert result.ok and complaint in result.warnings[0]
