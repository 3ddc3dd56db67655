"""The quirks that were learnt of one model on one server, kept for later calls and processes."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path

from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError
from workbench.core.json_fields import as_list, as_number, as_object
from workbench.core.jsondata import JsonObject
from workbench.core.secrets import redact
from workbench.protocols.quirks import NEW_LIMIT_NAME, Quirks
from workbench.storage.files import read_text, write_atomically

_FORMAT = {"format": "workbench-quirks", "version": 2}
_KEPT_SECONDS = 30 * 24 * 3600  # servers are upgraded
# Version 1 wrote these down for the refusal of one value, or of one answer.
_DOUBTFUL = (
    "without_reasoning_effort",
    "without_reasoning",
    "without_tool_choice",
    "no_json_mode",
    "no_json_schema",
)


def _upgraded(entry: JsonObject) -> JsonObject:
    return {**entry, "quirks": [q for q in as_list(entry.get("quirks")) if q not in _DOUBTFUL]}


class QuirkMemory:
    """The file is only a cache: if it cannot be used, the quirks are learnt again."""

    def __init__(self, key: str, known: Quirks, path: Path | None) -> None:
        self._key = key
        self._known = known
        self._path = path
        self._current: Quirks | None = None

    def recall(self) -> Quirks:
        if self._current is None:
            entry = as_object((self._read() or {}).get(self._key))
            is_fresh = time.time() - (as_number(entry.get("learnt")) or 0) < _KEPT_SECONDS
            stored = entry.get("quirks")
            usable = is_fresh and type(stored) is list
            learnt = frozenset(map(str, stored or ())) if usable else self._known
            self._current = learnt | (self._known - {NEW_LIMIT_NAME})  # the one that is unlearnt
        return self._current

    async def switch(self, on: Quirks, off: Quirks) -> None:
        self._current = (self.recall() | on) - off
        if self._path is not None:
            # What is given is left out, so that it ends when the configuration changes.
            learnt = self._current - (self._known - {NEW_LIMIT_NAME})
            await in_thread(self._write, self._path, learnt)

    def _read(self) -> JsonObject | None:
        """Return the entries, or None for a file of a later version, which is left alone."""
        with suppress(FileError, ValueError, RecursionError):
            stored = as_object(json.loads(read_text(self._path))) if self._path else {}
            is_later = (as_number(stored.get("version")) or 0) > 2
            entries = as_object(stored.get("models"))
            if stored.get("version") == 1:
                entries = {key: _upgraded(as_object(entry)) for key, entry in entries.items()}
            return None if is_later else entries
        return {}

    def _write(self, path: Path, quirks: Quirks) -> None:
        if (entries := self._read()) is not None:
            entries[self._key] = {"quirks": sorted(quirks), "learnt": round(time.time())}
            text = json.dumps({**_FORMAT, "models": entries}, indent=2)
            with suppress(FileError):
                write_atomically(path, redact(text) + "\n", private=True)
