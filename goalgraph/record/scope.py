"""How work reports what it does, and finds what it has done before.

Work is re-entrant. After a wait or a crash it runs again from the top, under the same step and attempt, and
each model call, tool call and question finds its earlier result in the record by its key.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Literal

from goalgraph import events as ev
from goalgraph.errors import Suspended, WorkError
from goalgraph.hashing import digest
from goalgraph.record.fold import fold_event
from goalgraph.record.types import Attempt, RunRecord


class Recorder:
    """Stamps a run's events with the time and folds them into its record.

    A driver extends it to also store the events and to schedule by them.
    """

    def __init__(self, record: RunRecord | None = None, elapsed: float = 0.0) -> None:
        self.record = record or RunRecord()
        # The record's unsettled tool calls that are still running, by step, attempt and call.
        self.in_flight: set[tuple[str | None, int, str]] = set()
        self._origin = monotonic() - max(elapsed, self.record.seconds)

    def now(self) -> float:
        return monotonic() - self._origin

    def emit(self, event: ev.Event) -> None:
        """Stamp the event and fold it in. Call it on the event loop's thread."""
        event.at = self.now()
        if type(event) is not ev.TextStreamed:
            fold_event(self.record, event)

    async def flush(self, sync: bool = True) -> None:
        """Return once all that was emitted would survive a killed process and, with `sync`, a power cut."""


Expander = Callable[["Scope", str, dict[str, Any]], Any]


class Scope:
    """One piece of work in a run: an attempt at a step or, with no step, the run's own work."""

    __slots__ = ("_expander", "attempt", "record", "recorder", "step")

    def __init__(
        self, recorder: Recorder, step: str | None = None, attempt: int = 0, expander: Expander | None = None
    ) -> None:
        self.recorder, self.record = recorder, recorder.record
        self.step = step
        self.attempt = attempt
        self._expander = expander

    @property
    def past(self) -> Attempt:
        """What this work has done so far."""
        return self.record.attempt(self.step, self.attempt)

    def emit(self, event: ev.WorkEvent) -> None:
        event.step, event.attempt = self.step, self.attempt
        self.recorder.emit(event)

    def note(
        self, text: str, level: Literal["info", "warning"] = "info", topic: str = "", data: Any = None
    ) -> None:
        """Leave a remark, once however often the work is entered."""
        notes = self.record.notes
        if not any(n.text == text and n.step == self.step and n.attempt == self.attempt for n in notes):
            self.emit(ev.Noted(text=text, level=level, topic=topic, data=data))

    def waited(self, reason: Literal["rate_limit", "concurrency"], since: float, detail: str) -> None:
        """Record a wait in a queue, which has just ended."""
        self.emit(ev.Waited(reason=reason, since=since, seconds=self.recorder.now() - since, detail=detail))

    def ask(
        self,
        kind: ev.QuestionKind,
        key: str,
        text: str,
        *,
        call: str | None = None,
        tool: str | None = None,
        args: dict[str, Any] | None = None,
        proposal: Any = None,
        untrusted_paths: Sequence[list[str]] = (),
    ) -> ev.Answered:
        """A person's decision on exactly this content. Raises Suspended until there is one."""
        content = json.dumps([kind, self.step, self.attempt, key, tool, args, proposal], sort_keys=True)
        question_id = digest(content, 12)
        question = self.record.questions.get(question_id)
        if question and question.answered and question.answered.decision != "void":
            return question.answered
        if question is None or question.answered:
            self.emit(
                ev.Asked(
                    question=question_id,
                    kind=kind,
                    text=text,
                    call=call,
                    tool=tool,
                    args=args,
                    proposal=proposal,
                    untrusted_from=[path[0] for path in untrusted_paths],
                    untrusted_paths=list(untrusted_paths),
                )
            )
        raise Suspended([question_id])

    def expand(self, key: str, plan: dict[str, Any]) -> Any:
        """Run a plan as children of this step and return its answer.

        Raises Suspended until they have ended, and WorkError if the plan is faulty or has failed.
        """
        if self._expander is None:
            raise WorkError("only a step of a run can add steps")
        return self._expander(self, key, plan)
