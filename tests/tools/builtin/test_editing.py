import asyncio

import pytest

from goalgraph.errors import Suspended
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

TOOLS = ["edit_file", "write_file", "show_changes"]


@pytest.fixture
async def run(tmp_path):
    async with tool_run(workspace=tmp_path, tools=TOOLS, allow=TOOLS) as run:
        yield run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_an_edit_changes_nothing_else(run, tmp_path, encoding, end):
    file = tmp_path / "a.sh"
    file.write_bytes("café\none\ntwo\nlast".replace("\n", end).encode(encoding))
    file.chmod(0o755)
    returned = await run.call("edit_file", path="a.sh", old="one\ntwo", new="1\n\\2\n3")
    assert returned.value == {"path": "a.sh", "line": 2}
    assert file.read_bytes() == "café\n1\n\\2\n3\nlast".replace("\n", end).encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("x = 1", "x = 2", "more than once in 'a.py', in line 1, 3"),
        ("aa", "b", "more than once"),
        ("def f():\n\tx = 1", "", "starts in line 2:\ndef f():\n    x = 1"),
        ("def", "def", "nothing would change"),
        ("def", "日本", "which has no '日'"),
        ("", "x", "invalid arguments"),
    ],
)
async def test_a_doubtful_edit_is_refused(run, tmp_path, old, new, cause):
    data = "x = 1\ndef f():\n    x = 1  # café aaa\n".encode("cp1252")
    (tmp_path / "a.py").write_bytes(data)
    assert cause in (await run.call("edit_file", path="a.py", old=old, new=new)).error
    assert ((tmp_path / "a.py").read_bytes(), run.record.files.paths()) == (data, [])


async def test_parallel_edits_of_one_file_all_last(run, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"<{n}>" for n in range(20)))
    await asyncio.gather(*(run.call("edit_file", path="a.txt", old=f"<{n}>", new="x") for n in range(20)))
    assert (tmp_path / "a.txt").read_text() == "x" * 20


async def test_it_needs_approval_and_spares_loaded_code_and_secrets(tmp_path):
    source = 'def hello_edit() -> str:\n    """Greet."""\n    return "hi"\n'
    for name in ("edit_tools.py", ".env"):
        (tmp_path / name).write_text(source)
    async with tool_run(workspace=tmp_path, tools=["edit_file"]) as run:
        with pytest.raises(Suspended):
            await run.call("edit_file", path="a", old="hi", new="ho")
    async with tool_run(workspace=tmp_path, tools=["edit_file", "edit_tools.py"], allow=["edit_file"]) as run:
        for name, cause in (("edit_tools.py", "read-only"), (".env", "hidden")):
            assert cause in (await run.call("edit_file", path=name, old="hi", new="ho")).error
            assert (tmp_path / name).read_text() == source


async def test_changes_are_shown_against_the_start_of_the_run_after_a_resume_too(run, tmp_path):
    (tmp_path / "a.txt").write_text("one\n")
    assert (await run.call("show_changes")).value == "Nothing has changed."
    await run.call("edit_file", path="a.txt", old="one", new="two")
    await run.call("write_file", path="new/b.txt", content="b\n")
    async with tool_run(workspace=tmp_path, tools=TOOLS, allow=TOOLS, events=run.record.events) as resumed:
        await resumed.enter("again", "edit_file", {"path": "a.txt", "old": "two", "new": "three"})
        edited = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+three\n"
        added = "--- /dev/null\n+++ b/new/b.txt\n@@ -0,0 +1 @@\n+b\n"
        assert (await resumed.enter("all", "show_changes")).value == edited + added
        assert (await resumed.enter("some", "show_changes", {"path": "new"})).value == added
        assert resumed.record.files.paths() == ["a.txt", "new/b.txt"]
