"""Compares JSON objects field by field, and two runs step by step, marking where they began to differ."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from goalgraph.record import RunRecord, StepRecord
from goalgraph.record.summary import reported_steps
from goalgraph.views.formatting import SIGNS, id_list, one_line, step_label, usage_phrase
from goalgraph.views.terminal import headline, omitted_line, outcome, paint

_MAX_CHARACTERS = 400
_LEAD_IN = 40


class FieldChange(Struct):
    """One field that differs. A side that lacks the field is UNSET, and so is left out of the JSON."""

    field: str
    before: Any = UNSET
    after: Any = UNSET

    def excerpts(self) -> tuple[str | None, str | None]:
        """Both sides as short JSON texts. Long ones are shown from just before their first difference."""
        sides = self.before, self.after
        texts = [None if side is UNSET else json.dumps(side, ensure_ascii=False) for side in sides]
        alike = sum(1 for _ in takewhile(bool, map(eq, texts[0] or "", texts[1] or "")))
        if alike > _MAX_CHARACTERS // 2:
            texts = [text and "…" + text[alike - _LEAD_IN :] for text in texts]
        before, after = (text and one_line(text, _MAX_CHARACTERS) for text in texts)
        return before, after


def field_changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> Iterator[FieldChange]:
    """The fields that differ, except a step's `id`. Nested ones get dotted names, such as `args.city`."""
    for key in before | after:
        old, new = before.get(key, UNSET), after.get(key, UNSET)
        if key == "id" and not prefix:
            continue
        if (old or new) and all(side is UNSET or isinstance(side, dict) for side in (old, new)):
            yield from field_changes(old or {}, new or {}, f"{prefix}{key}.")
        elif old != new or isinstance(old, bool) != isinstance(new, bool):
            yield FieldChange(prefix + key, old, new)


def field_line(change: FieldChange) -> str:
    before, after = change.excerpts()
    was = "" if before is None else f"{paint(before, 'removed')} → "
    return f"{one_line(change.field)}: {was}{paint(after or '(unset)', 'added')}"


_MAX_STEPS = 60


class StepDifference(msgspec.Struct):
    id: str
    mark: str
    fields: list[FieldChange]
    origin: bool = False  # its result differs, though none of its inputs does


class Difference(msgspec.Struct):
    runs: tuple[str, str]
    settings: list[FieldChange]
    steps: list[StepDifference]
    same: list[str]
    result: list[FieldChange]


def difference(first: RunRecord, second: RunRecord) -> Difference:
    old, new = ({step.id: step for step in reported_steps(record)} for record in (first, second))
    steps, same = [], []
    unlike = {i for i in old | new if i not in old or i not in new or any(_result_changes(old[i], new[i]))}
    unlike_parents = {(new.get(step_id) or old[step_id]).node.parent for step_id in unlike}
    for step_id in old | new:
        if step_id not in old or step_id not in new:
            steps.append(StepDifference(step_id, "added" if step_id in new else "removed", []))
            continue
        before, after = old[step_id], new[step_id]
        fields = [*field_changes(before.node.spec, after.node.spec), *_result_changes(before, after)]
        inherited = step_id in unlike_parents or not unlike.isdisjoint(before.node.needs + after.node.needs)
        if after.node.parent is not None:
            inherited |= not unlike.isdisjoint(second.steps[after.node.parent].node.needs)
        if fields:
            steps.append(StepDifference(step_id, "changed", fields, step_id in unlike and not inherited))
        else:
            same.append(step_id)
    return Difference(
        (first.run_id, second.run_id),
        list(field_changes(_settings(first), _settings(second))),
        steps,
        same,
        list(field_changes(_result(first), _result(second))),
    )


def _result_changes(before: StepRecord, after: StepRecord) -> Iterator[FieldChange]:
    def result(step: StepRecord) -> dict[str, Any]:
        facts = {"status": step.status, "output": step.output, "error": step.error}
        return {name: value for name, value in facts.items() if value is not None}

    return field_changes(result(before), result(after))


def _settings(record: RunRecord) -> dict[str, Any]:
    started = record.started
    goal = {key: value for key, value in record.goal.items() if key != "plan"}
    return goal | ({"models": started.models, "tool": started.tools} if started else {})


def _result(record: RunRecord) -> dict[str, Any]:
    return {"status": record.status, "revision": len(record.revisions), "answer": record.answer}


def diff_json(first: RunRecord, second: RunRecord) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(difference(first, second))
    return data | {
        "seconds": [first.seconds, second.seconds],
        "usage": [first.usage.to_dict(), second.usage.to_dict()],
    }


def diff_text(first: RunRecord, second: RunRecord) -> str:
    found = difference(first, second)
    lines = []
    for mark, record in (("removed", first), ("added", second)):
        usage = f"; {usage_phrase(record.usage)}" if record.usage.model_calls else ""
        lines.append(f"{paint(SIGNS[mark], mark)} {headline(record)}{usage}")
    sections = {
        "Goal and settings": [field_line(change) for change in found.settings],
        "Steps": list(_step_lines(found, first, second)),
        "Result": [field_line(change) for change in found.result],
    }
    for title, body in sections.items():
        if body:
            lines += ["", paint(title, "bold"), *(f"  {line}" for line in body)]
    if not any(sections.values()):
        lines += ["", "The settings, plans, outputs and answers are the same."]
    return "\n".join(lines)


def _step_lines(found: Difference, first: RunRecord, second: RunRecord) -> Iterator[str]:
    for change in sorted(found.steps, key=lambda change: not change.origin)[:_MAX_STEPS]:
        title = paint(f"{SIGNS[change.mark]} {one_line(change.id, 200)}", change.mark)
        if change.mark == "changed":
            yield title + (paint("  ← the difference starts here", "bold") if change.origin else "")
            yield from (f"    {field_line(field)}" for field in change.fields)
        else:
            step = (second if change.mark == "added" else first).steps[change.id]
            yield "  ".join(filter(None, [title, step_label(step.node, 60), step.status, outcome(step, 60)]))
    yield from omitted_line(len(found.steps) - _MAX_STEPS, indent="")
    if found.steps and found.same:
        yield paint(f"the same: {id_list(found.same, 12)}", "dim")
