"""Whole conversations on a PostgreSQL server."""

from __future__ import annotations

from workbench.core.errors import ArgumentError
from workbench.memory.database import DatabaseMemoryStore
from workbench.storage.database import is_postgres
from workbench.storage.postgres import PostgresDatabase

# The tables are those of sqlite.py, which says what they hold.
_MIGRATIONS = [
    """
    CREATE TABLE messages (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text NOT NULL,
        invocation text, body text NOT NULL);
    CREATE INDEX ON messages (key, number);
    CREATE TABLE drafts (
        key text NOT NULL, draft text NOT NULL, position integer NOT NULL, invocation text,
        body text NOT NULL, rowid bigint GENERATED ALWAYS AS IDENTITY,
        PRIMARY KEY (key, draft, position));
    CREATE TABLE pauses (
        id text PRIMARY KEY, key text NOT NULL, invocation text NOT NULL, since float8 NOT NULL,
        question text NOT NULL, body text NOT NULL);
    CREATE INDEX ON pauses (key);
    """
]


class PostgresMemoryStore(DatabaseMemoryStore):
    """Keeps whole conversations on a PostgreSQL server, which several machines may share."""

    def __init__(self, address: str) -> None:
        if not is_postgres(address):
            raise ArgumentError("PostgresMemoryStore takes a postgresql:// address.")
        super().__init__(PostgresDatabase(address, "memory", _MIGRATIONS))
