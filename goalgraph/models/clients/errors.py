"""Classifies providers' errors. The HTTP status decides, except where providers are known to misuse it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from goalgraph.models.protocol import ErrorKind, ModelError
from goalgraph.retrying import retry_after

_ERROR_PATTERNS: dict[ErrorKind, str] = {
    "quota": r"insufficient_quota|insufficient (balance|credits)|credit balance is too low",
    "tool_use_failed": r"tool_use_failed|tool call validation failed",
    "context_length": (
        r"context.(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
        r"|input token count.{0,40}exceeds|maximum prompt length|reduce the length"
    ),
    "unsupported": r"not support (tools|function)|support tool use|enable-auto-tool-choice|requires --jinja",
    "auth": r"api.key.(not.valid|invalid|expired)|(invalid|incorrect|missing).{0,12}api.?key",
    "not_found": (
        r"model_not_found|(invalid|unknown|not a valid) model|decommissioned"
        r"|model\b.{0,80}\b(not exist|not found)"
    ),
}
_HINTED_WAIT = re.compile(r"(?:retryDelay\W{2,8}|(?:try again|retry) in )(\d+\.?\d*) ?(ms|s)", re.IGNORECASE)


def response_error(status: int, body: str, headers: Mapping[str, str] | None = None) -> ModelError:
    """The ModelError for an HTTP error response."""
    kind = _kind(status, body[:10_000].lower())
    asked = retry_after(headers or {})
    wait = _hinted_wait(body) if asked is None else asked
    return ModelError(kind, f"HTTP {status}: {_message(body)}", retry_after=wait)


def body_error(error: Any) -> ModelError:
    """The ModelError for an error inside a successful response, such as one in the middle of a stream."""
    codes = [error.get(key) for key in ("code", "status_code", "status")] if isinstance(error, dict) else []
    status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
    text = json.dumps({"error": error})
    if status is None:
        status = 429 if "rate_limit" in text else 400 if "invalid_request" in text else 500
    return response_error(status, text)


def _kind(status: int, text: str) -> ErrorKind:
    worded = next((kind for kind, wording in _ERROR_PATTERNS.items() if re.search(wording, text)), None)
    if status == 402 or worded == "quota":
        return "quota"
    # llama.cpp says this when parallel requests have filled its shared cache; fewer at once will fit.
    if status == 429 or (status == 500 and "context size has been exceeded" in text):
        return "rate_limit"
    if status in (401, 403):
        return "bad_request" if re.search("moderation|flagged", text) else "auth"
    if status in (408, 409, 498) or status >= 500:
        return worded if worded in ("context_length", "unsupported") else "server"
    if status == 404:
        return "unsupported" if worded == "unsupported" else "not_found"
    return worded or ("context_length" if status == 413 else "not_found" if status < 400 else "bad_request")


def _message(body: str) -> str:
    """The message inside a JSON error, or else the body without its markup."""
    value: Any = body
    start = re.search(r'\{\s*"', body)
    with suppress(ValueError, RecursionError):
        value = json.JSONDecoder().raw_decode(body, start.start())[0] if start else body
    while isinstance(value, dict):
        upstream = value["metadata"].get("raw") if isinstance(value.get("metadata"), dict) else None
        inner = upstream or value.get("error") or value.get("message") or value.get("detail")
        value = (
            value["message"] if isinstance(inner, str) and not upstream and value.get("message") else inner
        )
    text = body if value is None else value if isinstance(value, str) else json.dumps(value)
    if text.lstrip().startswith("<"):
        text = re.sub(r"<[^<>]*>", " ", text)
    return " ".join(text.split()) or "no explanation"


def _hinted_wait(body: str) -> float | None:
    hint = _HINTED_WAIT.search(body)
    return float(hint[1]) / (1000 if hint[2] == "ms" else 1) if hint else None
