"""The built-in tools that write can be undone, and never at the cost of someone else's change."""

import pytest

from goalgraph import Engine
from tests.support.runs import ended, goal_of
from tests.support.shop import states, step

pytestmark = pytest.mark.anyio

TOOLS = ["write_file", "edit_file"]


@pytest.fixture
async def engine():
    async with Engine(model="none") as engine:
        yield engine


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


async def written(engine, folder, *steps):
    result = await ended(engine.start(goal_of(*steps, tools=TOOLS, allow=TOOLS), workspace=folder))
    assert result.ok, result.stop_reason
    return result


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*")}


async def test_every_kind_of_write_is_taken_back_to_the_byte(engine, folder):
    (folder / "script.sh").write_bytes("café\r\none\r\n".encode("utf-16"))
    (folder / "script.sh").chmod(0o755)
    (folder / "picture").write_bytes(bytes(range(256)) * 9)
    (folder / "log").write_text("a line\n" * 2000)
    (folder / "empty").touch()
    before = contents(folder)
    result = await written(
        engine,
        folder,
        step("edit", "edit_file", path="script.sh", old="one", new="one and two"),
        step("again", "write_file", "edit", path="./script.sh", content="gone"),
        step("binary", "write_file", path="picture", content=""),
        step("fill", "write_file", path="empty", content="full"),
        step("new", "write_file", path="a/b/new.txt", content="new"),
        {**step("add", "write_file", path="log", content="{{item}}", append=True), "for_each": [*range(30)]},
    )
    undone = await ended(engine.undo(result.run_id))
    assert ({state for _, state in states(undone)}, undone.waiting) == ({"undone"}, [])
    assert contents(folder) == before


@pytest.mark.parametrize("existed", [True, False])
@pytest.mark.parametrize("append", [True, False])
async def test_a_later_change_by_someone_else_is_left_alone(engine, folder, existed, append):
    file = folder / "notes.txt"
    if existed:
        file.write_text("old\n")
    result = await written(
        engine, folder, step("w", "write_file", path=file.name, content="mine\n", append=append)
    )
    file.write_text(theirs := file.read_text() + "theirs\n")
    undone = await ended(engine.undo(result.run_id))
    assert (states(undone), file.read_text()) == ([("w", "undo_failed")], theirs)
    assert "'notes.txt' has been changed since" in undone.stop_reason


async def test_no_copy_is_kept_of_a_secret(engine, folder, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdefghij")
    for name in "ab":
        (folder / name).write_text(f"key = {key}\nport = 80\n")
    steps = (
        step("a", "write_file", path="a", content="x"),
        step("b", "edit_file", "a", path="b", old="80", new="9"),
    )
    undone = await ended(engine.undo((await written(engine, folder, *steps)).run_id))
    assert states(undone) == [("a", "undo_failed"), ("b", "undone")]
    assert "held a key or token" in undone.stop_reason
    assert "removed" not in undone.record.backups["file:a"][0].data
    assert (folder / "b").read_text() == f"key = {key}\nport = 80\n"


async def test_a_rerun_restores_the_files_of_the_steps_that_it_reuses(engine, folder):
    (folder / "a").write_text("old")
    first = await written(engine, folder, step("w", "write_file", path="a", content="new"))
    second = await ended(engine.rerun(first.run_id))
    assert states(await ended(engine.undo(second.run_id))) == [("w", "undone")]
    assert (folder / "a").read_text() == "old"


async def test_changes_to_memory_are_taken_back_unless_another_run_has_made_one_since(engine, monkeypatch):
    monkeypatch.setenv("GOALGRAPH_EMBEDDINGS", "none")

    async def run(*steps):
        return await ended(engine.start(goal_of(*steps, memory="desk")))

    async def facts():
        return sorted(fact["text"] for fact in (await run(step("r", "recall", query="office"))).answer)

    old = ["The office has a cat", "The office opens at nine"]
    cat, hours = [(await run(step("r", "remember", text=text))).answer["id"] for text in old]
    changes = await run(
        step("new", "remember", text="The office is in Oslo"),
        step("update", "update_memory", id=hours, text="The office opens at ten"),
        step("forget", "forget", id=cat),
    )
    await ended(engine.undo(changes.run_id))
    assert await facts() == old
    first = await run(step("u", "update_memory", id=hours, text="The office opens at ten"))
    await run(step("u", "update_memory", id=hours, text="The office opens at noon"))
    assert states(await ended(engine.undo(first.run_id))) == [("u", "undo_failed")]
    assert await facts() == [old[0], "The office opens at noon"]
