"""All that can happen in a run.

A run is its list of events: results, resumes and pictures are folds over it. `at` is seconds since the run
began. Work outside any step (planning, replanning, the answer) has `step` None and `attempt` 0. Every field
holds plain JSON data.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from goalgraph.plan.node import Node as Node

RunStatus = Literal[
    "running", "waiting", "interrupted", "succeeded", "partial", "failed", "timed_out", "cancelled"
]
StepStatus = Literal["pending", "running", "waiting", "done", "failed", "skipped", "cancelled"]
PatchCause = Literal["plan", "stream", "replan", "check", "round", "children"]
ToolOutcome = Literal["ok", "error", "invalid", "refused", "timeout", "cancelled"]
# A `message` is awaited from another agent, and the others from a person.
QuestionKind = Literal["approval", "unknown_outcome", "ask", "review", "message"]
Decision = Literal["approve", "reject", "skip", "answer", "void"]


def _snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name).lstrip("_")


class Event(msgspec.Struct, kw_only=True, tag=_snake_case, tag_field="type", omit_defaults=True, gc=False):
    at: float = 0.0

    @property
    def type(self) -> str:
        """The class name in snake case, such as `step_done`."""
        return str(self.__struct_config__.tag)

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data. Fields at their default are left out."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return {"type": self.type, "at": self.at, **data}


class WorkEvent(Event, kw_only=True):
    """Something that happened in a step, or in the planning, replanning or answering of the run."""

    step: str | None = None
    attempt: int = 0


class StepEvent(Event, kw_only=True):
    """A change of a step's status."""

    step: str
    attempt: int = 0


# The run


class RunStarted(Event, kw_only=True):
    run_id: str
    created: float  # Unix time
    goal: dict[str, Any]  # as a goal file, without its plan and its secrets
    workspace: str = ""
    source: str | None = None  # the goal file's path
    models: dict[str, str] = {}  # role -> name
    tools: dict[str, dict[str, str]] = {}  # name -> digests of its "schema" and "code"
    role: str | None = None  # the caller's, which limits the tools
    rerun_of: str | None = None
    after: str | None = None  # the run that this one follows up
    backend: str | None = None


class RunResumed(Event, kw_only=True):
    goal: dict[str, Any]  # with the limits and settings now in force
    models: dict[str, str] = {}
    tools: dict[str, dict[str, str]] = {}


class StopRequested(Event, kw_only=True):
    status: RunStatus
    reason: str


class RunFinished(Event, kw_only=True):
    """The run has stopped. Unless it succeeded or was cancelled, a resume may follow."""

    status: RunStatus
    reason: str


class Noted(WorkEvent, kw_only=True):
    """A remark for people, such as a warning, a verdict or what was recalled."""

    text: str
    level: Literal["info", "warning"] = "info"
    topic: str = ""
    data: Any = None


class Informed(Event, kw_only=True):
    """A person gave the run new information, which goes to the replanner."""

    text: str


# The plan


class PlanningStarted(Event, kw_only=True):
    pass


class PlanRefused(WorkEvent, kw_only=True):
    """A model's plan or patch went back to it. `replan` is 0 for a plan."""

    faults: list[str]
    reply: str = ""
    replan: int = 0


class PlanPatched(WorkEvent, kw_only=True):
    """Every change to the plan: the first plan, a streamed step, a replan, a round, a step's children.

    For children, `step` is the parent, `key` tells its batches apart, and `answer` is the batch's own.
    """

    cause: PatchCause
    nodes: list[Node] = []  # added, or replacing the step of that id
    drop: list[str] = []
    answer: Any = None  # the answer template; None keeps the present one
    answer_needs: list[str] = []
    reason: str = ""
    key: str = ""
    reused: dict[str, Any] = {}  # outputs taken over from an earlier run, by step
    more: bool = False  # the planner is to see the results when these steps have ended
    unmet: str = ""  # why the goal can't be reached in full
    unread: list[str] = []  # steps without effect that nothing reads, for which the answer does not wait


class ReplanStarted(Event, kw_only=True):
    number: int
    failures: list[str] = []
    information: list[str] = []
    held: list[str] = []  # steps that may not start until it ends


class ReplanClashed(Event, kw_only=True):
    """The patch named steps that started meanwhile. The replanner is asked again at no cost."""

    started: list[str]
    named: list[str]


class ReplanAbandoned(Event, kw_only=True):
    reason: str
    unmet: str = ""  # why the goal can't be reached in full


class PlanningSuspended(Event, kw_only=True):
    """The plan, patch or answer in hand waits for a person's review."""

    questions: list[str]


class AnswerStarted(Event, kw_only=True):
    pass


class AnswerWritten(Event, kw_only=True):
    answer: Any = None
    error: str | None = None  # why the answer is missing or falls short
    unmet: bool = False  # the error is a model's word that the goal was not reached


class UndoStarted(Event, kw_only=True):
    """The plan is over. The run undoes its effects, and then finishes with this status."""

    status: RunStatus
    reason: str
    by_hand: bool = False


class UndoFinished(Event, kw_only=True):
    """Every effect that has an undo has had its turn."""


# Steps


class StepStarted(StepEvent, kw_only=True):
    """The step took a slot. It comes again, with the same attempt, after each wait and each resume."""

    winner: str | None = None  # with `join: any`, the dependency that was done first


class StepSuspended(StepEvent, kw_only=True):
    """The step gave up its slot until these questions are answered and its children have ended."""

    questions: list[str] = []
    goes_last: bool = False  # it only lets all other steps that are ready go first


class StepDone(StepEvent, kw_only=True):
    output: Any = None


class StepFailed(StepEvent, kw_only=True):
    error: str


class StepSkipped(StepEvent, kw_only=True):
    reason: str
    cause: str | None = None  # the failed step behind it; None if a `when` ruled it out


class StepCancelled(StepEvent, kw_only=True):
    reason: str


class StepReopened(StepEvent, kw_only=True):
    """A patch removed the cause for which the step was skipped or cancelled."""


# Calls


class ModelCalled(WorkEvent, kw_only=True):
    """The request was the first `kept` messages of the call keyed `follows`, then `messages`."""

    key: str
    role: str
    model: str
    messages: list[dict[str, Any]] = []
    follows: str | None = None
    kept: int = 0
    tools: list[str] = []


class ModelReplied(WorkEvent, kw_only=True):
    key: str
    model: str = ""  # the one that answered, which may be a fallback
    message: dict[str, Any] = {}  # a chat message, with the provider's own fields
    finish_reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class ModelFailed(WorkEvent, kw_only=True):
    key: str
    error: str
    kind: str = ""


class TextStreamed(WorkEvent, kw_only=True):
    """A piece of the answer as it is written. Listeners get it; the journal keeps only the whole."""

    text: str
    restart: bool = False  # what was streamed before is void


class ToolCalled(WorkEvent, kw_only=True):
    call: str  # unique within the step's attempt
    tool: str
    args: dict[str, Any] = {}
    idempotent: bool = False
    acts: bool = False  # though idempotent, it has an effect: it is not `safe`, or has an undo
    undo: str = ""  # the tool that reverses it


class ToolProgressed(WorkEvent, kw_only=True):
    call: str
    text: str = ""
    fraction: float | None = None


class ToolReturned(WorkEvent, kw_only=True):
    call: str
    outcome: ToolOutcome = "ok"
    value: Any = None
    error: str | None = None
    unknown: bool = False  # it may have taken effect
    may_have_run: bool = False  # the same for an idempotent call that `acts`, which is safe to repeat
    abandoned: bool = False  # its thread could not be stopped
    cached: bool = False
    fallback: str | None = None  # the tool that answered in its place
    untrusted: dict[str, list[str]] | None = None  # the untrusted sources behind it, each with its path


class Waited(WorkEvent, kw_only=True):
    """The work is about to wait, or (for a queue) has just waited, from `since` for `seconds`."""

    reason: Literal["retry", "rate_limit", "concurrency"]
    since: float
    seconds: float
    detail: str = ""


class StateWritten(WorkEvent, kw_only=True):
    """A tool wrote to the state that the run's tools share."""

    key: str
    value: Any = None
    untrusted: dict[str, list[str]] | None = None  # as in ToolReturned


class BackupKept(WorkEvent, kw_only=True):
    """A built-in tool kept what its undo will need. `target` is what it changes, such as a file."""

    effect: str  # the id of the call's effect
    target: str
    data: dict[str, Any]


# People


class Asked(WorkEvent, kw_only=True):
    question: str  # an id that covers exactly this step, attempt and content
    kind: QuestionKind
    text: str
    call: str | None = None
    tool: str | None = None
    args: dict[str, Any] | None = None
    proposal: Any = None  # the plan, patch or draft under review
    untrusted_from: list[str] = []  # the untrusted sources because of which the call needs approval
    untrusted_paths: list[list[str]] = []  # for each of them, the way from it to the call


class Answered(Event, kw_only=True):
    """`value` is the reply to an `ask`, or an approval's edited arguments or plan."""

    question: str
    decision: Decision
    value: Any = None
    reason: str = ""


__all__ = sorted(
    name for name, value in globals().items() if isinstance(value, type) and value.__module__ == __name__
)
