"""The commands that execute a goal: `run`, `resume` and `rerun`."""

from __future__ import annotations

from typing import Any

import click

from goalgraph.cli import options
from goalgraph.cli.display.output import echo, echo_json
from goalgraph.cli.options import complete_run, examples, json_option, run_argument


@click.command(
    "run",
    epilog=examples(
        "goalgraph run goal.json",
        'goalgraph run "Which file here is the longest?" --model openai/gpt-5-mini',
        "goalgraph run goal.yaml --total-timeout 2m --max-cost 0.50 --json",
        "goalgraph run goal.json --context city=Paris --reuse-plan",
        "goalgraph run goal.json --inputs orders.csv > results.jsonl",
        "goalgraph run goals.jsonl --jobs 4 > results.jsonl",
    ),
)
@click.argument("goal", type=options.FILE_OR_TEXT)
@options.context_option
@click.option(
    "--inputs",
    metavar="FILE",
    type=options.FILE_OR_TEXT,
    help="Run once for each row of a CSV, JSON lines or Excel file, with one plan for all.",
)
@options.reuse_plan_option
@click.option(
    "--resume", is_flag=True, help="Go on with the last such batch, and repeat no run that has ended."
)
@options.model_option
@options.tools_option
@options.allow_option
@options.role_option
@options.schedule_option
@click.option("--review", is_flag=True, default=None, help="Ask a person about the plan and each replan.")
@click.option("--after", metavar="RUN", shell_complete=complete_run, help="Follow up on an earlier run.")
@options.backend_option
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Runs of a batch that go on at once."
)
@options.recording_options
@options.limit_options
@json_option
@options.progress_options
def run(goal: str, **flags: Any) -> None:
    """Plan and execute a goal.

    GOAL is a goal file (JSON or YAML), `-` for one on standard input, or the goal's own words. A .jsonl file
    is a batch: a goal on each line, and a JSON result on each line of the output. So is a goal with --inputs.

    A flag overrides the file, which overrides the environment. `none` lifts a limit.
    """
    from goalgraph.cli.inputs import goal_from, is_batch, with_context
    from goalgraph.cli.runner import run_and_exit, workspace_of

    keys = options.goal_keys(flags) | {"role": flags["role"], "after": flags["after"]}
    inputs = flags["inputs"]
    if is_batch(goal):
        from goalgraph.cli.batch import goals_batch, run_batch

        if inputs is not None:
            raise click.UsageError(f"--inputs takes one goal, and {goal} is a batch of goals")
        run_batch(goals_batch(goal, flags["context"]), keys, flags)
    if goal == inputs == "-":
        raise click.UsageError("the goal and --inputs can't both be on standard input")
    given = with_context(goal_from(goal), flags["context"])
    if inputs is not None:
        from goalgraph.cli.batch import inputs_batch, run_batch

        run_batch(inputs_batch(given, inputs, flags), keys, flags)
    if flags["resume"]:
        raise click.UsageError("--resume is for a batch. For one run, use: goalgraph resume last")
    folder = workspace_of(flags["after"]) if flags["after"] and given.source is None else given.workspace
    run_and_exit(flags, lambda engine: engine.start(given, **keys), folder)


@click.command(
    "resume",
    epilog=examples(
        "goalgraph resume last",
        "goalgraph resume last --total-timeout 30m --max-cost 2",
        "goalgraph resume last --retry send_mail",
    ),
)
@run_argument
@click.option("--retry", metavar="STEP", multiple=True, help="Make its call of unknown outcome again.")
@click.option("--skip", metavar="STEP", multiple=True, help="Go on with null for that call's result.")
@options.resume_options
@options.schedule_option
@options.limit_options
@json_option
@options.progress_options
def resume(run: str, retry: tuple[str, ...], skip: tuple[str, ...], **flags: Any) -> None:
    """Go on with a run after a crash, an interrupt, a timeout or a spent budget.

    Nothing that has finished is done or paid for again. The run's clock starts anew.
    """
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys = resume_keys(flags)
    run_and_exit(flags, lambda engine: engine.resume(run, retry=retry, skip=skip, **keys), workspace_of(run))


@click.command("undo", epilog=examples("goalgraph undo last", "goalgraph undo last --skip charge"))
@run_argument
@click.option("--retry", metavar="STEP", multiple=True, help="Undo it though an outcome is unknown.")
@click.option("--skip", metavar="STEP", multiple=True, help="Leave its effect of unknown outcome as it is.")
@options.resume_options
@json_option
@options.progress_options
def undo(run: str, retry: tuple[str, ...], skip: tuple[str, ...], **flags: Any) -> None:
    """Take back the effects of a run that has stopped, the latest first.

    The run's plan can't go on after that. A second undo tries again where the first has failed.
    """
    from goalgraph.cli.process.exit import undo_exit_status
    from goalgraph.cli.runner import resume_keys, run_and_exit, workspace_of

    keys: dict[str, Any] = resume_keys(flags) | {"retry": retry, "skip": skip}
    run_and_exit(
        flags, lambda engine: engine.undo(run, **keys), workspace_of(run), status_of=undo_exit_status
    )


@click.command(
    "rerun",
    epilog=examples(
        "goalgraph rerun last --from summary",
        "goalgraph rerun last --goal edited.json --dry-run",
    ),
)
@run_argument
@click.option("--from", "steps", metavar="STEP", multiple=True, help="Do this step again. May be repeated.")
@click.option("--goal", "edited", metavar="FILE", type=options.FILE_OR_TEXT, help="An edited goal or plan.")
@click.option("--dry-run", is_flag=True, help="List what would run, and run nothing.")
@click.option("--repeat", is_flag=True, help="Repeat side effects without asking.")
@options.model_option
@options.tools_option
@options.allow_option
@options.schedule_option
@options.recording_options
@options.limit_options
@json_option
@options.progress_options
def rerun(
    run: str, edited: str | None, steps: tuple[str, ...], dry_run: bool, repeat: bool, **flags: Any
) -> None:
    """Start a new run that does some steps, and all downstream of them, again.

    Every other output is reused if its step, its inputs and its tool's code are unchanged.
    """
    from goalgraph.cli.inputs import edit_in_file
    from goalgraph.cli.runner import run_and_exit, with_engine, workspace_of

    keys = options.goal_keys(flags) | (edit_in_file(edited) if edited else {})
    folder = keys["goal"].workspace if "goal" in keys else workspace_of(run)
    if not dry_run:
        run_and_exit(flags, lambda engine: engine.rerun(run, steps, repeat=repeat, **keys), folder)
    preview = with_engine(flags, lambda engine: engine.preview_rerun(run, steps, **keys), folder)
    if flags["as_json"]:
        echo_json(preview)
    else:
        echo(_preview_text(preview, repeat), styled=True)


def _preview_text(preview: dict[str, Any], repeat: bool) -> str:
    from goalgraph.views.formatting import call_phrase, id_list, one_line
    from goalgraph.views.terminal import table
    from goalgraph.wording import count

    lines = [f"Would run {count(len(preview['run']), 'step')}"]
    lines += table([[one_line(step["id"]), one_line(step["why"])] for step in preview["run"]])
    if preview["reuse"]:
        lines += [f"Would reuse {count(len(preview['reuse']), 'step')}", f"  {id_list(preview['reuse'], 30)}"]
    if effects := preview["side_effects"]:
        lines.append("Would repeat these calls" if repeat else "Would ask before repeating these calls")
        lines += table(
            [[one_line(call["step"]), call_phrase(call["tool"], call["args"])] for call in effects]
        )
    return "\n".join(lines)
