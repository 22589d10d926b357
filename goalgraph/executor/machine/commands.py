"""What the machine asks of a driver. An event among the commands is to be recorded, in that order."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from goalgraph.events import Event, RunStatus

OwnWork = Literal["plan", "replan", "answer"]


class RunStep(Struct, gc=False):
    """Enter the step. Report StepDone, StepFailed, StepSkipped, StepSuspended or StepCancelled."""

    step: str
    attempt: int


class CancelStep(Struct, gc=False):
    """End the step and report StepCancelled. `gently` first lets calls that aren't idempotent finish."""

    step: str
    attempt: int
    gently: bool


class RunOwnWork(Struct, gc=False):
    """Plan, replan or answer. Report the outcome, PlanningSuspended or StopRequested."""

    kind: OwnWork


class CancelOwnWork(Struct, gc=False):
    pass


class SetTimer(Struct, gc=False):
    """Report a Tick at this time. It replaces the timer that was set before."""

    at: float


class AwaitPeople(Struct, gc=False):
    """Only an answer can move the run on. Report Answered, or StopRequested with the status `waiting`."""


class Finish(Struct, gc=False):
    """Reap what is left of the work and record RunFinished."""

    status: RunStatus
    reason: str


class Tick(Struct, gc=False):
    """The one input that is not an event: time has passed."""

    at: float


Command = Event | RunStep | CancelStep | RunOwnWork | CancelOwnWork | SetTimer | AwaitPeople | Finish
