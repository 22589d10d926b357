"""A person's decisions: which questions they settle, and how a callback's reply becomes one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.executor.asking import Asking
from goalgraph.journal.errors import RunConflict
from goalgraph.record import RunRecord
from goalgraph.record.summary import open_questions
from goalgraph.runs.goals import json_data
from goalgraph.runs.heritage import family
from goalgraph.runs.openings import launches
from goalgraph.tools.hooks import call_hook
from goalgraph.wording import capped

OnQuestion = Callable[[ev.Asked], Any]
Decider = Callable[[ev.Asked], ev.Answered | None]

_SETTLES: dict[ev.Decision, tuple[ev.QuestionKind, ...]] = {
    "approve": ("approval", "review", "unknown_outcome"),
    "reject": ("approval", "review", "unknown_outcome", "ask"),
    "skip": ("unknown_outcome",),
    "answer": ("ask", "review"),
}
_HOW: dict[ev.QuestionKind, str] = {
    "approval": "approve or reject it",
    "review": "approve or reject it, or answer with what to change",
    "ask": "answer it",
    "unknown_outcome": "resume with `retry` or `skip` for that step",
}
_MOST_LISTED = 20


def decide(
    record: RunRecord,
    decision: ev.Decision,
    step: str | None,
    every: bool,
    *,
    value: Any = None,
    reason: str = "",
) -> list[ev.Answered]:
    """The decision on the open questions of a step, on the one with that id, or on the only one."""
    waiting = open_questions(record)
    if not waiting:
        hint = ". Resume it to go on" if record.status == "interrupted" else ""
        raise RunConflict(f"run {record.run_id} has no open question; its status is {record.status}{hint}")
    if step is not None:
        named = [asked for asked in waiting if step in (asked.step, asked.question)]
        if not named:  # a fan-out or a group is shown as waiting for the questions within it
            named = [asked for asked in waiting if step in family(record, asked.step)]
        if not named:
            hint = did_you_mean(step, {asked.step for asked in waiting if asked.step})
            raise RunConflict(f"nothing is waiting at {step!r}{hint}. Open questions", _listed(waiting))
        waiting = named
    # Repeating a call that may have taken effect is never part of a blanket yes.
    chosen = [
        asked
        for asked in waiting
        if asked.kind in _SETTLES[decision] and (asked.kind != "unknown_outcome" or step is not None)
    ]
    if not chosen:
        raise InputError(f"there is nothing to {decision}. Open questions", _listed(waiting))
    if len(chosen) > 1 and decision == "approve" and value is not None:
        raise InputError("an edit is for one question: name it by its step or its id", _listed(chosen))
    if len(chosen) > 1 and step is None and not every:
        raise InputError(f"{len(chosen)} questions are open: name a step, or say `all`", _listed(chosen))
    return [_answered(asked, decision, value, reason) for asked in chosen]


def _answered(asked: ev.Asked, decision: ev.Decision, value: Any = None, reason: str = "") -> ev.Answered:
    if asked.kind not in _SETTLES.get(decision, ()):
        raise InputError(f"{decision!r} does not settle this question: {_HOW[asked.kind]}")
    value = json_data(value, "the answer" if decision == "answer" else "the edit")
    if decision == "approve" and value is not None:
        if asked.kind == "unknown_outcome":
            raise InputError("a call whose outcome is unknown can be made again or skipped, but not edited")
        if asked.kind == "approval" and not isinstance(value, dict):
            raise InputError(f"the edited arguments of {asked.tool} must be an object")
    return ev.Answered(question=asked.question, decision=decision, value=value, reason=reason)


def _listed(questions: Sequence[ev.Asked]) -> list[str]:
    lines = [
        f"{f'step {asked.step!r}' if asked.step else 'the run'} ({asked.question}): "
        f"{asked.text[:200]} [{_HOW[asked.kind]}]"
        for asked in questions
    ]
    return capped(lines, _MOST_LISTED)


def informing(record: RunRecord, text: str) -> list[ev.Informed]:
    if not text.strip():
        raise InputError("the information is empty")
    if record.status in ("succeeded", "cancelled"):
        raise RunConflict(f"run {record.run_id} has ended. A new goal can follow it up, with `after`")
    if record.goal.get("replan") == "never" or launches(record)[-1].models.get("replanner") == "none":
        raise InputError(f"run {record.run_id} has no replanner, so nothing could act on the information")
    return [ev.Informed(text=text)]


def is_open(record: RunRecord, question_id: str) -> bool:
    question = record.questions.get(question_id)
    return question is not None and question.answered is None


def asking(record: RunRecord, decided: Decider | None, on_question: OnQuestion | None) -> Asking | None:
    """Settles a run's questions by what was `decided` beforehand, else by the callback, one at a time."""
    turn = asyncio.Lock()

    async def ask(asked: ev.Asked) -> ev.Answered | None:
        answered = decided(asked) if decided else None
        if answered is not None or on_question is None:
            return answered
        async with turn:
            if not is_open(record, asked.question):
                return None
            return _read_reply(asked, await call_hook(on_question, asked))

    return ask if decided or on_question else None


def _read_reply(asked: ev.Asked, reply: Any) -> ev.Answered | None:
    if reply is None:
        return None
    if isinstance(reply, ev.Answered):
        return _answered(asked, reply.decision, reply.value, reply.reason)
    if asked.kind == "ask" or (asked.kind == "review" and isinstance(reply, str)):
        return _answered(asked, "answer", reply)
    if isinstance(reply, bool):
        return _answered(asked, "approve" if reply else "reject")
    if isinstance(reply, dict):
        return _answered(asked, "approve", reply)
    raise InputError(
        f"it returned {reply!r:.60}; expected True, False, None, an edit as a dict, or an Answered"
    )
