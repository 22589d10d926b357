"""`http_fetch`. Each hop resolves its host once and dials the very address that was checked."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import httpx

from goalgraph.plan.text import decode_text, is_binary
from goalgraph.threads import in_thread
from goalgraph.tools.builtin import addresses, http
from goalgraph.tools.builtin.html_text import html_to_text
from goalgraph.tools.definition import Tool, ToolError

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

_MAX_REDIRECTS = 10
_SECONDS_PER_ADDRESS = 3  # while the host has others to try
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta[^<>]{1,200}charset|\?xml[^<>]{1,50}encoding)=["']?([\w-]+)""", re.I
)


def _checked_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text) if base else httpx.URL(text.strip())
        valid = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise ToolError(f"{text[:200]!r} is not an http:// or https:// address")
    if url.userinfo:
        raise ToolError("an address with a user name or a password is not fetched")
    return url


@asynccontextmanager
async def _get(url: httpx.URL, policy: addresses.Policy) -> AsyncIterator[httpx.Response]:
    host = url.raw_host.decode().rstrip(".").lower()
    policy.check_host(host)
    try:
        found = await in_thread(addresses.resolve, host)
    except (OSError, UnicodeError) as error:
        raise ToolError(f"can't find the host {host}: {error}") from None
    *others, last = policy.dialable(host, found)

    # A bare transport follows no redirect, keeps no cookie, and uses no proxy, which would resolve anew.
    async with httpx.AsyncHTTPTransport(verify=await in_thread(http.tls)) as transport:

        async def dial(address: str, seconds: float | None) -> httpx.Response:
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={**http.HEADERS, "Host": url.netloc.decode()},
                extensions={"sni_hostname": host, "timeout": {"connect": seconds}},
            )
            return await transport.handle_async_request(request)

        try:
            for address in others:
                with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                    response = await dial(address, _SECONDS_PER_ADDRESS)
                    break
            else:
                response = await dial(last, None)
            yield response
        except httpx.HTTPError as error:
            raise http.network_error(error, host) from None


def _decoded(body: bytes, charset: str | None) -> str:
    declared = _DECLARED_CHARSET.search(body[:2048])
    charset = (charset or (declared[1].decode() if declared else "")).lower()
    # UTF-8 and Latin-1 are often claimed wrongly, and `decode_text` tells them apart.
    if charset not in ("", "utf-8", "utf8", "iso-8859-1", "latin1", "us-ascii"):
        with suppress(LookupError, ValueError):
            return body.decode(charset, "replace").lstrip("\ufeff")
    return decode_text(body)


def _content(body: bytes, media_type: str, charset: str | None, url: str) -> Any:
    if media_type == "application/pdf" or is_binary(body):
        raise ToolError(f"{url} is {media_type or 'binary data'}, not text")
    text = _decoded(body, charset)
    if media_type.endswith("json"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if "html" in media_type or (not media_type and text.lstrip().lower().startswith(("<!doctype", "<html"))):
        return html_to_text(text, url)
    return text


def make_http_fetch(goal: Goal) -> Tool:
    settings = goal.builtins.http_fetch
    policy = addresses.Policy(settings)

    async def http_fetch(url: str) -> dict[str, Any]:
        """Fetch a web address. Gives `content`: a page as text, or JSON as data.

        Args:
            url: An http:// or https:// address.
        """
        target = _checked_url(url)
        for _ in range(_MAX_REDIRECTS + 1):
            async with _get(target, policy) as response:
                if response.has_redirect_location:
                    target = _checked_url(response.headers["location"], target)
                    continue
                body, truncated = await http.read_body(response, settings.max_bytes)
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            if not response.is_success:
                detail = "" if "html" in media_type else decode_text(body[:1000])
                raise http.status_error(response, str(target), detail)
            content = await in_thread(_content, body, media_type, response.charset_encoding, str(target))
            return {
                "url": str(target),
                "content_type": media_type,
                "content": content,
                "truncated": truncated,
            }
        raise ToolError(f"{url} redirects more than {_MAX_REDIRECTS} times")

    return Tool(http_fetch, name="http_fetch", idempotent=True, timeout=settings.timeout)
