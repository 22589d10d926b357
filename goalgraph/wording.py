"""Short forms that messages and prompts share: a cut text, a plural, the start of a long list."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def count(number: int, noun: str) -> str:
    """Such as `1 step` or `2,000 steps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def capped(lines: Collection[str], most: int) -> list[str]:
    """The first lines, and then one that counts the rest."""
    shown = list(islice(lines, most))
    return shown if len(lines) <= most else [*shown, f"and {len(lines) - most:,} more"]


def some_of(names: Collection[str], most: int) -> str:
    """Such as `a, b and 7 more`."""
    lines = capped(names, most)
    return " ".join([", ".join(lines[:most]), *lines[most:]])
