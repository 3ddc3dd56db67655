"""What the user typed before, for the Up key of both front ends."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.secrets import redact
from workbench.storage.sqlite import Database, statements

_MIGRATIONS = [
    statements("CREATE TABLE entries (number INTEGER PRIMARY KEY, text BLOB NOT NULL UNIQUE)")
]
_KEPT = 500
_LONGEST = 20_000


class TypedHistory:
    """A convenience, so a state folder that cannot be used just leaves it empty."""

    def __init__(self, state: Path) -> None:
        self._database = Database(state / "typed.db", _MIGRATIONS)

    def entries(self) -> list[str]:
        """Return the entries, the oldest first."""
        with suppress(FileError), self._database.reading() as connection:
            rows = connection.execute("SELECT text FROM entries ORDER BY number")
            return [text.decode() for (text,) in rows]
        return []

    def add(self, text: str) -> None:
        if text.strip() and len(text) <= _LONGEST:
            with suppress(FileError), self._database.writing() as connection:
                stored = redact(text).encode(errors="replace")
                added = connection.execute("REPLACE INTO entries (text) VALUES (?)", (stored,))
                connection.execute(
                    "DELETE FROM entries WHERE number <= ? - ?", (added.lastrowid, _KEPT)
                )
