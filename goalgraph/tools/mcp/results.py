"""What an MCP tool returned, as the value of a step."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import mcp_types as types

from goalgraph.plan.references import as_text
from goalgraph.tools.definition import ToolError


def value_of(result: types.CallToolResult, output_schema: dict[str, Any] | None) -> Any:
    """Raises ToolError for a result that says it is an error."""
    blocks = [_block(block) for block in result.content]
    structured = result.structured_content
    if result.is_error:
        said = "\n".join(map(as_text, blocks if blocks or structured is None else [structured]))
        raise ToolError(said.strip() or "the tool reported an error and gave no reason")
    if structured is not None:
        return structured["result"] if _wraps(output_schema or {}) else structured
    if all(isinstance(block, types.TextContent) for block in result.content):
        return _data_or_text("\n".join(blocks)) if blocks else None
    return blocks[0] if len(blocks) == 1 else blocks


def value_schema(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `value_of` gives."""
    if output_schema is None or not _wraps(output_schema):
        return output_schema
    return {"$defs": output_schema.get("$defs", {}), **output_schema["properties"]["result"]}


def _wraps(schema: dict[str, Any]) -> bool:
    """Servers put a number, a text or a list into `{"result": …}`, as the protocol long wanted an object."""
    fields = schema.get("properties") or {}
    return list(fields) == schema.get("required") == ["result"] and isinstance(fields["result"], dict)


def _data_or_text(text: str) -> Any:
    """Many servers send JSON as text. As data, references can reach its fields."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _block(block: types.ContentBlock) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return f"data:{block.mime_type};base64,{block.data}"
    if isinstance(block, types.EmbeddedResource):
        resource = block.resource
        if isinstance(resource, types.TextResourceContents):
            return resource.text
        return f"data:{resource.mime_type or 'application/octet-stream'};base64,{resource.blob}"
    return block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"type", "meta"})
