"""A run's result and history as the JSON that the command line and the server give out."""

from __future__ import annotations

from typing import Any

from goalgraph.events import Asked
from goalgraph.record.effects import effects_of, step_concerned, undone_step
from goalgraph.record.labels import labels_of
from goalgraph.record.shared_plan import reused_plan_id
from goalgraph.record.types import Revision, RunRecord, StepRecord


def result_json(record: RunRecord) -> dict[str, Any]:
    by_role = {role: usage.to_dict() for role, usage in record.usage_by_role.items()}
    return {
        "run_id": record.run_id,
        "status": record.status,
        "stop_reason": record.stop_reason,
        "answer": record.answer,
        "revision": len(record.revisions),
        "reused_plan": reused_plan_id(record),
        "seconds": _rounded(record.seconds),
        "waiting": [question_json(asked) for asked in open_questions(record)],
        "usage": record.usage.to_dict(),
        "usage_by_role": by_role,
        "warnings": record.warnings(),
        "files": record.files.paths(),
        "effects": [effect.to_dict() for effect in effects_of(record)],
        "steps": _steps_json(record),
    }


def _steps_json(record: RunRecord) -> list[dict[str, Any]]:
    steps = [step_json(step) for step in reported_steps(record)]
    if labels := labels_of(record):
        for step in steps:
            if label := labels.result(step["id"]):
                step["untrusted_from"] = sorted(label)
    return steps


def open_questions(record: RunRecord) -> list[Asked]:
    """The questions that a person can still answer."""
    questions = [] if record.is_final else record.open_questions()
    return [each for each in questions if undone_step(each.step, each.call)] if record.undoing else questions


def waiting_reason(record: RunRecord) -> str:
    first, *others = record.open_questions() or record.unanswered()
    return f"waiting for a person: {first.text[:300]}" + (f" (and {len(others)} more)" if others else "")


def reported_steps(record: RunRecord) -> list[StepRecord]:
    """Every step of the last plan, and every step that ever started."""
    return [step for step in record.steps.values() if step.in_plan or step.attempts]


def step_json(step: StepRecord) -> dict[str, Any]:
    data = {
        "id": step.id,
        "status": step.status,
        "output": step.output,
        "error": step.error,
        "started": _rounded(step.started),
        "finished": _rounded(step.finished),
        "attempts": len(step.attempts),
    }
    if step.attempts and not (step.attempt or step.in_plan):  # rewritten, then dropped before it began anew
        last = step.attempts[max(step.attempts)]
        times = {"started": _rounded(last.spans[0][0]), "finished": _rounded(last.spans[-1][1])}
        data |= {
            "status": "cancelled" if last.status == "done" else last.status,
            "error": last.error,
            **times,
        }
    if step.skip_reason is not None:
        data["skip_reason"] = step.skip_reason
    if step.stop_reason is not None:
        data["stop_reason"] = step.stop_reason
    if step.node.parent is not None:
        data["parent"] = step.node.parent
    if step.reused:
        data["reused"] = True
    usage = step.usage
    if usage.model_calls:
        data["usage"] = usage.to_dict()
    return data


def question_json(asked: Asked) -> dict[str, Any]:
    data: dict[str, Any] = {
        "id": asked.question,
        "kind": asked.kind,
        "step": step_concerned(asked),
        "text": asked.text,
        "tool": asked.tool,
        "args": asked.args,
    }
    if asked.untrusted_from:
        data |= {"untrusted_from": asked.untrusted_from, "untrusted_paths": asked.untrusted_paths}
    return data if asked.proposal is None else {**data, "proposal": asked.proposal}


def history_json(record: RunRecord) -> list[dict[str, Any]]:
    return [_revision_json(revision) for revision in record.revisions]


def _revision_json(revision: Revision) -> dict[str, Any]:
    errors = revision.replan.errors if revision.replan else {}
    failures = [{"step": step_id, "error": error} for step_id, error in errors.items()]
    return {
        "revision": revision.number,
        "trigger": failures[0] if failures else None,
        "reason": revision.patch.reason,
        "added": revision.added,
        "changed": revision.changed,
        "removed": revision.removed,
        "kept": revision.kept,
        "failures": failures,
        "information": revision.replan.started.information if revision.replan else [],
        "at": _rounded(revision.patch.at),
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 6)
