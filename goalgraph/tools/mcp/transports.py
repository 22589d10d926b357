"""The stdio and HTTP transports. Each can tell whether its server is still there, and why it failed."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from io import StringIO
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
from goalgraph.host import network_variables
from goalgraph.plan.bounds import MAX_OUTPUT_BYTES
from goalgraph.plan.mcp_settings import ServerSettings, expand_variables
from goalgraph.plan.text import decode_text
from goalgraph.redaction import URL_PASSWORD, hints_at_a_secret
from goalgraph.threads import in_thread
from goalgraph.tools.execute.processes import is_alive, process_tree, signal_group
from goalgraph.tools.mcp.oauth import StoredSignIn, TokenFile, sign_in_hint

# The SDK would wait two seconds and then two more, but a run has to stop within one.
_SECONDS_TO_EXIT = 0.4
_SECONDS_TO_TERMINATE = 0.2
_MARKER_VARIABLE = "GOALGRAPH_MCP_PROCESS"
_STDERR_TAIL = 1000


class Transport(Protocol):
    survives_errors: bool  # whether the connection is still usable after a request was lost
    wants_sse: bool  # whether the server's answer suggests that it speaks only the older transport
    secrets: set[str]  # the keys and tokens that it has read from files

    def streams(self) -> Any:
        """A context manager for the read and write streams, which the SDK's client takes."""

    def is_gone(self) -> bool: ...

    def error_details(self) -> str: ...

    async def force_close(self) -> None:
        """Stop a server that is slow to exit. This runs while the SDK closes, and is cancelled after that."""


def transport_for(settings: ServerSettings, workspace: Path, auth: httpx2.Auth | None = None) -> Transport:
    """The transport that the settings describe. Raises InputError if they are not valid."""
    return (
        _StdioTransport(settings, workspace)
        if settings.command
        else _HttpTransport(settings, workspace, auth)
    )


def _expanded(values: dict[str, str], workspace: Path) -> dict[str, str]:
    return {name: expand_variables(value, workspace) for name, value in values.items()}


def _env_file(written: str, workspace: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        data = (workspace / os.path.expanduser(expand_variables(written, workspace))).read_bytes()
    except OSError as error:
        raise InputError(f"its `env_file` {written!r} can't be read: {error.strerror}") from None
    values = dotenv_values(stream=StringIO(decode_text(data).lstrip("\ufeff")), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


class _StdioTransport:
    survives_errors = False
    wants_sse = False

    def __init__(self, settings: ServerSettings, workspace: Path) -> None:
        folder = workspace / os.path.expanduser(expand_variables(settings.cwd or ".", workspace))
        if not folder.is_dir():
            raise InputError(f"its `cwd` {settings.cwd!r} is not a folder")
        self._marker = uuid.uuid4().hex
        from_file = _env_file(settings.env_file, workspace) if settings.env_file else {}
        self.secrets = {value for name, value in from_file.items() if hints_at_a_secret(name)}
        self.secrets.update(URL_PASSWORD.findall("\n".join(from_file.values())))
        own = from_file | _expanded(settings.env, workspace)
        # Programs differ in the case that they prefer, so the entry's own setting replaces both.
        replaced = set(map(str.upper, own))
        network = {name: value for name, value in network_variables().items() if name.upper() not in replaced}
        env = {**network, **own, _MARKER_VARIABLE: self._marker}
        self._parameters = StdioServerParameters(
            command=_find_command(expand_variables(settings.command or "", workspace), folder, env),
            args=[expand_variables(argument, workspace) for argument in settings.args],
            env=env,
            cwd=folder,
        )
        self._process: psutil.Process | None = None
        self._process_tree: set[psutil.Process] = set()
        self._stderr = ""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as stderr:
            try:
                async with stdio_client(self._parameters, errlog=stderr) as streams:
                    self._process = await in_thread(self._find_process)
                    yield streams
            finally:
                self._signal(force=True)  # kill any process that the server started
                stderr.seek(max(stderr.seek(0, os.SEEK_END) - _STDERR_TAIL, 0))
                self._stderr = stderr.read(_STDERR_TAIL).strip()

    def _find_process(self) -> psutil.Process | None:
        """Find the server's process by a marker in its environment, as the SDK does not expose it."""
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.environ().get(_MARKER_VARIABLE) == self._marker:
                    return child
        return None

    def is_gone(self) -> bool:
        return self._process is not None and not is_alive(self._process)

    def error_details(self) -> str:
        return self._stderr

    async def force_close(self) -> None:
        self._process = self._process or self._find_process()
        if self._process:
            self._process_tree = set(process_tree(self._process.pid))
        await anyio.sleep(_SECONDS_TO_EXIT)
        self._signal(force=False)
        await anyio.sleep(_SECONDS_TO_TERMINATE)
        self._signal(force=True)

    def _signal(self, *, force: bool) -> None:
        if self._process:
            signal_group(self._process.pid, force=force)
        for member in self._process_tree if force else ():  # some may have left the process group
            with suppress(psutil.Error):
                member.kill()


def _find_command(command: str, folder: Path, env: dict[str, str]) -> str:
    """Find a command on the PATH, or else beside goalgraph's own Python, where pip installs servers."""
    command = os.path.expanduser(command)
    search = os.pathsep.join([env.get("PATH", os.environ.get("PATH", "")), os.path.dirname(sys.executable)])
    found = shutil.which(str(folder / command) if os.path.dirname(command) else command, path=search)
    if found is None:
        hint = "; its arguments belong in `args`" if " " in command else ""
        raise InputError(f"the command {command!r} was not found, or can't be executed{hint}")
    return os.path.abspath(found)


class _HttpTransport:
    wants_sse = False

    def __init__(self, settings: ServerSettings, workspace: Path, auth: httpx2.Auth | None) -> None:
        self._settings = settings
        self._url = expand_variables(settings.url or "", workspace)
        self._headers = _expanded(settings.headers, workspace)
        tokens = TokenFile(self._url)
        self.secrets = tokens.secrets
        is_signed_in = auth is None and settings.may_sign_in and tokens.read()
        self._auth = StoredSignIn(self._url, tokens) if is_signed_in else auth
        self._is_sse = settings.type == "sse"
        self.survives_errors = not self._is_sse
        self._http_error = ""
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
        client = await in_thread(self._http_client)
        if self._is_sse:
            async with sse_client(
                self._url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_OUTPUT_BYTES
            ) as streams:
                yield streams
            return
        async with (
            client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MAX_OUTPUT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _http_client(self) -> httpx2.AsyncClient:
        """Create the HTTP client. This blocks while it loads the certificates."""

        async def prepare(request: httpx2.Request) -> None:
            if request.method == "DELETE":  # ending the session must not delay the end of the run
                request.extensions["timeout"] = httpx2.Timeout(_SECONDS_TO_EXIT).as_dict()

        async def observe(response: httpx2.Response) -> None:
            request, status = response.request, response.status_code
            # The other requests sign in, or are a stream that the server need not offer.
            is_message = request.method == "POST" and "text/event-stream" in request.headers.get("accept", "")
            if is_message or (self._is_sse and (status == 401 or not response.is_error)):
                hint = f"; {self._refusal_hint()}" if status in (401, 403) else ""
                self._http_error = f"HTTP {status}{hint}" if response.is_error else ""
                self.wants_sse = self._settings.type is None and status in (400, 404, 405)

        return httpx2.AsyncClient(
            headers=self._headers,
            auth=self._auth,
            timeout=httpx2.Timeout(30, read=None, pool=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"request": [prepare], "response": [observe]},
        )

    def _refusal_hint(self) -> str:
        sign_in = sign_in_hint(self._settings.url or "")
        if isinstance(self._auth, StoredSignIn):
            return f"the stored sign-in is no longer enough: {sign_in}"
        return "check its `headers`" + (
            f", or {sign_in}" if self._settings.may_sign_in and not self._auth else ""
        )

    def is_gone(self) -> bool:
        return False

    def error_details(self) -> str:
        return self._http_error

    async def force_close(self) -> None:
        pass
