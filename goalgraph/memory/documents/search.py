"""Hybrid search: fuses keyword and embedding rankings, and boosts documents that are named by title."""

from __future__ import annotations

import html
import json
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypedDict
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from goalgraph.memory.documents.index import Index, change_setting, setting
from goalgraph.memory.retrieval.embeddings import Embedder
from goalgraph.memory.retrieval.onnx_models import Vectors
from goalgraph.memory.retrieval.ranking import best_first, fuse_rankings, highest
from goalgraph.memory.retrieval.words import (
    STOP_WORDS,
    match_expression,
    storable,
    terms,
    words,
    written_words,
)
from goalgraph.models.protocol import Progress

CANDIDATES = 50
_LONGEST_QUERY = 2000
_TITLE_BOOST = 0.5
_HITS_FOLLOWED = 2
_LINKS_FOLLOWED = 2  # from each hit

_COMMON = 200  # a word with this many occurrences is common
_SCORED = np.dtype([("id", "<i8"), ("score", "<f4")])
# A word counts three times in a title.
_SCORING = "SELECT rowid, -bm25(keywords, 3.0) FROM keywords WHERE keywords MATCH ?"

_QUALIFIER = re.compile(r"\s\([^()]*\)$")
_MAX_TITLE_WORDS = 16


class Passage(TypedDict):
    source: str
    title: str
    text: str
    score: float


class _Snapshot:
    """The part of an index that searches keep in memory. Runs over the same index share it."""

    def __init__(self, index: Index, with_vectors: bool, progress: Progress) -> None:
        with index.reading() as db:
            chunks = db.execute("SELECT id, title FROM chunks ORDER BY id").fetchall()
            self.matrix = _matrix(db, len(chunks)) if with_vectors and chunks else None
        self.ids = np.array([chunk_id for chunk_id, _ in chunks], dtype=np.int64)
        self.keywords = KeywordSearch(index, self.ids, progress)
        self.rows_by_title: dict[str, list[int]] = {}
        for row, (_, title) in enumerate(chunks):
            self.rows_by_title.setdefault(title, []).append(row)
        self.titles = TitleMatcher(self.rows_by_title)


def _matrix(db: sqlite3.Connection, rows: int) -> Vectors:
    (size,) = db.execute("SELECT length(vector) FROM vectors LIMIT 1").fetchone()
    matrix = np.empty((rows, size // 4), "<f4")
    raw = matrix.data.cast("B")
    for row, (vector,) in enumerate(
        db.execute("SELECT vector FROM chunks JOIN vectors USING (digest) ORDER BY id")
    ):
        raw[row * size : (row + 1) * size] = vector
    return matrix


_snapshots: WeakValueDictionary[tuple[object, ...], _Snapshot] = WeakValueDictionary()


class Searcher:
    """Searches an index, from any thread. Create it after the update, with the index still locked."""

    def __init__(self, index: Index, embedder: Embedder | None, progress: Progress) -> None:
        self._index, self._embedder = index, embedder
        self.has_embeddings = embedder is not None
        key = (*index.version(), embedder is None)
        self._snapshot = _snapshots[key] = _snapshots.get(key) or _Snapshot(
            index, embedder is not None, progress
        )

    def __len__(self) -> int:
        return len(self._snapshot.ids)

    def titles(self) -> list[str]:
        return list(self._snapshot.rows_by_title)

    def search(self, queries: Sequence[str], k: int, *, keywords_alone: bool = False) -> list[Passage]:
        """The best passages for one query, given in one or more wordings."""
        queries = [storable(query[:_LONGEST_QUERY]) for query in queries]
        queries = [query for query in queries if terms(query)]
        if not queries:
            return []
        depth = max(k, CANDIDATES)
        similarities = [] if keywords_alone else self.similarities(queries)
        rankings = [self.by_keywords(query, depth) for query in queries]
        scores = fuse_rankings(rankings + [self.by_meaning(row, depth) for row in similarities])
        similarity = similarities[0] if similarities else None

        seen: set[str] = set()
        for named in self._named(queries[0], scores, similarity, seen):
            scores[named] = scores.get(named, 0.0) + _TITLE_BOOST
        top_hits = self.passages(scores, _HITS_FOLLOWED)
        seen.update(hit["title"] for hit in top_hits)
        for hit in top_hits:
            # A document that a top hit names may share no word with the query, so it ranks just below it.
            for named in self._named(hit["text"], scores, similarity, seen)[:_LINKS_FOLLOWED]:
                scores[named] = max(scores.get(named, 0.0), 0.99 * min(hit["score"], 1.0))
        return self.passages(scores, k)

    def similarities(self, queries: Sequence[str]) -> list[Vectors]:
        """For each query, its cosine with every passage."""
        matrix = self._snapshot.matrix
        if self._embedder is None or matrix is None:
            return []
        return [matrix @ vector for vector in self._embedder.embed(queries)]

    def by_meaning(self, similarity: Vectors, most: int) -> list[int]:
        return list(self._snapshot.ids[highest(similarity, most)].tolist())

    def by_keywords(self, query: str, most: int) -> list[int]:
        return self._snapshot.keywords.best(self._index, query, most)

    def _named(
        self, text: str, scores: dict[int, float], similarity: Vectors | None, seen: set[str]
    ) -> list[int]:
        """The best passage of each title that the text names and that is not yet `seen`, best first."""
        snapshot = self._snapshot
        merits: dict[int, tuple[float, float]] = {}
        for titles in snapshot.titles.named_in(text):
            if seen.isdisjoint(titles):
                seen.update(titles)
                rows = np.concatenate([snapshot.rows_by_title[title] for title in titles])
                ids = snapshot.ids[rows]
                nearness = np.zeros(len(rows)) if similarity is None else similarity[rows]
                ranked = scores.keys() & ids.tolist()
                best = max(ranked, key=scores.__getitem__) if ranked else int(ids[nearness.argmax()])
                merits[best] = scores.get(best, 0.0), float(nearness.max())
        return sorted(merits, key=merits.__getitem__, reverse=True)

    def passages(self, scores: dict[int, float], most: int) -> list[Passage]:
        """The best-scoring passages that still exist. Another run may have updated the index meanwhile."""
        order = best_first(scores)[:most]
        with self._index.reading() as db:
            rows = db.execute(
                "SELECT id, file || ':' || place, title, text FROM chunks "
                "WHERE id IN (SELECT value FROM json_each(?))",
                (json.dumps(order),),
            )
            found = {
                chunk_id: Passage(source=source, title=title, text=text, score=round(scores[chunk_id], 4))
                for chunk_id, source, title, text in rows
            }
        return [found[chunk_id] for chunk_id in order if chunk_id in found]


class KeywordSearch:
    """Keyword search with FTS5's BM25. Create it with the index locked, from all passage ids in order.

    FTS5 scores every passage that holds a word, which for a common word takes longer than the rest of the
    search. A passage's score is a sum over the words, so the scores of common words are computed once and
    stored.
    """

    def __init__(self, index: Index, ids: NDArray[np.int64], progress: Progress) -> None:
        self._ids = ids
        state = f"{len(ids)}/{ids[-1:].sum()}"
        with index.reading() as db:
            stale = setting(db, "common words") != state
        if stale:
            self._score_common_words(index, state, progress)
        with index.reading() as db:
            self._common = {
                word: (np.frombuffer(rows, "<i4"), np.frombuffer(scores, "<f4"))
                for word, rows, scores in db.execute("SELECT word, rows, scores FROM common_words")
            }

    def _score_common_words(self, index: Index, state: str, progress: Progress) -> None:
        counts: Counter[str] = Counter()
        with index.writing(sync=False) as db:
            for title, text in db.execute("SELECT title, text FROM keywords"):
                counts.update(f"{title} {text}".split())
            common = [word for word, count in counts.items() if count >= _COMMON and word not in STOP_WORDS]
            db.execute("DELETE FROM common_words")
            for done, word in enumerate(common, 1):
                rows, scores = self._scored(db, [word])
                row = (word, rows.astype("<i4").tobytes(), scores.tobytes())
                db.execute("INSERT INTO common_words VALUES (?, ?, ?)", row)
                if done % 50 == 0 or done == len(common):
                    progress("Scoring common words", done / len(common))
            change_setting(db, "common words", state)

    def _scored(
        self, db: sqlite3.Connection, wanted: list[str]
    ) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """The rows that hold any of the words, and their scores. Passages newer than `ids` are left out."""
        found = np.fromiter(db.execute(_SCORING, (match_expression(wanted),)), _SCORED)
        found = found[found["id"] <= self._ids[-1]]
        return self._ids.searchsorted(found["id"]), found["score"]

    def best(self, index: Index, query: str, most: int) -> list[int]:
        # A compound that a PDF broke at its hyphen may have been joined into one word.
        joined = (compound.replace("-", "") for compound in re.findall(r"\b[^\W\d_]+-[^\W\d_]+", query))
        wanted = terms(" ".join([query, *joined]))
        if not (wanted and len(self._ids)):
            return []
        parts = [self._common[word] for word in wanted if word in self._common]
        if rare := [word for word in wanted if word not in self._common]:
            with index.reading() as db:
                parts.append(self._scored(db, rare))
        total = np.zeros(len(self._ids), np.float32)
        for rows, scores in parts:
            np.add.at(total, rows, scores)
        matching = np.flatnonzero(total > 0)
        return list(self._ids[matching[highest(total[matching], most)]].tolist())


class TitleMatcher:
    """Finds the documents that a text names by their title."""

    def __init__(self, titles: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = {}
        self._beginnings: set[str] = set()
        for title in titles:
            # Prose says "Mercury" for "Mercury (planet)".
            name = words(html.unescape(_QUALIFIER.sub("", title)))
            if len(name) <= _MAX_TITLE_WORDS and not STOP_WORDS.issuperset(name):
                self._by_name.setdefault(" ".join(name), []).append(title)
                self._beginnings.update(" ".join(name[:length]) for length in range(1, len(name)))

    def named_in(self, text: str) -> list[list[str]]:
        """For each name in the text, the titles that it may stand for. The longest name wins."""
        written = written_words(text)
        folded = [word.casefold() for word in written]
        has_capitals = written[1:] != folded[1:]
        names: dict[str, list[str]] = {}
        start = 0
        while start < len(folded):
            name, end = self._longest_name(folded, start)
            # Where names are capitalised, a single lower-case word is not a name.
            if name and not (end == start + 1 and has_capitals and not written[start][0].isupper()):
                names[name] = self._by_name[name]
            start = end
        return list(names.values())

    def _longest_name(self, folded: list[str], start: int) -> tuple[str, int]:
        found = "", start + 1
        for end in range(start + 1, len(folded) + 1):
            phrase = " ".join(folded[start:end])
            if phrase in self._by_name:
                found = phrase, end
            if phrase not in self._beginnings:
                break
        return found
