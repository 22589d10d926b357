"""The workflow: runs the machine, carries out its commands as activities and feeds their reports back.

A workflow can't do I/O, so its decisions go to the shared log in numbered batches, one activity at a time.
They are in Temporal's history by then, so the shared log never holds a decision that a replay would not make.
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
from goalgraph.executor.cancellation import CANCELLED
from goalgraph.executor.machine import commands as cmd
from goalgraph.executor.machine.state import State
from goalgraph.executor.machine.transitions import apply
from goalgraph.temporal.shared import messages as msg
from goalgraph.temporal.shared.messages import Batch, Job, PendingInputs, Receipt, Report, Snapshot

MOST_PENDING = 500  # activities. Temporal refuses more than 2,000
_GRACE = 5  # seconds for a worker to report on work that was cancelled outright
# A history may have 51,200 events, so a long run continues as new. That would lose running activities, so the
# workflow first drains: it holds new jobs back until the running ones end. It tries after every
# LONG_HISTORY events, and gives up when no job has ended for _DRAIN_SECONDS. From _LONGEST_HISTORY on, it
# waits for as long as it takes.
LONG_HISTORY, _LONGEST_HISTORY = 4_000, 36_000
_DRAIN_SECONDS = 2
_FOREVER = timedelta(days=3650)  # the machine keeps the time
_RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=5))


@workflow.defn(name=msg.WORKFLOW)
class RunWorkflow:
    _snapshot: Snapshot
    _state: State

    @workflow.init
    def __init__(self, progress: msg.WorkflowInput) -> None:
        self._progress = progress
        self._actions: deque[Callable[[], None]] = deque()
        self._jobs = {job.id: job for job in progress.queued}  # every job that is not closed
        self._queued = dict(self._jobs)
        self._activities: dict[int, asyncio.Task[Report]] = {}
        self._job_of = {job.step: job.id for job in progress.queued}
        self._decisions: list[msg.Decision] = []
        self._recording = self._is_checking_clocks = self._is_draining = self._has_ended = False
        self._drain_at = LONG_HISTORY
        self._timer: asyncio.Task[None] | None = None
        self._finish: cmd.Finish | None = None

    @workflow.signal(name=msg.INPUTS_SIGNAL)
    def take_inputs(self, pending: PendingInputs) -> None:
        self._actions.append(partial(self._apply_inputs, pending))

    @workflow.signal(name=msg.DECLINE_SIGNAL)
    def decline(self, questions: list[str] | None) -> None:
        """The client has no answer to these questions or, with None, has left."""
        self._progress.attended &= questions is not None
        self._progress.declined += questions or ()
        self._actions.append(self._stop_if_unattended)

    @workflow.run
    async def run(self, progress: msg.WorkflowInput) -> str:
        is_new = progress.snapshot is None
        progress.snapshot = progress.snapshot or await self._start(msg.OPEN_RUN, Snapshot | None)
        if progress.snapshot is None:
            return "refused"
        self._snapshot, self._state = progress.snapshot, progress.snapshot.state
        if is_new:
            for kind in self._snapshot.own_work:
                self._carry_out(cmd.RunOwnWork(kind))
            self._feed(cmd.Tick(0.0))
        elif self._state.timer is not None:
            self._carry_out(cmd.SetTimer(self._state.timer))
        while True:
            while self._actions and not self._has_ended:
                self._actions.popleft()()
            if self._has_ended:
                return self._finish.status if self._finish else "ended by a client"
            self._stop_if_unattended()
            self._record()
            self._dispatch()
            try:
                await workflow.wait_condition(lambda: bool(self._actions))
            except asyncio.CancelledError:
                self._feed(ev.StopRequested(status="cancelled", reason="its workflow was cancelled"))

    def _now(self) -> float:
        return max(workflow.time() - self._snapshot.created, self._state.now)

    # The machine

    def _feed(self, event: cmd.Input, accept: msg.Accept | None = None) -> None:
        """Apply an input. If it was stripped, `accept` says where the shared log has it in full."""
        event.at = self._now()
        self._progress.awaits_people = False
        for command in apply(self._state, event):
            if command is event and accept is not None:
                accept.at = self._state.now
                self._decisions.append(accept)
            else:
                self._carry_out(command)

    def _carry_out(self, command: Any) -> None:
        match command:
            case ev.Event():
                command.at = self._state.now
                self._decisions.append(msg.Record(command))  # type: ignore[arg-type]
            case cmd.RunStep(step, attempt):
                self._add_job(step=step, attempt=attempt)
            case cmd.RunOwnWork(kind):
                self._add_job(own_work=kind)
            case cmd.CancelStep(step, _, gently):
                self._cancel(self._job_of.get(step), gently)
            case cmd.CancelOwnWork():
                self._cancel(self._job_of.get(None), False)
            case cmd.SetTimer(at):
                if self._timer is not None:
                    self._timer.cancel()
                self._timer = self._later(at - self._now(), self._check_clocks)
            case cmd.AwaitPeople():
                self._progress.awaits_people = True
            case cmd.Finish():
                self._finish = command

    def _apply_inputs(self, pending: PendingInputs) -> None:
        for index, event in enumerate(pending.inputs, pending.first):
            if index == self._progress.applied and not self._state.finished:
                self._progress.applied += 1
                self._feed(event, msg.Accept(0.0, index=index))

    def _stop_if_unattended(self) -> None:
        progress, questions = self._progress, self._state.questions.keys()
        if progress.awaits_people and not (progress.attended and questions - progress.declined):
            self._feed(ev.StopRequested(status="waiting", reason=""))  # `record_batch` fills in the reason

    # Jobs

    def _add_job(self, **work: Any) -> None:
        self._progress.last_job += 1
        job = Job(self._progress.last_job, 0, created=self._now(), **work)
        self._jobs[job.id] = self._queued[job.id] = job
        self._job_of[job.step] = job.id
        job.batch = self._progress.batches + bool(self._decisions)

    def _dispatch(self) -> None:
        length = _history_length()
        if length >= self._drain_at and not self._is_draining and not self._state.stopping:
            self._is_draining = True
            if length < _LONGEST_HISTORY:
                self._watch_drain()
        if self._is_draining:
            if not (self._activities or self._recording or self._is_checking_clocks or self._finish):
                self._progress.queued = list(self._queued.values())
                workflow.continue_as_new(self._progress)
            return
        while self._queued and len(self._activities) < MOST_PENDING:
            job = self._queued.pop(next(iter(self._queued)))
            activity = self._activities[job.id] = self._start(msg.RUN_JOB, Report, job)
            self._when_done(activity, partial(self._on_report, job))

    def _watch_drain(self) -> None:
        self._later(_DRAIN_SECONDS, partial(self._check_drain, len(self._activities)))

    def _check_drain(self, were_running: int) -> None:
        # Histories without the marker gave up at the first check, and must replay that way.
        if len(self._activities) < were_running and workflow.patched("drain-while-jobs-end"):
            self._watch_drain()
        else:
            self._is_draining = False
            self._drain_at = _history_length() + LONG_HISTORY

    def _on_report(self, job: Job, report: Report) -> None:
        self._activities.pop(job.id, None)
        self._apply_inputs(report.pending)
        if job.id not in self._jobs:
            return
        self._report_wait(job, report.worked)
        if report.queue is None:
            self._close(job.id, report.outcome)
        else:
            job.queue, job.moves = report.queue, job.moves + 1
            self._queued[job.id] = job

    def _cancel(self, job_id: int | None, gently: bool) -> None:
        if job_id is not None:
            self._decisions.append(msg.Cancel(job_id, gently))
            if not gently:
                self._later(_GRACE, partial(self._close, job_id))

    def _close(self, job_id: int, outcome: ev.Event | None = None) -> None:
        job = self._jobs.pop(job_id, None)
        if job is None:
            return
        self._queued.pop(job_id, None)
        if activity := self._activities.pop(job_id, None):
            activity.cancel()
        if self._job_of.get(job.step) == job_id:
            del self._job_of[job.step]
            if outcome is None and job.step is not None:
                self._feed(ev.StepCancelled(step=job.step, attempt=job.attempt, reason=CANCELLED))
            elif outcome is not None and (job.step is not None or not self._state.stopping):
                self._feed(outcome, msg.Accept(0.0, job_id))
        self._decisions.append(msg.Close(job_id))

    # The shared log

    def _record(self) -> None:
        finish = None if self._jobs else self._finish
        if self._recording or not (self._decisions or finish):
            return
        self._progress.batches += 1
        batch = Batch(self._progress.batches, self._progress.applied, self._decisions)
        if finish:
            batch.finish = ev.RunFinished(at=self._now(), status=finish.status, reason=finish.reason)
        self._decisions, self._recording = [], True
        self._when_done(self._start(msg.RECORD_BATCH, Receipt, batch), self._on_receipt)

    def _on_receipt(self, receipt: Receipt) -> None:
        self._recording, self._has_ended = False, receipt.ended
        self._apply_inputs(receipt.pending)
        for job_id in receipt.unclaimed:
            self._close(job_id)

    # Time

    def _check_clocks(self) -> None:
        """Before timing steps out, ask the shared log for their waits for a worker, which don't count."""
        if not self._state.clocks:
            self._feed(cmd.Tick(0.0))
        elif not self._is_checking_clocks:
            self._is_checking_clocks = True
            self._when_done(self._start(msg.READ_CLOCKS, dict[int, float], list(self._jobs)), self._on_clocks)

    def _on_clocks(self, worked: dict[int, float]) -> None:
        self._is_checking_clocks = False
        for job_id, seconds in worked.items():
            if job_id in self._jobs:
                self._report_wait(self._jobs[job_id], seconds)
        self._feed(cmd.Tick(0.0))

    def _report_wait(self, job: Job, worked: float) -> None:
        seconds = self._now() - job.created - worked - job.waited
        if job.step is not None and seconds > 0 and self._job_of.get(job.step) == job.id:
            job.waited += seconds
            self._feed(cmd.WaitedForWorker(0.0, job.step, seconds))

    # Temporal

    def _start(self, name: str, result: Any, *args: Any) -> asyncio.Task[Any]:
        home, snapshot = workflow.info().task_queue, self._progress.snapshot
        job = args[0] if name == msg.RUN_JOB else None
        return workflow.start_activity(
            name,
            args=args,
            result_type=result,
            task_queue=(job.queue or home) if job else msg.bookkeeping_queue(home),
            start_to_close_timeout=_FOREVER,
            heartbeat_timeout=timedelta(seconds=snapshot.takeover if snapshot else 10),
            retry_policy=_RETRIES,
            summary=(job.own_work or ascii(job.step)[1:-1][:100]) if job else None,
        )

    def _later(self, seconds: float, action: Callable[[], None]) -> asyncio.Task[None]:
        timer = asyncio.create_task(workflow.sleep(max(seconds, 0) + 0.001))
        self._when_done(timer, lambda _: action())
        return timer

    def _when_done(self, task: asyncio.Task[Any], action: Callable[[Any], None]) -> None:
        """Queue the action for the main loop, so that one batch holds all of its consequences."""

        def enqueue(_: object) -> None:
            if not task.cancelled() and not _is_cancellation(task.exception()):
                self._actions.append(lambda: action(task.result()))

        task.add_done_callback(enqueue)


def _history_length() -> int:
    """In events, or in as many as would use up the same share of the 50 MB that a history may have."""
    info = workflow.info()
    return max(info.get_current_history_length(), info.get_current_history_size() // 1000)


def _is_cancellation(error: BaseException | None) -> bool:
    return error is not None and is_cancelled_exception(error)
