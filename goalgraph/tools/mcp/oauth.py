"""OAuth for remote servers, through the SDK's flow.

Only `goalgraph login` involves a person. A run uses the tokens that it has stored, and renews them, so it
behaves the same in a terminal, a server and a worker. They are in a file of their own, never in a journal.
"""

from __future__ import annotations

import asyncio
import os
import shlex
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
from filelock import FileLock, Timeout
from mcp.client.auth import OAuthClientProvider, OAuthFlowError
from mcp.shared.auth import (
    AuthorizationCodeResult,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthToken,
)
from pydantic import AnyUrl, BaseModel, ValidationError

from goalgraph.errors import InputError
from goalgraph.hashing import digest
from goalgraph.host import default_folder
from goalgraph.plan.mcp_settings import OAuthSettings

_RENEWAL_SECONDS = 30
_Flow = AsyncGenerator[httpx2.Request, httpx2.Response]


class _Credentials(BaseModel):
    client: OAuthClientInformationFull | None = None
    tokens: OAuthToken | None = None


class TokenFile:
    """The SDK's token storage for one server's address. Nothing is written until there are tokens."""

    def __init__(self, url: str) -> None:
        # The file tools and the sandbox hide every file of this name.
        self.path = default_folder().expanduser() / "sign-ins" / digest(url, 32) / "credentials.json"
        self.held = _Credentials()
        self.secrets: set[str] = set()

    def read(self) -> bool:
        """Whether there are tokens. A damaged file has none, and the next sign-in replaces it."""
        try:
            self.held = _Credentials.model_validate_json(self.path.read_bytes())
        except (OSError, ValidationError):
            self.held = _Credentials()
        self._remember_secrets()
        return self.held.tokens is not None

    def _remember_secrets(self) -> None:
        client, tokens = self.held.client, self.held.tokens
        found = [client.client_secret] if client else []
        self.secrets.update(
            filter(None, [*found, *([tokens.access_token, tokens.refresh_token] if tokens else ())])
        )

    async def get_tokens(self) -> OAuthToken | None:
        return self.held.tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.held.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.held.client = client_info

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.held.tokens = tokens
        self._remember_secrets()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A temporary file is readable only by its owner.
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=self.path.parent, suffix=".key", delete=False
        ) as file:
            file.write(self.held.model_dump_json(exclude_none=True))
        os.replace(file.name, self.path)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """A refresh token may work only once, so runs and processes take turns to renew it."""
        lock = FileLock(self.path.with_name("lock"), thread_local=False)
        with anyio.fail_after(2 * _RENEWAL_SECONDS):
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    await anyio.sleep(0.02)
        try:
            yield
        finally:
            lock.release()


def _metadata(redirect: str | AnyUrl) -> OAuthClientMetadata:
    return OAuthClientMetadata(
        client_name="goalgraph",
        redirect_uris=[AnyUrl(redirect)],
        grant_types=["authorization_code", "refresh_token"],
        token_endpoint_auth_method="none",
    )


def sign_in_hint(written_url: str) -> str:
    """The command to run. An address with a query or a user may hold a key, so it is not repeated."""
    target = "GOAL_FILE" if any(mark in written_url for mark in "?@$") else shlex.quote(written_url)
    return f"sign in with `goalgraph login {target}`"


class StoredSignIn(httpx2.Auth):
    """Sends the stored token, and has the SDK renew it once the server refuses it.

    The SDK's provider holds a lock while a request is out, which would make a step's calls wait for others'.
    """

    def __init__(self, url: str, file: TokenFile) -> None:
        self._url, self._file = url, file

    def _header(self) -> str:
        tokens = self._file.held.tokens
        return f"Bearer {tokens.access_token}" if tokens else ""

    async def async_auth_flow(self, request: httpx2.Request) -> _Flow:
        request.headers["Authorization"] = refused = self._header()
        refusal = yield request
        if refusal.status_code != 401 or request.method == "DELETE":
            return
        async with self._file.locked():
            if self._file.read() and self._header() == refused:  # else another has renewed it meanwhile
                with suppress(OAuthFlowError):  # the request is then refused again, which is reported
                    async with aclosing(self._provider().async_auth_flow(request)) as flow:
                        await anext(flow)
                        step = await flow.asend(refusal)
                        while step is not request:
                            step.extensions["timeout"] = httpx2.Timeout(_RENEWAL_SECONDS).as_dict()
                            step = await flow.asend((yield step))
        request.headers["Authorization"] = self._header() or refused
        yield request

    def _provider(self) -> OAuthClientProvider:
        async def needs_a_person(*_: object) -> NoReturn:
            raise OAuthFlowError("the sign-in has expired")

        # Scopes are chosen before a client is registered, so a run stops short of that.
        metadata = _metadata("http://127.0.0.1/callback")
        return OAuthClientProvider(
            self._url, metadata, self._file, needs_a_person, needs_a_person, select_scopes=needs_a_person
        )


@asynccontextmanager
async def browser_sign_in(
    url: str, settings: OAuthSettings, show: Callable[[str], Awaitable[None]]
) -> AsyncIterator[tuple[httpx2.Auth, TokenFile]]:
    """The authentication for a new sign-in. `show` gets the address that the person has to open."""
    answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()
    state = os.urandom(24).hex()

    async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            suppress(OSError, ValueError, IndexError, EOFError, asyncio.LimitOverrunError),
            anyio.move_on_after(10),
        ):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            query = dict(parse_qsl(urlsplit(target).query))
            is_ours = query.get("state") == state and not answer.done()
            status, text = (
                ("200 OK", "You can close this page.") if is_ours else ("404 Not Found", "Not found.")
            )
            writer.write(f"HTTP/1.0 {status}\r\nContent-Type: text/plain\r\n\r\n{text}".encode())
            if is_ours:
                answer.set_result(query)
            await writer.drain()
        writer.close()

    async def code() -> AuthorizationCodeResult:
        query = await answer
        if "code" not in query:
            raise OAuthFlowError(
                f"the sign-in was refused: {query.get('error_description') or query.get('error')}"
            )
        return AuthorizationCodeResult(code=query["code"], state=state, iss=query.get("iss"))

    async def our_state() -> str:
        return state

    async def scopes(offered: list[str]) -> list[str]:
        return settings.scopes or offered

    try:
        listener = await asyncio.start_server(receive, "127.0.0.1", settings.callback_port or 0)
    except OSError as error:
        raise InputError(f"can't listen on port {settings.callback_port}: {error.strerror}") from None
    try:
        metadata = _metadata(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/callback")
        file = TokenFile(url)
        if settings.client_id:
            file.held.client = OAuthClientInformationFull(
                client_id=settings.client_id,
                client_secret=settings.client_secret,
                redirect_uris=metadata.redirect_uris,
                token_endpoint_auth_method="client_secret_post" if settings.client_secret else "none",
            )
        yield (
            OAuthClientProvider(
                url, metadata, file, show, code, select_scopes=scopes, generate_state=our_state
            ),
            file,
        )
    finally:
        listener.close()


def sign_out(url: str) -> Path | None:
    """Delete a server's tokens. Returns the file, if there was one."""
    path = TokenFile(url).path
    if not path.exists():
        return None
    path.unlink()
    return path
