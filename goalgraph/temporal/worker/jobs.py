"""Runs one job on a worker: claims it in the shared log, does the work, and writes the outcome there."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.executor.cancellation import CANCELLED, GRACE
from goalgraph.executor.work import Work
from goalgraph.record import Scope, decode_event, encode_event
from goalgraph.runs import parking
from goalgraph.temporal.shared import control
from goalgraph.temporal.shared.messages import Job, PendingInputs, Report, strip
from goalgraph.temporal.worker.recorder import Claim, TakenOver, current_claim
from goalgraph.temporal.worker.session import Session

_REPORT_SOON = 0.03  # most inputs come just before the job ends, so its report can carry them


class JobRunner:
    """One attempt at a job. `signal` sends the workflow inputs; `is_served` says if a queue has workers."""

    def __init__(
        self,
        session: Session,
        job: Job,
        attempt: int,
        signal: Callable[[PendingInputs], Awaitable[None]],
        is_served: Callable[[str], Awaitable[bool]],
    ) -> None:
        self._session, self._job, self._signal, self._is_served = session, job, signal, is_served
        self._recorder, self._shared_log = session.recorder, session.shared_log
        self._claim = Claim(session.recorder, job, (job.moves, attempt))

    async def run(self) -> Report:
        """Run the job. Raises TakenOver, or StoreError if the shared log can't be written."""
        job, shared_log, claim = self._job, self._shared_log, self._claim
        await shared_log.until(lambda: shared_log.batch >= job.batch)
        try:
            work = Work(await self._session.kit(), self._recorder)
        except GoalgraphError as error:
            stop = ev.StopRequested(status="interrupted", reason=f"a worker can't take part: {error}")
            line = control.encode_line(control.Proposed(), self._session.mask_without_kit(encode_event(stop)))
            await shared_log.write(lambda: [line])
            return Report(shared_log.pending_inputs())
        async with self._session.context.last_try if await self._is_last_try() else nullcontext():
            if await shared_log.write(self._claim_lines):
                await self._work(work)
        state = shared_log.job_state(job.id)
        if state.epoch > claim.epoch and not state.outcome:
            raise TakenOver
        outcome = strip(decode_event(state.outcome)) if state.outcome else None
        queue = None if outcome or state.cancel else claim.moving_to
        return Report(shared_log.pending_inputs(), outcome, queue, state.spent)

    async def _is_last_try(self) -> bool:
        """Whether one more death would park the run. Such jobs take turns, so that only the culprit's is."""
        job = self._job
        if self._claim.epoch[1] < parking.MOST_DEATHS:
            return False
        await self._shared_log.commit()
        has_just_died = self._shared_log.job_state(job.id).since is not None
        return self._recorder.deaths[job.step, job.attempt] + has_just_died == parking.MOST_DEATHS - 1

    def _claim_lines(self) -> list[bytes]:
        job, epoch, state = self._job, self._claim.epoch, self._shared_log.job_state(self._job.id)
        if job.id in self._shared_log.closed or state.outcome or state.cancel or state.epoch >= epoch:
            return []
        claimed = control.Claimed(job.id, epoch, self._recorder.now(), job.step, job.attempt)
        return [control.encode_line(claimed)]

    async def _work(self, work: Work) -> None:
        claim, claims, key = self._claim, self._recorder.claims, (self._job.step, self._job.attempt)
        claims[key] = claim
        self._recorder.check(claim)
        task = asyncio.create_task(self._do(work), name=f"goalgraph-step {self._job.step}")
        revoked = asyncio.create_task(claim.revoked.wait())
        signalling = asyncio.create_task(self._signal_inputs())
        self._shared_log.watchers += 1
        try:
            try:
                await asyncio.wait([task, revoked], return_when=asyncio.FIRST_COMPLETED)
            finally:  # also at a shutdown, after which another worker takes the job over
                if task.cancel():
                    await asyncio.wait([task], timeout=GRACE)
                revoked.cancel()
                signalling.cancel()
        except asyncio.CancelledError:
            await self._release(task, or_cancelled=False)
            raise
        else:
            await self._release(task, or_cancelled=True)
        finally:
            self._shared_log.watchers -= 1
            if claims.get(key) is claim:
                del claims[key]

    async def _do(self, work: Work) -> ev.Event:
        job, claim = self._job, self._claim
        current_claim.set(claim)
        if (deaths := self._recorder.deaths[job.step, job.attempt]) >= parking.MOST_DEATHS:
            reason = parking.reason(self._recorder.record, job.step, deaths)
            stop = ev.StopRequested(status="interrupted", reason=reason)
            if job.step is None:
                return stop
            self._recorder.emit(stop)
            return ev.StepCancelled(step=job.step, attempt=job.attempt, reason=reason)
        if claim.epoch[1] > 1:
            what = f"step {job.step!r}" if job.step is not None else f"the {job.own_work}"
            text = f"{what} was taken over, since its worker had gone"
            Scope(self._recorder, job.step, job.attempt).note(text, topic="takeover")
        if job.own_work is not None:
            return await work.own(job.own_work)
        assert job.step is not None
        outcome = await work.step(job.step, job.attempt)
        if type(outcome) is not ev.StepSuspended:
            claim.moving_to = None
        elif claim.moving_to and not await self._is_served(claim.moving_to):
            text = f"no worker is on the task queue {claim.moving_to!r}, so steps that need its tools wait"
            Scope(self._recorder).note(text, "warning", "queue")
        return outcome

    async def _release(self, task: asyncio.Task[ev.Event], *, or_cancelled: bool) -> None:
        job, claim, recorder = self._job, self._claim, self._recorder
        claim.is_over = True
        outcome = task.result() if task.done() and not task.cancelled() else None
        if outcome is None:
            claim.moving_to = None
            if or_cancelled and job.step is not None:
                outcome = ev.StepCancelled(step=job.step, attempt=job.attempt, reason=CANCELLED)
            elif or_cancelled:
                reason = f"the work on the {job.own_work} was cancelled"
                outcome = ev.StopRequested(status="failed", reason=reason)
        masked = b"" if outcome is None or claim.moving_to else recorder.mask(encode_event(outcome))
        line = control.encode_line(control.Left(job.id, recorder.now()), masked)
        await self._shared_log.write(lambda: [line] if claim.is_valid else [])

    async def _signal_inputs(self) -> None:
        """Signal inputs while the job runs. This only saves time, since the report carries them too."""
        while True:
            await self._claim.has_proposed.wait()
            await asyncio.sleep(_REPORT_SOON)
            self._claim.has_proposed.clear()
            with suppress(GoalgraphError):
                await self._shared_log.commit()
                await self._signal(self._shared_log.pending_inputs())
