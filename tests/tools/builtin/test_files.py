import os

import pytest

from goalgraph.errors import Suspended
from goalgraph.tools.builtin.workspace import Workspace
from tests.support.tool_run import tool_run

pytestmark = pytest.mark.anyio

TOOLS = ["read_file", "list_files", "search_files", "write_file"]
SECRETS = [
    ".env",
    "app/.env.local",
    ".git/config",
    "server.KEY",
    "id_rsa",
    "home/runs.db",
    "private/notes.txt",
]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    files = {
        "a.txt": "one\ntwo\nthree\n",
        "docs/b.md": "Two (2)\n",
        "docs/deep/c.md": "x",
        "node_modules/m.js": "two",
    }
    for name, text in (files | dict.fromkeys([*SECRETS, "../outside.txt"], "two secret")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "out").symlink_to(tmp_path)
    (folder / "out.txt").symlink_to(tmp_path / "outside.txt")
    (folder / "innocent.txt").symlink_to(".env")
    (folder / "dangling.txt").symlink_to(tmp_path / "new.txt")
    (folder / "loop").symlink_to("loop")
    return folder


@pytest.fixture
async def run(folder):
    keys = {"tools": TOOLS, "allow": ["write_file"], "builtins": {"files": {"hide": ["private"]}}}
    async with tool_run(workspace=folder, hidden=[folder / "home"], **keys) as run:
        yield run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
async def test_reads_text_as_it_was_saved(run, folder, encoding):
    (folder / "café.txt").write_bytes("Café – 5 €\r\nnaïve\r\n".encode(encoding))
    assert (await run.call("read_file", path="cafe\u0301.txt")).value == "Café – 5 €\nnaïve\n"
    found = (await run.call("search_files", pattern="NAÏVE")).value
    assert found["matches"] == [{"path": "café.txt", "line": 2, "text": "naïve"}]


async def test_reads_lines(run, folder):
    assert (await run.call("read_file", path=str(folder / "a.txt"), start_line=2, max_lines=1)).value == "two"
    assert "only 3 lines" in (await run.call("read_file", path="a.txt", start_line=4)).error


async def test_says_what_is_wrong_with_a_path(run, folder):
    (folder / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    os.mkfifo(folder / "pipe")
    with (folder / "huge.txt").open("w") as huge:
        huge.write("x" * 5000)
        huge.truncate(65 * 2**20)
    for path, reason in {
        "docs/b.txt": "did you mean 'docs/b.md'",
        "docs": "is a folder",
        "photo.png": "not a text file",
        "pipe": "not a regular file",
        "huge.txt": "64 MiB",
        "loop": "does not exist",
        "a\0": "NUL",
        "x" * 500: "does not exist",
        "x" * 5000: "at most 1,024",
    }.items():
        assert reason in (await run.call("read_file", path=path)).error


@pytest.mark.parametrize("tool", TOOLS)
async def test_no_tool_leaves_the_workspace_or_sees_a_secret(run, folder, tool):
    args = {"search_files": {"pattern": "two"}, "write_file": {"content": "changed"}}.get(tool, {})
    for path in [
        "../outside.txt",
        str(folder.parent / "outside.txt"),
        "out/outside.txt",
        "out.txt",
        "dangling.txt",
    ]:
        assert "outside the workspace" in (await run.call(tool, path=path, **args)).error
    for path in [*SECRETS, "innocent.txt", "docs/../.ENV", "app\\.env.local", ".git/hooks/new"]:
        assert "hidden" in (await run.call(tool, path=path, **args)).error
    assert {(folder / name).read_text() for name in [*SECRETS, "../outside.txt"]} == {"two secret"}


def test_a_link_put_in_after_the_check_is_not_followed(folder):
    workspace = Workspace(folder)
    located = workspace.locate("docs/outside.txt")
    (folder / "docs").rename(folder / "moved")
    (folder / "docs").symlink_to(folder.parent)
    with pytest.raises(OSError), workspace.parent_of(located):
        pass


def test_a_store_in_the_workspace_itself_hides_only_its_database(folder):
    (folder / "runs.db").touch()
    (folder / "runs.db-wal").touch()
    top = list(Workspace(folder, [folder]).entries(folder, recursive=False))
    assert "a.txt" in top and not any(name.startswith("runs") for name in top)


@pytest.mark.parametrize(
    ("args", "paths"),
    [
        ({}, ["a.txt", "docs/b.md", "docs/deep/c.md"]),
        ({"pattern": "*.MD"}, ["docs/b.md", "docs/deep/c.md"]),
        ({"pattern": "docs/*.md"}, ["docs/b.md"]),
        ({"path": "docs/**/*.md"}, ["docs/b.md", "docs/deep/c.md"]),
        ({"path": "docs", "recursive": False}, ["docs/b.md", "docs/deep/"]),
        ({"path": "node_modules"}, ["node_modules/m.js"]),
    ],
)
async def test_lists(run, args, paths):
    assert (await run.call("list_files", **args)).value == paths


async def test_searches(run):
    async def found(**args):
        value = (await run.call("search_files", **args)).value
        return [(match["path"], match["line"]) for match in value["matches"]], value["more"]

    assert await found(pattern="two") == ([("a.txt", 2), ("docs/b.md", 1)], False)
    assert await found(pattern="two", max_matches=1) == ([("a.txt", 2)], True)
    assert await found(pattern="(2)", glob="*.md") == ([("docs/b.md", 1)], False)
    assert await found(pattern="^t.*e$", regex=True) == ([("a.txt", 3)], False)
    assert "not a regular expression" in (await run.call("search_files", pattern="(", regex=True)).error


async def test_a_pattern_that_would_never_finish_is_stopped(run, folder, monkeypatch):
    monkeypatch.setattr("goalgraph.tools.builtin.files._REGEX_SECONDS", 0.05)
    (folder / "a.txt").write_text("a" * 200 + "!")
    assert "takes too long" in (await run.call("search_files", pattern="^(a|aa)+$", regex=True)).error


async def test_writes(run, folder):
    written = await run.call("write_file", path="new/é.txt", content="é\n")
    assert written.value == {"path": "new/é.txt", "bytes": 3}
    await run.call("write_file", path="new/é.txt", content={"a": [1]}, append=True)
    assert (folder / "new/é.txt").read_text() == 'é\n{"a": [1]}'
    (folder / "a.txt").chmod(0o750)
    await run.call("write_file", path="a.txt", content="42")
    assert ((folder / "a.txt").read_text(), (folder / "a.txt").stat().st_mode & 0o777) == ("42", 0o750)


async def test_a_refused_write_changes_nothing(run, folder):
    (folder / "docs/b.md").write_text("wide", encoding="utf-16")
    assert "encoding" in (await run.call("write_file", path="docs/b.md", content="x", append=True)).error
    (folder / "docs/b.md").chmod(0o444)
    assert "read-only" in (await run.call("write_file", path="docs/b.md", content="x")).error
    assert (folder / "docs/b.md").read_text(encoding="utf-16") == "wide"
    assert sorted(os.listdir(folder / "docs")) == ["b.md", "deep"]


async def test_writing_waits_for_approval(folder):
    async with tool_run(workspace=folder, tools=TOOLS) as run:
        with pytest.raises(Suspended):
            await run.call("write_file", path="new.txt", content="x")
    assert not (folder / "new.txt").exists()
