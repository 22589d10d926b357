import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from goalgraph.bench.workloads import SHAPES, from_shape
from tests.support.cli import goalgraph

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
    assert done.stdout.count("\n### ") == 13
