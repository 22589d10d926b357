"""The resources that an engine's runs share, and the kit that each run opens from them."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from goalgraph import events as ev
from goalgraph.agent.kit import Adviser, Kit
from goalgraph.agent.signatures import learns_result
from goalgraph.agent.skills import load_skills, skill_tools, skills_note
from goalgraph.errors import InputError
from goalgraph.interpreter import Interpreter
from goalgraph.journal import shapes as stored_shapes
from goalgraph.models.pool import ModelPool
from goalgraph.models.protocol import Progress, Reply, Request
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, Scope
from goalgraph.record.shapes import SHAPES_TOPIC, fingerprint
from goalgraph.runs.follow_up import guarded_names
from goalgraph.runs.goals import without_plan
from goalgraph.runs.plan_keeper import PlanKeeper
from goalgraph.runs.secrets import SecretMasker
from goalgraph.runs.untrusted import opening_warnings
from goalgraph.threads import in_thread
from goalgraph.tools.call.hooks import Hooks
from goalgraph.tools.call.toolbox import Confirm, RequireQueue, open_toolbox
from goalgraph.tools.find.registry import Registry, tools_in
from goalgraph.wording import count

if TYPE_CHECKING:
    from goalgraph.journal.store import Store
    from goalgraph.memory.run_memory import RunMemory
    from goalgraph.models.budget import Budget
    from goalgraph.planner.reuse import PlanSource


@dataclass(frozen=True)
class RunKit(Kit):
    """A `Kit` with what acts at the start and the end of a run: documents, memory and learnt shapes."""

    memory: RunMemory | None = None
    shapes: stored_shapes.Known = field(default_factory=dict, kw_only=True)
    store: Store | None = field(default=None, kw_only=True)  # where shapes are learnt; a worker has none

    def without_review(self) -> Self:
        return replace(self, goal=self.goal.model_copy(update={"review": False}))

    def opening_notes(self) -> list[ev.Event]:
        warnings = self.memory.warnings if self.memory else []
        notes = [ev.Noted(text=text, level="warning", topic="documents") for text in warnings]
        notes += (ev.Noted(text=text, level="warning", topic="mcp") for text in self.toolbox.server_notes)
        return [*notes, *self._shapes_note(), *skills_note(self.skills), *opening_warnings(self)]

    def _shapes_note(self) -> list[ev.Event]:
        """The learnt shapes go into the journal, so that what the store learns later changes no request."""
        shapes = {
            name: known[1]
            for name, tool in self.toolbox.tools.items()
            if (known := self.shapes.get(name))
            and known[0] == fingerprint(tool.digests)
            and learns_result(tool)
            and not (self.toolbox.untrusted and self.toolbox.untrusted.is_source(tool))
        }
        text = f"earlier runs have shown the shape of the results of {count(len(shapes), 'tool')}"
        return [ev.Noted(text=text, topic=SHAPES_TOPIC, data=shapes)] if shapes else []

    async def after_run(self, scope: Scope) -> None:
        if self.models.recording:  # a resumed run that called no model has yet to write its earlier calls
            self.models.recording.add(scope.record)
        if isinstance(self.plans, PlanKeeper):
            await self.plans.settle(scope)
        if self.store:
            await in_thread(stored_shapes.learn, self.store.database, scope.record)
        if self.memory:
            await self.memory.after_run(scope, self.models, self.toolbox.redact_message)


def masker_for(kit: RunKit) -> SecretMasker:
    return SecretMasker(without_plan(kit.goal), kit.toolbox.secrets, has_file=kit.goal.source is not None)


class _PlaceholderModel:
    """Stands for every model where a goal is only checked, so that no key or download is needed."""

    name = "unloaded"
    stands_in_for_all = True

    async def complete(self, request: Request) -> Reply:
        raise RuntimeError("a goal that is only being checked calls no model")


class Resources:
    """The tool registry, hooks, model pool and code interpreter that an engine's or a worker's runs share.

    `folder` holds the document index and long-term memory. No tool sees the `hidden` paths.
    `store` keeps the shapes of tools' results.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Any] = (),
        model: Any = None,
        hooks: Hooks | None = None,
        folder: Path | None = None,
        hidden: Sequence[Path] = (),
        store: Store | None = None,
        record: str | os.PathLike[str] | None = None,
        replay: str | os.PathLike[str] | None = None,
        local_fallback: bool = False,
        progress: Progress | None = None,
    ) -> None:
        tools = list(tools)
        self.registry = Registry(tools)
        self.named_tools = [item for item in tools if isinstance(item, str)]
        self.hooks = hooks or Hooks()
        self._pool = ModelPool(
            model, record=record, replay=replay, local_fallback=local_fallback, progress=progress
        )
        self._folder, self._hidden, self._progress = folder, hidden, progress
        self._store = store
        self._interpreter = Interpreter()

    async def __aenter__(self) -> Self:
        await self._pool.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._interpreter.close()
        await self._pool.__aexit__(*details)

    @asynccontextmanager
    async def open_kit(
        self,
        goal: Goal,
        *,
        deps: Any = None,
        role: str | None = None,
        extra: Sequence[Any] = (),
        load_code: bool = True,
        follows: RunRecord | None = None,
        estimates: Mapping[str, float] | None = None,
        shapes: stored_shapes.Known | None = None,
        plans: PlanSource | None = None,
        needs_model: bool | None = None,
        only_check: bool = False,
        confirm: Confirm | None = None,
        require_queue: RequireQueue | None = None,
        budget: Budget | None = None,
    ) -> AsyncIterator[RunKit]:
        """Load a goal's tools, start its MCP servers, connect its models and index its documents.

        Raises InputError. Enter and leave it in one task, as MCP connections require.

        `follows` is the run that this one follows up. With `only_check`, nothing is downloaded or indexed.
        `confirm` and `require_queue` are the toolbox's. A worker's `budget` replaces the run's own.
        A worker has no store, so it passes the `shapes` that the client's store has learnt.
        """
        if not goal.workspace.is_dir():
            raise InputError(f"the goal's folder {goal.workspace} does not exist")
        skills = await in_thread(load_skills, goal, not load_code) if goal.skills else {}
        advisers: list[Adviser] = []
        async with AsyncExitStack() as stack:
            memory = None
            if goal.documents or goal.memory:
                from goalgraph.memory.run_memory import open_memory

                memory = await stack.enter_async_context(
                    open_memory(
                        goal,
                        self._folder,
                        progress=self._progress,
                        prepare=not only_check,
                        hidden=self._hidden,
                        confined=not load_code,
                    )
                )
                advisers.append(memory)
            if follows is not None:
                from goalgraph.memory.follow_up import FollowUp

                advisers.append(follow_up := FollowUp(follows))
                extra = [*extra, *(follow_up.tools() if goal.untrusted else ())]
            toolbox = await stack.enter_async_context(
                open_toolbox(
                    self._without_registered(goal),
                    self.registry,
                    deps=deps,
                    role=role,
                    hooks=self.hooks,
                    hidden=self._hidden,
                    extra=[
                        *(tool for item in extra for tool in tools_in(item)),
                        *(memory.tools if memory else ()),
                        *skill_tools(skills),
                    ],
                    load_code=load_code,
                    confirm=confirm,
                    require_queue=require_queue,
                    may_lack=guarded_names(follows),
                )
            )
            if toolbox.untrusted and memory:
                memory.use_guard(toolbox.untrusted)
            if toolbox.untrusted and follows is not None:
                follow_up.use_labels(toolbox.untrusted.earlier_labels(follows))
            # A pattern that is offered as a tool brings the agents that it runs.
            brought = (getattr(tool, "specialists", {}) for tool in toolbox.tools.values())
            if agents := {name: agent for each in brought for name, agent in each.items()}:
                goal = goal.model_copy(update={"agents": {**goal.agents, **agents}})
            if only_check:
                models = await ModelPool(_PlaceholderModel()).for_run(goal)
            else:
                needed = _needs_model(goal) if needs_model is None else needs_model
                others = {"role": role, "after": follows and [follows.goal.get("goal"), follows.answer]}
                models = await self._pool.for_run(
                    goal, deps=deps, needed=needed, budget=budget, other_inputs=others
                )
            toolbox.add_secrets(models.secrets)
            if models.recording:
                models.recording.redact = toolbox.redact
            if memory:
                memory.use_models(models)
            if only_check or not (models.has("planner") or models.has("replanner")):
                shapes = None
            elif self._store:
                shapes = await in_thread(stored_shapes.known, self._store.database)
            yield RunKit(
                goal,
                models,
                toolbox,
                advisers,
                estimates or {},
                memory,
                interpreter=self._interpreter,
                skills=skills,
                plans=None if models.recording and models.recording.replays else plans,
                shapes=shapes or {},
                store=self._store,
            )

    def _without_registered(self, goal: Goal) -> Goal:
        """Leave out the engine's own tools, which a goal names only so that another process can resume it."""
        if not (goal.tools and self.named_tools):
            return goal
        return goal.model_copy(
            update={"tools": [name for name in goal.tools if name not in self.named_tools]}
        )


def _needs_model(goal: Goal) -> bool:
    return (
        goal.plan is None
        or goal.plan.more
        or any_step_needs_model(goal, (vars(step) for step in goal.plan.steps))
    )


def any_step_needs_model(goal: Goal, specs: Iterable[Mapping[str, Any]]) -> bool:
    """Whether the steps need a model. Calls, code and questions don't, unless a call may run an agent."""
    if goal.agents or goal.reflect.plan or goal.reflect.steps or goal.reflect.answer:
        return True
    return any(
        any_step_needs_model(goal, (step if isinstance(step, dict) else vars(step) for step in spec["steps"]))
        if spec.get("steps")
        else not (spec.get("tool") or spec.get("code") or spec.get("ask"))
        for spec in specs
    )
