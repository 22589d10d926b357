"""Prints a run's result, with hints on what to do next."""

from __future__ import annotations

import shlex

from goalgraph.cli.display.output import echo, echo_err, echo_json
from goalgraph.cli.process import streams
from goalgraph.events import Asked
from goalgraph.record import RunRecord, result_json
from goalgraph.record.effects import SHORTFALLS, can_be_undone, effects_of, step_concerned
from goalgraph.record.summary import open_questions
from goalgraph.views.files import files_lines
from goalgraph.views.formatting import full_text, printable, usage_phrase
from goalgraph.views.terminal import headline, paint, result_text

_MAX_QUESTION_HINTS = 3


def print_result(record: RunRecord, *, as_json: bool, summary: bool, hints: bool) -> None:
    """Print the answer or the JSON result to stdout, and the summary and hints to stderr."""
    if as_json:
        echo_json(result_json(record))
    elif record.answer is not None:
        spaced = hints and streams.real_stdout().isatty()
        answer = full_text(record.answer, with_images=True)  # a program may be reading it
        echo(f"\n{answer}\n\n" if spaced else answer)
    if summary and (record.status != "succeeded" or record.undoing):
        echo_err("\n" + result_text(record, answer=False, color=True), styled=True)
    elif hints:
        usage = paint(f"; {usage_phrase(record.usage)}", "dim") if record.usage.model_calls else ""
        echo_err("\n".join([headline(record) + usage, *files_lines(record)]), styled=True)
    if hints and (commands := next_commands(record)):
        width = max(len(command) for command, _ in commands)
        lines = [f"  goalgraph {command:<{width}}  {paint('# ' + why, 'dim')}" for command, why in commands]
        echo_err("\n".join(["Next:", *lines]), styled=True)


def next_commands(record: RunRecord) -> list[tuple[str, str]]:
    """Return the commands that the user is likely to want next, each with its purpose."""
    run = record.run_id
    if questions := open_questions(record):
        several = len(questions) > 1
        return [
            hint
            for asked in questions[:_MAX_QUESTION_HINTS]
            for hint in _decision_commands(run, asked, several)
        ]
    commands = []
    if record.undoing:
        return _undo_commands(record)
    if record.status in ("interrupted", "timed_out"):
        limit = " --total-timeout 30m" if record.status == "timed_out" else ""
        commands.append((f"resume {run}{limit}", "go on; what is done is kept"))
    for budget, value in (("max_cost", "USD"), ("max_tokens", "N")):
        if budget in record.stop_reason and budget in record.goal.get("limits", {}):
            commands.append(
                (f"resume {run} --{budget.replace('_', '-')} {value}", "go on with a higher budget")
            )
    if failed := next((step.id for step in record.plan_steps() if step.status == "failed"), None):
        commands.append((f"show {run} {_quoted(failed)}", "what the step was given and what it tried"))
        commands.append((f"rerun {run} --from {_quoted(failed)}", "do it again and reuse the rest"))
    elif record.status == "failed" and record.refusals:
        commands.append((f"show {run} --planning", "what the model wrote"))
    if any(file.first["existed"] for file in record.files.by_path.values()):
        commands.append((f"show {run} --changes", "how it changed your files"))
    if record.status in SHORTFALLS and can_be_undone(record):
        commands.append((f"undo {run}", "take its effects back"))
    if len(record.revisions) > 1:
        commands.append((f"history {run}", "how the plan changed, and why"))
    if record.steps:
        commands.append((f"graph {run}", "the task graph; add -o report.html for the whole report"))
        commands.append((f"why {run}", "where the time went"))
    return commands


def _undo_commands(record: RunRecord) -> list[tuple[str, str]]:
    run, commands = record.run_id, []
    if record.is_undoing:
        return [(f"resume {run}", "go on with the undoing")]
    if any(effect.state == "undo_failed" for effect in effects_of(record)):
        commands.append((f"undo {run}", "try the failed undos again"))
    if failed := next((step.id for step in record.plan_steps() if step.status == "failed"), None):
        commands.append((f"show {run} {_quoted(failed)}", "what the step was given and what it tried"))
    return [*commands, (f"rerun {run}", "run it again; no undone step is reused")]


def _decision_commands(run: str, asked: Asked, named: bool) -> list[tuple[str, str]]:
    step = _quoted(step_concerned(asked) or asked.question)
    if asked.kind == "unknown_outcome" and asked.step is None:
        return [
            (f"undo {run} --retry {step}", "call the undo"),
            (f"undo {run} --skip {step}", "leave it as it is"),
        ]
    if asked.kind == "unknown_outcome":
        return [
            (f"resume {run} --retry {step}", "make the call again"),
            (f"resume {run} --skip {step}", "go on with null for its result"),
        ]
    if asked.kind == "ask":
        return [(f"answer {run} TEXT" + (f" --step {step}" if named else ""), "answer, and go on")]
    target = f"{run} {step}" if named else run
    return [
        (f"approve {target}", "allow it, and go on; --edit changes it first"),
        (f"reject {target} --reason TEXT", "refuse it, and go on"),
    ]


def _quoted(step_id: str) -> str:
    return shlex.quote(printable(step_id))
