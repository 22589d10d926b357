"""The JSON Schemas that plans and patches are asked for in, from a model that can use every field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from goalgraph.agent.schemas import closed_object

_TEXT: dict[str, Any] = {"type": "string"}
_NAMES = {"type": "array", "items": _TEXT}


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
