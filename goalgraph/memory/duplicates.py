"""Whether two facts say the same. In doubt they don't: a twin costs less than a lost fact."""

from __future__ import annotations

import re

from goalgraph.memory.words import written_words

_SAME_MEANING = 0.93
_EMPTY_WORDS = frozenset(("a", "an", "the", "s", "is", "are", "that", "very", "really", "each", "every"))
_TURNING_WORDS = frozenset(
    ("no", "not", "never", "none", "t", "cannot", "without", "only", "except", "unless", "other")
)
# Numbers with their signs, names in code, and symbols, which the words alone don't tell apart.
_EXACT = re.compile(r"[-+]?\b\w*?\d(?:[\w.,:/-]*\w)?|\b\w++(?:[./@]\w+)+|[^\w\s.,;:!?'\"‘’“”()–—-]")


def says_the_same(one: str, other: str, similarity: float | None) -> bool:
    """Whether their telling words are the same, or one only adds words that leave the meaning as it is.

    `similarity` is the cosine of their embeddings, if there are any. It never excuses a changed word:
    embeddings barely tell "staging" from "production", or "five" from "six".
    """
    if sorted(_EXACT.findall(one.casefold())) != sorted(_EXACT.findall(other.casefold())):
        return False
    first, second = _telling_words(one), _telling_words(other)
    subject, _, rest = other.partition(" is ")
    if first in (second, _telling_words(rest) + _telling_words(subject)):
        return True
    if similarity is None or similarity < _SAME_MEANING:
        return False
    shorter, longer = sorted((first, second), key=len)
    remaining = iter(longer)
    return all(word in remaining for word in shorter) and _TURNING_WORDS.isdisjoint({*longer} - {*shorter})


def _telling_words(text: str) -> list[str]:
    # A capital A within a sentence is a name, as in "plan A".
    return [
        word.casefold()
        for position, word in enumerate(written_words(text))
        if word.casefold() not in _EMPTY_WORDS or (position and word == "A")
    ]
