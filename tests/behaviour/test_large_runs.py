"""Runs with large values, or with more steps than a run may have."""

import os
from pathlib import Path

import pytest

from goalgraph import events as ev
from goalgraph.executor import children
from goalgraph.journal.store import Store

pytestmark = pytest.mark.anyio


def echo(step_id, value, **keys):
    return {"id": step_id, "tool": "act", "args": {"name": step_id, "value": value}, **keys}


@pytest.mark.parametrize(
    "large", ["word " * 40_000, [{"n": n, "text": "word " * 6} for n in range(5000)]], ids=["text", "list"]
)
async def test_a_value_that_every_item_receives_is_stored_and_read_once(drive, large):
    each = echo("each", ["{{item}}", "{{big}}"], for_each=list(range(20)))
    assert (await drive([echo("big", large), each], answer="done")).status == "succeeded"
    files = Path(os.environ["GOALGRAPH_HOME"]).rglob("*")
    assert sum(file.stat().st_size for file in files if file.is_file()) < 1_500_000
    with Store() as store:
        first, *items = (e.args["value"] for e in store.events("last") if isinstance(e, ev.ToolCalled))
    assert first == large
    assert [value is first for _, value in items] == [True] * 20


@pytest.mark.parametrize("source", ["{{rows}}", "{{item}}", "{{own}}"])
async def test_nested_fan_outs_over_the_limit_stop_before_their_work(drive, stage, monkeypatch, source):
    async def nested(sizes):
        rows = echo("rows", [list(range(size)) for size in sizes])
        within = [echo("own", "{{item}}"), echo("cell", 1, for_each=source)]
        row = {"id": "row", "for_each": "{{rows}}", "steps": within}
        return await drive([rows, row], limits={"max_parallel": 1})

    monkeypatch.setattr(children, "MAX_RUN_STEPS", 30)
    assert "over the limit of 30" in (await nested([5] * 5)).stop_reason
    assert stage.calls["cell"] == 0

    # A large first list is no reason to refuse a run that just fits.
    cells = 9 if source == "{{rows}}" else 7
    monkeypatch.setattr(children, "MAX_RUN_STEPS", 2 + 3 * 3 + cells)
    assert ((await nested([5, 1, 1])).status, stage.calls["cell"]) == ("succeeded", cells)
