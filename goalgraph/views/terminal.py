"""Coloured text and tables for a terminal, and the summary of a run.

Only the views add colour codes. Text from users, models and tools goes through `printable` first.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from goalgraph.events import Asked
from goalgraph.record import RunRecord, StepRecord
from goalgraph.record.effects import undone_step
from goalgraph.record.labels import labels_of
from goalgraph.record.summary import open_questions, reported_steps
from goalgraph.views.code import call_lines, check_lines, is_item, proposed_code, source_lines
from goalgraph.views.effects import undo_labels
from goalgraph.views.files import files_lines
from goalgraph.views.formatting import (
    GLYPHS,
    call_phrase,
    duration,
    full_text,
    one_line,
    printable,
    short_json,
    status_counts,
    usage_phrase,
)
from goalgraph.wording import count

_CODES = {
    "bold": 1,
    "dim": 2,
    **dict.fromkeys(("pending", "skipped", "cancelled"), 2),
    **dict.fromkeys(("failed", "timed_out", "removed"), 31),
    **dict.fromkeys(("done", "succeeded", "added"), 32),
    **dict.fromkeys(("waiting", "partial", "interrupted", "changed"), 33),
    "critical": 35,
    "running": 36,
}
_PAINT = re.compile("\x1b\\[\\d+m")
_MAX_STEPS = 40
_MAX_CODE_LINES = 6
_MAX_CALL_LINES = 5


def paint(text: str, style: str) -> str:
    """The text in colour. `style` is a status, a revision's mark, `critical`, `bold` or `dim`."""
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if text and style in _CODES else text


def plain(text: str) -> str:
    """The text without colour codes."""
    return _PAINT.sub("", text)


def text_width(text: str) -> int:
    """How many columns the text fills."""
    text = plain(text)
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def table(rows: Sequence[Sequence[str]], indent: str = "  ", right: Sequence[int] = ()) -> list[str]:
    """The rows as aligned lines. Empty columns are dropped, and those in `right` are right-aligned."""
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [
            " " * (width - text_width(cell)) + cell
            if index in right
            else cell + " " * (width - text_width(cell))
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        ]
        lines.append((indent + "  ".join(padded)).rstrip())
    return lines


def omitted_line(number: int, noun: str = "more step", indent: str = "  ") -> list[str]:
    """The line that says how many items a list left out, or no line if it left out none."""
    return [paint(f"{indent}and {count(number, noun)}; --json lists all", "dim")] if number > 0 else []


def indented(text: str, indent: str = "  ") -> str:
    return "\n".join(indent + line for line in text.split("\n"))


def code_block(source: Sequence[str], checks: Sequence[str] = (), calls: Sequence[str] = ()) -> list[str]:
    """The lines that go beneath a step: its source, its checks and its code's calls."""
    bar = paint("┆ ", "dim")
    return [*(bar + line for line in source), *(paint(line, "dim") for line in (*checks, *calls))]


def proposal_lines(proposal: Any) -> list[str]:
    """A plan, patch or draft under review, and then the source of its code steps."""
    lines = [indented(full_text(proposal))]
    for step_id, source in proposed_code(proposal):
        lines += [f"  The code of {one_line(step_id)}:", *(f"    {line}" for line in code_block(source))]
    return lines


def headline(record: RunRecord) -> str:
    """The run in one line, such as `Run 3f2a succeeded in 1.20 s: 4 done`."""
    status = paint(record.status.replace("_", " "), record.status)
    after = "in" if record.status == "succeeded" else "for" if record.status == "running" else "after"
    steps = status_counts(step.status for step in reported_steps(record))
    line = f"Run {printable(record.run_id)} {status} {after} {duration(record.seconds)}"
    return f"{line}: {steps}" if steps else line


def outcome(step: StepRecord, limit: int = 100) -> str:
    """A step's output, or why it has none."""
    if step.status == "done":
        return short_json(step.output, limit)
    return one_line(step.error or step.skip_reason or "", limit * 2)


def result_text(record: RunRecord, *, answer: bool = True, color: bool = False) -> str:
    """The run in short: its status, its steps, what it waits for, and the answer."""
    lines = [headline(record)]
    if (record.status != "succeeded" or record.undoing) and record.stop_reason:
        lines.append(indented(printable(record.stop_reason)))
    if steps := _step_lines(record):
        lines += ["", *steps]
    remarks = [usage_phrase(record.usage)] if record.usage.model_calls else []
    if len(record.revisions) > 1:
        remarks.append(f"{count(len(record.revisions), 'revision')} of the plan")
    if remarks:
        lines += ["", paint("; ".join(remarks), "dim")]
    lines += files_lines(record)
    for warning in record.warnings():
        lines.append(f"{paint('Warning:', 'waiting')} {printable(warning)}")
    for asked in open_questions(record):
        lines += ["", *_question_lines(asked)]
    if answer and record.answer is not None:
        lines += ["", paint("Answer", "bold"), full_text(record.answer)]
    text = "\n".join(lines)
    return text if color else plain(text)


def _question_lines(asked: Asked) -> list[str]:
    who = "The run" if asked.step is None else f"Step {one_line(asked.step)}"
    if undone := undone_step(asked.step, asked.call):
        who = f"The undo of step {one_line(undone)}"
    lines = [f"{paint(who + ' waits:', 'waiting')} {printable(asked.text)}"]
    if asked.tool:
        lines.append("  " + call_phrase(asked.tool, asked.args, 2000))
    if asked.proposal is not None:
        lines += proposal_lines(asked.proposal)
    return lines


def _step_lines(record: RunRecord) -> list[str]:
    shown = steps = reported_steps(record)
    if len(steps) > _MAX_STEPS:  # trouble first, then the plan's own steps before their children
        rank = {"failed": 0, "waiting": 0, "running": 1}
        ranked = sorted(steps, key=lambda step: (rank.get(step.status, 2), step.node.parent is not None))
        chosen = {step.id for step in ranked[:_MAX_STEPS]}
        shown = [step for step in steps if step.id in chosen]
    lines, labels = [], labels_of(record)
    undos = undo_labels(record)
    rows = [_step_row(step, undos.get(step.id)) for step in shown]
    for step, line in zip(shown, table(rows, right=[2]), strict=True):
        spec = {} if is_item(record, step) else step.node.spec
        source, calls = source_lines(spec, _MAX_CODE_LINES), call_lines(step, _MAX_CALL_LINES)
        lines += [line, *(f"      {text}" for text in code_block(source, check_lines(spec), calls))]
        if labels and (label := labels.result(step.id)):
            lines.append(paint(f"      untrusted, from {one_line(', '.join(sorted(label)), 200)}", "waiting"))
    return lines + omitted_line(len(steps) - len(shown))


def _step_row(step: StepRecord, undo: str | None) -> list[str]:
    took = "" if step.started is None or step.finished is None else duration(step.finished - step.started)
    status = "reused" if step.reused else step.status if step.in_plan else f"{step.status}, replaced"
    name = f"{paint(GLYPHS[step.status], step.status)} {one_line(step.id, 60)}"
    return [
        name,
        paint(status, step.status) + (paint(f", {undo}", "changed") if undo else ""),
        paint(took, "dim"),
        outcome(step),
    ]
