"""Splits a document's sections into overlapping passages, at paragraphs or sentences where possible."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from goalgraph.memory.retrieval.words import storable
from goalgraph.wording import clipped

_BREAKS = tuple(map(re.compile, (r"\n\s*\n", r"[.!?][\"'”’)]?\s+|[。！？]", r"\n", r"\s+")))
_OVERLAP_SHARE = 6
_LONGEST_TITLE = 300


class Section(NamedTuple):
    """A part of a document that no passage crosses: the text under a heading, a page or a record."""

    title: str
    text: str
    place: int | str  # a number is the first line, and chunks count on from it; a string is used as is
    headings: tuple[str, ...] = ()


class Chunk(NamedTuple):
    """A passage as it is indexed."""

    title: str
    text: str
    place: str

    @property
    def embedded(self) -> str:
        return f"{self.title}\n{self.text}"


def split_section(section: Section, size: int) -> Iterator[Chunk]:
    """Splits a section into chunks of at most `size` characters. Each starts with the section's headings."""
    title = storable(clipped(" ".join(section.title.split()), _LONGEST_TITLE))
    lead = clipped(" > ".join(section.headings), size // 4) + "\n" if section.headings else ""
    lines = counted_to = 0
    for start, end in _spans(section.text, size - len(lead)):
        lines, counted_to = lines + section.text.count("\n", counted_to, start), start
        place = section.place + lines if isinstance(section.place, int) else section.place
        yield Chunk(title, storable(lead + section.text[start:end].rstrip()), str(place))


def _spans(text: str, size: int) -> Iterator[tuple[int, int]]:
    start, last = 0, len(text.rstrip())
    while start < last:
        while text[start].isspace():
            start += 1
        if last - start <= size:
            yield start, last
            return
        end = (_breaks(text, start + size // 2, start + size) or [start + size])[-1]
        yield start, end
        back = end - size // _OVERLAP_SHARE
        start = (_breaks(text, back, back + len(text[back:end].rstrip()) - 1) or [back])[0]


def _breaks(text: str, low: int, high: int) -> list[int]:
    """The positions after each break in this range, for the strongest kind of break that occurs in it."""
    for pattern in _BREAKS:
        if found := [gap.end() for gap in pattern.finditer(text, low, high)]:
            return found
    return []
