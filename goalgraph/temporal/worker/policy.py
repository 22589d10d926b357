"""A worker's policy: which tools, models and limits a goal from the task queue may use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath

from goalgraph.plan.goal import Goal, Limits
from goalgraph.plan.model_settings import ModelSettings
from goalgraph.runs.policy import Policy, models_in

_HARMLESS_BUILTIN = "calculator"


class WorkerPolicy:
    """The server's Policy, relaxed wherever the operator has set nothing.

    Anyone who can start a workflow can also approve its calls and start more workflows. So a goal keeps its
    `allow`. It also keeps its limits and its model's name, unless the operator has set these.
    """

    def __init__(self, operator: Goal, tools: Sequence[str], undos: Mapping[str, str] | None = None) -> None:
        self.operator, self.tools, self._undos = operator, list(tools), undos

    def confine(self, asked: Goal) -> Goal:
        """The goal as this worker runs it. Raises InputError, listing all that the goal may not have."""
        operator, tools = self.operator, self.tools
        unset = Limits.model_fields.keys() - operator.limits.model_fields_set
        changes = {
            "allow": [*operator.allow, *asked.allow],
            "limits": operator.limits.model_copy(update=dict.fromkeys(unset)),
        }
        if asked.tools is not None:
            asked = asked.model_copy(update={"tools": list(map(self._own_copy, asked.tools))})
            if _HARMLESS_BUILTIN in (asked.tools or ()) and _HARMLESS_BUILTIN not in tools:
                tools, changes["tools"] = (
                    [*tools, _HARMLESS_BUILTIN],
                    [*(operator.tools or ()), _HARMLESS_BUILTIN],
                )
        if asked.skills and _folder_names(asked.skills) == _folder_names(operator.skills):
            asked = asked.model_copy(update={"skills": operator.skills})  # the worker's own copies
        policy = Policy(operator.model_copy(update=changes), tools, self._undos)
        if not policy.models:
            choices = [asked.model, *(agent.model for agent in asked.agents.values())]
            names = (settings.name for choice in choices for settings in models_in(choice))
            # `local/...` would read the worker's files, or fetch what the goal's author chooses.
            policy.models = {
                name: ModelSettings(name=name)
                for name in names
                if not name.strip().lower().startswith("local/")
            }
        limits = {name: getattr(asked.limits, name) for name in asked.limits.model_fields_set}
        return policy.confine(asked).model_copy(update={"limits": operator.limits.model_copy(update=limits)})

    def _own_copy(self, entry: str) -> str:
        """The worker's tool file with the same name as the goal's, whatever folder it is in."""
        name = PureWindowsPath(entry).name
        own = (each for each in self.operator.tools or () if PureWindowsPath(each).name == name)
        return next(own, entry) if name.lower().endswith(".py") else entry


def _folder_names(paths: Sequence[str]) -> set[str]:
    return {PureWindowsPath(path).name for path in paths}
