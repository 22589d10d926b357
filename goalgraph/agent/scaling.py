"""Brings an image into a form that every provider takes: upright, not too large, and in a common format."""

from __future__ import annotations

import base64
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from goalgraph.plan.images import image_format, open_image

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_SIDE = 2000  # pixels. Anthropic takes no more in a request with many images
_MOST_BYTES = 700_000  # so that 20 images fit Gemini's 20 MB
_COMMON = ("png", "jpeg", "webp")
_ORIENTATION = 0x0112  # the EXIF tag


class Facts(NamedTuple):
    words: str  # such as "PNG, 640x480"
    fault: str = ""  # why no model can be shown it
    change: str = ""  # what a model that is shown it should know


def _bytes_of(uri: str) -> bytes:
    try:
        return base64.b64decode(uri.partition(",")[2] + "==")
    except ValueError:
        return b""


def facts_of(uri: str) -> Facts:
    """What an image is. Only its header is parsed."""
    data = _bytes_of(uri)
    name = image_format(data)
    image = open_image(data) if name else None
    if image is None:
        kind = (name or uri[len("data:image/") : uri.index(";")][:20]).upper()
        if name in _COMMON and len(data) <= _MOST_BYTES:  # a provider may read more than Pillow does
            return Facts(kind)
        return Facts(kind, "it is damaged or too large, or not a PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF")
    changes = ["only its first frame or page"] if getattr(image, "is_animated", False) else []
    if max(image.size) > _LONGEST_SIDE:
        changes.append(f"scaled to {_LONGEST_SIDE / max(image.size):.0%}")
    return Facts(f"{str(name).upper()}, {image.width}x{image.height}", change=", ".join(changes))


def fitted(uri: str) -> str | None:
    """The URI to send, or None if the image proves to be damaged. This blocks."""
    data = _bytes_of(uri)
    name, image = image_format(data), open_image(data)
    try:
        if image is not None and (
            name not in _COMMON
            or len(data) > _MOST_BYTES
            or max(image.size) > _LONGEST_SIDE
            or getattr(image, "is_animated", False)
            or (name == "jpeg" and (image.mode == "CMYK" or image.getexif().get(_ORIENTATION, 1) != 1))
        ):
            data = _encoded(image, lossless=name != "jpeg")
    except Exception:
        return None
    return f"data:image/{image_format(data)};base64,{base64.b64encode(data).decode()}"


def _encoded(image: Image, *, lossless: bool) -> bytes:
    from PIL import Image, ImageOps

    if image.mode.startswith("I;16"):  # a plain conversion would clip all but the darkest to white
        image = image.convert("I").point(lambda level: level / 256)
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    upright.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    for quality in [*([None] if lossless else []), 90, 75, 55, 35, 15, 5]:
        flat.save(
            buffer := BytesIO(), **({"format": "jpeg", "quality": quality} if quality else {"format": "png"})
        )
        if buffer.tell() <= _MOST_BYTES:
            break
    return buffer.getvalue()
