"""Whole conversations in a database, a row for each message."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.core import forks, masks
from workbench.core.errors import FileError, UsageError
from workbench.core.jsondata import digest
from workbench.core.messages import Message, UserMessage, message_from_stored
from workbench.core.secrets import redact
from workbench.storage.database import Claim, Connection, SharedDatabase

INSERT = "INSERT INTO messages (key, invocation, body) VALUES (?, ?, ?)"
_CACHED_WINDOWS = 128
_FIRST_PAGE = 64
_NOT_PAUSED = "NOT EXISTS (SELECT 1 FROM pauses WHERE pauses.invocation = drafts.invocation)"


@dataclass
class _Hold:
    """This process's claim on a conversation. A turn shares it with the calls nested in it."""

    claim: Claim
    turns: int = 1


_holds: dict[tuple[str, str], _Hold] = {}
_holds_lock = forks.Lock()
forks.reset_in_child(_holds.clear)


@dataclass
class PendingTurn:
    """A running turn. What was last saved of it joins the conversation if it is never committed."""

    key: str
    invocation: str | None
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    saved: tuple[Message, ...] = ()
    hold: _Hold | None = None


@dataclass(frozen=True)
class StoredTurn:
    invocation: str | None
    rows: list[int]
    messages: list[Message]


class DatabaseMemoryStore:
    """What the SQLite and the PostgreSQL store do. One process at a time runs a conversation."""

    def __init__(self, database: SharedDatabase) -> None:
        self.database = database
        # Messages cache their wire form, so handing out the same objects saves redoing that.
        self._parsed: dict[str, dict[str, Message]] = {}
        self._parsed_lock = forks.Lock()

    def __eq__(self, other: object) -> bool:
        """Stores in one place are one store, so calls through either of them queue together."""
        return isinstance(other, DatabaseMemoryStore) and other.database.name == self.database.name

    def __hash__(self) -> int:
        return hash(self.database.name)

    def read(self, key: str) -> Sequence[Message]:
        """Return the whole conversation, or no messages for a new key."""
        return tuple(message for turn in self.turns(key) for message in turn.messages)

    def update(self, key: str, change: Callable[[Sequence[Message]], Sequence[Message]]) -> None:
        """Replace the messages with `change(messages)`, in one transaction."""
        self._recover(key)
        with self.database.writing(lock=key) as connection:
            turns = self._turns(connection, key)
            origins = {id(message): turn.invocation for turn in turns for message in turn.messages}
            changed = change(tuple(message for turn in turns for message in turn.messages))
            connection.execute("DELETE FROM messages WHERE key = ?", (key,))
            connection.executemany(
                INSERT, [(key, origins.get(id(m)), stored_body(m)) for m in changed]
            )

    def latest(
        self, key: str, choose: Callable[[Iterable[Message]], tuple[Message, ...]]
    ) -> tuple[Message, ...]:
        """Give `choose` the messages from the newest back. Only those that it takes are read."""
        self._recover(key)
        parsed: dict[str, Message] = {}
        with self._parsed_lock:
            known = self._parsed.pop(key, {})
            self._parsed[key] = parsed
            if len(self._parsed) > _CACHED_WINDOWS:
                del self._parsed[next(iter(self._parsed))]

        def messages() -> Iterator[Message]:
            for body in self._newest_first(key):
                parsed[body] = known.get(body) or self._parse(key, body)
                yield parsed[body]

        return choose(messages())

    def after(self, key: str, skip: int) -> tuple[Message, ...]:
        """Return all but the first `skip` messages, which are not read."""
        self._recover(key)
        query = "SELECT body FROM messages WHERE key = ? ORDER BY number LIMIT ? OFFSET ?"
        with self.database.reading() as connection:
            rows = connection.execute(query, (key, 2**62, skip)).fetchall()
        return tuple(self._parse(key, body) for (body,) in rows)

    def append(
        self, key: str, messages: Sequence[Message], draft: PendingTurn | None = None
    ) -> None:
        """Add whole turns, in place of what was saved of `draft`."""
        rows = [(key, draft and draft.invocation, stored_body(message)) for message in messages]
        with self.database.writing(lock=key) as connection:
            if draft and draft.hold:
                draft.hold.claim.confirm(connection)
            connection.executemany(INSERT, rows)
            if draft and draft.saved:
                _delete_draft(connection, key, draft.id)
        if draft:
            draft.saved = ()

    def clear(self, key: str) -> None:
        self._recover(key)
        with self.database.writing(lock=key) as connection:
            connection.execute("DELETE FROM messages WHERE key = ?", (key,))
            connection.execute(f"DELETE FROM drafts WHERE key = ? AND NOT {_NOT_PAUSED}", (key,))
            connection.execute("DELETE FROM pauses WHERE key = ?", (key,))

    def hold(self, draft: PendingTurn) -> bool:
        """Keep other processes' turns out until `release`. Return False if one is running."""
        name = self.database.name, draft.key
        with _holds_lock:
            if hold := _holds.get(name):
                hold.turns += 1
                draft.hold = hold
                return True
        if (claim := self.database.claim(digest(draft.key))) is None:
            return False
        draft.hold = _Hold(claim)
        with self.database.reading() as connection:
            unfinished = connection.execute(
                "SELECT NULL, invocation FROM drafts WHERE key = ?"
                " UNION SELECT id, invocation FROM pauses WHERE key = ?",
                (draft.key, draft.key),
            ).fetchall()
        for pause, invocation in unfinished:
            if pause and invocation != draft.invocation:
                raise UsageError(
                    f"The conversation {draft.key} has a turn that waits for a person. Resume or "
                    f"abandon the pause {pause} first.",
                    code="conversation_paused",
                )
        if unfinished:
            self._commit_drafts(draft.key)
        with _holds_lock:
            _holds[name] = draft.hold
        return True

    def release(self, draft: PendingTurn, *, is_paused: bool = False) -> None:
        """Say that the turn no longer runs.

        A paused one is saved anew when it goes on. Its draft stays only beside its pause, in case
        that is abandoned.
        """
        try:
            if is_paused and draft.saved:
                with self.database.writing() as connection:
                    query = f"DELETE FROM drafts WHERE key = ? AND draft = ? AND {_NOT_PAUSED}"
                    connection.execute(query, (draft.key, draft.id))
        finally:
            self._let_go(draft)

    def _let_go(self, draft: PendingTurn) -> None:
        hold, draft.hold = draft.hold, None
        if hold is None:
            return
        with _holds_lock:
            hold.turns -= 1
            if hold.turns:
                return
            if _holds.get(name := (self.database.name, draft.key)) is hold:
                del _holds[name]
        hold.claim.release()

    def save(self, draft: PendingTurn, messages: Sequence[Message]) -> None:
        """Keep a running turn as it stands. Only the messages that have changed are written."""
        rows = [
            (draft.key, draft.id, position, draft.invocation, stored_body(message))
            for position, message in enumerate(messages)
            if position >= len(draft.saved) or draft.saved[position] is not message
        ]
        with self.database.writing() as connection:
            if draft.hold:
                draft.hold.claim.confirm(connection)
            connection.executemany(
                "INSERT INTO drafts (key, draft, position, invocation, body) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (key, draft, position) DO UPDATE SET body = excluded.body",
                rows,
            )
        draft.saved = tuple(messages)

    def stored_keys(self) -> list[str]:
        with self.database.reading() as connection:
            rows = connection.execute(
                "SELECT key FROM messages UNION SELECT key FROM drafts UNION SELECT key FROM pauses"
            )
            return [key for (key,) in rows]

    def turns(self, key: str) -> list[StoredTurn]:
        self._recover(key)
        with self.database.reading() as connection:
            return self._turns(connection, key)

    def erase(self, turns: Iterable[StoredTurn]) -> None:
        """Delete these turns, leaving none of their text."""
        with self.database.writing() as connection:
            numbers = [(number,) for turn in turns for number in turn.rows]
            connection.executemany("DELETE FROM messages WHERE number = ?", numbers)
        self.database.wipe_deleted()

    def close(self) -> None:
        """Close the database."""
        self.database.close()

    def _turns(self, connection: Connection, key: str) -> list[StoredTurn]:
        query = "SELECT number, invocation, body FROM messages WHERE key = ? ORDER BY number"
        turns: list[StoredTurn] = []
        for number, invocation, body in connection.execute(query, (key,)).fetchall():
            message = self._parse(key, body)
            if not turns or isinstance(message, UserMessage) or invocation != turns[-1].invocation:
                turns.append(StoredTurn(invocation, [], []))
            turns[-1].rows.append(number)
            turns[-1].messages.append(message)
        return turns

    def _newest_first(self, key: str) -> Iterator[str]:
        query = "SELECT number, body FROM messages WHERE key = ? AND number < ?"
        before, size = 2**63 - 1, _FIRST_PAGE
        while True:
            with self.database.reading() as connection:
                values = (key, before, size)
                rows = connection.execute(
                    f"{query} ORDER BY number DESC LIMIT ?", values
                ).fetchall()
            yield from (body for _, body in rows)
            if len(rows) < size:
                return
            before, size = rows[-1][0], size * 2

    def _recover(self, key: str) -> None:
        """Commit the drafts of a conversation that nobody runs any more."""
        if (self.database.name, key) in _holds:
            return
        with self.database.reading() as connection:
            query = f"SELECT 1 FROM drafts WHERE key = ? AND {_NOT_PAUSED} LIMIT 1"
            has_drafts = connection.execute(query, (key,)).fetchall()
        if has_drafts and (claim := self.database.claim(digest(key))):
            try:
                self._commit_drafts(key)
            finally:
                claim.release()

    def _commit_drafts(self, key: str) -> None:
        """Whoever has just claimed a conversation knows that the turns of its drafts are dead."""
        with self.database.writing(lock=key) as connection:
            for (draft,) in connection.execute(
                f"SELECT draft FROM drafts WHERE key = ? AND {_NOT_PAUSED}"
                " GROUP BY draft ORDER BY min(rowid)",
                (key,),
            ).fetchall():
                connection.execute(
                    "INSERT INTO messages (key, invocation, body) SELECT key, invocation, body"
                    " FROM drafts WHERE key = ? AND draft = ? ORDER BY position",
                    (key, draft),
                )
                _delete_draft(connection, key, draft)

    def _parse(self, key: str, body: str) -> Message:
        try:
            return message_in(body)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FileError(
                f"The memory {key} in {self.database.name} is damaged ({error}). "
                "Clear that memory.",
                code="database",
            ) from None


def _delete_draft(connection: Connection, key: str, draft: str) -> None:
    connection.execute("DELETE FROM drafts WHERE key = ? AND draft = ?", (key, draft))


def message_in(body: str) -> Message:
    stored = json.loads(body)
    masks.remember(stored.pop("literal", None))
    return message_from_stored(stored)


def stored_body(message: Message) -> str:
    """The marks tell a later process which `[secret]` is somebody's own text, and not a mask."""
    marks = masks.literal_marks(message)
    return redact(json.dumps({**message.stored, "literal": marks} if marks else message.stored))
