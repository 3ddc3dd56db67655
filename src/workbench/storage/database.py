"""What the stores need of a database, so that one body of SQL serves SQLite and PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from workbench.core.errors import ConfigError, FileError

Place: TypeAlias = str | os.PathLike[str]
"""The path of a SQLite file, or a postgresql:// address."""

WAIT_SECONDS = 30


class BusyError(FileError):
    """Somebody else held a lock for longer than the caller would wait."""

    code = "database"


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """Takes SQL with `?` for each value."""

    def execute(self, sql: str, values: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Claim(Protocol):
    """Tells other processes that some work goes on, until it is released or its process dies."""

    def confirm(self, connection: Connection) -> None:
        """Raise if it has passed to another process. If not, it lasts for this transaction."""

    def release(self) -> None: ...


class SharedDatabase(Protocol):
    """A database that threads and processes share. Its errors are FileErrors."""

    @property
    def name(self) -> str:
        """Its path, or its address without the password."""

    def exists(self) -> bool:
        """Say whether there may be anything to read."""

    def reading(self) -> AbstractContextManager[Connection]: ...

    def writing(
        self, patience: float = WAIT_SECONDS, *, lock: str | None = None, shared: bool = False
    ) -> AbstractContextManager[Connection]:
        """Run the block as one transaction. Those with one `lock` take turns, unless `shared`."""

    def claim(self, name: str) -> Claim | None:
        """Return None if it is held."""

    def wipe_deleted(self, *, rebuild: bool = True) -> None: ...

    def close(self) -> None: ...


def is_postgres(place: Place) -> bool:
    """Say whether it is a server's address. That of any other kind of server is refused."""
    text = os.fspath(place)
    if text.startswith(("postgresql://", "postgres://")):
        return True
    if scheme := re.match(r"[\w+]{2,}:/(?=/)|postgres(ql)?:/", text):  # Path() drops one slash
        raise ConfigError(
            "A store is a file's path, or a postgresql:// address given as text, and cannot be "
            f"{scheme[0]}/."
        )
    if not text:
        raise ConfigError("A store is a file's path or a postgresql:// address, and is not empty.")
    return False
