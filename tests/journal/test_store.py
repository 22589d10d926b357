import json
import os
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from goalgraph import InputError, run
from goalgraph import events as ev
from goalgraph.errors import StoreError, UnknownRun
from goalgraph.journal import batches, leases
from goalgraph.journal.migrations import MIGRATIONS, SCHEMA
from goalgraph.journal.store import Store
from goalgraph.record import decode_event
from tests.support.runs import Desk, goal_of, step


@pytest.fixture
def store():
    with Store() as store:
        yield store


def add_run(store, run_id, status="succeeded", goal="A goal", created=1000.0, notes=()):
    started = ev.RunStarted(run_id=run_id, created=created, goal={"goal": goal})
    lease = leases.create(store, started)
    lease.append([started, *(ev.Noted(text=note) for note in notes)])
    if status != "running":
        lease.append([ev.RunFinished(status=status, reason="because")])
    lease.release()


def ids(runs):
    return [each.run_id for each in runs]


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_reading_creates_nothing(tmp_path):
    with Store(tmp_path / "none") as store:
        assert (store.runs(), store.count(), store.estimates(), store.prune(keep=0)) == ([], 0, {}, [])
        with pytest.raises(UnknownRun, match="no runs yet"):
            store.record("last")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="permissions are POSIX modes")
def test_only_the_owner_can_read_it(tmp_path):
    umask = os.umask(0)
    try:
        with Store(tmp_path / "new" / "store") as store:
            add_run(store, "a1")
            modes = {
                path.name: stat.S_IMODE(path.stat().st_mode)
                for path in [store.folder, *store.folder.iterdir()]
            }
    finally:
        os.umask(umask)
    assert modes.pop("store") == 0o700
    assert set(modes.values()) == {0o600} and len(modes) == 4


def test_a_run_is_named_by_its_id_a_unique_prefix_or_last(store):
    for run_id in ("abc111", "abc222", "fed333"):
        add_run(store, run_id)
    assert [store.resolve(name) for name in ("abc111", "ABC2", "f", "last")] == [
        "abc111",
        "abc222",
        "fed333",
        "fed333",
    ]
    with pytest.raises(InputError, match="abc111, abc222"):
        store.resolve("abc")
    for name in ("", "%", "a_c111", "x' OR 1=1 --", "\udc80", "abc1119"):
        with pytest.raises(UnknownRun):
            store.resolve(name)


def test_filters_and_pages(store):
    add_run(store, "a", "failed", "Straße nach KÖLN", created=1)
    add_run(store, "b", "running", "100% sure", created=2)
    add_run(store, "c", "waiting", "lone \ud800 surrogate", created=3)
    add_run(store, "d", created=4)
    assert ids(store.runs()) == ["d", "c", "b", "a"]
    assert ids(store.runs(limit=2, offset=1)) == ["c", "b"]
    assert ids(store.runs(status=["interrupted", "failed"])) == ["b", "a"]
    assert ids(store.runs(status="running")) == ids(store.runs(offset=10**30)) == []
    assert (ids(store.runs(search="strasse nach köln")), ids(store.runs(search="%"))) == (["a"], ["b"])
    assert (ids(store.runs(since=2, until=4)), store.count(since=2)) == (["c", "b"], 3)
    assert store.record("c").goal["goal"] == "lone \ud800 surrogate"
    with pytest.raises(InputError, match="did you mean 'failed'"):
        store.runs(status="faild")


def test_a_page_of_ten_thousand_runs_reads_only_its_own_rows(store):
    add_run(store, "first", "running")
    with store.database.writing() as connection:
        insert = (
            "INSERT INTO runs (id, goal, created, updated, status, events) VALUES (?, '', 0, 0, 'failed', 2)"
        )
        connection.executemany(insert, ((f"{number:012x}",) for number in range(10_000)))
        ticks = []
        connection.set_progress_handler(lambda: ticks.append(1), 1000)
    assert len(store.runs()) == 50
    assert store.summary("first").status == "interrupted"
    assert len(ticks) < 10  # thousands of SQLite instructions; a scan would take over 30
    assert store.count(status="failed") == 10_000


def test_events_from_any_index_across_rows(store, monkeypatch):
    monkeypatch.setattr(batches, "_ROW_BYTES", 100)
    add_run(store, "a", notes=[f"line\n{number}\u2028" for number in range(20)])
    events = store.events("a")
    assert len(events) == 22 and len(sql(store.path, "SELECT first FROM batches")) > 5
    assert all(store.events("a", after) == events[after:] for after in range(25))


def test_export_is_the_run_as_json_lines(store):
    result = run(goal_of(step("a", "echo", value="två\nrader")), tools=[Desk()])
    lines = b"".join(store.export("last")).splitlines()
    assert [decode_event(line) for line in lines] == result.record.events
    assert json.loads(lines[-1])["type"] == "run_finished"


def test_delete_leaves_no_trace_and_gives_the_space_back(store):
    add_run(store, "a", notes=["a private remark " * 100_000])
    add_run(store, "b")
    assert store.delete("a") == "a"
    assert ids(store.runs()) == ["b"]
    files = b"".join(path.read_bytes() for path in store.folder.iterdir())
    assert b"private remark" not in files and len(files) < 200_000


def test_prune_spares_what_can_go_on_unless_it_is_named(store):
    for run_id, status in zip(
        "abcde", ["succeeded", "waiting", "running", "failed", "succeeded"], strict=True
    ):
        add_run(store, run_id, status)
    sql(store.path, "UPDATE runs SET updated = ? WHERE id < 'd'", time.time() - 1000)
    with pytest.raises(InputError, match="say which"):
        store.prune()
    assert store.prune(older_than=500, dry_run=True) == ["a"]
    assert store.prune(keep=1) == ["d", "a"]
    assert store.prune(status="interrupted") == ["c"]
    assert ids(store.runs()) == ["e", "b"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE batches SET lines = CAST(replace(lines, 'A goal', 'B goal') AS BLOB) WHERE run = 1",
        "UPDATE batches SET lines = 7 WHERE run = 1",
        "DELETE FROM batches WHERE run = 1 AND first = 0",
        "DELETE FROM batches WHERE run = 1 AND first > 0",
    ],
)
def test_a_damaged_run_is_named_and_harms_no_other(store, damage):
    add_run(store, "a")
    add_run(store, "b")
    sql(store.path, damage)
    with pytest.raises(StoreError, match=r"run a in the store .* is damaged"):
        store.record("a")
    assert (store.record("b").status, ids(store.runs())) == ("succeeded", ["b", "a"])
    assert store.delete("a") == "a"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"not a database at all" * 100), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: sql(path, "PRAGMA user_version = 99"), "has format 99, and this release"),
        (lambda path: sql(path, "PRAGMA application_id = 5"), "some other program"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained_and_left_alone(store, spoil, message):
    add_run(store, "a")
    store.close()
    spoil(store.path)
    before = store.path.read_bytes()
    for use in (store.runs, lambda: run(goal_of(step("a", "calculator", expression="1")))):
        with pytest.raises(StoreError, match=message):
            use()
    assert store.path.read_bytes() == before


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(StoreError, match="Not a directory"):
        run(goal_of(step("a", "calculator", expression="1")), store=tmp_path / "file" / "store")


def test_a_later_migration_runs_once_and_a_failed_one_changes_nothing(store, monkeypatch):
    def add_migration(*statements):
        monkeypatch.setattr(store.database, "_schema", SCHEMA._replace(migrations=(*MIGRATIONS, statements)))

    add_run(store, "a")
    store.close()
    add_migration("ALTER TABLE runs ADD extra", "NONSENSE")
    with pytest.raises(StoreError):
        store.runs()
    assert sql(store.path, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    add_migration("ALTER TABLE runs ADD extra")
    for _ in range(2):
        assert store.record("a").status == "succeeded"
        store.close()
    assert sql(store.path, "PRAGMA user_version") == [(len(MIGRATIONS) + 1,)]
