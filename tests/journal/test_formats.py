"""Stores that earlier releases wrote. If one of these fails, add a migration; never make the file again."""

import json
import shutil
from pathlib import Path

import pytest

from goalgraph import Engine
from goalgraph.journal.migrations import MIGRATIONS
from goalgraph.journal.store import Store
from tests.journal.formats.make import mailer, pay, price, readings
from tests.support.runs import ended

pytestmark = pytest.mark.anyio


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def kept(request):
    return Path(__file__).parent / "formats" / f"format-{request.param}.sqlite"


def as_far_as(written, read):
    """What was read, without the keys that later releases have added."""
    if isinstance(written, dict):
        return {key: as_far_as(value, read[key]) for key, value in written.items()}
    if isinstance(written, list):
        return [as_far_as(*pair) for pair in zip(written, read, strict=True)]
    return read


def test_its_runs_read_as_they_did(kept, tmp_path):
    written = json.loads(kept.with_suffix(".json").read_text())
    with Store(shutil.copy(kept, tmp_path)) as store:
        assert [run.status for run in store.runs()] == ["interrupted", "waiting", "succeeded"]
        assert as_far_as(written, readings(store)) == written


async def test_its_runs_go_on(kept, tmp_path):
    tools = [price, pay, mailer(lambda to: f"sent to {to}")]
    async with Engine(store=shutil.copy(kept, tmp_path), tools=tools, model="none") as engine:
        killed, waiting, answered = (run.run_id for run in engine.store.runs())
        assert (await ended(engine.resume(killed, retry="mail"))).answer == ["sent to ada"]
        assert (await ended(engine.approve(waiting))).answer == "paid 42"
        assert (await engine.preview_rerun(answered, "settle", model="local"))["side_effects"][0]["args"] == {
            "amount": 42
        }
