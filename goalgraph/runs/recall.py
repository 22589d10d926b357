"""A stored run's goal and record, with their secrets put back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import InputError
from goalgraph.plan.goal import Goal
from goalgraph.record import RunRecord, fold
from goalgraph.runs.goals import GoalLike, read_goal, with_keys, without_plan
from goalgraph.runs.launching import Unstored
from goalgraph.runs.openings import launches
from goalgraph.runs.secrets import Unveiling, tagged_secrets, written_secrets


@dataclass
class Again:
    """What a caller says when a stored run is taken up again."""

    goal: GoalLike | None = None
    deps: Any = None
    force: bool = False
    keys: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Recalled:
    started: ev.RunStarted
    record: RunRecord
    before: Goal  # as it was stored
    goal: Goal  # with the caller's keys
    tools: list[Any]


def recall(
    record: RunRecord, again: Again, unstored: Unstored, default_model: Any, *, replaced: bool = False
) -> Recalled:
    """Raises InputError if a secret that the run needs is nowhere to be found.

    If the stored goal is `replaced` by the one that is given, its own secrets are not needed.
    """
    started = record.started
    assert started is not None
    given, tools = read_goal(again.goal) if again.goal is not None else (None, [])
    source = Path(started.source) if started.source else None

    @cache
    def known() -> dict[str, str]:

        return {
            **tagged_secrets(again.deps),
            **written_secrets({"model": default_model}),
            **unstored.secrets,
            **_written_in(source),
            **written_secrets(without_plan(given) if given else {}),
        }

    stored = Goal.read(Unveiling(known).data(record.goal), what=f"the goal of run {record.run_id}")
    before = stored.located(Path(started.workspace), source)
    goal, more_tools = with_keys(given if given and replaced else before, again.keys)

    needed = Unveiling(known)
    if not replaced:
        kept = _unchanged_keys(before, goal)
        needed.data({key: value for key, value in record.goal.items() if key in kept})
    if (events := needed.events(record.events)) is not record.events:
        record = fold(events)
    if needed.missing and not again.force:
        raise _missing_secrets(record.run_id, list(needed.missing), source)
    return Recalled(started, record, before, goal, [*tools, *more_tools] or list(unstored.tools))


def _unchanged_keys(before: Goal, goal: Goal) -> set[str]:
    fields = Goal.model_fields.items()
    return {field.alias or name for name, field in fields if getattr(goal, name) is getattr(before, name)}


def _written_in(source: Path | None) -> dict[str, str]:
    if source is not None:
        from goalgraph.plan.loading import load_goal

        with suppress(InputError):
            return written_secrets(without_plan(load_goal(source)))
    return {}


def _missing_secrets(run_id: str, names: list[str], source: Path | None) -> InputError:
    def fault(name: str) -> str:
        if name.startswith("$"):
            return f"the environment variable {name[1:]} is not set"
        if name.startswith("~"):
            return (
                "a secret that came with `deps` or the environment, and is also written in the goal or plan"
            )
        return name.partition("#")[0] + (f" is no longer in {source}" if source else " was part of the goal")

    message = f"run {run_id} needs secrets that are never stored. Set them, or give the goal again"
    return InputError(message, list(dict.fromkeys(map(fault, names))))


def with_earlier_models(goal: Goal, record: RunRecord) -> Goal:
    """Where nothing names a model now, a run goes on with those that it had, not with a new guess."""
    if goal.model is not None or os.environ.get("GOALGRAPH_MODEL"):
        return goal
    models = launches(record)[-1].models
    if set(models.values()) <= {"none"}:
        return goal
    return with_keys(goal, {"model": models if len(set(models.values())) > 1 else models["planner"]})[0]
