import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from goalgraph.errors import StoreError
from goalgraph.memory.documents import index as index_module
from goalgraph.memory.documents.index import index_path
from tests.support.documents import update, word_embedder, write


@pytest.fixture
def path(tmp_path):
    return index_path(tmp_path / "home", tmp_path, ["docs"])


def test_only_what_changed_or_went_is_touched(tmp_path, path):
    seen = []
    embedder = word_embedder(seen=seen)
    files = write(tmp_path, {"a.md": "## One\nKept.\n## Two\nOld.", "b.txt": "Same.", "c.txt": "Goes."})
    _, before = update(path, files, embedder)
    seen.clear()
    assert update(path, files, embedder) == ([], before)
    assert seen == []

    times = files["a.md"].stat()
    files["a.md"].write_text("## One\nKept.\n## Two\nNew.")
    os.utime(files["a.md"], ns=(times.st_atime_ns, times.st_mtime_ns))
    del files["c.txt"]
    _, after = update(path, files, embedder)
    assert [text for _, _, text in after] == ["One\nKept.", "Two\nNew.", "Same."]
    assert after[2] == before[2]
    assert seen == ["a\nTwo\nNew."]
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM vectors").fetchone() == (3,)
        assert db.execute("SELECT count(*) FROM keywords").fetchone() == (3,)


def test_a_settled_file_is_not_even_opened(tmp_path, path, monkeypatch):
    monkeypatch.setattr(index_module, "_SETTLED_SECONDS", 0)
    files, reports = write(tmp_path, {"a.txt": "Text."}), []
    update(path, files, progress=lambda *report: reports.append(report))
    assert reports == [("Reading documents", 0), ("Reading documents", 1)]
    update(path, files, progress=lambda *report: pytest.fail("there was nothing to read"))


@pytest.mark.parametrize(("name", "width"), [("another", 64), ("words", 32)])
def test_another_embedding_model_rebuilds_every_vector(tmp_path, path, name, width):
    files, seen = write(tmp_path, {"a.txt": "One.", "b.txt": "Two."}), []
    update(path, files, word_embedder())
    update(path, files, word_embedder(name, width, seen))
    assert sorted(seen) == ["a\nOne.", "b\nTwo."]


def test_another_chunk_size_cuts_again(tmp_path, path):
    files = write(tmp_path, {"a.txt": "A short sentence. " * 30})
    assert len(update(path, files)[1]) == 1
    assert len(update(path, files, chunk_size=200)[1]) == 3


def test_another_list_has_its_own_index_but_embeds_only_what_is_new(tmp_path, path):
    files, seen = write(tmp_path, {"a.txt": "One.", "b.txt": "Two."}), []
    update(path, {"a.txt": files["a.txt"]}, word_embedder())
    update(index_path(tmp_path / "home", tmp_path, ["docs", "b.txt"]), files, word_embedder(seen=seen))
    assert seen == ["b\nTwo."]


def test_an_unreadable_file_is_named_each_time_and_its_old_text_goes(tmp_path, path, monkeypatch):
    files = write(tmp_path, {"a.txt": "Was text.", "b.jsonl": '{"text": "Good."}\nbad', "c.txt": "x" * 99})
    update(path, files)
    files["a.txt"].write_bytes(bytes(range(40)))
    monkeypatch.setattr(index_module, "MAX_DOCUMENT_BYTES", 50)
    for _ in range(2):
        flaws, chunks = update(path, {**files, "gone.txt": tmp_path / "gone.txt"})
        assert [text for _, _, text in chunks] == ["Good."]
        assert flaws == [
            "a.txt: skipped: it is not text",
            "b.jsonl: skipped what is not JSON on line 2",
            "c.txt: skipped: it is larger than the limit of 0 MiB",
            "gone.txt: skipped: No such file or directory",
        ]


def test_interrupted_embedding_goes_on_where_it_stopped(tmp_path, path):
    files, seen = write(tmp_path, {"a.jsonl": "\n".join(f'"record {n}"' for n in range(100))}), []

    def stop_midway(text, fraction):
        if text == "Embedding passages" and fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update(path, files, word_embedder(seen=seen), progress=stop_midway)
    assert 0 < len(seen) < 100
    update(path, files, word_embedder(seen=seen))
    assert len(seen) == len(set(seen)) == 100


def test_runs_that_start_together_index_once(tmp_path, path):
    files, seen = write(tmp_path, {f"{n}.txt": f"Text {n}." for n in range(20)}), []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: update(path, files, word_embedder(seen=seen)), range(4)))
    assert len(seen) == 20
    assert all(result == results[0] for result in results)


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_only_the_owner_can_read_it(tmp_path, path):
    update(path, write(tmp_path, {"a.txt": "Private."}))
    for entry in [tmp_path / "home", *(tmp_path / "home").rglob("*")]:
        assert stat.S_IMODE(entry.stat().st_mode) & 0o077 == 0, entry


def test_a_damaged_index_says_what_to_do(path):
    path.parent.mkdir(parents=True)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match="Delete it: it is rebuilt"):
        update(path, {})
