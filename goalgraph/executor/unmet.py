"""How the answer's writer says that the goal was not reached: by a first line, or by a key of its JSON."""

from __future__ import annotations

import re
from typing import Any

from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.agent.prompting import to_json
from goalgraph.agent.schemas import closed_object, embedded, parse_output
from goalgraph.errors import InputError
from goalgraph.models.calls import OnText

_WORD = "UNMET"
_FIRST_LINE = re.compile(rf"[\s*#]*{_WORD}\**:\**[ \t]*(?P<why>[^\n]*)\s*")
_KEY = "_unmet"
_WHY = {"type": ["string", "null"]}
_WHEN = 'If the goal was not reached (a true "no" or "none" does reach it),'


def unmet_request(schema: dict[str, Any] | None) -> str:
    if schema is None:
        return f'{_WHEN} begin with the line "{_WORD}: why", then tell the user what is missing.'
    return f'{_WHEN} invent no values: reply with an object that has "{_KEY}": "why".'


def reply_schema(schema: dict[str, Any], *, by_grammar: bool) -> dict[str, Any]:
    """The answer's schema, with room for the key. A grammar allows no key that is not listed."""
    if not _is_plain_object(schema):
        definitions: dict[str, Any] = {}
        answer = {"anyOf": [embedded(schema, "answer", definitions), {"type": "null"}]}
        return closed_object({_KEY: _WHY, "answer": answer}) | ({"$defs": definitions} if definitions else {})
    if schema.get("additionalProperties", True) is True and not by_grammar:
        return schema
    # Strict modes want every key required, so the key is null in an answer that reaches the goal.
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return {**schema, "properties": {_KEY: _WHY, **properties}, "required": [_KEY, *required]}


def _is_plain_object(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "object" and schema.keys().isdisjoint(("$ref", "anyOf", "oneOf", "allOf"))


def read_answer(text: str, schema: dict[str, Any] | None) -> tuple[Any, str]:
    """The answer in a reply, and why the goal was not reached, if it wasn't. Raises InputError."""
    text, why = text.strip(), ""
    if line := _FIRST_LINE.match(text):
        text, why = text[line.end() :], line["why"].strip("* ") or "the goal was not reached"
    if schema is None:
        return text or why, why
    if f'"{_KEY}"' in text:
        try:
            data = find_json(text, lambda value: isinstance(value, dict) and _KEY in value, "JSON")
        except Unreadable:
            pass
        else:
            why = str(data.pop(_KEY) or why)
            text = to_json(data if _is_plain_object(schema) else data.get("answer", data))
    try:
        return parse_output(text, schema), why
    except InputError:
        if why:
            return None, why
        raise


def without_first_line(on_text: OnText) -> OnText:
    """Passes a stream on, without the line that is meant for the run and not for the user."""
    held: str | None = ""

    def take(piece: str, restart: bool) -> None:
        nonlocal held
        if restart:
            held = ""
            on_text("", True)
        if held is not None:
            held += piece
            line = _FIRST_LINE.match(held)
            if (line and line.end() == len(held)) or _WORD.startswith(held.strip("*# \n")):
                return
            piece, held = held[line.end() :] if line else held, None
        on_text(piece, False)

    return take
