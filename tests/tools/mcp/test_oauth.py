"""Signing in to the SDK's own server, which is its own authorization server, on loopback."""

import asyncio
import json
import secrets
import socket
import threading
import time
import webbrowser

import httpx2
import pytest
import uvicorn
from click.testing import CliRunner
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp_types import ToolAnnotations

from goalgraph import arun, run
from goalgraph.cli.commands.login import login
from goalgraph.errors import InputError
from tests.support.tool_run import tool_run


class Authority:
    """Grants every sign-in unless it `refuses`. A refresh token works once."""

    refuses = False

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.issued = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        answer = {"error": "access_denied"} if self.refuses else {"code": code}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **answer)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": grant.scopes}
        self.access[access] = AccessToken(token=access, resource=self.url, **owner)
        self.refresh[refresh] = RefreshToken(token=refresh, **owner)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture
def authority(request, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GOALGRAPH_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True))
    listener, authority = socket.create_server(("127.0.0.1", 0)), Authority()
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    authority.url = f"{origin}/mcp"
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=authority.url,
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    tools = MCPServer("notes", log_level="CRITICAL", auth=settings, auth_server_provider=authority)
    both_here = asyncio.Barrier(2)

    @tools.tool(annotations=ToolAnnotations(read_only_hint=True))
    def whoami() -> str:
        return f"Ada, by {authority.issued[-2]}"

    @tools.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def meet(x: int) -> int:
        await both_here.wait()
        return x

    is_sse = getattr(request, "param", "") == "sse"
    app = tools.sse_app(sse_path="/mcp") if is_sse else tools.streamable_http_app(json_response=True)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    yield authority
    server.should_exit = True
    thread.join()


def log_in(*arguments):
    result = CliRunner().invoke(login, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


def goal(authority, **settings):
    plan = {"steps": [{"id": "me", "tool": "n.whoami"}], "answer": "{{me}}"}
    return {"goal": "Who am I?", "mcpServers": {"n": {"url": authority.url, **settings}}, "plan": plan}


@pytest.mark.parametrize("authority", ["http", "sse"], indirect=True)
def test_sign_in_run_renew_and_sign_out(authority, tmp_path):
    with pytest.raises(InputError, match=f"goalgraph login {authority.url}"):
        run(goal(authority))
    assert not authority.clients
    assert "signed in" in log_in(authority.url)
    [file] = (tmp_path / "home").rglob("credentials.json")
    assert file.stat().st_mode & 0o777 == 0o600
    assert run(goal(authority)).answer == "Ada, by [redacted]"
    authority.access.clear()
    assert run(goal(authority)).answer == "Ada, by [redacted]" and len(authority.issued) == 4
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path != file)
    assert b"Ada, by" in stored and not any(token.encode() in stored for token in authority.issued)
    with pytest.raises(InputError, match="401"):
        run(goal(authority, oauth=False))
    assert "signed out" in log_in(authority.url, "--forget") and not file.exists()


@pytest.mark.anyio
async def test_a_token_is_renewed_once_for_all_who_use_it(authority):
    await asyncio.to_thread(log_in, authority.url)
    async with tool_run(mcpServers={"n": {"url": authority.url}}) as tools:
        authority.access.clear()
        *met, other = await asyncio.gather(
            *(tools.enter(f"s{x}", "n.meet", {"x": x}) for x in (1, 2)), arun(goal(authority), store=None)
        )
        assert [each.value for each in met] == [1, 2] and other.ok and len(authority.issued) == 4
        assert (await tools.call("n.whoami")).value == "Ada, by [redacted]"
        authority.access.clear()
        authority.refresh.clear()
        expired = await tools.call("n.whoami")
    assert "goalgraph login" in expired.error and not expired.unknown and len(authority.clients) == 1


def test_a_refused_sign_in_keeps_the_earlier_one(authority):
    log_in(authority.url)
    authority.refuses = True
    with pytest.raises(InputError, match="refused: access_denied"):
        log_in(authority.url)
    assert run(goal(authority)).ok


def test_a_client_that_the_user_has_registered(authority, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority.clients["mine"] = OAuthClientInformationFull(
        client_id="mine",
        client_secret="made-up-secret",
        redirect_uris=[f"http://127.0.0.1:{port}/callback"],
        token_endpoint_auth_method="client_secret_post",
        scope="read write",
    )
    monkeypatch.setenv("NOTES_SECRET", "made-up-secret")
    auth = {
        "CLIENT_ID": "mine",
        "CLIENT_SECRET": "${env:NOTES_SECRET}",
        "scopes": ["read"],
        "callbackPort": port,
    }
    (path := tmp_path / "goal.json").write_text(json.dumps(goal(authority, auth=auth)))
    assert "n: signed in" in log_in(path)
    authority.access.clear()
    assert run(path).ok and list(authority.clients) == ["mine"]
    assert [token.scopes for token in authority.access.values()] == [["read"]]
