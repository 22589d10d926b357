"""The command `eval`."""

from __future__ import annotations

from typing import Any

import click

from goalgraph.cli import options

_OUTPUT = click.Path(dir_okay=False, writable=True, resolve_path=True)


@click.command(
    "eval",
    epilog=options.examples(
        "goalgraph eval goal.yaml cases.yaml --stand-ins fakes.py",
        "goalgraph eval goal.yaml cases.yaml --repeat 5 --plain --jobs 8",
        "goalgraph eval goal.yaml cases.yaml --baseline before.json --min-pass 0.9 --junit report.xml",
    ),
)
@click.argument("goal", type=options.FILE_OR_TEXT)
@click.argument("cases", type=options.FILE_OR_TEXT)
@click.option("--case", "names", metavar="NAME", multiple=True, help="Run only this case. `*` is a wildcard.")
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Runs of each case.")
@click.option("--plain", is_flag=True, help="Also run each case as one plain agent, with no plan.")
@click.option("--baseline", metavar="FILE", type=click.Path(), help="An earlier JSON report to compare with.")
@click.option(
    "--min-pass",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Succeed if this share of runs passes, such as 0.9, and no case has regressed.",
)
@click.option("--junit", metavar="FILE", type=_OUTPUT, help="Also write the report as JUnit XML.")
@click.option("-o", "--output", metavar="FILE", type=_OUTPUT, help="Also write the report as JSON.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Runs at once.")
@options.model_option
@click.option("--judge-model", metavar="NAME", help="The model for `judge`. Default: the goal's executor.")
@options.tools_option
@click.option(
    "--stand-ins",
    metavar="FILE",
    multiple=True,
    type=click.Path(dir_okay=False, resolve_path=True),
    help="A Python file whose functions run in place of the tools of the same names.",
)
@options.allow_option
@options.role_option
@options.backend_option
@options.recording_options
@options.limit_options
@options.json_option
@options.quiet_option
@options.log_options
def eval(goal: str, cases: str, **flags: Any) -> None:
    """Run a goal on each case of a file, and score the runs.

    The goal's real tools run, with their side effects. --stand-ins puts functions in their place.

    CASES is YAML, JSON or JSON lines. A case has a `name`, a `context` or a `goal` of its own, and any of
    `answer` (must be equal), `expect` (Python over `output` and `calls`) and `judge` (a rubric for a model).

    The exit status is 1 if a case fails.
    """
    from goalgraph.cli.evaluation import evaluate_and_exit

    evaluate_and_exit(goal, cases, flags)
