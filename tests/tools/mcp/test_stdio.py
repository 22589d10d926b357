import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from goalgraph import Goal, arun
from goalgraph import events as ev
from goalgraph.errors import InputError, Suspended
from goalgraph.plan.mcp_settings import ServerSettings
from goalgraph.testing import ScriptedModel
from tests.support.runs import until
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

SERVER = Path(__file__).parents[2] / "support" / "mcp_server.py"


def server(*args, **settings):
    return {"command": sys.executable, "args": ["-S", str(SERVER), *args], **settings}


def running(folder, allow=(), **servers):
    return tool_run(workspace=folder, tools=[], mcpServers=servers, allow=list(allow))


def pids(folder):
    return [int(pid) for file in sorted(folder.glob("*.pids")) for pid in file.read_text().split()]


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_all_pages_are_listed_and_hints_become_permissions(tmp_path):
    async with running(tmp_path, a=server("a")) as run:
        traits = {name: (tool.permission, tool.idempotent) for name, tool in run.toolbox.tools.items()}
        with pytest.raises(Suspended):
            await run.call("a.erase")
    assert len(traits) == 10
    assert [traits[f"a.{name}"] for name in ("echo", "notes.add", "notes_add", "erase", "spawn", "die")] == [
        ("safe", True),
        ("sensitive", False),
        ("sensitive", True),
        *[("dangerous", False)] * 3,
    ]


async def test_the_goal_overrides_hints_and_picks_tools(tmp_path):
    overrides = {"notes.add": {"permission": "safe"}, "*": {"permission": "dangerous", "idempotent": False}}
    off = {"command": "not-installed", "disabled": True}
    async with running(tmp_path, a=server("a", tools=["notes*"], overrides=overrides), b=off) as run:
        traits = {name: (tool.permission, tool.idempotent) for name, tool in run.toolbox.tools.items()}
    assert traits == {"a.notes.add": ("safe", False), "a.notes_add": ("dangerous", False)}


async def test_names_that_differ_by_a_dot_reach_their_own_tools(tmp_path):
    async with running(tmp_path, allow=["a.notes.add", "a.notes_add"], a=server("a")) as run:
        assert [(await run.call(f"a.{name}")).value for name in ("notes.add", "notes_add")] == [
            "notes.add",
            "notes_add",
        ]


async def test_results(tmp_path):
    def text(value):
        return {"type": "text", "text": value}

    picture = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    resource = {"type": "resource", "resource": {"uri": "note://1", "text": "inside"}}
    async with running(tmp_path, a=server("a")) as run:
        for result, value in [
            ({"content": [text("beside")], "structuredContent": {"n": 1}}, {"n": 1}),
            ({"content": [text('{"n": [1]}')]}, {"n": [1]}),
            ({"content": [text("[not JSON"), text("007")]}, "[not JSON\n007"),
            ({"content": [picture, resource]}, ["data:image/png;base64,AAAA", "inside"]),
            ({"content": []}, None),
        ]:
            returned = await run.call("a.reply", **result)
            assert (returned.outcome, returned.value) == ("ok", value)
        assert (
            await run.call("a.reply", content=[text("no such note")], isError=True)
        ).error == "no such note"
        refused = await run.call("a.reply", error={"code": -32602, "message": "bad note"})
        assert "'a' refused the call: bad note" in refused.error
        assert "not valid" in (await run.call("a.reply", content="not a list")).error


async def test_a_server_gets_only_its_own_variables_and_its_key_stays_out_of_the_record(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("NOTES_TOKEN", "made-up-token-123")
    monkeypatch.setenv("UNRELATED", "x")
    env = {"PASS": "${NOTES_TOKEN}", "LEVEL": "${UNSET:-info}", "PORT": 80, "API_KEY": "literal-key-456"}
    async with running(tmp_path, a=server("a", env=env)) as run:
        given = (await run.call("a.echo")).value["env"]
        await until(lambda: run.events(ev.ToolProgressed))
    assert (given["LEVEL"], given["PORT"]) == ("info", "80") and "UNRELATED" not in given
    assert "${" not in given["PASS"]
    assert "made-up-token" not in repr(run.record.events) and "literal-key" not in repr(run.record.events)
    assert [(event.text, event.fraction) for event in run.events(ev.ToolProgressed)] == [("begun", 0.25)]


async def test_servers_start_at_the_same_time(tmp_path):
    async with running(tmp_path, a=server("a", "meet=b"), b=server("b", "meet=a")) as run:
        returned = await asyncio.gather(run.enter("one", "a.pid"), run.enter("two", "b.pid"))
    assert [int(each.value) for each in returned] == pids(tmp_path)


async def test_the_older_of_two_connections_can_close_first(tmp_path):
    older, newer = AsyncExitStack(), AsyncExitStack()
    first = await older.enter_async_context(running(tmp_path, a=server("a")))
    second = await newer.enter_async_context(running(tmp_path, b=server("b")))
    a, b = await asyncio.gather(first.call("a.pid"), second.call("b.pid"))
    await older.aclose()
    assert not psutil.pid_exists(int(a.value))
    assert (await second.call("b.pid")).value == b.value
    await newer.aclose()
    assert not psutil.pid_exists(int(b.value))


@pytest.mark.parametrize("child_holds_its_pipes", [False, True])
async def test_a_server_that_dies_is_named_and_restarted(tmp_path, child_holds_its_pipes):
    async with running(tmp_path, allow=["a.die", "a.spawn"], a=server("a")) as run:
        if child_holds_its_pipes:
            await run.call("a.spawn")
        died = await run.call("a.die")
        after = await asyncio.gather(run.enter("one", "a.pid"), run.enter("two", "a.pid"))
    assert "MCP server 'a' died" in died.error and "out of cheese" in died.error and died.unknown
    first, *children, second = pids(tmp_path)
    assert {int(each.value) for each in after} == {second}
    assert not psutil.pid_exists(first) and not psutil.pid_exists(second)
    await until(lambda: all(map(is_dead, children)))


async def test_a_step_whose_server_died_is_replanned_and_finds_it_running(tmp_path):
    steps = [{"id": "first", "tool": "a.die", "on_error": "fail"}]
    goal = {"goal": "x", "mcpServers": {"a": server("a")}, "allow": ["a.die"]}
    goal["plan"] = {"steps": steps, "answer": "{{first}}"}
    model = ScriptedModel(replanner={"reason": "another way", "steps": [{"id": "first", "tool": "a.pid"}]})
    result = await arun(Goal.read(goal).located(tmp_path), model=model, store=None)
    assert "MCP server 'a' died" in result.history[1]["trigger"]["error"]
    assert (result.status, int(result.answer)) == ("succeeded", pids(tmp_path)[1])
    assert not any(map(psutil.pid_exists, pids(tmp_path)))


async def test_an_idempotent_call_is_repeated_on_the_new_server(tmp_path):
    async with running(tmp_path, a=server("a")) as run:
        assert (await run.call("a.die_once")).value == "die_once"


async def test_a_death_between_calls_costs_no_call(tmp_path):
    async with running(tmp_path, allow=["a.erase"], a=server("a")) as run:
        (pid,) = pids(tmp_path)
        psutil.Process(pid).kill()
        await until(lambda: is_dead(pid))
        assert (await run.call("a.erase")).value == "erase"


async def test_a_timeout_is_told_to_the_server_which_lives_on(tmp_path):
    keys = {"mcpServers": {"a": server("a", overrides={"hang": {"timeout": 0.5}})}, "limits": {"retries": 0}}
    async with tool_run(workspace=tmp_path, **keys) as run:
        assert (await run.call("a.hang")).outcome == "timeout"
        await until((tmp_path / "cancelled").exists)
        assert [int((await run.call("a.pid")).value)] == pids(tmp_path)


@pytest.mark.parametrize("modes", [["stubborn"], ["stubborn", "silent"]])
async def test_a_cancelled_run_reaps_a_server_that_will_not_go(tmp_path, modes):
    opened = asyncio.Event()

    async def work():
        async with running(tmp_path, a=server("a", *modes)) as run:
            opened.set()
            await run.call("a.hang")

    task = asyncio.create_task(work())
    await until(lambda: pids(tmp_path) if "silent" in modes else opened.is_set())
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and not any(map(psutil.pid_exists, pids(tmp_path)))


async def test_each_server_that_cannot_start_is_named(tmp_path, capfd):
    servers = {
        "good": server("good"),
        "absent": {"command": "no-such-program --flag"},
        "broken": {"command": sys.executable, "args": ["-Sc", "raise SystemExit('needs a licence')"]},
        "mute": server("mute", "silent", start_timeout=0.2),
        "keyless": server("keyless", env={"KEY": "${NOT_SET}"}),
        "misspelt": server("misspelt", tools=["ecko"]),
    }
    with pytest.raises(InputError) as caught:
        async with running(tmp_path, **servers):
            pass
    reasons = [
        "belong in `args`",
        "needs a licence",
        "start_timeout",
        "NOT_SET is not set",
        "did you mean 'echo'",
    ]
    for fault, name, reason in zip(caught.value.faults, list(servers)[1:], reasons, strict=True):
        assert repr(name) in fault and reason in fault
    assert not any(map(psutil.pid_exists, pids(tmp_path)))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({}, "either `command` or `url`"),
        ({"url": "http://localhost", "env": {"A": "b"}}, "`env` does not go with `url`"),
        ({"command": "x", "type": "http"}, "does not go with `command`"),
    ],
)
def test_settings_that_contradict_each_other(entry, reason):
    with pytest.raises(InputError, match=reason):
        ServerSettings.read(entry)


@pytest.mark.slow
async def test_the_makers_time_and_git_servers(tmp_path):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "The first commit"]):
        subprocess.run([*git, *command], cwd=tmp_path, check=True)
    servers = {"time": {"command": "mcp-server-time"}, "git": {"command": "mcp-server-git"}}
    async with running(tmp_path, **servers) as run:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        converted, log, nowhere = await asyncio.gather(
            run.enter("a", "time.convert_time", {"time": "12:00", **zones}),
            run.enter("b", "git.git_log", {"repo_path": ".", "max_count": "1"}),
            run.enter("c", "time.get_current_time", {"timezone": "Nowhere/Town"}),
        )
        permissions = [
            run.toolbox.tools[f"git.git_{name}"].permission for name in ("status", "commit", "reset")
        ]
    assert converted.value["target"]["datetime"].endswith("T21:00:00+09:00")
    assert "The first commit" in log.value
    assert "Nowhere/Town" in nowhere.error
    assert permissions == ["safe", "sensitive", "dangerous"]
