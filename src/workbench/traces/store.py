"""The store of traces: a SQLite file or a PostgreSQL database, which processes share."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core.errors import FileError, UsageError, WorkbenchError
from workbench.core.events import Event, Listener, Started
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import TRIAL
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.storage.database import Place
from workbench.storage.sqlite import Database
from workbench.traces import blocks, totals
from workbench.traces.encoding import Encoder
from workbench.traces.entries import Entry, storable
from workbench.traces.file import Trace, from_document
from workbench.traces.format import FORMAT, VERSION
from workbench.traces.journal import Journal
from workbench.traces.listing import Catalog, InvocationSummary, Listing, StoredStatus, TraceFilter
from workbench.traces.marks import Mark, read_mark, read_tags, write_mark, write_outcome
from workbench.traces.tables import LOCK, open_tables

_log = logging.getLogger("workbench.traces")
_QUICK_REBUILD_BYTES = 100_000_000
_DELETE_UNUSED = f"""DELETE FROM shared WHERE id IN (SELECT id FROM shared
    EXCEPT SELECT used.value FROM batches, json_each(batches.shared) AS used
    EXCEPT SELECT used.value FROM
        (SELECT body FROM shared WHERE substr(id, 1, 1) = '{blocks.PREFIX}') AS block,
        json_each(block.body) AS used)"""


@dataclass(frozen=True)
class ConversationSummary:
    """One stored conversation. `title` is its first message; `updated` is a Unix time."""

    id: str
    title: str
    assistant: str | None
    turns: int
    updated: float


@dataclass(frozen=True)
class StoredTurns:
    """A conversation's turns, oldest first, and what they took. Their events are read on demand."""

    store: TraceStore
    ids: list[str]
    spent: Spent

    def events(self, index: int | None = None) -> Sequence[Event]:
        """Return those of one turn, or of all. An erased turn has none."""
        ids = self.ids if index is None else self.ids[index : index + 1]
        return self.store._trace("id IN (SELECT value FROM json_each(?))", json.dumps(ids)).events


class TraceStore:
    """A database of traces. Give a service `listeners=[store.record]` to keep its invocations."""

    def __init__(self, path: Place) -> None:
        """`path` is that of a SQLite file, or a postgresql:// address."""
        self._database = database = open_tables(path)
        self._file = database.path if isinstance(database, Database) else None
        self.path: Path | str = self._file or database.name
        """The file, or the address without its password."""
        self._journal = Journal(database, is_file=self._file is not None)
        self._catalog = Catalog(self._rows, is_file=self._file is not None)
        self.record: Listener = self._journal.record
        """The listener that stores each event."""
        self.record_from_loop: Listener = self._journal.record_from_loop
        self.write_now = self._journal.write_now

    @property
    def failure(self) -> WorkbenchError | None:
        """The last error in writing. Recording never fails an invocation, so it is logged."""
        return self._journal.failure

    def branch_recorder(self, origin: str, label: str) -> Listener:
        """Return a listener that keeps what it hears as branches of the turn `origin`.

        A rerun of a branch is one more branch of the same turn.
        """
        return partial(self._journal.record, origin=self._original(origin), label=label)

    def setting_aside(self, id: str) -> AbstractContextManager[None]:
        """Stop recording a running invocation, so that another process may go on with it."""
        return self._journal.setting_aside(id)

    def replace(
        self, events: Sequence[Event], *, is_paused: bool = False, wait: bool = True
    ) -> None:
        """Store a turn anew from all its events so far. Unless it `is_paused`, more may follow."""
        self._journal.replace(events, is_paused=is_paused)
        if wait:
            self._journal.catch_up()

    def _original(self, turn_id: str) -> str:
        query = "SELECT origin FROM invocations WHERE id = ? AND origin IS NOT NULL"
        rows = self._rows(query, (storable(turn_id),))
        return rows[0][0] if rows else storable(turn_id)

    def add(self, trace: Trace) -> list[str]:
        """Keep the turns of a finished trace, and return the ids of those that were new."""
        entries: dict[str, Entry] = {}
        folder = blocks.HistoryFolder()
        for event in trace.events:
            if isinstance(event, Started):
                entries[event.step] = entries.get(event.parent or "") or Entry(
                    event, process=None, encoder=Encoder(folder)
                )
            if entry := entries.get(event.step):
                entry.add(event)
        added = []
        with self._database.writing(lock=LOCK) as connection:
            # Each is let go once written: it holds a name for every message of its history.
            waiting = list(dict.fromkeys(entries.values()))[::-1]
            entries.clear()
            while waiting:
                entry = waiting.pop()
                id = storable(entry.start.step)
                query = "SELECT 1 FROM invocations WHERE id = ?"
                if not connection.execute(query, (id,)).fetchall():
                    entry.write(connection)
                    added.append(id)
        return added

    def load(self, reference: str) -> Trace:
        """Return what `last`, or the start of an invocation's or a conversation's id, refers to.

        `last` passes over branches, so it stays the same turn while that is rerun.
        """
        kind, id = self.resolve(reference)
        return self.conversation(id) if kind == "conversation" else self._trace("id = ?", id)

    def resolve(self, reference: str) -> tuple[str, str]:
        """Return `invocation` or `conversation`, and the whole id."""
        if reference == "last":
            if latest := self.search(limit=1, branches=False):
                return "invocation", latest[0].id
            raise UsageError(
                "No trace is stored yet. `workbench chat` and `workbench ask` record every turn.",
                code="no_trace",
            )
        start = storable(reference)
        found = self._rows(
            "SELECT 'invocation', id FROM invocations WHERE id BETWEEN ? AND ? UNION "
            "SELECT 'conversation', conversation FROM invocations"
            " WHERE conversation BETWEEN ? AND ? ORDER BY 2 LIMIT 6",
            (start, start + "\U0010ffff") * 2,
        )
        shown = one_line(reference)
        if not found or not reference:
            raise UsageError(
                f"No stored trace has an id that starts with {shown!r}. "
                "`workbench traces` lists them.",
                code="no_trace",
            )
        if len(found) > 1 and found[0][1] != start:
            ids = ", ".join(one_line(id) for _, id in found[:5]) + ", …" * (len(found) > 5)
            raise UsageError(
                f"Several stored ids start with {shown!r}: {ids}. Give more of the id.",
                code="ambiguous_trace",
            )
        return found[0][0], found[0][1]

    def conversation(self, id: str) -> Trace:
        """Return the turns of a conversation, without branches. An unknown one has no events."""
        return self._trace("conversation = ? AND origin IS NULL", storable(id))

    def turns(self, conversation: str) -> StoredTurns:
        """List the turns of a conversation. Only those that lack their totals are read."""
        rows = self._rows(
            f"SELECT {totals.COLUMNS} FROM invocations"
            " WHERE conversation = ? AND origin IS NULL ORDER BY number",
            (storable(conversation),),
        )
        return StoredTurns(self, [row[0] for row in rows], self._total(rows))

    def reruns(self, turn_ids: Iterable[str]) -> totals.Reruns:
        """Total the other versions of these turns, each of which may be a branch itself."""
        ids = set(map(storable, turn_ids))
        among = "IN (SELECT value FROM json_each(?))"
        query = f"SELECT id, origin FROM invocations WHERE origin IS NOT NULL AND id {among}"
        origins = dict(self._rows(query, (json.dumps(list(ids)),)))
        originals = json.dumps([origins.get(id, id) for id in ids])
        query = f"SELECT {totals.COLUMNS} FROM invocations WHERE"
        rows = self._rows(
            f"{query} origin {among} UNION {query} id {among}",
            (originals, json.dumps(list(origins.values()))),
        )
        others = [row for row in rows if row[0] not in ids]
        return totals.Reruns(len(others), self._total(others), frozenset(origins))

    def _total(self, rows: list[Any]) -> Spent:
        return totals.total_of(rows, lambda id: self._trace("id = ?", id).tree.roots)

    def conversation_id(self, reference: str) -> str:
        """Return the whole id of the conversation that `reference` names, or names a turn of."""
        kind, id = self.resolve(reference)
        if kind == "invocation":
            ((id,),) = self._rows("SELECT conversation FROM invocations WHERE id = ?", (id,))
        if id is None:
            raise UsageError(
                f"{one_line(reference)} is not a turn of a conversation.", code="no_trace"
            )
        return id

    def conversations(self) -> list[ConversationSummary]:
        """List the chats, the latest first. Those of other programs have no assistant to resume."""
        rows = self._rows(
            """SELECT spans.conversation, first.title, last.assistant, turns,
                coalesce(last.ended, last.started) AS updated
            FROM (SELECT conversation, min(number) AS low, max(number) AS high, count(*) AS turns
                FROM invocations WHERE conversation IS NOT NULL AND assistant IS NOT NULL
                AND origin IS NULL
                GROUP BY conversation) AS spans
            JOIN invocations AS first ON first.number = low
            JOIN invocations AS last ON last.number = high ORDER BY updated DESC"""
        )
        return [ConversationSummary(*row) for row in rows]

    def has(self, id: str) -> bool:
        return bool(self._catalog.where("id = ?", storable(id)))

    def is_running(self, id: str) -> bool:
        """Say whether a living process, on any machine, still runs this invocation."""
        found = self._catalog.where("id = ?", storable(id))
        return bool(found) and found[0].status == "running"

    def branches(self, turn_id: str) -> list[InvocationSummary]:
        """List the reruns of a turn, or of the turn that a branch came from, the oldest first."""
        return self._catalog.where("origin = ? AND name != ?", self._original(turn_id), TRIAL)[::-1]

    def search(
        self,
        text: str = "",
        *,
        status: StoredStatus | None = None,
        tool: str | None = None,
        since: float | None = None,
        until: float | None = None,
        conversation: str | None = None,
        branches: bool = True,
        limit: int | None = 50,
    ) -> list[InvocationSummary]:
        """List the invocations that meet every condition, the latest first.

        Each word of `text` must occur, in any letter case, in the question, an answer, an error, a
        tool's name, arguments or result, a note or a tag.
        """
        wanted = TraceFilter(
            words=tuple(text.split()),
            status=status,
            tool=tool,
            since=since,
            until=until,
            conversation=conversation,
            branches=branches,
            experiments=True,
        )
        return list(self.find(wanted, limit))

    def find(self, wanted: TraceFilter, limit: int | None = None) -> Listing:
        """Return a list that is read as it is used, however long it is."""
        return self._catalog.find(wanted, limit)

    def change_mark(self, id: str, change: Callable[[Mark], Mark]) -> InvocationSummary:
        """Give an invocation the mark that `change` makes of its present one."""
        self._journal.catch_up()
        id = storable(id)
        with self._database.writing(lock=LOCK) as connection:
            if connection.execute("SELECT 1 FROM invocations WHERE id = ?", (id,)).fetchall():
                mark = change(read_mark(connection, id))
                note = storable(mark.note or "").strip() or None
                write_mark(connection, id, replace(mark, note=note, tags=read_tags(mark.tags)))
        for summary in self._catalog.where("id = ?", id):
            return summary
        raise UsageError(f"The trace {one_line(id)} is not in the store.", code="no_trace")

    def set_outcome(self, ids: Iterable[str], outcome: str) -> None:
        """Keep a case's outcome with its turns, by the starts of their ids. It fails no run."""
        try:
            ids = [self.resolve(id)[1] for id in ids]
            with self._database.writing(lock=LOCK, shared=True) as connection:
                write_outcome(connection, ids, outcome)
        except WorkbenchError as error:
            _log.error("A case's outcome was not stored with its trace. %s", error)

    def with_branches(self, invocations: Sequence[InvocationSummary]) -> list[InvocationSummary]:
        """List these invocations and their branches, but none that is running."""
        ids = json.dumps([summary.id for summary in invocations])
        among = "IN (SELECT value FROM json_each(?))"
        found = self._catalog.where(f"id {among} OR origin {among}", ids, ids)
        return [summary for summary in found if summary.status != "running"]

    def delete(self, invocations: Sequence[InvocationSummary]) -> int:
        """Erase what `with_branches` lists, leaving none of its text. Return how many went."""
        ids = [(summary.id,) for summary in self.with_branches(invocations)]
        if not self._database.exists() and not ids:
            return 0
        with self._database.writing(lock=LOCK) as connection:
            connection.executemany("DELETE FROM invocations WHERE id = ?", ids)
            connection.executemany("DELETE FROM marks WHERE trace = ?", ids)
            while connection.execute(_DELETE_UNUSED).rowcount:
                pass  # a block that goes may have been the last to use its members
            if not self._file:
                connection.execute("DELETE FROM claims WHERE expires < now() - interval '1 day'")
        file = self._file
        is_large = file and file.exists() and file.stat().st_size > _QUICK_REBUILD_BYTES
        # Deleted rows are zeroed anyway, and a long rebuild would keep a live turn waiting.
        self._database.wipe_deleted(rebuild=not (is_large and self.search(status="running")))
        return len(ids)

    def rewrite(self, id: str, events: Sequence[Event]) -> None:
        """Replace the events of an invocation that is not running. `delete` drops the old text."""
        entry = Entry(next(event for event in events if isinstance(event, Started)))
        for event in events:
            entry.add(event)
        with self._database.writing(lock=LOCK, shared=True) as connection:
            query = "SELECT number, origin FROM invocations WHERE id = ?"
            for entry.number, entry.origin in connection.execute(query, (id,)).fetchall():
                connection.execute("DELETE FROM batches WHERE invocation = ?", (entry.number,))
                query = "UPDATE invocations SET version = ? WHERE number = ?"
                connection.execute(query, (VERSION, entry.number))
                entry.write(connection)

    def typed_messages(self, turns: Sequence[InvocationSummary]) -> list[str]:
        """Return the messages of these turns of a chat, as the user wrote them."""
        rows = self._rows(
            "SELECT body FROM batches WHERE rowid IN"
            " (SELECT min(batches.rowid) FROM invocations JOIN batches ON invocation = number"
            "  WHERE id IN (SELECT value FROM json_each(?)) GROUP BY number)",
            (json.dumps([turn.id for turn in turns]),),
        )
        inputs = (e.get("input", {}) for (body,) in rows for e in json.loads(body)["events"][:1])
        texts = (item.get("message", item.get("arguments", {}).get("message")) for item in inputs)
        return [text for text in texts if isinstance(text, str)]

    def close(self) -> None:
        """Close the database."""
        self._journal.flush()
        self._database.close()

    def _trace(self, condition: str, value: str) -> Trace:
        tables = "invocations JOIN batches ON invocation = number"
        batches = self._rows(
            f"SELECT number, version, body, shared FROM {tables} WHERE {condition}"
            " ORDER BY number, batches.rowid",
            (value,),
        )
        documents: dict[int, JsonObject] = {}
        try:
            names = [json.loads(shared) for *_, shared in batches]
            shared = self._shared({name for used in names for name in used})
            for (number, version, body, _), used in zip(batches, names, strict=True):
                document = documents.setdefault(number, _empty_document(version))
                _merge(document, body, used, shared)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise FileError(f"{self.path} holds a damaged trace: {error}.") from None
        name = f"{one_line(value, 80)} in {self.path}"
        events: list[Event] = []
        for document in documents.values():
            events += from_document(document, name).events
        return Trace(tuple(events))

    def _shared(self, names: set[str]) -> JsonObject:
        """Return these entries, and all that the blocks among them hold."""
        query = "SELECT id, body FROM shared WHERE id IN (SELECT value FROM json_each(?))"
        found: JsonObject = {}
        while names:
            rows = self._rows(query, (json.dumps(list(names)),))
            found |= {name: json.loads(body) for name, body in rows}
            inside = {member for name, _ in rows if blocks.is_block(name) for member in found[name]}
            names = inside - found.keys()
        return found

    def _rows(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        self._journal.catch_up()
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            return connection.execute(query, values).fetchall()


def _empty_document(version: int) -> JsonObject:
    sections: JsonObject = {"messages": {}, "tools": {}, "lists": {}, "events": []}
    return {"format": FORMAT, "version": version, **sections}


def _merge(document: JsonObject, body: str, used: list[str], shared: JsonObject) -> None:
    batch = json.loads(body)
    for name, parts in batch["lists"].items():
        document["lists"][name] = list(blocks.unfold(parts, shared))
    document["events"] += batch["events"]
    for name in blocks.unfold(used, shared):
        if (entry := shared.get(name)) is not None:
            document["tools" if isinstance(entry, list) else "messages"][name] = entry
