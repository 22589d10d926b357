"""All that one step was given, said and did, as JSON data for `show` and the page."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.executor.inputs import bindings_of
from goalgraph.record import Attempt, ModelCall, Question, RunRecord, StepRecord, ToolCall
from goalgraph.record.summary import question_json, step_json
from goalgraph.views.phrases import names

Entry = dict[str, Any]


class Details:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._remarks: defaultdict[tuple[str | None, int], list[Entry]] = defaultdict(list)
        for note in record.notes:
            self._remarks[note.step, note.attempt].append(_note(note))
        for refusal in record.refusals:
            entry = {"kind": "refusal", "at": refusal.at, "faults": refusal.faults}
            self._remarks[refusal.step, refusal.attempt].append(entry)
        for question in record.questions.values():
            self._remarks[question.asked.step, question.asked.attempt].append(_question(question))

    def of_step(self, step_id: str) -> dict[str, Any]:
        steps = self._record.steps
        if step_id not in steps:
            hint = did_you_mean(step_id, steps, 3) or (f"; it has {names(list(steps), 12)}" if steps else "")
            raise InputError(f"run {self._record.run_id} has no step {step_id!r}{hint}")
        step = steps[step_id]
        return {
            **step_json(step),
            "in_plan": step.in_plan,
            "definition": step.node.spec,
            "bindings": bindings_of(self._record, step.node),
            "inputs": [self._input(step, steps[need]) for need in step.node.needs if need in steps],
            "usage": step.usage.to_dict(),
            "transcript": [self._attempt(step_id, attempt) for attempt in step.attempts.values()],
        }

    def of_planning(self) -> dict[str, Any]:
        """The work outside any step: planning, replanning and answering."""
        own = self._record.own
        return {"usage": own.usage.to_dict(), "transcript": [self._attempt(None, own)]}

    def _input(self, step: StepRecord, need: StepRecord) -> dict[str, Any]:
        lost = step.winner is not None and need.id != step.winner
        return {"step": need.id, "status": need.status, "output": None if lost else need.output}

    def _attempt(self, step_id: str | None, attempt: Attempt) -> dict[str, Any]:
        entries = [
            *map(_model_call, attempt.model_calls.values()),
            *map(_tool_call, attempt.tool_calls.values()),
            *map(_wait, attempt.waits),
            *self._remarks.get((step_id, attempt.number), ()),
        ]
        return {
            "attempt": attempt.number,
            "status": attempt.status,
            "error": attempt.error,
            "entries": sorted(entries, key=lambda entry: entry["at"]),
        }


def _model_call(call: ModelCall) -> Entry:
    called, replied, ended = call.called, call.replied, call.replied or call.failed
    messages = called.messages
    if called.follows is not None and messages and messages[0].get("role") == "assistant":
        messages = messages[1:]  # the reply to the call before, which is shown there
    return {
        "kind": "model",
        "at": called.at,
        "seconds": ended.at - called.at if ended else None,
        "role": called.role,
        "model": (replied and replied.model) or called.model,
        "sent": [_message(message) for message in messages],
        "reply": _message(replied.message) if replied else None,
        "error": call.failed.error if call.failed and not replied else None,
        "input_tokens": replied.input_tokens if replied else 0,
        "output_tokens": replied.output_tokens if replied else 0,
        "cost": replied.cost if replied else None,
    }


def _message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text") or f"[{part.get('type')}]" for part in content)
    functions = [call.get("function") or {} for call in message.get("tool_calls") or ()]
    return {
        "role": message.get("role", "assistant"),
        "text": str(content),
        "calls": [f"{function.get('name')}({function.get('arguments', '')})" for function in functions],
    }


def _tool_call(call: ToolCall) -> Entry:
    called, returned = call.called, call.returned
    remarks = [f"begun {call.tries} times"] if call.tries > 1 else []
    if returned:
        facts = {
            "from the cache": returned.cached,
            f"answered by {returned.fallback}": returned.fallback,
            "it may have taken effect": returned.unknown,
            "its thread could not be stopped": returned.abandoned,
        }
        remarks += [fact for fact, holds in facts.items() if holds]
    return {
        "kind": "tool",
        "at": called.at,
        "seconds": returned.at - called.at if returned else None,
        "tool": called.tool,
        "args": called.args,
        "outcome": returned.outcome if returned else None,
        "value": returned.value if returned else None,
        "error": returned.error if returned else None,
        "remarks": remarks,
        "progress": [{"at": p.at, "text": p.text, "fraction": p.fraction} for p in call.progress or ()],
    }


def _wait(wait: ev.Waited) -> Entry:
    return {
        "kind": "wait",
        "at": wait.since,
        "seconds": wait.seconds,
        "reason": wait.reason,
        "text": wait.detail,
    }


def _note(note: ev.Noted) -> Entry:
    return {"kind": "note", "at": note.at, "level": note.level, "text": note.text}


def _question(question: Question) -> Entry:
    asked, answered = question.asked, question.answered
    return {
        "kind": "question",
        "at": asked.at,
        "seconds": answered.at - asked.at if answered else None,
        "question": question_json(asked),
        "decision": answered.decision if answered else None,
        "value": answered.value if answered else None,
        "reason": answered.reason if answered else "",
    }
