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
    """Anything that happens in a run."""

    at: float = 0.0  # seconds since the run began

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

    step: str | None = None  # None in planning, replanning and answering
    attempt: int = 0  # a patch that replaces the step begins another; 0 outside a step


class StepEvent(Event, kw_only=True):
    """A change of a step's status."""

    step: str
    attempt: int = 0  # a patch that replaces the step begins another


# The run


class RunStarted(Event, kw_only=True):
    """The run began. This is its first event."""

    run_id: str
    created: float  # Unix time
    goal: dict[str, Any]  # as a goal file, without its plan and its secrets
    workspace: str = ""  # the folder in which tools work
    source: str | None = None  # the goal file's path
    models: dict[str, str] = {}  # role -> name
    tools: dict[str, dict[str, str]] = {}  # name -> digests of its "schema" and "code"
    role: str | None = None  # the caller's, which limits the tools
    rerun_of: str | None = None  # the run whose results this one reuses
    after: str | None = None  # the run that this one follows up
    backend: str | None = None  # a Temporal address, if the run is not local


class RunResumed(Event, kw_only=True):
    """A run that had stopped goes on."""

    goal: dict[str, Any]  # with the limits and settings now in force
    models: dict[str, str] = {}  # as in RunStarted
    tools: dict[str, dict[str, str]] = {}  # as in RunStarted


class StopRequested(Event, kw_only=True):
    """The run is to stop with this status, once the work in hand has been ended."""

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
    topic: str = ""  # the kind of remark, such as `recalled`
    data: Any = None  # details, which depend on the topic


class Informed(Event, kw_only=True):
    """A person gave the run new information, which goes to the replanner."""

    text: str


# The plan


class PlanningStarted(Event, kw_only=True):
    """The planner was asked for the first plan."""


class PlanRefused(WorkEvent, kw_only=True):
    """A model's plan or patch went back to it. `replan` is 0 for a plan."""

    faults: list[str]  # what was wrong with it
    reply: str = ""  # what the model wrote
    replan: int = 0


class PlanPatched(WorkEvent, kw_only=True):
    """Every change to the plan: the first plan, a streamed step, a replan, a round, a step's children.

    For children, `step` is the parent, `key` tells its batches apart, and `answer` is the batch's own.
    """

    cause: PatchCause
    nodes: list[Node] = []  # added, or replacing the step of that id
    drop: list[str] = []  # the ids of the steps that it removes
    answer: Any = None  # the answer template; None keeps the present one
    answer_needs: list[str] = []  # the steps that the template refers to
    reason: str = ""
    key: str = ""
    reused: dict[str, Any] = {}  # outputs taken over from an earlier run, by step
    more: bool = False  # the planner is to see the results when these steps have ended
    unmet: str = ""  # why the goal can't be reached in full
    unread: list[str] = []  # steps without effect that nothing reads, for which the answer does not wait


class ReplanStarted(Event, kw_only=True):
    """The replanner was asked for a patch, because of failed steps or new information."""

    number: int  # counts the run's replans
    failures: list[str] = []  # the steps that failed
    information: list[str] = []  # what people have told the run
    held: list[str] = []  # steps that may not start until it ends


class ReplanClashed(Event, kw_only=True):
    """The patch named steps that started meanwhile. The replanner is asked again at no cost."""

    started: list[str]
    named: list[str]


class ReplanAbandoned(Event, kw_only=True):
    """The replan ended without a patch."""

    reason: str
    unmet: str = ""  # why the goal can't be reached in full


class PlanningSuspended(Event, kw_only=True):
    """The plan, patch or answer in hand waits for a person's review."""

    questions: list[str]  # the ids of the open questions


class AnswerStarted(Event, kw_only=True):
    """No step is open, and the answer is being filled in or written."""


class AnswerWritten(Event, kw_only=True):
    """The answer is there, or could not be made."""

    answer: Any = None
    error: str | None = None  # why the answer is missing or falls short
    unmet: bool = False  # the error is a model's word that the goal was not reached


class UndoStarted(Event, kw_only=True):
    """The plan is over. The run undoes its effects, and then finishes with this status."""

    status: RunStatus
    reason: str
    by_hand: bool = False  # a person asked for it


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
    """The step has its output."""

    output: Any = None


class StepFailed(StepEvent, kw_only=True):
    """The step ended without an output."""

    error: str


class StepSkipped(StepEvent, kw_only=True):
    """The step will not run, because of its `when` or of a step that it needs."""

    reason: str
    cause: str | None = None  # the failed step behind it; None if a `when` ruled it out


class StepCancelled(StepEvent, kw_only=True):
    """The step was stopped or withdrawn before it had ended."""

    reason: str


class StepReopened(StepEvent, kw_only=True):
    """A patch removed the cause for which the step was skipped or cancelled."""


# Calls


class ModelCalled(WorkEvent, kw_only=True):
    """A model was asked.

    The request was the first `kept` messages of the call keyed `follows`, then `messages`.
    """

    key: str  # tells the model calls of one attempt apart
    role: str  # who asks, such as `planner` or `executor`
    model: str
    messages: list[dict[str, Any]] = []
    follows: str | None = None
    kept: int = 0
    tools: list[str] = []  # the names of the tools on offer


class ModelReplied(WorkEvent, kw_only=True):
    """A model answered the request with this `key`."""

    key: str
    model: str = ""  # the one that answered, which may be a fallback
    message: dict[str, Any] = {}  # a chat message, with the provider's own fields
    finish_reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars; None if the price is not known


class ModelFailed(WorkEvent, kw_only=True):
    """The request with this `key` got no usable reply."""

    key: str
    error: str
    kind: str = ""  # as in `ModelError`, such as `rate_limit`


class TextStreamed(WorkEvent, kw_only=True):
    """A piece of the answer as it is written. Listeners get it; the journal keeps only the whole."""

    text: str
    restart: bool = False  # what was streamed before is void


class ToolCalled(WorkEvent, kw_only=True):
    """A tool call was made. The `ToolReturned` with the same step, attempt and `call` ends it."""

    call: str  # unique within the step's attempt
    tool: str
    args: dict[str, Any] = {}
    idempotent: bool = False  # it is safe to repeat
    acts: bool = False  # though idempotent, it has an effect: it is not `safe`, or has an undo
    undo: str = ""  # the tool that reverses it


class ToolProgressed(WorkEvent, kw_only=True):
    """A tool said how far its call has come."""

    call: str
    text: str = ""
    fraction: float | None = None  # from 0 to 1


class ToolReturned(WorkEvent, kw_only=True):
    """A tool call ended, with a `value` or an `error`."""

    call: str
    outcome: ToolOutcome = "ok"
    value: Any = None
    error: str | None = None
    unknown: bool = False  # it may have taken effect
    may_have_run: bool = False  # the same for an idempotent call that `acts`, which is safe to repeat
    abandoned: bool = False  # its thread could not be stopped
    cached: bool = False  # the value came from the tool's cache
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
    """A question is open, and the work that asked it waits for an `Answered`."""

    question: str  # an id that covers exactly this step, attempt and content
    kind: QuestionKind
    text: str  # the question in words
    call: str | None = None  # the call that it is about, with its `tool` and `args`
    tool: str | None = None
    args: dict[str, Any] | None = None
    proposal: Any = None  # the plan, patch or draft under review
    untrusted_from: list[str] = []  # the untrusted sources because of which the call needs approval
    untrusted_paths: list[list[str]] = []  # for each of them, the way from it to the call


class Answered(Event, kw_only=True):
    """A question was decided, or became `void` because nothing waits for it any more.

    `value` is the reply to an `ask`, or an approval's edited arguments or plan.
    """

    question: str  # the id from `Asked`
    decision: Decision
    value: Any = None
    reason: str = ""


__all__ = sorted(
    name for name, value in globals().items() if isinstance(value, type) and value.__module__ == __name__
)
