"""Starting a run: the `Start` request, and what it has in common with a resume and a rerun."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError, RunConflict
from goalgraph.executor.atomic import undo_warnings
from goalgraph.executor.preparation import first_plan
from goalgraph.hashing import digest
from goalgraph.journal.leases import StartKey, new_run_id
from goalgraph.journal.store import Store
from goalgraph.models.pool import by_role
from goalgraph.models.protocol import Model
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord
from goalgraph.runs.follow_up import lost_tools_notes, with_earlier_settings
from goalgraph.runs.goals import GoalLike, read_goal, with_keys
from goalgraph.runs.resources import Resources, RunKit
from goalgraph.runs.secrets import SecretMasker, secrets_in_file, tagged_secrets, unmasked, written_secrets
from goalgraph.runs.untrusted import inherited_labels, inherited_state
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks, refusal
from goalgraph.tools.call.redacted import inherited_notes


@dataclass(kw_only=True)
class BaseRequest:
    """The part of a launch request that says which kit to open."""

    goal: Goal
    deps: Any = None
    role: str | None = None
    tools: Sequence[Any] = ()  # Python objects, in addition to the tools that the goal names
    load_code: bool = True
    follows: RunRecord | None = None  # the run that this one follows up
    needs_model: bool | None = None  # None leaves it to the goal's plan
    backend: str | None = None  # an address, or None for this process

    def open_kit(self, resources: Resources, **options: Any) -> AbstractAsyncContextManager[RunKit]:
        return resources.open_kit(
            self.goal,
            deps=self.deps,
            role=self.role,
            extra=self.tools,
            load_code=self.load_code,
            follows=self.follows,
            needs_model=self.needs_model,
            **options,
        )


@dataclass(kw_only=True)
class Start(BaseRequest):
    """A request to start a new run."""

    key: StartKey | None = None  # an idempotency key: it starts at most one run
    origin: str | None = None


class EngineDefaults:
    """An engine's default model and tools, which it writes into the goal of each run."""

    def __init__(self, resources: Resources, model: Any) -> None:
        self.has_model = model is not None
        self._model = model
        self._resources = resources
        self._named = (
            None if holds_objects(model) else with_keys(read_goal("any goal")[0], {"model": model})[0]
        )

    def model_settings(self) -> Any:
        """The default model as a goal file would hold it. None if it is a Python object."""
        return self._named.to_dict().get("model") if self._named else None

    def add_to(self, goal: Goal, tools: Sequence[Any]) -> Goal:
        """The goal with the defaults written in, so that another process can resume its run."""
        changes: dict[str, Any] = {}
        if goal.model is None and self._named:
            changes["model"] = self._named.model
        if tools or self._resources.registry.names():
            changes["tools"] = list(dict.fromkeys([*self._resources.named_tools, *(goal.tools or ())]))
        return goal.model_copy(update=changes)

    def overriding(self, goal: Goal, keys: Mapping[str, Any]) -> tuple[Goal, list[Any]]:
        """`with_keys`, where `model` may also be the engine's own objects, which replace the goal's."""
        model = keys.get("model")
        if model is not self._model or not holds_objects(model):
            return with_keys(goal, keys)
        # A test's stand-in takes each role's place by itself, and leaves the roles that are `none`.
        if not (getattr(model, "stands_in_for_all", False) and any(by_role(goal.model).values())):
            goal = goal.model_copy(update={"model": None})
        return with_keys(goal, {name: value for name, value in keys.items() if name != "model"})

    def without_model(self, goal: Goal) -> Goal:
        """The goal without the default model, whose settings may hold a key that must not be handed out."""
        is_default = self._named is not None and goal.model is self._named.model
        return goal.model_copy(update={"model": None}) if is_default else goal


def holds_objects(model: Any) -> bool:
    """Whether a choice of models has any that a goal file could not name."""
    return any(
        isinstance(each, Model) for each in (model.values() if isinstance(model, Mapping) else [model])
    )


async def start_request(
    store: Store,
    defaults: EngineDefaults,
    given: GoalLike,
    keys: Mapping[str, Any],
    *,
    after: str | None = None,
    key: str | None = None,
    **fields: Any,
) -> Start:
    """Build the request from the arguments of `Engine.start`. `fields` go into it as they are."""
    own, tools = read_goal(given)
    goal, more_tools = defaults.overriding(own, keys)
    start = Start(goal=goal, tools=[*tools, *more_tools], **fields)
    follows = None if after is None else await stopped_run(store, after, "followed up")
    if key is not None:
        asked = json.dumps([goal.to_dict(), start.role, follows.run_id if follows else None], sort_keys=True)
        start.key = StartKey(key, digest(asked, 64))
    if follows is not None:
        await in_thread(_follow_up, start, follows, own, keys, defaults)
    start.goal = defaults.add_to(start.goal, start.tools)
    return start


def _follow_up(
    start: Start, earlier: RunRecord, own: Goal, keys: Mapping[str, Any], defaults: EngineDefaults
) -> None:
    """Give the request the earlier run's settings, role and findings."""
    started = earlier.started
    assert started is not None

    @cache
    def secrets() -> dict[str, str]:
        return {
            **tagged_secrets(start.deps),
            **written_secrets({"model": defaults.model_settings()}),
            **secrets_in_file(Path(started.source) if started.source else None),
        }

    named = [name for name, value in keys.items() if value is not None]
    goal = with_earlier_settings(own, earlier, named, secrets, load_code=start.load_code)
    start.goal = defaults.overriding(goal, keys)[0]
    start.role = started.role if start.role is None else start.role
    start.follows = unmasked(earlier, secrets)


async def check_goal(hooks: Hooks, goal: Goal) -> None:
    """Raise InputError if the `on_goal` hook refuses the goal."""
    if reason := await refusal(hooks.on_goal, goal):
        raise InputError(f"the goal was refused: {reason}")


async def stopped_run(store: Store, run: str, purpose: str) -> RunRecord:
    record = await in_thread(store.record, run)
    if record.status == "running":
        raise RunConflict(f"run {record.run_id} is still running, so it can't be {purpose} yet")
    return record


def start_events(start: Start, kit: RunKit, masker: SecretMasker) -> list[ev.Event]:
    plan, follows = first_plan(kit), start.follows
    started = run_started(kit, masker, keep_plan=plan is None, after=follows.run_id if follows else None)
    inherited = _inherited_events(follows, kit) if follows else []
    return [
        started,
        *kit.opening_notes(),
        *([plan, *undo_warnings(kit, plan.nodes)] if plan else []),
        *inherited,
    ]


def _inherited_events(earlier: RunRecord, kit: RunKit) -> list[ev.Event]:
    taken = [earlier.answer, earlier.state, *(step.output for step in earlier.steps.values())]
    lost = lost_tools_notes(earlier, kit.toolbox.tools, kit.goal)
    labels = inherited_labels(kit, earlier, with_steps=False)
    return [*lost, *labels, *inherited_notes(earlier, taken), *inherited_state(kit, earlier, earlier.state)]


def run_started(
    kit: RunKit,
    masker: SecretMasker,
    *,
    keep_plan: bool,
    after: str | None = None,
    rerun_of: str | None = None,
) -> ev.RunStarted:
    goal = kit.goal
    return ev.RunStarted(
        run_id=new_run_id(),
        created=time.time(),
        goal=stored_goal(kit, masker, keep_plan=keep_plan),
        workspace=str(goal.workspace),
        source=str(goal.source) if goal.source else None,
        role=kit.toolbox.role,
        models=dict(kit.models.names),
        tools=stored_tools(kit),
        rerun_of=rerun_of,
        after=after,
    )


def stored_goal(kit: RunKit, masker: SecretMasker, *, keep_plan: bool) -> dict[str, Any]:
    """The goal with its secrets masked. It keeps its plan only while no event holds that plan."""
    goal = kit.goal if keep_plan else kit.goal.model_copy(update={"plan": None})
    return masker.mask_goal(goal.to_stored())


def tool_digests(kit: RunKit) -> dict[str, dict[str, str]]:
    return {name: dict(tool.digests) for name, tool in kit.toolbox.tools.items()}


def stored_tools(kit: RunKit) -> dict[str, dict[str, str]]:
    """Each tool's digests, its guards, which a resume may not lower, and its limits, for `why`."""
    tools = tool_digests(kit)
    for name, tool in kit.toolbox.tools.items():
        if tool.permission != "safe":
            tools[name]["permission"] = tool.permission
        if kit.toolbox.untrusted and kit.toolbox.untrusted.is_source(tool):
            tools[name]["untrusted"] = "true"
        if tool.allow_lists:
            tools[name]["confined"] = ",".join(sorted(argument for argument, _ in tool.allow_lists))
        if tool.concurrency_limiters:
            tools[name]["concurrency"] = str(min(limiter.size for limiter in tool.concurrency_limiters))
        if tool.rate_limiters:
            tools[name]["rate_limit"] = ",".join(f"{r.calls}/{r.period:.9f}s" for r in tool.rate_limiters)
    return tools
