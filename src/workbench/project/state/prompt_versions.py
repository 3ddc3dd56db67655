"""The store of prompt versions: each distinct text of a prompt that has been run, numbered."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.core.payloads import PromptVersion
from workbench.storage.sqlite import Database, statements

_MIGRATIONS = [
    statements(
        """CREATE TABLE versions (
            name TEXT NOT NULL, number INTEGER NOT NULL, digest TEXT NOT NULL, path TEXT NOT NULL,
            texts TEXT NOT NULL, first_run REAL, runs INTEGER NOT NULL DEFAULT 0,
            PRIMARY KEY (name, number), UNIQUE (name, digest))"""
    )
]
_COLUMNS = "name, number, digest, path, texts, first_run, runs"


@dataclass(frozen=True)
class StoredVersion:
    """`texts` holds the template, then any config and partials, by their paths beside `path`."""

    name: str
    number: int
    digest: str
    path: str
    texts: Mapping[str, str]
    first_run: float | None
    """A Unix time. None for a text that `restore` kept, and that has not been run."""
    runs: int

    @property
    def label(self) -> str:
        return PromptVersion(self.name, self.digest, self.number).label


def digest_of(texts: Mapping[str, str]) -> str:
    return hashlib.blake2b(json.dumps(sorted(texts.items())).encode(), digest_size=8).hexdigest()


class PromptVersions:
    """A file of its own in the state folder, so that the numbers outlast the traces."""

    def __init__(self, state: Path) -> None:
        self._database = Database(state / "prompts.db", _MIGRATIONS)

    def keep(self, name: str, path: str, texts: Mapping[str, str], *, ran: bool) -> int:
        """Return the number of these texts, which is the next one if they are new."""
        key = _storable(name), digest_of(texts)
        with self._database.writing() as connection:
            query = "SELECT number FROM versions WHERE name = ? AND digest = ?"
            if not connection.execute(query, key).fetchall():
                connection.execute(
                    "INSERT INTO versions (name, digest, number, path, texts) SELECT ?1, ?2,"
                    " coalesce(max(number), 0) + 1, ?3, ?4 FROM versions WHERE name = ?1",
                    (*key, json.dumps(path), json.dumps(dict(texts))),
                )
            if ran:
                connection.execute(
                    "UPDATE versions SET runs = runs + 1, first_run = coalesce(first_run, ?)"
                    " WHERE name = ? AND digest = ?",
                    (time.time(), *key),
                )
            return int(connection.execute(query, key).fetchall()[0][0])

    def names(self) -> list[str]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            query = "SELECT DISTINCT name FROM versions ORDER BY name"
            return [name for (name,) in connection.execute(query).fetchall()]

    def log(self, name: str) -> list[StoredVersion]:
        """List a prompt's versions, the oldest first."""
        return self._select("name = ?", _storable(name))

    def numbered(self, name: str, number: int) -> StoredVersion | None:
        found = self._select("name = ? AND number = ?", _storable(name), min(number, 2**62))
        return found[0] if found else None

    def with_digest(self, name: str, digest: str) -> StoredVersion | None:
        """A trace may be from another state folder, so its number is not to be trusted."""
        found = self._select("name = ? AND digest = ?", _storable(name), _storable(digest))
        return found[0] if found else None

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, *values: object) -> list[StoredVersion]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            query = f"SELECT {_COLUMNS} FROM versions WHERE {condition} ORDER BY number"
            rows = connection.execute(query, values).fetchall()
        return [
            StoredVersion(name, number, digest, json.loads(path), json.loads(texts), first, runs)
            for name, number, digest, path, texts, first, runs in rows
        ]


def _storable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
