"""Workers are upgraded while runs are live, and then replay those runs' histories with the new code.

history.json is released data, and is never recorded anew. If it no longer replays, guard the change with
`workflow.patched`.
"""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from goalgraph.journal.shared_log import SharedStorage
from goalgraph.temporal.shared.connection import data_converter
from goalgraph.temporal.worker.worker import RUNNER
from goalgraph.temporal.worker.workflow import RunWorkflow
from goalgraph.testing import ScriptedModel
from tests.support.runs import ended
from tests.support.stage import step
from tests.support.temporal import histories

pytestmark = pytest.mark.anyio
KEPT = Path(__file__).with_name("history.json")


async def replay(history, folder):
    converter = data_converter(SharedStorage(str(folder)))
    replayer = Replayer(
        workflows=[RunWorkflow],
        workflow_runner=RUNNER,
        data_converter=converter,
        debug_mode=True,
        build_id="test",  # the default is a hash of every loaded module, which takes seconds
    )
    await replayer.replay_workflow(history)


async def test_the_kept_history_replays(tmp_path):
    await replay(WorkflowHistory.from_json("goalgraph/0/0", KEPT.read_text()), tmp_path)


async def test_a_new_history_replays(engine, workers, client, tmp_path):
    steps = [
        step("broken", fail=True),
        step("items", "{{item}}", for_each=["{{broken}}", 2]),
        step("loser", after="never"),
        step("winner", depends_on=["loser", "items"], join="any"),
        step("hangs", after="never", timeout=0.2, optional=True),
        step("send", tool="risky", depends_on=["winner"]),
    ]
    model = ScriptedModel(
        planner={"steps": steps, "answer": "{{items}}"}, replanner=[{"steps": [step("broken")]}]
    )
    async with workers(model=model):
        result = await ended(engine.start("A replan, a fan-out, a race, a timeout and a question"))
        (history,) = await histories(client, engine.store, result.run_id)
    assert (result.status, result.revision, result.steps["loser"].status) == ("waiting", 2, "cancelled")
    await replay(history, tmp_path)
