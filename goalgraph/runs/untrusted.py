"""Untrusted text between runs, and before one: what a run inherits, and which calls will need approval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from goalgraph import events as ev
from goalgraph.plan.analysis import topological
from goalgraph.plan.references import Reference, references, whole_reference
from goalgraph.plan.scoping import mentions
from goalgraph.plan.untrusted import Choices, absent_fields, context_fields
from goalgraph.record.labels import TOPIC, Label, Value, context_label, joined, origin, path_text, through
from goalgraph.tools.call.untrusted import Concern, UntrustedGuard, exempt_arguments, is_guarded, reads_files
from goalgraph.wording import some_of

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.record.types import RunRecord
    from goalgraph.tools.define.tool import Tool

APPROVAL_TOPIC = "approval"


def opening_warnings(kit: Kit) -> list[ev.Event]:
    """A misspelt field would guard nothing. It is no error, since some inputs may lack a field."""
    texts = (
        f"`untrusted` names {entry}, which this run's context does not have"
        for entry in absent_fields(kit.goal.untrusted, kit.goal.context)
    )
    return [ev.Noted(text=text, level="warning", topic=TOPIC) for text in texts]


def inherited_labels(kit: Kit, earlier: RunRecord, *, with_steps: bool) -> list[ev.Event]:
    """The note that passes an earlier run's labels on. It goes before the plan."""
    guard = kit.toolbox.untrusted
    data = guard.earlier_labels(earlier).bequest(with_steps=with_steps) if guard else None
    text = f"what was untrusted in run {earlier.run_id} stays so"
    return [ev.Noted(text=text, topic=TOPIC, data=data)] if data else []


def inherited_state(kit: Kit, earlier: RunRecord, state: Mapping[str, Any]) -> list[ev.Event]:
    guard = kit.toolbox.untrusted
    labels = guard.earlier_labels(earlier).state if guard and state else {}
    return [
        ev.StateWritten(key=key, value=value, untrusted=labels.get(key) or None)
        for key, value in state.items()
    ]


def foreseen_approvals(kit: Kit, plan: ev.PlanPatched) -> list[ev.Event]:
    """A note for each step whose calls will, or may, wait for approval because of untrusted text."""
    if kit.toolbox.untrusted is None:
        return []
    forecast = _Forecast(kit, kit.toolbox.untrusted)
    forecast.steps([node.spec for node in plan.nodes], {}, "")
    if plan.more and (shown := forecast.unread([node.spec for node in plan.nodes])):
        forecast.chosen(None, kit.toolbox.matching(None), through(shown, "the planner"), "a later round")
    return forecast.notes


class _Forecast:
    """Labels a plan before it runs, by the rules of `record.labels`, taking every step to succeed."""

    def __init__(self, kit: Kit, guard: UntrustedGuard) -> None:
        self._kit, self._guard = kit, guard
        self._fields = context_fields(kit.goal.untrusted, kit.goal.context)
        self._files: Label = {}  # of what earlier steps have written
        self._outputs: dict[str, Value] = {}
        self.notes: list[ev.Event] = []

    def steps(
        self, specs: Sequence[dict[str, Any]], outer: Mapping[str, Value], prefix: str
    ) -> dict[str, Value]:
        """The values in sight after these steps."""
        by_id, known = {spec["id"]: spec for spec in specs}, dict(outer)
        edges = {name: [each for each in _names(spec) if each in by_id] for name, spec in by_id.items()}
        for name in topological(edges):
            known[name] = self._outputs[prefix + name] = self._step(by_id[name], known, prefix + name)
        return known

    def unread(self, specs: Sequence[dict[str, Any]]) -> Label:
        read = {each.name for spec in specs for each in mentions(spec)[1]}
        return joined(*(self._outputs[spec["id"]].at() for spec in specs if spec["id"] not in read))

    def _of(self, reads: Iterable[Reference], known: Mapping[str, Value]) -> Label:
        return joined(
            *(
                known[read.name].at(read.path)
                if read.name in known
                else context_label(self._fields, read.path)
                if read.name == "context"
                else {}
                for read in reads
            )
        )

    def _step(self, spec: dict[str, Any], known: Mapping[str, Value], step_id: str) -> Value:
        place = f"step {step_id}"
        if "for_each" in spec:
            label, whole = self._of(references(spec["for_each"]), known), whole_reference(spec["for_each"])
            choices = known[whole.name].choices if whole and whole.name in known else None
            item = Value(label, choices.at((*whole.path, 0)) if whole and choices else None)
            body = {key: value for key, value in spec.items() if key != "for_each"}
            label = self._step(body, {**known, "item": item, "index": Value(label)}, step_id).at()
        elif "steps" in spec:
            within = self.steps(spec["steps"], known, f"{step_id}/")
            needed = {name for child in spec["steps"] for name in _names(child)}
            last = [Reference(child["id"]) for child in spec["steps"] if child["id"] not in needed]
            label = self._of(references(spec["answer"]) if "answer" in spec else last, within)
        elif "tool" in spec:
            label = self._direct_call(spec, known, step_id)
        else:
            label = self._open_step(spec, known, step_id)
        return Value(through(label, place), Choices.of(spec))

    def _direct_call(self, spec: dict[str, Any], known: Mapping[str, Value], step_id: str) -> Label:
        tool, place = self._kit.toolbox.tools[spec["tool"]], f"step {step_id}"
        found = {name: self._of(references(value), known) for name, value in spec.get("args", {}).items()}
        asked = {name: label for name, label in found.items() if label and name not in exempt_arguments(tool)}
        if asked and is_guarded(tool):
            concern = Concern(through(joined(*asked.values()), place), list(asked))
            what = f"{tool.name} will need approval for {some_of(asked, 10)}"
            self._note(step_id, [tool], concern, what, certain=True)
        label = through(joined(self._brought([tool]), *found.values()), place)
        if not tool.idempotent and "path" in found:
            self._files = joined(self._files, through(label, tool.name))
        return label

    def _open_step(self, spec: dict[str, Any], known: Mapping[str, Value], step_id: str) -> Label:
        """Code, a sub-agent, a subgoal or a question: its calls are not written in the plan."""
        stated, found = mentions(spec)
        only = spec.get("tools", self._kit.goal.agents[spec["agent"]].tools if "agent" in spec else None)
        if "code" in spec:
            reads, only = mentions({"id": spec["id"], "code": spec["code"]})[1], spec.get("tools", ())
        else:
            whole = (each if each.name == "context" else Reference(each.name) for each in found)
            reads = [*map(Reference, [*stated, "item"]), *whole]
        tools = [] if "ask" in spec else self._kit.toolbox.matching(only)
        label = through(joined(self._of(reads, known), self._brought(tools)), f"step {step_id}")
        self.chosen(step_id, tools, label, "its code" if "code" in spec else "its model")
        return label

    def chosen(self, step_id: str | None, tools: Sequence[Tool], label: Label, who: str) -> None:
        if label and (guarded := [tool for tool in tools if is_guarded(tool)]):
            what = f"{who} may call {some_of([tool.name for tool in guarded], 10)}, which can need approval"
            self._note(step_id, guarded, Concern(label, []), what, certain=False)

    def _brought(self, tools: Sequence[Tool]) -> Label:
        sources = (origin(tool.name) for tool in tools if self._guard.is_source(tool))
        return joined(*sources, self._files if any(map(reads_files, tools)) else {})

    def _note(
        self, step_id: str | None, tools: list[Tool], concern: Concern, what: str, *, certain: bool
    ) -> None:
        paths = [path for _, path in sorted(concern.label.items())]
        data = {
            "step": step_id,
            "tools": [tool.name for tool in tools],
            "args": concern.arguments,
            "certain": certain,
            "untrusted_from": sorted(concern.label),
            "untrusted_paths": paths,
        }
        where = "" if step_id is None else f"step {step_id!r}: "
        text = f"{where}{what}. Untrusted text: {'; '.join(map(path_text, paths))}"
        self.notes.append(ev.Noted(text=text, topic=APPROVAL_TOPIC, data=data))


def _names(spec: dict[str, Any]) -> Iterator[str]:
    stated, found = mentions(spec)
    return iter(dict.fromkeys([*stated, *(each.name for each in found)]))
