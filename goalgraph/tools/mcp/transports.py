"""The ways to reach a server. Each can tell whether the server is still there, and what became of it."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import anyio
import httpx2
import psutil
from mcp import StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from goalgraph.errors import InputError
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.mcp_settings import ServerSettings, expand_variables
from goalgraph.threads import in_thread
from goalgraph.tools.processes import is_alive, process_tree, signal_group

# The SDK would wait two seconds and then two more, but a run has to stop within one.
_SECONDS_TO_EXIT = 0.4
_SECONDS_TO_TERMINATE = 0.2
_MARK = "GOALGRAPH_MCP_PROCESS"
_LAST_WORDS = 1000


class Transport(Protocol):
    survives_errors: bool  # a lost request says nothing about the others

    def streams(self) -> Any:
        """What the SDK's client takes."""

    def is_gone(self) -> bool: ...

    def last_words(self) -> str: ...

    async def hurry(self) -> None:
        """Runs beside the closing, and is cancelled if that ends first."""


def transport_for(settings: ServerSettings, workspace: Path) -> Transport:
    """Raises InputError."""
    return _Program(settings, workspace) if settings.command else _Endpoint(settings)


def _expanded(values: dict[str, str]) -> dict[str, str]:
    return {name: expand_variables(value) for name, value in values.items()}


class _Program:
    survives_errors = False

    def __init__(self, settings: ServerSettings, workspace: Path) -> None:
        folder = workspace / os.path.expanduser(expand_variables(settings.cwd or "."))
        if not folder.is_dir():
            raise InputError(f"its `cwd` {settings.cwd!r} is not a folder")
        self._mark = uuid.uuid4().hex
        env = {**_expanded(settings.env), _MARK: self._mark}
        self._parameters = StdioServerParameters(
            command=_located(expand_variables(settings.command or ""), folder, env),
            args=[expand_variables(argument) for argument in settings.args],
            env=env,
            cwd=folder,
        )
        self._process: psutil.Process | None = None
        self._family: set[psutil.Process] = set()
        self._stderr = ""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as stderr:
            try:
                async with stdio_client(self._parameters, errlog=stderr) as streams:
                    self._process = await in_thread(self._own_process)
                    yield streams
            finally:
                self._signal(force=True)  # whatever it had started
                stderr.seek(max(stderr.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
                self._stderr = stderr.read(_LAST_WORDS).strip()

    def _own_process(self) -> psutil.Process | None:
        """The SDK keeps the process to itself, so it is found by a mark in its environment."""
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.environ().get(_MARK) == self._mark:
                    return child
        return None

    def is_gone(self) -> bool:
        return self._process is not None and not is_alive(self._process)

    def last_words(self) -> str:
        return self._stderr

    async def hurry(self) -> None:
        self._process = self._process or self._own_process()
        if self._process:
            self._family = set(process_tree(self._process.pid))
        await anyio.sleep(_SECONDS_TO_EXIT)
        self._signal(force=False)
        await anyio.sleep(_SECONDS_TO_TERMINATE)
        self._signal(force=True)

    def _signal(self, *, force: bool) -> None:
        if self._process:
            signal_group(self._process.pid, force=force)
        for member in self._family if force else ():  # those that left the group
            with suppress(psutil.Error):
                member.kill()


def _located(command: str, folder: Path, env: dict[str, str]) -> str:
    """On the PATH or else beside goalgraph's own Python, where servers that pip installed are."""
    command = os.path.expanduser(command)
    search = os.pathsep.join([env.get("PATH", os.environ.get("PATH", "")), os.path.dirname(sys.executable)])
    found = shutil.which(str(folder / command) if os.path.dirname(command) else command, path=search)
    if found is None:
        hint = "; its arguments belong in `args`" if " " in command else ""
        raise InputError(f"the command {command!r} was not found, or can't be executed{hint}")
    return os.path.abspath(found)


class _Endpoint:
    def __init__(self, settings: ServerSettings) -> None:
        self._url = expand_variables(settings.url or "")
        self._headers = _expanded(settings.headers)
        self._is_sse = settings.type == "sse"
        self.survives_errors = not self._is_sse
        self._refusal = ""
        try:
            parts = urlsplit(self._url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("its `url` is not an http:// or https:// address")
        for name, value in self._headers.items():
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise InputError(f"its header {name!r} holds characters that a header can't")

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        # The tool's timeout is the only one on a reply.
        if self._is_sse:
            async with sse_client(
                self._url, self._headers, 30, sse_read_timeout=86400, max_sse_event_size=MAX_OUTPUT_BYTES
            ) as streams:
                yield streams
            return
        async with (
            await in_thread(self._http_client) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MAX_OUTPUT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _http_client(self) -> httpx2.AsyncClient:
        """Loading the certificates blocks."""

        async def prepare(request: httpx2.Request) -> None:
            if request.method == "DELETE":  # the goodbye must not hold up the end of the run
                request.extensions["timeout"] = httpx2.Timeout(_SECONDS_TO_EXIT).as_dict()

        async def observe(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                hint = "; check its `headers`" if response.status_code in (401, 403) else ""
                self._refusal = f"HTTP {response.status_code}{hint}" if response.is_error else ""

        return httpx2.AsyncClient(
            headers=self._headers,
            timeout=httpx2.Timeout(30, read=None, pool=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"request": [prepare], "response": [observe]},
        )

    def is_gone(self) -> bool:
        return False

    def last_words(self) -> str:
        return self._refusal

    async def hurry(self) -> None:
        pass
