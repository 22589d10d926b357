"""Whether two facts say the same. In doubt they don't: a twin costs less than a lost fact."""

from __future__ import annotations

import re

from goalgraph.memory.words import written_words

_SAME_MEANING = 0.93
_EMPTY_WORDS = frozenset(("a", "an", "the", "s", "is", "are", "that", "very", "really"))
_TURNING_WORDS = frozenset(
    ("no", "not", "never", "none", "t", "cannot", "without", "only", "before", "after", "from", "to", "was")
)
# Embeddings barely tell these apart: numbers with their signs, names in code, symbols.
_EXACT = re.compile(r"[-+]?\w*\d(?:[\w.,:/-]*\w)?|\w+(?:[_./@]\w+)+|[^\w\s.,;:!?'\"‘’“”()–—-]")


def says_the_same(one: str, other: str, similarity: float | None) -> bool:
    """`similarity` is the cosine of their embeddings, if there are any."""
    if _EXACT.findall(one.casefold()) != _EXACT.findall(other.casefold()):
        return False
    first, second = _telling_words(one), _telling_words(other)
    if [word.casefold() for word in first] == [word.casefold() for word in second]:
        return True
    if similarity is None or similarity < _SAME_MEANING:
        return False
    names = {word.casefold() for word in first + second if not word.islower()} | _TURNING_WORDS
    return _among(first, names) == _among(second, names) and not _swapped(first, second)


def _telling_words(text: str) -> list[str]:
    found = written_words(text)
    # A capital A within a sentence is a name, as in "plan A".
    return [w for n, w in enumerate(found) if w.casefold() not in _EMPTY_WORDS or (n and w.isupper())]


def _among(words: list[str], wanted: frozenset[str] | set[str]) -> list[str]:
    return [word.casefold() for word in words if word.casefold() in wanted]


def _swapped(first: list[str], second: list[str]) -> bool:
    """As in "tea over coffee" and "coffee over tea"."""
    shared = {word.casefold() for word in first} & {word.casefold() for word in second}
    return _among(first, shared) != _among(second, shared)
