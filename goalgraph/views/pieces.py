"""What really happened, as a graph of timed pieces.

The plan says which step needs which. The time went on more than that: planning, attempts that failed, the
replans they caused, people, the answer. Each is a piece here, with the pieces that it had to wait for. The
critical path, the timeline and `why` are all read off this graph.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from goalgraph import events as ev
from goalgraph.record import RunRecord
from goalgraph.views.simulate import Simulation, Task, simulate

Kind = Literal["step", "planning", "replanning", "answering", "person", "message"]
_PHASES: dict[type[ev.Event], Kind] = {
    ev.PlanningStarted: "planning",
    ev.ReplanStarted: "replanning",
    ev.AnswerStarted: "answering",
}


class Piece(Struct, gc=False):
    kind: Kind
    start: float
    end: float
    needs: dict[int, str | None]  # earlier pieces by index, each with its step if the plan has that edge
    step: str | None = None
    attempt: int = 0
    release: float = 0.0  # when something outside the graph let it start

    @property
    def seconds(self) -> float:
        return self.end - self.start


def pieces_of(record: RunRecord) -> list[Piece]:
    """In order of their start. Work that has not ended is cut off at the last event."""
    tracer = _Tracer()
    heard = 0.0
    for event in record.events:
        if isinstance(event, ev.RunResumed):
            tracer.stop_work(heard)
        tracer.trace(event)
        heard = event.at
    for index in tracer.working.values():
        tracer.pieces[index].end = record.seconds
    return tracer.pieces


def as_task(piece: Piece) -> Task:
    return Task(piece.seconds, list(piece.needs), piece.kind == "step", (), piece.release, -piece.start)


def critical_path(pieces: list[Piece]) -> Simulation[int]:
    """The longest chain of pieces: what the run would have taken with no limit and no overhead."""
    return simulate({index: as_task(piece) for index, piece in enumerate(pieces)})


class _Tracer:
    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.nodes: dict[str, ev.Node] = {}
        self.children: defaultdict[str, list[str]] = defaultdict(list)  # since the parent last worked
        self.origin: dict[str, int] = {}  # step -> the piece that put it in the plan
        self.streamed: dict[str, float] = {}
        self.latest: dict[str | None, int] = {}  # step, or None for the run's own work -> its last piece
        self.working: dict[str | None, int] = {}
        self.asking: dict[str, ev.Asked] = {}  # the open questions
        self.awaited: dict[str | None, set[str]] = {}  # step -> the questions that it is suspended on
        self.phase: Kind = "planning"

    def trace(self, event: ev.Event) -> None:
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
        elif isinstance(event, ev.ReplanClashed | ev.ReplanAbandoned | ev.AnswerWritten):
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

    def stop_work(self, at: float) -> None:
        for step in self.working.keys() - self.awaited.keys():
            self._end(step, at)

    def _begin(
        self, kind: Kind, step: str | None, attempt: int, at: float, needs: dict[int, str | None]
    ) -> Piece:
        if step in self.latest:
            needs[self.latest[step]] = None
        self.latest[step] = self.working[step] = len(self.pieces)
        self.pieces.append(Piece(kind, at, at, needs, step, attempt))
        return self.pieces[-1]

    def _end(self, step: str | None, at: float) -> None:
        self.awaited.pop(step, None)
        if step in self.working:
            self.pieces[self.working.pop(step)].end = at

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
        """The last pieces of these steps. One that never ran stands for its own inputs."""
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
        before = self.pieces[self.latest[event.step]] if event.step in self.latest else None
        needs: dict[int, str | None] = {}
        if before is None or before.attempt != event.attempt:
            needs.update(self._ended(inputs))
        needs.update(dict.fromkeys(self._ended(self.children.pop(event.step, ()))))
        if event.step in self.origin:
            needs[self.origin.pop(event.step)] = None
        piece = self._begin("step", event.step, event.attempt, event.at, needs)
        piece.release = self.streamed.pop(event.step, 0.0)

    def _patched(self, event: ev.PlanPatched) -> None:
        author = event.step if event.cause == "children" else None
        if event.cause not in ("children", "stream"):
            self._end(None, event.at)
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
            self._begin("step", author, event.attempt, event.at, {})

    def _phase_started(self, event: ev.Event) -> None:
        self._end(None, event.at)
        self.phase = _PHASES[type(event)]
        inputs: Iterable[str] = ()
        if isinstance(event, ev.ReplanStarted):
            inputs = event.failures
        elif isinstance(event, ev.AnswerStarted):
            inputs = self.nodes
        piece = self._begin(self.phase, None, 0, event.at, dict.fromkeys(self._ended(inputs)))
        if isinstance(event, ev.ReplanStarted) and event.information:
            piece.release = event.at
