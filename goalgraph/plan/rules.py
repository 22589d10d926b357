"""What a plan is validated against, and the faults that a single step can have."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from goalgraph.errors import did_you_mean
from goalgraph.plan.references import BadReference, whole_reference
from goalgraph.plan.scoping import code_in
from goalgraph.plan.steps import ONLY_WITH
from goalgraph.plan.tool_settings import is_pattern
from goalgraph.wording import some_of

_ACTIONS = ("tool", "code", "steps", "subgoal", "ask")
_NO_HINT = ("none", "null", "no_tool", "llm", "model", "agent", "reasoning")
_LIKE_A_NAME = re.compile(r"[\w.-]*\w")
_TOOLS_LISTED = 30


class CheckedTool(Protocol):
    def argument_faults(self, args: dict[str, Any]) -> list[str]: ...

    def is_among(self, entries: Iterable[str]) -> bool: ...


@dataclass(frozen=True)
class Rules:
    """With `tools` None only the shape of the graph is checked, which is enough to draw it."""

    tools: Mapping[str, CheckedTool] | None = None
    agents: Mapping[str, Sequence[str] | None] = field(default_factory=dict)  # name -> its tools
    skills: Collection[str] = ()
    context: Any = None
    untrusted: Collection[tuple[str, ...]] = ()  # places in the context that no fault may quote
    has_executor: bool = True
    has_planner: bool = True
    max_steps: int | None = None
    estimates: Mapping[str, float] = field(default_factory=dict)  # tool -> seconds


_PLAIN_CALL = frozenset(("id", "description", "tool", "args", "depends_on", "estimate"))


def step_faults(spec: dict[str, Any], rules: Rules) -> list[str]:
    """The faults that a step has whatever the other steps are."""
    if "tool" in spec and _PLAIN_CALL.issuperset(spec):
        return _call_faults(spec, rules)
    faults = [*_action_faults(spec, rules), *_control_faults(spec), *code_faults(spec, rules)]
    if "tool" in spec:
        faults += _call_faults(spec, rules)
    if rules.tools is not None:
        faults += _assignment_faults(spec, rules, rules.tools)
    if "output_schema" in spec:
        faults += schema_faults(spec["output_schema"])
    return faults


def schema_faults(schema: dict[str, Any]) -> list[str]:
    from goalgraph.plan.json_schema import schema_fault

    fault = schema_fault(schema)
    return [f"output_schema is not a JSON Schema: {fault}"] if fault else []


def code_faults(spec: dict[str, Any], rules: Rules) -> Iterator[str]:
    """The faults in a step's `code`, `expect` and `when`, apart from the names that they read."""
    for key, code in code_in(spec):
        faults = list(code.faults)
        if code.calls_tools and key != "code":
            faults.append("it can't call tools")
        elif code.calls_tools and not spec.get("tools"):
            faults.append('it calls tools, so the step must list them in "tools"')
        elif code.lists_tests and key != "code":
            faults.append("a list of comparisons is true even if they fail: put it in all() or any()")
        elif not (faults or code.has_value or code.calls_tools):
            faults.append("its last line must be an expression, whose value is the result")
        else:
            for name, args in code.calls:
                faults += _code_call_faults(name, args, spec["tools"], rules)
        yield from (f"{key}: {fault}" for fault in faults)


def _code_call_faults(name: str, args: dict[str, Any] | None, listed: list[str], rules: Rules) -> list[str]:
    if rules.tools is None:
        return []
    tool = rules.tools.get(name)
    if tool is None:
        return [_unknown_tool(name, rules.tools)]
    if not tool.is_among(listed):
        return [f'it calls {name!r}, which is not in the step\'s "tools"']
    return [] if args is None else [f"{name}: {fault}" for fault in tool.argument_faults(args)]


def _call_faults(spec: dict[str, Any], rules: Rules) -> list[str]:
    if rules.tools is None:
        return []
    tool = rules.tools.get(spec["tool"])
    if tool is None:
        return [_unknown_tool(spec["tool"], rules.tools)]
    return tool.argument_faults(spec.get("args", {}))


def _unknown_tool(name: str, tools: Mapping[str, CheckedTool]) -> str:
    names = list(tools)
    known = f"the tools are {some_of(names, _TOOLS_LISTED)}" if names else "there are no tools"
    return f"unknown tool {name!r}{did_you_mean(name, names, 3)}; {known}"


def _action_faults(spec: dict[str, Any], rules: Rules) -> Iterator[str]:
    actions = [key for key in _ACTIONS if key in spec]
    if len(actions) > 1:
        yield f"{' and '.join(actions)} can't be in one step"
    if not spec.get("description", "").strip() and all(spec[key] is True for key in actions):
        yield "it needs a description" + ("" if actions else " or a tool")
    elif not actions and not rules.has_executor:
        yield "it has no tool, so it needs a model, and the model is 'none'"
    if "subgoal" in spec and not rules.has_planner:
        yield "a subgoal needs a model to plan it, and the model is 'none'"
    for key, owners in ONLY_WITH.items():
        if key in spec and spec.keys().isdisjoint(owners):
            yield f"{key} has no effect without {' or '.join(owners)}"


def _control_faults(spec: dict[str, Any]) -> Iterator[str]:
    if isinstance(spec.get("for_each"), str) and not _is_reference(spec["for_each"]):
        yield "for_each must be a list, or exactly one reference such as {{files}}"
    when = spec.get("when", True)
    if isinstance(when, dict) and "code" in when:
        if len(when) > 1 or not isinstance(when["code"], str):
            yield 'when must be just {"code": "an expression"}, with no other key'
    elif isinstance(when, dict):
        if sorted(when) not in (["ref"], ["equals", "ref"], ["not_equals", "ref"]):
            yield 'when must have the key "ref", and at most one of "equals" and "not_equals"'
        elif not _is_reference(when["ref"]):
            yield "when.ref must be exactly one reference, such as {{check.kind}}"
    elif isinstance(when, str) and not _is_reference(when):
        yield 'when must be exactly one reference, {"ref": "{{a.kind}}", "equals": "x"} or {"code": "a > 3"}'


def _is_reference(value: Any) -> bool:
    try:
        return whole_reference(value) is not None
    except BadReference:
        return True  # reported with the step's other references


def _invented(hint: str, tools: Mapping[str, CheckedTool]) -> list[str]:
    """The names in a hint that are no tool's. Only the sub-agent reads a hint, so it may also be prose."""
    names = [name.strip() for name in hint.split(",")]
    if hint in tools or not all(map(_LIKE_A_NAME.fullmatch, names)):
        return []
    known = {*_NO_HINT, *(tool.lower() for tool in tools)}
    return [name for name in names if name.lower().removeprefix("functions.") not in known]


def _assignment_faults(spec: dict[str, Any], rules: Rules, tools: Mapping[str, CheckedTool]) -> Iterator[str]:
    for name in [*spec.get("tools", ()), *_invented(spec.get("tool_hint", ""), tools)]:
        if name not in tools and not is_pattern(name):
            yield _unknown_tool(name, tools)
    for name in spec.get("skills", ()):
        if name not in rules.skills:
            known = f"the skills are {', '.join(rules.skills)}" if rules.skills else "the goal has no skills"
            yield f"unknown skill {name!r}{did_you_mean(name, rules.skills)}; {known}"
    agent, tool = spec.get("agent"), spec.get("tool")
    if agent is not None and agent not in rules.agents:
        known = f"the agents are {', '.join(rules.agents)}" if rules.agents else "the goal has no agents"
        yield f"unknown agent {agent!r}{did_you_mean(agent, rules.agents)}; {known}"
    elif tool is not None and tool in tools:
        if not tools[tool].is_among(spec.get("tools", [tool])):
            yield f"its tool {tool!r} is not among its own tools"
        permitted = rules.agents[agent] if agent is not None else None
        if permitted is not None and not tools[tool].is_among(permitted):
            yield f"the agent {agent!r} may not use the tool {tool!r}"
