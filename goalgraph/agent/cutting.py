"""Finds where to cut a long text, so that no item, line or word is left in halves."""

from __future__ import annotations

import re

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)|[\[\]{},]', re.DOTALL)
# Read backwards, a quotation mark inside a string is followed by its backslash.
_REVERSED_JSON_TOKEN = re.compile(r'"(?:[^"]|"(?=\\))*+(?:"|\Z)|[\[\]{},]')


def head_length(text: str, most: int) -> int:
    """The length of the longest start of the text, from half of `most` to `most`, that ends cleanly."""
    return _clean_length(text[:most], _JSON_TOKEN if _is_json(text) else None, "[{")


def tail_length(text: str, most: int) -> int:
    """The same for the end of the text."""
    backwards = text[len(text) - most :][::-1]
    return _clean_length(backwards, _REVERSED_JSON_TOKEN if _is_json(text) else None, "]}")


def page_end(text: str, start: int, most: int) -> int:
    """Where a page that begins at `start` ends."""
    if len(text) - start <= most + most // 10:
        return len(text)
    window = text[start : start + most]
    # From the middle of JSON, strings can't be told from structure. A wrong cut here loses nothing.
    marks = ("}, ", "], ", ", ") if _is_json(text) else ()
    return start + _after_last(window, (*marks, "\n", " "))


def _is_json(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}")


def _clean_length(window: str, tokens: re.Pattern[str] | None, opening: str) -> int:
    """Cuts JSON after the outermost comma in the window's second half, and prose after a line or a word."""
    depth, commas = 0, {}
    for token in tokens.finditer(window) if tokens else ():
        mark = window[token.start()]
        if mark == ",":
            if token.end() * 2 >= len(window):
                commas[depth] = token.end()
        elif mark != '"':
            depth += 1 if mark in opening else -1
    return commas[min(commas)] if commas else _after_last(window, ("\n", " "))


def _after_last(window: str, marks: tuple[str, ...]) -> int:
    for mark in marks:
        if (found := window.rfind(mark, len(window) // 2)) >= 0:
            return found + len(mark)
    return len(window)
