"""Finding stored invocations: the filter, and a list that is read a page at a time."""

from __future__ import annotations

import json
import os
import sys
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from workbench.traces.entries import searchable, storable
from workbench.traces.marks import Marked, tag_key

StoredStatus: TypeAlias = Literal["ok", "failed", "cancelled", "interrupted", "running", "paused"]
Purpose: TypeAlias = Literal["case", "judge", "trial"]
Query: TypeAlias = Callable[[str, Sequence[object]], list[Any]]

_PAGE = 1_000
_LONGEST_RUN_SECONDS = 24 * 3600  # after this, a live process of that id is taken to be another
_TABLES = "invocations LEFT JOIN marks ON trace = id"
_COLUMNS = "id, name, title, conversation, assistant, model, started, ended, origin, label"
_IS_CLAIMED = """CASE WHEN status IS NULL THEN
    EXISTS (SELECT FROM claims WHERE claims.name = 'trace ' || id AND expires > now()) END"""
_IN_BATCHES = "EXISTS (SELECT 1 FROM batches WHERE invocation = number AND instr({}, ?) > 0)"
# Rows of earlier versions keep the Turkish kinds of i apart.
_TURKISH_WORDS = "replace(replace(words, '\u0131', 'i'), 'i\u0307', 'i')"


@dataclass(frozen=True)
class InvocationSummary:
    """One stored invocation. A branch has the id of the turn it came from as its `origin`."""

    id: str
    name: str
    title: str
    conversation: str | None
    assistant: str | None
    model: str | None
    started: float
    ended: float | None
    origin: str | None
    label: str | None
    status: StoredStatus
    purpose: Purpose | None = None
    """Set where an experiment ran it: a suite's case, that case's judges, or a trial."""
    case: str | None = None
    outcome: str | None = None
    """That of the case. `status` says only whether the invocation itself ran to its end."""
    marked: Marked | None = None
    note: str | None = None
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TraceFilter:
    """Conditions that must all hold. Texts count in any letter case."""

    words: tuple[str, ...] = ()
    """Each is in a question, an answer, an error, a tool call, a note, a tag or a case's name."""
    status: StoredStatus | None = None
    tool: str | None = None
    model: str | None = None
    assistant: str | None = None
    since: float | None = None
    until: float | None = None
    conversation: str | None = None
    marked: Marked | Literal["any"] | None = None
    tags: tuple[str, ...] = ()
    outcome: str | None = None
    branches: bool = True
    experiments: bool = False
    """Whether suite runs and trials are listed although nothing else here asks for them."""

    @property
    def hides_experiments(self) -> bool:
        asks = self.marked or self.tags or self.outcome or self.conversation
        return not (self.experiments or asks)

    def conditions(self) -> list[tuple[str, Sequence[object]]]:
        """Return SQL and its values. Whether an unfinished one still runs is not in the tables."""
        is_unfinished = self.status in ("running", "interrupted")
        tests: list[tuple[str, object]] = [
            ("status = ?", None if is_unfinished else self.status),
            ("lower(model) = lower(?)", self.model and storable(self.model)),
            ("lower(assistant) = lower(?)", self.assistant and storable(self.assistant)),
            ("started >= ?", self.since),
            ("started < ?", self.until),
            ("conversation = ?", self.conversation and storable(self.conversation)),
            ("marked = ?", None if self.marked == "any" else self.marked),
            ("outcome = ?", self.outcome),
            *(("instr(tag_keys, ?) > 0", tag_key(tag)) for tag in self.tags),
            (_IN_BATCHES.format("tools"), self.tool and f"\n{searchable(self.tool)}\n"),
        ]
        plain = {
            "status IS NULL": is_unfinished,
            "marked IS NOT NULL": self.marked == "any",
            "origin IS NULL": not self.branches,
            "purpose IS NULL": self.hides_experiments,
        }
        return [
            *((sql, ()) for sql, applies in plain.items() if applies),
            *((sql, (value,)) for sql, value in tests if value is not None),
            *map(_holding, dict.fromkeys(map(searchable, self.words))),
        ]


def _holding(word: str) -> tuple[str, Sequence[object]]:
    in_events = _IN_BATCHES.format(_TURKISH_WORDS if "i" in word else "words")
    return f"(instr(mark_words, ?) > 0 OR {in_events})", (word, word)


class Catalog:
    """Reads the rows that describe a store's invocations, and none of their events."""

    def __init__(self, query: Query, *, is_file: bool) -> None:
        self._query, self._is_file = query, is_file
        self._sign = "process" if is_file else _IS_CLAIMED

    def find(self, wanted: TraceFilter, limit: int | None = None) -> Listing:
        conditions = wanted.conditions()
        where = " AND ".join(sql for sql, _ in conditions) or "true"
        values = [value for _, own in conditions for value in own]
        if wanted.status in ("running", "interrupted"):
            unfinished = self._summaries(where, values).items()
            numbers = [number for number, one in unfinished if one.status == wanted.status]
            return Listing(self, numbers[:limit])
        rows = self._query(
            f"SELECT number FROM {_TABLES} WHERE {where} ORDER BY number DESC LIMIT ?",
            (*values, 2**62 if limit is None else min(limit, 2**62)),
        )
        return Listing(self, (number for (number,) in rows))

    def where(self, condition: str, *values: object) -> list[InvocationSummary]:
        """List those that meet a condition in SQL, the latest first."""
        return list(self._summaries(condition, values).values())

    def numbered(self, numbers: Sequence[int]) -> list[InvocationSummary | None]:
        among = "number IN (SELECT CAST(value AS bigint) FROM json_each(?))"
        found = self._summaries(among, [json.dumps(list(numbers))])
        return [found.get(number) for number in numbers]

    def _summaries(self, where: str, values: Sequence[object]) -> dict[int, InvocationSummary]:
        rows = self._query(
            f"SELECT number, {_COLUMNS}, status, {self._sign}, purpose, case_name, outcome, marked,"
            f" note, tags FROM {_TABLES} WHERE {where} ORDER BY number DESC",
            values,
        )
        return {
            number: InvocationSummary(  # type: ignore[misc]
                *row,
                status=status or self._unfinished(sign, started=row[6]),
                purpose=purpose,
                case=case,
                outcome=outcome,
                marked=marked,
                note=note,
                tags=tuple((tags or "").split()),
            )
            for number, *row, status, sign, purpose, case, outcome, marked, note, tags in rows
        }

    def _unfinished(self, sign: int | None, started: float) -> StoredStatus:
        """The `sign` of life is a process id in a file, and a claim on a server."""
        if sign and self._is_file:
            sign = time.time() - started <= _LONGEST_RUN_SECONDS and _is_alive(sign)
        return "running" if sign else "interrupted"


class Listing:
    """The invocations that met a filter, the latest first. It holds eight bytes for each."""

    def __init__(self, catalog: Catalog, numbers: Iterable[int]) -> None:
        self._catalog = catalog
        self.numbers = array("q", numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    def page(self, start: int, count: int) -> list[InvocationSummary | None]:
        """Read some as they are now. None stands for one that has been erased since."""
        return self._catalog.numbered(self.numbers[start : start + count])

    def __iter__(self) -> Iterator[InvocationSummary]:
        for start in range(0, len(self), _PAGE):
            yield from filter(None, self.page(start, _PAGE))


def _is_alive(process: int) -> bool:
    try:
        if sys.platform == "win32":  # there, signal 0 is Ctrl+C
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process)
            has_ended = _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_OBJECT_0
            _winapi.CloseHandle(handle)
            return not has_ended
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
