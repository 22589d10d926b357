import asyncio
import os
import shutil
from pathlib import Path

import pytest

from tests.support.runs import goal_of, until
from tests.support.stage import step

pytestmark = pytest.mark.anyio


async def test_no_side_effect_follows_the_loss_of_the_shared_storage(engine, workers, stage):
    async with workers():
        goal = goal_of(step("first", after="go"), step("second", tool="effect", depends_on=["first"]))
        handle = await engine.start(goal)
        await stage.wait("first began")
        shutil.rmtree(next(Path(os.environ["GOALGRAPH_HOME"]).rglob(handle.run_id)))
        stage.cue("go")
        await asyncio.wait_for(until(handle.record.warnings), 20)
        assert "the run's log was deleted" in handle.record.warnings()[0]
        assert (await handle.cancel()).status == "cancelled"
        assert "log was deleted" in (await handle.result()).stop_reason
    assert stage.calls["second"] == 0
