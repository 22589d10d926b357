"""Helpers for the text of messages and prompts: shortened text, plurals and shortened lists."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice


def clipped(text: str, limit: int) -> str:
    """The text, cut to `limit` characters with `…` if it is longer."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as `1 step` or `2,000 steps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def capped(lines: Collection[str], limit: int) -> list[str]:
    """The first `limit` lines, and then one that counts the rest."""
    shown = list(islice(lines, limit))
    return shown if len(lines) <= limit else [*shown, f"and {len(lines) - limit:,} more"]


def some_of(names: Collection[str], limit: int) -> str:
    """The first `limit` names and a count of the rest, such as `a, b and 7 more`."""
    lines = capped(names, limit)
    return " ".join([", ".join(lines[:limit]), *lines[limit:]])
