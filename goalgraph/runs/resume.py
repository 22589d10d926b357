"""Resuming a run: the `Resume` request, and the checks that must pass before the run goes on.

The store holds no secrets and no Python objects, so a resume first restores them. A rerun does the same.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, RunConflict, UnknownRun, did_you_mean
from goalgraph.executor.inputs import lineage
from goalgraph.executor.preparation import first_plan
from goalgraph.journal.store import Store
from goalgraph.plan.goal import Goal
from goalgraph.plan.output_type import TypedSchema
from goalgraph.plan.scoping import nested
from goalgraph.plan.untrusted import entries_of
from goalgraph.record import RunRecord, StepRecord, ToolCall, fold
from goalgraph.record.effects import effects_of, undone_elsewhere, undone_step
from goalgraph.runs.goals import GoalLike, read_goal, with_keys, without_plan
from goalgraph.runs.resources import RunKit, any_step_needs_model
from goalgraph.runs.secrets import (
    SecretMasker,
    SecretUnmasker,
    secrets_in_file,
    tagged_secrets,
    unmasked,
    written_secrets,
)
from goalgraph.runs.start import BaseRequest, EngineDefaults, stored_goal, stored_tools
from goalgraph.threads import in_thread
from goalgraph.tools.call.approvals import CallKey
from goalgraph.tools.call.redacted import HIDDEN_ARGUMENT, with_hidden_values
from goalgraph.tools.define.tool import PERMISSIONS

StepNames = str | Iterable[str]
Decider = Callable[[ev.Asked], ev.Answered | None]
_ENDED = ("done", "failed")


@dataclass(kw_only=True)
class Resume(BaseRequest):
    """A request to go on with a stored run."""

    record: RunRecord
    events: Sequence[ev.Event] = ()  # the decisions and the new information with which the run goes on
    force: bool = False  # go on even though tools have changed
    decided: Decider | None = None  # answers from `retry` and `skip`, for questions that are yet to be asked


@dataclass
class ResumeOptions:
    """The caller's options for a resume or a rerun. `keys` are goal-file keys that override the goal's."""

    goal: GoalLike | None = None
    deps: Any = None
    force: bool = False
    keys: Mapping[str, Any] = field(default_factory=dict)
    retry: StepNames = ()
    skip: StepNames = ()


@dataclass
class UnstoredInputs:
    """What a resume needs and the store can't hold. An engine keeps it for its unfinished runs."""

    tools: Sequence[Any] = ()
    secrets: dict[str, str] = field(default_factory=dict)
    output_schema: TypedSchema | None = None


async def resume_request(
    store: Store,
    defaults: EngineDefaults,
    unstored: Mapping[str, UnstoredInputs],
    record: RunRecord,
    options: ResumeOptions,
    events: Sequence[ev.Event],
) -> Resume:
    undoes = _undoes(record, events)
    if record.is_final and not undoes:
        ended = {"succeeded": "has succeeded", "cancelled": "was cancelled"}.get(record.status, "was undone")
        raise RunConflict(f"run {record.run_id} {ended} and can't go on. A rerun reuses what it finished")
    if not undoes and (note := undone_elsewhere(record)):
        raise RunConflict(f"run {record.run_id} can't go on, since {note.text}. Rerun it, or undo it")
    run = await in_thread(partial(restore_run, store, record, options, defaults, unstored, resuming=True))
    if run.record.revisions and options.keys.get("plan") is not None:
        raise InputError("a resume keeps the run's plan. To run an edited one, rerun")
    unknown = UnknownOutcomes(run.record, options.retry, options.skip, undoes=undoes)
    fields = run.request_fields(defaults, options)
    return Resume(
        **fields,
        needs_model=False if undoes else _needs_model(fields["goal"], run.record),
        record=run.record,
        events=[*events, *unknown.already_asked(), *map(_unchecked_warning, run.unchecked)],
        force=options.force,
        decided=unknown.decide if unknown else None,
    )


def _undoes(record: RunRecord, events: Sequence[ev.Event]) -> bool:
    """Whether a resume with these events begins or continues the undoing."""
    return record.is_undoing or any(type(event) is ev.UndoStarted for event in events)


def _unchecked_warning(name: str) -> ev.Noted:
    text = f"this run's text held {name}, and gets its present value. If that has changed, cancel the run"
    return ev.Noted(text=text, level="warning", topic="secrets")


def resume_events(resume: Resume, kit: RunKit, masker: SecretMasker) -> list[ev.Event]:
    record = resume.record
    undoes = _undoes(record, resume.events)
    if not record.revisions and not undoes:
        first_plan(kit)  # raises if the goal's plan is refused
    check_edits(kit, record, resume.events)
    warnings = _tool_changes(kit, record, force=resume.force, undoes=undoes)
    resumed = ev.RunResumed(
        goal=stored_goal(kit, masker, keep_plan=not record.revisions),
        models=dict(kit.models.names),
        tools=stored_tools(kit),
    )
    return [
        resumed,
        *(ev.Noted(text=text, level="warning", topic="tools") for text in warnings),
        *resume.events,
    ]


def check_edits(kit: RunKit, record: RunRecord, events: Sequence[ev.Event]) -> None:
    """Refuse edited arguments that don't fit their tool, so that the question stays open for another try."""
    for event in events:
        if isinstance(event, ev.Answered) and event.decision == "approve" and event.value is not None:
            asked = record.questions[event.question].asked
            tool = kit.toolbox.tools.get(asked.tool or "")
            if asked.kind == "approval" and tool and (faults := tool.argument_faults(event.value)):
                raise InputError(f"the edited arguments don't fit {asked.tool}", faults)
            if asked.kind == "approval" and HIDDEN_ARGUMENT in asked.text:
                try:
                    with_hidden_values(event.value, asked.args, asked.args)
                except ValueError as error:
                    raise InputError(str(error)) from None


# The released schemas of goalgraph's own tools that have since gained optional arguments. Old calls still
# fit.
_EXTENDED_SCHEMAS = {
    "remember": "867682d470c70be9",
    "recall": "e2562fe8fed3cc10",
    "update_memory": "a25bac038327c5f6",
    "team.send": "076196956e6e47ea",
    "team.notify": "076196956e6e47ea",
    "team.broadcast": "bf562f5d4d66db3e",
    "team.escalate": "e012b819788bb41b",
}


def _tool_changes(kit: RunKit, record: RunRecord, *, force: bool, undoes: bool) -> list[str]:
    """A warning for each changed tool. Raises InputError if the rest of the run depends on the old one."""
    now = stored_tools(kit)
    unfinished = [] if undoes else _unfinished(record)
    needed = {spec["tool"] for step in unfinished for spec in nested(step.node.spec) if "tool" in spec}
    specs = (spec for step in unfinished for spec in nested(step.node.spec) if "code" in spec)
    needed |= {name for spec in specs for name in spec.get("tools", ())}
    if undoes:
        standing = (effect for effect in effects_of(record) if effect.undo and effect.state != "undone")
        needed |= {name for effect in standing for name in (effect.tool, effect.undo)}
    else:
        needed |= {asked.tool for asked in record.open_questions() if asked.tool}
    needed |= {
        call.called.tool
        for step in unfinished
        if step.attempt
        for call in step.attempts[step.attempt].tool_calls.values()
        if call.returned is None
    }
    models_choose = not undoes and kit.models.has("executor") and _needs_model(kit.goal, record) is not False
    warnings: list[str] = []
    faults: list[str] = []
    for name, before in launch_events(record)[-1].tools.items():
        if name not in now:
            (faults if name in needed or models_choose else warnings).append(f"the tool {name} is gone")
        elif before["schema"] not in (now[name]["schema"], _EXTENDED_SCHEMAS.get(name)):
            (faults if name in needed else warnings).append(f"the tool {name} has changed its schema")
        elif before["code"] != now[name]["code"] and name in needed:
            warnings.append(f"the code of the tool {name} has changed")
        if name in now:
            faults += _lowered_guards(record, name, before, now[name])
    kept = entries_of(kit.goal.untrusted)
    lost = (entry for entry in entries_of(record.goal.get("untrusted")) if entry not in kept)
    faults += (f"`untrusted` has lost {'true' if entry is True else entry}" for entry in lost)
    if faults and not force:
        raise InputError(
            f"run {record.run_id} began with other tools. Offer them as they were, or resume with `force`",
            faults,
        )
    return faults + warnings


def _lowered_guards(
    record: RunRecord, name: str, before: dict[str, str], now: dict[str, str]
) -> Iterator[str]:
    had, has = before.get("permission") or _asked_as(record, name), now.get("permission", "safe")
    if PERMISSIONS.index(has) < PERMISSIONS.index(had):
        yield f"the tool {name} was {had}, and is now {has}"
    if "untrusted" in before and "untrusted" not in now:
        yield f"the tool {name} was an untrusted source, and is none now"
    lists_before, lists_now = (Counter(each.get("confined", "").split(",")) for each in (before, now))
    for argument in filter(None, lists_before - lists_now):
        yield f"the tool {name} has lost a list of allowed values for {argument!r}"


def _asked_as(record: RunRecord, tool: str) -> str:
    """A tool's permission by the questions of the last launch. Older journals hold it nowhere else."""
    for event in reversed(record.events):
        if isinstance(event, ev.RunResumed):
            break
        if isinstance(event, ev.Asked) and event.tool == tool:
            for permission in PERMISSIONS:
                if event.text.startswith(f"{tool} is a {permission} tool"):
                    return permission
    return "safe"


def _unfinished(record: RunRecord) -> list[StepRecord]:
    return [step for step in record.plan_steps() if step.status not in _ENDED]


def _needs_model(goal: Goal, record: RunRecord) -> bool | None:
    if not record.revisions:
        return None
    return record.more or any_step_needs_model(goal, (step.node.spec for step in _unfinished(record)))


def launch_events(record: RunRecord) -> list[ev.RunStarted | ev.RunResumed]:
    """The run's start and each resume. Each says which models and tools the run had from then on."""
    return [event for event in record.events if isinstance(event, ev.RunStarted | ev.RunResumed)]


# Restoring what the store leaves out


@dataclass
class RestoredRun:
    """A stored run with its secrets and its Python tools put back."""

    started: ev.RunStarted
    record: RunRecord
    stored_goal: Goal
    goal: Goal  # the stored goal with the caller's changes
    tools: list[Any]
    follows: RunRecord | None
    unchecked: list[str]  # the secrets in its events that were stored before marks had a check

    def request_fields(self, defaults: EngineDefaults, options: ResumeOptions) -> dict[str, Any]:
        """The fields that a resume and a rerun fill in alike."""
        stored = {"role": self.started.role, "backend": self.started.backend, "follows": self.follows}
        return {"goal": self._goal_with(defaults), "deps": options.deps, "tools": self.tools, **stored}

    def _goal_with(self, defaults: EngineDefaults) -> Goal:
        """If nothing names a model now, the run keeps the models that it had, rather than guess anew."""
        goal = defaults.add_to(self.goal, self.tools)
        if goal.model is not None or defaults.has_model or os.environ.get("GOALGRAPH_MODEL"):
            return goal
        models = launch_events(self.record)[-1].models
        if self.started.backend or set(models.values()) <= {"none"}:  # workers choose their own models
            return goal
        return with_keys(goal, {"model": models if len(set(models.values())) > 1 else models["planner"]})[0]


def restore_run(
    store: Store,
    record: RunRecord,
    options: ResumeOptions,
    defaults: EngineDefaults,
    unstored: Mapping[str, UnstoredInputs],
    replaced: bool = False,
    resuming: bool = False,
) -> RestoredRun:
    """Put a stored run's secrets back. Raises InputError if one that the run needs can't be found.

    If the stored goal is `replaced` by `options.goal`, its own secrets are not needed.
    """
    started = record.started
    assert started is not None
    given, tools = read_goal(options.goal) if options.goal is not None else (None, [])
    source = Path(started.source) if started.source else None

    remembered = unstored.get(record.run_id, UnstoredInputs())

    @cache
    def known() -> dict[str, str]:
        return {
            **tagged_secrets(options.deps),
            **written_secrets({"model": defaults.model_settings()}),
            **remembered.secrets,
            **secrets_in_file(source),
            **written_secrets(without_plan(given) if given else {}),
        }

    stored = Goal.read(SecretUnmasker(known).data(record.goal), what=f"the goal of run {record.run_id}")
    before = stored.located(Path(started.workspace), source)
    if remembered.output_schema is not None:
        before.output_schema = remembered.output_schema
    goal, more_tools = with_keys(given if given and replaced else before, options.keys)

    needed = SecretUnmasker(known)
    if not replaced:
        kept = _unchanged_keys(before, goal)
        needed.data({key: value for key, value in record.goal.items() if key in kept})
    needed.unchecked.clear()  # settings are meant to take the present value
    workers_restore = resuming and started.backend is not None  # the secrets in its events are theirs
    if not workers_restore and (events := needed.events(record.events)) is not record.events:
        record = fold(events)
    if needed.missing and not options.force:
        raise needed.refusal(record.run_id, source)
    try:
        follows = None if started.after is None else unmasked(store.record(started.after), known)
    except UnknownRun:  # it was deleted, but this run's notes hold what the models were told of it
        follows = RunRecord()
    tools = [*tools, *more_tools] or list(remembered.tools)
    return RestoredRun(started, record, before, goal, tools, follows, sorted(needed.unchecked))


def _unchanged_keys(before: Goal, goal: Goal) -> set[str]:
    fields = Goal.model_fields.items()
    return {field.alias or name for name, field in fields if getattr(goal, name) is getattr(before, name)}


# Calls whose outcome is unknown


class UnknownOutcomes:
    """The caller's `retry` and `skip` decisions. Each applies once, to a call that is unsettled now."""

    def __init__(self, record: RunRecord, retry: StepNames, skip: StepNames, *, undoes: bool = False) -> None:
        retried, skipped = listed(retry), listed(skip)
        if both := set(retried) & set(skipped):
            raise InputError(f"step {min(both)!r} can be retried or skipped, not both")
        decisions: dict[str, ev.Decision] = {
            **dict.fromkeys(retried, "approve"),
            **dict.fromkeys(skipped, "skip"),
        }
        self._record = record
        self._decisions: dict[tuple[str | None, int, str | None], ev.Decision] = {}
        used = set()
        questions = {(a.step, a.attempt, a.call): a.question for a in record.open_questions()}
        cut_off = _undos_in_doubt(record) if undoes else _cut_off_calls(record)
        for key in cut_off:
            # A question's id names one call of several, and a parent's id covers its children.
            names = [questions.get(key, ""), *lineage_ids(record, key[0] or undone_step(None, key[2]))]
            if name := next((name for name in names if name in decisions), None):
                self._decisions[key] = decisions[name]
                used.add(name)
        if unused := [name for name in decisions if name not in used]:
            raise _nothing_to_settle(record, unused[0], cut_off, undoes)

    def __bool__(self) -> bool:
        return bool(self._decisions)

    def decide(self, asked: ev.Asked) -> ev.Answered | None:
        if asked.kind != "unknown_outcome":
            return None
        decision = self._decisions.pop((asked.step, asked.attempt, asked.call), None)
        return ev.Answered(question=asked.question, decision=decision) if decision else None

    def already_asked(self) -> list[ev.Event]:
        return [answered for asked in self._record.open_questions() if (answered := self.decide(asked))]


def _cut_off_calls(record: RunRecord) -> dict[CallKey, str]:
    """The tool of each call whose unknown outcome a resume will ask about."""
    return {key: call.called.tool for key, call in record.unsettled.items() if _is_cut_off(record, call)}


def _undos_in_doubt(record: RunRecord) -> dict[CallKey, str]:
    """The same while a run is undone: the undos that were cut off, and those of calls that were."""
    number = record.undoing.number + (not record.is_undoing) if record.undoing else 1
    unknown = (effect for effect in effects_of(record) if effect.undo and effect.state == "unknown")
    calls: dict[CallKey, str] = {(None, 0, effect.undo_call(number)): effect.undo for effect in unknown}
    for asked in record.open_questions():
        if asked.kind == "unknown_outcome" and asked.step is None:
            calls[None, 0, asked.call or ""] = asked.tool or ""
    return calls


def _is_cut_off(record: RunRecord, call: ToolCall) -> bool:
    """Whether a resume comes back to the call. It does not after a timeout: that step moved on or failed."""
    step = record.steps.get(call.called.step or "")
    is_open = (
        step is not None
        and step.in_plan
        and step.attempt == call.called.attempt
        and step.status not in _ENDED
    )
    return is_open and (call.returned is None or call.returned.outcome == "cancelled")


def _nothing_to_settle(record: RunRecord, name: str, cut_off: dict[CallKey, str], undoes: bool) -> InputError:
    if not undoes and any(name in lineage_ids(record, step_id) for step_id, _, _ in record.unsettled):
        return InputError(
            f"step {name!r} has moved on from its call of unknown outcome. "
            f"To make that call again, rerun from {name!r}"
        )
    calls = {step or undone_step(step, call) or "": tool for (step, _, call), tool in cut_off.items()}
    others = ". These have one" if calls else ", and no other step has"
    return InputError(
        f"step {name!r}{did_you_mean(name, calls)} has no call whose outcome is unknown{others}",
        [f"step {step_id!r}: {tool}" for step_id, tool in calls.items()],
    )


def listed(names: StepNames) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def lineage_ids(record: RunRecord, step_id: str | None) -> list[str]:
    """The ids of a step and of its ancestors, innermost first. An unknown step has no ancestors."""
    if step_id is not None and step_id not in record.steps:
        return [step_id]
    return [step.id for step in lineage(record, step_id)]
