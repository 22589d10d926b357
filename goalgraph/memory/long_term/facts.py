"""What a fact may be, and when two facts are surely the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from goalgraph.errors import InputError
from goalgraph.memory.retrieval.words import storable, terms

MAX_FACT_CHARACTERS = 4000
MAX_PINNED = 10
_MAX_TAGS = 20
_LONGEST_TAG = 60
_SYNONYMS = {"each": "every"}
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?[,;:]?")


@dataclass(frozen=True)
class Details:
    """What is said of a fact beside its text. None leaves a detail as it is."""

    date: str | None = None  # the day from which it holds; today, for a new fact
    tags: Sequence[str] | None = None
    pinned: bool | None = None

    def checked(self) -> Details:
        """The details in their stored form. Raises InputError."""
        try:
            day = date.fromisoformat(self.date).isoformat() if self.date else None
        except ValueError:
            raise InputError(f"a fact's date is a day such as 2026-03-31, not {self.date!r:.60}") from None
        return replace(self, date=day, tags=None if self.tags is None else checked_tags(self.tags))


def checked_text(text: str) -> str:
    text = storable(text).strip()
    if not terms(text):
        raise InputError("a fact needs at least one word")
    if len(text) > MAX_FACT_CHARACTERS:
        raise InputError(f"a fact has {MAX_FACT_CHARACTERS} characters at most; this one has {len(text)}")
    return text


def checked_tags(tags: Sequence[str]) -> list[str]:
    """The distinct tags, in lower case. Raises InputError."""
    plain = list(dict.fromkeys(filter(None, (" ".join(storable(tag).lower().split()) for tag in tags))))
    if len(plain) > _MAX_TAGS or any(len(tag) > _LONGEST_TAG for tag in plain):
        raise InputError(f"a fact has {_MAX_TAGS} tags at most, each of up to {_LONGEST_TAG} characters")
    return plain


def is_same_fact(one: str, other: str) -> bool:
    """Whether two facts have the same words, accents, signs and punctuation, in the same order.

    Storing a fact twice costs less than losing one. Embeddings are of no help: they barely tell "staging"
    from "production", or a sentence from its negation.
    """
    return _comparable(one) == _comparable(other)


def _comparable(text: str) -> list[str]:
    written = unicodedata.normalize("NFC", text).rstrip(".!。！ ").split()
    words = []
    for before, word in zip(["", *written], written, strict=False):
        # Case matters in a unit such as "5 Mb", and in a path, a code or an address.
        is_plain = _PLAIN_WORD.fullmatch(word) and not before[-1:].isdigit()
        words.append(word.lower().replace("’", "'") if is_plain else word)
    return [_SYNONYMS.get(word, word) for word in words if word != "the"]
