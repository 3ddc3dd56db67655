"""Connecting to a PostgreSQL server, with errors that never show its password."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

from workbench.core.errors import ConfigError, FileError
from workbench.core.secrets import register_secret
from workbench.storage.database import BusyError

if TYPE_CHECKING:
    import psycopg

ServerConnection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

_PASSWORD = re.compile(r"(?<=://)[^:/@]*:([^/]*|[^?]*)@|[?&](?:ssl)?password=([^&]*)")
# Left to the system, a server that has gone silent is noticed after hours.
_PATIENCE = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}


class Server:
    """An address. From here on, its password is hidden from traces, logs and screens."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._passwords = [part for found in _PASSWORD.findall(address) for part in found if part]
        for password in (*self._passwords, os.environ.get("PGPASSWORD", "")):
            register_secret(password)
            register_secret(unquote(password))
        self.shown = self._hidden(address)

    def connect(self) -> ServerConnection:
        """No statement is prepared: behind a pooler, each transaction may get another session."""
        import psycopg

        given = psycopg.conninfo.conninfo_to_dict(self._address)
        patience = {key: value for key, value in _PATIENCE.items() if key not in given}
        settings = psycopg.conninfo.make_conninfo(self._address, **patience)
        return psycopg.connect(
            settings, autocommit=True, prepare_threshold=None, client_encoding="utf8"
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the driver's errors into ours."""
        try:
            import psycopg
        except ImportError:
            raise ConfigError(
                "A PostgreSQL store needs workbench's `postgres` extra. In its folder, run "
                '`uv sync --extra postgres` or `pip install ".[postgres]"`.',
                code="missing_extra",
            ) from None
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise BusyError(
                f"Cannot use the PostgreSQL store {self.shown}: another process holds it locked. "
                "Try again when that has finished."
            ) from None
        except psycopg.Error as error:
            # The rest of a server's error quotes the statement and the row.
            reason = self._hidden(" ".join((error.diag.message_primary or str(error)).split()))
            if any(re.search("[@/]", password) for password in self._passwords):
                # The driver takes a part of it for the host or the port, and would quote that.
                reason = "it failed. In the password, write @ as %40 and / as %2F."
            message = f"Cannot use the PostgreSQL store {self.shown}: {reason}"
            raise FileError(message, code="database") from None

    def _hidden(self, text: str) -> str:
        for password in self._passwords:  # one too short to register may still be quoted
            text = re.sub(rf"(?<=[:=\"]){re.escape(password)}(?=[@&\"]|$)", "…", text)
        return text
