"""The SQLite database of long-term memory: facts and episodes in named spaces."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from goalgraph.errors import InputError
from goalgraph.journal.database import Database, Schema
from goalgraph.memory.long_term.facts import (
    MAX_FACT_CHARACTERS,
    MAX_PINNED,
    Details,
    checked_tags,
    checked_text,
    is_same_fact,
)
from goalgraph.memory.retrieval.embeddings import EMBEDDING_BATCH, Embedder, stacked
from goalgraph.memory.retrieval.ranking import best_first, fuse_rankings, highest
from goalgraph.memory.retrieval.words import keyword_text, match_expression, storable, terms

Kind = Literal["fact", "episode"]

MEMORY_FILE = "memory.db"
_RELATED = 0.3  # the cosine below which an entry is not recalled for its meaning
_CANDIDATES = 50
_WORDINGS_KEPT = 5
_LAST_TIME = 253_402_300_799  # the end of the year 9999
_COLUMNS = "id, kind, text, data, run_id, created, updated, expires, date, tags, pinned"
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
_FORMAT_2 = (
    "ALTER TABLE entries ADD COLUMN date TEXT",
    "ALTER TABLE entries ADD COLUMN tags TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE entries ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0",
    "UPDATE entries SET date = date(updated, 'unixepoch', 'localtime') WHERE kind = 'fact'",
    """CREATE TABLE history (
        fact INTEGER NOT NULL, replaced_by INTEGER NOT NULL, replaced REAL NOT NULL, expires REAL,
        entry TEXT NOT NULL
    )""",
    "CREATE INDEX history_by_fact ON history (fact)",
    "CREATE INDEX history_by_expiry ON history (expires) WHERE expires IS NOT NULL",
)
_SCHEMA = Schema(
    "the long-term memory", int.from_bytes(b"gmem"), (_FORMAT_1, _FORMAT_2), ("secure_delete = ON",)
)
_NO_DETAILS = Details()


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
    date: str | None = None  # the day from which a fact holds
    tags: tuple[str, ...] = ()
    pinned: bool = False
    history: tuple[dict[str, Any], ...] = ()  # the rows of the facts that it has replaced, newest first

    @property
    def untrusted_from(self) -> list[str]:
        return list(self.data.get("untrusted_from", ()))

    def to_dict(self) -> dict[str, Any]:
        times = {name: _iso(getattr(self, name)) for name in ("created", "updated", "expires")}
        details = {
            "date": self.date,
            "tags": [*self.tags],
            "pinned": self.pinned,
            "history": [_shown(old) for old in self.history],
        }
        return {
            "id": self.id,
            "kind": self.kind,
            "text": self.text,
            "run_id": self.run_id,
            **times,
            **(details if self.kind == "fact" else {}),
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
            now = {"now": time.time()}
            db.execute(
                "DELETE FROM history WHERE fact IN (SELECT id FROM entries WHERE expires <= :now)", now
            )
            db.execute("DELETE FROM history WHERE expires <= :now", now)
            db.execute("DELETE FROM entries WHERE expires <= :now", now)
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

    def pinned(self) -> list[Entry]:
        with self._memory.current() as db:
            return self._select(db, "pinned ORDER BY id")

    def written_by(self, run_id: str) -> list[Entry]:
        """The facts that this run was the last to write, oldest first."""
        with self._memory.current() as db:
            return self._select(db, "kind = 'fact' AND run_id = ? ORDER BY updated, id", run_id)

    def get(self, entry_id: int) -> Entry:
        with self._memory.current() as db:
            return self._get(db, entry_id)

    def recall(
        self, query: str, most: int, kind: Kind = "fact", *, failed: bool = False, tags: Sequence[str] = ()
    ) -> list[tuple[Entry, float]]:
        """The entries that share a word with the query or are near it in meaning, best first.

        With `failed`, only episodes in which something failed. With `tags`, only facts that have them all.
        """
        query = storable(query[:MAX_FACT_CHARACTERS])
        if not most or not terms(query):
            return []
        vector = self._vector(query)
        with self._memory.current() as db:
            scores = self._related(
                db, kind, query, vector, max(most, _CANDIDATES), failed, checked_tags(tags)
            )
            return [(self._get(db, found), round(scores[found], 4)) for found in best_first(scores)[:most]]

    def remember(
        self,
        text: str,
        run_id: str | None = None,
        keep: float | None = None,
        untrusted: Sequence[str] = (),
        details: Details = _NO_DETAILS,
        replaces: Sequence[int] = (),
    ) -> tuple[Entry, bool]:
        """Stores a fact for `keep` seconds, in place of those in `replaces`.

        Returns it, and whether it was merged into one that says the same. `untrusted` names the untrusted
        sources behind the text.
        """
        fact, duplicate = self.merge(text, run_id, keep, untrusted, details, replaces)
        return fact, duplicate is not None

    def merge(
        self,
        text: str,
        run_id: str | None,
        keep: float | None,
        untrusted: Sequence[str],
        details: Details = _NO_DETAILS,
        replaces: Sequence[int] = (),
    ) -> tuple[Entry, Entry | None]:
        """The same, but returns the fact that it was merged into, as that was."""
        text, details = checked_text(text), details.checked()
        vector = self._vector(text)
        with self._memory.current() as db:
            replaced = [self._get(db, entry_id, "fact") for entry_id in dict.fromkeys(replaces)]
            twin = self._find_duplicate(db, text)
            data, expires = marked(untrusted), _expiry(keep)
            details = replace(details, date=details.date or _today())
            if twin:
                wordings = dict.fromkeys([*twin.data.get("earlier", []), twin.text])
                earlier = [wording for wording in wordings if wording != text][-_WORDINGS_KEPT:]
                data |= {"earlier": earlier} if earlier else {}
                # Remembering a fact again never shortens its life, makes it older, or takes a tag or pin
                # away.
                expires = None if twin.expires is None or expires is None else max(twin.expires, expires)
                details = Details(
                    max(twin.date or "", details.date or ""),
                    checked_tags([*_tags_for(twin, untrusted), *(details.tags or ())]),
                    details.pinned or _is_pinned_for(twin, untrusted),
                )
            fact = self._write(db, twin, "fact", text, data, run_id, expires, vector, details)
            for old in replaced:
                fact = fact if old.id == fact.id else self._replace(db, old, fact)
            self._check_pins(db)
            return fact, twin

    def update(
        self,
        entry_id: int,
        text: str | None,
        run_id: str | None = None,
        keep: float | None = None,
        untrusted: Sequence[str] = (),
        details: Details = _NO_DETAILS,
    ) -> Entry:
        """Changes a fact's text or details. A text that said something else goes into its history."""
        keeps_text = text is None
        text, details = checked_text(self.get(entry_id).text if text is None else text), details.checked()
        vector = self._vector(text)
        with self._memory.current() as db:
            old = self._get(db, entry_id, "fact")
            is_same = is_same_fact(old.text, text)
            if keeps_text:
                untrusted = sorted({*untrusted, *old.untrusted_from})
            details = Details(
                details.date or (old.date if is_same else _today()),
                _tags_for(old, untrusted) if details.tags is None else details.tags,
                _is_pinned_for(old, untrusted) if details.pinned is None else details.pinned,
            )
            data, writer = (old.data, old.run_id) if keeps_text else ({}, run_id)
            data = data | marked(untrusted)
            fact = self._write(
                db, old, "fact", text, data, writer, _expiry(keep) or old.expires, vector, details
            )
            if not is_same:
                _add_to_history(db, old, old.id)
            self._check_pins(db)
            return self._get(db, fact.id)

    def supersede(self, old: Entry, new: Entry) -> bool:
        """Moves `old` into the history of `new`. Does nothing if either has changed since it was read."""
        with self._memory.current() as db:
            found = {each.id: each for each in self._select(db, "id IN (?, ?)", old.id, new.id)}
            if len(found) < 2 or any(found[each.id].updated != each.updated for each in (old, new)):
                return False
            self._replace(db, found[old.id], found[new.id])
            return True

    def _replace(self, db: sqlite3.Connection, old: Entry, new: Entry) -> Entry:
        """`new` takes over the history, the tags and the pin of `old`."""
        _add_to_history(db, old, new.id)
        db.execute("UPDATE history SET fact = ? WHERE fact = ?", (new.id, old.id))
        db.execute("DELETE FROM entries WHERE id = ?", (old.id,))
        tags = json.dumps(list(dict.fromkeys([*new.tags, *_tags_for(old, new.untrusted_from)])))
        pinned = new.pinned or _is_pinned_for(old, new.untrusted_from)
        db.execute("UPDATE entries SET tags = ?, pinned = ? WHERE id = ?", (tags, pinned, new.id))
        return self._get(db, new.id)

    def _check_pins(self, db: sqlite3.Connection) -> None:
        pinned = self._select(db, "pinned ORDER BY updated")
        if len(pinned) > MAX_PINNED:
            ids = ", ".join(str(fact.id) for fact in pinned[:MAX_PINNED])
            raise InputError(f"a space has {MAX_PINNED} pinned facts at most; first unpin one of {ids}")

    def forget(self, entry_ids: list[int], kind: Kind | None = None) -> list[Entry]:
        """Deletes these entries and their history. If any id is unknown, none is deleted."""
        with self._memory.current() as db:
            gone = [self._get(db, entry_id, kind) for entry_id in dict.fromkeys(entry_ids)]
            db.executemany("DELETE FROM entries WHERE id = ?", [(entry.id,) for entry in gone])
            db.executemany("DELETE FROM history WHERE fact = ?", [(entry.id,) for entry in gone])
        self._memory.scrub()
        return gone

    def revert(self, entry_id: int, before: Entry | None, after: Entry | None) -> None:
        """Take back a change to a fact, where None is no fact. Raises InputError if it has changed since.

        The facts that it has replaced since then come back.
        """

        def version(entry: Entry | None) -> tuple[str, str | None] | None:
            return None if entry is None else (entry.text, entry.run_id)

        def details(entry: Entry | None) -> tuple[Any, ...] | None:
            return (entry.date, [*entry.tags], entry.pinned, len(entry.history)) if entry else None

        with self._memory.current() as db:
            now = next(iter(self._select(db, "id = ?", entry_id)), None)
            if (version(now), details(now)) == (version(before), details(before)):
                return
            if version(now) != version(after):
                raise InputError(f"the fact {entry_id} has been changed since, so it is left as it is")
            db.execute("DELETE FROM entries WHERE id = ?", (entry_id,))
            db.execute("DELETE FROM history WHERE fact = ?", (entry_id,))
            if before:
                self._restore(db, before, before.history)
            gained = [old for old in (now.history if now else ()) if not before or old not in before.history]
            for old in gained:
                fact = Entry(**old["entry"])
                if old["replaced_by"] == entry_id != fact.id:
                    self._restore(db, fact, _history_of(fact.id, gained))
        if before is None:
            self._memory.scrub()

    def _restore(self, db: sqlite3.Connection, fact: Entry, history: Sequence[dict[str, Any]]) -> None:
        """It has no vector until the next search embeds it."""
        details = Details(fact.date, fact.tags, fact.pinned)
        self._write(db, fact, "fact", fact.text, fact.data, fact.run_id, fact.expires, None, details)
        _write_history(db, fact.id, history)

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
        return [_entry(db, row) for row in rows.fetchall()]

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
        details: Details = _NO_DETAILS,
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
            details.date,
            json.dumps([*(details.tags or ())]),
            bool(details.pinned),
        )
        entry_id = db.execute(
            f"INSERT INTO entries ({_COLUMNS}, space, embedder, vector) VALUES (?{', ?' * 13})",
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
        tags: Sequence[str] = (),
    ) -> dict[int, float]:
        """The fused scores of the related entries."""
        wanted = "space = ? AND kind = ?" + " AND json_array_length(data, '$.failures')" * failed
        wanted += " AND ? IN (SELECT value FROM json_each(tags))" * len(tags)
        by_words = db.execute(
            "SELECT id FROM keywords CROSS JOIN entries ON id = keywords.rowid "
            f"WHERE keywords MATCH ? AND {wanted} ORDER BY rank, updated DESC LIMIT ?",
            (match_expression(terms(text)), self.name, kind, *tags, most),
        ).fetchall()
        rows = db.execute(
            f"SELECT id, vector FROM entries WHERE {wanted} AND embedder = ? ORDER BY updated DESC",
            (self.name, kind, *tags, self._model(vector)),
        ).fetchall()
        cosines: dict[int, float] = {}
        if vector and rows:
            similarity = stacked([blob for _, blob in rows]) @ stacked([vector])[0]
            cosines = {rows[n][0]: float(similarity[n]) for n in highest(similarity, most)}
        near = [entry_id for entry_id, cosine in cosines.items() if cosine >= _RELATED]
        return fuse_rankings([[entry_id for (entry_id,) in by_words], near])

    def _find_duplicate(self, db: sqlite3.Connection, text: str) -> Entry | None:
        candidates = (
            self._get(db, entry_id)
            for entry_id in best_first(self._related(db, "fact", text, None, _CANDIDATES))
        )
        return next((fact for fact in candidates if is_same_fact(text, fact.text)), None)


def _entry(db: sqlite3.Connection, row: Sequence[Any]) -> Entry:
    entry_id, kind, text, data, run_id, created, updated, expires, day, tags, pinned = row
    rows = db.execute(
        "SELECT replaced_by, replaced, entry FROM history WHERE fact = ? "
        "ORDER BY json_extract(entry, '$.date') DESC, replaced DESC",
        (entry_id,),
    )
    history = tuple({"replaced_by": by, "replaced": at, "entry": json.loads(old)} for by, at, old in rows)
    times = (created, updated, expires)
    return Entry(
        entry_id,
        kind,
        text,
        json.loads(data),
        run_id,
        *times,
        day,
        tuple(json.loads(tags)),
        bool(pinned),
        history,
    )


def _add_to_history(db: sqlite3.Connection, old: Entry, fact_id: int) -> None:
    entry = asdict(replace(old, history=()))
    _write_history(db, fact_id, [{"replaced_by": fact_id, "replaced": time.time(), "entry": entry}])


def _write_history(db: sqlite3.Connection, fact_id: int, history: Sequence[dict[str, Any]]) -> None:
    rows = [
        (fact_id, old["replaced_by"], old["replaced"], old["entry"]["expires"], json.dumps(old["entry"]))
        for old in history
    ]
    db.executemany("INSERT INTO history VALUES (?, ?, ?, ?, ?)", rows)


def _history_of(fact_id: int, history: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows that belong to a fact which was replaced: those that it had replaced, and so on back."""
    ids = {fact_id}
    while more := {old["entry"]["id"] for old in history if old["replaced_by"] in ids} - ids:
        ids |= more
    return [old for old in history if old["replaced_by"] in ids]


def _shown(old: dict[str, Any]) -> dict[str, Any]:
    entry = Entry(**old["entry"])
    shown = {
        "text": entry.text,
        "date": entry.date,
        "run_id": entry.run_id,
        "replaced": _iso(old["replaced"]),
    }
    return shown | marked(entry.untrusted_from)


def _tags_for(old: Entry, untrusted: Sequence[str]) -> Sequence[str]:
    """The tags that a fact hands on to one with these sources. Untrusted ones must not become trusted."""
    return old.tags if set(old.untrusted_from) <= set(untrusted) else ()


def _is_pinned_for(old: Entry, untrusted: Sequence[str]) -> bool:
    return old.pinned and set(old.untrusted_from) <= set(untrusted)


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.localtime(time.time()))


def _expiry(keep: float | None) -> float | None:
    return None if keep is None else min(time.time() + keep, _LAST_TIME)
