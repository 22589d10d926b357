"""Finding the JSON in a model's reply: in fences, among prose, after reasoning, or with small slips."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from goalgraph.plan.bounds import MAX_NESTING

_END_OF_REASONING = re.compile(r"</(?:think|thinking|thought|reasoning)>\s*(?:\n|(?=[{`]))")
_OPENER = re.compile(r"[{\[]")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|(?<=[\s:,\[{])\'(?:[^\'\\\n]|\\.)*+\'|["{}\[\]]', re.DOTALL)
# How JSON begins, even with slips, as against brackets in prose.
_LIKE_JSON = re.compile(r"""[\[\s]*+(?:\{\s*+(?:["'/]|\w++\s*+:)|["'])""")
_MOST_FALSE_STARTS = 200
_STRING_OR_BARE_REFERENCE = re.compile(r'"(?:[^"\\]|\\.)*+"|(?<=[\s:,\[])(\{\{[\w.\[\]/ -]++\}\})', re.DOTALL)


def _finite(number: str) -> float | str:
    return float(number) if math.isfinite(float(number)) else number


_decode = json.JSONDecoder(strict=False, parse_constant=str, parse_float=_finite).decode


class Unreadable(ValueError):
    """The reply holds no such JSON. The message is written for the model."""


def find_json(text: str, wanted: Callable[[Any], bool], what: str) -> Any:
    """The last wanted value in the text, since drafts come before the final form. Raises Unreadable."""
    try:
        values = [whole_json(text)]
    except ValueError:
        values = list(_values(_END_OF_REASONING.split(text)[-1]))
    for value in reversed(values):
        for candidate in _unwrapped(value):
            if wanted(candidate):
                return candidate
    raise Unreadable(f"the reply holds no {what}")


def whole_json(text: str) -> Any:
    """The value of a text that is JSON and nothing else. Raises ValueError."""
    try:
        value = _decode(text)
    except RecursionError:
        raise _too_deep() from None
    if isinstance(value, dict | list):
        _span_end(text, len(text) - len(text.lstrip()))  # only for its check of the nesting
    return value


def _mended(text: str) -> Any:
    """The value of one bracketed span, with slips such as trailing commas and single quotes put right."""
    try:
        return whole_json(text)
    except ValueError:
        import json_repair

        text = _STRING_OR_BARE_REFERENCE.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], text)
        try:
            return json_repair.loads(text, skip_json_loads=True)
        except (ValueError, RecursionError):
            return None


def _values(text: str) -> Iterator[Any]:
    position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (opener := _OPENER.search(text, position)):
        start = opener.start()
        end, still_open = _span_end(text, start)
        like_json = _LIKE_JSON.match(text, start)
        if not still_open and (like_json or _is_json(text[start:end])):
            yield _mended(text[start:end])
            position = end
        elif like_json and still_open == 1 and text[start] == "{" and _ends_after_value(text):
            yield _mended(text[start:].rstrip("` \n") + "}")
            return
        elif like_json:  # mending this would pass a part off as the whole
            raise Unreadable("the JSON stops before its end, or its quotes or brackets don't match")
        else:
            position, false_starts = start + 1, false_starts + 1


def _span_end(text: str, start: int) -> tuple[int, int]:
    """Where the bracket at `start` closes, or the text's end and how many brackets and quotes are open."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] == '"':
            return len(text), depth + 1
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth > MAX_NESTING:
            raise _too_deep()
        if depth == 0:
            return token.end(), 0
    return len(text), depth


def _too_deep() -> Unreadable:
    return Unreadable(f"the JSON is nested more than {MAX_NESTING} deep")


def _is_json(text: str) -> bool:
    try:
        _decode(text)
    except ValueError:
        return False
    return True


def _ends_after_value(text: str) -> bool:
    return text.rstrip("` \n").endswith(("]", "}", '"'))


def _unwrapped(value: Any, depth: int = 2) -> Iterator[Any]:
    """The value, then what it may be an envelope for: `{"plan": …}`, or a tool call written as text."""
    yield value
    if depth and isinstance(value, dict):
        for inner in value.values():
            if isinstance(inner, str) and inner.lstrip().startswith("{") and _is_json(inner):
                inner = _decode(inner)
            if inner and isinstance(inner, dict | list):
                yield from _unwrapped(inner, depth - 1)
