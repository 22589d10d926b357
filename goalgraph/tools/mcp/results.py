"""Converts the result of an MCP tool to a step's output, so that nothing in it is lost."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import mcp_types as types

from goalgraph.plan.references import as_text
from goalgraph.record.rows import note_blocks
from goalgraph.tools.define.context import Context
from goalgraph.tools.define.tool import ToolError
from goalgraph.tools.execute.context import in_run

_REMARK_CHARS = 1900  # a longer remark would be cut
_MOST_REMARKS = 15
_BESIDE = "_content"  # the field for what came beside structured content, and can't be a remark


def result_value(result: types.CallToolResult, output_schema: dict[str, Any] | None, context: Context) -> Any:
    """The step's output. Raises ToolError if the result reports an error."""
    blocks = [_block(block) for block in result.content]
    structured = result.structured_content
    if result.is_error:
        parts = blocks if structured is None else [*_new_blocks(blocks, structured), structured]
        said = "\n".join(map(as_text, parts))
        raise ToolError(said.strip() or "the tool reported an error and gave no reason")
    if structured is not None:
        value = structured["result"] if _is_wrapped(output_schema or {}) else structured
        return _with_blocks(value, _new_blocks(blocks, structured), context)
    if not all(isinstance(block, types.TextContent) for block in result.content):
        return blocks[0] if len(blocks) == 1 else blocks
    values = list(map(_data_or_text, blocks))
    if len(values) < 2:
        return values[0] if values else None
    if not all(isinstance(value, str) for value in values):
        return _rows(values, context)
    joined = _data_or_text("\n".join(blocks))
    if isinstance(joined, str):
        note_blocks(in_run(context).scope, blocks)
    return joined


def _rows(values: list[Any], context: Context) -> list[Any]:
    """Rows of data. A line such as "3 found" before or after them is no row, so it becomes a remark."""
    first, *middle, last = values
    words = [value for value in (first, last) if isinstance(value, str)]
    if any(isinstance(value, str) for value in middle) or sum(map(len, words)) > _REMARK_CHARS:
        return values
    for text in filter(str.strip, words):
        context.remark(f"the server also said: {text}")
    return [value for value in values if not isinstance(value, str)]


def _new_blocks(blocks: list[Any], structured: Any) -> list[Any]:
    """The blocks that don't just repeat the structured content, one of its fields or one of its rows."""
    fields = list(structured.values()) if isinstance(structured, dict) else [structured]
    rows = [row for field in fields if isinstance(field, list) for row in field]
    known = {_canonical(part) for part in (structured, *fields, *rows)}

    def is_known(block: Any) -> bool:
        with suppress(ValueError, RecursionError, TypeError):
            return _canonical(block) in known or not block.strip() or _canonical(json.loads(block)) in known
        return False

    return [block for block in blocks if not (isinstance(block, str) and is_known(block))]


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _with_blocks(value: Any, blocks: list[Any], context: Context) -> Any:
    """The value keeps its shape if it can: words beside it become a remark, which every model is shown."""
    words = [block for block in blocks if isinstance(block, str) and not block.startswith("data:")]
    text, others = "\n".join(words), [block for block in blocks if block not in words]
    if len(text) > _REMARK_CHARS * (1 if isinstance(value, dict) else _MOST_REMARKS):
        text, others = "", blocks
    for start in range(0, len(text), _REMARK_CHARS):
        context.remark(f"the server also said: {'…' * bool(start)}{text[start : start + _REMARK_CHARS]}")
    if not others:
        return value
    if isinstance(value, dict) and _BESIDE not in value:
        return {**value, _BESIDE: others}
    context.remark(f"the result came with more content, so it is in `result`, beside `{_BESIDE}`", warn=True)
    return {"result": value, _BESIDE: others}


def value_schema(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `result_value` returns."""
    if output_schema is None or not _is_wrapped(output_schema):
        return output_schema
    return {"$defs": output_schema.get("$defs", {}), **output_schema["properties"]["result"]}


def _is_wrapped(schema: dict[str, Any]) -> bool:
    """Whether the value comes inside `{"result": …}`, because the protocol long allowed only objects."""
    fields = schema.get("properties") or {}
    return list(fields) == schema.get("required") == ["result"] and isinstance(fields["result"], dict)


def _data_or_text(text: str) -> Any:
    """Parse text that is JSON, as many servers send, so that references can reach its fields."""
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
