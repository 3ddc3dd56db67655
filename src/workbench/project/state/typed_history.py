"""What the user typed before, for the Up key of both front ends."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.keyforms import looks_like_setting
from workbench.core.secrets import PLACEHOLDER, redact, redact_error
from workbench.models.wire.keys import are_keys_known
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
        self._waiting: list[str] = []
        weakref.finalize(self, _store, self._database, self._waiting)  # at the latest on exit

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
        """While an `api_key_cmd` has not run, entries wait: one of them may hold its key."""
        if text.strip() and len(text) <= _LONGEST:
            self._waiting.append(text)
            if are_keys_known():
                _store(self._database, self._waiting)


def _store(database: Database, waiting: list[str]) -> None:
    if not waiting:
        return
    hide = redact if are_keys_known() else _without_likely_keys
    with suppress(FileError), database.writing() as connection:
        while waiting:
            stored = hide(waiting.pop(0)).encode(errors="replace")
            added = connection.execute("REPLACE INTO entries (text) VALUES (?)", (stored,))
            connection.execute(
                "DELETE FROM entries WHERE number <= ? - ?", (added.lastrowid, _KEPT)
            )


def _without_likely_keys(text: str) -> str:
    def hidden(word: re.Match[str]) -> str:
        return word[0] if looks_like_setting(word[0]) else PLACEHOLDER

    return re.sub(r"[A-Za-z0-9_-]{12,}", hidden, redact_error(text))
