"""One step's details as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from goalgraph.views.changes import field_changes
from goalgraph.views.details import Entry
from goalgraph.views.phrases import GLYPHS, brief, call_phrase, duration, in_full, one_line, safe
from goalgraph.views.terminal import indented, paint
from goalgraph.wording import count

_MOST_CHARACTERS = 2000
_MOST_INSTRUCTIONS = 200
_MOST_PROGRESS = 5
_ENDINGS = {"error": "Error", "skip_reason": "Why it did not finish", "stop_reason": "Why it stopped"}


def details_text(details: dict[str, Any], *, full: bool = False) -> str:
    """Long values are shortened unless `full` is set."""
    writer = _Writer(full)
    lines = list(writer.step(details)) if "id" in details else [paint("Planning and answering", "bold")]
    for attempt in details["transcript"]:
        if len(details["transcript"]) > 1:
            lines += ["", paint(f"Attempt {attempt['attempt']}: {attempt['status']}", "bold")]
        elif attempt["entries"]:
            lines += ["", paint("Transcript", "bold")]
        for entry in attempt["entries"]:
            first, *rest = writer.entry(entry)
            lines += [
                f"  {paint(duration(entry['at']), 'dim')}  {first}",
                *(indented(r, "    ") for r in rest),
            ]
        if attempt["error"] and attempt["error"] != details.get("error"):
            lines.append(indented(paint(safe(attempt["error"]), "failed")))
    return "\n".join([*lines, *writer.ending(details)])


class _Writer:
    def __init__(self, full: bool) -> None:
        self._full = full

    def _value(self, value: Any, most: int = _MOST_CHARACTERS) -> str:
        text = in_full(value)
        if not isinstance(value, str) and len(text) < 200:
            text = brief(value, 200)
        if self._full or len(text) <= most:
            return text
        return text[:most] + paint(f"… ({count(len(text) - most, 'more character')}; see --full)", "dim")

    def _labelled(self, label: str, value: Any, most: int = _MOST_CHARACTERS) -> str:
        text = self._value(value, most)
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
                yield f"{paint(label, 'waiting')} {safe(entry['question']['text'])}"
                yield f"{entry['decision']} after {took}" if entry["decision"] else "not answered"
                yield from (self._value(entry[key]) for key in ("value", "reason") if entry[key])
            case "refusal":
                yield paint("the reply was refused", "waiting")
                yield from map(safe, entry["faults"])
            case _:
                yield f"{entry['level']}: {safe(entry['text'])}"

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
                most = _MOST_INSTRUCTIONS if label == "system" else _MOST_CHARACTERS
                yield self._labelled(paint(f"{label}:", "dim"), message["text"], most)
            yield from (self._labelled(paint("calls:", "dim"), call) for call in message["calls"])
        if entry["error"]:
            yield paint(self._value(entry["error"]), "failed")

    def _tool_call(self, entry: Entry, took: str) -> Iterator[str]:
        call = call_phrase(entry["tool"], entry["args"], 10**8 if self._full else _MOST_CHARACTERS)
        facts = ", ".join(filter(None, [entry["outcome"] or "no result", took, *entry["remarks"]]))
        yield f"{call}  {paint(safe(facts), 'dim')}"
        for progress in entry["progress"][0 if self._full else -_MOST_PROGRESS :]:
            share = "" if progress["fraction"] is None else f"{progress['fraction']:.0%} "
            yield paint(share + one_line(progress["text"]), "dim")
        if entry["outcome"] == "ok":
            yield self._labelled("→", entry["value"])
        elif entry["error"]:
            yield paint(self._value(entry["error"]), "failed")
