"""How the answer's writer says that the goal was not reached: by a first line, or by a key of its JSON."""

from __future__ import annotations

import re
from typing import Any

from goalgraph.agent.json_text import Unreadable, find_json
from goalgraph.agent.prompting import to_json
from goalgraph.agent.schemas import closed_object, embedded, parse_output, schema_violations
from goalgraph.errors import InputError
from goalgraph.models.calls import OnText

_WORD = "UNMET"
_FIRST_LINE = re.compile(rf"[\s*#]*{_WORD}\**:\**[ \t]*(?P<why>[^\n]*)\s*")
_KEY = "_unmet"
_INNER_REFERENCE = re.compile(r'"\$ref": "#(?!/\$defs/|/definitions/)')
_WHEN = 'If the goal was not reached (a true "no" or "none" does reach it),'


def unmet_request(schema: dict[str, Any] | None) -> str:
    """`schema` is that of the reply."""
    if schema is None:
        return f'{_WHEN} begin with the line "{_WORD}: why", then tell the user what is missing.'
    if _KEY in schema.get("properties", ()):
        return f'{_WHEN} say why in "{_KEY}", and give a null "answer" rather than invent a value.'
    return f'{_WHEN} invent no values: reply with an object that has "{_KEY}": "why".'


def reply_schema(schema: dict[str, Any], *, by_grammar: bool) -> dict[str, Any]:
    """The schema of the writer's reply. Where the answer's own would force values, it gets an envelope.

    A grammar allows no key that is not listed. A schema that points into itself can't be moved.
    """
    is_open = schema.get("type") == "object" and schema.get("additionalProperties", True) is True
    if (is_open and not by_grammar) or _INNER_REFERENCE.search(to_json(schema)):
        return schema
    definitions: dict[str, Any] = {}
    answer = {"anyOf": [embedded(schema, "answer", definitions), {"type": "null"}]}
    envelope = closed_object({_KEY: {"type": ["string", "null"]}, "answer": answer})
    return {**envelope, "$defs": definitions} if definitions else envelope


def read_answer(text: str, schema: dict[str, Any] | None, *, in_envelope: bool) -> tuple[Any, str]:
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
            said = data.pop(_KEY)
            why = str(said) if said and str(said).lower() not in ("null", "none") else why
            text = to_json(data.get("answer", data) if in_envelope else data)
    try:
        if text == "null" and schema_violations(None, schema):  # it would pass for a string
            raise InputError(f'the answer is null, and "{_KEY}" does not say why')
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
