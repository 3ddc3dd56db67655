"""Writing events to the trace database as they happen."""

from __future__ import annotations

import json
import logging
import os
import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import UNSET

from workbench.core import forks
from workbench.core.chat import ChatResponse
from workbench.core.errors import WorkbenchError
from workbench.core.events import Ended, Event, Noted, Progressed, Started, Streamed
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import UserMessage
from workbench.core.payloads import (
    ChatOutput,
    ClockInput,
    InvocationInput,
    InvocationOutput,
    MemoryInput,
    PromptInput,
    PromptOutput,
    ToolInput,
    ToolOutput,
)
from workbench.core.secrets import redact
from workbench.core.text import caseless, one_line
from workbench.storage.sqlite import WAIT_SECONDS, Database, statements
from workbench.traces.encoding import Encoder, stored_message
from workbench.traces.format import VERSION
from workbench.traces.jsontext import write_json

MIGRATIONS = [
    statements(
        # `status` is null until the invocation ends. `origin` is the turn that a branch came from.
        """CREATE TABLE invocations (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
            title TEXT NOT NULL, conversation TEXT, assistant TEXT, model TEXT,
            started REAL NOT NULL, ended REAL, status TEXT, process INTEGER,
            origin TEXT, label TEXT)""",
        "CREATE INDEX invocations_by_conversation ON invocations (conversation)",
        "CREATE INDEX invocations_by_origin ON invocations (origin) WHERE origin IS NOT NULL",
        # `body` has the lists and events of one write; `shared` names the entries they first use.
        """CREATE TABLE batches (
            invocation INTEGER NOT NULL REFERENCES invocations ON DELETE CASCADE,
            tools TEXT NOT NULL, shared TEXT NOT NULL, words TEXT NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX batches_by_invocation ON batches (invocation)",
        # Messages and tool lists by their digest, shared by all invocations.
        "CREATE TABLE shared (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    ),
    # That of the trace format. Older invocations stay as they are, and are upgraded when loaded.
    statements("ALTER TABLE invocations ADD COLUMN version INTEGER NOT NULL DEFAULT 1"),
]

_log = logging.getLogger("workbench.traces")
_DELAY_SECONDS = 0.25
_STEP_WAIT_SECONDS = 2  # for another process's lock; only the end of a turn waits longer
_MOST_WAITING = 100  # invocations, so that a store that stays broken does not fill the memory
_BRIEF = (PromptInput, MemoryInput, ClockInput)
_TITLE_WIDTH = 120


@dataclass(eq=False)
class Entry:
    """A root invocation that is being written, and what of it still waits."""

    start: Started
    origin: str | None = None
    label: str | None = None
    process: int | None = field(default_factory=os.getpid)
    number: int | None = None
    title: str | None = None
    """The user's message, from the prompt's end until it is written."""
    end: Ended | None = None
    open_steps: dict[str, Started] = field(default_factory=dict)
    ended_steps: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    encoded: list[JsonObject] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    encoder: Encoder = field(default_factory=lambda: Encoder(by_digest=True))

    def has_heard(self, event: Event) -> bool:
        is_repeated_end = type(event) is Ended and event.step not in self.open_steps
        return is_repeated_end or (bool(self.events) and self.events[-1] is event)

    def add(self, event: Event) -> None:
        self.events.append(event)
        if type(event) is Started:
            self.open_steps[event.step] = event
            if isinstance(event.input, ToolInput):
                self.tools.append(event.name)
            if isinstance(event.input, ToolInput | InvocationInput):
                self.words += [event.name, *_strings(event.input.arguments)]
        elif type(event) is Ended and (start := self.open_steps.pop(event.step, None)):
            self._ended(start, event)

    def _ended(self, start: Started, end: Ended) -> None:
        self.ended_steps.append(end.step)
        if start is self.start:
            self.end = end
        if end.error:
            self.words.append(end.error.message)
        match end.output:
            case ChatOutput(ChatResponse(message)):
                self.words.append(message.text)
            case ToolOutput(str(result)):
                self.words.append(result)
            case InvocationOutput(messages, text, value):
                self.words += _strings([None if value is UNSET else value, text])
                self.words += [message.text for message in messages]
            case PromptOutput(messages):
                asked = [message.text for message in messages if isinstance(message, UserMessage)]
                self.words += asked[-1:]
                if asked and start.parent == self.start.step:
                    self.title = asked[-1]

    def write(self, connection: sqlite3.Connection) -> int:
        """Write what waits, and return the invocation's number. `written` follows the commit."""
        events, self.events = self.events, []
        self.encoded += self.encoder.encode(events)
        number = self.number or self._insert(connection)
        encoder = self.encoder
        shared = json.dumps([*encoder.messages, *encoder.tools])
        if encoder.messages or encoder.tools:
            query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM shared)"
            missing = [name for (name,) in connection.execute(query, (shared,))]
            rows = [
                (
                    name,
                    write_json(encoder.tools.get(name) or stored_message(encoder.messages[name])),
                )
                for name in missing
            ]
            connection.executemany("INSERT INTO shared VALUES (?, ?)", rows)
        body = write_json({"lists": encoder.lists, "events": self.encoded})
        tools = "".join(f"\n{searchable(name)}\n" for name in self.tools)
        words = searchable("\n".join(dict.fromkeys(self.words)))
        # It may have been pruned meanwhile, which must not keep the other entries from the disk.
        with suppress(sqlite3.IntegrityError):
            connection.execute(
                "INSERT INTO batches VALUES (?, ?, ?, ?, ?)", (number, tools, shared, words, body)
            )
        if self.title:
            title = one_line(self.title, _TITLE_WIDTH)
            connection.execute("UPDATE invocations SET title = ? WHERE number = ?", (title, number))
        if self.end:
            connection.execute(
                "UPDATE invocations SET ended = ?, status = ? WHERE number = ?",
                (self.end.time, self.end.status, number),
            )
        return number

    def written(self, number: int) -> None:
        self.number, self.title = number, None
        encoder = self.encoder
        for waiting in (self.encoded, self.words, self.tools):
            waiting.clear()
        for entries in (encoder.messages, encoder.tools, encoder.lists):
            entries.clear()

    def _insert(self, connection: sqlite3.Connection) -> int:
        start = self.start
        given = start.input.fields()  # a listener of one agent has that as its root
        title = one_line(" ".join(_strings(given.get("arguments"))), _TITLE_WIDTH)
        details = [given.get(key) for key in ("conversation", "assistant", "model")]
        texts = (start.step, start.name, title, *details, self.origin, self.label)
        cursor = connection.execute(
            "INSERT INTO invocations (id, name, title, conversation, assistant, model, origin,"
            " label, started, process, version) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(storable(t) if isinstance(t, str) else None for t in texts),
                start.time,
                self.process,
                VERSION,
            ),
        )
        return cursor.lastrowid or 0


class Journal:
    """Takes events from any thread. A step's end is on disk before `record` returns.

    Pieces of a stream, notes and the starts of brief steps wait for the next write or a timer.
    What cannot be written stays, and goes with a later write.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = forks.Lock()
        self._start_empty()
        forks.reset_in_child(self._start_empty)  # what waits is the parent's to write

    def _start_empty(self) -> None:
        self.failure: WorkbenchError | None = None
        self._entries: dict[str, Entry] = {}
        self._waiting: dict[Entry, None] = {}
        self._timer: threading.Timer | None = None

    def record(self, event: Event, origin: str | None = None, label: str | None = None) -> None:
        kind = type(event)
        if kind is Progressed:
            return
        with self._lock:
            if isinstance(event, Started):
                if event.step in self._entries:
                    return
                parent = self._entries.get(event.parent or "")
                self._entries[event.step] = parent or Entry(event, origin, label)
            entry = self._entries.get(event.step)
            if entry is None or entry.has_heard(event):
                return  # a service and one nested in it may both name this store as a listener
            entry.add(event)
            self._waiting[entry] = None
            brief = isinstance(event, Started) and isinstance(event.input, _BRIEF)
            if kind is Ended and entry.end:
                # Only now, since a note may follow its step's end, as a replaced result does.
                while entry.ended_steps:
                    del self._entries[entry.ended_steps.pop()]
                self._write(WAIT_SECONDS)
            elif kind is not Streamed and kind is not Noted and not brief:
                self._write(self._brief_wait)
            elif self._timer is None:
                self._timer = threading.Timer(_DELAY_SECONDS, self.flush, [self._brief_wait])
                self._timer.daemon = True
                self._timer.start()

    @property
    def _brief_wait(self) -> float:
        return 0 if self.failure else _STEP_WAIT_SECONDS

    def flush(self, patience: float = WAIT_SECONDS) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if self._waiting:
                self._write(patience)

    def _write(self, patience: float) -> None:
        entries = list(self._waiting)
        try:
            with self._database.writing(patience) as connection:
                numbers = [entry.write(connection) for entry in entries]
        except WorkbenchError as error:
            if str(error) != str(self.failure) or patience == WAIT_SECONDS:
                _log.error("Traces are not being stored. %s", error)
            for lost in entries[:-_MOST_WAITING]:
                _log.error("The trace %s was given up.", lost.start.step)
            self.failure = error
            self._waiting = dict.fromkeys(entries[-_MOST_WAITING:])
        else:
            self.failure, self._waiting = None, {}
            for entry, number in zip(entries, numbers, strict=True):
                entry.written(number)


def storable(text: str) -> str:
    """Return `text` without secrets, and without the lone surrogates that SQLite refuses."""
    return redact(text).encode(errors="replace").decode()


def searchable(text: str) -> str:
    return caseless(storable(text)).replace("\0", " ")


def _strings(value: Json) -> list[str]:
    found, waiting = [], [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list):
            waiting.extend(reversed(item.values() if isinstance(item, dict) else item))
        elif item is not None:
            found.append(str(item))
    return found
