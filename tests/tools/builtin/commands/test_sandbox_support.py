"""The sandbox on machines that make it hard: an old bubblewrap, and Ubuntu's AppArmor."""

import json
import os
import shutil

import pytest
from click.testing import CliRunner

from goalgraph.cli.commands.doctor import doctor
from goalgraph.tools.builtin.commands import sandbox
from tests.support.needs import need
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

WITHOUT_SIZE = """
case " $* " in
  " --help ") {real} --help | grep -v -e --size ;;
  *" --size "*) echo "bwrap: Unknown option --size" >&2; exit 1 ;;
  *) exec {real} "$@" ;;
esac
"""


def forget():
    sandbox.unavailable.cache_clear()
    sandbox._can_size_scratch.cache_clear()


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Puts a script on the PATH as `bwrap`."""

    def install(script):
        program = tmp_path_factory.mktemp("bin") / "bwrap"
        program.write_text(f"#!/bin/sh\n{script}")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
        forget()

    yield install
    forget()


async def test_a_bubblewrap_without_size_still_confines_and_bounds_tmp(tmp_path, install):
    need(sandbox.unavailable() is None, "there is no sandbox")
    install(WITHOUT_SIZE.format(real=shutil.which("bwrap")))
    settings = {"sandbox": {"enabled": True, "memory": "64MB"}}
    async with tool_run(workspace=tmp_path, tools=["shell"], allow=["shell"], builtins=settings) as run:
        small = await run.call("shell", command="echo hi > /tmp/a; sleep 0.3; cat /tmp/a")
        large = await run.call("shell", command="head -c 80000000 /dev/zero > /tmp/a; sleep 20")
        assert run.toolbox.tools["shell"].permission == "sensitive"
    assert small.value == "hi" and "MiB into /tmp" in large.error


@pytest.mark.parametrize(
    ("switch", "said", "is_apparmor"),
    [
        ("1", "loopback: Failed RTM_NEWADDR: Operation not permitted", True),
        ("1", "setting up uid map: Permission denied", True),
        ("0", "setting up uid map: Permission denied", False),
        ("1", "Creating new namespace failed: Operation not permitted", False),
    ],
)
def test_doctor_names_the_apparmor_remedy(tmp_path, install, monkeypatch, switch, said, is_apparmor):
    (tmp_path / "switch").write_text(f"{switch}\n")
    monkeypatch.setattr(sandbox, "_APPARMOR_SWITCH", tmp_path / "switch")
    install(f"echo 'bwrap: {said}' >&2; exit 1")
    checks = json.loads(CliRunner().invoke(doctor, ["--json"]).stdout)
    [detail] = (check["detail"] for check in checks if check["name"] == "sandbox")
    assert ("apparmor_parser -r" in detail, said in detail) == (is_apparmor, not is_apparmor)
    assert len(detail) <= 400  # the table cuts a longer one
