"""Whole conversations in a SQLite file, a row for each message."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core import masks
from workbench.core.errors import FileError
from workbench.core.messages import Message, UserMessage, message_from_stored
from workbench.core.secrets import redact
from workbench.storage import claims
from workbench.storage.sqlite import Database, statements

_CACHED_WINDOWS = 128
_INSERT = "INSERT INTO messages (key, invocation, body) VALUES (?, ?, ?)"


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
        connection.executemany(_INSERT, [(key, None, body) for body in bodies])
    connection.execute("DROP TABLE memories")


_MIGRATIONS = [
    statements("CREATE TABLE memories (key TEXT PRIMARY KEY, messages TEXT NOT NULL)"),
    _split_into_rows,
]


@dataclass
class PendingTurn:
    """A running turn. What was last saved of it joins the conversation if it is never committed."""

    key: str
    invocation: str | None
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    saved: tuple[Message, ...] = ()
    is_claimed: bool = False


@dataclass(frozen=True)
class StoredTurn:
    invocation: str | None
    rows: list[int]
    messages: list[Message]


class SqliteMemoryStore:
    """Keeps whole conversations in a SQLite file, which several processes may share."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).resolve()
        self._database = Database(self.path, _MIGRATIONS)
        # Messages cache their wire form, so handing out the same objects saves redoing that.
        self._parsed: dict[str, dict[str, Message]] = {}

    def __eq__(self, other: object) -> bool:
        """Stores on one file are one store, so calls through either of them queue together."""
        return isinstance(other, SqliteMemoryStore) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def read(self, key: str) -> Sequence[Message]:
        return tuple(message for turn in self.turns(key) for message in turn.messages)

    def update(self, key: str, change: Callable[[Sequence[Message]], Sequence[Message]]) -> None:
        self._recover(key)
        with self._database.writing() as connection:
            turns = self._turns(connection, key)
            origins = {id(message): turn.invocation for turn in turns for message in turn.messages}
            changed = change(tuple(message for turn in turns for message in turn.messages))
            connection.execute("DELETE FROM messages WHERE key = ?", (key,))
            connection.executemany(_INSERT, [(key, origins.get(id(m)), _body(m)) for m in changed])

    def latest(
        self, key: str, choose: Callable[[Iterable[Message]], tuple[Message, ...]]
    ) -> tuple[Message, ...]:
        """Give `choose` the messages from the newest back. Only those that it takes are read."""
        self._recover(key)
        query = "SELECT body FROM messages WHERE key = ? ORDER BY number DESC"
        with self._database.reading() as db, closing(db.execute(query, (key,))) as rows:
            known = self._parsed.pop(key, {})
            parsed = self._parsed[key] = {}
            if len(self._parsed) > _CACHED_WINDOWS:
                del self._parsed[next(iter(self._parsed))]

            def messages() -> Iterator[Message]:
                for (body,) in rows:
                    parsed[body] = known.get(body) or self._parse(key, body)
                    yield parsed[body]

            return choose(messages())

    def after(self, key: str, skip: int) -> tuple[Message, ...]:
        """Return all but the first `skip` messages, which are not read."""
        self._recover(key)
        query = "SELECT body FROM messages WHERE key = ? ORDER BY number LIMIT -1 OFFSET ?"
        with self._database.reading() as db:
            return tuple(
                self._parse(key, body) for (body,) in db.execute(query, (key, skip)).fetchall()
            )

    def append(
        self, key: str, messages: Sequence[Message], draft: PendingTurn | None = None
    ) -> None:
        """Add whole turns, in place of what was saved of `draft`."""
        rows = [(key, draft and draft.invocation, _body(message)) for message in messages]
        with self._database.writing() as connection:
            connection.executemany(_INSERT, rows)
            if draft and draft.is_claimed:
                _delete_draft(connection, key, draft.id)

    def clear(self, key: str) -> None:
        self._recover(key)
        with self._database.writing() as connection:
            connection.execute("DELETE FROM messages WHERE key = ?", (key,))

    def save(self, draft: PendingTurn, messages: Sequence[Message]) -> None:
        """Keep a running turn as it stands. Only the messages that have changed are written."""
        rows = [
            (draft.key, draft.id, position, draft.invocation, _body(message))
            for position, message in enumerate(messages)
            if position >= len(draft.saved) or draft.saved[position] is not message
        ]
        with self._database.writing() as connection:
            if not draft.is_claimed:
                draft.is_claimed = True
                claims.claim(self._claim_of(draft.id))
            connection.executemany("REPLACE INTO drafts VALUES (?, ?, ?, ?, ?)", rows)
        draft.saved = tuple(messages)

    def release(self, draft: PendingTurn) -> None:
        """Say that the turn no longer runs."""
        if draft.is_claimed:
            claims.release(self._claim_of(draft.id))

    def stored_keys(self) -> list[str]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT key FROM messages UNION SELECT key FROM drafts")
            return [key for (key,) in rows]

    def turns(self, key: str) -> list[StoredTurn]:
        self._recover(key)
        with self._database.reading() as connection:
            return self._turns(connection, key)

    def erase(self, turns: Iterable[StoredTurn]) -> None:
        """Delete these turns, leaving none of their text."""
        with self._database.writing() as connection:
            numbers = [(number,) for turn in turns for number in turn.rows]
            connection.executemany("DELETE FROM messages WHERE number = ?", numbers)
        self._database.wipe_deleted()

    def close(self) -> None:
        self._database.close()

    def _turns(self, connection: sqlite3.Connection, key: str) -> list[StoredTurn]:
        query = "SELECT number, invocation, body FROM messages WHERE key = ? ORDER BY number"
        turns: list[StoredTurn] = []
        for number, invocation, body in connection.execute(query, (key,)).fetchall():
            message = self._parse(key, body)
            if not turns or isinstance(message, UserMessage) or invocation != turns[-1].invocation:
                turns.append(StoredTurn(invocation, [], []))
            turns[-1].rows.append(number)
            turns[-1].messages.append(message)
        return turns

    def _recover(self, key: str) -> None:
        """Commit the drafts of turns that nobody runs any more."""
        query = "SELECT draft FROM drafts WHERE key = ? GROUP BY draft ORDER BY min(rowid)"
        with self._database.reading() as connection:
            drafts = connection.execute(query, (key,)).fetchall()
        for (draft,) in drafts:
            if not claims.is_claimed(self._claim_of(draft)):
                with self._database.writing() as connection:  # whoever comes second finds no rows
                    connection.execute(
                        "INSERT INTO messages (key, invocation, body) SELECT key, invocation, body"
                        " FROM drafts WHERE key = ? AND draft = ? ORDER BY position",
                        (key, draft),
                    )
                    _delete_draft(connection, key, draft)

    def _claim_of(self, draft: str) -> Path:
        return self.path.with_name(f"{self.path.name}-running") / Path(draft).name

    def _parse(self, key: str, body: str) -> Message:
        try:
            stored = json.loads(body)
            masks.remember(stored.pop("literal", None))
            return message_from_stored(stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FileError(
                f"The memory {key} in {self.path} is damaged ({error}). "
                "Clear that memory, or move the file away.",
                code="database",
            ) from None


def _delete_draft(connection: sqlite3.Connection, key: str, draft: str) -> None:
    connection.execute("DELETE FROM drafts WHERE key = ? AND draft = ?", (key, draft))


def _body(message: Message) -> str:
    """The marks tell a later process which `[secret]` is somebody's own text, and not a mask."""
    marks = masks.literal_marks(message)
    return redact(json.dumps({**message.stored, "literal": marks} if marks else message.stored))
