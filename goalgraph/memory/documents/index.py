"""The SQLite index of a set of documents. An update reads only the files that have changed."""

from __future__ import annotations

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from goalgraph import hashing
from goalgraph.errors import GoalgraphError, StoreError
from goalgraph.journal.database import Database, Schema
from goalgraph.memory.documents.chunks import Chunk, split_section
from goalgraph.memory.documents.readers import read_sections
from goalgraph.memory.retrieval.embeddings import EMBEDDING_BATCH, Embedder, EmbeddingError
from goalgraph.memory.retrieval.words import TOKENIZER, keyword_text, storable
from goalgraph.models.protocol import Progress
from goalgraph.tools.builtin.documents.reading import MAX_DOCUMENT_BYTES

# Increase this when reading, chunking or word splitting changes. Every file is then indexed again.
_READER_VERSION = 2
# A file this fresh may change again within one tick of its clock, so its times prove nothing.
_SETTLED_SECONDS = 2
_WAITING = "Waiting for another run that is indexing these documents"
_FORMAT_1 = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "INSERT INTO settings VALUES ('identity', hex(randomblob(8)))",
    """CREATE TABLE files (
        name TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL, flaw TEXT NOT NULL
    )""",
    """CREATE TABLE chunks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, file TEXT NOT NULL, place TEXT NOT NULL, title TEXT NOT NULL,
        digest BLOB NOT NULL, text TEXT NOT NULL
    )""",
    "CREATE INDEX chunks_by_file ON chunks (file)",
    "CREATE TABLE vectors (digest BLOB PRIMARY KEY, vector BLOB NOT NULL)",
    "CREATE TABLE common_words (word TEXT PRIMARY KEY, rows BLOB NOT NULL, scores BLOB NOT NULL)",
    f"CREATE VIRTUAL TABLE keywords USING fts5(title, text, tokenize='{TOKENIZER}')",
)
_SCHEMA = Schema(
    "the document index",
    int.from_bytes(b"gidx"),
    (_FORMAT_1,),
    ("secure_delete = ON",),
    "Delete it: it is rebuilt",
)


def index_path(folder: Path, workspace: Path, documents: Sequence[str]) -> Path:
    """Each list of documents has its own index file, so that no search finds another goal's files."""
    place, listed = (hashing.digest(json.dumps(key), 12) for key in (str(workspace), sorted(set(documents))))
    return folder / "documents" / f"{place}-{listed}.db"


class Index(Database):
    """The chunks, keywords and vectors of a set of documents.

    A `progress` callback may raise to stop an update; the work done so far is kept. Writes are not synced to
    disk, because whatever a power cut loses is simply indexed again.
    """

    path: Path

    def __init__(self, path: Path) -> None:
        super().__init__(path, _SCHEMA)
        with self.writing(sync=False):  # creates the private folder that the lock file needs
            pass

    @contextmanager
    def exclusively(self, progress: Progress) -> Iterator[None]:
        """Locks the index, so that one process updates it at a time. The others then find the work done."""
        lock = FileLock(f"{self.path}.updating", mode=0o600)
        waited = False
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5)
            except Timeout:
                waited = True
                progress(_WAITING, None)
        try:
            if waited:
                progress(_WAITING, 1.0)
            yield
        finally:
            lock.release()

    def update(self, files: Mapping[str, Path], chunk_size: int, progress: Progress) -> list[str]:
        """Makes the index hold exactly these files. Returns a warning for each that was not read in full."""
        with self.writing(sync=False) as db:
            if change_setting(db, "reading", f"{_READER_VERSION}/{chunk_size}"):
                db.execute("UPDATE files SET stamp = '', digest = ''")
            known = {row[0]: row[1:] for row in db.execute("SELECT name, stamp, digest FROM files")}
            for name in known.keys() - files.keys():
                _remove(db, name)
        stamps = {name: _stamp(path) for name, path in files.items()}
        stale = [name for name, stamp in stamps.items() if not stamp or known.get(name, ("",))[0] != stamp]
        for done, name in enumerate(stale):
            progress("Reading documents", done / len(stale))
            self._read(name, files[name], stamps[name], known.get(name, ("", ""))[1], chunk_size)
        if stale:
            progress("Reading documents", 1.0)
        with self.writing(sync=False) as db:
            if stale or known.keys() - files.keys():
                db.execute("DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM chunks)")
            if len(stale) > len(files) / 2:
                db.execute("INSERT INTO keywords (keywords) VALUES ('optimize')")
            problems = db.execute("SELECT name, flaw FROM files WHERE flaw != '' ORDER BY name")
            return [f"{name}: {flaw}" for name, flaw in problems]

    def _read(self, name: str, path: Path, stamp: str, known_digest: str, chunk_size: int) -> None:
        problems: list[str] = []
        chunks: list[Chunk] = []
        try:
            if path.stat().st_size > MAX_DOCUMENT_BYTES:
                raise GoalgraphError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
            data = path.read_bytes()
            digest = hashlib.sha256(data).hexdigest()
            if digest != known_digest:
                sections = read_sections(name, data, problems.append)
                chunks = [chunk for section in sections for chunk in split_section(section, chunk_size)]
        except (OSError, GoalgraphError) as error:
            # It is tried again next time, since the cause may lie outside the file.
            stamp, digest = "", ""
            problems = [f"skipped: {getattr(error, 'strerror', None) or error}"]
        with self.writing(sync=False) as db:
            if digest and digest == known_digest:
                db.execute("UPDATE files SET stamp = ? WHERE name = ?", (stamp, name))
                return
            _remove(db, name)
            db.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?)", (name, stamp, digest, storable("; ".join(problems)))
            )
            for chunk in chunks:
                of_text = bytes.fromhex(hashing.digest(chunk.embedded, 32))
                row = db.execute(
                    "INSERT INTO chunks (file, place, title, digest, text) VALUES (?, ?, ?, ?, ?)",
                    (name, chunk.place, chunk.title, of_text, chunk.text),
                )
                db.execute(
                    "INSERT INTO keywords (rowid, title, text) VALUES (?, ?, ?)",
                    (row.lastrowid, keyword_text(chunk.title), keyword_text(chunk.text)),
                )

    def embed(self, embedder: Embedder, progress: Progress) -> None:
        """Give each passage a vector by this model. Another model's vectors are dropped first."""
        # The width tells when a provider's name has come to stand for another model.
        width = embedder.embed(["goalgraph"]).shape[1]
        model = f"{embedder.name}/{width}"
        with self.writing(sync=False) as db:
            if change_setting(db, "embedder", model):
                db.execute("DELETE FROM vectors")
        missing = self._without_vector()
        if missing:
            self._borrow_vectors(model, list(missing))
            missing = self._without_vector()
        digests = list(missing)
        for start in range(0, len(digests), EMBEDDING_BATCH):
            progress("Embedding passages", start / len(digests))
            batch = digests[start : start + EMBEDDING_BATCH]
            vectors = embedder.embed([missing[digest].embedded for digest in batch])
            if vectors.shape[1] != width:
                raise EmbeddingError(f"the embedding model {embedder.name} returns vectors of varying length")
            self._store_vectors(list(zip(batch, map(bytes, vectors), strict=True)))
        if digests:
            progress("Embedding passages", 1.0)

    def _without_vector(self) -> dict[bytes, Chunk]:
        with self.reading() as db:
            rows = db.execute(
                "SELECT digest, title, text, place FROM chunks "
                "WHERE digest NOT IN (SELECT digest FROM vectors)"
            )
            return {digest: Chunk(*chunk) for digest, *chunk in rows}

    def _store_vectors(self, rows: list[tuple[bytes, bytes]]) -> None:
        with self.writing(sync=False) as db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)

    def _borrow_vectors(self, model: str, digests: list[bytes]) -> None:
        """Copies vectors from the workspace's other indexes, so that shared files are embedded only once."""
        for path in self.path.parent.glob(f"{self.path.name.partition('-')[0]}-*.db"):
            found: list[tuple[bytes, bytes]] = []
            if path != self.path:
                with suppress(StoreError), closing(Index(path)) as other, other.reading() as db:
                    if setting(db, "embedder") == model:
                        for digest in digests:
                            found += db.execute("SELECT * FROM vectors WHERE digest = ?", (digest,))
            self._store_vectors(found)

    def version(self) -> tuple[object, ...]:
        """A value that changes whenever the passages or their embedder do. Chunk ids are never reused."""
        with self.reading() as db:
            counts = db.execute(
                "SELECT (SELECT count(*) FROM chunks), (SELECT max(id) FROM chunks)"
            ).fetchone()
            return (setting(db, "identity"), setting(db, "embedder"), *counts)


def _stamp(path: Path) -> str:
    """A file's size and times, for detecting a change. Empty if they can't be trusted."""
    try:
        status = path.stat()
    except OSError:
        return ""
    if abs(time.time() - max(status.st_mtime, status.st_ctime)) < _SETTLED_SECONDS:
        return ""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"


def setting(db: sqlite3.Connection, name: str) -> str | None:
    return next((row[0] for row in db.execute("SELECT value FROM settings WHERE name = ?", (name,))), None)


def change_setting(db: sqlite3.Connection, name: str, value: str) -> bool:
    if setting(db, name) == value:
        return False
    db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))
    return True


def _remove(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM keywords WHERE rowid IN (SELECT id FROM chunks WHERE file = ?)", (name,))
    db.execute("DELETE FROM chunks WHERE file = ?", (name,))
    db.execute("DELETE FROM files WHERE name = ?", (name,))
