import asyncio
import os
import socket
from contextlib import asynccontextmanager

import psutil
import pytest

from goalgraph.errors import InputError
from goalgraph.tools.builtin.commands import sandbox
from tests.support.needs import need
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

TOOLS = ["shell", "python"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@asynccontextmanager
async def commands(folder, hidden=(), **settings):
    if settings.setdefault("enabled", True):
        need(sandbox.unavailable() is None, sandbox.unavailable())
    keys = {
        "tools": TOOLS,
        "allow": TOOLS,
        "builtins": {"sandbox": settings},
        "limits": {"tool_timeout": 100},
    }
    async with tool_run(workspace=folder, hidden=hidden, **keys) as run:
        yield run


async def printed(run, command):
    returned = await run.call("shell", command=command)
    assert returned.outcome == "ok", returned.error
    return returned.value


@pytest.mark.parametrize("enabled", [True, False])
async def test_shell(folder, monkeypatch, enabled):
    monkeypatch.setenv("SOME_SETTING", "inherited")
    async with commands(folder, enabled=enabled, env={"GIVEN": "yes"}) as run:
        assert await printed(run, "echo é > made.txt; cat made.txt; cat; echo warning >&2") == "é"
        assert await printed(run, 'echo "$GIVEN$SOME_SETTING"') == "yes"
        assert await printed(run, f"printf %s '{'x' * 200_000}' | wc -c") == "200000"
        failed = await run.call("shell", command="echo so far; echo broken >&2; exit 3")
    assert (failed.error, failed.unknown) == ("exit status 3\nso far\nbroken", False)
    assert (folder / "made.txt").read_text() == "é\n"


async def test_python(folder):
    (folder / "helper.py").write_text("ANSWER = 42")
    async with commands(folder) as run:
        for code, value in {
            "import helper, datetime\n{'a': helper.ANSWER, 'b': {2, 10}, 'c': datetime.date(2024, 1, 2)}": {
                "a": 42,
                "b": [2, 10],
                "c": "2024-01-02",
            },
            "print('é')": "é",
            "print('working')\n6 * 7": {"value": 42, "printed": "working"},
        }.items():
            assert (await run.call("python", code=code)).value == value
        error = (await run.call("python", code="x = 1\nx / 0")).error
    assert "line 2" in error and "ZeroDivisionError" in error and "_evaluate" not in error


async def test_only_the_workspace_can_be_seen_and_written(folder):
    (folder.parent / "outside.txt").write_text("outside")
    (folder.parent / "data").mkdir()
    (folder.parent / "data/open.txt").write_text("granted")
    (folder.parent / "data/.env").write_text("secret")
    (folder / "link").symlink_to(folder.parent / "outside.txt")
    async with commands(folder, readable=["../data"]) as run:
        assert await printed(run, "cat ../outside.txt link ../data/.env ../data/open.txt; true") == "granted"
        writable = "for f in / /usr /etc /dev ../data $(python -c 'import sys; print(sys.prefix)')/lib . /tmp"
        assert await printed(run, f"{writable}; do [ -w $f ] && echo $f; done; true") == ".\n/tmp"
        await printed(run, "echo changed > ../outside.txt; true")
    assert (folder.parent / "outside.txt").read_text() == "outside"


async def test_secrets_are_masked(folder):
    secrets = [".env", "app/tls.key", ".git/config", "var/home/runs.db"]
    for name in secrets:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("secret")
    async with commands(folder, hidden=[folder / "var/home"]) as run:
        assert (
            await printed(run, "mv .env moved; ln .env linked; mv var elsewhere; mv app renamed; true") == ""
        )
        assert await printed(run, "grep -r secret .; echo x > .env; rm -rf .git var; true") == ""
    (folder / "renamed").rename(folder / "app")
    assert {(folder / name).read_text() for name in secrets} == {"secret"}


async def test_a_folder_that_cannot_be_searched_for_secrets_is_masked_whole(folder, monkeypatch):
    (folder / "locked").mkdir()
    (folder / "locked/notes.txt").write_text("secret")
    access = os.access  # a real mode would not stop root
    monkeypatch.setattr(os, "access", lambda path, mode: path != folder / "locked" and access(path, mode))
    async with commands(folder) as run:
        assert await printed(run, "chmod 700 locked; cat locked/notes.txt; true") == ""


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_there_only_if_the_goal_gives_it(folder, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with commands(folder, network=network) as run:
            returned = await run.call("shell", command=f": < /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
            assert run.toolbox.tools["shell"].permission == ("dangerous" if network else "sensitive")
    assert (returned.outcome == "ok") == network


async def test_memory_and_output_are_capped(folder):
    async with commands(folder, memory="100 MiB", max_output=1000) as run:
        assert "MemoryError" in (await run.call("python", code="len(b'x' * 200_000_000)")).error
        hog = "python -c 'import time; x = b\"x\" * 60_000_000; time.sleep(90)'"
        assert "100 MiB of memory" in (await run.call("shell", command=f"{hog} & {hog}")).error
        output = await printed(run, "seq 100000")
        assert output.startswith("1\n2\n") and output.endswith("\n100000") and "left out" in output
        assert len(output) < 1100
        assert "64 MiB of output" in (await run.call("shell", command="yes")).error
        assert "max_output" in (await run.call("python", code="'x' * 5000")).error


def working_in(folder):
    return [p for p in psutil.process_iter(["cwd", "name"]) if p.info["cwd"] == str(folder)]


@pytest.mark.parametrize("enabled", [True, False])
async def test_no_process_outlives_its_call(folder, enabled):
    async with commands(folder, enabled=enabled) as run:
        assert await printed(run, "sleep 100 & echo started") == "started"
        call = run.start("slow", "shell", {"command": "sleep 100 & touch ready; sleep 100"})
        while not (folder / "ready").exists():
            await asyncio.sleep(0.02)
        assert working_in(folder)
        call.cancel()
        await asyncio.wait([call])
        async with asyncio.timeout(30):
            while working_in(folder):
                await asyncio.sleep(0.02)


async def test_without_a_sandbox_commands_are_dangerous_or_refused(folder, monkeypatch):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "bubblewrap is not installed")
    async with tool_run(workspace=folder, tools=TOOLS) as run:
        assert {tool.permission for tool in run.toolbox.tools.values()} == {"dangerous"}
    with pytest.raises(InputError, match="bubblewrap is not installed"):
        async with tool_run(workspace=folder, tools=TOOLS, builtins={"sandbox": {"enabled": True}}):
            pass
