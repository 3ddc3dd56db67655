"""The tables of the trace store, in SQLite and in PostgreSQL."""

from __future__ import annotations

from workbench.storage.database import Place, SharedDatabase, is_postgres
from workbench.storage.postgres import PostgresDatabase
from workbench.storage.sqlite import Database, statements

LOCK = "traces"
"""Writers share it. Erasing has it alone, or it might drop a message that a writer counts on."""

# By the invocation's id, which outlasts its row: a paused turn is written anew when it goes on.
# `tag_keys` and `mark_words` are the forms that are searched.
_MARKS = """CREATE TABLE marks (
    trace text {} PRIMARY KEY, outcome text, marked text, note text, tags text, tag_keys text,
    mark_words text)"""
_FIRST_INPUT = """(SELECT CASE WHEN json_valid(body)
    THEN json_extract(body, '$.events[0].input.{}') END
    FROM batches WHERE invocation = number ORDER BY rowid LIMIT 1)"""

_SQLITE = [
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
        # Messages, blocks of them and tool lists by their digest, shared by all invocations.
        "CREATE TABLE shared (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    ),
    # That of the trace format. Older invocations stay as they are, and are upgraded when loaded.
    statements("ALTER TABLE invocations ADD COLUMN version INTEGER NOT NULL DEFAULT 1"),
    # What an invocation took, so that a conversation's total needs none of its events. They are
    # null in older rows, and until it ends.
    statements(
        *(
            f"ALTER TABLE invocations ADD COLUMN {name} REAL"
            for name in ("input_tokens", "output_tokens", "cost", "uncounted", "unpriced")
        )
    ),
    # `purpose` is null for all but what an experiment ran: a `case`, its `judge`, or a `trial`.
    statements(
        "ALTER TABLE invocations ADD COLUMN purpose TEXT",
        "ALTER TABLE invocations ADD COLUMN case_name TEXT",
        f"UPDATE invocations SET case_name = {_FIRST_INPUT.format('case')}",
        "UPDATE invocations SET purpose = 'case' WHERE case_name IS NOT NULL",
        "UPDATE invocations SET purpose = 'judge',"
        f" case_name = {_FIRST_INPUT.format('arguments.case')}"
        f" WHERE name = 'judge' AND {_FIRST_INPUT.format('judging')} IS NOT NULL",
        _MARKS.format(""),
    ),
]

_POSTGRES = [
    """
    CREATE TABLE invocations (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE,
        name text NOT NULL, title text NOT NULL, conversation text COLLATE "C", assistant text,
        model text, started float8 NOT NULL, ended float8, status text, process integer,
        origin text COLLATE "C", label text, version integer NOT NULL, input_tokens float8,
        output_tokens float8, cost float8, uncounted float8, unpriced float8);
    CREATE INDEX ON invocations USING spgist (conversation);  -- a B-tree refuses a long text
    CREATE INDEX ON invocations (origin) WHERE origin IS NOT NULL;
    CREATE TABLE batches (
        invocation bigint NOT NULL REFERENCES invocations ON DELETE CASCADE,
        tools text NOT NULL, shared text NOT NULL, words text NOT NULL, body text NOT NULL,
        rowid bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
    CREATE INDEX ON batches (invocation);
    CREATE TABLE shared (id text PRIMARY KEY, body text NOT NULL);
    """,
    "ALTER TABLE invocations ADD COLUMN purpose text, ADD COLUMN case_name text;"
    + _MARKS.format('COLLATE "C"'),
]


def open_tables(place: Place) -> SharedDatabase:
    if is_postgres(place):
        return PostgresDatabase(str(place), "traces", _POSTGRES)
    return Database(str(place), _SQLITE)
