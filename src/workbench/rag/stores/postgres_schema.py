"""Finding, making and upgrading the schema of one collection on a PostgreSQL server."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from workbench.core.errors import FileError
from workbench.core.jsondata import digest

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

_MIGRATIONS = [
    """
    CREATE TABLE {own}.documents (
        name text PRIMARY KEY, version text NOT NULL, passages integer NOT NULL,
        metadata text NOT NULL, problem text);
    CREATE TABLE {own}.passages (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        document text NOT NULL REFERENCES {own}.documents ON DELETE CASCADE,
        key text NOT NULL, line integer, page integer, heading text, text text NOT NULL,
        words tsvector NOT NULL, length integer NOT NULL);
    CREATE INDEX ON {own}.passages (document);
    CREATE INDEX ON {own}.passages (key);
    CREATE INDEX ON {own}.passages USING gin (words);
    CREATE TABLE {own}.vectors (
        embedder text NOT NULL, key text NOT NULL, vector {pgvector}.vector NOT NULL,
        PRIMARY KEY (embedder, key));
    -- The built-in English configuration would drop words such as "not" and "with".
    CREATE TEXT SEARCH DICTIONARY {own}.stems (TEMPLATE = snowball, LANGUAGE = english);
    CREATE TEXT SEARCH CONFIGURATION {own}.stems (COPY = pg_catalog.simple);
    ALTER TEXT SEARCH CONFIGURATION {own}.stems ALTER MAPPING FOR asciiword WITH {own}.stems;
    """,
    "ALTER TABLE {own}.state ADD COLUMN collection text",
]
_TRIES = 5


class Schemas(NamedTuple):
    """Where a collection's tables and pgvector's types are. Statements name both in full."""

    own: str
    pgvector: str
    scans_on: bool
    """Whether an HNSW scan can go on until enough rows pass a filter, as from pgvector 0.8."""


def set_up(db: Connection, collection: str, former_name: str | None) -> Schemas:
    """Of two processes that make the same thing at once, one fails, and then finds it made."""
    from psycopg import errors

    races = (errors.UniqueViolation, errors.DuplicateSchema, errors.DuplicateTable)
    changes = (errors.DuplicateObject, errors.InvalidSchemaName, errors.UndefinedTable)
    for _ in range(_TRIES - 1):
        try:
            return _set_up(db, collection, former_name)
        except (*races, *changes):
            continue
    return _set_up(db, collection, former_name)


def _set_up(db: Connection, collection: str, former_name: str | None) -> Schemas:
    with db.transaction():
        db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        [(pgvector, release)] = db.execute(
            """SELECT extnamespace::regnamespace::text, string_to_array(extversion, '.')::int[]
            FROM pg_extension WHERE extname = 'vector'"""
        )
        own = _readable_name(collection)
        if former_name and not _exists(db, own):
            former = _readable_name(former_name)
            if _exists(db, former) and _state(db, former)["format"] == 1:
                db.execute(f"ALTER SCHEMA {former} RENAME TO {own}")
        if not _claim(db, own, pgvector, collection):
            own = f"workbench2_{digest(collection)}"
            if not _claim(db, own, pgvector, collection):
                raise FileError(f"The schema {own} holds another collection. Rename this one.")
    return Schemas(own, pgvector, release >= [0, 8])


def _readable_name(collection: str) -> str:
    """Two collections can come to the same name here, so each schema records whose it is."""
    plain = re.sub(r"[^a-z0-9_]", "_", collection.lower())[:40]
    return f"workbench_{plain}" + ("" if plain == collection else digest(collection)[:8])


def _claim(db: Connection, schema: str, pgvector: str, collection: str) -> bool:
    """Bring the schema up to date, and say whether it is this collection's."""
    if not _exists(db, schema):
        db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        db.execute(f"CREATE TABLE {schema}.state AS SELECT 0 AS format, 0::bigint AS revision")
    state = _state(db, schema)
    if state["format"] > len(_MIGRATIONS):
        raise FileError(
            f"The schema {schema} has format version {state['format']}, and this workbench reads "
            f"up to {len(_MIGRATIONS)}. Upgrade workbench.",
            code="newer_version",
        )
    for migration in _MIGRATIONS[state["format"] :]:
        db.execute(migration.format(own=schema, pgvector=pgvector))
        db.execute(f"UPDATE {schema}.state SET format = format + 1")
    name = json.dumps(collection)
    if state.get("collection") is None:
        db.execute(f"UPDATE {schema}.state SET collection = %s", (name,))
    return state.get("collection") in (None, name)


def _exists(db: Connection, schema: str) -> bool:
    query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'state'"
    return bool(db.execute(query, (schema,)).rowcount)


def _state(db: Connection, schema: str) -> dict[str, Any]:
    """Read it under a lock that lasts for this transaction, so that only one upgrades it."""
    db.execute(f"LOCK TABLE {schema}.state")
    [(state,)] = db.execute(f"SELECT to_jsonb(state) FROM {schema}.state")
    return dict(state)
