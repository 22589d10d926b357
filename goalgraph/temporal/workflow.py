"""Runs the machine inside a workflow: carries out its commands as activities and feeds back their reports.

A workflow can't write, so its decisions go to the run's log in numbered batches, through one activity at a
time. They are in Temporal's history by then, so the log never holds a decision that a replay would not make.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import is_cancelled_exception

from goalgraph import events as ev
from goalgraph.executor.cancelling import CANCELLED
from goalgraph.executor.machine import commands as cmd
from goalgraph.executor.machine.state import State
from goalgraph.executor.machine.transitions import apply
from goalgraph.temporal import messages as msg
from goalgraph.temporal.messages import Batch, Course, Job, News, Opened, Receipt, Report

MOST_PENDING = 500  # activities. Temporal refuses more than 2,000
_GRACE = 5  # seconds for a worker to report on work that was cancelled outright
# A history may have 51,200 events. Activities don't outlive it, so new ones are held back until the rest
# have ended: for a short while at each multiple of the first length, and from the second on until they have.
LONG_HISTORY, _LONGEST_HISTORY = 4_000, 36_000
_DRAIN_SECONDS = 2
_FOREVER = timedelta(days=3650)  # the machine keeps the time
_RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=5))


@workflow.defn(name=msg.WORKFLOW)
class RunWorkflow:
    _opened: Opened
    _state: State

    @workflow.init
    def __init__(self, course: Course) -> None:
        self._course = course
        self._happened: deque[Callable[[], None]] = deque()
        self._jobs = {job.entry: job for job in course.queued}  # all that are open
        self._queued = dict(self._jobs)
        self._pending: dict[int, asyncio.Task[Report]] = {}
        self._entry_of = {job.step: job.entry for job in course.queued}
        self._decisions: list[msg.Decision] = []
        self._recording = self._is_checking_clocks = self._is_draining = self._has_ended = False
        self._drain_at = LONG_HISTORY
        self._timer: asyncio.Task[None] | None = None
        self._finish: cmd.Finish | None = None

    @workflow.signal
    def hear(self, news: News) -> None:
        self._happened.append(partial(self._hear, news))

    @workflow.signal
    def decline(self, questions: list[str] | None) -> None:
        """The client has no answer to these questions or, with None, has left."""
        self._course.attended &= questions is not None
        self._course.declined += questions or ()
        self._happened.append(self._stop_if_unattended)

    @workflow.run
    async def run(self, course: Course) -> str:
        is_new = course.opened is None
        course.opened = course.opened or await self._start("open", Opened | None)
        if course.opened is None:
            return "refused"
        self._opened, self._state = course.opened, course.opened.state
        if is_new:
            for kind in self._opened.own_work:
                self._carry_out(cmd.RunOwnWork(kind))
            self._feed(cmd.Tick(0.0))
        elif self._state.timer is not None:
            self._carry_out(cmd.SetTimer(self._state.timer))
        while True:
            while self._happened and not self._has_ended:
                self._happened.popleft()()
            if self._has_ended:
                return self._finish.status if self._finish else "ended by a client"
            self._stop_if_unattended()
            self._record()
            self._dispatch()
            try:
                await workflow.wait_condition(lambda: bool(self._happened))
            except asyncio.CancelledError:
                self._feed(ev.StopRequested(status="cancelled", reason="its workflow was cancelled"))

    def _now(self) -> float:
        return max(workflow.time() - self._opened.created, self._state.now)

    # The machine

    def _feed(self, event: ev.Event | cmd.Tick, whole: msg.Accept | None = None) -> None:
        event.at = self._now()
        self._course.awaits_people = False
        for command in apply(self._state, event):
            if command is event and whole is not None:
                whole.at = self._state.now
                self._decisions.append(whole)
            else:
                self._carry_out(command)

    def _carry_out(self, command: Any) -> None:
        match command:
            case ev.Event():
                command.at = self._state.now
                self._decisions.append(msg.Record(command))  # type: ignore[arg-type]
            case cmd.RunStep(step, attempt):
                self._order(step=step, attempt=attempt)
            case cmd.RunOwnWork(kind):
                self._order(own_work=kind)
            case cmd.CancelStep(step, _, gently):
                self._cancel(self._entry_of.get(step), gently)
            case cmd.CancelOwnWork():
                self._cancel(self._entry_of.get(None), False)
            case cmd.SetTimer(at):
                if self._timer is not None:
                    self._timer.cancel()
                self._timer = self._later(at - self._now(), self._check_clocks)
            case cmd.AwaitPeople():
                self._course.awaits_people = True
            case cmd.Finish():
                self._finish = command

    def _hear(self, news: News) -> None:
        for index, event in enumerate(news.inputs, news.first):
            if index == self._course.heard and not self._state.finished:
                self._course.heard += 1
                self._feed(event, msg.Accept(0.0, index=index))

    def _stop_if_unattended(self) -> None:
        course = self._course
        if course.awaits_people and not (course.attended and self._state.questions.keys() - course.declined):
            self._feed(ev.StopRequested(status="waiting", reason=""))  # the reason is in the log

    # Entries

    def _order(self, **work: Any) -> None:
        self._course.entries += 1
        job = Job(self._course.entries, 0, ordered=self._now(), **work)
        self._jobs[job.entry] = self._queued[job.entry] = job
        self._entry_of[job.step] = job.entry
        job.batch = self._course.batches + bool(self._decisions)

    def _dispatch(self) -> None:
        length = _history_length()
        if length >= self._drain_at and not self._is_draining and not self._state.stopping:
            self._is_draining = True
            if length < _LONGEST_HISTORY:
                self._later(_DRAIN_SECONDS, self._stop_draining)
        if self._is_draining:
            if not (self._pending or self._recording or self._is_checking_clocks or self._finish):
                self._course.queued = list(self._queued.values())
                workflow.continue_as_new(self._course)
            return
        while self._queued and len(self._pending) < MOST_PENDING:
            job = self._queued.pop(next(iter(self._queued)))
            pending = self._pending[job.entry] = self._start("enter", Report, job)
            self._when_done(pending, partial(self._on_report, job))

    def _stop_draining(self) -> None:
        self._is_draining = False
        self._drain_at = _history_length() + LONG_HISTORY

    def _on_report(self, job: Job, report: Report) -> None:
        self._pending.pop(job.entry, None)
        self._hear(report.news)
        if job.entry not in self._jobs:
            return
        self._excuse(job, report.worked)
        if report.queue is None:
            self._close(job.entry, report.outcome)
        else:
            job.queue, job.moves = report.queue, job.moves + 1
            self._queued[job.entry] = job

    def _cancel(self, entry: int | None, gently: bool) -> None:
        if entry is not None:
            self._decisions.append(msg.Cancel(entry, gently))
            if not gently:
                self._later(_GRACE, partial(self._close, entry))

    def _close(self, entry: int, outcome: ev.Event | None = None) -> None:
        job = self._jobs.pop(entry, None)
        if job is None:
            return
        self._queued.pop(entry, None)
        if pending := self._pending.pop(entry, None):
            pending.cancel()
        if self._entry_of.get(job.step) == entry:
            del self._entry_of[job.step]
            if outcome is None and job.step is not None:
                self._feed(ev.StepCancelled(step=job.step, attempt=job.attempt, reason=CANCELLED))
            elif outcome is not None and (job.step is not None or not self._state.stopping):
                self._feed(outcome, msg.Accept(0.0, entry))
        self._decisions.append(msg.Close(entry))

    # The log

    def _record(self) -> None:
        finish = None if self._jobs else self._finish
        if self._recording or not (self._decisions or finish):
            return
        self._course.batches += 1
        batch = Batch(self._course.batches, self._course.heard, self._decisions)
        if finish:
            batch.finish = ev.RunFinished(at=self._now(), status=finish.status, reason=finish.reason)
        self._decisions, self._recording = [], True
        self._when_done(self._start("record", Receipt, batch), self._on_receipt)

    def _on_receipt(self, receipt: Receipt) -> None:
        self._recording, self._has_ended = False, receipt.ended
        self._hear(receipt.news)
        for entry in receipt.unclaimed:
            self._close(entry)

    # Time

    def _check_clocks(self) -> None:
        """A step's clock leaves out its wait for a worker, of which only the log knows."""
        if not self._state.clocks:
            self._feed(cmd.Tick(0.0))
        elif not self._is_checking_clocks:
            self._is_checking_clocks = True
            self._when_done(self._start("clock", dict[int, float], list(self._jobs)), self._on_clocks)

    def _on_clocks(self, worked: dict[int, float]) -> None:
        self._is_checking_clocks = False
        for entry, seconds in worked.items():
            if entry in self._jobs:
                self._excuse(self._jobs[entry], seconds)
        self._feed(cmd.Tick(0.0))

    def _excuse(self, job: Job, worked: float) -> None:
        seconds = self._now() - job.ordered - worked - job.excused
        if job.step is not None and seconds > 0 and self._entry_of.get(job.step) == job.entry:
            job.excused += seconds
            slot = self._state.slots[job.step]
            for each in (slot, *self._state.ancestors(slot)):
                if each.busy == 1:  # a parent's clock runs on for as long as another child may be at work
                    each.spent -= seconds

    # Temporal

    def _start(self, name: str, result: Any, *args: Any) -> asyncio.Task[Any]:
        home, opened = workflow.info().task_queue, self._course.opened
        job = args[0] if name == "enter" else None
        return workflow.start_activity(
            name,
            args=args,
            result_type=result,
            task_queue=(job.queue or home) if job else msg.ledger_queue(home),
            start_to_close_timeout=_FOREVER,
            heartbeat_timeout=timedelta(seconds=opened.takeover if opened else 10),
            retry_policy=_RETRIES,
            summary=(job.own_work or ascii(job.step)[1:-1][:100]) if job else None,
        )

    def _later(self, seconds: float, action: Callable[[], None]) -> asyncio.Task[None]:
        timer = asyncio.create_task(workflow.sleep(max(seconds, 0) + 0.001))
        self._when_done(timer, lambda _: action())
        return timer

    def _when_done(self, task: asyncio.Task[Any], action: Callable[[Any], None]) -> None:
        """All that happens is taken up in one place, so that one batch holds all of its consequences."""

        def note(_: object) -> None:
            if not task.cancelled() and not _is_cancellation(task.exception()):
                self._happened.append(lambda: action(task.result()))

        task.add_done_callback(note)


def _history_length() -> int:
    """In events, or in as many as would use up the same share of the 50 MB that a history may have."""
    info = workflow.info()
    return max(info.get_current_history_length(), info.get_current_history_size() // 1000)


def _is_cancellation(error: BaseException | None) -> bool:
    return error is not None and is_cancelled_exception(error)
