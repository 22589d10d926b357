"""A worker's record of a run: the fold of the shared log, and of what its own work has just emitted.

Work reads its events back at once, so they are folded before they have their place in the log. Events of
different steps commute, but for questions and the tools' state, which are looked at again here.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.executor.cancelling import has_side_effect_in_flight
from goalgraph.executor.machine.transitions import INPUTS
from goalgraph.journal.segments import Segments
from goalgraph.record import Question, RunLog, RunRecord, Scope, StepRecord, encode_event, fold_event
from goalgraph.temporal import notes
from goalgraph.temporal.ledger import Draft, Ledger
from goalgraph.temporal.messages import Job
from goalgraph.tools.consent import CallKey

_TEAM_NEWS = (ev.Asked, ev.Answered, ev.StateWritten, ev.StepDone, ev.StepFailed, ev.StepCancelled)


class TakenOver(StoreError):
    def __init__(self) -> None:
        super().__init__("another worker has taken this work over")


@dataclass
class Stay:
    """One turn at an entry, on this worker."""

    replica: Replica
    job: Job
    turn: notes.Turn
    ousted: asyncio.Event = field(default_factory=asyncio.Event)  # its work is to be cancelled now
    has_proposed: asyncio.Event = field(default_factory=asyncio.Event)
    moving_to: str | None = None
    is_over: bool = False

    @property
    def holds(self) -> bool:
        ledger = self.replica.ledger
        entry = ledger.entry(self.job.entry)
        return entry.turn == self.turn and entry.since is not None and not ledger.ended


current_stay: ContextVar[Stay] = ContextVar("stay")


class Replica(RunLog):
    """`read` decodes a line of the log. `cover` hides the secrets in one, and is set before any work runs."""

    cover: Callable[[bytes], bytes]

    def __init__(
        self, segments: Segments, record: RunRecord, created: float, read: Callable[[bytes], ev.Event]
    ) -> None:
        super().__init__(record)
        self.ledger = Ledger(segments, self._observe)
        self.stays: dict[tuple[str | None, int], Stay] = {}
        self.in_flight: set[CallKey] = set()  # on any worker
        self.once_a_run: Callable[[str], bool] = lambda tool: False
        self.is_spoiled = False  # it has folded events that the log refused, so no new work may rely on it
        self._created, self._read = created, read
        self._claims: dict[int, tuple[str | None, int]] = {}
        self._foreseen: dict[int, list[ev.Asked]] = {}  # by entry

    def now(self) -> float:
        return max(time.time() - self._created, 0.0)

    def emit(self, event: ev.Event) -> None:
        event.at = self.now()
        stay = self.stays.get((event.step, event.attempt)) if isinstance(event, ev.WorkEvent) else None
        stay = stay or current_stay.get(None)
        if type(event) is not ev.TextStreamed and stay and stay.replica is self and not stay.is_over:
            self._draft(stay, event)

    async def flush(self, sync: bool = True) -> None:
        await self.ledger.commit()
        if not current_stay.get().holds:
            raise TakenOver

    def check(self, stay: Stay) -> None:
        """Have its work cancelled, if the log says so."""
        cancel = self.ledger.entry(stay.job.entry).cancel
        past = self.record.attempt(stay.job.step, stay.job.attempt)
        if not stay.holds or (cancel and not (cancel.gently and has_side_effect_in_flight(past))):
            stay.ousted.set()

    def _draft(self, stay: Stay, event: ev.Event) -> None:
        line = self.cover(encode_event(event))  # at once, before a tool can change a value that it shares
        if type(event) in INPUTS:
            line = notes.line_of(notes.Proposed(stay.job.entry), line)
            self._foresee(stay.job.entry, event)
            stay.has_proposed.set()
        else:
            fold_event(self.record, event)
            if type(event) is ev.ToolReturned and self.ledger.entry(stay.job.entry).cancel:
                asyncio.get_running_loop().call_soon(self.check, stay)

        def compose() -> list[bytes]:
            self.is_spoiled |= not stay.holds
            return [line] if stay.holds and not draft.stale else []

        self.ledger.add(draft := Draft(compose, event))

    def _observe(self, note: notes.Note | None, line: bytes) -> None:
        """All that is new in the log, but for the events of this worker's own work."""
        match note:
            case None:
                self._fold(self._read(line))
            case notes.Proposed(entry) if entry is not None:
                self._reconsider(event := self._read(line))
                self._foresee(entry, event)
            case notes.Claimed():
                self._claims[note.entry] = note.step, note.attempt
                self._cut_off(note.entry)
            case notes.Closed():
                self._cut_off(note.entry)
                for asked in self._foreseen.pop(note.entry, ()):
                    self._unsee(asked)
        if isinstance(note, notes.Claimed | notes.Cancelled | notes.Closed):
            claim = self._claims.get(note.entry)
            if claim and (stay := self.stays.get(claim)):
                self.check(stay)
            if isinstance(note, notes.Closed):
                self._claims.pop(note.entry, None)

    def _fold(self, event: ev.Event) -> None:
        before = self.record.questions.get(event.question) if isinstance(event, ev.Asked) else None
        fold_event(self.record, event)
        match event:
            case ev.Asked() if before and before.answered and before.answered.decision != "void":
                self.record.questions[event.question].answered = before.answered  # it was foreseen
            case ev.ToolCalled() if not event.idempotent:
                self.in_flight.add((event.step, event.attempt, event.call))
            case ev.ToolReturned():
                self.in_flight.discard((event.step, event.attempt, event.call))
            case ev.RunFinished():
                for stay in self.stays.values():
                    stay.ousted.set()
            case ev.StateWritten() | ev.StepDone() | ev.StepFailed() | ev.StepCancelled():
                self._reconsider(event)

    def _cut_off(self, entry: int) -> None:
        """Whoever had the entry can't finish its calls any more."""
        claim = self._claims.get(entry)
        self.in_flight -= {key for key in self.in_flight if key[:2] == claim}

    def _foresee(self, entry: int, event: ev.Event) -> None:
        """Work can't wait for the machine to accept an input, so what it relies on is shown beforehand."""
        questions = self.record.questions
        match event:
            case ev.Asked() if event.question not in questions or _is_void(questions[event.question]):
                self.record.add_question(event)
                self._foreseen.setdefault(entry, []).append(event)
            case ev.Answered() if event.question in questions:
                questions[event.question].answered = event
            case ev.PlanPatched(cause="stream"):
                for node in event.nodes:
                    self.record.steps.setdefault(node.id, StepRecord(node))

    def _unsee(self, asked: ev.Asked) -> None:
        question = self.record.questions.get(asked.question)
        if question and question.asked is asked:
            del self.record.questions[asked.question]

    def _reconsider(self, news: ev.Event) -> None:
        """Another worker did this before the drafts here, whose authors didn't know of it."""
        for draft in list(self.ledger.drafts):
            own = draft.event
            if isinstance(own, ev.Asked) and not draft.stale and self._would_not_ask(own, news):
                draft.stale = True  # the machine doesn't know the question, so it enters the step again
                self._unsee(own)
            elif isinstance(own, ev.StateWritten) and (stay := self.stays.get((own.step, own.attempt))):
                if isinstance(news, ev.StateWritten) and news.key == own.key:
                    self.record.state[own.key] = own.value
                    text = f"two workers wrote {own.key!r} in the tools' state at once, and one write is lost"
                    Scope(self, own.step, own.attempt).note(text, "warning", "state")
                elif isinstance(news, ev.Asked) and news.kind == "message":
                    # The write may be the message that it has begun to wait for.
                    self._foresee(stay.job.entry, news)
                    if self.record.questions[news.question].answered is None:
                        self._draft(
                            stay, ev.Answered(at=self.now(), question=news.question, decision="answer")
                        )

    def _would_not_ask(self, asked: ev.Asked, news: ev.Event) -> bool:
        if asked.kind == "message":
            return isinstance(news, _TEAM_NEWS)
        is_twin = isinstance(news, ev.Asked) and (news.kind, news.tool) == ("approval", asked.tool)
        return is_twin and asked.kind == "approval" and self.once_a_run(asked.tool or "")


def _is_void(question: Question) -> bool:
    return question.answered is not None and question.answered.decision == "void"
