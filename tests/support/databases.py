"""An empty place for a memory or a trace store: a file, or a schema on a real server."""

import os
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from workbench.storage.postgres import PostgresDatabase
from workbench.storage.sqlite import Database


@contextmanager
def empty_place(kind, path):
    if kind == "sqlite":
        yield str(path)
        return
    variable = f"WORKBENCH_TEST_{kind.upper()}_URL"
    if not (address := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    import psycopg

    schema = f"test_{uuid.uuid4().hex[:16]}"
    try:
        yield f"{address}?schema={schema}"
    finally:
        with psycopg.connect(address, autocommit=True, prepare_threshold=None) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def sql(place, statement):
    """Run a statement behind the store's back, and return its rows if it is a query."""
    if "://" in place:
        database = PostgresDatabase(place, "tests", [])
    else:
        database = Database(place, [lambda connection: None] * 99)
        database._migrate = lambda connection: None
    with database.writing() as connection:
        rows = connection.execute(statement)
        found = rows.fetchall() if statement.startswith("SELECT") else None
    database.close()
    return found


def stored_bytes(place):
    """All that a trace store holds: its files, or the rows of its tables."""
    if "://" in place:
        tables = ("invocations", "batches", "shared", "marks")
        return repr([sql(place, f"SELECT * FROM {table}") for table in tables]).encode()
    folder = os.path.dirname(place)
    return b"".join(Path(entry).read_bytes() for entry in os.scandir(folder) if entry.is_file())
