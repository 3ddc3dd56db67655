"""A versioned SQLite database that threads and processes can share."""

from __future__ import annotations

import errno
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeAlias

from workbench.core import forks
from workbench.core.errors import FileError
from workbench.storage import claims
from workbench.storage.connections import Slot
from workbench.storage.database import WAIT_SECONDS, BusyError, Claim

Migration: TypeAlias = Callable[[sqlite3.Connection], object]

_creating = forks.Lock()
_FIXES = {
    "SQLITE_CORRUPT": "It is damaged. Move it away, and a new one is made.",
    "SQLITE_NOTADB": "It is damaged or is not a database. Move it away, and a new one is made.",
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_IOERR": "Check that the disk has free space.",
    "SQLITE_READONLY": "Make it and its folder writable, or set WORKBENCH_HOME to another folder.",
    "SQLITE_CANTOPEN": "Make it and its folder writable, or set WORKBENCH_HOME to another folder.",
    "SQLITE_BUSY": "Another process holds it locked. Try again when that has finished.",
}


def statements(*sql: str) -> Migration:
    """Return the migration that runs these statements."""
    return lambda connection: [connection.execute(statement) for statement in sql]


class Database:
    """One database file, opened on first use and readable by its owner only.

    `migrations[n]` takes format version n to n + 1, inside a transaction. Only ever append.
    A fork closes the connection, so no state of it lasts from one block to the next.
    """

    def __init__(self, path: Path | str, migrations: Sequence[Migration]) -> None:
        self._is_file = str(path) != ":memory:"
        self.path = Path(path).absolute() if self._is_file else Path(path)
        self.name = str(self.path)
        self._migrations = migrations
        self._slot = Slot(is_file=self._is_file)
        weakref.finalize(self, self._slot.discard).atexit = False  # a thread may use it at exit

    def exists(self) -> bool:
        return not self._is_file or self.path.exists()

    def reading(self, patience: float = WAIT_SECONDS) -> AbstractContextManager[sqlite3.Connection]:
        """Give the connection to one thread at a time. Each statement stands alone."""
        return self._using(patience, writes=False)

    def writing(
        self, patience: float = WAIT_SECONDS, *, lock: str | None = None, shared: bool = False
    ) -> AbstractContextManager[sqlite3.Connection]:
        """Run the block as one transaction, after waiting that many seconds at most for others.

        All writers take turns here, whatever their `lock`.
        """
        return self._using(patience, writes=True)

    @contextmanager
    def _using(self, patience: float, *, writes: bool) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._slot.take(self._connect, patience, queues=patience >= WAIT_SECONDS)
            if connection is None:
                raise BusyError(f"Another thread is using the database {self.path}.")
            try:
                if writes:
                    with connection:
                        connection.execute("BEGIN IMMEDIATE")
                        yield connection
                else:
                    yield connection
            finally:
                self._slot.give_back()
        except sqlite3.DatabaseError as error:
            family = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            message = f"Cannot use the database {self.path}: {error}. {_FIXES.get(family, '')}"
            kind = BusyError if family == "SQLITE_BUSY" else FileError
            raise kind(message.rstrip(), code="database") from error

    def claim(self, name: str) -> Claim | None:
        if not self.path.exists():
            self._create()
        return claims.claim(self.path.with_name(f"{self.path.name}-running") / name)

    def wipe_deleted(self, *, rebuild: bool = True) -> None:
        """Leave no copy of deleted rows in the file or its log. `rebuild` also frees the space."""
        if not self.path.exists():
            return
        with self.reading() as connection:
            if rebuild:
                connection.execute("VACUUM")
            [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise FileError(
                f"Erased text is still in the log of {self.path}. {_FIXES['SQLITE_BUSY']}",
                code="database",
            )

    def close(self) -> None:
        self._slot.close()

    def _connect(self, patience: float) -> sqlite3.Connection:
        if self._is_file:
            self._create()
        connection = sqlite3.connect(
            self.path, timeout=patience, isolation_level=None, check_same_thread=False
        )
        try:
            outdated = self._version(connection) < len(self._migrations)
            _use_write_ahead_log(connection, patience)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            if outdated:
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _create(self) -> None:
        try:
            with _creating:  # closing a file drops the locks that other connections have on it
                if not self.path.exists():
                    self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        except OSError as error:
            fix = _FIXES["SQLITE_FULL" if error.errno == errno.ENOSPC else "SQLITE_CANTOPEN"]
            raise FileError(f"Cannot create {self.path}: {error.strerror}. {fix}") from error

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self._migrations):
            raise FileError(
                f"{self.path} has format version {version}, and this workbench reads up to "
                f"{len(self._migrations)}. Upgrade workbench.",
                code="newer_version",
            )
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # Read the version again: another process may have migrated while we waited.
            for migration in self._migrations[self._version(connection) :]:
                migration(connection)
            connection.execute(f"PRAGMA user_version = {len(self._migrations)}")


def _use_write_ahead_log(connection: sqlite3.Connection, patience: float) -> None:
    """SQLite does not wait for the lock that this switch needs, so processes can collide on it."""
    deadline = time.monotonic() + patience
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
