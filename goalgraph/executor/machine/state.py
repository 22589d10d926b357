"""All that the scheduler knows. It is plain ordered data, and holds no output of any step.

A step goes through these phases:

    blocked -> ready -> executing -> ended
                 | ^      |   |        ^
      parked <---+ |      |   +-> failing (until the replanner has replied)
      held   <---+ +- suspended (for people or children)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field

from goalgraph.events import Node, RunStatus, StepStatus
from goalgraph.executor.machine.commands import OwnWork
from goalgraph.plan.scoping import is_code_condition

Phase = Literal["blocked", "ready", "parked", "held", "executing", "suspended", "failing", "ended"]
ERROR_LENGTH = 200
QueueEntry = tuple[int, float, int, str]  # level, negated priority, arrival, step


class Settings(Struct, frozen=True):
    schedule: str = "eager"
    replan: str = "dependents"
    max_parallel: int | None = None
    max_replans: int | None = None
    step_timeout: float | None = None
    total_timeout: float | None = None
    resources: dict[str, int] = {}
    atomic: bool = False


class Rule(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields of a step that bear on its scheduling."""

    optional: bool = False
    races: bool = False  # join: any
    locks: tuple[str, ...] = ()
    timeout: float | None = None  # the step's own, which also covers its children
    max_failures: int = 0
    max_parallel: int | None = None
    has_code: bool = False  # its failure goes to the replanner, whether or not another step needs it


_PLAIN = Rule()
RULE_KEYS = frozenset(
    (
        "optional",
        "join",
        "locks",
        "timeout",
        "for_each",
        "max_failures",
        "max_parallel",
        "code",
        "expect",
        "when",
    )
)


def rule_of(spec: dict[str, Any]) -> Rule:
    if RULE_KEYS.isdisjoint(spec):
        return _PLAIN
    fans_out = "for_each" in spec  # its locks and its timeout go to each item
    return Rule(
        optional=spec.get("optional", False),
        races=spec.get("join") == "any",
        locks=() if fans_out else tuple(dict.fromkeys(spec.get("locks", ()))),
        timeout=None if fans_out else spec.get("timeout"),
        max_failures=spec.get("max_failures", 0),
        max_parallel=spec.get("max_parallel"),
        has_code="code" in spec or "expect" in spec or is_code_condition(spec.get("when")),
    )


class Slot(Struct, omit_defaults=True, gc=False):
    """One step's scheduling state. Temporal stores these fields and State's by name: never rename one."""

    id: str
    needs: list[str]
    parent: str | None
    rule: Rule
    estimate: float | None
    arrival: int
    attempt: int = 0  # the highest so far, over all versions of the step
    begun: bool = False  # this version has started, so running it again keeps the attempt number
    in_plan: bool = True
    phase: Phase = "blocked"
    status: StepStatus = "pending"
    cause: str | None = None  # the failed step for which it was skipped
    error: str = ""  # the first ERROR_LENGTH characters
    winner: str | None = None
    wanted: bool = False  # an answer template refers to it
    lost: bool = False  # nothing needs it any more
    judged: bool = False  # its failure has been considered for a replan
    fate: tuple[StepStatus, str] | None = None  # how it ends once its cancellation has taken effect
    recorded: tuple[StepStatus, str | None] | None = None  # during a rebuild, its stored status and cause
    begun_in_replan: int = 0
    # Derived from the above
    dependents: list[str] = []
    children: tuple[str, ...] = ()
    open_needs: int = 0  # needs that have not ended
    undone_needs: int = 0
    open_children: int = 0
    failed_items: dict[str, None] | None = None
    beaten: int = 0  # for a race, how many of its first needs have ended without a win
    asked: tuple[str, ...] = ()  # its questions, open or not
    level: int = 0
    priority: float = 0.0
    # Resources and time
    holds: tuple[str, ...] = ()
    woken_by: str | None = None
    busy: int = 0  # how many of the step and its descendants are executing
    spent: float = 0.0


class ReplanRequest(Struct):
    number: int
    failures: list[str]
    information: list[str]
    held: dict[str, None]


class State(Struct):
    settings: Settings
    now: float = 0.0
    slots: dict[str, Slot] = {}  # parents come before their children
    planned: bool = False
    has_races: bool = False
    open: int = 0  # steps in the plan that have not ended
    # Dispatch
    ready: list[QueueEntry] = []  # a heap; an entry whose step has left the phase is skipped
    executing: dict[str, None] = {}
    executing_at_level: dict[int, int] = {}
    taken: dict[str, int] = {}  # resource -> slots in use
    parked: dict[str, list[QueueEntry]] = {}  # resource -> heap of steps that wait for it
    # Time
    clocks: dict[str, float] = {}  # step -> since when its clock runs
    timer: float | None = None
    spent: float = 0.0
    running_since: float | None = None  # None while only people are waited for
    # People
    questions: dict[str, str | None] = {}  # open question -> the step that asked it
    waiters: dict[str, list[str | None]] = {}  # open question -> who is suspended on it
    # The run's own work
    work: OwnWork | None = None
    work_suspended: bool = False
    replan: ReplanRequest | None = None
    replans_started: int = 0
    replans_used: int = 0
    failures: list[str] = []  # waiting for the next replan
    information: list[str] = []
    no_repair: str = ""  # why the last failure that needed a replan was not repaired
    stopping: tuple[RunStatus, str] | None = None
    finished: bool = False
    commands: list[Any] = field(default_factory=list)  # collected during one `apply`
    more: bool = False  # the planner is to see the results, also if every step has failed
    unread: list[str] = []  # steps for which the answer does not wait, later ones first
    undoing: tuple[RunStatus, str] | None = None  # how the run finishes once its effects are undone

    def add(self, node: Node) -> Slot:
        """Put the step in the plan, replacing any step with the same id."""
        old = self.slots.get(node.id)
        arrival, attempt = (old.arrival, old.attempt) if old else (len(self.slots), 0)
        rule = rule_of(node.spec)
        slot = self.slots[node.id] = Slot(
            node.id, node.needs, node.parent, rule, node.estimate, arrival, attempt
        )
        if rule.races:
            self.has_races = True
        return slot

    def plan(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.in_plan]

    def ancestors(self, slot: Slot) -> Iterator[Slot]:
        while slot.parent is not None:
            slot = self.slots[slot.parent]
            yield slot

    def is_orphan(self, slot: Slot) -> bool:
        """Whether a parent above it has ended, or was rewritten, so that nothing will read its outcome."""
        return any(not each.begun or each.phase in ("ended", "failing") for each in self.ancestors(slot))
