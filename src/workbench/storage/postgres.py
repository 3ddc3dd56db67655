"""Versioned tables on a PostgreSQL server, which several machines share.

Behind a pooler, each transaction may get another session. So nothing here outlasts one: settings
and advisory locks are local to it, and a claim is a row whose lease is renewed.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import unquote

from workbench.core import forks
from workbench.core.errors import ConfigError, FileError
from workbench.core.jsondata import digest
from workbench.storage.database import WAIT_SECONDS, Claim, Connection, Rows
from workbench.storage.leases import Leases
from workbench.storage.postgres_server import Server, ServerConnection

_MOST_CONNECTIONS = 4
_COMMON = [
    """
    CREATE TABLE claims (name text PRIMARY KEY, token text NOT NULL, expires timestamptz NOT NULL);
    -- Two of SQLite's functions, so that the stores' statements serve both databases.
    CREATE FUNCTION instr(text, text) RETURNS integer LANGUAGE sql IMMUTABLE
        AS 'SELECT strpos($1, $2)';
    CREATE FUNCTION json_each(text) RETURNS TABLE (value text) LANGUAGE sql IMMUTABLE
        AS 'SELECT json_array_elements_text($1::json)';
    """
]


class PostgresDatabase:
    """The tables of one store, in the schema `workbench` or the address's `?schema=`.

    `migrations[n]` takes format version n to n + 1, inside a transaction. Only ever append.
    """

    def __init__(self, address: str, store: str, migrations: Sequence[str]) -> None:
        self.name = Server(address).shown
        address, self._schema = _without_schema(address)
        self._server = Server(address)
        self._migrations = {"common": _COMMON, store: migrations}
        self._is_current = False
        self._idle: list[ServerConnection] = []
        self._start_empty()
        self._leases = Leases(self.name)
        forks.reset_in_child(self._start_empty)
        weakref.finalize(self, _close, self._idle).atexit = False  # a thread may use it at exit

    def _start_empty(self) -> None:
        """The sockets are the parent's. Sharing one, each process would read the other's rows."""
        forks.abandon(*self._idle)
        self._idle.clear()
        self._free = threading.Semaphore(_MOST_CONNECTIONS)

    def exists(self) -> bool:
        return True

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.writing() as connection:
            yield connection

    @contextmanager
    def writing(
        self,
        patience: float = WAIT_SECONDS,
        *,
        lock: str | None = None,
        shared: bool = False,
        urgent: bool = False,
    ) -> Iterator[Connection]:
        """An `urgent` transaction does not queue for one of the connections."""
        with self._server.explained(), nullcontext() if urgent else self._free:
            db = self._begin(self._opening(patience, lock, shared))
            try:
                if not self._is_current:
                    self._migrate(db)
                    db.execute(f"COMMIT; {self._opening(patience, lock, shared)}")
                    self._is_current = True
                yield _Statements(db)
                db.commit()
            except BaseException:
                db.close()  # which rolls back, in whatever state it is
                raise
            self._idle.append(db)

    def claim(self, name: str) -> Claim | None:
        return self._leases.take(name, lambda: self.writing(urgent=True), self.writing)

    def wipe_deleted(self, *, rebuild: bool = True) -> None:
        """When deleted rows leave the server's disks, log and backups is for its owner to set."""

    def close(self) -> None:
        _close(self._idle)

    def _opening(self, patience: float, lock: str | None, shared: bool) -> str:
        """A client that freezes within a transaction is cut off, so that its locks are freed."""
        statements = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f'SET LOCAL search_path = "{self._schema}"',
            "SET LOCAL jit = off",
            f"SET LOCAL lock_timeout = {max(1, patience * 1000):.0f}",
            f"SET LOCAL idle_in_transaction_session_timeout = {WAIT_SECONDS * 1000:.0f}",
        ]
        return "; ".join(statements + ([self._locking(lock, shared)] if lock else []))

    def _locking(self, lock: str, shared: bool = False) -> str:
        number = int(digest([self._schema, lock])[:15], 16)
        return f"SELECT pg_advisory_xact_lock{'_shared' * shared}({number})"

    def _begin(self, opening: str) -> ServerConnection:
        import psycopg

        while True:
            try:
                db, is_new = self._idle.pop(), False
            except IndexError:
                db, is_new = self._server.connect(), True
            try:
                db.execute(opening)
            except BaseException as error:
                was_dropped = isinstance(error, psycopg.Error) and db.closed
                db.close()
                if is_new or not was_dropped:  # a server may drop a connection that sits idle
                    raise
            else:
                return db

    def _migrate(self, db: ServerConnection) -> None:
        """Tables that are current are only read, so a role that may not write can read them."""
        if not self._outstanding(db):
            return
        db.execute(self._locking("migrations"))
        query = "SELECT FROM pg_namespace WHERE nspname = %s"
        if not db.execute(query, (self._schema,)).rowcount:
            db.execute(f'CREATE SCHEMA "{self._schema}"')
        db.execute("CREATE TABLE IF NOT EXISTS formats (store text PRIMARY KEY, version integer)")
        # Read the versions again: another process may have migrated while we waited.
        for store, migrations in self._outstanding(db).items():
            for migration in migrations:
                db.execute(migration)
            db.execute(
                "INSERT INTO formats VALUES (%s, %s)"
                " ON CONFLICT (store) DO UPDATE SET version = excluded.version",
                (store, len(self._migrations[store])),
            )

    def _outstanding(self, db: ServerConnection) -> dict[str, Sequence[str]]:
        query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'formats'"
        versions: dict[str, int] = {}
        if db.execute(query, (self._schema,)).rowcount:
            rows = db.execute(f'SELECT store, version FROM "{self._schema}".formats')
            versions = dict(rows)
        outstanding = {}
        for store, migrations in self._migrations.items():
            if (version := versions.get(store, 0)) > len(migrations):
                raise FileError(
                    f"{self.name} has format version {version}, and this workbench reads up to "
                    f"{len(migrations)}. Upgrade workbench.",
                    code="newer_version",
                )
            if version < len(migrations):
                outstanding[store] = migrations[version:]
        return outstanding


class _Statements:
    """Runs the stores' SQL, which has no `?` or `%` but its placeholders."""

    def __init__(self, db: ServerConnection) -> None:
        self._db = db

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Rows:
        return self._db.execute(sql.replace("?", "%s"), _storable(values))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        if storable := [_storable(row) for row in rows]:
            self._db.cursor().executemany(sql.replace("?", "%s"), storable)


def _storable(values: Sequence[Any]) -> list[Any]:
    """Text cannot hold a NUL. Bodies are JSON and have it escaped, so this touches only labels."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]


def _close(idle: list[ServerConnection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()


def _without_schema(address: str) -> tuple[str, str]:
    server, _, query = address.rpartition("?") if "?" in address else (address, "", "")
    pairs = query.split("&") if query else []
    names = [unquote(pair[7:]) for pair in pairs if pair.startswith("schema=")] or ["workbench"]
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", names[-1]):
        raise ConfigError(
            "The schema in a postgresql:// address is a name of up to 63 small letters, digits "
            "and underscores, such as ?schema=support."
        )
    others = "&".join(pair for pair in pairs if not pair.startswith("schema="))
    return f"{server}?{others}" if others else server, names[-1]
