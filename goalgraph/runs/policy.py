"""What a goal from outside may ask for: a choice among what the operator offers, and nothing more.

The run starts from the operator's goal. Only the keys named here are taken from the submitted one, so a key
that is added to the goal file later is refused until someone decides that it is safe.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from goalgraph.errors import InputError, did_you_mean
from goalgraph.plan.goal import Goal, Limits, Specialist
from goalgraph.plan.model_settings import ModelChoice, ModelSettings, RoleModels
from goalgraph.plan.steps import Patch
from goalgraph.plan.untrusted import combined
from goalgraph.tools.define.tool import Tool

_FREE_KEYS = {
    "goal",
    "context",
    "now",
    "plan",
    "schedule",
    "replan",
    "output_schema",
    "expect",
    "reflect",
    "reuse_plan",
    "schema_url",
}
_ADDED = "The rules above come first. Where they allow it:\n"
_FREE_MODEL_SETTINGS = {"name", "stream", "temperature", "top_p", "seed"}
_STEP_LIMITS = {"timeout": "step_timeout", "retries": "retries"}


class Forbidden(InputError):
    """The goal is well formed, but asks for more than the operator offers."""


class Policy:
    """Confines submitted goals to what the operator offers.

    The `operator` goal holds the tools, models, limits and workspace. `tools` are the names of its tools.
    A goal that picks a tool gets its undo too, as named in `undos`.
    """

    def __init__(self, operator: Goal, tools: Iterable[str], undos: Mapping[str, str] | None = None) -> None:
        self.operator, self._undos = operator, undos or {}
        self.tools = list(tools)
        choices = [
            operator.model or os.environ.get("GOALGRAPH_MODEL"),
            *(a.model for a in operator.agents.values()),
        ]
        self.models = {settings.name: settings for choice in choices for settings in models_in(choice)}

    def confine(self, asked: Goal) -> Goal:
        """The goal to run. Raises Forbidden, listing everything that the submitted goal may not ask for."""
        faults: list[str] = []
        operator = self.operator
        changes: dict[str, Any] = {"goal": asked.goal, "plan": None}
        changes |= {key: getattr(asked, key) for key in asked.model_fields_set & _FREE_KEYS}
        narrowed = {
            "model": self._model(asked.model, "model", faults) or operator.model,
            "agents": self._agents(asked.agents, faults),
            "limits": self._limits(asked.limits, faults),
            "deny": list(dict.fromkeys([*operator.deny, *asked.deny, *self._unpicked(asked.tools, faults)])),
            "untrusted": combined(operator.untrusted, asked.untrusted),
            "atomic": asked.atomic or operator.atomic,
            "review": asked.review or operator.review,
            "instructions": self._instructions(asked.instructions),
            "survey_omits": list(dict.fromkeys([*operator.survey_omits, *asked.survey_omits])),
            "survey": self._survey(asked, faults),
            "resources": self._resources(asked.resources, faults),
        }
        faults += [
            f"allow: only the operator can let {name!r} run unasked"
            for name in asked.allow
            if name not in operator.allow
        ]
        for key in sorted(asked.model_fields_set - _FREE_KEYS - {*narrowed, "tools", "allow"}):
            if getattr(asked, key) != getattr(operator, key):
                faults.append(f"{Goal.model_fields[key].alias or key}: only the operator can set this")
        if asked.plan:
            faults += self._step_faults(asked.plan.to_dict())
        _refuse(faults)
        return operator.model_copy(update=changes | narrowed)

    def check_edit(self, plan: Any) -> None:
        """An edit of a plan or patch under review is held to the same limits as a submitted plan."""
        _refuse(list(self._step_faults(Patch.read(plan, lenient=True).to_dict())))

    def _unpicked(self, picked: list[str] | None, faults: list[str]) -> list[str]:
        if picked is None:
            return []
        entries = [self._place(entry) for entry in self.operator.tools or ()]
        kept = set(picked)
        for name in picked:
            if name not in self.tools and self._place(name) in entries:  # the operator's own file or module
                kept.update(tool for tool in self.tools if self._place(tool) not in entries)
            elif name not in self.tools:
                offered = (
                    did_you_mean(name, self.tools) or f"; it offers {', '.join(self.tools[:30]) or 'none'}"
                )
                faults.append(f"tools: the operator does not offer {name!r}{offered}")
        kept |= {undo for name, undo in self._undos.items() if name in kept}
        return [name for name in self.tools if name not in kept]

    def _instructions(self, asked: str) -> str:
        """A goal can add to the operator's instructions, but not replace them."""
        own = self.operator.instructions
        if asked == own or asked.startswith(f"{own}\n\n{_ADDED}") or not (own and asked):
            return asked or own
        return f"{own}\n\n{_ADDED}{asked}"

    def _place(self, entry: str) -> str:
        return os.path.normpath(os.path.join(self.operator.workspace, entry))

    def _model(self, choice: ModelChoice, place: str, faults: list[str]) -> ModelChoice:
        if choice is None or choice == self.operator.model:
            return choice
        if isinstance(choice, RoleModels):
            base = self.operator.model
            roles = base if isinstance(base, RoleModels) else RoleModels.model_construct(default=base)
            picks = {
                r: self._model(getattr(choice, r), f"{place}.{r}", faults) for r in choice.model_fields_set
            }
            return roles.model_copy(update=picks)
        (asked,) = models_in(choice)
        for key in sorted(asked.model_fields_set - _FREE_MODEL_SETTINGS):
            faults.append(f"{place}.{key}: only the operator can set this")
        if asked.name == "none":
            return "none"
        if asked.name not in self.models:
            offered = f"choose {', '.join(dict.fromkeys([*self.models, 'none']))}, or"
            faults.append(f"{place}: the operator does not offer {asked.name!r}; {offered} leave it out")
            return None
        chosen = {key: getattr(asked, key) for key in asked.model_fields_set & _FREE_MODEL_SETTINGS}
        return self.models[asked.name].model_copy(update=chosen)

    def _agents(self, asked: Mapping[str, Specialist], faults: list[str]) -> dict[str, Specialist]:
        agents = dict(self.operator.agents)
        for name, agent in asked.items():
            if name not in agents:
                if agent.max_turns is not None:
                    faults += _above(
                        f"agents.{name}.max_turns", agent.max_turns, self.operator.limits.max_turns
                    )
                agents[name] = agent.model_copy(
                    update={"model": self._model(agent.model, f"agents.{name}.model", faults)}
                )
            elif agent != agents[name]:
                faults.append(f"agents.{name}: the operator has a specialist of this name")
        return agents

    def _limits(self, asked: Limits, faults: list[str]) -> Limits:
        lowered = {name: getattr(asked, name) for name in sorted(asked.model_fields_set)}
        for name, value in lowered.items():
            faults += _above(f"limits.{name}", value, getattr(self.operator.limits, name))
        return self.operator.limits.model_copy(update=lowered)

    def _survey(self, asked: Goal, faults: list[str]) -> bool | str:
        """A survey shows only what the tools could read, so a goal has the choice up to the operator's."""
        operator, levels = self.operator, [False, True, "values"]
        if "survey" not in asked.model_fields_set:
            return operator.survey
        if "survey" in operator.model_fields_set and levels.index(asked.survey) > levels.index(
            operator.survey
        ):
            faults.append("survey: only the operator can show the planner more of the workspace")
        return asked.survey

    def _resources(self, asked: Mapping[str, int], faults: list[str]) -> dict[str, int]:
        for name, slots in asked.items():
            faults += _above(f"resources.{name}", slots, self.operator.resources.get(name))
        return {**self.operator.resources, **asked}

    def _step_faults(self, plan: Mapping[str, Any]) -> Iterator[str]:
        for step in plan.get("steps") or ():
            for key, limit in _STEP_LIMITS.items():
                if key in step:
                    yield from _above(
                        f"step {step['id']!r}: {key}", step[key], getattr(self.operator.limits, limit)
                    )
            yield from self._step_faults(step)


def undo_names(tools: Iterable[Tool]) -> dict[str, str]:
    """The name of each tool's undo, if that is one of the tools."""
    tools = list(tools)
    return {
        tool.name: other.name
        for tool in tools
        if tool.undo is not None
        for other in tools
        if getattr(tool.undo, "function", tool.undo) in (other.name, other.label, other.function)
    }


def models_in(choice: ModelChoice) -> Iterator[ModelSettings]:
    if isinstance(choice, RoleModels):
        for role in RoleModels.model_fields:
            yield from models_in(getattr(choice, role))
    elif choice:
        yield ModelSettings(name=choice) if isinstance(choice, str) else choice


def _above(place: str, value: float | None, most: float | None) -> Iterator[str]:
    if most is not None and (value is None or value > most):
        yield f"{place}: the operator allows at most {most:g}"


def _refuse(faults: list[str]) -> None:
    if faults:
        raise Forbidden("the goal asks for more than is offered here", faults[:100])
