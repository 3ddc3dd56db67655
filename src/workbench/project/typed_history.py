"""What the user typed before, for the Up key of both front ends."""

from __future__ import annotations

from collections.abc import Iterable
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

    def erase(self, texts: Iterable[str] | None) -> None:
        """Erase these entries, or with None all, leaving none of their text."""
        if not self._database.path.exists():
            return
        doomed = {redact(text).strip().encode(errors="replace").decode() for text in texts or ()}
        with self._database.writing() as connection:
            for number, text in connection.execute("SELECT number, text FROM entries").fetchall():
                if texts is None or text.decode().strip() in doomed:
                    connection.execute("DELETE FROM entries WHERE number = ?", (number,))
        self._database.wipe_deleted()

    def add(self, text: str) -> None:
        if text.strip() and len(text) <= _LONGEST:
            with suppress(FileError), self._database.writing() as connection:
                stored = redact(text).encode(errors="replace")
                added = connection.execute("REPLACE INTO entries (text) VALUES (?)", (stored,))
                connection.execute(
                    "DELETE FROM entries WHERE number <= ? - ?", (added.lastrowid, _KEPT)
                )
