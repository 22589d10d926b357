"""What `http_fetch` and `web_search` share: certificates, reading a body up to a limit, and errors."""

from __future__ import annotations

import os
import ssl
import zlib
from functools import cache

import certifi
import httpx2

from goalgraph.retrying import is_transient, retry_after
from goalgraph.tools.define.tool import Retry, ToolError

HEADERS = {"User-Agent": "goalgraph", "Accept": "*/*", "Accept-Encoding": "gzip"}


@cache
def ssl_context() -> ssl.SSLContext:
    """A context that trusts the certificates named by the environment, or else certifi's.

    The first call blocks.
    """
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        context = httpx2.create_ssl_context()
    else:  # httpx2 would use the system's certificates, which a slim container may lack
        context = ssl.create_default_context(cafile=certifi.where())
    httpx2.AsyncHTTPTransport(verify=context)  # imports httpcore2 here, and not later on the event loop
    return context


async def read_body(response: httpx2.Response, limit: int) -> tuple[bytes, bool]:
    """Return at most `limit` bytes of the body, and whether there were more.

    This decompresses the body itself, because httpx2 would expand a compression bomb in full.
    """
    encoding = response.headers.get("content-encoding", "identity").lower()
    compressed = encoding in ("gzip", "x-gzip", "deflate")
    if encoding in ("br", "zstd") or "," in encoding:
        raise ToolError(f"the server sent the encoding {encoding!r}, which was not asked for")
    decompressor, body = zlib.decompressobj(zlib.MAX_WBITS | 32), bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += decompressor.decompress(chunk, limit + 1 - len(body)) if compressed else chunk
            if len(body) > limit or decompressor.eof:
                break
    except zlib.error:
        raise ToolError("the server's compressed reply is damaged") from None
    return bytes(body[:limit]), len(body) > limit


def status_error(response: httpx2.Response, who: str, detail: str = "") -> ToolError:
    message = f"{who} answered {response.status_code} {response.reason_phrase}".rstrip()
    if detail := " ".join(detail.split())[:300]:
        message += f": {detail}"
    if is_transient(response.status_code):
        return Retry(message, after=retry_after(response.headers))
    return ToolError(message)


def network_error(error: httpx2.HTTPError, who: str) -> ToolError:
    reason = str(error) or type(error).__name__
    kind = ToolError if "CERTIFICATE_VERIFY_FAILED" in reason else Retry
    return kind(f"can't reach {who}: {reason}")
