"""Running a question both ways, and adding up the results."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from benchmarks.accuracy.questions import Call, Question
from goalgraph.engine import Engine
from goalgraph.plan.references import literal
from goalgraph.record.types import RunRecord

WAYS = ("goalgraph", "react")


@dataclass(frozen=True)
class Measurement:
    set: str
    question: str
    way: str
    right: bool
    valid_at_first: bool
    valid: bool
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    seconds: float
    status: str
    stop_reason: str
    errors: list[str]
    answer: Any
    calls: list[Call]


async def measure(engine: Engine, set_name: str, question: Question, way: str, timeout: float) -> Measurement:
    limits = {"total_timeout": timeout, "step_timeout": None}
    names = [tool for tool in question.tools if isinstance(tool, str)]
    goal: dict[str, Any] = {"goal": question.text, "tools": names, "limits": limits}
    if way == "react":
        step = {"id": "agent", "description": literal(question.text)}
        goal |= {"plan": {"steps": [step], "answer": "{{agent}}"}, "replan": "never"}
    own = [tool for tool in question.tools if not isinstance(tool, str)]
    for tool in own:
        engine.registry.add(tool)
    try:
        result = await (await engine.start(goal)).result()
    finally:
        for tool in own:
            engine.registry.remove(tool.name)
    record = result.record
    made = [call for step in record.steps.values() for a in step.attempts.values() for call in a.tool_calls]
    calls = _successful_calls(record)
    return Measurement(
        set=set_name,
        question=question.id,
        way=way,
        right=question.is_right(result.answer, calls),
        valid_at_first=bool(record.revisions) and all(r.replan or r.step for r in record.refusals),
        valid=bool(record.revisions),
        model_calls=record.usage.model_calls,
        tool_calls=len(made),
        input_tokens=record.usage.input_tokens,
        output_tokens=record.usage.output_tokens,
        seconds=round(result.seconds, 2),
        status=result.status,
        stop_reason=result.stop_reason,
        errors=[step.error for step in record.steps.values() if step.error],
        answer=result.answer,
        calls=calls,
    )


def _successful_calls(record: RunRecord) -> list[Call]:
    distinct = {
        json.dumps([call.called.tool, call.called.args], sort_keys=True): (call.called.tool, call.called.args)
        for step in record.plan_steps()
        for attempt in step.attempts.values()
        for call in attempt.tool_calls.values()
        if call.returned and call.returned.outcome == "ok"
    }
    return list(distinct.values())


def table(measurements: Sequence[Measurement]) -> str:
    """Markdown. Calls, tokens and seconds are means for one question."""
    lines = [
        "| set | way | questions | right | valid plan at first | after repair "
        "| model calls | tool calls | tokens in | tokens out | seconds |",
        "|---|---|" + "--:|" * 9,
    ]
    for set_name, way in dict.fromkeys((each.set, each.way) for each in measurements):
        rows = [each for each in measurements if (each.set, each.way) == (set_name, way)]
        valid = [sum(row.valid_at_first for row in rows), sum(row.valid for row in rows)]
        cells = [
            *(set_name, way, len(rows), sum(row.right for row in rows)),
            *(["", ""] if way == "react" else valid),
            f"{mean(row.model_calls for row in rows):.1f}",
            f"{mean(row.tool_calls for row in rows):.1f}",
            f"{mean(row.input_tokens for row in rows):,.0f}",
            f"{mean(row.output_tokens for row in rows):,.0f}",
            f"{mean(row.seconds for row in rows):.1f}",
        ]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)
