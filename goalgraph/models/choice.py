"""Which model does which work."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from goalgraph.errors import InputError
from goalgraph.models.protocol import Model
from goalgraph.models.providers import PROVIDERS
from goalgraph.plan.fields import Form
from goalgraph.plan.model_settings import ROLES, ModelChoice, ModelSettings, RoleModels

Chosen = ModelSettings | Model | None  # None is the model `none`

# Where a role is not named anywhere, it borrows from the most similar one that is.
_KINDRED = {
    "planner": ("replanner", "executor", "synthesizer"),
    "executor": ("synthesizer", "planner", "replanner"),
    "replanner": ("planner", "executor", "synthesizer"),
    "synthesizer": ("executor", "planner", "replanner"),
}


class _Given(Form):
    model: ModelChoice = Field(None)


def by_role(choice: Any) -> dict[str, Chosen]:
    """The models that a choice names, under their roles or `default`. Raises InputError."""
    if choice is None:
        return {}
    if isinstance(choice, str | ModelSettings | Model):
        return {"default": _one(choice)}
    if isinstance(choice, RoleModels):
        return {role: _one(value) for role, value in choice if value is not None}
    objects: dict[str, Chosen] = {}
    if isinstance(choice, Mapping):
        objects = {role: value for role, value in choice.items() if isinstance(value, Model)}
        choice = {**choice, **dict.fromkeys(objects, "none")}
    return {**by_role(_Given.read({"model": choice}, what="the model").model), **objects}


def _one(choice: str | ModelSettings | Model) -> Chosen:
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
        return {**dict.fromkeys(ROLES, _found(needed=needed, local=local)), **named}
    return {
        role: named[role]
        if role in named
        else next(named[r] for r in _KINDRED[role] if named.get(r) is not None)
        for role in ROLES
    }


def _found(*, needed: bool, local: bool) -> Chosen:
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
