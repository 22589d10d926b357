"""A light client for servers that speak OpenAI's chat protocol. It avoids the slow import of litellm."""

from __future__ import annotations

import asyncio
import json
import os
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi

from goalgraph.models.clients.errors import body_error, response_error
from goalgraph.models.clients.network_thread import OnPiece, on_network_thread
from goalgraph.models.protocol import ModelError, text_of
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES

_IDLE_SECONDS = 4  # just under the five after which uvicorn and llama.cpp close an idle connection
_LINES_PER_TURN = 32  # so that one stream with much buffered doesn't hold up the others

# Fields that arrive in pieces. Any other text, such as a role or a signature, arrives whole and may repeat.
_STREAMED_FIELDS = frozenset({"reasoning", "reasoning_content", "refusal", "thinking", "text", "summary"})


class Endpoint(NamedTuple):
    base: str
    headers: Mapping[str, str]
    timeout: float | None
    stall_timeout: float | None


class ChatClient:
    """Sends chat requests over one pool of connections, on a network thread."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def send(self, endpoint: Endpoint, body: dict[str, Any], on_text: OnPiece | None) -> dict[str, Any]:
        """Returns the whole completion, whether or not it was streamed. Raises ModelError."""
        return await on_network_thread("chat", lambda report: self._exchange(endpoint, body, report), on_text)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await on_network_thread("chat", lambda _: session.close())

    async def _exchange(self, endpoint: Endpoint, body: dict[str, Any], report: OnPiece) -> dict[str, Any]:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        url, proxy = _url_and_proxy(endpoint.base)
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
                stall_timeout = endpoint.stall_timeout if body.get("stream") else endpoint.timeout
                return await _read(response, _lines(response, stall_timeout), report)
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
    stream, ended = StreamAccumulator(), False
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


async def _lines(response: aiohttp.ClientResponse, stall_timeout: float | None) -> AsyncIterator[str]:
    unfinished: list[bytes] = []
    size, ended = 0, False
    while True:
        try:
            # Reading past the stream's last line lets the connection be reused.
            async with asyncio.timeout(0.1 if ended else stall_timeout):
                block = await response.content.readany()
        except TimeoutError:
            raise ModelError("timeout", f"the reply stalled for {stall_timeout or 0:g} s") from None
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


def _url_and_proxy(base: str) -> tuple[str, str | None]:
    """The URL to post to, and the proxy that the environment names for it."""
    parts = urlsplit(base)
    path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    host = parts.hostname or ""
    proxy = None if host in ("127.0.0.1", "::1", "localhost") else getproxies().get(parts.scheme)
    return parts._replace(path=path).geturl(), None if not proxy or proxy_bypass(host) else proxy


@cache
def _certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.get("SSL_CERT_FILE"):  # Python on macOS ships no certificates
        context.load_verify_locations(certifi.where())
    return context


class StreamAccumulator:
    """Joins the chunks of a streamed chat completion into the form of an unstreamed one."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._usage: dict[str, Any] = {}
        self._fields: dict[str, Any] = {}
        self._content: list[Any] = []
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_StreamedToolCall] = []

    def add(self, chunk: dict[str, Any]) -> str:
        """Adds a chunk, and returns its text."""
        self._usage.update(chunk.get("usage") or {})
        if not chunk.get("choices"):
            return ""
        choice = chunk["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        for name, value in delta.items():
            if not value:
                continue
            if name == "content":
                self._content.extend(value if isinstance(value, list) else [value])
            elif name == "tool_calls":
                for part in value:
                    self._call_for(part).add(part)
            elif name in _STREAMED_FIELDS and isinstance(value, str):
                self._pieces[name].append(value)
            else:
                _merge(self._fields, {name: value})
        return text_of(delta.get("content"))

    def _call_for(self, part: dict[str, Any]) -> _StreamedToolCall:
        """The tool call that a part belongs to. Servers omit indexes and ids, or give all calls the same."""
        index, call_id = part.get("index"), part.get("id")
        known = [call for call in self._calls if index is None or call.index == index]
        call = next((c for c in reversed(known) if call_id and c.id == call_id), known[-1] if known else None)
        if call is None and self._calls and not (call_id or (part.get("function") or {}).get("name")):
            call = self._calls[-1]
        if call is None or call.ends_before(part):
            self._calls.append(call := _StreamedToolCall(index))
        return call

    def completion(self) -> dict[str, Any]:
        message = {**self._fields, **{name: "".join(pieces) for name, pieces in self._pieces.items()}}
        text = text_of(self._content)
        others = [part for part in self._content if isinstance(part, dict) and part.get("type") != "text"]
        message["content"] = [*others, {"type": "text", "text": text}] if others else text
        message["tool_calls"] = [call.whole() for call in self._calls]
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}], "usage": self._usage}


class _StreamedToolCall:
    """A tool call whose parts are still arriving."""

    def __init__(self, index: Any) -> None:
        self.index = index
        self.id = self._name = ""
        self._arguments: list[str] = []
        self._fields: dict[str, Any] = {}

    def ends_before(self, part: dict[str, Any]) -> bool:
        """Whether this part starts another tool call."""
        function = part.get("function") or {}
        if not (self._name and function.get("name")):
            return False
        if self.id and part.get("id") and part["id"] != self.id:
            return True
        if not function.get("arguments"):
            return function["name"] != self._name and self._complete()
        return self._complete()

    def _complete(self) -> bool:
        try:
            return isinstance(json.loads("".join(self._arguments)), dict)
        except ValueError:
            return False

    def add(self, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        self.id = self.id or part.get("id") or ""
        if (name := function.get("name")) and name != self._name:
            self._name += name
        if arguments := function.get("arguments"):
            self._arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        _merge(self._fields, {key: value for key, value in part.items() if key != "function"})

    def whole(self) -> dict[str, Any]:
        function = {"name": self._name, "arguments": "".join(self._arguments)}
        return {**self._fields, "id": self.id, "function": function}


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for name, value in part.items():
        before = whole.get(name)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            for item in value:
                if before and _same_block(before[-1], item):
                    _merge(before[-1], item)
                else:
                    before.append(item)
        elif name in _STREAMED_FIELDS and isinstance(before, str) and isinstance(value, str):
            whole[name] = before + value
        elif value or before is None:
            whole[name] = value


def _same_block(one: Any, other: Any) -> bool:
    """Whether two list items are pieces of one block of reasoning."""
    if not (isinstance(one, dict) and isinstance(other, dict) and "index" in one) or "data" in one:
        return False
    return (one["index"], one.get("type")) == (other.get("index"), other.get("type"))
