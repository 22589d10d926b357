"""Keyword search by FTS5's BM25.

FTS5 scores every passage that holds a word, which for a common word takes longer than all the rest of a
search. A passage's score is a sum over the words, so those of the common words are worked out once and kept.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from goalgraph.memory.index import Index, change_setting, setting
from goalgraph.memory.ranking import highest
from goalgraph.memory.words import FILLERS, match, terms

if TYPE_CHECKING:
    from goalgraph.models.protocol import Progress

_COMMON = 200  # occurrences
_SCORED = np.dtype([("id", "<i8"), ("score", "<f4")])
# A word counts three times in a title.
_SCORING = "SELECT rowid, -bm25(keywords, 3.0) FROM keywords WHERE keywords MATCH ?"


class Keywords:
    """`ids` are those of all the index's passages, in order. Make it while the index is held exclusively."""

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
            common = [word for word, count in counts.items() if count >= _COMMON and word not in FILLERS]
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
        found = np.fromiter(db.execute(_SCORING, (match(wanted),)), _SCORED)
        found = found[found["id"] <= self._ids[-1]]
        return self._ids.searchsorted(found["id"]), found["score"]

    def best(self, index: Index, query: str, most: int) -> list[int]:
        wanted = terms(query)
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
