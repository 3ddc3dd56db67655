"""Choosing a store by its address."""

from __future__ import annotations

import os
import re

from workbench.core.errors import ConfigError
from workbench.rag.stores.protocol import Store
from workbench.rag.stores.sqlite import SqliteStore


def open_store(
    store: str | os.PathLike[str] | None, collection: str, former_name: str | None = None
) -> Store:
    """Return the store, which connects on first use. A file or server holds many collections."""
    if not isinstance(collection, str) or not collection:
        raise ConfigError(f"A collection is named by a text that is not empty, not {collection!r}.")
    address = ":memory:" if store is None else os.fspath(store)
    if address.startswith(("postgresql://", "postgres://")):
        from workbench.rag.stores.postgres import PostgresStore

        return PostgresStore(address, collection, former_name)
    if scheme := re.match(r"[\w+]{2,}://", address):
        raise ConfigError(
            f"A store is a file's path or a postgresql:// address, and cannot be {scheme[0]}."
        )
    return SqliteStore(os.path.expanduser(address), collection)
