"""Splits text into words for keyword search. FTS5 sees only these, so no query can hold an operator."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from goalgraph.plan.text import UNSPACED, character_pairs
from goalgraph.tools.define.values import clean_text

# This module finds the words; SQLite only splits them at spaces and stems them.
TOKENIZER = "porter ascii"

_INDIC = "\u0900-\u0963\u0966-\u0dff"  # its vowel signs are not letters to `\w`
_WORD = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{_INDIC}])+)")
_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_ACCENTS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
_MAX_TERMS = 64
_STOP_WORD_TEXT = """
    a about also am an and any are as at be been both but by can could did do does for from had has have he
    her his how i if in into is it its me my of on or our s she should so than that the their them then there
    these they this those to was we were what when where which who whom whose why will with would you your
"""
STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def written_words(text: str) -> list[str]:
    """The words with their case kept and their accents removed. Unspaced scripts give overlapping pairs."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    found: list[str] = []
    for run, word in _WORD.findall(plain):
        found += [word] if word else character_pairs(run)
    return found


def words(text: str) -> list[str]:
    return [word.casefold() for word in written_words(text)]


def keyword_text(text: str) -> str:
    """The text as it is stored in an FTS5 table."""
    return " ".join(written_words(text)).casefold()


def terms(query: str) -> list[str]:
    """A query's distinct words, without stop words unless it has no others."""
    distinct = list(dict.fromkeys(words(query)))
    return ([word for word in distinct if word not in STOP_WORDS] or distinct)[:_MAX_TERMS]


def match_expression(wanted: Iterable[str], operator: str = "OR") -> str:
    """An FTS5 query for the words. A single character of an unspaced script matches pairs that it starts."""
    return f" {operator} ".join(f'"{term}"' + "*" * (len(term) == 1 and term >= "\u3040") for term in wanted)


def storable(text: str) -> str:
    """The text without the characters that UTF-8 or SQLite can't hold."""
    return clean_text(text).replace("\0", "")
