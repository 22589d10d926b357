"""`goalgraph bench`: measure the gain from running steps in parallel."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from goalgraph.cli import options
from goalgraph.cli.display.output import echo, echo_err, echo_json, write_output
from goalgraph.cli.options import examples, json_option, load_record

if TYPE_CHECKING:
    from collections.abc import Callable

    from goalgraph.bench.workloads import Workload
    from goalgraph.engine import Engine
    from goalgraph.record import RunRecord

_SHAPES = ("chain", "fan-out", "diamond", "layered", "random")
_SCHEDULES = ("sequential", "levels", "eager")
_MEAN_STEP_SECONDS = 0.02
# A long workload is scaled down to this total, but not below a mean step that timers can still measure.
_WORK_SECONDS, _SHORTEST_MEAN_STEP = 1.0, 0.005


def _choices(
    known: tuple[str, ...],
) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], list[str]]:
    def read(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
        choice = click.Choice(known, case_sensitive=False)
        return list(dict.fromkeys(choice.convert(name, param, ctx) for name in options.split_names(values)))

    return read


def _sweep(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[int | None]:
    slots: click.ParamType[Any] = click.IntRange(1)
    names = options.split_names(values) or ["4", "none"]
    return list(dict.fromkeys(None if n.lower() == "none" else slots.convert(n, param, ctx) for n in names))


@click.command(
    "bench",
    epilog=examples(
        "goalgraph bench",
        "goalgraph bench --shape layered --steps 50 --max-parallel 2,4,8,none --chart bench.svg",
        "goalgraph bench last --json",
    ),
)
@click.argument("source", metavar="[FILE|RUN]", required=False, type=options.FILE_OR_TEXT)
@click.option(
    "--shape",
    "shapes",
    metavar="NAMES",
    multiple=True,
    callback=_choices(_SHAPES),
    help=f"Of {', '.join(_SHAPES)}. Default: all.",
)
@click.option(
    "--steps", type=click.IntRange(1, 100_000), metavar="N", help="Steps in each shape. Default: 16."
)
@click.option(
    "--schedule",
    "schedules",
    metavar="NAMES",
    multiple=True,
    callback=_choices(_SCHEDULES),
    help=f"Of {', '.join(_SCHEDULES)}. Default: all.",
)
@click.option(
    "--max-parallel", "sweep", metavar="N,N", multiple=True, callback=_sweep, help="Default: 4,none."
)
@click.option("--repeats", type=click.IntRange(1), default=3, metavar="N", help="Runs of each. Default: 3.")
@click.option(
    "--scale",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="FACTOR",
    help="Multiply every step's time. Default: long work is scaled down to a few seconds.",
)
@click.option("--chart", metavar="FILE", type=click.Path(dir_okay=False), help="Also write an SVG chart.")
@options.model_option
@json_option
@options.quiet_option
def bench(source: str | None, shapes: list[str], steps: int | None, chart: str | None, **flags: Any) -> None:
    """Measure what running in parallel gains.

    The graphs run through the real executor and journal, with steps that only wait. They are made-up shapes,
    or have the steps and times of a workflow file, a past run or a goal file. A goal file is run once for
    real to learn its times, unless each step of its plan has an `estimate`.
    """
    import asyncio

    from goalgraph.bench.measuring import measure
    from goalgraph.bench.report import report_chart, report_text
    from goalgraph.bench.workloads import from_shape

    if source is not None and (shapes or steps):
        raise click.UsageError("--shape and --steps make up graphs, so they can't go with a file or a run")
    if chart is not None and not Path(chart).parent.is_dir():
        raise click.BadParameter(f"the folder of {chart} does not exist", param_hint="--chart")
    progress = (lambda text: None) if flags["quiet"] else echo_err
    if source is None:
        made = [from_shape(shape, steps or 16, _MEAN_STEP_SECONDS) for shape in shapes or _SHAPES]
    else:
        made = [_workload(source, flags, progress)]
    workloads = [each.scaled(flags["scale"] or _fitting_scale(each)) for each in made]
    schedules = flags["schedules"] or _SCHEDULES
    rows = asyncio.run(measure(workloads, schedules, flags["sweep"], flags["repeats"], progress))
    if flags["as_json"]:
        echo_json(rows)
    else:
        echo(report_text(rows), styled=True)
    if chart is not None:
        write_output(report_chart(rows), chart)
        progress(f"Wrote {chart}")


def _fitting_scale(workload: Workload) -> float:
    budget = max(_WORK_SECONDS, _SHORTEST_MEAN_STEP * len(workload.tasks))
    longest = workload.lower_bound(1)  # all the work, unless a rate limit makes it longer
    return budget / longest if longest > budget else 1


def _workload(source: str, flags: dict[str, Any], progress: Callable[[str], None]) -> Workload:
    from goalgraph.bench import workloads
    from goalgraph.cli.inputs import goal_in_file, names_a_file
    from goalgraph.cli.runner import validated_record, with_engine
    from goalgraph.plan.loading import parse_data, read_file

    if not names_a_file(source):
        record = load_record(source)
        return workloads.from_run(record, f"run {record.run_id}")
    path = Path(source)
    data = parse_data(read_file(path), name=source)
    if workloads.is_workflow(data):
        return workloads.from_workflow(data, path.stem)
    if estimated := workloads.from_estimates(validated_record(path), path.name):
        return estimated

    async def run_once(engine: Engine) -> RunRecord:
        handle = await engine.start(goal_in_file(source), **options.goal_keys(flags))
        return (await handle.result()).record

    progress(f"Running {source} once, to learn how long its steps take")
    record = with_engine(flags, run_once)
    if record.status != "succeeded":
        echo_err(
            f"warning: run {record.run_id} is {record.status}, and only the steps that it began are measured"
        )
    return workloads.from_run(record, path.name)
