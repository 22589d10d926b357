"""A run's task graph at one revision, ready to be drawn in any format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct, structs

from goalgraph.errors import InputError
from goalgraph.events import Node, StepStatus
from goalgraph.executor.inputs import bindings_of
from goalgraph.plan.analysis import topological
from goalgraph.plan.scoping import mentions
from goalgraph.plan.steps import Plan
from goalgraph.record import Revision, RunRecord, StepRecord, fold_event
from goalgraph.record.labels import labels_of
from goalgraph.record.summary import open_questions
from goalgraph.views.code import call_lines, calls_of, check_lines, is_item, source_lines
from goalgraph.views.effects import undo_labels
from goalgraph.views.formatting import call_phrase, duration, one_line, status_counts, step_label
from goalgraph.views.questions import edited_arguments
from goalgraph.views.rounds import round_needs
from goalgraph.views.simulate import Task, simulate
from goalgraph.views.timeline import Activity, activities_of, critical_path
from goalgraph.wording import count

_MAX_UNFOLDED = 12
_MAX_CODE_LINES = 12
_MAX_CALL_LINES = 6


class Box(Struct, gc=False):
    """One step as it is drawn."""

    id: str
    needs: list[str]
    parent: str | None
    action: str
    status: StepStatus
    seconds: float | None = None
    problem: str = ""
    mark: str = ""  # added, changed or removed by this revision
    lost_needs: list[str] = []  # edges that this revision took away
    critical: int = 0  # its place on the critical path from 1, or 0 if it is not on it
    folded: str = ""  # a summary of its children, if they are not drawn
    code: list[str] = []  # the lines of its source
    described: bool = False  # whether a code step's `action` is its description, and not its source
    checks: list[str] = []  # its `expect`, and a `when` that is code
    calls: list[str] = []  # a line for some of the calls that its code made
    call_count: int = 0
    undo: str = ""  # how its effects stand, once the run has been undone
    untrusted: list[str] = []  # the untrusted sources behind its output

    @property
    def caption(self) -> str:
        """Its action, for a format that shows the source too."""
        return "" if self.code and not self.described else self.action

    @property
    def facts(self) -> str:
        took = "" if self.seconds is None else duration(self.seconds)
        calls = count(self.call_count, "call") if self.call_count else ""
        return " · ".join(
            filter(None, [self.status, self.undo, took, calls, "untrusted" * bool(self.untrusted), self.mark])
        )


class Graph(Struct):
    """The boxes of one revision, by step id. `revisions` is how many the plan has in all."""

    title: str
    revision: int
    revisions: int
    boxes: dict[str, Box]

    def edges(self) -> Iterator[tuple[str, str, str]]:
        """Each edge as its source, its target and its kind: `removed`, `critical` or the empty string."""
        for box in self.boxes.values():
            latest = max((self.boxes[need].critical for need in box.needs), default=0)
            for need in box.needs:
                critical = box.critical and self.boxes[need].critical == latest > 0
                yield need, box.id, "removed" if box.mark == "removed" else "critical" if critical else ""
            for need in box.lost_needs:
                yield need, box.id, "removed"

    def by_parent(self) -> dict[str | None, list[Box]]:
        """The boxes, grouped by the id of their parent."""
        by_parent: defaultdict[str | None, list[Box]] = defaultdict(list)
        for box in self.boxes.values():
            by_parent[box.parent].append(box)
        return dict(by_parent)


def check_revision(record: RunRecord, revision: int | None) -> None:
    last = len(record.revisions)
    if revision is not None and not 1 <= revision <= last:
        raise InputError(f"there is no revision {revision}: the plan has {count(last, 'revision')}")


def graph_at(record: RunRecord, revision: int | None = None) -> Graph:
    check_revision(record, revision)
    then = record
    if revision not in (None, len(record.revisions)):
        then = next(past for past in _past_records(record) if len(past.revisions) == revision)
    return _picture(then, len(record.revisions), _critical_steps(record, activities_of(record)))


def revision_graphs(record: RunRecord, activities: list[Activity]) -> list[Graph]:
    """A graph for each revision or, while there is no plan yet, one of the steps streamed so far."""
    critical = _critical_steps(record, activities)
    return [
        _picture(then, len(record.revisions), critical) for then in chain(_past_records(record), [record])
    ]


def _past_records(record: RunRecord) -> Iterator[RunRecord]:
    """The record at the end of each revision but the last. It is one object, updated in place."""
    past, events = RunRecord(), iter(record.events)
    for revision in record.revisions[1:]:
        for event in events:
            if event is revision.patch:
                break
            fold_event(past, event)
        yield past
        fold_event(past, revision.patch)


def _picture(record: RunRecord, revisions: int, critical: list[str]) -> Graph:
    boxes = {step.id: _box(record, step, step.node) for step in _steps(record)}
    _show_edits(boxes, record)
    if labels := labels_of(record):
        for box in boxes.values():
            box.untrusted = sorted(labels.result(box.id))
    for step_id, needs in round_needs(record).items():
        boxes[step_id].needs = needs
    for step_id, mark in undo_labels(record).items():
        if step_id in boxes:
            boxes[step_id].undo = mark
    if len(record.revisions) > 1:
        _mark_changes(boxes, record, record.revisions[-1])
    for box in boxes.values():
        box.needs = [need for need in box.needs if need in boxes]
        if box.parent not in boxes:
            box.parent = None
    for place, step_id in enumerate(critical, 1):
        if step_id in boxes:
            boxes[step_id].critical = place
    title = one_line(str(record.goal.get("goal", "")), 200)
    return Graph(title, len(record.revisions), revisions, boxes)


def _steps(record: RunRecord) -> Iterator[StepRecord]:
    """The plan's steps or, while the first plan waits for a review, those that it proposes."""
    proposals = [asked.proposal for asked in open_questions(record) if asked.step is None]
    if record.revisions or not proposals:
        yield from record.plan_steps()
        return
    for step in Plan.read(proposals[-1], lenient=True).steps:
        stated, found = mentions(spec := step.to_spec())
        needs = dict.fromkeys([*stated, *(reference.name for reference in found)])
        yield StepRecord(Node(step.id, [need for need in needs if need != step.id], spec))


def _box(record: RunRecord, step: StepRecord, node: Node) -> Box:
    seconds = None if step.started is None or step.finished is None else step.finished - step.started
    problem = one_line(step.error or step.skip_reason or "", 200)
    does = step_label(node, bindings=bindings_of(record, node) if node.parent else None)
    box = Box(step.id, node.needs, node.parent, does, step.status, seconds, problem)
    if not is_item(record, step):
        box.code, box.checks = source_lines(node.spec, _MAX_CODE_LINES), check_lines(node.spec)
        box.described = bool(box.code and node.spec.get("description"))
    box.calls, box.call_count = call_lines(step, _MAX_CALL_LINES), len(calls_of(step))
    return box


def _show_edits(boxes: dict[str, Box], record: RunRecord) -> None:
    """Label a direct call whose arguments a person has edited with those that it ran with."""
    for (step_id, attempt, tool), args in edited_arguments(record).items():
        step = record.steps.get(step_id or "")
        if step and step.id in boxes and step.attempt == attempt and step.node.spec.get("tool") == tool:
            boxes[step.id].action = f"edited: {call_phrase(tool, args)}"


def _mark_changes(boxes: dict[str, Box], record: RunRecord, revision: Revision) -> None:
    for step_id in revision.removed:
        if step_id not in boxes:
            boxes[step_id] = _box(record, record.steps[step_id], revision.replaced[step_id])
            boxes[step_id].mark = "removed"
    for mark, step_ids in (("added", revision.added), ("changed", revision.changed)):
        for box in (boxes[step_id] for step_id in step_ids if step_id in boxes):
            box.mark = mark
            if mark == "changed":
                old = revision.replaced[box.id].needs
                box.lost_needs = [need for need in old if need in boxes and need not in box.needs]
    if len(topological({box.id: box.needs + box.lost_needs for box in boxes.values()})) < len(boxes):
        # The patch reversed an edge, so the old and the new edges together would form a cycle.
        for box in boxes.values():
            box.lost_needs = []


def _critical_steps(record: RunRecord, activities: list[Activity]) -> list[str]:
    """The steps of the critical path, by recorded times. Before the run, by estimates or the step count."""
    if any(step.attempts for step in record.steps.values()):
        return [
            step for index in critical_path(activities).chain if (step := activities[index].step) is not None
        ]
    nodes = {step.id: step.node for step in _steps(record)}
    tasks = {
        node.id: Task(1.0 if node.estimate is None else node.estimate, [n for n in node.needs if n in nodes])
        for node in nodes.values()
    }
    return simulate(tasks).chain


def flattened(graph: Graph) -> Graph:
    """The graph without nesting, for formats that can't expand a step.

    A few children are drawn ahead of their parent. Many are replaced by a count in the parent's box.
    """
    by_parent = graph.by_parent()
    boxes: dict[str, Box] = {}

    def failures(box: Box) -> int:
        """The failures in a step, without the parents that only follow them."""
        return sum(map(failures, by_parent.get(box.id, ()))) or int(box.status == "failed")

    def place(box: Box, needs: list[str]) -> None:
        children = by_parent.get(box.id, [])
        folded = ""
        if len(children) > _MAX_UNFOLDED:
            folded = f"{count(len(children), 'step')}: {status_counts(child.status for child in children)}"
            if hidden := sum(failures(child) for child in children if child.status != "failed"):
                folded += f"; {hidden:,} failed within them"
        elif children:
            siblings = {child.id for child in children}
            for child in children:
                place(child, [need for need in child.needs if need in siblings] or needs)
            inner = {need for child in children for need in child.needs}
            needs = [child.id for child in children if child.id not in inner]
        boxes[box.id] = structs.replace(box, needs=needs, parent=None, folded=folded)

    for box in by_parent.get(None, []):
        place(box, box.needs)
    for box in boxes.values():
        box.needs = [need for need in box.needs if need in boxes]
        box.lost_needs = [need for need in box.lost_needs if need in boxes]
    return structs.replace(graph, boxes=boxes)
