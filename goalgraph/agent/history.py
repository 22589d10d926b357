"""A conversation's messages, kept within the model's context window.

The opening (instructions and task) always stays. A turn is a reply with all the responses to it, and is kept
or dropped whole. Dropping goes well below the limit, so that the prefix then stays the same for some turns
and the provider's cache goes on hitting.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from goalgraph.agent.excerpts import Excerpts, excerpt
from goalgraph.agent.prompting import as_data, paragraphs, section
from goalgraph.models.protocol import BYTES_PER_TOKEN, Message, count_tokens
from goalgraph.wording import clipped

_AFTER_DROPPING = 0.6
_SUMMARY_SHARE = 0.15
_SHORTEST_MESSAGE = 400
_WORD = re.compile(r"\w{4,}")


def size(messages: list[Message]) -> int:
    return sum(map(count_tokens, messages))


@dataclass
class _Turn:
    number: int
    messages: list[Message]
    gist: str
    failed: bool
    size: int

    @property
    def responses(self) -> str:
        return "\n".join(message["content"] for message in self.messages[1:])


class History:
    def __init__(self, opening: list[Message], excerpts: Excerpts) -> None:
        self._opening = opening
        self._excerpts = excerpts
        self._turns: list[_Turn] = []
        self._dropped: dict[int, str] = {}  # turn number -> its line in the summary

    def add(self, messages: list[Message], gist: str, *, failed: bool = False) -> None:
        """Add a reply and the responses to it. `gist` stands for them once they are dropped."""
        number = len(self._turns) + len(self._dropped) + 1
        self._turns.append(_Turn(number, messages, gist, failed, size(messages)))

    def messages(self, room: int) -> list[Message]:
        """What to send, in at most `room` tokens if that can be done."""
        if size(self._assembled(room)) > room:
            self._drop_turns(int(room * _AFTER_DROPPING) - size(self._opening))
        return _squeezed(self._assembled(room), room)

    def _assembled(self, room: int) -> list[Message]:
        *instructions, task = self._opening
        if self._dropped:
            lines = "\n".join(line for _, line in sorted(self._dropped.items()))
            summary = as_data("earlier turns", excerpt(lines, int(room * _SUMMARY_SHARE) * BYTES_PER_TOKEN))
            task = {**task, "content": paragraphs(task["content"], section("Done so far, in short", summary))}
        return [*instructions, task, *(message for turn in self._turns for message in turn.messages)]

    def _drop_turns(self, room: int) -> None:
        """Drop failed turns first, then those that share the fewest words with the task, then the oldest."""
        topic = _words(self._opening[-1]["content"])
        used = sum(turn.size for turn in self._turns)
        for turn in sorted(
            self._turns[:-1], key=lambda turn: (not turn.failed, len(topic & _words(turn.responses)))
        ):
            if used <= room:
                break
            used -= turn.size
            self._turns.remove(turn)
            hint = "" if turn.failed else self._excerpts.keep(f"turn {turn.number}", turn.responses)
            self._dropped[turn.number] = f"{turn.number}. {clipped(turn.gist, 300)}{hint}"


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _squeezed(messages: list[Message], room: int) -> list[Message]:
    """The last resort: cut the middle out of the longest texts. The model's own messages stay as they are."""
    cuttable = [message["role"] in ("user", "tool") for message in messages]
    lengths = [len(message["content"]) for message, cut in zip(messages, cuttable, strict=True) if cut]
    most, squeezed = max(lengths), messages
    while size(squeezed) > room and most > _SHORTEST_MESSAGE:
        most = max(most * 4 // 5, _SHORTEST_MESSAGE)
        squeezed = [
            {**message, "content": excerpt(message["content"], most)} if cut else message
            for message, cut in zip(messages, cuttable, strict=True)
        ]
    return squeezed
