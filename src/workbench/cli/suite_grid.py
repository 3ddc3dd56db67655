"""`workbench test` as a grid: `--view`, `--html`, and the past runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from workbench.cli.output import at_terminal, print_json
from workbench.core.errors import UsageError
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.grid import Grid
from workbench.experiments.suites.grid_builder import GridBuilder
from workbench.experiments.suites.stored_runs import load_run, past_runs
from workbench.project.project import Project
from workbench.reports.grid import local_time, stored_run_words
from workbench.reports.html.results import write_results
from workbench.reports.printer import Printer
from workbench.reports.result_files import Report
from workbench.reports.suffixes import require_suffix

if TYPE_CHECKING:
    from workbench.experiments.suites.live import LiveOptions
    from workbench.tui.grid.screen import Fill


def check_grid_flags(*, view: bool, html: Path | None, as_json: bool) -> None:
    """Refuse now what would fail only after the tokens are spent."""
    if html:
        require_suffix(html, "html")
    if view and as_json:
        raise UsageError("Give either --view or --json, not both.")
    if view and not at_terminal():
        raise UsageError("The grid needs a terminal. --html FILE writes it as a page.")


def view_suites(
    project: Project, report: Report, cases: Sequence[Case], live: LiveOptions | None
) -> Grid:
    """Run the cases in the TUI until the user leaves it, and put their results in `report`."""
    from workbench.tui.grid.suites import SuiteRun

    run = SuiteRun(project, cases, live, report.results.append)
    run.builder.note(report.notes)
    _view(project, run.grid, run.fill)
    report.seconds, report.notes = run.seconds, run.grid.notes
    return run.grid


def finished_grid(project: Project, report: Report, cases: Sequence[Case]) -> Grid:
    """Return the grid of a run that has ended. That of a live one is stored."""
    builder = GridBuilder(project, cases, report.variants, live=report.live, repeat=report.repeat)
    builder.grid.started -= report.seconds
    builder.note(report.notes)
    for result in report.results:
        builder.add(result)
    if report.live:
        report.notes += builder.keep()
    return builder.grid


def write_page(path: Path, grid: Grid) -> None:
    write_results(path, grid, grid.usual_baseline)


def open_past_run(project: Project, reference: str, *, view: bool, html: Path | None) -> None:
    grid = load_run(project.state, reference)
    if html:
        write_page(html, grid)
    if view:
        _view(project, grid, None)


def list_past_runs(project: Project, *, as_json: bool) -> None:
    runs, problems = past_runs(project.state)
    for problem in problems:
        Printer(sys.stderr).say(problem, "yellow")
    if as_json:
        print_json({"runs": msgspec.to_builtins(runs)})
        return
    printer = Printer(sys.stdout)
    for run in runs:
        when = f"  {local_time(run.started)}  "
        printer.print([(run.id, "cyan"), (when, "dim"), (stored_run_words(run), "")])
    if not runs:
        printer.say("No run is stored yet. `workbench test --live` keeps each of its runs.")


def _view(project: Project, grid: Grid, fill: Fill | None) -> None:
    from workbench.project.conversation import Conversation
    from workbench.tui.launch import run_grid

    run_grid(grid, fill, lambda: Conversation(project))
