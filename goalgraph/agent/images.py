"""Images in a conversation.

A message's text holds a short mark in place of each image, such as `[image 3fa85f64: PNG, 640x480]`. The
history, the journal and recordings have only that text. The image is put after its mark as a request leaves.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from goalgraph.agent.scaling import facts_of, fitted
from goalgraph.hashing import digest
from goalgraph.models.protocol import Message
from goalgraph.plan.images import with_images_as
from goalgraph.threads import in_thread

_OPENING = "[image "
_SHOWN = re.compile(r"\[image ([0-9a-f]{8}): ([^\].\n]*)\]")
_ANY_MARK = re.compile(r"\[?image ([0-9a-f]{8})(?:: [^\]\n]*)?\]?")
_DAMAGED = " [It is damaged, so it can't be shown.]"


def _carries_images(message: Message) -> bool:
    content = message.get("content")
    return message["role"] in ("user", "tool") and isinstance(content, str) and _OPENING in content


def shown_in(messages: Iterable[Message]) -> list[str]:
    """The ids of the images that these messages show, in order."""
    marks = (mark for m in messages if _carries_images(m) for mark in _SHOWN.finditer(m["content"]))
    return list(dict.fromkeys(mark[1] for mark in marks))


def withheld(message: Message, ids: Collection[str], reason: str) -> Message:
    """The message with these images no longer shown, and their marks saying why."""
    if not _carries_images(message):
        return message

    def changed(mark: re.Match[str]) -> str:
        return f"{mark[0][:-1]}. Not shown: {reason}]" if mark[1] in ids else mark[0]

    return {**message, "content": _SHOWN.sub(changed, message["content"])}


class Images:
    """The images of one conversation.

    `helper` says who can see them, if this model can't. `sources` gives the run's values that may hold one.
    """

    def __init__(
        self,
        *,
        can_see: bool = False,
        who: str = "model",
        helper: str = "",
        sources: Callable[[], Iterable[Any]] = tuple,
    ) -> None:
        self._sources = sources
        self._sought: set[str] = set()
        self._can_see, self._who, self._helper = can_see, who, helper
        self.warnings: list[str] = []  # for the user
        self._uris: dict[str, str] = {}
        self._marks: dict[str, str] = {}
        self._fitted: dict[str, str | None] = {}

    def marked(self, value: Any) -> Any:
        """JSON data with a mark in place of each image."""
        return with_images_as(value, self._mark)

    def _recall(self, ids: set[str]) -> None:
        """Find the images of marks made elsewhere: in an earlier round, or in another model's words."""
        self._sought |= ids
        for value in self._sources():
            with_images_as(value, lambda uri: self._mark(uri) if digest(uri, 8) in ids else "")

    def restored(self, value: Any) -> Any:
        """What a model wrote, with the image in place of each string that is just its mark."""
        if not self._uris:
            return value
        if isinstance(value, str):
            mark = _ANY_MARK.fullmatch(value.strip())
            return self._uris.get(mark[1], value) if mark else value
        if isinstance(value, dict):
            return {key: self.restored(item) for key, item in value.items()}
        return list(map(self.restored, value)) if isinstance(value, list) else value

    def _mark(self, uri: str) -> str:
        name = digest(uri, 8)
        if name not in self._marks:
            self._uris[name], self._marks[name] = uri, f"{_OPENING}{name}: {self._about(uri)}]"
        return self._marks[name]

    def _about(self, uri: str) -> str:
        facts = facts_of(uri)
        if facts.fault:
            self.warnings.append(f"an image ({facts.words}) was not shown to a model: {facts.fault}")
            return f"{facts.words}. Not shown: {facts.fault}"
        if self._can_see:
            if "first frame" in facts.change:
                self.warnings.append(
                    f"a model was shown only the first frame or page of an image ({facts.words})"
                )
            return ", ".join(filter(None, [facts.words, facts.change]))
        if not self._helper:
            self.warnings.append(
                f"the {self._who}'s model can't see images, and was told that one was left out. "
                'If it can see, set "vision": true in its settings'
            )
        advice = f"{self._helper} can" if self._helper else "don't guess what it shows"
        if self._who == "executor":
            advice += ". To give it to a tool, write this whole mark as the argument"
        return f"{facts.words}. Not shown: you can't see images; {advice}"

    async def attached(self, messages: list[Message]) -> list[Message]:
        """The messages to send, with each image after the first mark that shows it."""
        if not (self._can_see and (shown := set(shown_in(messages)))):
            return messages
        if unknown := shown - self._uris.keys() - self._sought:
            self._recall(unknown)
        waiting = shown & self._uris.keys()
        for name in sorted(waiting - self._fitted.keys()):
            self._fitted[name] = await in_thread(fitted, self._uris[name])
            if self._fitted[name] is None:
                self.warnings.append("an image was not shown to a model: it is damaged")
        return [self._with_parts(m, waiting) if _carries_images(m) else m for m in messages]

    def _with_parts(self, message: Message, waiting: set[str]) -> Message:
        text, start = message["content"], 0
        parts: list[dict[str, Any]] = []
        for mark in _SHOWN.finditer(text):
            if mark[1] in waiting:
                waiting.remove(mark[1])
                url = self._fitted[mark[1]]
                parts.append({"type": "text", "text": text[start : mark.end()] + ("" if url else _DAMAGED)})
                parts += [{"type": "image_url", "image_url": {"url": url}}] if url else []
                start = mark.end()
        if not parts:
            return message
        parts += [{"type": "text", "text": text[start:]}] if text[start:].strip() else []
        has_image = any(part["type"] == "image_url" for part in parts)
        return {**message, "content": parts if has_image else "".join(part["text"] for part in parts)}
