"""`goalgraph run`"""

from __future__ import annotations

from typing import Any

import click

from goalgraph.cli import options
from goalgraph.cli.common import complete_run, examples, json_option


@click.command(
    "run",
    epilog=examples(
        "goalgraph run goal.json",
        'goalgraph run "Which file here is the longest?" --model openai/gpt-5-mini',
        "goalgraph run goal.yaml --total-timeout 2m --max-cost 0.50 --json",
        "goalgraph run goals.jsonl --jobs 4 > results.jsonl",
    ),
)
@click.argument("goal", type=options.FILE_OR_TEXT)
@options.model_option
@options.tools_option
@options.allow_option
@options.role_option
@options.schedule_option
@click.option("--review", is_flag=True, default=None, help="Ask a person about the plan and each replan.")
@click.option("--after", metavar="RUN", shell_complete=complete_run, help="Follow up on an earlier run.")
@options.backend_option
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Goals of a batch that run at once."
)
@options.recording_options
@options.limit_options
@json_option
@options.progress_options
def command(goal: str, **flags: Any) -> None:
    """Plan and execute a goal.

    GOAL is a goal file (JSON or YAML), `-` for one on standard input, or the goal's own words. A .jsonl file
    is a batch: a goal on each line, and a JSON result on each line of the output.

    A flag overrides the file, which overrides the environment. `none` lifts a limit.
    """
    from goalgraph.cli.session import drive
    from goalgraph.cli.sources import goal_from, is_batch

    keys = options.goal_keys(flags) | {"role": flags["role"], "after": flags["after"]}
    if is_batch(goal):
        from goalgraph.cli.batch import run_batch

        run_batch(goal, keys, flags)
    given = goal_from(goal)
    drive(flags, lambda engine: engine.start(given, **keys), given.workspace)
