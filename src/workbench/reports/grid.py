"""A grid of results in words, the same in the TUI, on a terminal and in HTML."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from workbench.core.text import one_line
from workbench.experiments.suites.comparison import Pairing
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.lines import Line

if TYPE_CHECKING:
    from workbench.experiments.suites.grid import Cell, Grid, GridColumn, GridRun
    from workbench.experiments.suites.stored_runs import StoredRun

MARKS = {
    "passed": ("✓", "green"),
    "failed": ("✗", "red"),
    "stale": ("~", "yellow"),
    "error": ("!", "red"),
    "skipped": ("-", "yellow"),
    "answered": ("●", "blue"),
}
CHANGES = {1: ("▲", "green"), -1: ("▼", "red")}
_MOST_MARKS = 5


def cell_marks(cell: Cell) -> Line:
    """A mark for each run, or past a few, the count of those that passed."""
    if len(cell.runs) <= _MOST_MARKS or (telling := cell.telling) is None:
        return [MARKS[run.outcome] for run in cell.runs]
    mark, colour = MARKS[telling.outcome]
    passed, judged = cell.score
    return [(f"{mark} {passed}/{judged}" if judged else mark, colour)]


def change_words(change: int, baseline: int | None) -> str:
    against = "the recording" if baseline is None else f"column {baseline + 1}"
    return f"{'better' if change > 0 else 'worse'} than {against}"


def run_figures(run: GridRun) -> str:
    seconds = "" if run.seconds is None else duration(run.seconds)
    parts = seconds, spent_tokens(run.spent, "{total} tokens"), spent_dollars(run.spent)
    return " · ".join(filter(None, parts))


def rate_words(rate: float) -> str:
    """Rounding must not make 999 of 1,000 perfect, or 1 of them nothing."""
    return f"{rate if rate in (0, 1) else min(max(rate, 0.01), 0.99):.0%}"


def interval_words(interval: tuple[float, float]) -> str:
    return f"{interval[0] * 100:.0f}–{interval[1]:.0%}"


def passed_words(column: GridColumn) -> Line:
    line: Line = [("no verdict" if column.runs else "", "dim")]
    if column.rate is not None:
        line = [(rate_words(column.rate), "bold"), (f" {column.passed:,}/{column.judged:,}", "")]
    return [*line, (f" {plural(column.errors, 'error')}", "red")] if column.errors else line


def column_figures(column: GridColumn) -> str:
    """The median time, and the cost and tokens of all its runs, without the judge's."""
    seconds = "" if column.median_seconds is None else duration(column.median_seconds)
    parts = seconds, spent_dollars(column.spent), spent_tokens(column.spent, "{total} tokens")
    return " · ".join(filter(None, parts))


def chance_words(pairing: Pairing) -> tuple[str, str]:
    """Return the verdict of the paired test, and its style."""
    if not (pairing.better or pairing.worse):
        return ("no difference" if pairing.same else "nothing to compare"), "dim"
    if pairing.is_within_chance:
        return "within chance", "yellow"
    return ("better", "bold green") if pairing.better > pairing.worse else ("worse", "bold red")


def pairing_sentence(pairing: Pairing) -> Line:
    verdict, style = chance_words(pairing)
    if not (pairing.better or pairing.worse):
        return [(f"{verdict} in {plural(pairing.same, 'case')}" if pairing.same else verdict, "")]
    verdict = verdict if pairing.is_within_chance else f"{verdict}, beyond chance"
    counts = f"{plural(pairing.better, 'case')} better, {pairing.worse:,} worse"
    p = "p < 0.001" if pairing.p_value < 0.001 else f"p = {pairing.p_value:.2g}"
    return [(f"{counts}, {pairing.same:,} the same: ", ""), (verdict, style), (f" ({p})", "dim")]


def pairing_lines(pairings: Sequence[Pairing]) -> Iterator[Line]:
    for number, pairing in enumerate(pairings, 2):
        yield [(f"{number} against 1: ", "dim"), *pairing_sentence(pairing)]


def suites_words(suites: Sequence[str]) -> str:
    return one_line(suites[0], 60) if len(suites) == 1 else plural(len(suites), "suite")


def grid_facts(grid: Grid) -> list[str]:
    facts = [suites_words(grid.suites)] if grid.suites else []
    return [*facts, plural(len(grid.rows), "case"), "live" if grid.live else "offline"]


def local_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def stored_run_words(run: StoredRun) -> str:
    scores = " ".join(f"{one.passed:,}/{one.judged:,}" for one in run.columns)
    titles = ", ".join(one_line(one.title, 40) for one in run.columns)
    stopped = " (stopped)" * (run.finished < run.planned)
    return f"{scores}{stopped}  {titles}  {suites_words(run.suites)}"
