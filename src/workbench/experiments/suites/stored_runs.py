"""Past live runs, each a JSON file in the state folder."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from workbench.core.errors import FileError, UsageError
from workbench.core.text import one_line, verbatim
from workbench.experiments.suites.grid import Grid, GridRow, GridRun
from workbench.storage.files import MEGABYTE, explained, read_text, write_atomically
from workbench.traces.jsontext import map_strings

RUN_VERSION = 1
_MAX_BYTES = 1024 * MEGABYTE
_LAST_DAY = 253_402_000_000  # in the year 9999, the last that can be written
_ERASED = "Its trace was pruned, and its answer with it."

T = TypeVar("T")


class _Versioned(msgspec.Struct, kw_only=True):
    format: Literal["workbench-test-run"]
    version: int


class StoredColumn(msgspec.Struct):
    label: str
    title: str
    passed: int
    judged: int


class StoredRun(_Versioned, kw_only=True):
    """What a list of runs shows. The rest of the file is skipped when this is read."""

    id: str
    started: Annotated[float, msgspec.Meta(ge=0, le=_LAST_DAY)]
    suites: list[str]
    cases: int
    planned: int
    finished: int
    columns: Annotated[list[StoredColumn], msgspec.Meta(min_length=1)]


class _WholeRun(StoredRun, kw_only=True):
    notes: list[str]
    rows: list[GridRow]
    runs: list[GridRun]


def keep_run(state: Path, grid: Grid) -> None:
    """Store a run, finished or not, unless nothing came of it."""
    if not grid.runs:
        return
    stored = _WholeRun(
        format="workbench-test-run",
        version=RUN_VERSION,
        id=grid.id,
        started=grid.started,
        suites=grid.suites,
        cases=len(grid.rows),
        planned=grid.planned,
        finished=len(grid.runs),
        columns=[StoredColumn(c.label, c.title, c.passed, c.judged) for c in grid.columns],
        notes=grid.notes,
        rows=grid.rows,
        runs=list(grid.runs),
    )
    _write(state / "runs" / f"{grid.started * 1000:015.0f}-{grid.id}.json", stored)


def past_runs(state: Path) -> tuple[list[StoredRun], list[str]]:
    """Return the runs, the latest first, and what is wrong with each file that cannot be read."""
    runs, problems = [], []
    for path in _files(state):
        try:
            runs.append(_read(path, StoredRun))
        except FileError as error:
            problems.append(str(error))
    return runs, problems


def load_run(state: Path, reference: str) -> Grid:
    """Return the run that `last`, or the start of an id, refers to."""
    files = _files(state)
    if not files:
        raise UsageError("No run is stored yet. `workbench test --live` keeps each of its runs.")
    start = reference.strip().lower()
    found = [path for path in files if start and path.stem.partition("-")[2].startswith(start)]
    found = files[:1] if start == "last" else found
    if len(found) != 1:
        how_many = "Several stored runs have" if found else "No stored run has"
        raise UsageError(
            f"{how_many} an id that starts with {one_line(reference)!r}. "
            "`workbench test --runs` lists them."
        )
    stored = _read(found[0], _WholeRun)
    grid = Grid(stored.rows, [column.label for column in stored.columns], planned=stored.planned)
    grid.id, grid.started, grid.notes = stored.id, stored.started, stored.notes
    for run in stored.runs:
        if not (0 <= run.row < len(grid.rows) and 0 <= run.column < len(grid.columns)):
            raise _damaged(found[0], "a result belongs to no case or no column")
        grid.add(run)
    return grid


def erase_answers(state: Path, traces: Collection[str], *, everything: bool = False) -> None:
    """Take the text of these traces out of the runs. A run with no trace left goes whole."""
    # A result names its trace by the start of the id.
    starts = {id[:length] for id in traces for length in (12, len(id))}
    for path in _files(state) if starts or everything else ():
        stored = None
        with suppress(FileError):
            stored = None if everything else _read(path, _WholeRun)
        if stored and any(starts.intersection(run.traces) for run in stored.runs):
            stored.runs = [_erased(r) if starts.intersection(r.traces) else r for r in stored.runs]
            if any(run.trace for run in stored.runs):
                _write(path, stored)
                continue
        elif not everything:
            continue
        with explained("erase", path):
            path.unlink(missing_ok=True)


def _erased(run: GridRun) -> GridRun:
    return replace(run, answer=None, turns=(), trace=None, problems=(_ERASED,))


def _files(state: Path) -> list[Path]:
    return sorted((state / "runs").glob("[0-9]*-*.json"), reverse=True)


def _write(path: Path, stored: _WholeRun) -> None:
    data = map_strings(msgspec.to_builtins(stored), verbatim)
    write_atomically(path, msgspec.json.encode(data), private=True)


def _read(path: Path, kind: type[T]) -> T:
    text = read_text(path, limit=_MAX_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) > RUN_VERSION:
            raise FileError(
                f"{path} has format version {version}, and this workbench reads up to "
                f"{RUN_VERSION}. Upgrade workbench.",
                code="newer_version",
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _damaged(path, str(error)) from None


def _damaged(path: Path, reason: str) -> FileError:
    return FileError(f"The stored run {path} is damaged: {one_line(reason, 200)}. Delete it.")
