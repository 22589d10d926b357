"""Hybrid search: keywords and embeddings fused, and documents that are named by title lifted."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict
from weakref import WeakValueDictionary

import numpy as np

from goalgraph.memory.embeddings import Embedder
from goalgraph.memory.index import Index
from goalgraph.memory.keywords import Keywords
from goalgraph.memory.local_models import Vectors
from goalgraph.memory.ranking import best_first, fused, highest
from goalgraph.memory.titles import Titles
from goalgraph.memory.words import indexable, terms

if TYPE_CHECKING:
    from goalgraph.models.protocol import Progress

CANDIDATES = 50
_LONGEST_QUERY = 2000
_QUERY_LIFT = 0.5
_HITS_FOLLOWED = 2
_LINKS_FOLLOWED = 2  # from each of them


class Passage(TypedDict):
    source: str
    title: str
    text: str
    score: float


class _Snapshot:
    """What a search keeps in memory. Runs over the same index share it."""

    def __init__(self, index: Index, with_vectors: bool, progress: Progress) -> None:
        with index.reading() as db:
            chunks = db.execute("SELECT id, title FROM chunks ORDER BY id").fetchall()
            self.matrix = _matrix(db, len(chunks)) if with_vectors and chunks else None
        self.ids = np.array([chunk_id for chunk_id, _ in chunks], dtype=np.int64)
        self.keywords = Keywords(index, self.ids, progress)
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

    def __init__(self, index: Index, embedder: Embedder | None, progress: Progress) -> None:
        self._index, self._embedder = index, embedder
        self.has_embeddings = embedder is not None
        key = (*index.version(), embedder is None)
        self._held = _snapshots[key] = _snapshots.get(key) or _Snapshot(index, embedder is not None, progress)

    def __len__(self) -> int:
        return len(self._held.ids)

    def titles(self) -> list[str]:
        return list(self._held.rows_by_title)

    def search(self, queries: Sequence[str], k: int, *, keywords_alone: bool = False) -> list[Passage]:
        """The best passages for one query, given in one or more wordings."""
        queries = [indexable(query[:_LONGEST_QUERY]) for query in queries]
        queries = [query for query in queries if terms(query)]
        if not queries:
            return []
        depth = max(k, CANDIDATES)
        similarities = [] if keywords_alone else self.similarities(queries)
        rankings = [self.by_keywords(query, depth) for query in queries]
        scores = fused(rankings + [self.by_meaning(row, depth) for row in similarities])
        similarity = similarities[0] if similarities else None

        seen: set[str] = set()
        for named in self._named(queries[0], scores, similarity, seen):
            scores[named] = scores.get(named, 0.0) + _QUERY_LIFT
        leaders = self.passages(scores, _HITS_FOLLOWED)
        seen.update(leader["title"] for leader in leaders)
        for leader in leaders:
            # The next link of a chain may share no word with the query, so it goes right after its leader.
            for named in self._named(leader["text"], scores, similarity, seen)[:_LINKS_FOLLOWED]:
                scores[named] = max(scores.get(named, 0.0), 0.99 * min(leader["score"], 1.0))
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
        return self._held.keywords.best(self._index, query, most)

    def _named(
        self, text: str, scores: dict[int, float], similarity: Vectors | None, seen: set[str]
    ) -> list[int]:
        """For each title that the text names and that is not yet `seen`, its one best passage. Best first."""
        held = self._held
        merits: dict[int, tuple[float, float]] = {}
        for titles in held.titles.named_in(text):
            if seen.isdisjoint(titles):
                seen.update(titles)
                rows = np.concatenate([held.rows_by_title[title] for title in titles])
                ids = held.ids[rows]
                nearness = np.zeros(len(rows)) if similarity is None else similarity[rows]
                ranked = scores.keys() & ids.tolist()
                best = max(ranked, key=scores.__getitem__) if ranked else int(ids[nearness.argmax()])
                merits[best] = scores.get(best, 0.0), float(nearness.max())
        return sorted(merits, key=merits.__getitem__, reverse=True)

    def passages(self, scores: dict[int, float], most: int) -> list[Passage]:
        """The best that still exist: another run may have updated the index meanwhile."""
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
