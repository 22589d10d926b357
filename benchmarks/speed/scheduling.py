"""How close real workflows come to their critical path, and to an ideal schedule on four slots."""

import json
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import contenders
from benchmarks.speed.timing import interleaved, print_row, print_table
from goalgraph import Engine
from goalgraph.bench.measuring import goal_of, time_run, wait
from goalgraph.bench.workloads import from_shape, from_workflow
from goalgraph.views.simulate import simulate

SLOTS = 4


def workflows(options):
    paths = sorted((options.data / "workflows").glob("*.json"))
    if not paths:
        print(f"\nSkipped: there are no workflow files in {options.data / 'workflows'}")
    found = [from_workflow(json.loads(path.read_text()), path.stem) for path in paths]
    return [min(found, key=lambda each: len(each.tasks))] if options.quick and found else found


async def over_critical_path(options):
    length = 0.05 if options.quick else 3.0
    with tempfile.TemporaryDirectory() as folder:
        builders = {**contenders.ALL, "goalgraph": partial(contenders.goalgraph, folder=Path(folder))}
        title = f"Wall time over the critical path, scaled to {length:g} s; only goalgraph keeps a journal"
        print_table(title, ["workflow", "steps", *builders], [])
        for workflow in workflows(options):
            workload = workflow.scaled(length / workflow.critical_path)
            times = await interleaved(builders, workload, 1, warm_up=from_shape("diamond", 4, 0.001))
            print_row(
                [
                    workload.name,
                    len(workload.tasks),
                    *(f"{each.wall / length:.3f}" for each in times.values()),
                ]
            )


async def on_few_slots(options):
    headings = ["workflow", "goalgraph", "first come, simulated", "lower bound"]
    print_table(
        f"Time on {SLOTS} slots, over a simulated longest-path-first schedule with no overhead", headings, []
    )
    with tempfile.TemporaryDirectory() as folder:
        async with Engine(store=folder, tools=[wait], model="none") as engine:
            await time_run(engine, goal_of(from_shape("diamond", 4, 0.001), ("eager", SLOTS)))
            for workflow in workflows(options):
                # A timer fires up to 1 ms late, so the mean step is kept at 100 ms or more.
                length = 0.05 if options.quick else max(3.0, 0.1 * len(workflow.tasks) / SLOTS)
                workload = workflow.scaled(length / workflow.lower_bound(SLOTS))
                ideal = simulate(workload.tasks, slots=SLOTS).seconds
                goal = goal_of(workload, ("eager", SLOTS))
                measured = await time_run(engine, goal)
                ratios = (each / ideal for each in (measured, first_come(workload), length))
                print_row([workload.name, *(f"{ratio:.3f}" for ratio in ratios)])


def first_come(workload):
    """Steps take slots in the order in which they became ready."""
    waiting = {name: set(task.needs) for name, task in workload.tasks.items()}
    queue, running, now = [], {}, 0.0
    while waiting or queue or running:
        queue += [name for name, needs in waiting.items() if not needs]
        waiting = {name: needs for name, needs in waiting.items() if needs}
        while queue and len(running) < SLOTS:
            name = queue.pop(0)
            running[name] = now + workload.tasks[name].seconds
        ended = min(running, key=running.get)
        now = running.pop(ended)
        for needs in waiting.values():
            needs.discard(ended)
    return now
