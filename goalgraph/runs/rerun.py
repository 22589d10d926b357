"""Rerunning a run: the `Rerun` request, the outputs that it reuses, and the side effects to beware of."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from goalgraph import events as ev
from goalgraph.agent.skills import noted_skills
from goalgraph.errors import InputError, WorkError, did_you_mean
from goalgraph.executor.answer import PLANNERS_TEMPLATE_TOPIC, has_planners_template
from goalgraph.executor.preparation import first_plan
from goalgraph.journal.store import Store
from goalgraph.plan.analysis import dependents_of, downstream, edges_of, topological
from goalgraph.plan.goal import Goal
from goalgraph.plan.references import follow
from goalgraph.plan.scoping import mentions, nested
from goalgraph.record import RunRecord
from goalgraph.record.effects import INHERITED_TOPIC, EffectState, effects_of, steps_around
from goalgraph.record.files import FILES_TOPIC
from goalgraph.record.remarks import remarks_of
from goalgraph.runs.goals import with_keys
from goalgraph.runs.resources import RunKit
from goalgraph.runs.resume import ResumeOptions, StepNames, UnstoredInputs, lineage_ids, listed, restore_run
from goalgraph.runs.secrets import SecretMasker
from goalgraph.runs.start import (
    BaseRequest,
    EngineDefaults,
    run_started,
    stopped_run,
    tool_digests,
)
from goalgraph.runs.undo import with_undone_elsewhere
from goalgraph.runs.untrusted import inherited_labels, inherited_state
from goalgraph.threads import in_thread
from goalgraph.tools.call.redacted import inherited_notes
from goalgraph.tools.call.toolbox import Confirm
from goalgraph.wording import count, some_of

RERUN_TOPIC = "rerun"
MODEL_CALL = ""  # a pseudo tool name: a model helped to make the step's output
Digests = dict[str, str]
_IGNORED_KEYS = ("timeout", "retries", "estimate", "locks", "max_parallel")  # they can't change an output
_NEVER_RUN = {"description": "Dropped by a replan", "ask": True, "when": False}  # needs no tool or model


@dataclass(kw_only=True)
class Rerun(BaseRequest):
    """A request to start a new run that reuses the unchanged outputs of the `original`."""

    original: RunRecord
    original_goal: Goal
    from_steps: Sequence[str] = ()  # these run again even if nothing has changed
    repeat: bool = False  # consent to repeat side effects
    origin: str | None = None


async def rerun_request(
    store: Store,
    defaults: EngineDefaults,
    unstored: Mapping[str, UnstoredInputs],
    run_id: str,
    from_steps: StepNames,
    options: ResumeOptions,
    repeat: bool = False,
) -> Rerun:
    if isinstance(options.goal, str):  # a new text for the goal, with the same tools and settings
        options = replace(options, goal=None, keys={**options.keys, "goal": options.goal})
    record = await in_thread(with_undone_elsewhere, store, await stopped_run(store, run_id, "rerun"))
    run = await in_thread(restore_run, store, record, options, defaults, unstored, options.goal is not None)
    if run.goal.source is None and not isinstance(options.goal, Goal):
        run.goal = run.goal.located(run.stored_goal.workspace)
    if run.goal.plan is None or run.goal.plan is run.stored_goal.plan:
        plan = last_plan(run.record)
        if plan and not plan["steps"] and run.record.own.model_calls:
            plan = None  # the planner's reply was itself the answer, so only the planner can do it again
        run.goal = with_keys(run.goal, {"plan": plan or run.stored_goal.plan})[0]
    return Rerun(
        **run.request_fields(defaults, options),
        original=run.record,
        original_goal=run.stored_goal,
        from_steps=listed(from_steps),
        repeat=repeat,
    )


def rerun_events(rerun: Rerun, kit: RunKit, masker: SecretMasker) -> list[ev.Event]:
    reuse, original = Reuse(rerun, kit), rerun.original.started
    assert original is not None
    started = run_started(
        kit, masker, keep_plan=reuse.plan is None, after=original.after, rerun_of=original.run_id
    )
    labels = inherited_labels(kit, rerun.original, with_steps=True)
    return [started, *kit.opening_notes(), *labels, *reuse.events()]


def last_plan(record: RunRecord) -> dict[str, Any] | None:
    """The run's final plan, replans included, as a goal file would hold it."""
    if not record.revisions:
        return None
    nodes = [step.node for step in record.plan_steps() if step.node.parent is None]
    # A `join: any` step may still name a loser that a replan has dropped. A stub makes it read as null.
    dropped = dict.fromkeys(need for node in nodes for need in node.needs if not record.steps[need].in_plan)
    steps = [*(node.spec for node in nodes), *({"id": step_id, **_NEVER_RUN} for step_id in dropped)]
    answer = {} if record.answer_template is None else {"answer": record.answer_template}
    # A replanner that gave up spoke of a failure, which the rerun may not have. Only a patch's word stays.
    is_planned = any(revision.patch.unmet == record.unmet for revision in record.revisions)
    said = {"more": record.more, "unmet": is_planned and record.unmet}
    return {"steps": steps, **answer, **{key: value for key, value in said.items() if value}}


class Reuse:
    """Decides which steps of a rerun keep the original's output, and which run again and why."""

    def __init__(self, rerun: Rerun, kit: RunKit) -> None:
        # An accepted plan needs no second review: it was reviewed then, or is the person's own edit.
        self.plan = first_plan(kit.without_review() if rerun.original.revisions else kit)
        nodes = self.plan.nodes if self.plan else []
        self._original, self._original_goal, self._repeat = rerun.original, rerun.original_goal, rerun.repeat
        self._kit, self._goal, self._digests = kit, kit.goal, tool_digests(kit)
        self._nodes = {node.id: node for node in nodes}
        self._provenance = Provenance.left_by(rerun.original)
        self._context_changed = _differ(kit.goal.context, rerun.original_goal.context)
        self._skills = {name: skill.digest for name, skill in kit.skills.items()}
        self._effects = [(each, steps_around(rerun.original, each)) for each in effects_of(rerun.original)]
        self._undone = {
            step_id
            for effect, steps in self._effects
            if effect.state == "undone" or (effect.undo and _may_be_undone(rerun.original, effect.state))
            for step_id in steps
        }
        self._chosen: set[str] = set()
        self._chosen_within: dict[str, str] = {}
        for step_id in rerun.from_steps:
            self._choose(step_id)
        self._asked_for = set(downstream(nodes, [*(self._chosen & self._nodes.keys()), *self._chosen_within]))
        self._children_of: dict[str | None, list[ev.Node]] = defaultdict(list)
        for step in rerun.original.plan_steps():
            self._children_of[step.node.parent].append(step.node)
        self._to_run: dict[str, str] = {}  # step -> why
        self._kept_children: list[ev.Node] = []
        for node in _in_order(nodes):
            why = self._why_nothing_is_kept(node)
            if why is None and ("for_each" in node.spec or "steps" in node.spec):
                self._keep_children(node)
            if why := why or self._why_output_is_stale(node):
                self._to_run[node.id] = why
        self._warnings: list[str] = []
        self._drop_stale_rounds()

    def _drop_stale_rounds(self) -> None:
        """Have the planner look again if a step that it looked at runs again.

        It may have copied that step's output into the steps of its later rounds, which no edge shows.
        """
        rounds, original = self._provenance.rounds, self._original
        old = (step_id for step_id in self._to_run if step_id in original.steps)
        redone = [step_id for step_id in old if original.steps[step_id].status == "done"]
        first = min(redone, key=lambda step_id: rounds.get(step_id, 0), default=None)
        later = [
            step_id for step_id in self._nodes if first and rounds.get(step_id, 0) > rounds.get(first, 0)
        ]
        if not later or self.plan is None:
            return
        stale = {*later, *downstream(self.plan.nodes, later)}
        # New steps could repeat an effect under another id and with other arguments, and so without consent.
        has_effects = any(outermost(original, each.step)[0] in stale for each in self._provenance.effects)
        is_edited = any(
            step_id not in original.steps
            or _comparable(original.steps[step_id].node) != _comparable(self._nodes[step_id])
            for step_id in stale
        )
        if has_effects or is_edited or first in stale or not self._kit.models.has("planner"):
            self._warnings.append(
                f"{first!r} runs again, but the planner wrote {some_of([*map(repr, later)], 5)} after it saw "
                "the earlier output, whose values may still be in them. Run the goal anew to plan them again"
            )
            return
        self._nodes = {step_id: node for step_id, node in self._nodes.items() if step_id not in stale}
        self._to_run = {step_id: why for step_id, why in self._to_run.items() if step_id not in stale}
        self._kept_children = [node for node in self._kept_children if node.parent not in stale]
        nodes = list(self._nodes.values())
        self.plan = ev.PlanPatched(cause="plan", nodes=nodes, more=True)

    def preview(self) -> dict[str, Any]:
        running = self._to_run.keys() - self._losers(self.plan.answer_needs if self.plan else ())
        kept = {node.id for node in self._kept_children}
        return {
            "rerun_of": self._original.run_id,
            "run": [{"id": step, "why": self._to_run[step]} for step in self._nodes if step in running],
            "reuse": [*self._outputs(self._nodes.values()), *self._outputs(self._kept_children)],
            "side_effects": msgspec.to_builtins(
                [e for e in self._provenance.effects if self._may_recur(e, kept)]
            ),
        }

    def events(self) -> list[ev.Event]:
        """The plan with its reused outputs, the provenance, and the state that the reused steps wrote."""
        outputs, children = self._outputs(self._nodes.values()), self._outputs(self._kept_children)
        events: list[ev.Event] = []
        if plan := self.plan:
            plan.reused, plan.reason = outputs, f"rerun of {self._original.run_id}"
            events.append(plan)
        if children:  # like streamed steps, they make no revision. Their parent keeps those that fit
            events.append(ev.PlanPatched(cause="stream", nodes=self._kept_children, reused=children))
        provenance = self._provenance.passed_on({**outputs, **children}, repeat=self._repeat)
        provenance.rounds = {step: n for step, n in self._provenance.rounds.items() if step in self._nodes}
        events += (ev.Noted(text=text, level="warning") for text in self._warnings)
        text = f"Rerun of {self._original.run_id}: reusing {len(outputs)} of {len(self._nodes)} steps"
        events.append(ev.Noted(text=text, topic=RERUN_TOPIC, data=msgspec.to_builtins(provenance)))
        is_same = (
            plan is not None and plan.answer is not None and plan.answer == self._original.answer_template
        )
        if is_same and has_planners_template(self._original, self._original_goal):
            events.append(
                ev.Noted(text="the answer template is the planner's", topic=PLANNERS_TEMPLATE_TOPIC)
            )
        for step_id in (*outputs, *children):  # what was assumed in making an output still holds
            remarks = remarks_of(self._original, [step_id])
            events += (msgspec.structs.replace(note, at=0.0, step=step_id, attempt=0) for note in remarks)
        events += self._inherited_effects({**outputs, **children})
        for note in self._original.notes:  # and the files that a reused step wrote are this run's too
            if note.topic == FILES_TOPIC and note.step is not None:
                top = outermost(self._original, note.step)[0]
                if owner := next((s for s in (note.step, top) if s in outputs or s in children), None):
                    events.append(msgspec.structs.replace(note, at=0.0, step=owner, attempt=0))
        state = {write.key: write.value for write in provenance.writes}
        events += inherited_notes(self._original, [outputs, children, state])
        return [*events, *inherited_state(self._kit, self._original, state)]

    def _inherited_effects(self, reused: Collection[str]) -> list[ev.Event]:
        """The effects of the reused steps are the rerun's too, so it lists them and can undo them."""
        effects = [
            msgspec.structs.replace(effect, within=steps, error="", state=_as_inherited(effect.state))
            for effect, steps in self._effects
            if any(step_id in reused for step_id in steps)
        ]
        text = f"the reused steps had {count(len(effects), 'effect')}"
        note = ev.Noted(text=text, topic=INHERITED_TOPIC, data=msgspec.to_builtins(effects))
        ids = {effect.id for effect in effects}
        backups = (each for kept in self._original.backups.values() for each in kept if each.effect in ids)
        copies = (msgspec.structs.replace(each, at=0.0, step=None, attempt=0) for each in backups)
        return [note, *copies] if effects else []

    def _outputs(self, nodes: Iterable[ev.Node]) -> dict[str, Any]:
        kept = (self._original.steps[node.id] for node in nodes if node.id not in self._to_run)
        return {step.id: step.output for step in kept if step.status == "done"}

    def _choose(self, step_id: str) -> None:
        top, *within = [step_id] if step_id in self._nodes else outermost(self._original, step_id)
        if top not in self._nodes:
            cause = "is no longer in the plan" if top in self._original.steps else "does not exist"
            hint = did_you_mean(step_id, self._nodes)
            raise InputError(f"can't rerun from step {step_id!r}, which {cause}{hint}")
        self._chosen.add(within[0] if within else top)
        if within:
            self._chosen_within[top] = step_id

    def _why_nothing_is_kept(self, node: ev.Node) -> str | None:
        """Why the step runs again together with all its children, if it does."""
        step = self._original.steps.get(node.id)
        if node.id in self._chosen:
            return "it was asked for"
        if step is None or not step.in_plan:
            return "it is new"
        if self._goal.now != self._original_goal.now:
            return "`now` has changed"
        if _comparable(step.node) != _comparable(node):
            return "the step was edited"
        won = step.status == "done" and node.spec.get("join") == "any"
        inputs = (need for need in node.needs if not (won and self._lost_its_race(need)))
        if need := next((need for need in inputs if need in self._to_run), None):
            return f"it needs {need!r}"
        return "the context has changed" if self._context_changed and self._reads_a_change(node) else None

    def _lost_its_race(self, step_id: str) -> bool:
        """Whether the step did not finish and was not asked for. A race that it lost keeps its winner."""
        step = self._original.steps.get(step_id)
        return step is not None and step.status != "done" and step_id not in self._asked_for

    def _losers(self, answer_needs: Collection[str]) -> set[str]:
        """The steps that only reused `join: any` steps need. The scheduler drops them again."""
        dependents = dependents_of(edges_of(self._nodes.values()))
        losers: set[str] = set()
        for step_id in reversed(self._to_run):
            users = dependents[step_id]
            is_wanted = step_id in answer_needs or not users or not self._lost_its_race(step_id)
            if not is_wanted and all(user in losers or user not in self._to_run for user in users):
                losers.add(step_id)
        return losers

    def _why_output_is_stale(self, node: ev.Node) -> str | None:
        """Why the step's own output can't be reused, even if some of its children's can."""
        step = self._original.steps[node.id]
        if node.id in self._chosen_within:
            return f"{self._chosen_within[node.id]!r} was asked for"
        if node.id in self._undone:
            return "its effect was undone"
        # A step that its `when` ruled out is tested again, and on the same inputs comes out the same.
        if step.status != "done" and not (step.status == "skipped" and step.skip_cause is None):
            return f"its status was {step.status}"
        tools = self._provenance.made_with.get(node.id, {})
        for tool, digests in tools.items():
            if digests is not None and not _is_same_tool(self._digests.get(tool), digests):
                return f"the tool {tool} has changed" if tool in self._digests else f"the tool {tool} is gone"
        if MODEL_CALL in tools:
            for agent in (spec["agent"] for spec in nested(node.spec) if "agent" in spec):
                if self._goal.agents.get(agent) != self._original_goal.agents.get(agent):
                    return f"the agent {agent!r} has changed"
            if self._context_changed:
                return "the context has changed"
            if self._goal.instructions != self._original_goal.instructions:
                return "the instructions have changed"
            for name in (name for spec in nested(node.spec) for name in spec.get("skills", ())):
                if self._skills.get(name) != noted_skills(self._original).get(name):
                    return f"the skill {name!r} has changed"
        return None

    def _keep_children(self, parent: ev.Node) -> None:
        children = self._children_of[parent.id]
        kept: set[str] = set()
        for child in _in_order(children):
            is_done = self._original.steps[child.id].status == "done"
            holds = is_done and child.id not in self._chosen and not self._why_output_is_stale(child)
            if holds and kept.issuperset(child.needs):
                kept.add(child.id)
        self._kept_children += [child for child in children if child.id in kept]

    def _reads_a_change(self, node: ev.Node) -> bool:
        before, now = self._original_goal.context, self._goal.context
        try:
            return any(
                _differ(follow(reference, lambda _: before), follow(reference, lambda _: now))
                for reference in mentions(node.spec)[1]
                if reference.name == "context"
            )
        except WorkError:
            return True

    def _may_recur(self, effect: Effect, kept_children: set[str]) -> bool:
        top, *within = outermost(self._original, effect.step)
        if top in self._nodes:
            return top in self._to_run and kept_children.isdisjoint(within)
        return any(self._nodes[step].spec.get("tool") in (effect.tool, None) for step in self._to_run)


def _differ(one: Any, other: Any) -> bool:
    """Unlike `!=`, this tells 1 from 1.0 and true, as code and templates do."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() != other.keys() or any(_differ(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) != len(other) or any(map(_differ, one, other))
    return bool(one != other) or (isinstance(one, int | float) and type(one) is not type(other))


def _may_be_undone(record: RunRecord, state: str) -> bool:
    return record.is_undoing or (record.undoing is not None and state == "unknown")


def _as_inherited(state: EffectState) -> EffectState:
    return "done" if state == "undo_failed" else state


def _is_same_tool(now: Digests | None, stored: Digests) -> bool:
    """Only the digests count. The guards that are stored with them can't change an output."""
    return now is not None and now.items() <= stored.items()


def _in_order(nodes: Sequence[ev.Node]) -> list[ev.Node]:
    by_id = {node.id: node for node in nodes}
    return [by_id[step_id] for step_id in topological(edges_of(nodes))]


def _comparable(node: ev.Node) -> dict[str, Any]:
    return {key: value for key, value in node.spec.items() if key not in _IGNORED_KEYS}


class Effect(msgspec.Struct):
    """A call that has changed something or, if its outcome is `unknown`, may have."""

    run: str
    step: str
    tool: str
    args: dict[str, Any]
    unknown: bool


class Write(msgspec.Struct):
    """A write to the tools' shared state. `steps` is empty if it was made before the run began."""

    steps: list[str]
    key: str
    value: Any


class Provenance(msgspec.Struct):
    """The side effects of all the runs before a rerun, and what its reused outputs were made with.

    A rerun stores this in a note at its start. So a repeated side effect needs consent after a resume too, in
    a rerun of the rerun, and when the earlier runs have been deleted. The field names are a stored format.
    """

    effects: list[Effect] = []
    made_with: dict[str, dict[str, Digests | None]] = {}  # step -> tool -> its digests when called
    writes: list[Write] = []
    repeat: bool = False  # consent to repeat every effect
    rounds: dict[str, int] = {}  # step -> how often the planner had looked at results when it was written

    @classmethod
    def noted_in(cls, events: Iterable[ev.Event]) -> Self:
        notes = (event for event in events if isinstance(event, ev.Noted) and event.topic == RERUN_TOPIC)
        return msgspec.convert(next((note.data for note in notes), {}), cls)

    @classmethod
    def left_by(cls, record: RunRecord) -> Self:
        """What the run inherited, and what it did itself."""
        provenance = cls.noted_in(record.notes)
        provenance.effects = _without_undone([*provenance.effects, *_effects(record)], record)
        looks = max(provenance.rounds.values(), default=0)
        for revision in record.revisions:
            looks += revision.patch.cause == "round"
            if looks and revision.patch.cause != "plan":
                written = revision.changed if revision.patch.cause == "round" else ()
                provenance.rounds |= dict.fromkeys((*revision.added, *written), looks)
        is_rerun = bool(record.started and record.started.rerun_of)
        digests: Mapping[str, Digests] = {}
        for event in record.events:
            if isinstance(event, ev.RunStarted | ev.RunResumed):
                digests = event.tools
            elif isinstance(event, ev.StateWritten) and (event.step is not None or not is_rerun):
                provenance.writes.append(Write(outermost(record, event.step), event.key, event.value))
            elif isinstance(event, ev.ToolCalled | ev.ModelCalled) and event.step is not None:
                tool = event.tool if isinstance(event, ev.ToolCalled) else MODEL_CALL
                is_latest = event.attempt == record.steps[event.step].attempt
                for step_id in outermost(record, event.step) if is_latest else ():
                    provenance.made_with.setdefault(step_id, {}).setdefault(tool, digests.get(tool))
        return provenance

    def passed_on(self, reused: Collection[str], *, repeat: bool) -> Provenance:
        writes = [write for write in self.writes if not write.steps or any(s in reused for s in write.steps)]
        made_with = {step_id: self.made_with.get(step_id, {}) for step_id in reused}
        return Provenance(self.effects, made_with, writes, repeat)

    def confirmer(self) -> Confirm | None:
        """The check that has a person approve a call which repeats an earlier side effect."""
        if self.repeat or not self.effects:
            return None
        by_step: dict[tuple[str | None, str], Effect] = {(e.step, e.tool): e for e in self.effects}
        by_args = {_fingerprint(effect.tool, effect.args): effect for effect in self.effects}

        def confirm(step: str | None, tool: str, args: dict[str, Any]) -> str | None:
            same = by_args.get(_fingerprint(tool, args))
            effect = same or by_step.get((step, tool))
            if effect is None:
                return None
            called = "may already have called" if effect.unknown else "already called"
            how = "these arguments" if same else json.dumps(effect.args, ensure_ascii=False)[:200]
            return f"Step {effect.step!r} of run {effect.run} {called} {tool} with {how}. Call it again?"

        return confirm


def outermost(record: RunRecord, step_id: str | None) -> list[str]:
    """The first two steps on the path from the plan down to this one. A rerun looks no deeper."""
    return lineage_ids(record, step_id)[:-3:-1]


def _effects(record: RunRecord) -> Iterator[Effect]:
    for call in record.tool_calls():
        called, returned = call.called, call.returned
        unknown = returned is None or returned.unknown
        if not called.idempotent and (unknown or (returned and returned.outcome == "ok")):
            yield Effect(record.run_id, called.step or "", called.tool, called.args, unknown)


def _without_undone(effects: list[Effect], record: RunRecord) -> list[Effect]:
    """A call that was undone can be made again unasked."""
    gone = (each for each in effects_of(record) if each.state == "undone")
    undone = Counter((each.run, each.step, _fingerprint(each.tool, each.args)) for each in gone)
    standing = []
    for effect in effects if undone else ():
        key = effect.run, effect.step, _fingerprint(effect.tool, effect.args)
        undone[key] -= 1
        if undone[key] < 0:
            standing.append(effect)
    return standing if undone else effects


def _fingerprint(tool: str, args: dict[str, Any]) -> str:
    return json.dumps([tool, args], sort_keys=True)
