import os
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from goalgraph.errors import InputError, StoreError
from goalgraph.memory.long_term.database import MemoryDatabase, Space
from goalgraph.memory.long_term.episodes import describe
from tests.support.documents import real_embedder, word_embedder


@pytest.fixture
def memory(tmp_path):
    with closing(MemoryDatabase(tmp_path / "home")) as opened:
        yield opened


def recalled(space, query, kind="fact"):
    return [entry.text for entry, _ in space.recall(query, 5, kind)]


def test_remember_recall_update_forget(memory):
    space = Space(memory, "shop")
    fact, merged = space.remember("Prices are in euros.", "run-1")
    space.remember("The shop opens at nine.")
    assert (merged, fact.run_id) == (False, "run-1")
    assert recalled(space, 'what "price" OR (') == ["Prices are in euros."]
    assert space.update(fact.id, "Prices are in francs.").id == fact.id
    assert (recalled(space, "euros"), recalled(space, "francs")) == ([], ["Prices are in francs."])
    space.forget([fact.id])
    assert recalled(space, "prices") == []
    assert space.remember("Something new.")[0].id == 3


def test_what_is_forgotten_is_in_no_file(memory):
    space = Space(memory, "s")
    fact, _ = space.remember("The door code is zanzibarquux.")
    space.remember("Another fact.")
    space.forget([fact.id])
    assert not [path for path in memory.path.parent.iterdir() if b"anzibar" in path.read_bytes()]


def test_spaces_do_not_leak(memory):
    ours, theirs = Space(memory, "a", word_embedder()), Space(memory, "A' OR 1=1 --", word_embedder())
    fact, _ = ours.remember("The key is under the mat.")
    assert recalled(theirs, "key mat") == theirs.entries() == []
    for attempt in (theirs.get, lambda n: theirs.update(n, "Mine."), lambda n: theirs.forget([n])):
        with pytest.raises(InputError, match="has no"):
            attempt(fact.id)
    assert theirs.remember("The key is under the mat.")[1] is False
    assert ours.entries() == [fact]


def test_forgetting_an_unknown_id_forgets_nothing(memory):
    space = Space(memory, "s")
    fact, _ = space.remember("Kept.")
    with pytest.raises(InputError):
        space.forget([fact.id, 10**30])
    assert space.entries() == [fact]


@pytest.mark.parametrize("text", ["", " ?! ", "word " * 1000])
def test_a_fact_is_a_few_words(memory, text):
    with pytest.raises(InputError, match="a fact"):
        Space(memory, "s").remember(text)


def test_a_near_duplicate_is_merged_and_its_earlier_wording_kept(memory):
    space = Space(memory, "s")
    first, _ = space.remember("The office is in Lyon.")
    second, merged = space.remember("the office is in  LYON")
    assert (merged, second.id, second.data) == (True, first.id, {"earlier": ["The office is in Lyon."]})
    assert space.entries() == [second]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("The user prefers metric units.", "The user prefers to use metric units.", False),
        ("Backups run every night.", "Backups run each night.", True),
        ("The capital of France is Paris.", "Paris is the capital of France.", False),
        ("Every admin is a user.", "Every user is an admin.", False),
        (
            "Der Kunde möchte per E-Mail kontaktiert werden.",
            "Der Kunde möchte nicht per E-Mail kontaktiert werden.",
            False,
        ),
        ("Das Licht ist an.", "Das Licht ist.", False),
        ("Es ist schon.", "Es ist schön.", False),
        ("用户喜欢咖啡。", "用户不喜欢咖啡。", False),
        ("用户喜欢咖啡。", "用户喜欢咖啡", True),
        ("The link carries 5 Mb a second.", "The link carries 5 MB a second.", False),
        ("Logs are in /srv/Logs.", "Logs are in /srv/logs.", False),
        ("No, refunds are given.", "No refunds are given.", False),
        ("The limit is 5 requests a second.", "The limit is 50 requests a second.", False),
        ("The limit is five requests a second.", "The limit is six requests a second.", False),
        ("The freezer is set to -18 degrees.", "The freezer is set to 18 degrees.", False),
        ("The plan costs $20.", "The plan costs €20.", False),
        ("Dana is allergic to nuts.", "Dana is not allergic to nuts.", False),
        ("Dana manages Erik.", "Erik manages Dana.", False),
        ("The user prefers tea over coffee.", "The user prefers coffee over tea.", False),
        ("The weekly team meeting is held on Monday.", "The weekly team meeting is held on Tuesday.", False),
        ("Backups run every night.", "Backups run every other night.", False),
        ("The service is written in C.", "The service is written in C++.", False),
        ("Caching is enabled for the search service.", "Caching is disabled for the search service.", False),
        (
            "The nightly export of customer orders to the staging warehouse is run by the data team.",
            "The nightly export of customer orders to the production warehouse is run by the data team.",
            False,
        ),
    ],
)
def test_the_real_model_merges_only_what_is_surely_the_same(memory, tmp_path, one, other, same):
    space = Space(memory, "s", real_embedder(tmp_path))
    space.remember(one)
    assert space.remember(other)[1] is same


def test_entries_follow_the_embedding_model_in_use(memory):
    Space(memory, "s").remember("ferry departs")
    for embedder in (word_embedder(same={"boat": "ferry"}), word_embedder("b", 32, same={"ferry": "boat"})):
        assert recalled(Space(memory, "s", embedder), "boat") == ["ferry departs"]


def test_entries_expire_and_hearing_one_again_never_shortens_its_life(memory, monkeypatch):
    space = Space(memory, "s")
    space.remember("Brief news.", keep=3600)
    space.remember("Lasting news.")
    space.remember("Lasting news!", keep=3600)
    assert len(recalled(space, "news")) == 2
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert recalled(space, "news") == ["Lasting news!"]
    assert memory.spaces() == [{"space": "s", "facts": 1, "episodes": 0}]


@pytest.mark.slow
def test_processes_share_a_new_memory_without_loss_or_twins(tmp_path):
    script = """
import sys, pathlib
from goalgraph.memory.long_term.database import MemoryDatabase, Space
sys.stdin.read()
space = Space(MemoryDatabase(pathlib.Path(sys.argv[1])), "s")
for n in range(10):
    space.remember(f"Shared fact {n}.")
    space.remember(f"Fact {n} of writer {sys.argv[2]}.")
"""
    writers = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path, str(n)], stdin=subprocess.PIPE)
        for n in range(3)
    ]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    with closing(MemoryDatabase(tmp_path)) as memory:
        assert len(Space(memory, "s").entries()) == 40


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_only_the_owner_can_read_it(memory):
    Space(memory, "s").remember("Private.")
    for entry in [memory.path.parent, *memory.path.parent.iterdir()]:
        assert stat.S_IMODE(entry.stat().st_mode) & 0o077 == 0, entry


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with closing(MemoryDatabase(tmp_path)) as memory, memory.writing() as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "memory.db").read_bytes()
    with pytest.raises(StoreError, match=r"memory\.db has format 99, and this release"):
        MemoryDatabase(tmp_path)
    assert (tmp_path / "memory.db").read_bytes() == before


def test_format_1_opens_in_every_release(tmp_path):
    """The fixture was written by the first release. Never make it again."""
    (tmp_path / "memory.db").write_bytes((Path(__file__).parents[1] / "memory-format-1.sqlite").read_bytes())
    with closing(MemoryDatabase(tmp_path)) as memory:
        assert memory.spaces() == [
            {"space": "café", "facts": 1, "episodes": 0},
            {"space": "shop", "facts": 2, "episodes": 1},
        ]
        assert recalled(Space(memory, "café"), "creme") == ["Crème is extra."]
        shop = Space(memory, "shop", word_embedder())
        assert recalled(shop, "price") == ["Prices are in euros!"]
        assert shop.get(1).data == {"earlier": ["Prices are in euros."]}
        assert shop.get(2).to_dict()["expires"] == "9999-12-31T23:59:59+00:00"
        ((episode, _),) = shop.recall("price of tea", 5, "episode")
        assert "Error: RuntimeError: 503\n  Cure: Use the mirror.\n    price: mirror {}" in describe(episode)
        old = shop.get(1)
        assert (old.date, old.tags, old.pinned) == (date.fromtimestamp(old.updated).isoformat(), (), False)
        new, _ = shop.remember("Prices are in francs.", replaces=[1])
        assert (new.id, new.to_dict()["history"][0]["text"]) == (5, "Prices are in euros!")


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "memory.db")) as db:
        db.execute("CREATE TABLE notes (text)")
    before = (tmp_path / "memory.db").read_bytes()
    with pytest.raises(StoreError, match="some other program"):
        MemoryDatabase(tmp_path)
    assert (tmp_path / "memory.db").read_bytes() == before
