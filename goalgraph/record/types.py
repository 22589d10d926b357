"""The data types of a run's record. Only the fold writes to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from goalgraph import events as ev
from goalgraph.record.files import WrittenFiles


class Usage(Struct, gc=False):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_cost: float = 0.0
    unpriced_calls: int = 0

    @classmethod
    def of(cls, attempts: Iterable[Attempt]) -> Usage:
        usage = cls()
        for attempt in attempts:
            for call in attempt.model_calls.values():
                if call.replied:
                    usage.add(call.replied)
        return usage

    @property
    def cost(self) -> float | None:
        """None unless every call had a price: a part of the sum would pass for the whole."""
        return self.known_cost if self.model_calls and not self.unpriced_calls else None

    def add(self, reply: ev.ModelReplied) -> None:
        self.model_calls += 1
        self.input_tokens += reply.input_tokens
        self.output_tokens += reply.output_tokens
        self.known_cost += reply.cost or 0.0
        self.unpriced_calls += reply.cost is None

    def to_dict(self) -> dict[str, Any]:
        return {
            "model_calls": self.model_calls,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost": self.cost,
        }


class ToolCall(Struct, gc=False):
    """A call at its latest try. `returned` is None while it is in flight, and after a crash in it."""

    called: ev.ToolCalled
    returned: ev.ToolReturned | None = None
    tries: int = 1  # how often it was begun, resumes included
    progress: list[ev.ToolProgressed] | None = None


class ModelCall(Struct, gc=False):
    called: ev.ModelCalled
    replied: ev.ModelReplied | None = None
    failed: ev.ModelFailed | None = None


class Question(Struct, gc=False):
    asked: ev.Asked
    answered: ev.Answered | None = None


class Attempt(Struct, gc=False):
    """One attempt at a step. Waits and resumes stay within it; only a patch begins another."""

    number: int = 0
    status: ev.StepStatus = "pending"
    error: str | None = None
    node: ev.Node | None = None  # the step as it was written for this attempt
    spans: list[tuple[float, float | None]] = []  # the times in which it held a slot
    tool_calls: dict[str, ToolCall] = {}
    model_calls: dict[str, ModelCall] = {}
    waits: tuple[ev.Waited, ...] = ()
    batches: dict[str, ev.PlanPatched] | None = None  # the patches that gave it children, by key

    def request(self, key: str) -> list[dict[str, Any]]:
        """All the messages that were sent in a model call."""
        chain = [self.model_calls[key].called]
        while chain[-1].follows is not None:
            chain.append(self.model_calls[chain[-1].follows].called)
        messages: list[dict[str, Any]] = []
        for called in reversed(chain):
            messages = messages[: called.kept] + called.messages
        return messages

    @property
    def usage(self) -> Usage:
        return Usage.of([self])


class StepRecord(Struct, gc=False):
    node: ev.Node
    status: ev.StepStatus = "pending"
    in_plan: bool = True
    output: Any = None
    error: str | None = None
    skip_reason: str | None = None  # also why it was cancelled
    skip_cause: str | None = None
    started: float | None = None
    finished: float | None = None
    winner: str | None = None
    reused: bool = False
    stop_reason: str | None = None  # of a pattern
    attempt: int = 0  # the number of the current attempt; 0 while there is none
    attempts: dict[int, Attempt] = {}

    @property
    def id(self) -> str:
        return self.node.id

    @property
    def usage(self) -> Usage:
        return Usage.of(self.attempts.values())

    @property
    def falls_short(self) -> bool:
        """Whether its output is missing. An optional step that failed, or a false `when`, does not count."""
        if self.status == "failed":
            return not self.node.spec.get("optional")
        return self.status != "done" and (self.status != "skipped" or self.skip_cause is not None)


class Replan(Struct, gc=False):
    """One request to the replanner. `ended` is a PlanPatched, ReplanClashed or ReplanAbandoned."""

    started: ev.ReplanStarted
    errors: dict[str, str]  # failed step -> its error then
    statuses: dict[str, ev.StepStatus]  # of the steps in the plan then
    ended: ev.Event | None = None


class Revision(Struct, gc=False):
    """A change of plan that is numbered in the history."""

    number: int
    patch: ev.PlanPatched
    replan: Replan | None
    added: list[str]
    changed: list[str]
    removed: list[str]
    kept: list[str]
    nodes: dict[str, ev.Node]  # the whole plan just after it
    replaced: dict[str, ev.Node]  # the changed and removed steps as they were before
    answer: Any


class Undoing(Struct, gc=False):
    """The undoing of a run's effects, with the status, the reason and the answer that the run had before."""

    status: ev.RunStatus
    reason: str
    answer: Any
    by_hand: bool
    number: int = 1  # of the pass over the effects. Each `undo` by hand makes another
    finished: bool = False


class RunRecord(Struct):
    events: list[ev.Event] = []
    started: ev.RunStarted | None = None
    goal: dict[str, Any] = {}
    status: ev.RunStatus = "running"
    stop_reason: str = ""
    seconds: float = 0.0
    steps: dict[str, StepRecord] = {}  # all that were ever planned, in order of arrival
    answer_template: Any = None
    answer_needs: list[str] = []
    answer: Any = None
    more: bool = False  # the planner has asked to see the results
    unmet: str = ""  # the planner's or the replanner's word on why the goal was not reached
    own: Attempt = field(default_factory=Attempt)  # the planning, replanning and answering
    revisions: list[Revision] = []
    replans: list[Replan] = []
    refusals: list[ev.PlanRefused] = []
    questions: dict[str, Question] = {}
    approvals: dict[str | None, dict[str, None]] = {}  # tool -> the questions that ask to call it
    unsettled: dict[tuple[str | None, int, str], ToolCall] = {}  # in flight or unknown, and not idempotent
    # By tool, the calls that took effect in a step whose code or `expect` then failed.
    effects_of_failures: dict[str, list[ev.ToolCalled]] = {}
    notes: list[ev.Noted] = []
    remarks: dict[str, list[ev.Noted]] = {}  # the notes on tools' results, by step
    files: WrittenFiles = field(default_factory=WrittenFiles)
    state: dict[str, Any] = {}
    usage: Usage = field(default_factory=Usage)
    usage_by_role: dict[str, Usage] = {}
    backups: dict[str, list[ev.BackupKept]] = {}  # by target
    undoing: Undoing | None = None  # once this is set, the plan can't go on

    @property
    def run_id(self) -> str:
        return self.started.run_id if self.started else ""

    @property
    def is_undoing(self) -> bool:
        """Whether undoing has begun and is not over. Such a run can go on, whatever its status."""
        return self.undoing is not None and (not self.undoing.finished or self.status == "running")

    @property
    def is_final(self) -> bool:
        """Whether no resume, decision or information can move the run."""
        return not self.is_undoing if self.undoing else self.status in ("succeeded", "cancelled")

    @property
    def awaits_people(self) -> bool:
        """Whether the run has stopped for a person. While it is being undone, it keeps its status."""
        has_stopped = self.status not in ("running", "interrupted")
        return self.status == "waiting" or (has_stopped and self.is_undoing and bool(self.open_questions()))

    def plan_steps(self) -> Iterator[StepRecord]:
        """The steps of the present plan, children included."""
        return (step for step in self.steps.values() if step.in_plan)

    def attempt(self, step: str | None, number: int) -> Attempt:
        return self.own if step is None else self.steps[step].attempts[number]

    def tool_calls(self) -> Iterator[ToolCall]:
        """The tool calls of every attempt at every step."""
        for step in self.steps.values():
            for attempt in step.attempts.values():
                yield from attempt.tool_calls.values()

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(note.text for note in self.notes if note.level == "warning"))

    def add_question(self, asked: ev.Asked) -> None:
        """Register a question. A Temporal worker calls this before the question reaches the shared log."""
        self.questions[asked.question] = Question(asked)
        if asked.kind == "approval" and not asked.untrusted_from:  # such an approval covers no other call
            self.approvals.setdefault(asked.tool, {})[asked.question] = None

    def open_questions(self) -> list[ev.Asked]:
        """The questions that wait for a person. An agent's wait for another agent's message is left out."""
        return [asked for asked in self.unanswered() if asked.kind != "message"]

    def unanswered(self) -> list[ev.Asked]:
        return [question.asked for question in self.questions.values() if question.answered is None]
