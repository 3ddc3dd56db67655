"""The default store: FTS5 for keywords, and an exact scan in memory for vectors."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from workbench.core.sources import Source
from workbench.core.vectors import read_vector, vector_bytes
from workbench.rag.documents.chunking import Chunk
from workbench.rag.stores.protocol import StoredDocument, Vector, WordCount, searchable
from workbench.storage.sqlite import Database, statements

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Each collection has tables of its own, so that not even a word's rarity passes between two.
# `{c}` ends their names. It is empty for the first, whose tables are those of version 1.
_TABLES = [
    "CREATE TABLE revision{c} (number INTEGER NOT NULL)",
    "INSERT INTO revision{c} VALUES (0)",
    """CREATE TABLE documents{c} (
        name TEXT PRIMARY KEY, version TEXT NOT NULL, passages INTEGER NOT NULL,
        metadata TEXT NOT NULL, problem TEXT)""",
    """CREATE TABLE passages{c} (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        document TEXT NOT NULL REFERENCES documents{c} ON DELETE CASCADE,
        key TEXT NOT NULL, line INTEGER, page INTEGER, heading TEXT, text TEXT NOT NULL)""",
    "CREATE INDEX passages_by_document{c} ON passages{c} (document)",
    "CREATE INDEX passages_by_key{c} ON passages{c} (key)",
    # The words arrive already cut and folded, so the tokenizer only has to stem them.
    "CREATE VIRTUAL TABLE words{c} USING fts5 (title, body, tokenize = 'porter ascii')",
    """CREATE TRIGGER forget_words{c} AFTER DELETE ON passages{c}
        BEGIN DELETE FROM words{c} WHERE rowid = old.id; END""",
    """CREATE TABLE vectors{c} (
        embedder TEXT NOT NULL, key TEXT NOT NULL, vector BLOB NOT NULL,
        PRIMARY KEY (embedder, key))""",
]
_MIGRATIONS = [
    statements(*(statement.format(c="") for statement in _TABLES)),
    statements("CREATE TABLE collections (name TEXT PRIMARY KEY, suffix TEXT NOT NULL UNIQUE)"),
]
_LISTED = "(SELECT value FROM json_each(?))"
_IN_DOCUMENTS = f"(SELECT id FROM passages{{c}} WHERE document IN {_LISTED})"


class _Matrix(NamedTuple):
    """One embedder's vectors at one revision. Row n belongs to passage `ids[n]`."""

    embedder: str
    revision: int
    ids: NDArray[np.int64]
    vectors: NDArray[np.float32]


class _Tables(NamedTuple):
    """Runs statements on the tables of one collection."""

    connection: sqlite3.Connection
    suffix: str

    def execute(self, statement: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self.connection.execute(statement.format(c=self.suffix), values)

    def executemany(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self.connection.executemany(statement.format(c=self.suffix), rows)


class SqliteStore:
    """One collection in a file, or in `:memory:`."""

    def __init__(self, path: Path | str, collection: str) -> None:
        self._collection = json.dumps(collection)
        self._database = Database(path, _MIGRATIONS)
        self._matrix: _Matrix | None = None

    def revision(self) -> int:
        with self._reading() as db:
            return int(db.execute("SELECT number FROM revision{c}").fetchone()[0])

    def documents(self) -> dict[str, StoredDocument]:
        with self._reading() as db:
            rows = db.execute("SELECT name, version, passages, metadata, problem FROM documents{c}")
            return {
                name: StoredDocument(version, passages, json.loads(metadata), problem)
                for name, version, passages, metadata, problem in rows
            }

    def put(self, name: str, document: StoredDocument, chunks: Sequence[Chunk]) -> None:
        rows = [
            (
                (name, chunk.key, chunk.line, chunk.page, chunk.heading, chunk.text),
                [" ".join(words) for words in searchable(name, chunk)],
            )
            for chunk in chunks
        ]
        metadata = json.dumps(document.metadata)
        with self._changing() as db:
            db.execute("DELETE FROM documents{c} WHERE name = ?", (name,))
            db.execute(
                "INSERT INTO documents{c} VALUES (?, ?, ?, ?, ?)",
                (name, document.version, document.passages, metadata, document.problem),
            )
            for passage, words in rows:
                added = db.execute(
                    "INSERT INTO passages{c} VALUES (NULL, ?, ?, ?, ?, ?, ?)", passage
                )
                db.execute(
                    "INSERT INTO words{c} (rowid, title, body) VALUES (?, ?, ?)",
                    (added.lastrowid, *words),
                )

    def remove(self, name: str) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM documents{c} WHERE name = ?", (name,))

    def drop_unused_vectors(self) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM vectors{c} WHERE key NOT IN (SELECT key FROM passages{c})")

    def drop_vectors(self, embedder: str) -> None:
        with self._changing() as db:
            db.execute("DELETE FROM vectors{c} WHERE embedder = ?", (embedder,))

    def unembedded(self, embedder: str) -> list[int]:
        with self._reading() as db:
            rows = db.execute(
                """SELECT id FROM passages{c} p WHERE NOT EXISTS
                (SELECT 1 FROM vectors{c} v WHERE v.embedder = ? AND v.key = p.key)""",
                (embedder,),
            )
            return sorted(id for (id,) in rows)

    def put_vectors(self, embedder: str, vectors: Mapping[str, Vector]) -> None:
        rows = [(embedder, key, vector_bytes(v)) for key, v in vectors.items()]
        with self._changing() as db:
            db.executemany("INSERT OR REPLACE INTO vectors{c} VALUES (?, ?, ?)", rows)

    def vectors(self, embedder: str, keys: Collection[str]) -> dict[str, Vector]:
        with self._reading() as db:
            query = f"SELECT key, vector FROM vectors{{c}} WHERE embedder = ? AND key IN {_LISTED}"
            rows = db.execute(query, (embedder, json.dumps(list(keys))))
            return {key: read_vector(blob) for key, blob in rows}

    def dimensions(self, embedder: str) -> int | None:
        with self._reading() as db:
            query = "SELECT length(vector) / 4 FROM vectors{c} WHERE embedder = ? LIMIT 1"
            row = db.execute(query, (embedder,)).fetchone()
            return int(row[0]) if row else None

    def match(
        self, words: Sequence[str], limit: int, within: Collection[str] | None
    ) -> dict[int, float]:
        # The plus keeps SQLite from running the match once for each listed passage.
        narrowing = "" if within is None else f"AND +rowid IN {_IN_DOCUMENTS}"
        names = () if within is None else (json.dumps(list(within)),)
        with self._reading() as db:
            rows = db.execute(
                f"""SELECT rowid, -bm25(words{{c}}, 2, 1) AS score FROM words{{c}}
                WHERE words{{c}} MATCH ? {narrowing} ORDER BY score DESC LIMIT ?""",
                (" OR ".join(map(_quoted, words)), *names, limit),
            )
            return dict(rows)

    def count_words(self, words: Sequence[str], among: Collection[int]) -> list[WordCount]:
        query = f"""SELECT count(*), json_group_array(rowid) FILTER (WHERE rowid IN {_LISTED})
            FROM words{{c}} WHERE words{{c}} MATCH ?"""
        listed = json.dumps(list(among))
        with self._reading() as db:
            rows = [db.execute(query, (listed, _quoted(word))).fetchone() for word in words]
        return [WordCount(count, frozenset(json.loads(ids))) for count, ids in rows]

    def nearest(
        self,
        embedder: str,
        vector: Vector,
        limit: int,
        within: Collection[str] | None,
        also: Collection[int] = (),
    ) -> dict[int, float]:
        import numpy as np

        _, _, ids, vectors = self._load(embedder, len(vector))
        cosines = vectors @ np.asarray(vector, dtype=np.float32)
        if within is not None:
            with self._reading() as db:
                rows = db.execute(_IN_DOCUMENTS[1:-1], (json.dumps(list(within)),))
                allowed = np.isin(ids, [id for (id,) in rows])
            ids, cosines = ids[allowed], cosines[allowed]
        chosen = np.isin(ids, list(also))
        chosen[np.argpartition(-cosines, limit)[:limit] if limit < len(ids) else slice(None)] = True
        return dict(zip(ids[chosen].tolist(), cosines[chosen].tolist(), strict=True))

    def passages(self, ids: Collection[int]) -> dict[int, Source]:
        with self._reading() as db:
            rows = db.execute(
                f"""SELECT id, text, name, line, page, heading, metadata
                FROM passages{{c}} JOIN documents{{c}} ON document = name WHERE id IN {_LISTED}""",
                (json.dumps(list(ids)),),
            )
            return {
                id: Source(text, name, None, line, page, heading, json.loads(metadata))
                for id, text, name, line, page, heading, metadata in rows
            }

    def passage_ids(self, document: str) -> list[int]:
        with self._reading() as db:
            query = "SELECT id FROM passages{c} WHERE document = ? ORDER BY id"
            return [id for (id,) in db.execute(query, (document,))]

    def close(self) -> None:
        self._database.close()
        self._matrix = None

    @contextmanager
    def _reading(self) -> Iterator[_Tables]:
        with self._database.reading() as connection:
            suffix = self._suffix(connection)
            yield _Tables(connection, self._add_collection() if suffix is None else suffix)

    @contextmanager
    def _changing(self) -> Iterator[_Tables]:
        with self._reading() as db, self._database.writing():
            db.execute("PRAGMA secure_delete = ON")  # what is removed may have been a key
            db.execute("UPDATE revision{c} SET number = number + 1")
            yield db

    def _suffix(self, connection: sqlite3.Connection) -> str | None:
        query = "SELECT suffix FROM collections WHERE name = ?"
        rows = connection.execute(query, (self._collection,)).fetchall()
        return str(rows[0][0]) if rows else None

    def _add_collection(self) -> str:
        with self._database.writing() as connection:
            if (suffix := self._suffix(connection)) is None:  # no other process came first
                [(others,)] = connection.execute("SELECT count(*) FROM collections")
                suffix = f"_{others + 1}" if others else ""
                for statement in _TABLES if others else ():
                    connection.execute(statement.format(c=suffix))
                connection.execute(
                    "INSERT INTO collections VALUES (?, ?)", (self._collection, suffix)
                )
            return suffix

    def _load(self, embedder: str, dimensions: int) -> _Matrix:
        import numpy as np

        with self._reading() as db:
            revision = self.revision()
            if self._matrix is None or self._matrix[:2] != (embedder, revision):
                self._matrix = None  # so that two never take up memory at once
                ids, data = [], bytearray()
                for id, blob in db.execute(
                    """SELECT id, vector FROM vectors{c} CROSS JOIN passages{c} USING (key)
                    WHERE +embedder = ? AND length(vector) = ?""",
                    (embedder, 4 * dimensions),
                ):
                    ids.append(id)
                    data += blob
                vectors = np.frombuffer(data, dtype="<f4").reshape(len(ids), dimensions)
                self._matrix = _Matrix(embedder, revision, np.array(ids, dtype=np.int64), vectors)
            return self._matrix


def _quoted(word: str) -> str:
    return '"' + word.replace('"', '""') + '"'
