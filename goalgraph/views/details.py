"""A step's definition, inputs, transcript and output: as JSON for `show` and the page, and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, did_you_mean
from goalgraph.executor.inputs import bindings_of
from goalgraph.record import Attempt, ModelCall, Question, RunRecord, StepRecord, ToolCall
from goalgraph.record.labels import labels_of, path_text
from goalgraph.record.summary import question_json, step_json
from goalgraph.views.diff import field_changes
from goalgraph.views.formatting import (
    GLYPHS,
    call_phrase,
    duration,
    full_text,
    id_list,
    one_line,
    printable,
    short_json,
)
from goalgraph.views.terminal import indented, paint
from goalgraph.wording import count

Entry = dict[str, Any]


class StepDetails:
    """Builds the details of a run's steps as JSON data."""

    def __init__(self, record: RunRecord) -> None:
        self._record, self._labels = record, labels_of(record)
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
            hint = did_you_mean(step_id, steps, 3) or (
                f"; it has {id_list(list(steps), 12)}" if steps else ""
            )
            raise InputError(f"run {self._record.run_id} has no step {step_id!r}{hint}")
        step = steps[step_id]
        return {
            **step_json(step),
            **self._untrusted(step_id),
            "in_plan": step.in_plan,
            "definition": step.node.spec,
            "bindings": bindings_of(self._record, step.node),
            "inputs": [self._input(step, steps[need]) for need in step.node.needs if need in steps],
            "usage": step.usage.to_dict(),
            "transcript": [self._attempt(step_id, attempt) for attempt in step.attempts.values()],
        }

    def over_time(self, step_id: str) -> dict[str, Any]:
        """The step's details, with what the page needs to show them as they were at an earlier revision."""
        details, step = self.of_step(step_id), self._record.steps[step_id]
        for entry, attempt in zip(details["transcript"], step.attempts.values(), strict=True):
            entry["started"] = attempt.spans[0][0] if attempt.spans else None
            entry["finished"] = attempt.spans[-1][1] if attempt.spans else None
        details["earlier_definitions"] = [
            {"until": revision.number - 1, "definition": old.spec, "needs": old.needs}
            for revision in self._record.revisions
            if (old := revision.replaced.get(step_id)) and old is not step.node
        ]
        return details

    def of_planning(self) -> dict[str, Any]:
        """The details of the work outside any step: planning, replanning and answering."""
        own = self._record.own
        return {"usage": own.usage.to_dict(), "transcript": [self._attempt(None, own)]}

    def _untrusted(self, step_id: str) -> dict[str, Any]:
        label = sorted(self._labels.result(step_id).items()) if self._labels else []
        sources, paths = [source for source, _ in label], [path for _, path in label]
        return {"untrusted_from": sources, "untrusted_paths": paths} if label else {}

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
        messages = messages[1:]  # the first is the previous call's reply, and is shown with that call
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


_MAX_CHARACTERS = 2000
_MAX_INSTRUCTIONS = 200
_MAX_PROGRESS = 5
_ENDINGS = {"error": "Error", "skip_reason": "Why it did not finish", "stop_reason": "Why it stopped"}


def details_text(details: dict[str, Any], *, full: bool = False) -> str:
    """The details as text for a terminal. Long values are shortened unless `full` is set."""
    formatter = _DetailsFormatter(full)
    lines = list(formatter.step(details)) if "id" in details else [paint("Planning and answering", "bold")]
    for attempt in details["transcript"]:
        if len(details["transcript"]) > 1:
            lines += ["", paint(f"Attempt {attempt['attempt']}: {attempt['status']}", "bold")]
        elif attempt["entries"]:
            lines += ["", paint("Transcript", "bold")]
        for entry in attempt["entries"]:
            first, *rest = formatter.entry(entry)
            lines.append(f"  {paint(duration(entry['at']), 'dim')}  {first}")
            lines += [indented(line, "    ") for line in rest]
        if attempt["error"] and attempt["error"] != details.get("error"):
            lines.append(indented(paint(printable(attempt["error"]), "failed")))
    return "\n".join([*lines, *formatter.ending(details)])


class _DetailsFormatter:
    def __init__(self, full: bool) -> None:
        self._full = full

    def _value(self, value: Any, limit: int = _MAX_CHARACTERS) -> str:
        text = full_text(value)
        if not isinstance(value, str) and len(text) < 200:
            text = short_json(value, 200)
        if self._full or len(text) <= limit:
            return text
        return text[:limit] + paint(f"… ({count(len(text) - limit, 'more character')}; see --full)", "dim")

    def _labelled(self, label: str, value: Any, limit: int = _MAX_CHARACTERS) -> str:
        text = self._value(value, limit)
        return f"{label}\n{indented(text)}" if "\n" in text else f"{label} {text}"

    def step(self, details: dict[str, Any]) -> Iterator[str]:
        status = details["status"]
        line = f"{paint(GLYPHS[status], status)} {paint(one_line(details['id'], 500), 'bold')}  "
        line += paint(status, status) + ("" if details["in_plan"] else ", no longer in the plan")
        if details.get("reused"):
            line += ", taken over from an earlier run"
        if details["started"] is not None and details["finished"] is not None:
            took = duration(details["finished"] - details["started"])
            line += f" in {took}, from {duration(details['started'])} into the run"
        yield line
        for path in details.get("untrusted_paths", ()):
            yield indented(f"{paint('untrusted:', 'waiting')} {one_line(path_text(path), 1000)}")
        for field in field_changes({}, details["definition"]):
            yield indented(self._labelled(paint(f"{one_line(field.field)}:", "dim"), field.after))
        if details["inputs"] or details["bindings"]:
            yield from ["", paint("Inputs", "bold")]
        for name, value in (details["bindings"] or {}).items():
            yield indented(self._labelled(f"{one_line(name)} =", value))
        for source in details["inputs"]:
            state = "" if source["status"] == "done" else f" ({source['status']})"
            yield indented(self._labelled(f"{one_line(source['step'])}{state} =", source["output"]))

    def ending(self, details: dict[str, Any]) -> Iterator[str]:
        if details.get("status") == "done":
            yield from ["", paint("Output", "bold"), indented(self._value(details["output"]))]
        for key, title in _ENDINGS.items():
            if details.get(key):
                yield from ["", paint(title, "bold"), indented(self._value(details[key]))]

    def entry(self, entry: Entry) -> Iterator[str]:
        took = "" if entry.get("seconds") is None else duration(entry["seconds"])
        match entry["kind"]:
            case "model":
                yield from self._model_call(entry, took)
            case "tool":
                yield from self._tool_call(entry, took)
            case "wait":
                yield f"waited {took}: {entry['reason'].replace('_', ' ')} {one_line(entry['text'])}".rstrip()
            case "question":
                label = "waited for a message:" if entry["question"]["kind"] == "message" else "asked:"
                yield f"{paint(label, 'waiting')} {printable(entry['question']['text'])}"
                yield f"{entry['decision']} after {took}" if entry["decision"] else "not answered"
                yield from (self._value(entry[key]) for key in ("value", "reason") if entry[key])
            case "refusal":
                yield paint("the reply was refused", "waiting")
                yield from map(printable, entry["faults"])
            case _:
                yield f"{entry['level']}: {printable(entry['text'])}"

    def _model_call(self, entry: Entry, took: str) -> Iterator[str]:
        facts = [one_line(entry["model"]), took]
        if entry["reply"]:
            facts.append(f"{entry['input_tokens']:,} tokens in, {entry['output_tokens']:,} out")
        if entry["cost"]:
            facts.append(f"${entry['cost']:.4f}")
        yield f"{paint(one_line(entry['role']), 'running')}  {paint(', '.join(filter(None, facts)), 'dim')}"
        for message in entry["sent"] + ([entry["reply"]] if entry["reply"] else []):
            label = "reply" if message is entry["reply"] else one_line(message["role"])
            if message["text"]:
                limit = _MAX_INSTRUCTIONS if label == "system" else _MAX_CHARACTERS
                yield self._labelled(paint(f"{label}:", "dim"), message["text"], limit)
            yield from (self._labelled(paint("calls:", "dim"), call) for call in message["calls"])
        if entry["error"]:
            yield paint(self._value(entry["error"]), "failed")

    def _tool_call(self, entry: Entry, took: str) -> Iterator[str]:
        call = call_phrase(entry["tool"], entry["args"], 10**8 if self._full else _MAX_CHARACTERS)
        facts = ", ".join(filter(None, [entry["outcome"] or "no result", took, *entry["remarks"]]))
        yield f"{call}  {paint(printable(facts), 'dim')}"
        for progress in entry["progress"][0 if self._full else -_MAX_PROGRESS :]:
            share = "" if progress["fraction"] is None else f"{progress['fraction']:.0%} "
            yield paint(share + one_line(progress["text"]), "dim")
        if entry["outcome"] == "ok":
            yield self._labelled("→", entry["value"])
        elif entry["error"]:
            yield paint(self._value(entry["error"]), "failed")
