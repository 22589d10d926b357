"""`goalgraph resume` and `goalgraph rerun`"""

from __future__ import annotations

from typing import Any

import click

from goalgraph.cli import options
from goalgraph.cli.common import echo, echo_json, examples, json_option, run_argument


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
@options.going_on_options
@options.schedule_option
@options.limit_options
@json_option
@options.progress_options
def resume(run: str, retry: tuple[str, ...], skip: tuple[str, ...], **flags: Any) -> None:
    """Go on with a run after a crash, an interrupt, a timeout or a spent budget.

    Nothing that has finished is done or paid for again. The run's clock starts anew.
    """
    from goalgraph.cli.session import drive, going_on_keys, workspace_of

    keys = going_on_keys(flags)
    drive(flags, lambda engine: engine.resume(run, retry=retry, skip=skip, **keys), workspace_of(run))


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
    from goalgraph.cli.session import drive, with_engine, workspace_of
    from goalgraph.cli.sources import edit_in_file

    keys = options.goal_keys(flags) | (edit_in_file(edited) if edited else {})
    folder = keys["goal"].workspace if "goal" in keys else workspace_of(run)
    if not dry_run:
        drive(flags, lambda engine: engine.rerun(run, steps, repeat=repeat, **keys), folder)
    preview = with_engine(flags, lambda engine: engine.preview_rerun(run, steps, **keys), folder)
    if flags["as_json"]:
        echo_json(preview)
    else:
        echo(_preview_text(preview, repeat), styled=True)


def _preview_text(preview: dict[str, Any], repeat: bool) -> str:
    from goalgraph.views.phrases import call_phrase, names, one_line
    from goalgraph.views.terminal import table
    from goalgraph.wording import count

    lines = [f"Would run {count(len(preview['run']), 'step')}"]
    lines += table([[one_line(step["id"]), one_line(step["why"])] for step in preview["run"]])
    if preview["reuse"]:
        lines += [f"Would reuse {count(len(preview['reuse']), 'step')}", f"  {names(preview['reuse'], 30)}"]
    if effects := preview["side_effects"]:
        lines.append("Would repeat these calls" if repeat else "Would ask before repeating these calls")
        lines += table(
            [[one_line(call["step"]), call_phrase(call["tool"], call["args"])] for call in effects]
        )
    return "\n".join(lines)
