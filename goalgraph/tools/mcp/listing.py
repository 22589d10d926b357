"""Reads a server's list of tools leniently. The SDK would refuse the whole list for one odd entry."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from pydantic import ValidationError

from goalgraph.plan.json_schema import schema_fault, validator_of


class Listing:
    """Middleware that mends each listed tool, or leaves it out and says why in `notes`.

    It also takes over the output schemas, because the SDK can't read JavaScript's patterns in them.
    """

    def __init__(self) -> None:
        self.notes: dict[str, str] = {}  # by tool, since the SDK may ask for the list again
        self.output_schemas: dict[str, dict[str, Any]] = {}

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        return {**result, "tools": [tool for entry in result["tools"] if (tool := self._mended(entry))]}

    def _mended(self, entry: Any) -> dict[str, Any] | None:
        given = entry if isinstance(entry, dict) else {}
        tool = {key: value for key, value in given.items() if value is not None}
        name, schema, returns = (
            str(tool.get("name")),
            tool.get("inputSchema") or {},
            tool.pop("outputSchema", None),
        )
        if isinstance(schema, dict) and "object" in str(schema.get("type") or "object").lower():
            tool["inputSchema"] = {key: value for key, value in schema.items() if value is not None}
            tool["inputSchema"]["type"] = "object"
        if fault := _fault_of(tool):
            self.notes[name] = f"its tool {name!r} is left out: {fault}"
            return None
        if isinstance(returns, dict) and (fault := schema_fault(returns) or ""):
            self.notes[name] = (
                f"the results of {name!r} are not checked, as its output schema is faulty: {fault}"
            )
        elif isinstance(returns, dict) and returns:
            self.output_schemas[name] = returns
        return tool

    def check(self, tool: str, result: types.CallToolResult) -> None:
        """Raises ValueError if a result does not fit its tool's output schema."""
        schema = self.output_schemas.get(tool)
        if schema is None or result.is_error:
            return
        if result.structured_content is None and "structured_content" not in result.model_fields_set:
            raise ValueError("the tool has an output schema, but gave no structured content")
        try:
            error = next(validator_of(schema).iter_errors(result.structured_content), None)
        except Exception as fault:  # such as a `$ref` that leads nowhere
            raise ValueError(f"its output schema can't be used: {fault}") from None
        if error:
            raise ValueError(f"{error.json_path}: {error.message}")


def _fault_of(tool: dict[str, Any]) -> str:
    try:
        schema = types.Tool.model_validate(tool, by_name=False).input_schema
    except ValidationError as error:
        details = error.errors()[0]
        return f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
    if schema.get("type") != "object":
        return "its arguments are not an object"
    fields, required = schema.get("properties", {}), schema.get("required", [])
    if not (isinstance(fields, dict) and all(isinstance(field, dict | bool) for field in fields.values())):
        return "the `properties` of its arguments are not schemas"
    if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
        return "`required` in its arguments is not a list of names"
    return ""
