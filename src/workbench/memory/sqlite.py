"""Whole conversations in a SQLite file."""

from __future__ import annotations

import json
import sqlite3
from pathlib import Path

from workbench.core.errors import ArgumentError
from workbench.memory.database import INSERT, DatabaseMemoryStore
from workbench.storage.database import is_postgres
from workbench.storage.sqlite import Database, statements


def _split_into_rows(connection: sqlite3.Connection) -> None:
    """Version 1 had one JSON list for each key."""
    statements(
        # `invocation` is the trace of the message's turn, where that is known.
        """CREATE TABLE messages (
            number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, invocation TEXT,
            body TEXT NOT NULL)""",
        "CREATE INDEX messages_by_key ON messages (key)",
        # Turns that have started tools and have not ended.
        """CREATE TABLE drafts (
            key TEXT NOT NULL, draft TEXT NOT NULL, position INTEGER NOT NULL, invocation TEXT,
            body TEXT NOT NULL, PRIMARY KEY (key, draft, position))""",
    )(connection)
    for key, text in connection.execute("SELECT key, messages FROM memories"):
        try:
            bodies = [json.dumps(stored) for stored in json.loads(text)]
        except (ValueError, TypeError):
            bodies = [text]  # a damaged memory stays as it is, and does not stop the others
        connection.executemany(INSERT, [(key, None, body) for body in bodies])
    connection.execute("DROP TABLE memories")


_MIGRATIONS = [
    statements("CREATE TABLE memories (key TEXT PRIMARY KEY, messages TEXT NOT NULL)"),
    _split_into_rows,
    statements(
        # Turns that wait for a person. `question` is what is asked, and `body` the turn so far.
        """CREATE TABLE pauses (
            id TEXT PRIMARY KEY, key TEXT NOT NULL, invocation TEXT NOT NULL, since REAL NOT NULL,
            question TEXT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX pauses_by_key ON pauses (key)",
    ),
]


class SqliteMemoryStore(DatabaseMemoryStore):
    """Keeps whole conversations in a SQLite file, which several processes may share."""

    def __init__(self, path: Path | str) -> None:
        if is_postgres(path):
            raise ArgumentError("Give a postgresql:// address to PostgresMemoryStore.")
        self.path = Path(path).resolve()
        super().__init__(Database(self.path, _MIGRATIONS))
