"""What `http_fetch` and `web_search` share: TLS, a bounded read, and the meaning of a status."""

from __future__ import annotations

import ssl
import zlib
from functools import cache

import httpx

from goalgraph.retrying import is_passing, retry_after
from goalgraph.tools.definition import Retry, ToolError

HEADERS = {"User-Agent": "goalgraph", "Accept": "*/*", "Accept-Encoding": "gzip"}


@cache
def tls() -> ssl.SSLContext:
    """It blocks, the first time."""
    context = httpx.create_ssl_context()
    httpx.AsyncHTTPTransport(verify=context)  # the first one imports httpcore, which would hold up the loop
    return context


async def read_body(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """At most `limit` bytes, and whether there were more. httpx's own decoding would unpack a bomb whole."""
    encoding = response.headers.get("content-encoding", "identity").lower()
    packed = encoding in ("gzip", "x-gzip", "deflate")
    if encoding in ("br", "zstd") or "," in encoding:
        raise ToolError(f"the server sent the encoding {encoding!r}, which was not asked for")
    unpacker, body = zlib.decompressobj(zlib.MAX_WBITS | 32), bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += unpacker.decompress(chunk, limit + 1 - len(body)) if packed else chunk
            if len(body) > limit or unpacker.eof:
                break
    except zlib.error:
        raise ToolError("the server's compressed reply is damaged") from None
    return bytes(body[:limit]), len(body) > limit


def status_error(response: httpx.Response, who: str, detail: str = "") -> ToolError:
    message = f"{who} answered {response.status_code} {response.reason_phrase}".rstrip()
    if detail := " ".join(detail.split())[:300]:
        message += f": {detail}"
    if is_passing(response.status_code):
        return Retry(message, after=retry_after(response.headers))
    return ToolError(message)


def network_error(error: httpx.HTTPError, who: str) -> ToolError:
    reason = str(error) or type(error).__name__
    kind = ToolError if "CERTIFICATE_VERIFY_FAILED" in reason else Retry
    return kind(f"can't reach {who}: {reason}")
