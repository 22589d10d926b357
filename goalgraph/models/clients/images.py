"""Images in messages. They are `image_url` parts, whose address is a `data:` URL or one on the web."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from goalgraph.models.clients.api import Body, parts_of
from goalgraph.models.protocol import Message

_UNSEEN = "\n[An image was left out here, because this model can't see images.]\n"


class Image(NamedTuple):
    url: str
    media_type: str = ""
    data: str = ""  # in base64; empty for an image on the web
    detail: str = "auto"

    @classmethod
    def of(cls, part: Body) -> Image:
        given = part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        url, detail = given["url"], given.get("detail") or "auto"
        if not url.startswith("data:"):
            return cls(url, detail=detail)
        head, _, data = url.removeprefix("data:").partition(",")
        if not head.endswith(";base64"):
            data = b64encode(unquote_to_bytes(data)).decode()
        return cls(url, head.partition(";")[0].lower().replace("/jpg", "/jpeg"), data, detail)


def is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"


def has_images(message: Message) -> bool:
    return isinstance(message.get("content"), list) and any(map(is_image, message["content"]))


def without_images(message: Message) -> Message:
    """The message for a model that can't see, which is told what it misses."""
    if not has_images(message):
        return message
    texts = [_UNSEEN if is_image(part) else part.get("text", "") for part in parts_of(message["content"])]
    return {**message, "content": "".join(texts)}


def images_after_results(messages: Iterable[Message]) -> list[Message]:
    """Moves the images of tool results into a user message, for APIs that take only text in a result.

    That message follows the turn's last result, since nothing may come between the results.
    """
    sent: list[Message] = []
    moved: list[Body] = []
    for message in messages:
        if moved and message["role"] != "tool":
            sent.append({"role": "user", "content": moved})
            moved = []
        if message["role"] == "tool" and has_images(message):
            parts = parts_of(message["content"])
            label = {"type": "text", "text": f"Images from the result of {message['tool_call_id']}:"}
            moved += [label, *filter(is_image, parts)]
            texts = [part.get("text", "") for part in parts if not is_image(part)]
            message = {**message, "content": "\n".join([*texts, "[Its images follow the results.]"])}
        sent.append(message)
    return [*sent, {"role": "user", "content": moved}] if moved else sent
