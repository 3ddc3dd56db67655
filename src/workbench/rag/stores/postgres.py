"""A store on a PostgreSQL server with pgvector. Each collection is a schema of its own.

Behind a pooler, each transaction may get another session. So nothing here outlasts one: statements
name their schema, none is prepared, and settings are local.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from string import Template
from typing import Any

from workbench.core import forks
from workbench.core.errors import FileError
from workbench.core.jsondata import digest
from workbench.core.sources import Source
from workbench.rag.documents.chunking import Chunk
from workbench.rag.stores.postgres_schema import Connection, Schemas, set_up
from workbench.rag.stores.protocol import StoredDocument, Vector, WordCount, searchable
from workbench.storage.postgres_server import Server

_MOST_INDEXED_DIMENSIONS = 2000  # pgvector's limit for HNSW; longer vectors are scanned
_NO_JIT = "SET LOCAL jit = off"  # compiling takes longer than these queries do
_SCAN_ON = "SET LOCAL hnsw.ef_search = 200; SET LOCAL hnsw.iterative_scan = relaxed_order"
_WITHIN = "(%(within)s::text[] IS NULL OR document = ANY(%(within)s))"
# ts_rank knows nothing of a word's rarity, so this works out BM25 as FTS5 does.
_MATCH = f"""
    WITH asked AS (SELECT tsvector_to_array(to_tsvector('$own.stems', %(words)s)) AS stems),
    hits AS (
        SELECT id, document, length, lexeme, cardinality(positions) AS often
        FROM asked, $own.passages, unnest(ts_filter(setweight(words, 'A', stems), '{{a}}'))
        WHERE words @@ array_to_string(stems, ' | ')::tsquery),
    rarities AS (
        SELECT lexeme, greatest(ln((%(total)s - count(*) + 0.5) / (count(*) + 0.5)), 1e-6)::float8
            AS rarity
        FROM hits GROUP BY lexeme)
    SELECT id, sum(rarity * often * 2.2 / (often + 0.3 + 0.9 * length / %(mean)s::float8)) AS score
    FROM hits JOIN rarities USING (lexeme) WHERE {_WITHIN}
    GROUP BY id ORDER BY score DESC, id LIMIT %(limit)s
"""


class PostgresStore:
    """Keyword search through a GIN index, and vector search through an HNSW one."""

    def __init__(self, address: str, collection: str, former_name: str | None = None) -> None:
        self._server = Server(address)
        self._names = collection, former_name
        self._lock = forks.Lock()
        self._schemas: Schemas | None = None
        self._connection: Connection | None = None
        self._indexed: set[tuple[str, int]] = set()
        self._sizes = (-1, 0, 1.0)
        forks.reset_in_child(self._leave_connection)

    def revision(self) -> int:
        return int(self._rows("SELECT revision FROM $own.state")[0][0])

    def documents(self) -> dict[str, StoredDocument]:
        rows = self._rows("SELECT name, version, passages, metadata, problem FROM $own.documents")
        return {
            name: StoredDocument(version, passages, json.loads(metadata), problem)
            for name, version, passages, metadata, problem in rows
        }

    def put(self, name: str, document: StoredDocument, chunks: Sequence[Chunk]) -> None:
        rows = []
        for chunk in chunks:
            title, body = searchable(name, chunk)
            place = (name, chunk.key, chunk.line, chunk.page, chunk.heading, chunk.text)
            rows.append((*place, _spelled([*title, *title, *body]), len(title) + len(body)))
        metadata = json.dumps(document.metadata)
        with self._changing() as db:
            db.execute(self._sql("DELETE FROM $own.documents WHERE name = %s"), (name,))
            db.execute(
                self._sql("INSERT INTO $own.documents VALUES (%s, %s, %s, %s, %s)"),
                (name, document.version, document.passages, metadata, document.problem),
            )
            statement = """INSERT INTO $own.passages
                (document, key, line, page, heading, text, words, length)
                VALUES (%s, %s, %s, %s, %s, %s, to_tsvector('$own.stems', %s), %s)"""
            db.cursor().executemany(self._sql(statement), rows)

    def remove(self, name: str) -> None:
        self._change("DELETE FROM $own.documents WHERE name = %s", name)

    def drop_unused_vectors(self) -> None:
        self._change(
            """DELETE FROM $own.vectors v
            WHERE NOT EXISTS (SELECT FROM $own.passages WHERE key = v.key)"""
        )

    def drop_vectors(self, embedder: str) -> None:
        self._change("DELETE FROM $own.vectors WHERE embedder = %s", embedder)

    def unembedded(self, embedder: str) -> list[int]:
        query = """SELECT id FROM $own.passages p WHERE NOT EXISTS
            (SELECT FROM $own.vectors WHERE embedder = %s AND key = p.key) ORDER BY id"""
        return [id for (id,) in self._rows(query, (embedder,))]

    def put_vectors(self, embedder: str, vectors: Mapping[str, Vector]) -> None:
        size = len(next(iter(vectors.values())))
        with self._changing() as db:
            if size <= _MOST_INDEXED_DIMENSIONS and (embedder, size) not in self._indexed:
                index = f"""CREATE INDEX IF NOT EXISTS nearest_{digest([embedder, size])}
                    ON $own.vectors
                    USING hnsw ((vector::$pgvector.vector({size})) $pgvector.vector_ip_ops)
                    WHERE {_of(db, embedder, size)}"""
                db.execute(self._sql(index), ())
            statement = """INSERT INTO $own.vectors VALUES (%s, %s, %s::$pgvector.vector)
                ON CONFLICT (embedder, key) DO UPDATE SET vector = excluded.vector"""
            db.cursor().executemany(
                self._sql(statement),
                [(embedder, key, _literal(vector)) for key, vector in vectors.items()],
            )
        self._indexed.add((embedder, size))

    def vectors(self, embedder: str, keys: Collection[str]) -> dict[str, Vector]:
        query = "SELECT key, vector::text FROM $own.vectors WHERE embedder = %s AND key = ANY(%s)"
        return {key: json.loads(text) for key, text in self._rows(query, (embedder, list(keys)))}

    def dimensions(self, embedder: str) -> int | None:
        query = """SELECT $pgvector.vector_dims(vector) FROM $own.vectors
            WHERE embedder = %s LIMIT 1"""
        return next((size for (size,) in self._rows(query, (embedder,))), None)

    def match(
        self, words: Sequence[str], limit: int, within: Collection[str] | None
    ) -> dict[int, float]:
        if self._sizes[0] != (revision := self.revision()):
            [(total, mean)] = self._rows("SELECT count(*), avg(length) FROM $own.passages")
            self._sizes = revision, total, float(mean or 1)
        _, total, mean = self._sizes
        values = {"words": _spelled(words), "total": total, "mean": mean, "limit": limit}
        return dict(self._rows(_MATCH, values | {"within": _listed(within)}, _NO_JIT))

    def count_words(self, words: Sequence[str], among: Collection[int]) -> list[WordCount]:
        query = """SELECT count(*), array_agg(id) FILTER (WHERE id = ANY(%s))
            FROM $own.passages WHERE words @@ plainto_tsquery('$own.stems', %s)"""
        rows = [self._rows(query, (list(among), _spelled([word])))[0] for word in words]
        return [WordCount(count, frozenset(ids or ())) for count, ids in rows]

    def nearest(
        self,
        embedder: str,
        vector: Vector,
        limit: int,
        within: Collection[str] | None,
        also: Collection[int] = (),
    ) -> dict[int, float]:
        size = len(vector)
        values = {"vector": _literal(vector), "within": _listed(within), "also": list(also)}
        with self._using() as db:
            distance = f"""(vector::$pgvector.vector({size})
                OPERATOR($pgvector.<#>) %(vector)s::$pgvector.vector)"""
            select = f"""SELECT id, -{distance} FROM $own.vectors JOIN $own.passages USING (key)
                WHERE {_of(db, embedder, size)}"""
            query = f"{select} AND {_WITHIN} ORDER BY {distance}"
            found = []
            if self._schemas and self._schemas.scans_on:
                found = self._rows(f"{query} LIMIT {limit:d}", values, f"{_NO_JIT}; {_SCAN_ON}")
            # An HNSW scan may stop before enough rows pass the filter. A setting would only
            # discourage the planner from it, but no index can serve the order of a sum.
            if len(found) < limit:
                found = self._rows(f"{query} + 0 LIMIT {limit:d}", values, _NO_JIT)
            if also:
                found += self._rows(f"{select} AND id = ANY(%(also)s)", values, _NO_JIT)
            return dict(found)

    def passages(self, ids: Collection[int]) -> dict[int, Source]:
        query = """SELECT id, text, name, line, page, heading, metadata
            FROM $own.passages JOIN $own.documents ON document = name WHERE id = ANY(%s)"""
        return {
            id: Source(text, name, None, line, page, heading, json.loads(metadata))
            for id, text, name, line, page, heading, metadata in self._rows(query, (list(ids),))
        }

    def passage_ids(self, document: str) -> list[int]:
        query = "SELECT id FROM $own.passages WHERE document = %s ORDER BY id"
        return [id for (id,) in self._rows(query, (document,))]

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _leave_connection(self) -> None:
        """The socket is the parent's. Sharing it, each process would read the other's rows."""
        forks.abandon(self._connection)
        self._connection = None

    def _sql(self, statement: str) -> str:
        assert self._schemas is not None
        pgvector = self._schemas.pgvector.replace("%", "%%")
        return Template(statement).substitute(own=self._schemas.own, pgvector=pgvector)

    def _rows(
        self, query: str, values: Sequence[Any] | Mapping[str, Any] = (), settings: str = ""
    ) -> list[Any]:
        def fetch() -> list[Any]:
            with self._using() as db, db.transaction() if settings else nullcontext():
                if settings:
                    db.execute(settings)
                return db.execute(self._sql(query), values).fetchall()

        with self._lock:
            used = self._connection
            try:
                return fetch()
            except FileError:
                if used is None or not used.closed:
                    raise
            return fetch()  # the server dropped a connection that sat idle

    def _change(self, statement: str, *values: object) -> None:
        with self._changing() as db:
            db.execute(self._sql(statement), values)

    @contextmanager
    def _changing(self) -> Iterator[Connection]:
        """Run one transaction. Taking the revision's row first makes writers wait their turn."""
        with self._using() as db, db.transaction():
            db.execute(self._sql("UPDATE $own.state SET revision = revision + 1"))
            yield db

    @contextmanager
    def _using(self) -> Iterator[Connection]:
        with self._server.explained(), self._lock:
            if self._connection is None or self._connection.closed:
                self._connection = self._connect()
            yield self._connection

    def _connect(self) -> Connection:
        db = self._server.connect()
        try:
            self._schemas = set_up(db, *self._names)
        except BaseException:
            db.close()
            raise
        return db


def _of(db: Connection, embedder: str, size: int) -> str:
    """Return the condition of an embedder's partial index, which takes no parameters."""
    from psycopg.sql import Literal

    name = Literal(embedder).as_string(db).replace("%", "%%").replace("$", "$$")
    return f"embedder = {name} AND $pgvector.vector_dims(vector) = {size}"


def _spelled(words: Sequence[str]) -> str:
    """Write other scripts in hex: what the parser takes for a letter depends on the locale."""
    return " ".join(word if word.isascii() else f"x0{word.encode().hex()}" for word in words)


def _literal(vector: Vector) -> str:
    return f"[{','.join(f'{value:.8g}' for value in vector)}]"


def _listed(within: Collection[str] | None) -> list[str] | None:
    return None if within is None else list(within)
