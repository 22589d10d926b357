"""Labels: which of a run's values are untrusted, and by what path. They are worked out from its events.

A label maps each source behind a value to the path that its text took, such as
`{"read_mail": ["read_mail", "step inbox", "step reply"]}`. A trusted value has the empty label.
No label is ever changed in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from goalgraph import events as ev
from goalgraph.plan.references import Reference, references, whole_reference
from goalgraph.plan.scoping import BOUND_NAMES, is_code_condition, mentions, nested
from goalgraph.plan.untrusted import Choices, Field, Sources, context_fields, entries_of, overlaps
from goalgraph.record.remarks import REMARK_TOPIC
from goalgraph.record.types import RunRecord

Label = dict[str, list[str]]

TOPIC = "untrusted"  # of the notes that hold what a run inherited, and what its planner was shown
_LONGEST_PATH = 12
_SIDE_CALLS = ("verify-", "search:")  # model calls within a step that neither choose a call nor write output


def joined(*labels: Label | None) -> Label:
    """The label of a value that was made from all of these. Each source keeps the first path to it."""
    result: Label = {}
    for label in labels:
        if label and not label.keys() <= result.keys():
            result = {**label, **result} if result else label
    return result


def through(label: Label, place: str) -> Label:
    """The label after one more stop on its paths. A long path loses its middle."""

    def longer(path: list[str]) -> list[str]:
        if path[-1] == place:
            return path
        half = _LONGEST_PATH // 2
        return [*path, place] if len(path) < _LONGEST_PATH else [*path[:half], "…", *path[2 - half :], place]

    return {source: longer(path) for source, path in label.items()}


def origin(source: str) -> Label:
    return {source: [source]}


def context_label(fields: Mapping[str, Field], path: Iterable[str | int] = ()) -> Label:
    """The label of a part of the context."""
    return joined(*(origin(entry) for entry, place in fields.items() if overlaps(place, tuple(path))))


@dataclass
class Value:
    """The label of an output or an item, and the schema that makes parts of it trusted again."""

    label: Label = field(default_factory=dict)
    choices: Choices | None = None

    def at(self, path: Iterable[str | int] = ()) -> Label:
        is_fixed = self.label and self.choices and self.choices.at(tuple(path)).is_fixed()
        return {} if is_fixed else self.label


@dataclass
class _Step:
    node: ev.Node
    author: Label  # what the model that wrote the step had read
    item: Value | None = None
    told: Label = field(default_factory=dict)  # of the conditions on its output, which its model is shown
    seen: Label = field(default_factory=dict)  # all that went into its work so far
    read: Label = field(default_factory=dict)  # what its model had read at its latest turn
    output: Value = field(default_factory=Value)
    said: Label = field(default_factory=dict)  # what its error, remarks and warnings may quote
    has_remarks: bool = False
    running: dict[str, Label] = field(default_factory=dict)  # its calls of sources that are in flight
    effects: dict[str, ev.ToolCalled] = field(default_factory=dict)  # its calls in flight that may write
    answer: Any = None  # the template over its children

    @property
    def place(self) -> str:
        return f"step {self.node.id}"


class Labels:
    """The labels of one record. `update` takes in the events that have come since it was last called.

    The journal marks each result that was untrusted when it came. `sources` and `is_source` add what is
    untrusted now, for a resume, a rerun or a follow-up that names more sources than the run had.
    """

    def __init__(
        self,
        record: RunRecord,
        sources: Sources | None = None,
        is_source: Callable[[str], bool] = lambda name: False,
        *,
        has_ended: bool = False,
    ) -> None:
        self.record, self._is_source = record, is_source
        self._sources = record.goal.get("untrusted") if sources is None else sources
        self.fields = context_fields(self._sources, record.goal.get("context"))
        self.state: dict[str, Label] = {}
        self.writes: dict[tuple[str, str | None], Label] = {}  # by tool and `path`, of calls with effects
        self.said: Label = {}  # what any error, remark, warning or reason for a skip may quote
        self.anything: Label = {}  # all that has come into the run
        self._shown: Label = {}  # all steps, items and outputs, which a replanner is shown
        self._planner: Label = {}
        self._replanner: Label = {}
        self._steps: dict[str, _Step] = {}
        self._children: dict[str, dict[str, None]] = {}
        self._inherited: dict[str, Any] = {}
        self._unsafe: set[str] = set()  # tools that may write although they are idempotent
        self._position = 0
        launches = (n for n, e in enumerate(record.events) if isinstance(e, ev.RunStarted | ev.RunResumed))
        self._present_launch = len(record.events) if has_ended else max(launches, default=0)
        self._unguarded: Label | None = None  # if this launch lacked sources: the fields that models saw
        self.update()

    def update(self) -> Labels:
        events = self.record.events
        while self._position < len(events):
            self._take(events[self._position])
            self._position += 1
        return self

    # What is asked of the labels.

    def output(self, step_id: str) -> Label:
        return step.output.at() if (step := self._steps.get(step_id)) else {}

    def author(self, step_id: str) -> Label:
        """What the model that wrote the step had read."""
        return step.author if (step := self._steps.get(step_id)) else {}

    def seen(self, step_id: str) -> Label:
        """All that has gone into the step's work so far."""
        return step.seen if (step := self._steps.get(step_id)) else {}

    def chooser(self, step_id: str) -> Label:
        """What the model that chose the step's present calls had read: its sub-agent, or its author."""
        return joined(step.author, step.read) if (step := self._steps.get(step_id)) else {}

    def error(self, step_id: str) -> Label:
        return step.said if (step := self._steps.get(step_id)) else {}

    def result(self, step_id: str) -> Label:
        """The label that views show: that of a step's output or, if it has none, of what it has read."""
        if (step := self.record.steps.get(step_id)) and step.status == "done":
            return self.output(step_id)
        return joined(self.author(step_id), self.seen(step_id), self.error(step_id))

    def answer(self) -> Label:
        """The label of the run's answer. Unless a template alone made it, it may quote anything."""
        record, reads = self.record, references(self.record.answer_template)
        context = joined(*(context_label(self.fields, read.path) for read in reads if read.name == "context"))
        is_written = any(key.startswith(("answer", "round")) for key in record.own.model_calls)
        if record.answer_template is None or is_written:
            return joined(self.anything, context)
        outputs = (self._steps[read.name].output.at(read.path) for read in reads if read.name in self._steps)
        return joined(context, *outputs, self._planner, self._replanner, self._inherited.get("template"))

    def inputs(self, step_id: str) -> Label:
        """What a model within the step is given: whole outputs, its item, and the context that it names."""
        step = self._steps[step_id]
        stated, found = mentions(step.node.spec)
        whole = (each if each.name == "context" else Reference(each.name) for each in found)
        reads = [*map(Reference, stated), *whole]
        item = self._item(step) or Value()
        return through(joined(step.author, self.of(step_id, reads), item.at(), step.told), step.place)

    def of(self, step_id: str, reads: Iterable[Reference]) -> Label:
        """The label of what these references give the step."""
        step = self._steps[step_id]
        return through(joined(*(self._value(step, read).at(read.path) for read in reads)), step.place)

    def bequest(self, *, with_steps: bool) -> dict[str, Any]:
        """What a later run has to know, as the data of a note. A rerun takes over steps too."""
        steps = self._steps if with_steps else {}
        data = {
            "writes": [[tool, path, label] for (tool, path), label in self.writes.items()],
            "template": joined(self._planner, self._replanner, self._inherited.get("template"))
            if with_steps
            else {},
            "authors": {name: step.author for name, step in steps.items() if step.author},
            "outputs": {name: step.output.label for name, step in steps.items() if step.output.label},
            "seen": {name: seen for name, step in steps.items() if (seen := joined(step.seen, step.said))},
            "choices": [name for name, step in steps.items() if step.output.label and step.output.choices],
        }
        return {key: value for key, value in data.items() if value}

    # The fold.

    def _take(self, event: ev.Event) -> None:
        step = self._steps.get(getattr(event, "step", None) or "")
        match event:
            case ev.RunStarted() | ev.RunResumed():
                self._unsafe.update(name for name, stored in event.tools.items() if "permission" in stored)
                had = entries_of(event.goal.get("untrusted"))
                lacked = [entry for entry in entries_of(self._sources) if entry not in had]
                self._unguarded = None
                if lacked and self._position < self._present_launch:
                    self._unguarded = joined(*(origin(entry) for entry in self.fields if entry in lacked))
            case ev.PlanPatched():
                self._patched(event, step)
            case ev.StateWritten():
                label = joined(event.untrusted, *((step.seen, *step.running.values()) if step else ()))
                # A call that read the earlier value may still be running, so a key never loses its label.
                self.state[event.key] = joined(self.state.get(event.key), through(label, "the shared state"))
            case ev.Noted() if event.topic == TOPIC and isinstance(event.data, dict):
                self._noted(event.data)
            case ev.ModelCalled() if event.step is None:
                self._own_model_called(event)
            case _ if step:
                self._in_step(event, step)

    def _noted(self, data: dict[str, Any]) -> None:
        self._planner = joined(self._planner, data.get("planner"))
        self._inherited |= {**data, "choices": set(data["choices"])} if "choices" in data else data
        for tool, path, label in data.get("writes", ()):
            self.writes[tool, path] = label

    def _own_model_called(self, event: ev.ModelCalled) -> None:
        everything = joined(self._shown, self.said, self._unguarded)
        if event.role == "replanner":
            # The last check is shown the answer, which may quote the context.
            answer = context_label(self.fields) if event.key.startswith("check") else {}
            self._replanner = through(joined(self._replanner, everything, answer), "the replanner")
        elif event.role == "planner" and self._unguarded is not None:
            self._planner = through(joined(self._planner, everything), "the planner")
        self.anything = joined(self.anything, self._unguarded)

    def _patched(self, patch: ev.PlanPatched, parent: _Step | None) -> None:
        author = self._replanner if patch.cause in ("replan", "check") else self._planner
        items = None
        if patch.cause == "children" and parent:
            parent.answer, author = patch.answer, parent.author
            if patch.key == "items":
                items = self._list(parent)
            elif patch.key != "steps":  # a planner or a pattern has written values into the steps
                author = parent.seen = joined(
                    parent.seen, self._from_children(parent), *parent.running.values()
                )
        inherited = self._inherited if patch.cause in ("plan", "stream") else {}
        for node in patch.nodes:
            old = self._steps.get(node.id)
            if old and node.id in patch.reused:
                continue
            own = joined(author, inherited.get("authors", {}).get(node.id))
            step = self._steps[node.id] = _Step(node, through(own, f"step {node.id}"))
            if node.bindings:
                step.item = items or (old.item if old else None) or Value(own)
            if node.parent is not None:
                self._children.setdefault(node.parent, {})[node.id] = None
            if node.id in patch.reused:
                step.seen = inherited.get("seen", {}).get(node.id, {})
                choices = Choices.of(node.spec) if node.id in inherited.get("choices", ()) else None
                step.output = Value(inherited.get("outputs", {}).get(node.id, {}), choices)
            self._show(step.author, step.output.at(), step.item.at() if step.item else {})
        for node in patch.nodes:
            if (label := self.author(node.id)) and any("when" in spec for spec in nested(node.spec)):
                for tested in filter(None, map(self._steps.get, node.needs)):
                    tested.told = joined(tested.told, label)

    def _list(self, step: _Step) -> Value:
        """What each item of a fan-out is."""
        for_each = step.node.spec["for_each"]
        label = joined(step.author, self.of(step.node.id, references(for_each)))
        whole = None if step.author else whole_reference(for_each)
        choices = self._value(step, whole).choices if whole else None
        return Value(label, choices.at((*whole.path, 0)) if whole and choices else None)

    def _in_step(self, event: ev.Event, step: _Step) -> None:
        spec = step.node.spec
        match event:
            case ev.StepStarted():
                self._see(step, self._first_seen(step))
            case ev.ModelCalled() if not event.key.startswith(_SIDE_CALLS):
                self._see(step, self.inputs(step.node.id), self._unguarded)
                step.read = step.seen
            case ev.ToolCalled():
                if self._is_source(event.tool):
                    step.running[event.call] = origin(event.tool)
                if not event.idempotent or event.tool in self._unsafe:
                    step.effects[event.call] = event
                    self._written(event, joined(step.seen, *step.running.values()))
            case ev.ToolReturned():
                if called := step.effects.pop(event.call, None):  # it may have copied what it read
                    self._written(called, event.untrusted)
                source = step.running.pop(event.call, None)
                has_run = event.outcome not in ("invalid", "refused")
                self._see(step, event.untrusted, source if has_run else None, self._from_children(step))
                if step.has_remarks or event.unknown:
                    self._say(step, step.seen)
            case ev.Noted() if event.level == "warning" or event.topic == REMARK_TOPIC:
                step.has_remarks = True
                children = (self._steps[child].said for child in self._children.get(step.node.id, ()))
                self._say(step, step.seen, *children)
            case ev.StepDone():
                step.output = self._output(step)
                self._show(step.output.at())
            case ev.StepFailed():
                self._say(step, step.seen, self.inputs(step.node.id), self._from_children(step))
            case ev.StepSkipped() if event.cause is None and not is_code_condition(spec.get("when")):
                self._say(step, self.of(step.node.id, references(spec.get("when"))))

    def _written(self, call: ev.ToolCalled, label: Label | None) -> None:
        if label:
            path = call.args.get("path")
            key = call.tool, path if isinstance(path, str) else None
            self.writes[key] = joined(self.writes.get(key), through(label, call.tool))

    def _first_seen(self, step: _Step) -> Label:
        """What a step reads in any case. Its `when` and `expect` pass nothing on to its output."""
        spec = step.node.spec
        if "for_each" in spec or "steps" in spec:
            return step.author
        if "tool" in spec or "code" in spec:
            reads = mentions({key: spec[key] for key in ("id", "args", "code") if key in spec})[1]
            return joined(step.author, self.of(step.node.id, reads))
        return self.inputs(step.node.id)

    def _output(self, step: _Step) -> Value:
        spec = step.node.spec
        choices = None if step.author else Choices.of(spec)
        if "for_each" in spec:
            items = [self._steps[child] for child in self._children.get(step.node.id, ())]
            label = joined(step.seen, *(item.output.at() for item in items))
            schema = spec.get("output_schema")
            if any(item.author or item.node.spec.get("output_schema") != schema for item in items):
                choices = None
        else:
            is_parent = "steps" in spec or "subgoal" in spec
            label = joined(step.seen, self.of(step.node.id, references(step.answer)) if is_parent else {})
        return Value(through(label, step.place), choices)

    def _from_children(self, step: _Step) -> Label:
        children = [self._steps[child] for child in self._children.get(step.node.id, ())]
        return joined(*(child.output.at() for child in children), *(child.said for child in children))

    def _see(self, step: _Step, *labels: Label | None) -> None:
        step.seen = through(joined(step.seen, *labels), step.place)
        self.anything = joined(self.anything, step.seen)

    def _say(self, step: _Step, *labels: Label) -> None:
        step.said = through(joined(step.said, *labels), step.place)
        self.said = joined(self.said, step.said)
        self.anything = joined(self.anything, step.said)

    def _show(self, *labels: Label) -> None:
        self._shown = joined(self._shown, *labels)
        self.anything = joined(self.anything, self._shown)

    def _lineage(self, step: _Step | None) -> Iterator[_Step]:
        while step:
            yield step
            step = self._steps.get(step.node.parent or "")

    def _item(self, step: _Step) -> Value | None:
        return next((each.item for each in self._lineage(step) if each.item), None)

    def _value(self, step: _Step, read: Reference) -> Value:
        """What a name means within the step. It follows the order of `executor.inputs.lookup_for`."""
        if read.name in BOUND_NAMES and (item := self._item(step)):
            return item if read.name == "item" else Value(item.label)
        if source := self._steps.get(read.name):
            return source.output
        return Value(context_label(self.fields, read.path) if read.name == "context" else {})


def labels_of(record: RunRecord) -> Labels | None:
    """The labels of a stored run, or None if it had no untrusted sources."""
    asked = (question.asked.untrusted_from for question in record.questions.values())
    return Labels(record) if record.goal.get("untrusted") or any(asked) else None  # a worker may add sources


def path_text(path: Iterable[str]) -> str:
    return " → ".join(path)
