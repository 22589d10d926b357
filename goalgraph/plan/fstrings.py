"""Lets Python 3.11 parse the f-strings of Python 3.12, which code steps may use.

Inside JSON a model prefers single quotes, so it writes f'{order['id']}'. Each f-string is replaced by a tuple
of its expressions, of the same length, so every name keeps its position.
"""

from __future__ import annotations

import re

_STRING_START = re.compile(rb"""([rRbBuUfF]{0,2})('''|\"\"\"|'|")""")
_WORD_OR_COMMENT = re.compile(rb"[\w\x80-\xff]+|#[^\n]*")


def fstrings_as_tuples(source: bytes) -> bytes:
    """The result is only fit for analysis. It does not run like the source."""
    scanner = _Scanner(source)
    scanner.code(0, in_field=False)
    return bytes(scanner.result)


class _Scanner:
    """Each method takes a position, and returns the one at which its part ends."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self.result = bytearray(source)

    def code(self, at: int, *, in_field: bool) -> int:
        source, depth = self._source, 0
        after_fstring = False
        while at < len(source):
            character = source[at : at + 1]
            if string := _STRING_START.match(source, at):
                is_fstring = b"f" in string[1].lower()
                end = self._fstring(string) if is_fstring else self._plain_string(string)
                if after_fstring and not is_fstring:  # the two are one string
                    self._blank(at, end)
                    self.result[at], self.result[end - 1] = b"()"
                at, after_fstring = end, after_fstring or is_fstring
                continue
            if in_field and not depth and character in b"}:!" and source[at : at + 2] != b"!=":
                break
            after_fstring &= character in b" \t\\" or (character == b"\n" and depth > 0)
            depth += (character in b"([{") - (character in b")]}")
            skipped = _WORD_OR_COMMENT.match(source, at)
            at = skipped.end() if skipped else at + 1
        return at

    def _plain_string(self, start: re.Match[bytes]) -> int:
        source, at = self._source, start.end()
        while at < len(source) and not source.startswith(start[2], at):
            at += 2 if source[at : at + 1] == b"\\" else 1
        return min(at + len(start[2]), len(source))

    def _fstring(self, start: re.Match[bytes]) -> int:
        source, at, literal_from = self._source, start.end(), start.start()
        while not source.startswith(start[2], at):
            pair = source[at : at + 2]
            if not pair or (pair[:1] == b"\n" and len(start[2]) == 1):
                raise SyntaxError("the f-string does not end")
            if pair == b"{{" or (pair[:1] == b"\\" and pair != b"\\{"):
                at += 2
            elif pair[:1] == b"{":
                self._blank(literal_from, at + 1)
                at = self.code(at + 1, in_field=True)
                self.result[at : at + 1] = b","
                at = literal_from = at + 1
            else:
                at += 1
        end = at + len(start[2])
        self._blank(literal_from, end)
        self.result[start.start()], self.result[end - 1] = b"()"
        return end

    def _blank(self, start: int, end: int) -> None:
        self.result[start:end] = re.sub(rb"[^\n]", b" ", self._source[start:end])
