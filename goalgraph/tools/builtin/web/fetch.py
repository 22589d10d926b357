"""The `http_fetch` tool, and the rules for which hosts and addresses it may reach.

Each request, redirects included, resolves its host once and connects to the very address that was checked.
"""

from __future__ import annotations

import json
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Any

import httpx2

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import FetchSettings
from goalgraph.plan.images import image_format, image_uri
from goalgraph.plan.text import decode_text, is_binary
from goalgraph.threads import in_thread
from goalgraph.tools.builtin.web import http
from goalgraph.tools.builtin.web.html_text import html_to_text
from goalgraph.tools.define.tool import Tool, ToolError

if TYPE_CHECKING:
    from goalgraph.plan.goal import Goal

Address = IPv4Address | IPv6Address

_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` is wrongly true for the first in older Pythons, and always for the second, Azure's host agent.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def resolve(host: str) -> list[str]:
    """Look up a host's addresses. This blocks."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 address stands for, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = _unwrapped(address)
    if address.version == 6 and address not in _PUBLIC_IPV6:
        return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)


class _HostList:
    """A list of host names, name patterns, addresses and networks from the goal's settings."""

    def __init__(self, entries: list[str], key: str) -> None:
        self.names: list[str] = []
        self.networks: list[IPv4Network | IPv6Network] = []
        for entry in entries:
            try:
                self.networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self.names.append(_name(entry, key))

    def has_name(self, host: str) -> bool:
        with suppress(ValueError):
            if self.has_address(ip_address(host)):
                return True
        return any(fnmatchcase(host, name) for name in self.names)

    def has_address(self, address: Address) -> bool:
        return any(_unwrapped(address) in network for network in self.networks)


def _name(entry: str, key: str) -> str:
    if "/" not in entry and ":" not in entry:
        with suppress(UnicodeError):
            return entry.strip().rstrip(".").lower().encode("idna").decode()
    raise InputError(f"builtins.http_fetch.{key}: {entry!r} is not a host; leave out scheme, port and path")


class HostPolicy:
    """Applies the `hosts` and `private` settings."""

    def __init__(self, settings: FetchSettings) -> None:
        self._written = settings.hosts
        self._hosts = _HostList(settings.hosts or [], "hosts")
        self._private = _HostList(settings.private, "private")
        # An address or `localhost` under `hosts` is allowed even if it is private. Any other name there is
        # not, since its DNS record could be changed to a private address.
        self._private.networks += self._hosts.networks
        self._private.names += [name for name in self._hosts.names if name == "localhost"]

    def check_host(self, host: str) -> None:
        if self._written is not None and not (self._hosts.has_name(host) or self._private.has_name(host)):
            raise ToolError(f"{host} is not among the allowed hosts: {', '.join(self._written) or 'none'}")

    def allowed_addresses(self, host: str, addresses: list[str]) -> list[str]:
        """Those of a host's addresses that may be connected to. Raises ToolError if there are none."""
        if self._private.has_name(host):
            return addresses
        allowed = [
            a for a in addresses if is_public(ip_address(a)) or self._private.has_address(ip_address(a))
        ]
        if not allowed:
            raise ToolError(
                f"{host} is at a private or link-local address ({addresses[0]}), "
                "which is refused unless builtins.http_fetch.private lists it"
            )
        return allowed


_MAX_REDIRECTS = 10
_SECONDS_PER_ADDRESS = 3  # the connect timeout, while the host has other addresses to try
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta[^<>]{1,200}charset|\?xml[^<>]{1,50}encoding)=["']?([\w-]+)""", re.I
)


def _checked_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL:
    try:
        url = base.join(text) if base else httpx2.URL(text.strip())
        valid = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
    except (httpx2.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise ToolError(f"{text[:200]!r} is not an http:// or https:// address")
    if url.userinfo:
        raise ToolError("an address with a user name or a password is not fetched")
    return url


@asynccontextmanager
async def _get(url: httpx2.URL, policy: HostPolicy) -> AsyncIterator[httpx2.Response]:
    host = url.raw_host.decode().rstrip(".").lower()
    policy.check_host(host)
    try:
        found = await in_thread(resolve, host)
    except (OSError, UnicodeError) as error:
        raise ToolError(f"can't find the host {host}: {error}") from None
    *others, last = policy.allowed_addresses(host, found)

    # A bare transport has no redirects, no cookies, and no proxy, which would resolve the host again.
    async with httpx2.AsyncHTTPTransport(verify=await in_thread(http.ssl_context)) as transport:

        async def send(address: str, seconds: float | None) -> httpx2.Response:
            request = httpx2.Request(
                "GET",
                url.copy_with(host=address),
                headers={**http.HEADERS, "Host": url.netloc.decode()},
                extensions={"sni_hostname": host, "timeout": {"connect": seconds}},
            )
            return await transport.handle_async_request(request)

        try:
            for address in others:
                with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                    response = await send(address, _SECONDS_PER_ADDRESS)
                    break
            else:
                response = await send(last, None)
            yield response
        except httpx2.HTTPError as error:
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
    if uri := image_uri(body):
        return uri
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
    policy = HostPolicy(settings)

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
            if truncated and image_format(body):
                raise ToolError(f"{target} is an image that is larger than builtins.http_fetch.max_bytes")
            content = await in_thread(_content, body, media_type, response.charset_encoding, str(target))
            return {
                "url": str(target),
                "content_type": media_type,
                "content": content,
                "truncated": truncated,
            }
        raise ToolError(f"{url} redirects more than {_MAX_REDIRECTS} times")

    return Tool(http_fetch, name="http_fetch", idempotent=True, sends_data=True, timeout=settings.timeout)
