"""A conversation's messages, kept within the model's context window.

Until the window is full they only grow, because providers bind caches and thinking to the earlier messages.
The opening (instructions and task) always stays. A turn is a reply with all the responses to it, and is kept
or dropped whole. Dropping goes well below the limit, so that the prefix then stays the same for some turns
and the provider's cache goes on hitting.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from goalgraph.agent.excerpts import Excerpts, excerpt
from goalgraph.agent.images import shown_in, withheld
from goalgraph.agent.prompting import as_data, paragraphs, section
from goalgraph.models.protocol import BYTES_PER_TOKEN, IMAGE_TOKENS, Message, count_tokens, text_of
from goalgraph.wording import clipped

_AFTER_DROPPING = 0.6
_SUMMARY_SHARE = 0.15
_SHORTEST_DATA = 300
_MOST_IMAGES = 20
_DATA = re.compile(r"(?P<start><(data[-\w]*) source=[^\n]*>\n)(?P<text>.*?)(?P<end>\n</\2>)", re.DOTALL)
_WORD = re.compile(r"\w{4,}")


def size(messages: list[Message]) -> int:
    return sum(map(count_tokens, messages)) + len(shown_in(messages)) * IMAGE_TOKENS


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
    def __init__(self, opening: list[Message], excerpts: Excerpts, goal: str = "") -> None:
        self._goal = goal
        self._summary = ""  # of the dropped turns
        self._opening = opening
        self._excerpts = excerpts
        self._turns: list[_Turn] = []
        self._dropped: dict[int, str] = {}  # turn number -> its line in the summary

    def add(self, messages: list[Message], gist: str, *, failed: bool = False) -> None:
        """Add a reply and the responses to it. `gist` stands for them once they are dropped."""
        number = len(self._turns) + len(self._dropped) + 1
        self._turns.append(_Turn(number, messages, gist, failed, size(messages)))

    def append_to_last(self, text: str) -> None:
        """Add text to the last message, which has not been sent yet."""
        messages = self._turns[-1].messages if self._turns else self._opening
        messages[-1] = {**messages[-1], "content": paragraphs(messages[-1]["content"], text)}

    def messages(self, room: int) -> list[Message]:
        """What to send, in at most `room` tokens if that can be done."""
        self._limit_images(min(max(room // 2 // IMAGE_TOKENS, 1), _MOST_IMAGES))
        if size(self._assembled()) > room:
            before = self._assembled()
            self._drop_turns(int(room * _AFTER_DROPPING) - size(self._opening))
            if self._dropped:
                lines = "\n".join(line for _, line in sorted(self._dropped.items()))
                most = int(room * _SUMMARY_SHARE) * BYTES_PER_TOKEN
                self._summary = section(
                    "Done so far, in short", as_data("earlier turns", excerpt(lines, most))
                )
            self._squeeze(room)
            if self._assembled() != before:
                self._change_all(_without_thinking)
        return self._assembled()

    def _limit_images(self, most: int) -> None:
        """Keep the images of the last turn, then the task's, then the newest. Old ones go several at once."""
        shown = shown_in(self._assembled())
        if len(shown) <= most:
            return
        needed = shown_in([*(self._turns[-1].messages if self._turns else ()), *self._opening])
        ranked = list(dict.fromkeys([*needed, *reversed(shown)]))
        left_out = set(ranked[min(max(len(needed), int(most * _AFTER_DROPPING)), most) :])
        if len(needed) > most:
            self._excerpts.images.warnings.append(
                f"a model was shown only {most} of {len(needed)} images at once, and was told so. "
                "Give each image a step of its own, with `for_each`"
            )
        reason = f"a request holds only {most}"
        self._change_all(lambda message: _without_thinking(withheld(message, left_out, reason)))
        for turn in self._turns:
            turn.size = size(turn.messages)

    def _assembled(self) -> list[Message]:
        *instructions, task = self._opening
        if self._summary:
            task = {**task, "content": paragraphs(task["content"], self._summary)}
        return [*instructions, task, *(message for turn in self._turns for message in turn.messages)]

    def _change_all(self, change: Callable[[Message], Message]) -> None:
        self._opening = list(map(change, self._opening))
        for turn in self._turns:
            turn.messages = list(map(change, turn.messages))

    def _squeeze(self, room: int) -> None:
        """The last resort: cut the middle out of the longest data. Goals, tasks and replies stay whole."""
        opening, turns = self._opening, [turn.messages for turn in self._turns]
        texts = (text_of(message.get("content")) for message in self._assembled())
        most = max(map(len, texts))
        while size(self._assembled()) > room and most > _SHORTEST_DATA:
            most = max(most * 4 // 5, _SHORTEST_DATA)
            self._opening = [self._cut(message, most) for message in opening]
            for turn, messages in zip(self._turns, turns, strict=True):
                turn.messages = [self._cut(message, most) for message in messages]

    def _cut(self, message: Message, most: int) -> Message:
        content = message.get("content")
        if message["role"] not in ("user", "tool") or not isinstance(content, str):
            return message
        if message["role"] == "tool" and not _DATA.search(content):
            return {**message, "content": excerpt(content, most)}

        def shorter(data: re.Match[str]) -> str:
            if data[0] in self._goal:  # the user's own words, though they look like data
                return data[0]
            # An excerpt's offsets would be wrong for a text that is an excerpt already, so it is kept anew.
            return data["start"] + self._excerpts.shortened("cut", data["text"], most) + data["end"]

        return {**message, "content": _DATA.sub(shorter, content)}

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


def _without_thinking(message: Message) -> Message:
    """A signed thinking block is bound to all that came before it, so it is refused after any change."""
    kept = {key: value for key, value in message.items() if key != "thinking_blocks"}
    for key in ("content", "reasoning_details"):
        if isinstance(parts := kept.get(key), list):
            kept[key] = [part for part in parts if not _is_signed_thinking(part)]
    return kept


def _is_signed_thinking(part: Any) -> bool:
    return isinstance(part, dict) and (
        part.get("type") in ("thinking", "redacted_thinking") or "anthropic" in str(part.get("format"))
    )
