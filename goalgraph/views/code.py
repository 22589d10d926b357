"""What the views show of a step's Python: its source, its checks, and the calls that it made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from textwrap import dedent
from typing import Any

from goalgraph.plan.scoping import is_code_condition
from goalgraph.record import RunRecord, StepRecord, ToolCall
from goalgraph.views.formatting import GLYPHS, call_phrase, one_line, printable
from goalgraph.wording import clipped, count

_LONGEST_LINE = 160


def source_lines(spec: Mapping[str, Any], most: int | None = None) -> list[str]:
    """A code step's source as printable lines. With `most`, long lines and further lines are cut."""
    if not isinstance(code := spec.get("code"), str):
        return []
    lines = printable(dedent(code)).expandtabs(4).rstrip().split("\n")  # errors count blank lines too
    if most is None:
        return lines
    if len(lines) > most:
        lines[most - 1 :] = [f"… {count(len(lines) - most + 1, 'more line')}"]
    return [clipped(line, _LONGEST_LINE) for line in lines]


def check_lines(spec: Mapping[str, Any]) -> list[str]:
    """The step's `when`, if that is code, and its `expect`."""
    when = spec["when"]["code"] if is_code_condition(spec.get("when")) else None
    checks = {"when": when, "expect": spec.get("expect")}
    return [f"{key} {one_line(str(source), _LONGEST_LINE)}" for key, source in checks.items() if source]


def is_item(record: RunRecord, step: StepRecord) -> bool:
    """Whether the step only repeats the code and checks of its parent, a fan-out."""
    parent = record.steps.get(step.node.parent or "")
    return parent is not None and "for_each" in parent.node.spec and "steps" not in parent.node.spec


def calls_of(step: StepRecord) -> list[ToolCall]:
    """The calls of a code step's latest attempt."""
    attempt = step.attempts.get(step.attempt) if "code" in step.node.spec else None
    return list(attempt.tool_calls.values()) if attempt else []


def call_line(call: ToolCall) -> str:
    """Such as `✓ page(number=2)`, or `✗ page(number=3): not found`."""
    returned = call.returned
    status = "running" if returned is None else "done" if returned.outcome == "ok" else "failed"
    problem = f": {one_line(returned.error, 80)}" if returned and returned.error else ""
    return f"{GLYPHS[status]} {call_phrase(call.called.tool, call.called.args, 80)}{problem}"


def call_lines(step: StepRecord, most: int) -> list[str]:
    """A line for each call of a code step. Of many, the first ones and the last, where a failure shows."""
    calls = calls_of(step)
    if len(calls) <= most:
        return [call_line(call) for call in calls]
    skipped = f"… {count(len(calls) - most + 1, 'more call')}"
    return [*map(call_line, calls[: most - 2]), skipped, call_line(calls[-1])]


def proposed_code(proposal: Any) -> Iterator[tuple[str, list[str]]]:
    """The id and source of each code step in a plan or patch under review. JSON would hide its lines."""
    steps = proposal.get("steps") if isinstance(proposal, dict) else None
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict):
            if lines := source_lines(step):
                yield str(step.get("id", "")), lines
            yield from proposed_code(step)
