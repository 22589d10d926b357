"""A light client for servers that speak OpenAI's chat protocol. It costs no import of litellm."""

from __future__ import annotations

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi

from goalgraph.models.assembly import Assembly
from goalgraph.models.faults import body_error, response_error
from goalgraph.models.protocol import ModelError
from goalgraph.models.side_loop import OnPiece, on_side_loop
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES

_IDLE_SECONDS = 4  # just under the five after which uvicorn and llama.cpp close an idle connection
_LINES_PER_TURN = 32  # so that one stream with much buffered doesn't hold up the others


class Endpoint(NamedTuple):
    base: str
    headers: Mapping[str, str]
    timeout: float | None
    stall_timeout: float | None


class ChatClient:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def send(self, endpoint: Endpoint, body: dict[str, Any], on_text: OnPiece | None) -> dict[str, Any]:
        """The whole completion, however it arrives. Raises ModelError."""
        return await on_side_loop("chat", lambda report: self._exchange(endpoint, body, report), on_text)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await on_side_loop("chat", lambda _: session.close())

    async def _exchange(self, endpoint: Endpoint, body: dict[str, Any], report: OnPiece) -> dict[str, Any]:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        url, proxy = _route_to(endpoint.base)
        try:
            async with asyncio.timeout(endpoint.timeout):
                response = await self._session.post(
                    url,
                    data=json.dumps(body).encode(),
                    headers={"Content-Type": "application/json", **endpoint.headers},
                    proxy=proxy,
                    ssl=_certificates() if url.startswith("https") else True,
                    allow_redirects=False,
                )
            async with response:
                silence = endpoint.stall_timeout if body.get("stream") else endpoint.timeout
                return await _read(response, _lines(response, silence), report)
        except (aiohttp.ClientError, ConnectionError) as error:
            raise ModelError("connection", str(error) or type(error).__name__) from None
        except TimeoutError:
            raise ModelError("timeout", f"no reply within {endpoint.timeout:g} s") from None


async def _read(
    response: aiohttp.ClientResponse, lines: AsyncIterator[str], report: OnPiece
) -> dict[str, Any]:
    if response.status >= 300:
        text = "\n".join([line async for line in lines])
        moved = response.headers.get("Location")
        raise response_error(response.status, f"moved to {moved}" if moved else text, response.headers)
    # The body tells whether it is a stream: servers mislabel theirs, and some ignore `stream`.
    stream, ended = Assembly(), False
    plain: list[str] = []
    data = ""
    try:
        async for line in lines:
            if plain or not line.startswith(("data:", ":", "event:", "id:", "retry:")):
                plain += [line] if line.strip() else []
            elif line.startswith("data:"):
                data += line[5:].strip()
                if data == "[DONE]":
                    ended, data = True, ""
                elif data.endswith("}") and (chunk := _chunk(data)) is not None:  # data may span lines
                    data = ""
                    if text := stream.add(chunk):
                        report(text)
    except (ModelError, aiohttp.ClientError):
        if not ended:  # a server may leave the connection open, or cut it, after the end
            raise
    except (AttributeError, TypeError, KeyError):
        raise ModelError("server", "the stream does not hold chat completion chunks") from None
    if plain and not (ended or stream.finish_reason):
        text = "\n".join(plain)
        if (completion := _chunk(text)) is None:
            raise ModelError("server", f"the reply is not a chat completion: {text}")
        return completion
    if data or not (ended or stream.finish_reason):
        raise ModelError("connection", "the reply broke off before its end")
    return stream.completion()


def _chunk(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    if value.get("error"):
        raise body_error(value["error"])
    return value


async def _lines(response: aiohttp.ClientResponse, silence: float | None) -> AsyncIterator[str]:
    unfinished: list[bytes] = []
    size, ended = 0, False
    while True:
        try:
            # Reading on after the stream's last line lets the connection be used again.
            async with asyncio.timeout(0.1 if ended else silence):
                block = await response.content.readany()
        except TimeoutError:
            raise ModelError("timeout", f"the reply stalled for {silence or 0:g} s") from None
        size += len(block)
        if size > MAX_OUTPUT_BYTES:
            raise ModelError("bad_request", f"the reply is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
        unfinished.append(block)
        if block and b"\n" not in block:
            continue
        lines = b"".join(unfinished).split(b"\n")
        unfinished = [lines.pop()] if block else []
        for number, line in enumerate(lines, 1):
            if line := line.rstrip(b"\r"):
                ended = ended or line in (b"data: [DONE]", b"data:[DONE]")
                yield line.decode(errors="replace").removeprefix("\ufeff")
            if number % _LINES_PER_TURN == 0:
                await asyncio.sleep(0)
        if not block:
            return


def _route_to(base: str) -> tuple[str, str | None]:
    """The URL to post to, and the proxy that the environment names for it."""
    parts = urlsplit(base)
    path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    host = parts.hostname or ""
    proxy = None if host in ("127.0.0.1", "::1", "localhost") else getproxies().get(parts.scheme)
    return parts._replace(path=path).geturl(), None if not proxy or proxy_bypass(host) else proxy


@cache
def _certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE"):  # Python on macOS comes without any
        context.load_verify_locations(certifi.where())
    return context
