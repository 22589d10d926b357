"""What the machine asks of a driver. The driver records each event among the commands, in order."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from goalgraph.events import Event, RunStatus

OwnWork = Literal["plan", "replan", "answer", "undo"]


class RunStep(Struct, gc=False):
    """Run the step. Report StepDone, StepFailed, StepSkipped, StepSuspended or StepCancelled."""

    step: str
    attempt: int


class CancelStep(Struct, gc=False):
    """End the step and report StepCancelled. `gently` first lets calls that aren't idempotent finish."""

    step: str
    attempt: int
    gently: bool


class RunOwnWork(Struct, gc=False):
    """Plan, replan, answer or undo. Report the outcome, PlanningSuspended or StopRequested."""

    kind: OwnWork


class CancelOwnWork(Struct, gc=False):
    pass


class SetTimer(Struct, gc=False):
    """Report a Tick at this time. This replaces any earlier timer."""

    at: float


class AwaitPeople(Struct, gc=False):
    """Only an answer can move the run on. Report Answered, or StopRequested with the status `waiting`."""


class Finish(Struct, gc=False):
    """Wait for the remaining work to stop, and record RunFinished."""

    status: RunStatus
    reason: str


class Tick(Struct, gc=False):
    """An input that is not recorded: time has passed."""

    at: float


class WaitedForWorker(Struct, gc=False):
    """An input that is not recorded: a started step had no worker for a while, which isn't its own time."""

    at: float
    step: str
    seconds: float


Input = Event | Tick | WaitedForWorker
Command = Event | RunStep | CancelStep | RunOwnWork | CancelOwnWork | SetTimer | AwaitPeople | Finish
