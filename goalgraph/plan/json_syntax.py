"""JSON as people write it: with comments, trailing commas, single quotes and bare keys.

Clean JSON takes one pass of the standard parser. Comments and trailing commas are blanked out in place, so
that the same parser reads the rest and its positions stay true.
"""

from __future__ import annotations

import json
import re
from math import isfinite
from typing import Any

from goalgraph.plan.bounds import MAX_NESTING
from goalgraph.plan.gc import gc_paused

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_COMMENT = r"(?://|\#)[^\n]*+|/\*.*?(?:\*/|\Z)"
_BLANK = r"[\s\ufeff\u200b\x1a]"
# What is kept is matched in long stretches, so that Python is entered only once for each thing removed.
_LENIENCY = re.compile(
    rf"""((?:[^"'/\#,\xa0\ufeff\u200b\x1a]++|{_STRING}|'[^'\n]*+'|,(?!(?:{_BLANK}|(?>{_COMMENT}))*+[\]}}]))*+)
         (?:({_COMMENT}|[,\xa0\ufeff\u200b\x1a])|(["].*|['/]|))""",
    re.DOTALL | re.VERBOSE,
)
_TOKEN = re.compile(rf"({_STRING})(\s*:)?|[{{}}]", re.DOTALL)
_MOST_JSON5_CHARACTERS = 50_000  # its parser reads only some tens of kilobytes a second
_EXPLANATIONS = {
    "Expecting ',' delimiter": "a comma or a closing bracket is missing before this",
    "Expecting ':' delimiter": "a colon is missing before this",
    "Expecting property name enclosed in double quotes": "expected a key in double quotes",
    "Expecting value": "expected a value (text needs double quotes)",
    "Extra data": "there is more after the end of the goal (a batch of goals needs the suffix .jsonl)",
    "Invalid control character at": "a closing quote is missing on this line",
    "Unterminated string starting at": "this quote is never closed",
    "Invalid \\escape": "a backslash must be doubled (or write paths with /)",
    "Invalid \\uXXXX escape": "a backslash must be doubled (or write paths with /)",
}
TOO_DEEP = f"the nesting is deeper than the limit of {MAX_NESTING} levels"


class SyntaxFault(Exception):
    """Why a text can't be read, and where if that is known. Lines and columns count from 1."""

    def __init__(self, cause: str, line: int | None = None, column: int = 1) -> None:
        super().__init__(cause)
        self.cause, self.line, self.column = cause, line, column


class _DuplicateKey(Exception):
    pass


@gc_paused()
def parse_json(text: str) -> Any:
    """Raises SyntaxFault."""
    try:
        data = _parse_leniently(text)
    except RecursionError:
        raise SyntaxFault(TOO_DEEP) from None
    except _DuplicateKey as duplicate:
        raise _duplicate_fault(_blanked(text), duplicate.args[0]) from None
    except ValueError:
        raise SyntaxFault("a number has too many digits") from None
    _check_nesting(data)
    return data


def _parse_leniently(text: str) -> Any:
    try:
        return _loads(text)
    except json.JSONDecodeError as error:
        first_fault = error
    plain = _blanked(text)
    try:
        return _loads(plain, strict=False)
    except json.JSONDecodeError as error:
        fault = error
    if len(text) <= _MOST_JSON5_CHARACTERS and fault.msg.startswith("Expecting"):
        import json5

        try:
            return json5.loads(plain, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError):
            pass
    # A missing quote shows at the end of its own line only when line breaks in strings are refused.
    raise _explained(first_fault if first_fault.msg.startswith("Invalid control") else fault)


def _loads(text: str, *, strict: bool = True) -> Any:
    return json.loads(
        text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite, strict=strict
    )


def _object(pairs: Any) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise _DuplicateKey(key)
            seen.add(key)
    return data


def _finite(written: str) -> float:
    number = float(written)
    if not isfinite(number):
        raise SyntaxFault(f"{written[:40]} is not a number that JSON can hold (write null, or a string)")
    return number


def _blanked(text: str) -> str:
    return _LENIENCY.sub(lambda found: found[1] + (found[3] or re.sub(r"[^\n]", " ", found[2] or "")), text)


def _explained(error: json.JSONDecodeError) -> SyntaxFault:
    text, position = error.doc, error.pos
    if not text[position:].strip():
        return _fault_at(text, len(text.rstrip()), "the text ends too soon: a closing bracket is missing")
    if text[position] in "“”„‘’«":
        return _fault_at(text, position, f'{text[position]} is a typographic quote: JSON needs a straight "')
    return _fault_at(text, position, _EXPLANATIONS.get(error.msg, error.msg))


def _fault_at(text: str, position: int, cause: str) -> SyntaxFault:
    return SyntaxFault(cause, text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position))


def _duplicate_fault(text: str, key: str) -> SyntaxFault:
    cause = f"the key {key[:60]!r} is given twice (a duplicate key)"
    seen = [False]  # for each open object, whether it has had the key
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            seen.append(False)
        elif token[0] == "}" and len(seen) > 1:
            seen.pop()
        elif token[2] and (json.loads(token[1], strict=False) if "\\" in token[1] else token[1][1:-1]) == key:
            if seen[-1]:
                return _fault_at(text, token.start(), cause)
            seen[-1] = True
    return SyntaxFault(cause)


def _check_nesting(data: Any) -> None:
    level = [data] if type(data) in (dict, list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise SyntaxFault(TOO_DEEP)
