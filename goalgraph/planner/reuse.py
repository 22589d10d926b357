"""Planning once for many inputs: the planner sees the context's types, but none of its values."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from goalgraph.agent.prompting import bullets, paragraphs, prompt, section, to_json
from goalgraph.agent.untrusted import kind_of
from goalgraph.errors import InputError, WorkError, did_you_mean
from goalgraph.hashing import digest
from goalgraph.plan.references import ABSENT, BadReference, OptionalReference, Reference, follow, references
from goalgraph.plan.reuse_settings import PlanReuse
from goalgraph.plan.scoping import code_in, mentions, nested
from goalgraph.plan.steps import Plan
from goalgraph.plan.untrusted import context_fields
from goalgraph.plan.validation import Change, compile_plan
from goalgraph.planner.review import Proposal
from goalgraph.record.shapes import shape_of, shape_text
from goalgraph.record.shared_plan import MISFIT, TOPIC, SharedPlan, shared_plan

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.plan.goal import Goal
    from goalgraph.record.scope import Scope

_TYPE_WORDS = frozenset(("string", "integer", "number", "boolean", "null", "any", "array", "object"))
_WORD = re.compile(r"[^\s|?\[\]{}:,\"]+")
_WHOLE = ""  # the name under which a context that is no object stands among the fields
# The keys of a goal that a plan may depend on.
_DECISIVE_KEYS = {"goal", "instructions", "untrusted", "agents", "output_schema", "expect", "resources"}


class PlanSource(Protocol):
    """Where a run finds a plan that another run has written."""

    async def obtain(
        self,
        scope: Scope,
        plan_id: str,
        is_valid: Callable[[SharedPlan], bool],
        write: Callable[[], Awaitable[SharedPlan | None]],
    ) -> SharedPlan | None:
        """The plan of this id. If there is none, one of the runs that want it calls `write`."""


@dataclass(frozen=True)
class Inputs:
    """All that the planner may know of a job's inputs: the type of each field of the context."""

    fields: dict[str, str]
    optional: list[str]

    @classmethod
    def of(cls, goal: Goal) -> Inputs:
        settings = goal.reuse_plan if isinstance(goal.reuse_plan, PlanReuse) else PlanReuse()
        fields = _types(goal.context) if settings.fields is None else settings.fields
        return cls(_without_untrusted_names(fields, goal), settings.optional)

    def text(self) -> str:
        """What the planner is shown in place of the date and the context."""
        lines = (
            f"context{f'[{to_json(name)}]' if name else ''}: {kind}"
            + (
                " (often absent; if the job can do without it, use context.get)"
                if name in self.optional
                else ""
            )
            for name, kind in self.fields.items()
        )
        return paragraphs(prompt("planner", "every_input"), section("Context", bullets(lines)))

    def names(self) -> dict[str, list[str]]:
        """Each field with the names within it. Types are left out, since they vary with the values."""
        return {name: sorted(set(_WORD.findall(kind)) - _TYPE_WORDS) for name, kind in self.fields.items()}

    def compile(self, plan: Plan, kit: Kit) -> Change:
        """Validate a plan against the fields. No fault quotes a value, since faults go to the planner."""
        change = compile_plan(plan, replace(kit.rules(model_written=True), context=ABSENT))
        if faults := list(dict.fromkeys(self._faults(plan.to_dict()))):
            raise InputError("the plan is not valid", faults)
        return change

    def _faults(self, plan: dict[str, Any]) -> Iterator[str]:
        for read in _context_reads(plan) if _WHOLE not in self.fields else ():
            name, *inner = map(str, read.path)
            kind = self.fields.get(name)
            if kind is None:
                yield f"the context has no field {name!r}{did_you_mean(name, self.fields)}"
            elif (
                "{" in kind
                and not re.search(r"\{string:|…|\b(any|array|object)\b", kind)
                and any(not key.lstrip("-").isdecimal() and key not in kind for key in inner[:1])
            ):
                yield f"{read} does not exist: context.{name} is {kind}"


def without_input(kit: Kit) -> Kit:
    """The kit for a planner that must learn nothing of this run's own input."""
    changes = {"context": None, "survey": bool(kit.goal.survey)}
    return replace(kit, goal=kit.goal.model_copy(update=changes))


async def shared_proposal(scope: Scope, kit: Kit, write: Callable[[Inputs], Awaitable[Proposal]]) -> Proposal:
    """The plan that all runs of this job share. Raises WorkError if this run's input does not fit it."""
    inputs, record = Inputs.of(kit.goal), scope.record
    plan_id = _plan_id(kit, inputs)
    own: Proposal | None = None

    def is_valid(shared: SharedPlan) -> bool:
        try:
            Inputs(shared.fields, shared.optional).compile(Plan.read(shared.plan), kit)
        except InputError:
            return False
        return True

    async def draft() -> SharedPlan | None:
        nonlocal own
        own = await write(inputs)
        if not own.change.nodes or kit.toolbox.redact(own.data) != own.data:  # a secret is never stored
            return None
        goal, model = kit.toolbox.redact(kit.goal.goal), kit.models.names["planner"]
        return SharedPlan(plan_id, goal, own.data, inputs.fields, inputs.optional, model, record.run_id)

    shared = shared_plan(record)  # the work is entered again after a review or a crash
    recording = kit.models.recording
    if shared is None and recording and (recorded := recording.shared_plan(record)):
        shared = msgspec.convert(recorded, SharedPlan)
    elif shared is None or shared.id != plan_id:
        shared = await (kit.plans.obtain(scope, plan_id, is_valid, draft) if kit.plans else draft())
    if shared and shared.author != record.run_id and recording:
        recording.add_shared_plan(record, msgspec.to_builtins(shared))
    if shared is None:
        assert own is not None
        _check_input(scope, kit, own.data, inputs)
        return own
    reason = _origin(shared, record.run_id)
    scope.note(reason, topic=TOPIC, data=msgspec.to_builtins(shared))
    _check_input(scope, kit, shared.plan, Inputs(shared.fields, shared.optional))
    return Proposal(shared.plan, compile_plan(Plan.read(shared.plan), kit.rules(model_written=True)), reason)


def _origin(shared: SharedPlan, run_id: str) -> str:
    if shared.author == run_id:
        return f"written by the planner for every input, as plan {shared.id}"
    return f"{'kept' if shared.kept else 'shared'} plan {shared.id}, from run {shared.author}"


def _plan_id(kit: Kit, inputs: Inputs) -> str:
    goal, tools = kit.goal, kit.toolbox.tools.values()
    decisive = [
        goal.model_dump(mode="json", include=_DECISIVE_KEYS, exclude_defaults=True),
        [goal.reflect.plan, goal.limits.max_steps],
        {name: skill.digest for name, skill in kit.skills.items()},
        {tool.name: [tool.digests, tool.description, tool.parameters, tool.returns] for tool in tools},
        {tool.name: [tool.permission, tool.idempotent] for tool in tools},
        kit.toolbox.role,
        kit.models.names,
        inputs.names(),
    ]
    return digest(json.dumps(decisive, sort_keys=True, default=str), 16)


def _check_input(scope: Scope, kit: Kit, plan: dict[str, Any], planned: Inputs) -> None:
    """Refuse an input that lacks what the plan reads, and warn of a type that the planner was not shown."""
    context, faults = kit.goal.context, []
    actual = _without_untrusted_names(_types(context), kit.goal)
    if _WHOLE not in actual and (missing := missing_fields(needed_fields(plan), actual)):
        raise WorkError(missing)
    for read in _context_reads(plan):
        try:
            if type(read) is not OptionalReference:
                follow(read, lambda _: context)
        except BadReference as error:
            faults.append(str(error))
    if faults:
        raise WorkError(f"{MISFIT}: {'; '.join(dict.fromkeys(faults))}")
    for name, kind in actual.items():
        known = _kinds(planned.fields.get(name, ""))
        if known and "any" not in known and not _kinds(kind) <= known:
            text = f"the context's {name!r} is of the type {kind}, and the plan was written for"
            scope.note(f"{text} {planned.fields[name]}", "warning", "plan")


def needed_fields(plan: dict[str, Any]) -> list[str]:
    """The fields of the context that the plan reads without asking whether they are there."""
    reads = ((str(read.path[0]), type(read) is OptionalReference) for read in _context_reads(plan))
    return list(dict.fromkeys(name for name, in_code in reads if not (in_code and _is_tested(name, plan))))


def missing_fields(needed: Iterable[str], present: Container[str]) -> str:
    """Why an input with these fields can't be run, or nothing."""
    missing = " or ".join(repr(name) for name in needed if name not in present)
    return f"{MISFIT}: it has no value for {missing}" if missing else ""


def _is_tested(name: str, plan: dict[str, Any]) -> bool:
    """Whether the plan's code asks if the context has this field, and so may do without it."""
    quoted = rf"""['"]{re.escape(name)}['"]"""
    test = re.compile(rf"{quoted}\s+(not\s+)?in\s+context|context\.get\(\s*{quoted}")
    specs = (spec for step in plan["steps"] for spec in nested(step))
    return any(test.search(code.source) for spec in specs for _, code in code_in(spec))


def _types(context: Any) -> dict[str, str]:
    fields = context if isinstance(context, dict) else {} if context is None else {_WHOLE: context}
    return {name: shape_text(shape_of(value)) for name, value in fields.items()}


def _without_untrusted_names(fields: dict[str, str], goal: Goal) -> dict[str, str]:
    """The types, with only the outermost forms where a stranger may have chosen the names within."""
    places = context_fields(goal.untrusted, "" if _WHOLE in fields else dict.fromkeys(fields, "")).values()
    if () in places:
        return {_WHOLE: kind_of(goal.context)}
    hidden = {place[0] for place in places}
    return {
        name: " | ".join(sorted(_kinds(kind))) or "null" if name in hidden else kind
        for name, kind in fields.items()
    }


def _kinds(kind: str) -> set[str]:
    """The outermost forms of a type, without null. Whole numbers are numbers."""
    kind = kind.replace("integer", "number")
    while (flat := re.sub(r"\[[^\[\]{}]*\]", "array", re.sub(r"\{[^\[\]{}]*\}", "object", kind))) != kind:
        kind = flat
    return set(_WORD.findall(kind)) - {"null"}


def _context_reads(plan: dict[str, Any]) -> list[Reference]:
    found = [*references(plan.get("answer")), *(each for step in plan["steps"] for each in mentions(step)[1])]
    return [read for read in found if read.name == "context" and read.path]
