"""The messages between the workflow, its activities and its clients.

All of them enter Temporal's history. So events are stripped to what the machine reads, and their secrets are
masked. The full events stay in the run's shared log. Where a field has a `name`, that is how it is stored.
"""

from __future__ import annotations

import json
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from goalgraph import events as ev
from goalgraph.executor.machine.commands import OwnWork
from goalgraph.executor.machine.state import ERROR_LENGTH, RULE_KEYS, State

WORKFLOW = "goalgraph"
INPUTS_SIGNAL, DECLINE_SIGNAL = "hear", "decline"
RUN_JOB, OPEN_RUN, RECORD_BATCH, READ_CLOCKS = "enter", "open", "record", "clock"  # the activities

Input = (
    ev.StepDone
    | ev.StepSkipped
    | ev.StepFailed
    | ev.StepSuspended
    | ev.StepCancelled
    | ev.PlanPatched
    | ev.ReplanAbandoned
    | ev.PlanningSuspended
    | ev.AnswerWritten
    | ev.StopRequested
    | ev.Asked
    | ev.Answered
    | ev.Informed
    | ev.UndoFinished
)
Recorded = (
    Input
    | ev.StepStarted
    | ev.StepReopened
    | ev.ReplanStarted
    | ev.ReplanClashed
    | ev.AnswerStarted
    | ev.UndoStarted
)


def workflow_id(launch: str) -> str:
    return f"{WORKFLOW}/{launch}"


def bookkeeping_queue(task_queue: str) -> str:
    """The queue of all activities but jobs. Jobs wait for those, so they can't share the same slots."""
    return f"{task_queue}.ledger"


class Snapshot(Struct):
    """The machine's state, and the constants of the launch."""

    state: State
    own_work: list[OwnWork]
    created: float  # Unix time, from which the run's clock counts
    takeover: float  # seconds without a heartbeat after which a worker counts as dead


class WorkflowInput(Struct):
    """The workflow's input, which is also all that it keeps when it continues as new."""

    launch: str
    attended: bool = False  # a client is putting the questions to a person
    declined: list[str] = []  # questions that the client has no answer to
    snapshot: Snapshot | None = field(default=None, name="opened")
    last_job: int = field(default=0, name="entries")
    batches: int = 0
    applied: int = field(default=0, name="heard")  # how many proposed inputs the machine has been given
    awaits_people: bool = False
    queued: list[Job] = []


class Job(Struct, omit_defaults=True):
    """One RunStep or RunOwnWork command, as an activity. When Temporal retries it, a worker takes it over."""

    id: int = field(name="entry")
    batch: int  # the job starts once this batch is in the shared log
    step: str | None = None
    attempt: int = 0
    own_work: OwnWork | None = None
    queue: str | None = None  # the task queue of a tool that the job has to call
    moves: int = 0  # between task queues
    created: float = field(default=0.0, name="ordered")
    waited: float = field(default=0.0, name="excused")  # seconds without a worker that the machine knows of


class PendingInputs(Struct, omit_defaults=True):
    """Inputs that running jobs or people have proposed, in order. The workflow may have some already."""

    first: int = 0  # the number of the first input
    inputs: list[Input] = []


class Report(Struct, omit_defaults=True):
    """How a job ended: with an outcome, with a queue to move to or, if it was cancelled, with neither."""

    pending: PendingInputs = field(name="news")
    outcome: Input | None = None
    queue: str | None = None
    worked: float = 0.0


class Record(Struct, tag="record", tag_field="do"):
    """Record an event that the machine made."""

    event: Recorded


class Accept(Struct, tag="accept", tag_field="do", omit_defaults=True):
    """Record an input in full: the outcome of a job or, without one, the proposed input at `index`."""

    at: float
    job_id: int | None = field(default=None, name="entry")
    index: int = 0


class Cancel(Struct, tag="cancel", tag_field="do"):
    job_id: int = field(name="entry")
    gently: bool


class Close(Struct, tag="close", tag_field="do"):
    job_id: int = field(name="entry")


Decision = Record | Accept | Cancel | Close


class Batch(Struct, omit_defaults=True):
    """Decisions of the workflow, to be written to the shared log together."""

    number: int
    applied: int = field(name="heard")
    decisions: list[Decision] = []
    finish: ev.RunFinished | None = None


class Receipt(Struct, omit_defaults=True):
    """The reply to a Batch."""

    pending: PendingInputs = field(name="news")
    unclaimed: list[int] = []  # cancelled jobs that no worker had begun, and now none can
    ended: bool = False


def strip(event: ev.Event) -> Any:
    """A copy of an input with only what the machine reads."""
    match event:
        case ev.StepDone():
            return replace(event, output=None)
        case ev.StepFailed():
            return replace(event, error=event.error[:ERROR_LENGTH])
        case ev.StepSkipped():
            return replace(event, reason="")
        case ev.AnswerWritten():
            return replace(event, answer=None)
        case ev.Asked():
            return replace(event, text="", args=None, proposal=None, untrusted_from=[], untrusted_paths=[])
        case ev.Answered():
            return replace(event, value=None, reason="")
        case ev.PlanPatched():
            nodes, reused = list(map(_strip_node, event.nodes)), dict.fromkeys(event.reused)
            answer = None if event.answer is None else True
            return replace(event, nodes=nodes, answer=answer, reason="", reused=reused)
    return event


def _strip_node(node: ev.Node) -> ev.Node:
    rules = {key: key == "for_each" or value for key, value in node.spec.items() if key in RULE_KEYS}
    return replace(node, spec=rules, bindings=None)


def decode(data: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(data), kind)
