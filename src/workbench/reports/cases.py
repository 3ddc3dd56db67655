"""A run of suites on a terminal: a row for each case, and a table for a comparison."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

from workbench.core.overrides import Overrides
from workbench.core.shell import quoted
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.experiments.suites.case import shown_path
from workbench.experiments.suites.comparison import Standing, by_case, pairings
from workbench.experiments.suites.results import CaseResult, variant_label
from workbench.reports.grid import MARKS, interval_words, pairing_lines, rate_words
from workbench.reports.printer import Printer
from workbench.reports.result_files import Report
from workbench.traces.changes import Change
from workbench.view import figures
from workbench.view.lines import Line

_MOVED = {"fixed": "green", "regressed": "red", "unchanged": "dim", "new": "cyan"}
_OTHERS = {"judge": attrgetter("judge_spent"), "user": attrgetter("user_spent")}
_NAME_WIDTH = 60
_MOST_CHANGES = 3
_MOST_EXPLAINED = 20
_MOST_NAMED = 5
_MOST_TURNS = 3
_BAR = 10
_INDENT = " " * 6


class CaseRows:
    """Prints results under the name of their suite. Past twenty, problems get only their row.

    Stale cases wait for `finish`, since one edit often is the cause of many.
    """

    def __init__(self, printer: Printer, *, quiet: bool = False) -> None:
        self._printer = printer
        self._quiet = quiet
        self._suite: Path | None = None
        self._explained = 0
        self._stale: dict[Hashable, list[CaseResult]] = {}
        self._edits = cache(_edit)

    def print(self, result: CaseResult) -> None:
        if result.outcome == "stale":
            problem = result.problems[0]
            cause = tuple(map(self._edits, problem.changes)) or problem.message
            self._stale.setdefault(cause, []).append(result)
        elif not (self._quiet and result.outcome == "passed"):
            self._print(result)

    def finish(self) -> None:
        for results in sorted(self._stale.values(), key=len):
            if len(results) == 1:
                self._print(results[0])
            else:
                self._printer.print(*_stale_group(results))
        self._stale.clear()

    def _print(self, result: CaseResult) -> None:
        if result.case.suite != self._suite:
            self._suite = result.case.suite
            self._printer.say(shown_path(self._suite), "bold")
        self._explained += bool(result.problems)
        explained = explanation(result) if self._explained <= _MOST_EXPLAINED else ()
        row = _row(result)
        if result.trace and not result.problems:
            linked = [*row, (f"  {result.trace}", "dim")]
            row = linked if self._printer.fits(linked) else row
        self._printer.print(row, *explained)


def _edit(change: Change) -> Hashable:
    """The words that came and went are the same where the text around them is each case's own."""
    return change.field, tuple(run for run in change.words() if run[0] != "same")


def _stale_group(results: Sequence[CaseResult]) -> Iterator[Line]:
    mark, colour = MARKS["stale"]
    yield [(f"{mark} {len(results):,} cases are stale for one cause", f"bold {colour}")]
    yield from explanation(replace(results[0], problems=results[0].problems[:1]))
    by_suite: dict[Path, list[str]] = {}
    for result in results:
        at = f" (turn {result.failed_turn})" if (result.failed_turn or 0) > 1 else ""
        by_suite.setdefault(result.case.suite, []).append(one_line(result.case.name, 30) + at)
    for suite, names in by_suite.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        yield [
            (f"{_INDENT}{shown_path(suite)}: ", "dim"),
            (", ".join(names[:_MOST_NAMED]) + more, ""),
        ]


def _row(result: CaseResult) -> Line:
    mark, colour = MARKS[result.outcome]
    line = [(f"  {mark} ", colour), (one_line(result.case.name, _NAME_WIDTH), "")]
    if result.outcome != "passed":
        at = f" at turn {result.failed_turn}" if result.failed_turn else ""
        line.append((f"  {result.outcome}{at}", colour))
    if result.goal_met is not None:
        ending = f"goal {'met' if result.goal_met else 'not met'}"
        line.append((f"  {ending} in {figures.plural(len(result.turns), 'turn')}", "dim"))
    if result.movement:
        line.append((f"  {result.movement}", _MOVED[result.movement]))
        line.append((f"  {figures.duration(result.seconds)}", "dim"))
    return line


def explanation(result: CaseResult) -> Iterator[Line]:
    """Why a case did not pass, and how to look at its trace."""
    for problem in result.problems:
        first, *rest = problem.message.splitlines() or [""]
        about = [(f"{problem.place}: ", "cyan")] if problem.place else []
        yield [(_INDENT, ""), *about, (one_line(first, 400), "")]
        yield from ([(f"{_INDENT}  {line[:200]}", "")] for line in rest[:12])
        yield from ([(f"{_INDENT}  {change}", "")] for change in problem.changes[:_MOST_CHANGES])
    if result.outcome == "failed" and result.turns:
        yield from _conversation(result)
    elif result.outcome == "failed" and result.answer is not None:
        yield [(f"{_INDENT}answer: ", "dim"), (one_line(result.answer, 300), "")]
    if result.problems and result.trace and result.outcome != "skipped":
        is_whole = result.trace not in (turn.trace for turn in result.turns)
        has_turn = is_whole and 0 < (result.failed_turn or 0) <= len(result.turns)
        turn = f" --turn {result.failed_turn}" if has_turn else ""
        yield [(f"{_INDENT}workbench replay {quoted(result.trace)}{turn}", "dim")]


def _conversation(result: CaseResult) -> Iterator[Line]:
    """The turns that led up to the first one that failed, or to the end."""
    turns = list(enumerate(result.turns[: result.failed_turn], 1))
    for number, turn in turns[-_MOST_TURNS:]:
        width = 300 if number == len(turns) else 100
        yield [(f"{_INDENT}{number} user: ", "dim"), (one_line(turn.input, width), "")]
        yield [(f"{_INDENT}{number} answer: ", "dim"), (one_line(turn.answer or "", width), "")]


def closing_lines(report: Report) -> Iterator[Line]:
    """The counts, and what to do next."""
    outcomes, results = report.outcomes, report.results
    line: Line = []
    for outcome, number in outcomes.items():
        if number:
            word = (
                figures.plural(number, outcome) if outcome == "error" else f"{number:,} {outcome}"
            )
            line += [(", " if line else "", ""), (word, f"bold {MARKS[outcome][1]}")]
    if not report.is_whole:
        left = report.planned - len(results)
        line += [(", " if line else "", ""), (f"{left:,} not run", "bold yellow")]
    parts = ["live" if report.live else "offline", figures.duration(report.seconds)]
    if report.live:
        parts += _spending("", sum((result.spent for result in results), Spent()))
        parts += _spending("judge ", sum((result.judge_spent for result in results), Spent()))
        simulated = sum((result.user_spent for result in results), Spent())
        parts += _spending("simulated user ", simulated)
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
    """The cases that did not always pass, and last, to stay in sight, a row for each variant."""
    standings = report.standings
    others = [who for who in _OTHERS if any(_OTHERS[who](one) != Spent() for one in standings)]
    titles = ["", "variant", "passed", "rate", "", "95% interval", "median", "p95"]
    titles += [
        "tokens",
        "cost",
        *(f"{who} {unit}" for who in others for unit in ("tokens", "cost")),
    ]
    titles += ["errors"] if any(standing.errors for standing in standings) else []
    best = max((standing.rate or 0 for standing in standings), default=0)
    rows = [
        [
            (f"{number}", "dim"),
            (_label(report.variants[number - 1]), "bold" if best and standing.rate == best else ""),
            *_figures(standing, others),
            *([(f"{standing.errors:,}", "red")] if "errors" in titles else []),
        ]
        for number, standing in enumerate(standings, 1)
    ]
    yield from _weak_cases(report)
    yield from _aligned([[(title, "bold") for title in titles], *rows], left=(1,))
    yield from pairing_lines(pairings(report.results, report.variants))


def _label(variant: Overrides) -> str:
    return one_line(variant_label(variant), 40) or "as configured"


def _figures(standing: Standing, others: Sequence[str]) -> Line:
    rate, interval = standing.rate, standing.interval
    spent = [standing.spent, *(_OTHERS[who](standing) for who in others)]
    return [
        (f"{standing.passed:,}/{standing.judged:,}", ""),
        (figures.UNKNOWN if rate is None else rate_words(rate), "bold"),
        (figures.bar(rate or 0, _BAR), "green"),
        (interval_words(interval) if interval else figures.UNKNOWN, ""),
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
    if weak:
        yield []


def _marks(results: Sequence[CaseResult]) -> Line:
    shown = next((result for result in results if result.problems), results[0])
    line: Line = [MARKS[result.outcome] for result in results]
    line.append((f"  {shown.trace or ''}", "dim"))
    at = f"turn {shown.failed_turn}: " if shown.failed_turn else ""
    return line + [(f"  {at}{one_line(one.message, 100)}", "") for one in shown.problems[:1]]


def _aligned(rows: Sequence[Line], left: Sequence[int]) -> Iterator[Line]:
    from rich.cells import cell_len

    widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    for row in rows:
        line: Line = []
        for index, ((text, style), width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(text))
            line.append(("  " * bool(index) + (text + gap if index in left else gap + text), style))
        yield line
