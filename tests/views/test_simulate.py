import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.views.simulate import Task, simulate


def test_the_figures_of_real_workflows(shared_data):
    for line in (shared_data / "workflow_stats.jsonl").read_text().splitlines():
        stats = json.loads(line)
        listed = json.loads((shared_data / "workflows" / f"{stats['name']}.json").read_text())["tasks"]
        tasks = {task["id"]: Task(task["seconds"], task["depends_on"]) for task in listed}
        for schedule, figure in [
            ("eager", "critical_path"),
            ("levels", "level_barrier"),
            ("sequential", "sequential"),
        ]:
            expected = pytest.approx(stats[f"{figure}_seconds"], abs=0.06)
            assert simulate(tasks, schedule=schedule).seconds == expected, (stats["name"], schedule)


def test_the_longest_remaining_path_goes_first():
    tasks = {"x": Task(1), "y": Task(1), "head": Task(1), "tail": Task(5, ["head"])}
    assert simulate(tasks, slots=2).seconds == 6
    assert simulate(tasks | {"head": Task(1, priority=0)}, slots=2).seconds == 7
    assert simulate(tasks).chain == ["head", "tail"]


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle"):
        simulate({"a": Task(1, ["b"]), "b": Task(1, ["a"])})


SPECS = st.tuples(
    st.integers(0, 4),
    st.sets(st.integers(0, 12), max_size=2),
    st.booleans(),
    st.sets(st.sampled_from("ab")),
    st.integers(0, 3),
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(SPECS, max_size=12), st.integers(1, 4), st.sampled_from(["eager", "levels"]))
def test_every_task_runs_within_the_limits_and_eager_never_idles(specs, slots, schedule):
    tasks = {
        n: Task(seconds, [i for i in needs if i < n], slot, sorted(locks) if slot else [], release)
        for n, (seconds, needs, slot, locks, release) in enumerate(specs)
    }
    room = {"a": 1, "b": 2}
    starts = simulate(tasks, slots=slots, schedule=schedule, resources=room).starts
    assert starts.keys() == tasks.keys()

    def working(at):
        return [task for n, task in tasks.items() if task.slot and starts[n] <= at < starts[n] + task.seconds]

    def holders(lock, at):
        return sum(lock in task.locks for task in working(at))

    for n, task in tasks.items():
        ready = max([task.release, *(starts[i] + tasks[i].seconds for i in task.needs)])
        assert starts[n] >= ready
        assert len(working(starts[n])) <= slots and all(
            holders(lock, starts[n]) <= room[lock] for lock in room
        )
        for at in range(int(ready), int(starts[n])) if schedule == "eager" else ():
            assert len(working(at)) == slots or any(holders(lock, at) == room[lock] for lock in task.locks)
