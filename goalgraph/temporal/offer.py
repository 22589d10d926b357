"""What a worker offers, and how a goal from the queue is held to it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PureWindowsPath

from goalgraph.plan.goal import Goal, Limits
from goalgraph.plan.model_settings import ModelSettings
from goalgraph.runs.policy import Policy, models_in

_HARMLESS_BUILTIN = "calculator"


class Offer:
    """A server's policy, but for what the operator has left open.

    Whoever can start a workflow can also approve its calls and start any number more. So a goal keeps its
    `allow`, and its own limits and model's name unless the operator has set these.
    """

    def __init__(self, operator: Goal, tools: Sequence[str]) -> None:
        self.operator, self.tools = operator, list(tools)

    def confine(self, asked: Goal) -> Goal:
        """Raises InputError with all that the goal may not have."""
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
        policy = Policy(operator.model_copy(update=changes), tools)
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
        """A file that a goal names stands for the worker's file of that name, wherever that lies."""
        name = PureWindowsPath(entry).name
        own = (each for each in self.operator.tools or () if PureWindowsPath(each).name == name)
        return next(own, entry) if name.lower().endswith(".py") else entry
