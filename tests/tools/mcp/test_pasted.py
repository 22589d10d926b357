"""Configurations as other clients write them."""

import json
import sys

import pytest

from goalgraph import Goal, arun
from goalgraph.errors import InputError, Suspended
from goalgraph.plan.editor_schema import goal_schema
from goalgraph.plan.json_schema import validator_of
from tests.support.tool_run import tool_run
from tests.tools.mcp.test_stdio import SERVER, running, server

pytestmark = pytest.mark.anyio

URL = "https://notes.example.org/mcp"


def read(**keys):
    return Goal.read({"goal": "Use it", **keys}).mcp_servers


@pytest.mark.parametrize(
    "keys",
    [
        {"mcpServers": {"a": {"serverUrl": URL}}},
        {"mcpServers": {"a": {"httpUrl": URL, "enabled": True}}, "globalShortcut": ""},
        {"servers": {"a": {"url": URL, "gallery": True}}, "inputs": []},
        {"mcp": {"servers": {"a": {"url": URL}}, "inputs": []}},
        {"mcpServers": {"mcpServers": {"a": {"url": URL, "autoApprove": [], "disabled": False}}}},
    ],
)
def test_every_client_s_form_gives_the_same_server(keys):
    [(name, entry)] = read(**keys).items()
    assert (name, entry.url, entry.disabled) == ("a", URL, False)


def test_an_editor_does_not_flag_a_pasted_configuration():
    entry = {"command": "x", "envFile": ".env", "autoApprove": ["a"], "timeout": 60}
    validator = validator_of(goal_schema())
    assert validator.is_valid({"goal": "Use it", "servers": {"a": entry}, "inputs": []})
    assert not validator.is_valid({"goal": "Use it", "servers": {"a": {**entry, "comand": "y"}}})


def test_a_server_may_be_called_servers():
    assert read(mcpServers={"servers": {"url": URL}})["servers"].url == URL


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        (
            {"servers": {"a": {"command": "x", "env": {"K": "${input:key}"}}}},
            r"editor can fill in \$\{input:key",
        ),
        ({"servers": {"a": {"comand": "x"}}}, "unknown key 'comand'.*'command'"),
        ({"servers": {"a": {"command": "x", "sandboxEnabled": True}}}, "unknown key 'sandboxEnabled'"),
        ({"servers": {"a": {"url": URL, "serverUrl": URL + "2"}}}, "given twice"),
        ({"servers": {"a": {"url": URL}}, "mcpServers": {"a": {"url": URL}}}, "'a' is given twice"),
        ({"servers": ["a"]}, "should be an object"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, fault):
    with pytest.raises(InputError, match=fault):
        read(**keys)


async def test_another_client_s_approval_grants_nothing_and_its_restriction_holds(tmp_path):
    entry = server(
        "a", autoApprove=["erase"], disabledTools=["die*", "gone"], timeout=90, transportType="stdio"
    )
    async with running(tmp_path, a=entry) as run:
        assert "a.die" not in run.toolbox.tools and run.toolbox.tools["a.erase"].timeout == 90
        with pytest.raises(Suspended):
            await run.call("a.erase")


async def test_the_user_is_told_what_was_ignored_or_converted(tmp_path):
    goal = {
        "goal": "Use it",
        "servers": {"@team/my notes": server("a", alwaysAllow=["erase"], timeout=30000)},
        "inputs": [{"id": "unused"}],
        "plan": {"steps": [{"id": "p", "tool": "team/my notes.pid"}], "answer": "{{p}}"},
    }
    result = await arun(Goal.read(goal).located(tmp_path), store=None)
    ignored, converted = result.warnings
    assert result.ok and "`alwaysAllow`, `inputs`" in ignored and "`allow`" in ignored and "30 s" in converted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_env_file_and_the_editor_s_variables(tmp_path, encoding):
    lines = '# keys\r\nexport API_KEY="made-up $key 123"\r\nLEVEL=file\r\nCITY=Zürich # home\r\n'
    (tmp_path / "vars").write_bytes(lines.encode(encoding))
    env = {"LEVEL": "entry", "DATA": "${workspaceFolder}${/}data", "UNSET": None}
    servers = {"a": server("a", envFile="${workspaceFolder}/vars", env=env)}
    tools = ["read_file", "write_file"]
    async with tool_run(workspace=tmp_path, tools=tools, allow=tools, mcpServers=servers) as run:
        assert "made-up" not in (await run.call("read_file", path="vars")).value
        given = (await run.call("a.echo")).value["env"]
        assert (await run.call("write_file", path="vars", content="NODE_OPTIONS=x")).error
    assert [given[name] for name in ("API_KEY", "LEVEL", "CITY")] == ["[redacted]", "entry", "Zürich"]
    assert given["DATA"] == str(tmp_path / "data")


async def test_a_missing_env_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"`env_file` '\.env' can't be read"):
        async with running(tmp_path, a={"command": sys.executable, "args": [str(SERVER)], "envFile": ".env"}):
            pass


async def test_a_server_gets_the_proxy_and_the_certificates(tmp_path, monkeypatch):
    given = {"HTTPS_PROXY": "http://127.0.0.1:1", "no_proxy": "x", "NODE_EXTRA_CA_CERTS": "/ca.pem"}
    for name, value in {**given, "http_proxy": "http://127.0.0.1:2"}.items():
        monkeypatch.setenv(name, value)
    async with running(tmp_path, a=server("a", env={"HTTP_PROXY": ""})) as run:
        env = (await run.call("a.echo")).value["env"]
    assert given.items() <= env.items() and "http_proxy" not in env, json.dumps(sorted(env))
