import json

import pytest

from goalgraph import InputError, run, tool
from goalgraph.executor.machine import failures
from goalgraph.plan.analysis import edges_of, levels
from goalgraph.views.simulate import Task, simulate


@tool(idempotent=True)
async def double(n: int = 0) -> int:
    """Twice the number."""
    return 2 * n


def run_plan(steps, **options):
    return run({"goal": "x", "plan": steps}, tools=[double], model="none", **options)


def test_every_real_workflow_runs_as_a_given_plan(shared_data):
    stats = [json.loads(line) for line in (shared_data / "workflow_stats.jsonl").read_text().splitlines()]
    assert len(stats) == len(list((shared_data / "workflows").glob("*.json")))
    for expected in stats:
        tasks = json.loads((shared_data / "workflows" / f"{expected['name']}.json").read_text())["tasks"]
        result = run_plan([{"id": t["id"], "depends_on": t["depends_on"], "tool": "double"} for t in tasks])
        assert result.ok
        for task in tasks:
            started = result.steps[task["id"]].started
            assert all(result.steps[need].finished <= started for need in task["depends_on"])
        nodes = result.record.revisions[0].nodes
        assert 1 + max(levels(edges_of(nodes)).values()) == expected["levels"]
        length = simulate({task["id"]: Task(task["seconds"], task["depends_on"]) for task in tasks}).seconds
        assert length == pytest.approx(expected["critical_path_seconds"], abs=0.01)


@pytest.mark.slow
def test_for_each_over_ten_thousand_items():
    result = run_plan(
        [{"id": "p", "for_each": list(range(10_000)), "tool": "double", "args": {"n": "{{item}}"}}]
    )
    assert result.answer == list(range(0, 20_000, 2))


def test_a_skip_runs_down_a_long_chain():
    steps = [{"id": n, "tool": "double", "depends_on": [n - 1]} for n in range(1, 5000)]
    result = run_plan([{"id": 0, "tool": "double", "when": False}, *steps], store=None)
    assert {step.status for step in result.steps} == {"skipped"}


def test_too_many_steps_are_refused_by_name():
    result = run_plan(
        [{"id": "p", "for_each": "{{context}}", "tool": "double"}], context=[0] * 100_000, store=None
    )
    assert "over the limit of 100,000" in result.steps["p"].error
    with pytest.raises(InputError, match="limit of 100,000"):
        run_plan([{"id": n, "tool": "double"} for n in range(100_001)])


def test_each_failure_in_a_wide_race_looks_at_few_of_its_rivals(monkeypatch):
    looks = []
    may_win = failures._may_win
    monkeypatch.setattr(failures, "_may_win", lambda slot: looks.append(slot.id) or may_win(slot))
    rivals = [{"id": n, "tool": "double", "args": {"n": "{{context}}"}} for n in range(500)]
    race = {"id": "race", "tool": "double", "depends_on": list(range(500)), "join": "any"}
    assert run_plan([*rivals, race], context="no number", store=None).status == "failed"
    assert len(looks) < 5 * len(rivals)
