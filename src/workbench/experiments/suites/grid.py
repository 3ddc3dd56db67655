"""Results as a table: cases down, variants across. It is plain data, and holds no credential."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from workbench.core.totals import Spent
from workbench.experiments.suites.comparison import Pairing, Score, Standing, score_of
from workbench.experiments.suites.results import Movement, Outcome, TurnText

Filter: TypeAlias = Literal["all", "failed", "regressed", "differing"]
FILTERS: tuple[Filter, ...] = ("all", "failed", "regressed", "differing")


@dataclass(frozen=True, kw_only=True)
class GridRow:
    """A case. `recording` is relative to the project's folder."""

    name: str
    suite: str = ""
    input: str = ""
    recording: str | None = None


@dataclass(frozen=True, kw_only=True)
class GridRun:
    """One run of one case in one column. It is `answered` if nothing was expected of it."""

    row: int
    column: int
    outcome: Outcome | Literal["answered"]
    repeat: int = 1
    movement: Movement | None = None
    answer: str | None = None
    problems: tuple[str, ...] = ()
    turns: tuple[TurnText, ...] = ()
    """Those of a conversation. `answer` is that of the last."""
    trace: str | None = None
    prompt: str | None = None
    """The version of the prompt that it ran with, as in `support@2`."""
    seconds: float | None = None
    spent: Spent = Spent()
    judge_spent: Spent = Spent()
    user_spent: Spent = Spent()

    @property
    def traces(self) -> list[str]:
        """What holds its turns: a stored trace for each, or one recording."""
        stored = [turn.trace for turn in self.turns if turn.trace]
        return stored or ([self.trace] if self.trace else [])

    @property
    def is_miss(self) -> bool:
        return self.outcome in ("failed", "stale", "error")


@dataclass(frozen=True)
class Cell:
    """The runs of a case in a column, which are several with `--repeat`."""

    runs: tuple[GridRun, ...] = ()
    score: Score = field(default_factory=Score)

    @property
    def telling(self) -> GridRun | None:
        """The run to show: the first that missed, if one did."""
        return next((run for run in self.runs if run.is_miss), self.runs[0] if self.runs else None)


@dataclass
class GridColumn(Standing):
    """A variant, and its totals so far."""

    label: str
    prompts: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The label, with the versions of the prompts that ran in place of their bare names."""
        versions = {version.rpartition("@")[0]: version for version in self.prompts}
        parts = [versions.get(part, part) for part in self.label.split(" · ") if part]
        unnamed = [version for version in self.prompts if version not in parts]
        return " · ".join([*unnamed, *parts]) or "as configured"


class Grid:
    """One thread may add runs while another reads. `len(runs)` tells a reader of a change.

    A `baseline` is the column that the others are held against. None stands for the recordings.
    """

    def __init__(
        self,
        rows: Iterable[GridRow],
        labels: Iterable[str],
        *,
        live: bool = True,
        planned: int | None = None,
    ) -> None:
        self.id, self.started = os.urandom(4).hex(), time.time()
        self.rows = list(rows)
        self.columns = [GridColumn(label) for label in labels]
        self.live = live
        self.planned = len(self.rows) * len(self.columns) if planned is None else planned
        self.runs: list[GridRun] = []
        self.notes: list[str] = []
        self.suites = list(dict.fromkeys(row.suite for row in self.rows if row.suite))
        self._cells = [[Cell()] * len(self.columns) for _ in self.rows]

    def add(self, run: GridRun) -> None:
        runs = sorted((*self.cell(run.row, run.column).runs, run), key=lambda one: one.repeat)
        self._cells[run.row][run.column] = Cell(tuple(runs), score_of(r.outcome for r in runs))
        column = self.columns[run.column]
        column.count(run)
        if run.prompt and run.prompt not in column.prompts:
            column.prompts += (run.prompt,)
        self.runs.append(run)

    def cell(self, row: int, column: int) -> Cell:
        return self._cells[row][column]

    @property
    def usual_baseline(self) -> int | None:
        return 0 if len(self.columns) > 1 else None

    @property
    def spent(self) -> Spent:
        return sum((one.spent + one.judge_spent + one.user_spent for one in self.columns), Spent())

    def change(self, row: int, column: int, baseline: int | None) -> int:
        """Return 1 if the cell does better than the baseline, -1 if worse, and else 0."""
        cell = self._cells[row][column]
        if baseline is not None:
            return cell.score.against(self._cells[row][baseline].score) or 0
        movements = {run.movement for run in cell.runs}
        return -1 if "regressed" in movements else int("fixed" in movements)

    def pairing(self, column: int, baseline: int) -> Pairing:
        return Pairing.of((cells[baseline].score, cells[column].score) for cells in self._cells)

    def matching(self, kind: Filter, baseline: int | None) -> list[int]:
        return [row for row in range(len(self.rows)) if self.matches(row, kind, baseline)]

    def matches(self, row: int, kind: Filter, baseline: int | None) -> bool:
        cells = self._cells[row]
        match kind:
            case "failed":
                return any(run.is_miss for cell in cells for run in cell.runs)
            case "regressed":
                return any(self.change(row, n, baseline) < 0 for n in range(len(cells)))
            case "differing":
                return _differ([run for cell in cells for run in cell.runs], baseline is None)
        return True


def _differ(runs: Sequence[GridRun], from_recording: bool) -> bool:
    """Two answers are rarely the same to the letter, so they count only where no verdict does."""
    if any(run.outcome == "answered" for run in runs):
        return len({run.answer for run in runs}) > 1
    has_moved = from_recording and any(run.movement in ("fixed", "regressed") for run in runs)
    return has_moved or len({run.outcome for run in runs}) > 1


def side_by_side(left: Grid, right: Grid) -> Grid:
    """Return the columns of both, with the cases of one suite and name in one row."""
    keys = [_keys(grid.rows) for grid in (left, right)]
    rows = dict(zip((*keys[1], *keys[0]), (*right.rows, *left.rows), strict=True))
    rows |= dict(zip(keys[1], right.rows, strict=True))
    places = {key: place for place, key in enumerate(rows)}
    joined = Grid(
        rows.values(),
        [column.label for column in (*left.columns, *right.columns)],
        live=left.live or right.live,
        planned=left.planned + right.planned,
    )
    joined.started, joined.notes = right.started, [*left.notes, *right.notes]
    for grid, own, shift in ((left, keys[0], 0), (right, keys[1], len(left.columns))):
        for run in grid.runs:
            joined.add(replace(run, row=places[own[run.row]], column=run.column + shift))
    return joined


def _keys(rows: Sequence[GridRow]) -> list[tuple[str, str, str, int]]:
    """A case whose input has changed is another case. Hiding credentials can make two alike."""
    seen: dict[tuple[str, str, str], int] = {}
    keys = []
    for row in rows:
        key = row.suite, row.name, row.input
        seen[key] = seen.get(key, 0) + 1
        keys.append((*key, seen[key]))
    return keys
