"""Images as JSON data. In a context, a result or an output, an image is a `data:` URI in base64."""

from __future__ import annotations

import base64
import re
import warnings
from collections.abc import Callable
from io import BytesIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic")
_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
    "avif": rb"....ftypavif",
    "heic": rb"....ftyphei[cx]",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
_URI = re.compile(r"data:image/[\w.+-]+;base64,")


def image_format(data: bytes) -> str | None:
    """Such as `png`, by the first bytes, since a file's name and a server's header are often wrong."""
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def open_image(data: bytes) -> Image | None:
    """Parses an image's header. None if it is damaged, or in a format that is not read."""
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):
        try:
            return Image.open(BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"))
        except Exception:  # Pillow raises many kinds for a damaged file
            return None


def image_uri(value: Any) -> str | None:
    """The URI for an image's bytes, a Pillow image or a matplotlib figure. None for anything else."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "PIL" in libraries and hasattr(value, "getpixel"):
        from PIL.ImageOps import exif_transpose

        upright = exif_transpose(value)
        upright = upright.convert("RGB") if value.mode in ("CMYK", "YCbCr", "HSV", "F") else upright
        upright.save(buffer := BytesIO(), "png")
        value = buffer.getvalue()
    elif "matplotlib" in libraries and hasattr(value, "savefig"):
        value.savefig(buffer := BytesIO(), format="png")
        value = buffer.getvalue()
    if isinstance(value, bytes | bytearray) and (name := image_format(bytes(value[:16]))):
        return f"data:image/{name};base64,{base64.b64encode(value).decode()}"
    return None


def with_images_as(value: Any, words: Callable[[str], str]) -> Any:
    """JSON data in which each image is replaced by the words for its URI."""
    if uri := _uri_in(value):
        return words(uri)
    if isinstance(value, dict):
        return {key: with_images_as(item, words) for key, item in value.items()}
    return [with_images_as(item, words) for item in value] if isinstance(value, list) else value


def _uri_in(value: Any) -> str | None:
    """The image that this JSON value is: a URI, or a content block of MCP, LangChain or Anthropic."""
    if isinstance(value, dict) and value.get("type") == "image":
        block = value["source"] if isinstance(value.get("source"), dict) else value
        media_type = block.get("mimeType") or block.get("mime_type") or block.get("media_type")
        data = block.get("data") or block.get("base64")
        value = f"data:{media_type};base64,{data}" if isinstance(data, str) else None
    return value if isinstance(value, str) and _URI.match(value) else None
