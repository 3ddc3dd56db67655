"""Claims on a PostgreSQL server: rows that a living process renews, by the server's clock."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TypeAlias

from workbench.core import forks
from workbench.core.errors import FileError
from workbench.storage.database import Connection

LEASE_SECONDS = 30.0
_RENEWALS = 6  # in each lease, so that a few may fail
_EXPIRY = "clock_timestamp() + make_interval(secs => ?)"
_Transaction: TypeAlias = Callable[[], AbstractContextManager[Connection]]


class Leases:
    """Those of one database. A thread renews them, so a busy event loop does not lose any."""

    def __init__(self, database_name: str) -> None:
        self.database_name = database_name
        self._lock = forks.Lock()
        self._start_empty()
        forks.reset_in_child(self._start_empty)  # a child must not keep its parent's alive

    def _start_empty(self) -> None:
        self.tokens: set[str] = set()
        self._is_renewing = False

    def take(self, name: str, urgently: _Transaction, transaction: _Transaction) -> Lease | None:
        token = os.urandom(12).hex()
        with transaction() as connection:
            taken = connection.execute(
                f"INSERT INTO claims VALUES (?, ?, {_EXPIRY}) ON CONFLICT (name)"
                " DO UPDATE SET token = excluded.token, expires = excluded.expires"
                " WHERE claims.expires < clock_timestamp() RETURNING 1",
                (name, token, LEASE_SECONDS),
            ).fetchall()
        if not taken:
            return None
        with self._lock:
            self.tokens.add(token)
            if not self._is_renewing:
                threading.Thread(target=self._renew, args=(urgently,), daemon=True).start()
                self._is_renewing = True
        return Lease(self, name, token, transaction)

    def _renew(self, transaction: _Transaction) -> None:
        while True:
            time.sleep(LEASE_SECONDS / _RENEWALS)
            with self._lock:
                tokens = list(self.tokens)
                if not tokens:
                    self._is_renewing = False
                    return
            with suppress(FileError), transaction() as connection:
                # A row that is locked is in use. Waiting for it would let the others run out.
                connection.execute(
                    f"UPDATE claims SET expires = {_EXPIRY} WHERE name IN"
                    " (SELECT name FROM claims WHERE token = ANY(?) FOR UPDATE SKIP LOCKED)",
                    (LEASE_SECONDS, tokens),
                )


@dataclass(frozen=True)
class Lease:
    _leases: Leases
    _name: str
    _token: str
    _transaction: _Transaction

    def confirm(self, connection: Connection) -> None:
        if not connection.execute(
            f"UPDATE claims SET expires = {_EXPIRY} WHERE name = ? AND token = ? RETURNING 1",
            (LEASE_SECONDS, self._name, self._token),
        ).fetchall():
            raise FileError(
                f"This process did not reach {self._leases.database_name} for {LEASE_SECONDS:g} "
                "seconds, so another took its turn for dead and went on. The turn is remembered "
                "as far as it had been saved.",
                code="taken_over",
            )

    def release(self) -> None:
        if self._token in self._leases.tokens:
            self._leases.tokens.discard(self._token)
            with suppress(FileError), self._transaction() as connection:  # else it runs out
                query = "DELETE FROM claims WHERE name = ? AND token = ?"
                connection.execute(query, (self._name, self._token))
