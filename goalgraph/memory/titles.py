"""Which documents a text names by their title."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

from goalgraph.memory.words import FILLERS, words, written_words

_QUALIFIER = re.compile(r"\s\([^()]*\)$")
_MOST_WORDS = 16


class Titles:
    def __init__(self, titles: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = {}
        self._beginnings: set[str] = set()
        for title in titles:
            # Prose says "Mercury" for "Mercury (planet)".
            name = words(html.unescape(_QUALIFIER.sub("", title)))
            if len(name) <= _MOST_WORDS and not FILLERS.issuperset(name):
                self._by_name.setdefault(" ".join(name), []).append(title)
                self._beginnings.update(" ".join(name[:length]) for length in range(1, len(name)))

    def named_in(self, text: str) -> list[list[str]]:
        """For each name in the text, the titles that it may stand for. The longest name wins."""
        written = written_words(text)
        folded = [word.casefold() for word in written]
        has_capitals = written[1:] != folded[1:]
        names: dict[str, list[str]] = {}
        start = 0
        while start < len(folded):
            name, end = self._longest_name(folded, start)
            # Where names are capitalised, one word in small letters is just a word.
            if name and not (end == start + 1 and has_capitals and not written[start][0].isupper()):
                names[name] = self._by_name[name]
            start = end
        return list(names.values())

    def _longest_name(self, folded: list[str], start: int) -> tuple[str, int]:
        found = "", start + 1
        for end in range(start + 1, len(folded) + 1):
            phrase = " ".join(folded[start:end])
            if phrase in self._by_name:
                found = phrase, end
            if phrase not in self._beginnings:
                break
        return found
