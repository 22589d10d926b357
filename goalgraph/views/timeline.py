"""Where a run's time went: a graph of its activities, and a timeline of what each attempt did or waited for.

The plan only says which step needs which. A run also spends time on planning, failed attempts, replans,
looking at results, waiting for people and writing the answer. Each of these is an `Activity`, linked to those
it had to wait for. The critical path, the timeline and `why` are all computed from that graph.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.plan.goal import Limits
from goalgraph.record import Attempt, RunRecord
from goalgraph.views.calls import QUEUES, CallLog, TimedCall, without_waits
from goalgraph.views.simulate import Simulation, Task, simulate

Kind = Literal["step", "planning", "replanning", "looking", "answering", "undoing", "person", "message"]
_PHASES: dict[type[ev.Event], Kind] = {
    ev.PlanningStarted: "planning",
    ev.ReplanStarted: "replanning",
    ev.AnswerStarted: "answering",
    ev.UndoStarted: "undoing",
}


class Activity(Struct, gc=False):
    """One uninterrupted stretch of work or of waiting for an answer."""

    kind: Kind
    start: float
    end: float
    # The index of each activity that it waited for -> that input's step id, if the plan has the edge.
    needs: dict[int, str | None]
    step: str | None = None
    attempt: int = 0
    release: float = 0.0  # when something outside the graph let it start
    goes_on: bool = False  # it continues its step's last activity, in the same slot
    calls: list[TimedCall] = []

    @property
    def seconds(self) -> float:
        """How long it would have taken if no call had had to queue."""
        if not any(call.waits for call in self.calls):
            return self.end - self.start
        return without_waits(self.calls, self.start, self.end, QUEUES)[0]

    def work(self) -> list[Span]:
        """The spans in which it did more than wait for a limit or a retry."""
        waits = merged((wait.start, wait.end) for call in self.calls for wait in call.waits)
        if not waits:
            return [(self.start, self.end)]
        between = zip(
            [self.start, *(end for _, end in waits)], [*(s for s, _ in waits), self.end], strict=True
        )
        return merged([*between, *((call.begun, call.end) for call in self.calls)])

    def spent(self, kind: str) -> float:
        """The time in which calls of a `tool` or a `model` were at work."""
        return length((call.begun, call.end) for call in self.calls if call.kind == kind)


def activities_of(record: RunRecord) -> list[Activity]:
    """The run's activities in order of their start. Unfinished ones end at the last event."""
    builder = _ActivityBuilder()
    last_at = 0.0
    for event in record.events:
        if isinstance(event, ev.RunResumed):
            builder.stop_work(last_at)
        builder.add(event)
        last_at = event.at
    for index in builder.working.values():
        builder.activities[index].end = record.seconds
    for index, log in builder.logs.items():
        builder.activities[index].calls = log.calls(builder.activities[index].end)
    return builder.activities


def critical_path(activities: list[Activity]) -> Simulation[int]:
    """The longest chain of activities: what the run would have taken with no limits and no overhead."""
    return simulate(
        {
            n: Task(each.seconds, list(each.needs), False, release=each.release)
            for n, each in enumerate(activities)
        }
    )


class _ActivityBuilder:
    def __init__(self) -> None:
        self.activities: list[Activity] = []
        self.nodes: dict[str, ev.Node] = {}
        self.children: defaultdict[str, list[str]] = defaultdict(
            list
        )  # those added since the parent last ran
        self.origin: dict[str, int] = {}  # step -> the activity that put it in the plan
        self.streamed: dict[str, float] = {}
        self.latest: dict[str | None, int] = {}  # step (None for the run's own work) -> its last activity
        self.working: dict[str | None, int] = {}
        self.asking: dict[str, ev.Asked] = {}  # the open questions
        self.awaited: dict[str | None, set[str]] = {}  # step -> the questions that it is suspended on
        self.phase: Kind = "planning"
        self.more = False  # whether the planner has asked to see the results
        self.logs: defaultdict[int, CallLog] = defaultdict(CallLog)  # by activity

    def add(self, event: ev.Event) -> None:
        if isinstance(event, ev.StepStarted):
            self._step_started(event)
        elif isinstance(event, ev.StepEvent):
            self._end(event.step, event.at)
            if isinstance(event, ev.StepSuspended):
                self._ask(event.step, event.attempt, event.questions, event.at)
        elif isinstance(event, ev.PlanPatched):
            self._patched(event)
        elif type(event) in _PHASES:
            self._phase_started(event)
        elif self.phase == "looking" and isinstance(event, ev.ModelCalled) and event.role == "synthesizer":
            self._end(None, event.at)
            self.phase = "answering"
            self._begin(self.phase, None, 0, event.at, {})
        elif isinstance(event, ev.ReplanClashed | ev.ReplanAbandoned | ev.AnswerWritten | ev.UndoFinished):
            self._end(None, event.at)
        elif isinstance(event, ev.PlanningSuspended):
            self._end(None, event.at)
            self._ask(None, 0, event.questions, event.at)
        elif isinstance(event, ev.Asked):
            self.asking[event.question] = event
        elif isinstance(event, ev.Answered) and event.question in self.asking:
            self._answered(self.asking.pop(event.question).step, event)
        elif isinstance(event, ev.RunFinished):
            self.stop_work(event.at)
        if isinstance(event, ev.WorkEvent) and event.step in self.working:
            self.logs[self.working[event.step]].add(event)

    def stop_work(self, at: float) -> None:
        for step in self.working.keys() - self.awaited.keys():
            self._end(step, at)

    def _begin(
        self, kind: Kind, step: str | None, attempt: int, at: float, needs: dict[int, str | None]
    ) -> Activity:
        if step in self.latest:
            needs[self.latest[step]] = None
        self.latest[step] = self.working[step] = len(self.activities)
        self.activities.append(Activity(kind, at, at, needs, step, attempt))
        return self.activities[-1]

    def _end(self, step: str | None, at: float) -> None:
        self.awaited.pop(step, None)
        if step in self.working:
            self.activities[self.working.pop(step)].end = at

    def _ask(self, step: str | None, attempt: int, questions: list[str], at: float) -> None:
        if unanswered := {question for question in questions if question in self.asking}:
            of_agents = all(self.asking[question].kind == "message" for question in unanswered)
            self._begin("message" if of_agents else "person", step, attempt, at, {})
            self.awaited[step] = unanswered

    def _answered(self, step: str | None, event: ev.Answered) -> None:
        if self.awaited.get(step) == {event.question}:
            self._end(step, event.at)
            if step is None and event.decision != "void":
                self._begin(self.phase, None, 0, event.at, {})
        elif step in self.awaited:
            self.awaited[step].discard(event.question)

    def _ended(self, steps: Iterable[str]) -> dict[int, str]:
        """The last activity of each of these steps. For a step that never ran, those of its inputs."""
        found: dict[int, str] = {}
        seen: set[str] = set()
        stack = [(step, step) for step in steps][::-1]
        while stack:
            step, through = stack.pop()
            if step in seen or step in self.working:
                continue
            seen.add(step)
            if step in self.latest:
                found[self.latest[step]] = through
            elif step in self.nodes:
                stack += [(need, through) for need in self.nodes[step].needs]
        return found

    def _step_started(self, event: ev.StepStarted) -> None:
        self._end(event.step, event.at)
        inputs = [event.winner] if event.winner else self.nodes[event.step].needs
        before = self.activities[self.latest[event.step]] if event.step in self.latest else None
        needs: dict[int, str | None] = {}
        if before is None or before.attempt != event.attempt:
            needs.update(self._ended(inputs))
        needs.update(dict.fromkeys(self._ended(self.children.pop(event.step, ()))))
        if event.step in self.origin:
            needs[self.origin.pop(event.step)] = None
        activity = self._begin("step", event.step, event.attempt, event.at, needs)
        activity.release = self.streamed.pop(event.step, 0.0)

    def _patched(self, event: ev.PlanPatched) -> None:
        author = event.step if event.cause == "children" else None
        if event.cause not in ("children", "stream"):
            self._end(None, event.at)
            self.more = event.more or (self.more and event.cause not in ("plan", "round"))
        for node in event.nodes:
            self.nodes[node.id] = node
            if node.parent is not None:
                self.children[node.parent].append(node.id)
            if event.cause == "stream":
                self.streamed[node.id] = event.at
            elif author in self.latest:
                self.origin[node.id] = self.latest[author]
        if author is not None and author in self.working:  # its children don't wait for the rest of its work
            self._end(author, event.at)
            self._begin("step", author, event.attempt, event.at, {}).goes_on = True

    def _phase_started(self, event: ev.Event) -> None:
        self._end(None, event.at)
        self.phase = _PHASES[type(event)]
        inputs: Iterable[str] = ()
        if isinstance(event, ev.ReplanStarted):
            inputs = event.failures
        elif isinstance(event, ev.UndoStarted):
            inputs = self.nodes
        elif isinstance(event, ev.AnswerStarted):
            inputs = self.nodes
            self.phase = "looking" if self.more else self.phase
        activity = self._begin(self.phase, None, 0, event.at, dict.fromkeys(self._ended(inputs)))
        if isinstance(event, ev.ReplanStarted) and event.information:
            activity.release = event.at


Span = tuple[float, float]
Segment = tuple[str, float, float]

# A shorter gap before a step starts is scheduler overhead, and is not shown as a wait.
_NOTICEABLE = 0.002


class Row(Struct, gc=False):
    """One attempt at a step or, with no step, the run's own work. Later segments cover earlier ones."""

    step: str | None
    attempt: int
    status: str
    segments: list[Segment]

    def spent(self, *kinds: str) -> float:
        return length((start, end) for kind, start, end in self.segments if kind in kinds)


class Scheduling(Struct):
    """The limits under which the run was scheduled."""

    slots: int | None
    schedule: str
    resources: dict[str, int]


def scheduling_of(record: RunRecord) -> Scheduling:
    default = Limits.model_fields["max_parallel"].default
    slots = (record.goal.get("limits") or {}).get("max_parallel", default)
    return Scheduling(slots, record.goal.get("schedule", "eager"), record.goal.get("resources") or {})


def merged(spans: Iterable[Span]) -> list[Span]:
    """The union of the spans, as sorted spans that don't overlap."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = (union[-1][0], max(end, union[-1][1]))
        elif end > start:
            union.append((start, end))
    return union


def length(spans: Iterable[Span]) -> float:
    """The time that the spans cover, counting overlaps once."""
    return sum(end - start for start, end in merged(spans))


def stops(record: RunRecord) -> list[Span]:
    """The spans during which the run was stopped, each up to a resume."""
    events = record.events
    return [
        (events[n - 1].at, event.at) for n, event in enumerate(events) if isinstance(event, ev.RunResumed)
    ]


def spec_of(record: RunRecord, activity: Activity) -> dict[str, Any]:
    node = record.attempt(activity.step, activity.attempt).node
    return node.spec if node else {}


def fan_out_limit(record: RunRecord, step: str) -> tuple[str, int] | None:
    """The step's parent and that parent's `max_parallel`, if it sets one."""
    parent = record.steps[step].node.parent
    limit = record.steps[parent].node.spec.get("max_parallel") if parent in record.steps else None
    return (parent, limit) if parent and limit else None


def timeline(record: RunRecord, activities: list[Activity]) -> list[Row]:
    wait_reasons = _WaitReasons(record, activities)
    rows: dict[tuple[str | None, int], Row] = {}
    for activity in activities:
        key = activity.step, activity.attempt
        if key not in rows:
            rows[key] = Row(*key, record.attempt(*key).status, [])
        segments = rows[key].segments
        if activity.kind == "step":
            ready = ready_at(activity, activities)
            if segments and ready > segments[-1][2]:
                segments.append(("children", segments[-1][2], ready))
            if activity.start - ready >= _NOTICEABLE:
                segments.append((wait_reasons.reason(activity, ready), ready, activity.start))
        segments.append((activity.kind, activity.start, activity.end))
    for (step, attempt), row in rows.items():
        end = row.segments[-1][2]
        if step is not None and row.status == "running" and end < record.seconds:
            row.segments.append(("children", end, record.seconds))
        row.segments += _calls(record.attempt(step, attempt), end)
    return list(rows.values())


def ready_at(activity: Activity, activities: list[Activity]) -> float:
    """The time from which the activity could have started."""
    return min(activity.start, max([activity.release, *(activities[need].end for need in activity.needs)]))


def _calls(attempt: Attempt, end: float) -> Iterator[Segment]:
    for call in attempt.model_calls.values():
        ended = call.replied or call.failed
        yield "model", call.called.at, ended.at if ended else max(end, call.called.at)
    for tool in attempt.tool_calls.values():
        start = tool.called.at
        stop = tool.returned.at if tool.returned else max(end, start)
        # A call that gives the step children stays open while they run, but takes no time of its own then.
        for first, last in attempt.spans or [(start, stop)]:
            if first <= stop and (last is None or start <= last):
                yield "tool", max(start, first), stop if last is None else min(stop, last)
    for wait in attempt.waits:
        yield wait.reason, wait.since, max(wait.since, min(wait.since + wait.seconds, end))


class _WaitReasons:
    """Finds why a ready step did not start, from the state of the run at the middle of its wait."""

    def __init__(self, record: RunRecord, activities: list[Activity]) -> None:
        self._record, self._settings, self._stops = record, scheduling_of(record), stops(record)
        self._starts = sorted(activity.start for activity in activities if activity.kind == "step")
        self._ends = sorted(activity.end for activity in activities if activity.kind == "step")
        self._held = {step for replan in record.replans for step in replan.started.held}

    def reason(self, activity: Activity, ready: float) -> str:
        middle = (ready + activity.start) / 2
        working = bisect_right(self._starts, middle) - bisect_right(self._ends, middle)
        slots, schedule = self._settings.slots, self._settings.schedule
        if any(start <= middle <= end for start, end in self._stops):
            return "stopped"
        if schedule == "sequential" or (slots and working >= slots):
            return "slot"
        if spec_of(self._record, activity).get("locks"):
            return "lock"
        if activity.step is not None and fan_out_limit(self._record, activity.step):
            return "slot"
        if activity.step in self._held:
            return "replan"
        return "level" if schedule == "levels" else "scheduler"
