"""One turn at a step, or at the run's own work: claim it in the log, run it, and leave its outcome there."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from goalgraph import events as ev
from goalgraph.errors import GoalgraphError
from goalgraph.executor.cancelling import CANCELLED, GRACE
from goalgraph.executor.work import Work
from goalgraph.record import Scope, decode_event, encode_event
from goalgraph.temporal import notes
from goalgraph.temporal.ledger import Ledger
from goalgraph.temporal.messages import Job, News, Report, slim
from goalgraph.temporal.replica import Stay, TakenOver, current_stay
from goalgraph.temporal.visit import Visit

_REPORT_SOON = 0.03  # most inputs come just before the work's end, and go with its report


class Entering:
    """`signal` tells the workflow of inputs. `is_served` says whether a task queue has workers."""

    def __init__(
        self,
        visit: Visit,
        job: Job,
        attempt: int,
        signal: Callable[[News], Awaitable[None]],
        is_served: Callable[[str], Awaitable[bool]],
    ) -> None:
        self._visit, self._job, self._signal, self._is_served = visit, job, signal, is_served
        self._replica, self._ledger = visit.replica, visit.ledger
        self._stay = Stay(visit.replica, job, (job.moves, attempt))

    async def run(self) -> Report:
        """Raises TakenOver, or StoreError if it can't write."""
        job, ledger, stay = self._job, self._ledger, self._stay
        await ledger.until(lambda: ledger.batch >= job.batch)
        try:
            work = Work(await self._visit.kit(), self._replica)
        except GoalgraphError as error:
            stop = ev.StopRequested(status="interrupted", reason=f"a worker can't take part: {error}")
            line = notes.line_of(notes.Proposed(), self._visit.cover(encode_event(stop)))
            await ledger.write(lambda: [line])
            return Report(ledger.news())
        if await ledger.write(self._claim):
            await self._work(work)
        entry = ledger.entry(job.entry)
        if entry.turn > stay.turn and not entry.outcome:
            raise TakenOver
        outcome = slim(decode_event(entry.outcome)) if entry.outcome else None
        queue = None if outcome or entry.cancel else stay.moving_to
        return Report(ledger.news(), outcome, queue, entry.spent)

    def _claim(self) -> list[bytes]:
        job, entry = self._job, self._ledger.entry(self._job.entry)
        if job.entry in self._ledger.closed or entry.outcome or entry.cancel or entry.turn >= self._stay.turn:
            return []
        claimed = notes.Claimed(job.entry, self._stay.turn, self._replica.now(), job.step, job.attempt)
        return [notes.line_of(claimed)]

    async def _work(self, work: Work) -> None:
        stay, stays, key = self._stay, self._replica.stays, (self._job.step, self._job.attempt)
        stays[key] = stay
        self._replica.check(stay)
        task = asyncio.create_task(self._do(work), name=f"goalgraph-step {self._job.step}")
        ousted, telling = asyncio.create_task(stay.ousted.wait()), asyncio.create_task(self._tell())
        self._ledger.watchers += 1
        try:
            try:
                await asyncio.wait([task, ousted], return_when=asyncio.FIRST_COMPLETED)
            finally:  # also when the worker shuts down, and another is to go on from here
                if task.cancel():
                    await asyncio.wait([task], timeout=GRACE)
                ousted.cancel()
                telling.cancel()
        except asyncio.CancelledError:
            await self._leave(task, or_cancelled=False)
            raise
        else:
            await self._leave(task, or_cancelled=True)
        finally:
            self._ledger.watchers -= 1
            if stays.get(key) is stay:
                del stays[key]

    async def _do(self, work: Work) -> ev.Event:
        job, stay = self._job, self._stay
        current_stay.set(stay)
        if stay.turn[1] > 1:
            what = f"step {job.step!r}" if job.step is not None else f"the {job.own_work}"
            text = f"{what} was taken over, since its worker had gone"
            Scope(self._replica, job.step, job.attempt).note(text, topic="takeover")
        if job.own_work is not None:
            return await work.own(job.own_work)
        assert job.step is not None
        outcome = await work.step(job.step, job.attempt)
        if type(outcome) is not ev.StepSuspended:
            stay.moving_to = None
        elif stay.moving_to and not await self._is_served(stay.moving_to):
            text = f"no worker is on the task queue {stay.moving_to!r}, so steps that need its tools wait"
            Scope(self._replica).note(text, "warning", "queue")
        return outcome

    async def _leave(self, task: asyncio.Task[ev.Event], *, or_cancelled: bool) -> None:
        job, stay, replica = self._job, self._stay, self._replica
        stay.is_over = True
        outcome = task.result() if task.done() and not task.cancelled() else None
        if outcome is None:
            stay.moving_to = None
            if or_cancelled and job.step is not None:
                outcome = ev.StepCancelled(step=job.step, attempt=job.attempt, reason=CANCELLED)
            elif or_cancelled:
                outcome = ev.StopRequested(
                    status="failed", reason=f"the work on the {job.own_work} was cancelled"
                )
        whole = b"" if outcome is None or stay.moving_to else replica.cover(encode_event(outcome))
        line = notes.line_of(notes.Left(job.entry, replica.now()), whole)
        await self._ledger.write(lambda: [line] if stay.holds else [])

    async def _tell(self) -> None:
        """A signal only makes it quicker: the report brings every input too."""
        while True:
            await self._stay.has_proposed.wait()
            await asyncio.sleep(_REPORT_SOON)
            self._stay.has_proposed.clear()
            with suppress(GoalgraphError):
                await self._ledger.commit()
                await self._signal(self._ledger.news())


def worked(ledger: Ledger, number: int, now: float) -> float:
    """The seconds for which workers have had an entry."""
    entry = ledger.entry(number)
    return entry.spent + (0.0 if entry.since is None else now - entry.since)
