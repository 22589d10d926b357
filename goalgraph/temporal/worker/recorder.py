"""A worker's record of a run: the fold of the shared log, and of what its own jobs have just emitted.

Work reads its own events back at once, so they are folded before they reach the shared log. The order of
different steps' events doesn't matter, except for questions and the tools' state. `_resolve_races` handles
those two.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from goalgraph import events as ev
from goalgraph.errors import StoreError
from goalgraph.executor.cancellation import has_side_effect_in_flight
from goalgraph.executor.machine.transitions import INPUTS
from goalgraph.journal.shared_log import Segments
from goalgraph.record import Question, Recorder, RunRecord, Scope, StepRecord, encode_event, fold_event
from goalgraph.runs.parking import PROGRESS
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared.log import PendingWrite, SharedLog
from goalgraph.temporal.shared.messages import Job

_ENDS_A_WAIT = (ev.Asked, ev.Answered, ev.StateWritten, ev.StepDone, ev.StepFailed, ev.StepCancelled)


class TakenOver(StoreError):
    def __init__(self) -> None:
        super().__init__("another worker has taken this work over")


@dataclass
class Claim:
    """This worker's hold on a job. A claim with a higher epoch takes the job over."""

    recorder: WorkerRecorder
    job: Job
    epoch: control.Epoch
    revoked: asyncio.Event = field(default_factory=asyncio.Event)  # set when the work must be cancelled
    has_proposed: asyncio.Event = field(default_factory=asyncio.Event)
    moving_to: str | None = None  # the task queue on which the job has to go on
    is_over: bool = False

    @property
    def is_valid(self) -> bool:
        shared_log = self.recorder.shared_log
        state = shared_log.job_state(self.job.id)
        return state.epoch == self.epoch and state.since is not None and not shared_log.ended


current_claim: ContextVar[Claim] = ContextVar("claim")


class WorkerRecorder(Recorder):
    """Writes the events of this worker's jobs to the shared log, and folds everyone else's.

    `read` decodes an event's line, and `mask` hides the secrets in one. `is_sensitive` says whether a tool's
    approval is asked only once in a run. `in_flight` includes the calls of other workers.
    """

    def __init__(
        self,
        segments: Segments,
        record: RunRecord,
        created: float,
        read: Callable[[bytes], ev.Event],
        mask: Callable[[bytes], bytes],
        is_sensitive: Callable[[str], bool],
    ) -> None:
        super().__init__(record)
        self.shared_log = SharedLog(segments, self._observe)
        self.claims: dict[tuple[str | None, int], Claim] = {}
        self.is_spoiled = False  # the record has events that the shared log refused, so no new job may use it
        self._created, self._read, self.mask, self._is_sensitive = created, read, mask, is_sensitive
        self._attempt_of: dict[int, tuple[str | None, int]] = {}  # job -> step and attempt, on any worker
        # By step and attempt: how many workers have died with it since it last made progress.
        self.deaths: Counter[tuple[str | None, int]] = Counter()
        self._early_questions: dict[int, list[ev.Asked]] = {}  # by job

    def now(self) -> float:
        return max(time.time() - self._created, 0.0)

    def emit(self, event: ev.Event) -> None:
        event.at = self.now()
        claim = self.claims.get((event.step, event.attempt)) if isinstance(event, ev.WorkEvent) else None
        claim = claim or current_claim.get(None)
        if type(event) is not ev.TextStreamed and claim and claim.recorder is self and not claim.is_over:
            self._write(claim, event)

    async def flush(self, sync: bool = True) -> None:
        await self.shared_log.commit()
        if not current_claim.get().is_valid:
            raise TakenOver

    def check(self, claim: Claim) -> None:
        """Revoke the claim if the shared log says that its job was cancelled or taken over."""
        cancel = self.shared_log.job_state(claim.job.id).cancel
        past = self.record.attempt(claim.job.step, claim.job.attempt)
        if not claim.is_valid or (cancel and not (cancel.gently and has_side_effect_in_flight(past))):
            claim.revoked.set()

    def _write(self, claim: Claim, event: ev.Event) -> None:
        line = self.mask(encode_event(event))  # now, before a tool can change a value in the event
        if type(event) in INPUTS:
            line = control.encode_line(control.Proposed(claim.job.id), line)
            self._apply_early(claim.job.id, event)
            claim.has_proposed.set()
        else:
            fold_event(self.record, event)
            self._note_progress(event)
            if type(event) is ev.ToolReturned and self.shared_log.job_state(claim.job.id).cancel:
                asyncio.get_running_loop().call_soon(self.check, claim)

        def compose() -> list[bytes]:
            self.is_spoiled |= not claim.is_valid
            return [line] if claim.is_valid and not write.stale else []

        self.shared_log.add(write := PendingWrite(compose, event))

    def _observe(self, line: control.ControlLine | None, data: bytes) -> None:
        """Take in a new line of the shared log. The events of this worker's own jobs don't come here."""
        match line:
            case None:
                self._fold(self._read(data))
            case control.Proposed(job_id) if job_id is not None:
                self._resolve_races(event := self._read(data))
                self._apply_early(job_id, event)
            case control.Claimed():
                self._attempt_of[line.job_id] = line.step, line.attempt
                if self.shared_log.job_state(line.job_id).was_seized:
                    self.deaths[line.step, line.attempt] += 1
                self._drop_calls(line.job_id)
            case control.Closed():
                self._drop_calls(line.job_id)
                for asked in self._early_questions.pop(line.job_id, ()):
                    self._retract(asked)
        if isinstance(line, control.Claimed | control.Cancelled | control.Closed):
            key = self._attempt_of.get(line.job_id)
            if key and (claim := self.claims.get(key)):
                self.check(claim)
            if isinstance(line, control.Closed):
                self._attempt_of.pop(line.job_id, None)

    def _fold(self, event: ev.Event) -> None:
        before = self.record.questions.get(event.question) if isinstance(event, ev.Asked) else None
        fold_event(self.record, event)
        self._note_progress(event)
        match event:
            case ev.Asked() if before and before.answered and before.answered.decision != "void":
                self.record.questions[event.question].answered = before.answered  # it was applied early
            case ev.ToolCalled() if not event.idempotent:
                self.in_flight.add((event.step, event.attempt, event.call))
            case ev.ToolReturned():
                self.in_flight.discard((event.step, event.attempt, event.call))
            case ev.RunFinished():
                for claim in self.claims.values():
                    claim.revoked.set()
            case ev.StateWritten() | ev.StepDone() | ev.StepFailed() | ev.StepCancelled():
                self._resolve_races(event)

    def _note_progress(self, event: ev.Event) -> None:
        if self.deaths and isinstance(event, PROGRESS):
            del self.deaths[event.step, event.attempt]

    def _drop_calls(self, job_id: int) -> None:
        """Forget the job's calls in flight, since the worker that made them can't finish them any more."""
        key = self._attempt_of.get(job_id)
        self.in_flight -= {call for call in self.in_flight if call[:2] == key}

    def _apply_early(self, job_id: int, event: ev.Event) -> None:
        """Put a proposed input in the record now, since work can't wait for the machine to accept it."""
        questions = self.record.questions
        match event:
            case ev.Asked() if event.question not in questions or _is_void(questions[event.question]):
                self.record.add_question(event)
                self._early_questions.setdefault(job_id, []).append(event)
            case ev.Answered() if event.question in questions:
                questions[event.question].answered = event
            case ev.PlanPatched(cause="stream"):
                for node in event.nodes:
                    self.record.steps.setdefault(node.id, StepRecord(node))

    def _retract(self, asked: ev.Asked) -> None:
        question = self.record.questions.get(asked.question)
        if question and question.asked is asked:
            del self.record.questions[asked.question]

    def _resolve_races(self, other: ev.Event) -> None:
        """Correct the pending writes, which were made without knowing of another worker's earlier event."""
        for write in list(self.shared_log.pending_writes):
            own = write.event
            if isinstance(own, ev.Asked) and not write.stale and self._would_not_ask(own, other):
                write.stale = True  # the machine never sees the question, so it runs the step again
                self._retract(own)
            elif isinstance(own, ev.StateWritten) and (claim := self.claims.get((own.step, own.attempt))):
                if isinstance(other, ev.StateWritten) and other.key == own.key:
                    self.record.state[own.key] = own.value
                    text = f"two workers wrote {own.key!r} in the tools' state at once, and one write is lost"
                    Scope(self, own.step, own.attempt).note(text, "warning", "state")
                elif isinstance(other, ev.Asked) and other.kind == "message":
                    # The write may be the message that the other step has just begun to wait for.
                    self._apply_early(claim.job.id, other)
                    if self.record.questions[other.question].answered is None:
                        answer = ev.Answered(at=self.now(), question=other.question, decision="answer")
                        self._write(claim, answer)

    def _would_not_ask(self, asked: ev.Asked, other: ev.Event) -> bool:
        if asked.kind == "message":
            return isinstance(other, _ENDS_A_WAIT)
        if asked.untrusted_from or (isinstance(other, ev.Asked) and other.untrusted_from):
            return False
        is_twin = isinstance(other, ev.Asked) and (other.kind, other.tool) == ("approval", asked.tool)
        return is_twin and asked.kind == "approval" and self._is_sensitive(asked.tool or "")


def _is_void(question: Question) -> bool:
    return question.answered is not None and question.answered.decision == "void"
