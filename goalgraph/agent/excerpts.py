"""Long outputs reach a model as marked excerpts. It reads the rest with the tool `read_output`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from goalgraph.agent.cutting import head_length, page_end, tail_length
from goalgraph.agent.images import Images
from goalgraph.agent.prompting import as_data, to_json
from goalgraph.plan.references import as_text

EXCERPT_CHARS = 4000  # for a small model, and the least for any other
_MOST_CHARS = 100_000
_MARK_CHARS = 150
_LEAST_CHARS = 120
_MOST_MATCHES = 8


@dataclass(frozen=True)
class InternalTool:
    """A tool that a conversation handles itself. It touches nothing outside, so it needs no guard."""

    name: str
    description: str
    parameters: dict[str, Any]


READ_OUTPUT = InternalTool(
    "read_output",
    "Read more of an output that was shortened: from a character offset, or around a text to find.",
    {
        "type": "object",
        "properties": {"id": {"type": "string"}, "offset": {"type": "integer"}, "find": {"type": "string"}},
        "required": ["id"],
    },
)


def excerpt_size(context_tokens: int) -> int:
    """The characters of one output that a model with this window is shown: about a twelfth of the window."""
    return min(max(context_tokens // 4, EXCERPT_CHARS), _MOST_CHARS)


def _is_worth_cutting(text: str, most: int) -> bool:
    """Whether a cut would save clearly more than its own mark takes."""
    return len(text) > most + most // 10 + _MARK_CHARS


def excerpt(text: str, most: int, hint: str = "") -> str:
    """The start and the end of a long text, with a mark where the middle was."""
    if not _is_worth_cutting(text, most):
        return text
    head, tail = head_length(text, most * 3 // 4), tail_length(text, most // 4)
    mark = (
        f"[shortened: {len(text) - head - tail} of {len(text)} characters left out from offset {head}{hint}]"
    )
    return f"{text[:head]}\n{mark}\n{text[len(text) - tail :]}"


class Excerpts:
    """Shortens long values for one conversation, and keeps their whole text for `read_output`.

    Unless it is `readable`, the model has no such tool, and `other_way` may tell it what to do instead.
    """

    def __init__(
        self, most: int = EXCERPT_CHARS, *, readable: bool = True, images: Images | None = None
    ) -> None:
        self.images = images or Images()
        self.most = most
        self.readable = readable
        self.other_way = ""
        self._texts: dict[str, str] = {}

    @property
    def tools(self) -> list[InternalTool]:
        return [READ_OUTPUT] if self._texts else []

    def keep(self, name: str, text: str) -> str:
        """Keep a whole text. Returns the hint that tells the model how to read it, if it can."""
        if not self.readable:
            return f"; {self.other_way}" if self.other_way else ""
        while self._texts.setdefault(name, text) != text:
            name += "+"
        return f"; {READ_OUTPUT.name} with id {to_json(name)} has the rest"

    def text_of(self, value: Any) -> str:
        """A value as text, with marks in place of its images."""
        text = as_text(value)
        return as_text(self.images.marked(value)) if "image/" in text else text

    def shortened(self, name: str, value: Any, most: int | None = None) -> str:
        text, most = self.text_of(value), most or self.most
        if not _is_worth_cutting(text, most):
            return text
        count = f"; the whole list has {len(value)} items" if isinstance(value, list) else ""
        return excerpt(text, most, count + self.keep(name, text))

    def show(self, source: str, value: Any, *, name: str = "", most: int | None = None) -> str:
        """A value marked as data, and shortened if need be."""
        return as_data(source, self.shortened(name or source, value, most))

    def show_all(self, outputs: dict[str, Any], room: int, labels: dict[str, str] | None = None) -> list[str]:
        """Several values in about `room` characters. Long values get the room that short ones leave."""
        texts = {source: self.text_of(value) for source, value in outputs.items()}
        share = self.most
        for index, length in enumerate(sorted(map(len, texts.values()))):
            share = room // (len(texts) - index)
            if length > share:
                break
            room -= length
        most = min(max(share, _LEAST_CHARS), self.most)
        return [
            self.show((labels or {}).get(name, name), output, name=name, most=most)
            for name, output in outputs.items()
        ]

    def read(self, args: dict[str, Any]) -> str:
        """The result of a `read_output` call. Raises ValueError with a message for the model."""
        name, offset, sought = str(args.get("id")), str(args.get("offset") or 0), args.get("find")
        if name not in self._texts:
            raise ValueError(f"no output has the id {name!r}; the ids are {to_json(list(self._texts))}")
        text = self._texts[name]
        if not offset.isdecimal() or len(offset) > 12 or int(offset) >= len(text):
            raise ValueError(f"offset must be a whole number from 0 to {len(text) - 1}")
        start = int(offset)
        if sought:
            return as_data(name, self._matches(text, str(sought), start))
        end = page_end(text, start, self.most)
        return f"Characters {start} to {end} of {len(text)}:\n{as_data(name, text[start:end])}"

    def _matches(self, text: str, sought: str, start: int) -> str:
        matches = re.compile(re.escape(sought), re.IGNORECASE).finditer(text, start)
        found = list(islice(matches, _MOST_MATCHES + 1))
        reach = min(self.most // _MOST_MATCHES // 2, 500)
        lines = [
            f"[offset {match.start()}] {text[max(match.start() - reach, 0) : match.start() + reach]}"
            for match in found[:_MOST_MATCHES]
        ]
        if len(found) > _MOST_MATCHES:
            lines.append(f"[more matches from offset {found[-1].start()}]")
        return "\n".join(lines) or "[no match]"
