"""What the workflow, its activities and its clients say to each other.

All of it enters Temporal's history, so events are cut down to what the machine reads, and their secrets have
been covered. The whole events stay in the run's shared log.
"""

from __future__ import annotations

import json
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from goalgraph import events as ev
from goalgraph.executor.machine.commands import OwnWork
from goalgraph.executor.machine.state import ERROR_LENGTH, RULE_KEYS, State

WORKFLOW = "goalgraph"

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
)
Decided = Input | ev.StepStarted | ev.StepReopened | ev.ReplanStarted | ev.ReplanClashed | ev.AnswerStarted


def workflow_id(launch: str) -> str:
    return f"{WORKFLOW}/{launch}"


def ledger_queue(task_queue: str) -> str:
    """Steps wait for decisions to be recorded, so the recording can't share their slots."""
    return f"{task_queue}.ledger"


class Opened(Struct):
    """The machine at the launch's start."""

    state: State
    own_work: list[OwnWork]
    created: float  # Unix time, from which the run's clock counts
    takeover: float  # seconds without a heartbeat after which a worker counts as dead


class Course(Struct):
    """The workflow's input, and all that it takes along when it continues as new."""

    launch: str
    attended: bool = False  # a client is putting the questions to a person
    declined: list[str] = []  # questions that it has no answer to
    opened: Opened | None = None
    entries: int = 0
    batches: int = 0
    heard: int = 0
    awaits_people: bool = False
    queued: list[Job] = []


class Job(Struct, omit_defaults=True):
    """One entry into a step, or into the run's own work. Temporal's retries of it are takeovers."""

    entry: int
    batch: int  # it starts once this batch is in the log
    step: str | None = None
    attempt: int = 0
    own_work: OwnWork | None = None
    queue: str | None = None  # that of a tool which it has to call
    moves: int = 0
    ordered: float = 0.0
    excused: float = 0.0  # seconds since then that have been taken off its step's clock


class News(Struct, omit_defaults=True):
    """Inputs that work gave mid-way, or people did, in the log's order. The workflow may know some."""

    first: int = 0
    inputs: list[Input] = []


class Report(Struct, omit_defaults=True):
    """How an entry ended. With neither an outcome nor a queue, it was cancelled before it could give one."""

    news: News
    outcome: Input | None = None
    queue: str | None = None
    worked: float = 0.0


class Record(Struct, tag="record", tag_field="do"):
    event: Decided


class Accept(Struct, tag="accept", tag_field="do", omit_defaults=True):
    """Record the whole of an input: an entry's outcome, or one of the news."""

    at: float
    entry: int | None = None
    index: int = 0


class Cancel(Struct, tag="cancel", tag_field="do"):
    entry: int
    gently: bool


class Close(Struct, tag="close", tag_field="do"):
    entry: int


Decision = Record | Accept | Cancel | Close


class Batch(Struct, omit_defaults=True):
    number: int
    heard: int
    decisions: list[Decision] = []
    finish: ev.RunFinished | None = None


class Receipt(Struct, omit_defaults=True):
    news: News
    unclaimed: list[int] = []  # cancelled entries that no worker had begun, and now none can
    ended: bool = False


def slim(event: ev.Event) -> Any:
    """What the machine reads of an input."""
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
            return replace(event, text="", args=None, proposal=None)
        case ev.Answered():
            return replace(event, value=None, reason="")
        case ev.PlanPatched():
            nodes, reused = list(map(_slim_node, event.nodes)), dict.fromkeys(event.reused)
            answer = None if event.answer is None else True
            return replace(event, nodes=nodes, answer=answer, reason="", reused=reused)
    return event


def _slim_node(node: ev.Node) -> ev.Node:
    rules = {key: key == "for_each" or value for key, value in node.spec.items() if key in RULE_KEYS}
    return replace(node, spec=rules, bindings=None)


def decode(data: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(data), kind)
