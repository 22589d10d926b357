"""The goal file's JSON Schema. It allows the short forms too, so that editors don't flag them."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from goalgraph.plan.goal import Goal

_TEXT = {"type": "string"}
_ID = {"type": ["string", "integer"]}
# By the function that converts them.
_SHORT_FORMS: dict[str, list[dict[str, Any]]] = {
    "seconds": [{"type": "string", "pattern": r"^\s*[0-9.]", "examples": ["30s", "5m"]}],
    "listed": [_ID],
    "_all_or_none": [{"type": "boolean"}],
    "_byte_count": [{"type": "string", "pattern": r"^\s*[0-9.]", "examples": ["512MB"]}],
    "_decoded": [_TEXT],
    "_flag_or_settings": [{"type": "boolean"}],
    "_id_as_text": [{"type": "integer"}],
    "_needs_by_id": [_ID, {"type": "array", "items": _ID}],
    "_one_text": [{"type": "array", "items": _TEXT}],
    "_one_or_more": [{"type": ["string", "object"]}],
    "_reranker": [{"type": "boolean"}],
    "_scalar_as_text": [{"type": ["number", "boolean"]}],
    "_space_alone": [_TEXT],
    "_transport": [_TEXT],
}


def goal_schema() -> dict[str, Any]:
    schema = Goal.model_json_schema(by_alias=True, schema_generator=_ForEditors)
    plan = schema["$defs"]["Plan"]
    steps = plan["properties"]["steps"]
    plan["properties"]["tasks"] = {**steps, "description": "Another name for `steps`."}
    plan["anyOf"] = [{"required": [name]} for name in ("steps", "tasks")]
    del plan["required"]
    schema["properties"]["plan"]["anyOf"].insert(1, {"type": "array", "items": steps["items"]})
    servers = schema["properties"]["mcpServers"]
    schema["patternProperties"] = {"^servers$": servers, "^(mcp|inputs|globalShortcut|preferences)$": {}}
    # The last two are VS Code's own keywords.
    about = {"title": "A goalgraph goal", "allowComments": True, "allowTrailingCommas": True}
    return {"$schema": _ForEditors.schema_dialect, **schema, **about}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        full = super().function_before_schema(schema)
        short = _SHORT_FORMS.get(getattr(schema["function"]["function"], "__name__", ""))
        return self.get_flattened_anyof([full, *map(dict, short)]) if short else full

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value
