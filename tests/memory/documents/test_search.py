import json
import random
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from goalgraph.memory.documents import search as search_module
from goalgraph.memory.documents.search import TitleMatcher
from tests.support.documents import real_embedder, searcher_over, update, word_embedder, write


def records(**texts):
    lines = (json.dumps({"title": title.replace("_", " "), "text": text}) for title, text in texts.items())
    return {"r.jsonl": "\n".join(lines)}


def titles(searcher, query, k=5):
    return [passage["title"] for passage in searcher.search([query], k)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    files = records(
        Cafe="The café serves crêpes.",
        Tokyo="東京タワーは高い。猫がいる。",
        Delhi="दिल्ली भारत की राजधानी है।",
        Boats="Sailing boats are moored NEAR the pier.",
        Band="The Who played here.",
    )
    return searcher_over(tmp_path_factory.mktemp("mixed"), files)


def test_a_passage_has_its_source_title_text_and_score(mixed):
    assert mixed.search(["crepe"], 5) == [
        {"source": "r.jsonl:1", "title": "Cafe", "text": "The café serves crêpes.", "score": 1.0}
    ]


@pytest.mark.parametrize(
    ("query", "title"),
    [("CRÊPES", "Cafe"), ("東京はどこ", "Tokyo"), ("猫", "Tokyo"), ("राजधानी", "Delhi"), ("sailed", "Boats")],
)
def test_keywords_match_across_case_accents_endings_and_scripts(mixed, query, title):
    assert titles(mixed, query) == [title]


def test_a_query_of_small_words_is_still_searched_and_one_of_none_finds_nothing(mixed):
    assert titles(mixed, "the who", 1) == ["Band"]
    assert titles(mixed, "?!") == titles(mixed, "") == titles(mixed, "zeppelin") == []


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\"'*()^:-+{} \0"), max_size=30))
@example('" OR title:* NOT NEAR(a b, 2) AND')
@example("'); DROP TABLE chunks; --")
def test_any_query_is_only_words(mixed, noise):
    assert "Boats" in titles(mixed, f"pier {noise}")


def test_embeddings_find_what_shares_no_word(tmp_path):
    files = records(One="ferry departs", Two="bakery opens")
    searcher = searcher_over(tmp_path, files, word_embedder(same={"boat": "ferry"}))
    assert titles(searcher, "boat", 1) == ["One"]


def test_a_document_that_a_top_hit_names_comes_after_it(tmp_path):
    noise = {f"Note_{n}": "A founder was born somewhere." for n in range(8)}
    files = records(Orrin_Mill="The mill's founder was Ada Venn.", Ada_Venn="From Kelmouth.", **noise)
    found = titles(searcher_over(tmp_path, files), "Where was the founder of Orrin Mill born?")
    assert found[0] == "Orrin Mill"
    assert "Ada Venn" in found


def test_naming_a_long_document_lifts_only_its_best_passage(tmp_path):
    parts = "".join(f"## Part {n}\nNothing much.\n" for n in range(9))
    files = {
        "m.md": f"# Orrin Mill\n{parts}## Wheel\nIt is oak.",
        "w.txt": "Oak wheel, oak wheel: a wheel of oak.",
    }
    first, second, *_ = searcher_over(tmp_path, files).search(["Is the Orrin Mill wheel oak?"], 5)
    assert (first["text"], second["source"]) == ("Wheel\nIt is oak.", "w.txt:1")
    assert first["score"] > 1 >= second["score"]


def test_titles_are_named_by_their_longest_form_and_not_by_a_common_word():
    known = TitleMatcher(["Bay", "Bay Bridge", "Mercury (planet)", "Mercury (metal)", "It", "Salt &amp; Co"])
    assert known.named_in("It crosses the bay by the Bay Bridge to Salt & Co") == [
        ["Bay Bridge"],
        ["Salt &amp; Co"],
    ]
    assert known.named_in("how hot is mercury") == [["Mercury (planet)", "Mercury (metal)"]]


def test_kept_scores_of_common_words_rank_as_fts5_does_also_after_a_change(tmp_path, monkeypatch):
    dice = random.Random(1)
    vocabulary = [f"w{n}" for n in range(60)]
    weights = [1 / (n + 5) for n in range(60)]
    for visit in range(2):
        texts = {f"t{n}": " ".join(dice.choices(vocabulary, weights, k=5 + n % 23)) for n in range(150)}
        monkeypatch.setattr(search_module, "_COMMON", 40)
        kept = searcher_over(tmp_path, records(**texts))
        monkeypatch.setattr(search_module, "_COMMON", 10**9)
        live = searcher_over(tmp_path / str(visit), records(**texts))
        for _ in range(20):
            query = " ".join(dice.sample(vocabulary, 5))
            assert kept.search([query], 5) == live.search([query], 5) != []


def test_a_search_survives_another_run_updating_the_index(tmp_path):
    searcher = searcher_over(tmp_path, {"a.txt": "ferry one", "b.txt": "ferry two"}, word_embedder())
    files = {"b.txt": tmp_path / "b.txt", **write(tmp_path, {"c.txt": "ferry three"})}
    update(tmp_path / "store" / "index.db", files, word_embedder("another", 16))
    assert [passage["text"] for passage in searcher.search(["ferry"], 5)] == ["ferry two"]


def test_an_empty_index_finds_nothing(tmp_path):
    assert searcher_over(tmp_path, {"a.txt": " \n"}, word_embedder()).search(["anything"], 5) == []


def test_the_real_model_finds_a_paraphrase(tmp_path):
    files = records(
        A="The physician sees patients each morning.", B="Bread is baked at dawn.", C="Tax is due."
    )
    searcher = searcher_over(tmp_path, files, real_embedder(tmp_path))
    assert titles(searcher, "When can I visit a doctor?", 1) == ["A"]


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_full_search_recalls_the_supporting_titles(tmp_path, shared_data):
    corpus = {"corpus.jsonl": (shared_data / "qa" / "corpus.jsonl").read_bytes()}
    searcher = searcher_over(tmp_path, corpus, real_embedder(tmp_path))
    questions = [
        json.loads(line) for line in (shared_data / "qa" / "questions.jsonl").read_bytes().splitlines()
    ]
    found = [t in titles(searcher, q["question"]) for q in questions for t in q["supporting_titles"]]
    assert sum(found) / len(found) >= 0.92


@pytest.mark.slow
def test_exit_in_the_middle_of_embedding_is_clean(tmp_path):
    real_embedder(tmp_path)
    script = """
import pathlib, threading, time
from goalgraph.memory.retrieval.embeddings import open_embedder
embedder, started = open_embedder("local", pathlib.Path(), print, print), threading.Event()
def embed():
    while True:
        embedder.embed(["word " * 20])
        started.set()
class Slow:  # keeps the interpreter in its last phase until that call has come back
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
slow = Slow()
threading.excepthook = lambda details: None
threading.Thread(target=embed, daemon=True).start()
started.wait()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
