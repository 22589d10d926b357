"""What the pages show of a run's questions: the open ones in full, and what became of the others."""

from __future__ import annotations

import json
from typing import Any

from goalgraph import events as ev
from goalgraph.record import RunRecord
from goalgraph.record.effects import undone_step
from goalgraph.record.labels import path_text
from goalgraph.record.summary import open_questions, question_json
from goalgraph.views.code import proposed_code

_OUTCOMES = {"approve": "approved", "reject": "rejected", "skip": "skipped", "answer": "answered"}


def questions_data(record: RunRecord) -> list[dict[str, Any]]:
    return [_question(record, asked) for asked in open_questions(record)]


def _question(record: RunRecord, asked: ev.Asked) -> dict[str, Any]:
    data: dict[str, Any] = question_json(asked)
    data |= {"run": record.run_id, "code": list(proposed_code(asked.proposal))}
    for path in map(path_text, asked.untrusted_paths):  # the page draws them apart from the text
        data["text"] = data["text"].replace(f": {path}", "").replace(f"; {path}", "")
    if undone_step(asked.step, asked.call):
        data["undoes"] = True
    if asked.kind in ("approval", "review"):
        # An edit is text all the way, because JavaScript would change numbers and the order of keys.
        data["source"] = _source(asked.args if asked.proposal is None else asked.proposal)
    if asked.kind == "review" and (refused := _refused_change(record, asked)) is not None:
        data |= {"refusedWish": refused} if isinstance(refused, str) else {"refusedEdit": _source(refused)}
    return data


def _source(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _refused_change(record: RunRecord, asked: ev.Asked) -> Any:
    """The edit or the wish that a person last sent, if it has left the proposal as it was."""
    for question in reversed(record.questions.values()):
        if question.answered and (question.asked.kind, question.asked.step) == ("review", asked.step):
            return question.answered.value if question.asked.proposal == asked.proposal else None
    return None


def outcomes(record: RunRecord) -> dict[str, str]:
    """A word such as `approved` or `withdrawn` for each question that is no longer open, by its id."""
    still_open = {asked.question for asked in open_questions(record)}
    return {
        name: _OUTCOMES.get(question.answered.decision if question.answered else "", "withdrawn")
        for name, question in record.questions.items()
        if name not in still_open
    }


def edited_arguments(record: RunRecord) -> dict[tuple[str | None, int, str], dict[str, Any]]:
    """The arguments that a person put in place of a call's own, by step, attempt and tool."""
    return {
        (question.asked.step, question.asked.attempt, question.asked.tool or ""): question.answered.value
        for question in record.questions.values()
        if question.asked.kind == "approval"
        and question.answered
        and question.answered.decision == "approve"
        and isinstance(question.answered.value, dict)
    }
