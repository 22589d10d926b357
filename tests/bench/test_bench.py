import asyncio
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from goalgraph.bench.measuring import NO_TIME_LIMITS, TOOLS, goal_of, limiters_of, time_run
from goalgraph.bench.workloads import SHAPES, from_run, from_shape
from goalgraph.patterns import refine
from goalgraph.views.graph import graph_at
from tests.support.cli import goalgraph
from tests.support.clock import on_virtual_clock
from tests.support.random_plans import random_goal, real_run

QUICK = ("--repeats", "1", "--max-parallel", "2", "--json")
WORKFLOW = {
    "name": "<b>two</b>",
    "tasks": [
        {"id": "end.x", "depends_on": ["a", "b"], "seconds": 100},
        {"id": "a", "seconds": 300},
        {"id": "b", "seconds": 200},
    ],
}


def written(folder, data):
    path = folder / "input.json"
    path.write_text(json.dumps(data))
    return str(path)


@pytest.mark.parametrize("steps", [1, 2, 3, 10])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_has_the_steps_asked_for(shape, steps):
    workload = from_shape(shape, steps, 1)
    assert len(workload.tasks) == steps
    assert 0 < workload.critical_path <= workload.work + 1e-9


def test_a_workflow_is_scaled_and_run_under_each_schedule(tmp_path):
    chart = tmp_path / "chart.svg"
    rows = goalgraph(
        "bench", written(tmp_path, WORKFLOW), "--scale", "1e-4", "--chart", str(chart), *QUICK
    ).json
    assert [(row["schedule"], row["max_parallel"]) for row in rows] == [
        ("sequential", 1),
        ("levels", 2),
        ("eager", 2),
    ]
    assert [row["lower_bound"] for row in rows] == pytest.approx([0.06, 0.04, 0.04])
    assert all(row["seconds"] >= row["lower_bound"] for row in rows)
    assert "<b>two</b>: 3 steps" in "".join(ElementTree.parse(chart).getroot().itertext())


def test_the_table_names_each_setting():
    text = goalgraph("bench", "--shape", "diamond", "--steps", "4", "--repeats", "2", "--scale", "0.1").stdout
    assert text.startswith("diamond: 4 steps")
    assert [line.split()[:2] for line in text.splitlines()[2:7]] == [
        ["sequential", "1"],
        ["levels", "4"],
        ["levels", "any"],
        ["eager", "4"],
        ["eager", "any"],
    ]


def test_a_goal_file_runs_once_and_a_past_run_not_at_all(tmp_path):
    step = {"id": "p", "for_each": [1, 2], "tool": "calculator", "args": {"expression": "{{item}}"}}
    path = written(tmp_path, {"goal": "Add", "model": "none", "plan": [step]})
    assert goalgraph("bench", path, *QUICK).json[0]["steps"] == 3
    assert goalgraph("bench", "last", *QUICK).json[0]["steps"] == 3
    assert len(goalgraph("runs", "--json").json) == 1


def test_a_plan_with_estimates_is_not_run(tmp_path):
    path = written(tmp_path, {"goal": "Write", "plan": [{"id": "a", "description": "x", "estimate": 0.01}]})
    assert goalgraph("bench", path, *QUICK).json[0]["work"] == 0.01
    assert goalgraph("runs", "--json").json == []


@pytest.mark.parametrize(
    ("tasks", "fault"),
    [
        ([{"id": "a", "depends_on": ["a"], "seconds": 1}], "cycle a -> a"),
        ([{"id": "a", "seconds": -1}], "seconds"),
        ([{"id": "a", "seconds": 1}, {"id": "b"}], "'seconds' is missing"),
    ],
)
def test_a_faulty_workflow_is_refused(tmp_path, tasks, fault):
    outcome = goalgraph("bench", written(tmp_path, {"tasks": tasks}), "--json")
    assert outcome.code == 2
    assert fault in outcome.json["faults"][0]


@pytest.mark.slow
def test_the_comparison_with_the_peers_runs():
    command = [sys.executable, "-m", "benchmarks.speed", "--quick", "--repeats", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n### ") == 15


def benched(workload, setting):
    goal, limiters = goal_of(workload, setting), limiters_of(workload)
    return on_virtual_clock(lambda engine: time_run(engine, goal, limiters), tools=TOOLS)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_bench_takes_as_long_as_a_real_run_of_a_random_plan(seed):
    goal, limits = random_goal(seed)
    workload = from_run(real_run(goal, limits), "random")
    for schedule, slots in [("sequential", 1), ("levels", 3), ("eager", 2), ("eager", None)]:
        real = real_run(
            goal | {"schedule": schedule, "limits": goal["limits"] | {"max_parallel": slots}}, limits
        )
        assert benched(workload, (schedule, slots)) == pytest.approx(real.seconds, abs=0.01), schedule
        assert workload.critical_path <= workload.lower_bound(slots) <= real.seconds + 0.01
    assert benched(workload.scaled(0.5), ("eager", None)) == pytest.approx(real.seconds / 2, abs=0.01)


LOCKED = [{"id": name, "locks": ["db"]} for name in "abcd"]


@pytest.mark.parametrize(
    "data",
    [
        {"tasks": [step | {"seconds": 0.01} for step in LOCKED]},
        {"goal": "Write", "plan": [step | {"description": "x", "estimate": 0.01} for step in LOCKED]},
        {
            "goal": "Add",
            "tool_settings": {"calculator": {"concurrency": 1}},
            "plan": [
                {"id": n, "tool": "calculator", "args": {"expression": "1"}, "estimate": 0.01} for n in "abcd"
            ],
        },
    ],
)
def test_the_locks_and_limits_of_a_file_hold(tmp_path, data):
    rows = goalgraph("bench", written(tmp_path, data), *QUICK).json
    assert [row["lower_bound"] for row in rows] == pytest.approx([0.04] * 3)
    assert all(row["seconds"] >= 0.04 and row["limited"] for row in rows)


def test_the_rounds_of_a_loop_gain_nothing_and_are_drawn_in_a_row():
    async def writer(task: str, draft: str = "", changes: list[str] | None = None) -> str:
        await asyncio.sleep(1)
        return f"{draft}!"

    async def critic(task: str, draft: str) -> dict:
        await asyncio.sleep(2)
        return {"changes": [f"Go beyond {draft}"] * (len(draft) < 3), "score": len(draft) / 3}

    async def run(engine):
        goal = refine(writer, critic).goal("Write")
        return (await (await engine.start(goal, limits=NO_TIME_LIMITS)).result()).record

    record = on_virtual_clock(run)
    workload = from_run(record, "refine")
    assert [workload.critical_path, benched(workload, ("eager", None))] == pytest.approx([9, 9], abs=0.01)
    rounds = [box for box in graph_at(record).boxes.values() if box.parent]
    assert [box.needs for box in rounds] == [[], *([box.id] for box in rounds[:5])]
