"""A run of suites on a terminal: a row for each case, and a table for a comparison."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.core.spending import Spent
from workbench.core.text import one_line
from workbench.experiments.suites.case import shown_path
from workbench.experiments.suites.comparison import Standing, by_case
from workbench.experiments.suites.results import CaseResult, variant_label
from workbench.reports.printer import Printer
from workbench.reports.result_files import Report
from workbench.view import figures
from workbench.view.lines import Line

_MARKS = {
    "passed": ("✓", "green"),
    "failed": ("✗", "red"),
    "stale": ("~", "yellow"),
    "error": ("!", "red"),
    "skipped": ("-", "yellow"),
}
_MOVED = {"fixed": "green", "regressed": "red", "unchanged": "dim", "new": "cyan"}
_NAME_WIDTH = 60
_MOST_CHANGES = 3
_MOST_EXPLAINED = 20
_BAR = 10


class CaseRows:
    """Prints results under the name of their suite. Past twenty, problems get only their row."""

    def __init__(self, printer: Printer, *, quiet: bool = False) -> None:
        self._printer = printer
        self._quiet = quiet
        self._suite: Path | None = None
        self._explained = 0

    def print(self, result: CaseResult) -> None:
        if self._quiet and result.outcome == "passed":
            return
        if result.case.suite != self._suite:
            self._suite = result.case.suite
            self._printer.say(shown_path(self._suite), "bold")
        self._explained += bool(result.problems)
        explained = _explanation(result) if self._explained <= _MOST_EXPLAINED else ()
        row = _row(result)
        if result.trace and not result.problems:
            linked = [*row, (f"  {result.trace}", "dim")]
            row = linked if self._printer.fits(linked) else row
        self._printer.print(row, *explained)


def _row(result: CaseResult) -> Line:
    mark, colour = _MARKS[result.outcome]
    line = [(f"  {mark} ", colour), (one_line(result.case.name, _NAME_WIDTH), "")]
    if result.outcome != "passed":
        line.append((f"  {result.outcome}", colour))
    if result.movement:
        line.append((f"  {result.movement}", _MOVED[result.movement]))
        line.append((f"  {figures.duration(result.seconds)}", "dim"))
    return line


def _explanation(result: CaseResult) -> Iterator[Line]:
    indent = " " * 6
    for problem in result.problems:
        first, *rest = problem.message.splitlines() or [""]
        about = [] if problem.about in ("run", "recording") else [(f"{problem.about}: ", "cyan")]
        yield [(indent, ""), *about, (one_line(first, 400), "")]
        yield from ([(f"{indent}  {line[:200]}", "")] for line in rest[:12])
        yield from ([(f"{indent}  {change}", "")] for change in problem.changes[:_MOST_CHANGES])
    if result.outcome == "failed" and result.answer is not None:
        yield [(f"{indent}answer: ", "dim"), (one_line(result.answer, 300), "")]
    if result.problems and result.trace and result.outcome != "skipped":
        yield [(f"{indent}workbench replay {shlex.quote(result.trace)}", "dim")]


def closing_lines(report: Report) -> Iterator[Line]:
    """The counts, and what to do next."""
    outcomes, results = report.outcomes, report.results
    line: Line = []
    for outcome, number in outcomes.items():
        if number:
            word = (
                figures.plural(number, outcome) if outcome == "error" else f"{number:,} {outcome}"
            )
            line += [(", " if line else "", ""), (word, f"bold {_MARKS[outcome][1]}")]
    if not report.is_whole:
        left = report.planned - len(results)
        line += [(", " if line else "", ""), (f"{left:,} not run", "bold yellow")]
    parts = ["live" if report.live else "offline", figures.duration(report.seconds)]
    if report.live:
        parts += _spending("", sum((result.spent for result in results), Spent()))
        parts += _spending("judge ", sum((result.judge_spent for result in results), Spent()))
    yield []
    yield [*line, ("  " + " · ".join(parts), "dim")]
    movements = report.movements
    if report.live and not report.is_comparison and movements["new"] < sum(movements.values()):
        counts = ", ".join(f"{n:,} {word}" for word, n in movements.items() if n or word != "new")
        yield [(f"Against the recordings: {counts}.", "")]
    if recorded := sum(result.recorded for result in results):
        yield [(f"Recorded {figures.plural(recorded, 'case')}.", "")]
    if outcomes["stale"]:
        yield [
            ("A stale case has no recorded answer to what is asked today. ", ""),
            ("--live", "bold"),
            (" asks the model, and ", ""),
            ("--update", "bold"),
            (" also records its answers.", ""),
        ]
    yield from ([("Note: ", "bold yellow"), (note, "")] for note in report.notes)


def _spending(whose: str, spent: Spent) -> list[str]:
    tokens = figures.spent_tokens(spent, "{total} token" + "s" * (spent.tokens != 1))
    parts = [part for part in (tokens, figures.spent_dollars(spent)) if part]
    return [whose + ", ".join(parts)] if parts else []


def comparison_lines(report: Report) -> Iterator[Line]:
    """One row for each variant, and below them the cases that did not always pass."""
    standings = report.standings
    is_judged = any(standing.judge_spent != Spent() for standing in standings)
    titles = ["", "variant", "passed", "rate", "", "95% interval", "median", "p95"]
    titles += ["tokens", "cost", *(["judge tokens", "judge cost"] if is_judged else [])]
    titles += ["errors"] if any(standing.errors for standing in standings) else []
    best = max((standing.rate or 0 for standing in standings), default=0)
    rows = [
        [
            (f"{number}", "dim"),
            (_label(standing), "bold" if best and standing.rate == best else ""),
            *_figures(standing, is_judged),
            *([(f"{standing.errors:,}", "red")] if "errors" in titles else []),
        ]
        for number, standing in enumerate(standings, 1)
    ]
    yield from _aligned([[(title, "bold") for title in titles], *rows], left=(1,))
    yield from _weak_cases(report)


def _label(standing: Standing) -> str:
    return one_line(variant_label(standing.variant), 40) or "as configured"


def _figures(standing: Standing, is_judged: bool) -> Line:
    rate, interval = standing.rate, standing.interval
    spent = [standing.spent, *([standing.judge_spent] if is_judged else [])]
    return [
        (f"{standing.passed:,}/{standing.judged:,}", ""),
        (figures.UNKNOWN if rate is None else f"{rate:.0%}", "bold"),
        (figures.bar(rate or 0, _BAR), "green"),
        (f"{interval[0] * 100:.0f}–{interval[1]:.0%}" if interval else figures.UNKNOWN, ""),
        (figures.duration(standing.median_seconds), ""),
        (figures.duration(standing.p95_seconds), ""),
        *((cell, "") for one in spent for cell in _spent_cells(one)),
    ]


def _spent_cells(spent: Spent) -> tuple[str, str]:
    tokens = figures.spent_tokens(spent) or figures.UNKNOWN
    return tokens, figures.spent_dollars(spent) or figures.dollars(spent.cost)


def _weak_cases(report: Report) -> Iterator[Line]:
    weak = {
        case: runs
        for case, runs in by_case(report.results).items()
        if any(result.problems for result in runs)
    }
    if weak:
        yield []
        yield [
            ("Cases that did not always pass, with a trace of each variant's first miss", "bold")
        ]
    for case, runs in list(weak.items())[:_MOST_EXPLAINED]:
        yield [(f"  {one_line(case.name, _NAME_WIDTH)}", "")]
        for number, variant in enumerate(report.variants, 1):
            if results := [result for result in runs if result.variant == variant]:
                yield [(f"    {number}  ", "dim"), *_marks(results)]
    if len(weak) > _MOST_EXPLAINED:
        yield [(f"  and {len(weak) - _MOST_EXPLAINED:,} more (--csv and --json have all)", "dim")]


def _marks(results: Sequence[CaseResult]) -> Line:
    shown = next((result for result in results if result.problems), results[0])
    line: Line = [_MARKS[result.outcome] for result in results]
    line.append((f"  {shown.trace or ''}", "dim"))
    return line + [(f"  {one_line(problem.message, 100)}", "") for problem in shown.problems[:1]]


def _aligned(rows: Sequence[Line], left: Sequence[int]) -> Iterator[Line]:
    from rich.cells import cell_len

    widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    for row in rows:
        line: Line = []
        for index, ((text, style), width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(text))
            line.append(("  " * bool(index) + (text + gap if index in left else gap + text), style))
        yield line
