"""The SQLite database of long-term memory: facts and episodes in named spaces."""

from __future__ import annotations

import json
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from goalgraph.errors import InputError
from goalgraph.journal.database import Database, Schema
from goalgraph.memory.retrieval.embeddings import EMBEDDING_BATCH, Embedder, stacked
from goalgraph.memory.retrieval.ranking import best_first, fuse_rankings, highest
from goalgraph.memory.retrieval.words import keyword_text, match_expression, storable, terms, written_words

Kind = Literal["fact", "episode"]

MEMORY_FILE = "memory.db"
MAX_FACT_CHARACTERS = 4000
_RELATED = 0.3  # the cosine below which an entry is not recalled for its meaning
_CANDIDATES = 50
_WORDINGS_KEPT = 5
_LAST_TIME = 253_402_300_799  # the end of the year 9999
_COLUMNS = "id, kind, text, data, run_id, created, updated, expires"
_FORMAT_1 = (
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL,
        data TEXT NOT NULL, run_id TEXT, created REAL NOT NULL, updated REAL NOT NULL, expires REAL,
        fingerprint TEXT, embedder TEXT, vector BLOB
    )""",
    "CREATE INDEX entries_by_space ON entries (space, kind)",
    "CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL",
    "CREATE VIRTUAL TABLE keywords USING fts5(text, tokenize='porter ascii')",
    "CREATE TRIGGER forgetting AFTER DELETE ON entries BEGIN DELETE FROM keywords WHERE rowid = old.id; END",
)
_SCHEMA = Schema("the long-term memory", int.from_bytes(b"gmem"), (_FORMAT_1,), ("secure_delete = ON",))

_SAME_MEANING = 0.93
_IGNORED_WORDS = frozenset(("a", "an", "the", "s", "is", "are", "that", "very", "really", "each", "every"))
_NEGATING_WORDS = frozenset(
    ("no", "not", "never", "none", "t", "cannot", "without", "only", "except", "unless", "other")
)
# Numbers with their signs, names in code, and symbols, which the words alone don't tell apart.
_EXACT = re.compile(r"[-+]?\b\w*?\d(?:[\w.,:/-]*\w)?|\b\w++(?:[./@]\w+)+|[^\w\s.,;:!?'\"‘’“”()–—-]")


@dataclass(frozen=True)
class Entry:
    """A stored fact or episode."""

    id: int
    kind: Kind
    text: str  # the fact, or the episode's goal
    data: dict[str, Any]
    run_id: str | None
    created: float
    updated: float
    expires: float | None

    @property
    def untrusted_from(self) -> list[str]:
        return list(self.data.get("untrusted_from", ()))

    def to_dict(self) -> dict[str, Any]:
        times = {name: _iso(getattr(self, name)) for name in ("created", "updated", "expires")}
        return {
            "id": self.id,
            "kind": self.kind,
            "text": self.text,
            "run_id": self.run_id,
            **times,
            **self.data,
        }


def marked(untrusted: Sequence[str]) -> dict[str, Any]:
    """The part of an entry's data that names the untrusted sources behind it."""
    return {"untrusted_from": list(untrusted)} if untrusted else {}


def _iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


class MemoryDatabase(Database):
    """The file that holds all memory spaces."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / MEMORY_FILE, _SCHEMA)
        with self.reading():  # a file that can't be used is refused now, and not in the middle of a run
            pass

    @contextmanager
    def current(self) -> Iterator[sqlite3.Connection]:
        """A write transaction that starts by deleting expired entries."""
        with self.writing() as db:
            db.execute("DELETE FROM entries WHERE expires <= ?", (time.time(),))
            yield db

    def scrub(self) -> None:
        """Erases the traces of deleted entries from FTS5's segments and the write-ahead log."""
        with self.writing() as db:
            db.execute("INSERT INTO keywords (keywords) VALUES ('optimize')")
        self.shrink(patient=True)

    def spaces(self) -> list[dict[str, Any]]:
        with self.current() as db:
            rows = db.execute(
                "SELECT space, sum(kind = 'fact'), sum(kind = 'episode') FROM entries GROUP BY 1 ORDER BY 1"
            )
            return [dict(zip(("space", "facts", "episodes"), row, strict=True)) for row in rows]


class Space:
    """One named memory space. No query reaches another space's entries.

    Its methods block. Threads and processes may use one space at once.
    """

    def __init__(self, memory: MemoryDatabase, name: str, embedder: Embedder | None = None) -> None:
        self.name = name
        self._memory, self._embedder = memory, embedder

    def entries(self, kind: Kind | None = None) -> list[Entry]:
        """The space's entries, newest first."""
        with self._memory.current() as db:
            return self._select(db, "kind = coalesce(?, kind) ORDER BY updated DESC, id DESC", kind)

    def get(self, entry_id: int) -> Entry:
        with self._memory.current() as db:
            return self._get(db, entry_id)

    def recall(
        self, query: str, most: int, kind: Kind = "fact", *, failed: bool = False
    ) -> list[tuple[Entry, float]]:
        """The entries that share a word with the query or are near it in meaning, best first.

        With `failed`, only episodes in which something failed.
        """
        query = storable(query[:MAX_FACT_CHARACTERS])
        if not most or not terms(query):
            return []
        vector = self._vector(query)
        with self._memory.current() as db:
            scores, _ = self._related(db, kind, query, vector, max(most, _CANDIDATES), failed)
            return [(self._get(db, found), round(scores[found], 4)) for found in best_first(scores)[:most]]

    def remember(
        self, text: str, run_id: str | None = None, keep: float | None = None, untrusted: Sequence[str] = ()
    ) -> tuple[Entry, bool]:
        """Store a fact for `keep` seconds. Returns it, and whether it was merged into a near-duplicate.

        `untrusted` names the untrusted sources behind the text.
        """
        fact, duplicate = self.merge(text, run_id, keep, untrusted)
        return fact, duplicate is not None

    def merge(
        self, text: str, run_id: str | None, keep: float | None, untrusted: Sequence[str]
    ) -> tuple[Entry, Entry | None]:
        """The same, but returns the near-duplicate as it was."""
        text = _fact(text)
        vector = self._vector(text)
        with self._memory.current() as db:
            duplicate = self._find_duplicate(db, text, vector)
            if duplicate is None:
                return self._write(
                    db, None, "fact", text, marked(untrusted), run_id, _expiry(keep), vector
                ), None
            wordings = dict.fromkeys([*duplicate.data.get("earlier", []), duplicate.text])
            earlier = [wording for wording in wordings if wording != text][-_WORDINGS_KEPT:]
            # Remembering a fact again never shortens its life.
            ends = _expiry(keep)
            expires = None if duplicate.expires is None or ends is None else max(duplicate.expires, ends)
            data = ({"earlier": earlier} if earlier else {}) | marked(untrusted)
            return self._write(db, duplicate, "fact", text, data, run_id, expires, vector), duplicate

    def update(
        self,
        entry_id: int,
        text: str,
        run_id: str | None = None,
        keep: float | None = None,
        untrusted: Sequence[str] = (),
    ) -> Entry:
        text = _fact(text)
        vector = self._vector(text)
        with self._memory.current() as db:
            old = self._get(db, entry_id, "fact")
            return self._write(
                db, old, "fact", text, marked(untrusted), run_id, _expiry(keep) or old.expires, vector
            )

    def forget(self, entry_ids: list[int], kind: Kind | None = None) -> list[Entry]:
        """Deletes these entries. If any id is unknown, none is deleted."""
        with self._memory.current() as db:
            gone = [self._get(db, entry_id, kind) for entry_id in dict.fromkeys(entry_ids)]
            db.executemany("DELETE FROM entries WHERE id = ?", [(entry.id,) for entry in gone])
        self._memory.scrub()
        return gone

    def revert(self, entry_id: int, before: Entry | None, after: Entry | None) -> None:
        """Take back a change to a fact, where None is no fact. Raises InputError if it has changed since."""

        def version(entry: Entry | None) -> tuple[str, str | None] | None:
            return entry and (entry.text, entry.run_id)

        vector = self._vector(before.text) if before else None
        with self._memory.current() as db:
            now = version(next(iter(self._select(db, "id = ?", entry_id)), None))
            if now == version(before):
                return
            if now != version(after):
                raise InputError(f"the fact {entry_id} has been changed since, so it is left as it is")
            if before:
                self._write(
                    db, before, "fact", before.text, before.data, before.run_id, before.expires, vector
                )
                return
            db.execute("DELETE FROM entries WHERE id = ?", (entry_id,))
        self._memory.scrub()

    def add_episode(
        self, goal: str, data: dict[str, Any], fingerprint: str, run_id: str, keep: float | None
    ) -> Entry:
        """Stores an episode. It replaces this run's earlier one, and any with the same fingerprint."""
        goal = storable(goal[:MAX_FACT_CHARACTERS])
        vector = self._vector(goal)
        with self._memory.current() as db:
            db.execute(
                "DELETE FROM entries WHERE space = ? AND kind = 'episode' "
                "AND (run_id = ? OR fingerprint = ?)",
                (self.name, run_id, fingerprint),
            )
            entry = self._write(db, None, "episode", goal, data, run_id, _expiry(keep), vector)
            db.execute("UPDATE entries SET fingerprint = ? WHERE id = ?", (fingerprint, entry.id))
            return entry

    def _select(self, db: sqlite3.Connection, condition: str, *values: Any) -> list[Entry]:
        rows = db.execute(
            f"SELECT {_COLUMNS} FROM entries WHERE space = ? AND {condition}", (self.name, *values)
        )
        return [Entry(row[0], row[1], row[2], json.loads(row[3]), *row[4:]) for row in rows]

    def _get(self, db: sqlite3.Connection, entry_id: int, kind: Kind | None = None) -> Entry:
        found = abs(entry_id) < 2**63 and self._select(
            db, "id = ? AND kind = coalesce(?, kind)", entry_id, kind
        )
        if not found:
            raise InputError(
                f"the memory space {self.name!r} has no {kind or 'entry'} with the id {entry_id}"
            )
        return found[0]

    def _write(
        self,
        db: sqlite3.Connection,
        old: Entry | None,
        kind: Kind,
        text: str,
        data: dict[str, Any],
        run_id: str | None,
        expires: float | None,
        vector: bytes | None,
    ) -> Entry:
        now = time.time()
        if old:
            db.execute("DELETE FROM entries WHERE id = ?", (old.id,))
        row = (
            old and old.id,
            kind,
            text,
            json.dumps(data),
            run_id,
            old.created if old else now,
            now,
            expires,
        )
        entry_id = db.execute(
            f"INSERT INTO entries ({_COLUMNS}, space, embedder, vector) VALUES (?{', ?' * 10})",
            (*row, self.name, self._model(vector), vector),
        ).lastrowid
        db.execute("INSERT INTO keywords (rowid, text) VALUES (?, ?)", (entry_id, keyword_text(text)))
        return self._select(db, "id = ?", entry_id)[0]

    def _model(self, vector: bytes | None) -> str | None:
        return f"{self._embedder.name}/{len(vector)}" if self._embedder and vector else None

    def _vector(self, text: str) -> bytes | None:
        """The text's vector. Entries with none, or with another model's, are embedded anew first."""
        if self._embedder is None:
            return None
        vector = bytes(self._embedder.embed([text])[0])
        model = self._model(vector)
        with self._memory.current() as db:
            stale = self._select(db, "embedder IS NOT ?", model)
        for start in range(0, len(stale), EMBEDDING_BATCH):
            batch = stale[start : start + EMBEDDING_BATCH]
            vectors = self._embedder.embed([entry.text for entry in batch])
            with self._memory.current() as db:
                db.executemany(
                    "UPDATE entries SET embedder = ?, vector = ? WHERE id = ? AND text = ?",
                    [(model, bytes(new), old.id, old.text) for old, new in zip(batch, vectors, strict=True)],
                )
        return vector

    def _related(
        self,
        db: sqlite3.Connection,
        kind: Kind,
        text: str,
        vector: bytes | None,
        most: int,
        failed: bool = False,
    ) -> tuple[dict[int, float], dict[int, float]]:
        """The fused scores of the related entries, and the cosines of those that are near in meaning."""
        wanted = "space = ? AND kind = ?" + " AND json_array_length(data, '$.failures')" * failed
        by_words = db.execute(
            "SELECT id FROM keywords CROSS JOIN entries ON id = keywords.rowid "
            f"WHERE keywords MATCH ? AND {wanted} ORDER BY rank, updated DESC LIMIT ?",
            (match_expression(terms(text)), self.name, kind, most),
        ).fetchall()
        rows = db.execute(
            f"SELECT id, vector FROM entries WHERE {wanted} AND embedder = ? ORDER BY updated DESC",
            (self.name, kind, self._model(vector)),
        ).fetchall()
        cosines: dict[int, float] = {}
        if vector and rows:
            similarity = stacked([blob for _, blob in rows]) @ stacked([vector])[0]
            cosines = {rows[n][0]: float(similarity[n]) for n in highest(similarity, most)}
        near = [entry_id for entry_id, cosine in cosines.items() if cosine >= _RELATED]
        return fuse_rankings([[entry_id for (entry_id,) in by_words], near]), cosines

    def _find_duplicate(self, db: sqlite3.Connection, text: str, vector: bytes | None) -> Entry | None:
        scores, cosines = self._related(db, "fact", text, vector, _CANDIDATES)
        candidates = (self._get(db, entry_id) for entry_id in best_first(scores))
        return next(
            (fact for fact in candidates if _is_duplicate(text, fact.text, cosines.get(fact.id))), None
        )


def _fact(text: str) -> str:
    text = storable(text).strip()
    if not terms(text):
        raise InputError("a fact needs at least one word")
    if len(text) > MAX_FACT_CHARACTERS:
        raise InputError(f"a fact has {MAX_FACT_CHARACTERS} characters at most; this one has {len(text)}")
    return text


def _expiry(keep: float | None) -> float | None:
    return None if keep is None else min(time.time() + keep, _LAST_TIME)


def _is_duplicate(one: str, other: str, similarity: float | None) -> bool:
    """Whether two facts have the same significant words, or one only adds words that keep the meaning.

    In doubt they are not duplicates, because storing a fact twice costs less than losing one. `similarity` is
    the cosine of their embeddings, if there are any. It never outweighs a changed word: embeddings barely
    tell "staging" from "production", or "five" from "six".
    """
    if sorted(_EXACT.findall(one.casefold())) != sorted(_EXACT.findall(other.casefold())):
        return False
    first, second = _significant_words(one), _significant_words(other)
    subject, _, rest = other.partition(" is ")
    if first in (second, _significant_words(rest) + _significant_words(subject)):
        return True
    if similarity is None or similarity < _SAME_MEANING:
        return False
    shorter, longer = sorted((first, second), key=len)
    remaining = iter(longer)
    return all(word in remaining for word in shorter) and _NEGATING_WORDS.isdisjoint({*longer} - {*shorter})


def _significant_words(text: str) -> list[str]:
    # A capital A within a sentence is a name, as in "plan A".
    return [
        word.casefold()
        for position, word in enumerate(written_words(text))
        if word.casefold() not in _IGNORED_WORDS or (position and word == "A")
    ]
