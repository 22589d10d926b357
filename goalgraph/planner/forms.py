"""The JSON Schemas that plans and patches are asked for in.

A capable model gets every field. A small one gets a grammar in which the usual faults can't be written: ids
are given, each tool has its own arguments, and a step can refer only to steps before it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from goalgraph.agent.schemas import arguments_schema, closed_object
from goalgraph.models.protocol import ToolSpec

SMALL_IDS = "abcdefgh"

_TEXT: dict[str, Any] = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}
_PLAIN_CHARACTER = r'[^"\\{}\x00-\x1f]'


def steps_schema(agents: Sequence[str], *, nested: bool = True) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": _TEXT,
        "description": _TEXT,
        "expected_output": _TEXT,
        "tool_hint": _TEXT,
        "tool": _TEXT,
        "args": {"type": "object", "additionalProperties": True},
        "ask": _TEXT,
        "subgoal": _TEXT,
        **({"agent": {"type": "string", "enum": list(agents)}} if agents else {}),
        "depends_on": _NAMES,
        "for_each": {"anyOf": [_TEXT, {"type": "array", "items": {}}]},
        **({"steps": steps_schema(agents, nested=False)} if nested else {}),
        "max_failures": {"type": "integer"},
        "when": {"anyOf": [_TEXT, closed_object({"ref": _TEXT, "equals": {}})]},
        "optional": {"type": "boolean"},
        "join": {"type": "string", "enum": ["all", "any"]},
        "locks": _NAMES,
        "output_schema": {"type": "object", "additionalProperties": True},
    }
    return {"type": "array", "items": closed_object(fields, optional=tuple(fields)[1:])}


def plan_schema(agents: Sequence[str]) -> dict[str, Any]:
    return closed_object({"steps": steps_schema(agents), "answer": _TEXT}, optional=("answer",))


def small_plan_schema(
    tools: Sequence[ToolSpec], agents: Sequence[str], most_steps: int | None, *, template: bool
) -> dict[str, Any]:
    """One alternative for each length of plan, because a tuple is the only way to fix each step's id."""
    ids = SMALL_IDS[:most_steps]
    definitions: dict[str, Any] = {}
    lengths = []
    for count, step_id in enumerate(ids, 1):
        definitions[step_id] = small_step_schema(step_id, ids[: count - 1], tools, agents, definitions)
        steps = {"type": "array", "prefixItems": [{"$ref": f"#/$defs/{name}"} for name in ids[:count]]}
        around = _text_pattern(ids[:count])
        answer = {"type": "string", "pattern": f"^{around}{_reference_pattern([step_id])}{around}$"}
        lengths.append(closed_object({"steps": steps, **({"answer": answer} if template else {})}))
    return {"anyOf": lengths, "$defs": definitions}


def small_step_schema(
    step_id: str,
    earlier: Sequence[str],
    tools: Sequence[ToolSpec],
    agents: Sequence[str],
    definitions: dict[str, Any],
) -> dict[str, Any]:
    text = {"type": "string", "pattern": f"^{_text_pattern(earlier)}$"}
    text_name = f"text{len(definitions)}"
    definitions[text_name] = text
    text = {"$ref": f"#/$defs/{text_name}"}
    forms: list[dict[str, Any]] = []
    for index, tool in enumerate(tools):
        args = arguments_schema(tool.parameters, f"t{index}", definitions)
        args["properties"] = {
            name: _argument_schema(schema, text, earlier) for name, schema in args["properties"].items()
        }
        forms.append({"tool": {"const": tool.name}, "args": args})
    if agents:
        forms.append({"agent": {"enum": list(agents)}, "description": text})
    if not tools:
        forms.append({"description": text})
    return {"anyOf": [closed_object({"id": {"const": step_id}, **form}) for form in forms]}


def _argument_schema(schema: Any, text: dict[str, Any], earlier: Sequence[str]) -> Any:
    """The argument's own schema, or a reference to an earlier step."""
    if isinstance(schema, dict) and schema.get("type") == "string" and "enum" not in schema:
        return text
    if not earlier:
        return schema
    return {"anyOf": [schema, {"type": "string", "pattern": f"^{_reference_pattern(earlier)}$"}]}


def _reference_pattern(ids: Sequence[str]) -> str:
    return rf"\{{\{{({'|'.join(ids)})\}}\}}"


def _text_pattern(ids: Sequence[str]) -> str:
    ids = [step_id for step_id in ids if re.fullmatch(r"\w+", step_id, re.ASCII)]
    return f"({_PLAIN_CHARACTER}|{_reference_pattern(ids)})*" if ids else f"{_PLAIN_CHARACTER}*"
