"""Tool names as providers accept them, and back."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from goalgraph.hashing import digest

# What OpenAI, Anthropic, Gemini and Bedrock all accept.
_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class ToolNames:
    def __init__(self, names: Iterable[str]) -> None:
        plain = {name: _plain(name) for name in names}
        uses = Counter(plain.values())
        self._wire = {
            name: wire if wire == name or uses[wire] == 1 else f"{wire[:55]}_{digest(ascii(name), 8)}"
            for name, wire in plain.items()
        }
        self._real = {wire: name for name, wire in self._wire.items()}

    def wire(self, name: str) -> str:
        return self._wire.get(name) or _plain(name)

    def real(self, name: str) -> str:
        """Some models write the namespace in which their prompt template lists the tools."""
        if name in self._wire:
            return name
        return self._real.get(name) or self._real.get(name.strip().removeprefix("functions."), name)


def _plain(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if _LEGAL.fullmatch(plain) else (plain if plain[:1].isalpha() else f"tool_{plain}")[:64]
