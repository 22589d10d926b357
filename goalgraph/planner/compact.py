"""The schemas of plans and repairs for a compact model: a local one of a few billion parameters.

llama.cpp makes a grammar of a schema, so whatever these leave out can't be written: a step of no kind or of
two, a tool or an argument that does not exist, or an answer that uses no output. A grammar also fixes the
order of keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from goalgraph.agent.schemas import closed_object

if TYPE_CHECKING:
    from goalgraph.agent.kit import Kit
    from goalgraph.events import Node
    from goalgraph.models.protocol import ToolSpec

_TEXT = {"type": "string"}
_KEYS = {"id", "description", "tool", "args", "code", "depends_on", "tools", "agent", "skills", "on_error"}
_SENTENCE = {**_TEXT, "maxLength": 300}
_CHARACTER = r'[^"\\{}\x00-\x1f]'
_REFERENCE = rf"\{{\{{{_CHARACTER}{{1,80}}\}}\}}"
_TEMPLATE = {**_TEXT, "pattern": f"^{_CHARACTER}{{0,200}}{_REFERENCE}({_CHARACTER}|{_REFERENCE})*$"}
_NO_ITEMS = {"type": "array", "items": _TEXT, "maxItems": 0}
_ANY = {"type": ["string", "number", "boolean", "array", "object", "null"]}


def compact_plan_schema(kit: Kit, tools: Sequence[ToolSpec], *, template: bool) -> dict[str, Any]:
    """Without `template` the plan has no answer, which leaves it to the writer."""
    steps = _steps(kit, tools, _TEXT, kit.goal.limits.max_steps)
    forms = [closed_object({"steps": steps, **({"answer": _TEMPLATE} if template else {})})]
    if template:
        forms.append(closed_object({"steps": _NO_ITEMS, "answer": _TEXT}))
    return {"anyOf": [*forms, closed_object({"steps": _NO_ITEMS, "unmet": _SENTENCE})]}


def is_compact(step: Node) -> bool:
    """Whether these schemas can write the step again, without the loss of a check, a condition or a loop."""
    return step.spec.keys() <= _KEYS


def compact_repair_schema(
    kit: Kit, tools: Sequence[ToolSpec], failed: Sequence[str], *, may_give_up: bool
) -> dict[str, Any]:
    """Failed steps can only be replaced. Given the choice, such a model drops them and claims success."""
    steps = _steps(kit, tools, {"enum": list(failed)}, len(failed))
    giving_up = closed_object({"reason": _SENTENCE, "steps": _NO_ITEMS, "unmet": _SENTENCE})
    repair = closed_object({"reason": _SENTENCE, "steps": steps})
    return {"anyOf": [repair, giving_up]} if may_give_up else repair


def _steps(kit: Kit, tools: Sequence[ToolSpec], step_id: dict[str, Any], most: int | None) -> dict[str, Any]:
    kinds: list[dict[str, Any]] = [{"code": _TEXT}]
    kinds += [{"tool": {"const": tool.name}, "args": _arguments(tool)} for tool in tools]
    if kit.models.has("executor"):
        # Unless it must name a sub-agent's inputs, the model takes it that a sub-agent sees everything.
        inputs = {"type": "array", "items": _TEXT}
        task = {"depends_on": inputs, "tools": _list_of([tool.name for tool in tools])}
        task |= {"agent": {"enum": list(kit.goal.open_agents)}} if kit.goal.open_agents else {}
        kinds.append(task | ({"skills": _list_of(list(kit.skills))} if kit.skills else {}))
    # Saying what a step is for improves the choice of its kind.
    first = {"id": step_id, "description": _TEXT}
    forms = [closed_object(first | kind, ("agent", "skills")) for kind in kinds]
    return {"type": "array", "items": {"anyOf": forms}, "minItems": 1, **({"maxItems": most} if most else {})}


def _arguments(tool: ToolSpec) -> dict[str, Any]:
    """Only their names are fixed, since a reference can stand for a value of any type, at any depth."""
    parameters = tool.parameters
    if "properties" not in parameters or parameters.get("additionalProperties"):
        return {"type": "object", "additionalProperties": True}
    optional = tuple(name for name in parameters["properties"] if name not in parameters.get("required", ()))
    return closed_object(dict.fromkeys(parameters["properties"], _ANY), optional)


def _list_of(names: list[str]) -> dict[str, Any]:
    return {"type": "array", "items": {"enum": names}, "maxItems": len(names)} if names else _NO_ITEMS
