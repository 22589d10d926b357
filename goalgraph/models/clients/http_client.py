"""The light client: it posts a request in a provider's format, and reads the reply, streamed or whole."""

from __future__ import annotations

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi

from goalgraph.models.clients.api import Api, Body, Stream
from goalgraph.models.clients.errors import body_error, response_error
from goalgraph.models.clients.network_thread import OnPiece, on_network_thread
from goalgraph.models.clients.openai_chat import ChatCompletions
from goalgraph.models.protocol import ModelError
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES

_IDLE_SECONDS = 4  # just under the five after which uvicorn and llama.cpp close an idle connection
_LINES_PER_TURN = 32  # so that one stream with much buffered doesn't hold up the others
_AFTER_THE_END = 0.1  # reading past a stream's last line lets the connection be reused
_MALFORMED = (AttributeError, TypeError, LookupError)


class Endpoint(NamedTuple):
    base: str
    headers: Mapping[str, str]
    timeout: float | None
    stall_timeout: float | None
    api: Api = ChatCompletions()


class HttpClient:
    """Sends requests over one pool of connections, on a network thread."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def send(self, endpoint: Endpoint, body: Body, on_text: OnPiece | None) -> Body:
        """Returns the whole chat completion, whether or not it was streamed. Raises ModelError."""

        async def exchange(report: OnPiece) -> Body:
            url, payload = endpoint.api.request(endpoint.base, body)
            async with self._response(url, endpoint.headers, payload, endpoint.timeout) as response:
                return await _read(response, endpoint, report)

        return await on_network_thread("chat", exchange, on_text)

    async def fetch(self, url: str, headers: Mapping[str, str], payload: Body | None, timeout: float) -> Any:
        """The JSON that a GET returns, or a POST if there is a payload. Raises ModelError and ValueError."""

        async def exchange(_: OnPiece) -> Any:
            async with self._response(url, headers, payload, timeout) as response, asyncio.timeout(timeout):
                return json.loads("".join([line async for line in _lines(response, lambda: timeout)]))

        return await on_network_thread("chat", exchange)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await on_network_thread("chat", lambda _: session.close())

    @asynccontextmanager
    async def _response(
        self, url: str, headers: Mapping[str, str], payload: Body | None, timeout: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        given = {"Content-Type": "application/json", **headers}
        unique = {name.lower(): (name, value) for name, value in given.items()}  # the last of a name counts
        try:
            async with asyncio.timeout(timeout):
                response = await self._session.request(
                    "GET" if payload is None else "POST",
                    url,
                    data=None if payload is None else json.dumps(payload).encode(),
                    headers=dict(unique.values()),
                    proxy=_proxy(url),
                    ssl=_certificates() if url.startswith("https") else True,
                    allow_redirects=False,
                )
            async with response:
                if response.status >= 300:
                    text = "\n".join([line async for line in _lines(response, lambda: timeout)])
                    moved = response.headers.get("Location")
                    raise response_error(
                        response.status, f"moved to {moved}" if moved else text, response.headers
                    )
                yield response
        except (aiohttp.ClientError, ConnectionError) as error:
            raise ModelError("connection", str(error) or type(error).__name__) from None
        except TimeoutError:
            raise ModelError("timeout", f"no reply within {timeout:g} s") from None


async def _read(response: aiohttp.ClientResponse, endpoint: Endpoint, report: OnPiece) -> Body:
    stream = endpoint.api.stream()
    try:
        return await _read_lines(response, endpoint, stream, report)
    except (aiohttp.ClientError, ConnectionError) as lost:
        error = ModelError("connection", str(lost) or type(lost).__name__)
    except ModelError as failed:
        error = failed
    error.abandoned = stream.begun
    raise error


async def _read_lines(
    response: aiohttp.ClientResponse, endpoint: Endpoint, stream: Stream, report: OnPiece
) -> Body:
    def patience() -> float | None:
        """A model may think in silence for minutes, but it does not pause in the middle of its text."""
        if stream.ended:
            return _AFTER_THE_END
        return endpoint.stall_timeout if stream.writing else endpoint.timeout

    # The body tells whether it is a stream: servers mislabel theirs, and some ignore `stream`.
    plain: list[str] = []
    data = ""
    try:
        async for line in _lines(response, patience):
            if plain or not line.startswith(("data:", ":", "event:", "id:", "retry:")):
                plain += [line] if line.strip() else []
            elif line.startswith("data:"):
                data += line[5:].strip()
                if data == "[DONE]":
                    stream.ended, data = True, ""
                elif data.endswith("}") and (chunk := _chunk(data)) is not None:  # data may span lines
                    data, stream.begun = "", True
                    if text := stream.add(chunk):
                        report(text)
    except (ModelError, aiohttp.ClientError):
        if not stream.ended:  # a server may leave the connection open, or cut it, after the end
            raise
    except _MALFORMED:
        raise ModelError("server", "the stream does not hold chat completion chunks") from None
    try:
        if plain and not stream.whole:
            text = "\n".join(plain)
            if (reply := _chunk(text)) is None:
                raise ModelError("server", f"the reply is not a chat completion: {text}")
            return endpoint.api.completion(reply)
        if data or not stream.whole:
            raise ModelError("connection", "the reply broke off before its end")
        return stream.completion()
    except _MALFORMED:
        raise ModelError("server", "the reply holds no message") from None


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


async def _lines(
    response: aiohttp.ClientResponse, patience: Callable[[], float | None]
) -> AsyncIterator[str]:
    """The body's lines. `patience` gives the seconds of silence to allow before the next bytes."""
    unfinished: list[bytes] = []
    size = 0
    while True:
        try:
            async with asyncio.timeout(seconds := patience()):
                block = await response.content.readany()
        except TimeoutError:
            raise ModelError("timeout", f"the reply stalled for {seconds or 0:g} s") from None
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
                yield line.decode(errors="replace").removeprefix("\ufeff")
            if number % _LINES_PER_TURN == 0:
                await asyncio.sleep(0)
        if not block:
            return


def _proxy(url: str) -> str | None:
    """The proxy that the environment names for this address."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    proxy = None if host in ("127.0.0.1", "::1", "localhost") else getproxies().get(parts.scheme)
    return None if not proxy or proxy_bypass(host) else proxy


@cache
def _certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE"):  # Python on macOS ships no certificates
        context.load_verify_locations(certifi.where())
    return context
