"""Chooses the model for each role, and keeps connections and local models open from run to run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.models.budget import Budget
from goalgraph.models.calls import RunModels
from goalgraph.models.protocol import Model, Progress, Traits
from goalgraph.models.providers import PROVIDERS, split_name
from goalgraph.models.route import Route, Routes
from goalgraph.plan.fields import Form
from goalgraph.plan.goal import Goal
from goalgraph.plan.model_settings import ROLES, ModelChoice, ModelSettings, RoleModels

if TYPE_CHECKING:
    from goalgraph.models.connector import Connector
    from goalgraph.models.recording import RecordingWriter, Replay, RunInput, RunRecording

Chosen = ModelSettings | Model | None  # None is the model `none`

# A role without a model of its own takes the model of the most similar role that has one.
_SIMILAR_ROLES = {
    "planner": ("replanner", "executor", "synthesizer"),
    "executor": ("synthesizer", "planner", "replanner"),
    "replanner": ("planner", "executor", "synthesizer"),
    "synthesizer": ("executor", "planner", "replanner"),
}


class ModelPool:
    """Gives each run its models. Runs share connections, rate limiters, dialects and local models.

    `default` fills the roles that a goal doesn't name. With `local_fallback`, a goal that needs a model and
    finds none gets `local`.
    """

    def __init__(
        self,
        default: Any = None,
        *,
        record: str | PathLike[str] | None = None,
        replay: str | PathLike[str] | None = None,
        local_fallback: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._default = by_role(default)
        self._local_fallback, self._progress = local_fallback, progress
        self._connector: Connector | None = None
        self._own_routes: dict[int, Route] = {}
        self._writer: RecordingWriter | None = None
        self._replay: Replay | None = None
        if record is not None and replay is not None:
            raise InputError("a run can record or replay, but not both")
        if record is not None or replay is not None:
            from goalgraph.models import recording

            self._writer = None if record is None else recording.RecordingWriter(Path(record))
            self._replay = None if replay is None else recording.Replay(Path(replay))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            if self._connector:
                await self._connector.close()

    async def for_run(
        self,
        goal: Goal,
        *,
        deps: Any = None,
        needed: bool = True,
        budget: Budget | None = None,
        other_inputs: Mapping[str, Any] | None = None,
    ) -> RunModels:
        """The goal's models, downloaded and loaded. Raises InputError.

        `needed` is False for a given plan of direct calls, which can run without a model. `other_inputs`
        are what tells this run from others of the same goal in a recording.
        """
        choices = {name: agent.model for name, agent in goal.agents.items() if agent.model is not None}
        recording: RunRecording | None = None
        if self._replay:
            recording = replaying = self._replay.begin(_input_of(goal, other_inputs))
            routes, by_name = replaying.routes(list(choices))
        else:
            routes, by_name = await self._routes(goal, choices, deps, needed)
        if self._writer:
            recording = self._writer.begin(_input_of(goal, other_inputs), routes, by_name)
        specialists = [(choices[name], by_name[name]) for name in choices]
        return RunModels(routes, specialists, goal.limits, recording, budget)

    async def _routes(
        self, goal: Goal, choices: Mapping[str, Any], deps: Any, needed: bool
    ) -> tuple[dict[str, Routes], dict[str, Routes]]:
        roles = choose(by_role(goal.model), self._default, needed=needed, local=self._local_fallback)
        stand_in = self._default.get("default")
        if not getattr(stand_in, "stands_in_for_all", False):
            stand_in = None

        async def routes(chosen: Chosen) -> Routes:
            if chosen is None:
                return ()
            if not isinstance(chosen, ModelSettings):
                return [self._own_route(chosen)]
            if isinstance(stand_in, Model):
                return [self._own_route(stand_in)]
            from goalgraph.models.connector import Connector

            self._connector = self._connector or Connector(self._progress)
            main = next((model for model in roles.values() if isinstance(model, ModelSettings)), chosen)
            return await self._connector.routes(chosen, goal, _run_keys(deps, main), needed=needed)

        specialists = {}
        for name, choice in choices.items():
            named = by_role(choice)
            specialists[name] = await routes(named.get("executor", named.get("default", roles["executor"])))
        return {role: await routes(chosen) for role, chosen in roles.items()}, specialists

    def _own_route(self, model: Model) -> Route:
        return self._own_routes.setdefault(
            id(model), Route(model, getattr(model, "traits", None) or Traits())
        )


def _input_of(goal: Goal, others: Mapping[str, Any] | None) -> RunInput:
    from goalgraph.models.recording import RunInput

    return RunInput.of(goal, others or {})


def _run_keys(deps: Any, main: ModelSettings) -> Mapping[str, str]:
    """API keys by provider, from `deps.model_key`. A single key is for the main model's provider only."""
    given = deps.get("model_key") if isinstance(deps, Mapping) else getattr(deps, "model_key", None)
    if isinstance(given, str):
        return {split_name(main)[0]: given}
    if given is None or (isinstance(given, Mapping) and all(isinstance(key, str) for key in given.values())):
        return given or {}
    raise InputError("`model_key` in deps must be a key, or keys by provider")


class _ModelField(Form):
    model: ModelChoice = Field(None)


def by_role(choice: Any) -> dict[str, Chosen]:
    """The models that a `model` setting names, keyed by role or `default`. Raises InputError."""
    if choice is None:
        return {}
    if isinstance(choice, str | ModelSettings | Model):
        return {"default": _one_model(choice)}
    if isinstance(choice, RoleModels):
        return {role: _one_model(value) for role, value in choice if value is not None}
    objects: dict[str, Chosen] = {}
    if isinstance(choice, Mapping):
        objects = {role: value for role, value in choice.items() if isinstance(value, Model)}
        choice = {**choice, **dict.fromkeys(objects, "none")}
    return {**by_role(_ModelField.read({"model": choice}, what="the model").model), **objects}


def _one_model(choice: str | ModelSettings | Model) -> Chosen:
    if isinstance(choice, str):
        if not choice.strip():
            raise InputError("the model's name is empty")
        return None if choice.strip().lower() == "none" else ModelSettings(name=choice)
    return None if isinstance(choice, ModelSettings) and choice.name.lower() == "none" else choice


def choose(
    goal: Mapping[str, Chosen], default: Mapping[str, Chosen], *, needed: bool, local: bool
) -> dict[str, Chosen]:
    """A model for each role: the goal's, else the caller's, else the environment's."""
    layers = (goal, default, by_role(os.environ.get("GOALGRAPH_MODEL", "").strip() or None))
    named: dict[str, Chosen] = {}
    for role in ROLES:
        for layer in layers:
            if role in layer or "default" in layer:
                named[role] = layer.get(role, layer.get("default"))
                break
    if all(model is None for model in named.values()) and len(named) < len(ROLES):
        return {**dict.fromkeys(ROLES, _default_model(needed=needed, local=local)), **named}
    return {
        role: named[role]
        if role in named
        else next(named[r] for r in _SIMILAR_ROLES[role] if named.get(r) is not None)
        for role in ROLES
    }


def _default_model(*, needed: bool, local: bool) -> Chosen:
    """The model to use when none is named: that of the first provider whose key is in the environment."""
    for name, provider in PROVIDERS.items():
        if provider.default_model and provider.key_in_environment():
            return ModelSettings(name=f"{name}/{provider.default_model}")
    if not needed:
        return None
    if local:
        return ModelSettings(name="local")
    raise InputError(
        "no model is chosen: pass `model=`, put `model` in the goal, or set GOALGRAPH_MODEL or a "
        "provider's key such as OPENAI_API_KEY. The model `local` needs no key"
    )
