"""One invocation's rows in the trace database."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from itertools import filterfalse

from msgspec import UNSET
from msgspec.json import encode

from workbench.core.chat import ChatResponse
from workbench.core.events import Ended, Event, Started, Streamed
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import UserMessage
from workbench.core.payloads import (
    TRIAL,
    ChatOutput,
    InvocationInput,
    InvocationOutput,
    PromptOutput,
    ToolInput,
    ToolOutput,
)
from workbench.core.secrets import redact
from workbench.core.steps import StepTree
from workbench.core.text import caseless, one_line
from workbench.core.totals import Spent
from workbench.storage.database import Claim, Connection
from workbench.traces.blocks import HistoryFolder, fold
from workbench.traces.encoding import Encoder, stored_message
from workbench.traces.format import VERSION
from workbench.traces.jsontext import write_json

_TITLE_WIDTH = 120
_OUTCOME = "ended, status, input_tokens, output_tokens, cost, uncounted, unpriced"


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
    is_paused: bool = False
    replaces: bool = False
    """Whether it takes the place of what was stored until then, as at a pause and after it."""
    claim: Claim | None = None
    """On a server, where a process id means nothing, this says that it still runs."""
    open_steps: dict[str, Started] = field(default_factory=dict)
    ended_steps: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    latest: Event | None = None
    """It outlasts a write, which may come between two deliveries of one event."""
    encoded: list[JsonObject] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    tree: StepTree = field(default_factory=StepTree)
    encoder: Encoder = field(default_factory=lambda: Encoder(HistoryFolder()))

    def has_heard(self, event: Event) -> bool:
        is_repeated_end = type(event) is Ended and event.step not in self.open_steps
        return is_repeated_end or self.latest is event

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.latest = event
        if type(event) is Streamed and self._has_streamed(event.step):
            return  # of a stream, only that there was one counts towards the cost
        self.tree.add(event)
        if type(event) is Started:
            self.open_steps[event.step] = event
            if isinstance(given := event.input, ToolInput):
                self.tools.append(event.name)
                self.words += [event.name, *_strings(given.arguments)]
            elif isinstance(given, InvocationInput):
                self.words += [event.name, *_strings(given.arguments), *filter(None, [given.case])]
        elif type(event) is Ended and (start := self.open_steps.pop(event.step, None)):
            self._ended(start, event)

    def _has_streamed(self, id: str) -> bool:
        return id in self.tree.steps and bool(self.tree.steps[id].pieces)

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

    def encode(self) -> None:
        if self.events:
            events, self.events = self.events, []
            self.encoded += self.encoder.encode(events)

    @property
    def is_one_statement(self) -> bool:
        """Whether `write` will only add a batch, and so needs no transaction around it."""
        changes_row = self.number is None or self.title or self.end or self.is_paused
        return not (self.events or changes_row or self._has_shared)

    @property
    def _has_shared(self) -> bool:
        encoder = self.encoder
        return bool(encoder.messages or encoder.tools or encoder.histories)

    def write(self, connection: Connection) -> int:
        """Write what waits, and return the invocation's number, or 0 if its id is taken.

        `written` follows the commit.
        """
        self.encode()
        if (number := self.number) is None:
            number = self._insert(connection)
        else:
            self._update(connection)
        lists, shared = self._write_shared(connection)
        body = write_json({"lists": lists, "events": self.encoded})
        tools = "".join([f"\n{searchable(name)}\n" for name in self.tools]) if self.tools else ""
        words = searchable("\n".join(dict.fromkeys(self.words))) if self.words else ""
        # It may have been pruned meanwhile, which must not keep the other entries from the disk.
        connection.execute(
            "INSERT INTO batches (invocation, tools, shared, words, body)"
            " SELECT number, ?, ?, ?, ? FROM invocations WHERE number = ?",
            (tools, shared, words, body, number),
        )
        return number

    def _update(self, connection: Connection) -> None:
        if self.title:
            query = "UPDATE invocations SET title = ? WHERE number = ?"
            connection.execute(query, (one_line(self.title, _TITLE_WIDTH), self.number))
        if self.end or self.is_paused:
            query = f"UPDATE invocations SET ({_OUTCOME}) = (?, ?, ?, ?, ?, ?, ?) WHERE number = ?"
            connection.execute(query, (*self._outcome(), self.number))

    def _outcome(self) -> tuple[object, ...]:
        """Return the values of _OUTCOME."""
        if not self.end:
            return None, "paused" if self.is_paused else None, *[None] * 5
        spent = (Spent.afresh if self.origin else Spent.on)(*self.tree.roots)
        usage = spent.known_usage
        tokens = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
        figures = (*tokens, spent.known_cost, spent.uncounted, spent.unpriced)
        return self.end.time, self.end.status, *[n and float(n) for n in figures]

    def _write_shared(self, connection: Connection) -> tuple[JsonObject, str]:
        """Return the new lists, folded, and as JSON the names of the entries first used."""
        encoder = self.encoder
        if not (encoder.lists or self._has_shared):
            return {}, "[]"
        blocks: dict[str, list[str]] = {}
        lists = {
            name: parts if name in encoder.histories else fold(parts, encoder.messages, blocks)
            for name, parts in encoder.lists.items()
        }
        if not self._has_shared:
            return lists, "[]"
        names = [*encoder.messages, *encoder.tools, *blocks]
        if blocks:
            names = list(filterfalse(set().union(*blocks.values()).__contains__, names))
        for history in encoder.histories.values():
            names = list(dict.fromkeys(names + history.parts))
        self._share(connection, names, blocks)
        return lists, encode(names).decode()

    def _share(
        self, connection: Connection, names: list[str], blocks: dict[str, list[str]]
    ) -> None:
        """Store those entries that the store lacks. A block that it has, it has whole."""
        query = (
            "SELECT value FROM json_each(?)"
            " WHERE NOT EXISTS (SELECT 1 FROM shared WHERE shared.id = value)"
        )
        missing: set[str] = set()
        tools, messages = self.encoder.tools, self.encoder.messages.copy()
        while names:
            lacking = [name for (name,) in connection.execute(query, (encode(names).decode(),))]
            missing.update(lacking)
            for history in self.encoder.histories.values() if lacking else ():
                history.open(lacking, blocks, messages)
            names = [member for name in lacking for member in blocks.get(name, ())]
        if not missing:
            return
        # In one order, so that two writers of the same messages cannot deadlock.
        rows = [
            (
                n,
                write_json(
                    stored_message(messages[n]) if n in messages else blocks.get(n) or tools[n]
                ),
            )
            for n in sorted(missing)
        ]
        connection.executemany("INSERT INTO shared VALUES (?, ?) ON CONFLICT DO NOTHING", rows)

    def written(self, number: int) -> None:
        self.number, self.title = number, None
        self.encoded, self.words, self.tools = [], [], []
        encoder = self.encoder
        encoder.messages, encoder.tools, encoder.lists, encoder.histories = {}, {}, {}, {}

    def _insert(self, connection: Connection) -> int:
        start = self.start
        given = start.input.fields()  # a listener of one agent has that as its root
        title = one_line(self.title or " ".join(_strings(given.get("arguments"))), _TITLE_WIDTH)
        details = [given.get(key) for key in ("conversation", "assistant", "model")]
        texts = (start.step, start.name, title, *details, self.origin, self.label, *_purpose(given))
        if self.replaces:
            connection.execute("DELETE FROM invocations WHERE id = ?", (storable(start.step),))
        inserted = connection.execute(
            "INSERT INTO invocations (id, name, title, conversation, assistant, model, origin,"
            f" label, purpose, case_name, started, process, version, {_OUTCOME})"
            f" VALUES (?{', ?' * 19}) ON CONFLICT DO NOTHING",
            (
                *(storable(t) if isinstance(t, str) else None for t in texts),
                start.time,
                self.process,
                VERSION,
                *self._outcome(),
            ),
        )
        if not inserted.rowcount:
            return 0
        query = "SELECT number FROM invocations WHERE id = ?"
        return int(connection.execute(query, (storable(start.step),)).fetchall()[0][0])


def _purpose(given: JsonObject) -> tuple[str | None, Json]:
    """Return which kind of experiment ran an invocation, if any did, and the name of its case."""
    if given.get("service") == TRIAL:
        return "trial", None
    if given.get("judging"):
        return "judge", given["arguments"].get("case")
    return ("case", given["case"]) if given.get("case") else (None, None)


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
