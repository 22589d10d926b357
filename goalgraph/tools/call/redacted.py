"""Keeps redaction from changing what a side effect writes.

Results are redacted before any step or model sees them. A side effect that is given such a result would
write `[redacted]` where the original had a secret, or an ordinary word that equals one. So it is refused.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from goalgraph import events as ev
from goalgraph.errors import WorkError
from goalgraph.plan.references import follow
from goalgraph.plan.scoping import mentions, names_read
from goalgraph.record.types import RunRecord, StepRecord
from goalgraph.redaction import LOST, REDACTED

REDACTION_TOPIC = "redacted"
HIDDEN_ARGUMENT = f"{REDACTED} stands for a secret, which the tool gets in full."
# A secret that a resume could not put back, and the store's mark in text that was copied from the store.
_NOT_RESTORED = re.compile(rf"{re.escape(LOST)}|\[secret:[^\]\"]*\|[0-9a-f]{{5}}")


def _as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except (UnicodeError, TypeError):
        return json.dumps(value, default=str)


def holds_redaction(value: Any) -> bool:
    return REDACTED in _as_json(value).lower()


def inherited_notes(earlier: RunRecord, taken: Any) -> list[ev.Event]:
    """The warning for a run that takes redacted values from an earlier one. It arms the run's guard."""
    if any(note.topic == REDACTION_TOPIC for note in earlier.notes) and holds_redaction(taken):
        text = f"a result of run {earlier.run_id} held a key or token, which now reads {REDACTED}"
        return [ev.Noted(text=text, level="warning", topic=REDACTION_TOPIC)]
    return []


def with_hidden_values(edit: Any, shown: Any, true: Any) -> Any:
    """A person's edit of the `shown` arguments, with the true value wherever they left a redacted one alone.

    Raises ValueError for changed text that still has `[redacted]` in it.
    """
    if edit == shown:
        return true
    if isinstance(edit, dict) and isinstance(shown, dict) and shown.keys() == true.keys():
        return {key: with_hidden_values(item, shown.get(key), true.get(key)) for key, item in edit.items()}
    if isinstance(edit, list) and isinstance(shown, list) and len(edit) == len(shown):
        return list(map(with_hidden_values, edit, shown, true))
    if holds_redaction(edit):
        raise ValueError(f"the edit changes a value that has {REDACTED} in it. Keep it, or write it in full")
    return edit


class RedactionGuard:
    """Finds the side effects of one run whose arguments redaction has changed."""

    def __init__(self) -> None:
        self._notes_seen = 0
        self._is_armed = False
        self._computed: dict[tuple[str, int], str | None] = {}  # a memo, by step and attempt

    def is_armed(self, record: RunRecord) -> bool:
        """Whether a value was redacted in this run. If not, `[redacted]` is only text that a file had."""
        if not self._is_armed and self._notes_seen < len(record.notes):
            self._is_armed = any(note.topic == REDACTION_TOPIC for note in record.notes[self._notes_seen :])
            self._notes_seen = len(record.notes)
        return self._is_armed

    def refusal(self, record: RunRecord, tool: str, args: dict[str, Any]) -> str | None:
        text = _as_json(args)
        if "secret" in text and _NOT_RESTORED.search(text):
            return f"{tool} was not called: its arguments lack a secret that could not be put back"
        if self.is_armed(record) and REDACTED in text.lower():
            return (
                f"{tool} was not called: its arguments hold {REDACTED}, which hides a secret in an earlier "
                "result, and the real text would be lost. Don't guess it or leave it out of a copy. Change "
                "only the other parts, or use a tool that handles the data without showing it"
            )
        return None

    def question(self, record: RunRecord, step_id: str | None) -> str | None:
        """What to ask if code or a tool has reworked a redacted value, so the mark may no longer show."""
        if step_id is None or not self.is_armed(record):
            return None
        step = record.steps[step_id]
        source = step_id if "code" in step.node.spec and _reads_redacted(record, step) else None
        source = source or self._first_reworked(record, _sources(record, step))
        return source and (
            f"These arguments come from step {source!r}, which worked on a result in which a secret was "
            f"replaced by {REDACTED}. Approve the call only if they are right all the same."
        )

    def _first_reworked(self, record: RunRecord, sources: Iterator[StepRecord]) -> str | None:
        starts = list(sources)
        pending = list(starts)
        while pending:  # depth first without recursion, since a chain of steps may be long
            step = pending[-1]
            key = step.id, step.attempt
            if key not in self._computed:
                self._computed[key] = None
                pending += (each for each in _behind(record, step) if _key(each) not in self._computed)
                continue
            pending.pop()
            if {"code", "tool"} & step.node.spec.keys() and _reads_redacted(record, step):
                self._computed[key] = step.id
            else:
                behind = (self._computed.get(_key(each)) for each in _behind(record, step))
                self._computed[key] = next(filter(None, behind), None)
        return next(filter(None, (self._computed[_key(step)] for step in starts)), None)


def _key(step: StepRecord) -> tuple[str, int]:
    return step.id, step.attempt


def _sources(record: RunRecord, step: StepRecord) -> Iterator[StepRecord]:
    """The finished steps whose outputs this one reads, directly or as the items of a fan-out."""
    names, parent = names_read(step.node.spec), step.node.parent
    while parent is not None:
        node = record.steps[parent].node
        names |= names_read({key: node.spec[key] for key in ("for_each", "subgoal") if key in node.spec})
        parent = node.parent
    found = (record.steps.get(name) for name in sorted(names))
    return (source for source in found if source and source.status == "done")


def _behind(record: RunRecord, step: StepRecord) -> Iterator[StepRecord]:
    """The steps that went into this one's output: its sources and its children."""
    yield from _sources(record, step)
    attempt = step.attempts.get(step.attempt)
    for batch in (attempt.batches or {}).values() if attempt else ():
        yield from (record.steps[node.id] for node in batch.nodes)


def _reads_redacted(record: RunRecord, step: StepRecord) -> bool:
    def lookup(name: str) -> Any:
        inner: StepRecord | None = step
        while inner:
            if name in (inner.node.bindings or ()):
                return (inner.node.bindings or {})[name]
            inner = record.steps.get(inner.node.parent or "")
        return record.steps[name].output if name in record.steps else None

    spec, read = step.node.spec, []
    for reference in mentions({key: spec[key] for key in ("id", "args", "code") if key in spec})[1]:
        with suppress(WorkError):
            read.append(follow(reference, lookup))
    if "code" in spec and (attempt := step.attempts.get(step.attempt)):
        read += (call.returned.value for call in attempt.tool_calls.values() if call.returned)
    return holds_redaction(read)
