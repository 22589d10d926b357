"""What is different about a run whose model is on this machine. The model is scripted."""

import pytest

from goalgraph.executor.preparation import settings_of
from goalgraph.plan.goal import Goal
from goalgraph.testing import ScriptedModel

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("local", "limits", "timeouts"),
    [
        (False, {}, (600, 120)),
        (True, {}, (None, None)),
        (True, {"step_timeout": 120}, (None, 120)),
        (True, {"total_timeout": 600, "step_timeout": 50}, (600, 50)),
    ],
)
async def test_only_the_default_timeouts_are_lifted(drive, monkeypatch, local, limits, timeouts):
    seen = set()

    def watched(kit):
        settings = settings_of(kit)
        seen.add((settings.total_timeout, settings.step_timeout))
        return settings

    for module in ("executor.driver", "temporal.worker.bookkeeping"):
        monkeypatch.setattr(f"goalgraph.{module}.settings_of", watched)
    model = ScriptedModel("Done.")
    model.traits = model.traits._replace(local=local)
    result = await drive([{"id": "a", "description": "Work"}], model=model, answer="{{a}}", limits=limits)
    assert result.answer == "Done." and seen == {timeouts}
    assert (" in all" in model.asked(step="a")[0].text) == bool(timeouts[1])
    assert Goal.read(result.record.goal).limits.chosen_timeouts() == limits  # what a resume reads
