"""Runs the machine on this process's event loop: carries out its commands and feeds back what happens.

Steps are plain asyncio tasks. A task group would cost more than the rest of a step's scheduling, and could
not leave behind a task that ignores its cancellation.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import anyio

from goalgraph import events as ev
from goalgraph.agent.kit import Kit
from goalgraph.executor.cancellation import CANCELLED, GRACE, has_side_effect_in_flight
from goalgraph.executor.machine import commands as cmd
from goalgraph.executor.machine.clocks import total_deadline
from goalgraph.executor.machine.restore import restore
from goalgraph.executor.machine.state import State
from goalgraph.executor.machine.transitions import INPUTS, apply
from goalgraph.executor.preparation import settings_of
from goalgraph.executor.questions import QuestionCallback, QuestionForwarder
from goalgraph.executor.work import Work
from goalgraph.record.fold import fold_event
from goalgraph.record.scope import Recorder
from goalgraph.record.summary import waiting_reason
from goalgraph.record.types import RunRecord


class Sink(Protocol):
    def append(self, event: ev.Event) -> None: ...

    async def flush(self, sync: bool = True) -> None: ...


class Driver(Recorder):
    """Drives one run in this process, from its first event to RunFinished."""

    def __init__(
        self,
        kit: Kit,
        *,
        sink: Sink | None = None,
        record: RunRecord | None = None,
        elapsed: float = 0.0,
        on_question: QuestionCallback | None = None,
    ) -> None:
        super().__init__(record, elapsed)
        self.listeners: list[Callable[[ev.Event], None]] = []
        self._kit, self._sink = kit, sink
        self._work = Work(kit, self)
        self._forwarder = QuestionForwarder(self, on_question, self._stop_if_unattended)
        self._loop = asyncio.get_running_loop()
        self._state: State | None = None
        self._inputs: deque[ev.Event | cmd.Tick] = deque()
        self._applying = self._awaiting_people = self._closed = False
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._own: asyncio.Task[None] | None = None
        self._leaving: dict[str, int] = {}  # steps to cancel once their side effects have finished
        self._timer: asyncio.TimerHandle | None = None
        self._ending: asyncio.Future[cmd.Finish] = self._loop.create_future()

    async def run(self, opening: Sequence[ev.Event]) -> None:
        """Returns once RunFinished is stored. If the caller is cancelled, the run ends as `interrupted`."""
        for event in opening:
            event.at = self.now()
            self._record(event)
        self._state = restore(self.record, settings_of(self._kit), self.now())
        self._feed(cmd.Tick(self.now()))
        for asked in self.record.open_questions():
            self._forwarder.offer(asked)
        self._stop_if_unattended()
        try:
            await asyncio.shield(self._ending)
        finally:
            with anyio.CancelScope(shield=True):
                self.emit(ev.StopRequested(status="interrupted", reason="the run was interrupted"))
                await self._close()

    def emit(self, event: ev.Event) -> None:
        event.at = self.now()
        if type(event) in INPUTS:
            self._feed(event)
        elif not self._closed:
            self._record(event)
            if self._leaving and type(event) is ev.ToolReturned and event.step in self._leaving:
                self._loop.call_soon(self._cancel_gently, event.step)

    async def flush(self, sync: bool = True) -> None:
        if self._sink is not None:
            await self._sink.flush(sync)

    @property
    def has_finished(self) -> bool:
        """Whether the machine takes no more inputs. That is so some time before RunFinished is recorded."""
        return self._ending.done()

    def time_left(self) -> float | None:
        """Seconds until `total_timeout`, unless it is lifted or paused."""
        deadline = total_deadline(self._state) if self._state else None
        return None if deadline is None else deadline - self.now()

    def _record(self, event: ev.Event) -> None:
        if type(event) is not ev.TextStreamed:
            fold_event(self.record, event)
            if self._sink is not None:
                self._sink.append(event)
        for listener in self.listeners:
            listener(event)

    def _feed(self, event: ev.Event | cmd.Tick) -> None:
        """Inputs that arrive while one is applied, from a listener say, wait their turn."""
        self._inputs.append(event)
        state = self._state
        if self._applying or state is None or self._ending.done():
            return
        self._applying = True
        try:
            while self._inputs and not state.finished:
                self._awaiting_people = False
                for command in apply(state, self._inputs.popleft()):
                    self._carry_out(command, state.now)
        except Exception as error:
            self._ending.set_exception(error)
        finally:
            self._applying = False
        if self._awaiting_people:
            self._loop.call_soon(self._stop_if_unattended)

    def _carry_out(self, command: cmd.Command, now: float) -> None:
        if isinstance(command, ev.Event):
            command.at = now
            self._record(command)
            if type(command) is ev.Asked:
                self._forwarder.offer(command)
            elif type(command) is ev.Answered:
                self._forwarder.withdraw(command.question)
            return
        if type(command) is cmd.RunStep:  # the commonest, and a class pattern is slow
            self._tasks[command.step] = self._loop.create_task(self._run_step(command.step, command.attempt))
            return
        match command:
            case cmd.CancelStep(step, attempt, gently):
                self._leaving[step] = attempt
                (self._cancel_gently if gently else self._cancel)(step)
            case cmd.RunOwnWork(kind):
                self._own = self._loop.create_task(self._run_own(kind))
            case cmd.CancelOwnWork() if self._own is not None:
                self._own.cancel()
            case cmd.SetTimer(at):
                if self._timer is not None:
                    self._timer.cancel()
                self._timer = self._loop.call_later(at - self.now(), lambda: self._feed(cmd.Tick(self.now())))
            case cmd.AwaitPeople():
                self._awaiting_people = True
            case cmd.Finish():
                self._ending.set_result(command)

    async def _run_step(self, step: str, attempt: int) -> None:
        task = self._tasks.get(step)
        try:
            outcome = await self._work.step(step, attempt)
        except asyncio.CancelledError:
            outcome = ev.StepCancelled(step=step, attempt=attempt, reason=CANCELLED)
        self._report(task, outcome)

    def _report(self, task: asyncio.Task[None] | None, outcome: ev.StepEvent) -> None:
        if task is not None and self._tasks.get(outcome.step) is task:
            del self._tasks[outcome.step]
            self._leaving.pop(outcome.step, None)
            self.emit(outcome)

    async def _run_own(self, kind: cmd.OwnWork) -> None:
        try:
            outcome = await self._work.own(kind)
        except asyncio.CancelledError:
            outcome = ev.StopRequested(status="failed", reason=f"the work on the {kind} was cancelled")
        # Work that a stop has cancelled may end only after the undoing has taken its place.
        if self._state is not None and not self._state.stopping and self._own is asyncio.current_task():
            self.emit(outcome)

    def _cancel_gently(self, step: str) -> None:
        attempt = self._leaving.get(step)
        if attempt is not None and not has_side_effect_in_flight(self.record.attempt(step, attempt)):
            self._cancel(step)

    def _cancel(self, step: str) -> None:
        task, attempt = self._tasks.get(step), self._leaving.pop(step)
        if task is not None:
            task.cancel()
            # It may not have begun yet, or may never end.
            outcome = ev.StepCancelled(step=step, attempt=attempt, reason=CANCELLED)
            task.add_done_callback(lambda _: self._report(task, outcome))
            self._loop.call_later(GRACE, self._report, task, outcome)

    def _stop_if_unattended(self) -> None:
        if self._awaiting_people and not self._forwarder.pending:
            self.emit(ev.StopRequested(status="waiting", reason=waiting_reason(self.record)))

    async def _close(self) -> None:
        await asyncio.wait([self._ending])
        if self._timer is not None:
            self._timer.cancel()
        tasks = [*self._tasks.values(), *self._forwarder.pending.values(), self._own]
        if left := [task for task in tasks if task is not None and not task.done()]:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=GRACE)
        if error := self._ending.exception():
            finish = cmd.Finish("interrupted", f"a fault in goalgraph or in a listener: {error!r}")
            self.listeners.clear()
        else:
            finish = self._ending.result()
        for late in list(self._inputs):  # a reply from `on_question` is kept for the resume
            if type(late) is ev.Answered and self.record.questions[late.question].answered is None:
                self._record(late)
        self.emit(ev.RunFinished(status=finish.status, reason=finish.reason))
        self._closed = True
        await self.flush()
