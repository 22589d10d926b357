"""Hybrid search: keywords and embeddings fused, and documents that are named by title lifted."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from typing import TypedDict
from weakref import WeakValueDictionary

import numpy as np

from goalgraph.memory.embeddings import Embedder
from goalgraph.memory.index import Index
from goalgraph.memory.local_models import Vectors
from goalgraph.memory.ranking import best_first, fused, highest
from goalgraph.memory.titles import Titles
from goalgraph.memory.words import match, storable, terms

_CANDIDATES = 50
_LONGEST_QUERY = 2000
# FTS5 scores every passage that matches, so in a large index the commonest words are left to the embeddings.
_MOST_SCORED = 3000
_MOST_SCORED_WITHOUT_EMBEDDINGS = 50_000
_TITLE_WEIGHT = 3.0
_QUERY_LIFT = 0.5
_HIT_LIFT = 0.5
_HITS_FOLLOWED = 2


class Passage(TypedDict):
    source: str
    title: str
    text: str
    score: float


class _Snapshot:
    """What a search keeps in memory. Runs over the same index share it."""

    def __init__(self, index: Index, with_vectors: bool) -> None:
        with index.transaction() as db:
            chunks = db.execute("SELECT id, title FROM chunks ORDER BY id").fetchall()
            self.matrix = _matrix(db, len(chunks)) if with_vectors and chunks else None
        self.ids = np.array([chunk_id for chunk_id, _ in chunks], dtype=np.int64)
        self.rows_by_title: dict[str, list[int]] = {}
        for row, (_, title) in enumerate(chunks):
            self.rows_by_title.setdefault(title, []).append(row)
        self.titles = Titles(self.rows_by_title)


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
    """Make it while the index is held exclusively, just after its update. Threads may share it."""

    def __init__(self, index: Index, embedder: Embedder | None) -> None:
        self._index, self._embedder = index, embedder
        self.has_embeddings = embedder is not None
        key = (*index.version(), embedder is None)
        self._held = _snapshots[key] = _snapshots.get(key) or _Snapshot(index, embedder is not None)

    def __len__(self) -> int:
        return len(self._held.ids)

    def titles(self) -> list[str]:
        return list(self._held.rows_by_title)

    def search(self, queries: Sequence[str], k: int) -> list[Passage]:
        """The best passages for one query, given in one or more wordings."""
        queries = [storable(query[:_LONGEST_QUERY]) for query in queries]
        queries = [query for query in queries if terms(query)]
        if not queries:
            return []
        depth = max(k, _CANDIDATES)
        similarities = self.similarities(queries)
        rankings = [self.by_keywords(query, depth) for query in queries]
        scores = fused(rankings + [self.by_meaning(row, depth) for row in similarities])
        similarity = similarities[0] if similarities else None

        lifted: set[str] = set()
        self._lift(queries[0], _QUERY_LIFT, scores, similarity, lifted)
        leaders = self.passages(scores, _HITS_FOLLOWED)
        lifted.update(passage["title"] for passage in leaders)
        for passage in leaders:
            self._lift(passage["text"], _HIT_LIFT, scores, similarity, lifted, passage["score"])
        return self.passages(scores, k)

    def similarities(self, queries: Sequence[str]) -> list[Vectors]:
        """For each query, its cosine with every passage."""
        matrix = self._held.matrix
        if self._embedder is None or matrix is None:
            return []
        return [matrix @ vector for vector in self._embedder.embed(queries)]

    def by_meaning(self, similarity: Vectors, most: int) -> list[int]:
        return list(self._held.ids[highest(similarity, most)].tolist())

    def by_keywords(self, query: str, most: int) -> list[int]:
        wanted = terms(query)
        budget = _MOST_SCORED if self._embedder else _MOST_SCORED_WITHOUT_EMBEDDINGS
        with self._index.connection() as db:
            expression = match(wanted) if len(self) <= budget else _affordable(db, wanted, budget)
            if not expression:
                return []
            rows = db.execute(
                "SELECT rowid FROM keywords WHERE keywords MATCH ? ORDER BY bm25(keywords, ?) LIMIT ?",
                (expression, _TITLE_WEIGHT, most),
            )
            return [chunk_id for (chunk_id,) in rows]

    def _lift(
        self,
        text: str,
        lift: float,
        scores: dict[int, float],
        similarity: Vectors | None,
        lifted: set[str],
        ceiling: float = float("inf"),
    ) -> None:
        """For each name in the text, raise the one best passage of the documents that have that title."""
        held = self._held
        for titles in held.titles.named_in(text):
            if not lifted.isdisjoint(titles):
                continue
            lifted.update(titles)
            rows = np.concatenate([held.rows_by_title[title] for title in titles])
            ids = held.ids[rows]
            best = max(scores.keys() & ids.tolist(), key=scores.__getitem__, default=None)
            if best is None:
                best = int(ids[0 if similarity is None else similarity[rows].argmax()])
            score = scores.get(best, 0.0)
            scores[best] = max(score, min(score + lift, ceiling * 0.99))

    def passages(self, scores: dict[int, float], most: int) -> list[Passage]:
        """The best that still exist: another run may have updated the index meanwhile."""
        order = best_first(scores)[:most]
        with self._index.connection() as db:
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


def _affordable(db: sqlite3.Connection, wanted: list[str], budget: int) -> str:
    """Any of the rarest words, as many as the budget allows. If none is rare, all of the words."""
    counting = "SELECT count(*) FROM (SELECT 1 FROM keywords WHERE keywords MATCH ? LIMIT ?)"
    counts = {term: db.execute(counting, (match([term]), budget + 1)).fetchone()[0] for term in wanted}
    present = sorted(filter(counts.__getitem__, wanted), key=counts.__getitem__)
    rare = []
    for term in present:
        budget -= counts[term]
        if budget < 0:
            break
        rare.append(term)
    return match(rare) or match(present, "AND")
