"""Estimates token counts without a tokenizer, for budgets and for servers that report no usage."""

from __future__ import annotations

import json
from typing import Any

from goalgraph.models.protocol import Request

# English prose has about four bytes a token, JSON and Chinese about three.
BYTES_PER_TOKEN = 3


def count_tokens(value: Any) -> int:
    """An estimate for text or JSON data that errs on the high side."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def request_tokens(request: Request) -> int:
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    return count_tokens([request.messages, tools, request.schema])
