"""Where a project keeps its memory and its traces: in the state folder, or as its config says."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import ConfigError, UsageError
from workbench.project.config.paths import memory_path, state_folder, traces_path
from workbench.storage.database import Place, is_postgres
from workbench.traces.file import Trace, from_document
from workbench.traces.store import TraceStore

if TYPE_CHECKING:
    from workbench.memory.database import DatabaseMemoryStore
    from workbench.memory.pauses import PausedTurn


def memory_store_at(place: Place) -> DatabaseMemoryStore:
    from workbench.memory.postgres import PostgresMemoryStore  # reading a trace needs neither
    from workbench.memory.sqlite import SqliteMemoryStore

    if is_postgres(place):
        return PostgresMemoryStore(str(place))
    return SqliteMemoryStore(Path(place).expanduser())


def trace_store_at(place: Place) -> TraceStore:
    return TraceStore(place if is_postgres(place) else Path(place).expanduser())


def memory_store_of(config: Path | None) -> DatabaseMemoryStore:
    return memory_store_at(_named(config, "memory_store") or memory_path(state_folder(config)))


def trace_store_of(config: Path | None) -> TraceStore:
    return trace_store_at(_named(config, "trace_store") or traces_path(state_folder(config)))


def trace_of(turn: PausedTurn) -> Trace:
    return from_document(json.loads(turn.trace_text), f"The pause {turn.pause.id}")


def _named(config: Path | None, key: str) -> Place | None:
    """Read that one key, so that traces open in a project whose config is otherwise broken."""
    try:
        if config is None or key.encode() not in config.read_bytes().replace(b"\0", b""):
            return None
    except OSError:
        return None
    from workbench.project.config.toml import read_toml

    if (place := read_toml(config).get(key)) is None:
        return None
    if not isinstance(place, str):
        raise ConfigError(
            f"{config}: {key} is a file's path or a postgresql:// address, in quotes."
        )
    try:
        return place if is_postgres(place) else config.parent / Path(place).expanduser()
    except UsageError as error:
        raise ConfigError(f"{config}: {key}: {error}") from None
