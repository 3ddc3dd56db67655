"""Running suites at a terminal or in a pipe, and writing their reports."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.cli import suite_grid
from workbench.cli.output import print_json
from workbench.core import gate
from workbench.core.concurrency import run_sync
from workbench.core.errors import UsageError
from workbench.core.events import Event, Progressed
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.text import caseless, one_line
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.offline import check_cases
from workbench.experiments.suites.results import CaseResult
from workbench.experiments.suites.suite_files import find_suites, load_suite, unused_recordings
from workbench.project.consent import Consent
from workbench.project.prints import diverted_prints
from workbench.project.project import Project
from workbench.reports import result_files
from workbench.reports.cases import CaseRows, closing_lines, comparison_lines
from workbench.reports.live import LiveDisplay
from workbench.reports.printer import Printer
from workbench.reports.result_files import Report
from workbench.rerun.policy import Asker, RerunPolicy
from workbench.storage.files import write_atomically
from workbench.storage.stdin import can_ask_at_terminal
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.experiments.suites.live import LiveOptions

_Show = Callable[[CaseResult], None]


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Where the results go."""

    as_json: bool
    quiet: bool
    junit: Path | None
    csv: Path | None
    html: Path | None
    view: bool


def run_suites(
    project: Project,
    paths: Sequence[Path],
    output: ReportOptions,
    live: LiveOptions | None,
    *,
    match: str | None,
    stale: bool,
    run_tools: bool,
) -> int:
    """Return the exit status."""
    every = [case for path in find_suites(project, paths) for case in load_suite(project, path)]
    _refuse_overwriting(every, output)
    cases = [case for case in every if caseless(match or "") in caseless(case.name)]
    if not cases:
        raise UsageError(f"None of the {plural(len(every), 'case')} has {match!r} in its name.")
    notes = _notes(project, every)
    if live is None:
        report = Report(False, len(cases), notes=notes, root=project.root)
        return _run(project, report, cases, output)
    if stale:
        checked: list[CaseResult] = []
        with diverted_prints():
            run_sync(check_cases(project, cases, checked.append))
        cases = [result.case for result in checked if result.outcome in ("stale", "error")]
        notes += ["No case is stale."] * (not cases)
    planned = len(cases) * len(live.variants) * live.repeat
    report = Report(True, planned, live.variants, live.repeat, notes=notes, root=project.root)
    return _run(project, report, cases, output, replace(live, policy=RerunPolicy(run=run_tools)))


def add_cases(
    project: Project,
    reference: str,
    paths: Sequence[Path],
    output: ReportOptions,
    turn: int | None,
    name: str | None,
    contains: Sequence[str] | None,
    target: str | None,
    whole: bool,
) -> int:
    """Add the cases, and check them at once. One that fails is still added: that is its use."""
    from workbench.experiments.suites.new_cases import add_conversation, add_turn
    from workbench.experiments.suites.recordings import own_turns, read_recording
    from workbench.project.state.references import open_around, open_trace

    if len(paths) > 1:
        raise UsageError("--add writes to one suite. Give one PATH.")
    trace = open_trace(reference, project.config_path)
    turns = own_turns(trace)
    if whole and len(turns) == 1 and not os.path.isfile(reference):
        trace, place = open_around(trace, project.config_path)
        turns = trace.tree.roots[:place]
    if turn and turn > len(turns):
        raise UsageError(f"--turn is {turn}, and the trace has only {len(turns)}.")
    turns = turns[0 if whole else turn - 1 : turn] if turn else turns
    if len(turns) > 1 and (name or contains) and not whole:
        raise UsageError(
            f"The trace has {len(turns)} turns. Say with --turn N which one is meant, or keep "
            "them as one case with --whole."
        )
    cases, notes, suite = [], [], paths[0] if paths else None
    if whole:
        kept = trace.only(*turns)
        cases.append(
            add_conversation(project, kept, suite=suite, name=name, contains=contains or ())
        )
    for step in () if whole else turns:
        try:
            cases.append(
                add_turn(
                    project,
                    trace,
                    step,
                    suite=suite,
                    name=name,
                    contains=contains or (),
                    target=target,
                )
            )
        except UsageError as error:
            if len(turns) == 1 or error.code != "no_case":
                raise
            notes.append(f"{step.address} was left out. {error}")
    if not cases:
        raise UsageError(f"No turn of the trace makes a case. {' '.join(notes[:1])}")
    if not output.as_json:
        where = shown_path(cases[0].suite)
        Printer(sys.stdout).say(f"Added {plural(len(cases), 'case')} to {where}.\n")
    for path in dict.fromkeys(p for step in turns for p in Invocation(step).overrides.drafts):
        notes.append(f"A case is stale until {one_line(path)} has the edit that it ran with.")
    recorded = filter(None, (read_recording(case.recording) for case in cases))
    if any(Invocation(one.turn).input.redacted for one in recorded):
        notes.append("Placeholders stand for the credentials, since these files get committed.")
    if len(cases) > 1 and all(case.table.input and not case.table.target for case in cases):
        notes.append("Each has its history frozen. --whole keeps a conversation as one case.")
    if any(not case.expectations for case in cases):
        notes.append('To say what an answer must hold, add a line: expect.contains = "words"')
    if output.junit or output.csv:
        _refuse_overwriting(load_suite(project, cases[0].suite), output)
    report = Report(False, len(cases), notes=notes, root=project.root)
    status = _run(project, report, cases, output)
    return 0 if status == 1 else status


@dataclass(frozen=True)
class NewProgramCase:
    """The flags of `--add --command`."""

    command: str
    name: str | None
    contains: Sequence[str]
    ignore: Sequence[str]
    run_tools: bool


def add_program_case(
    project: Project,
    reference: str,
    paths: Sequence[Path],
    output: ReportOptions,
    new: NewProgramCase,
) -> int:
    """Add a program's run as one case, and check it at once."""
    from workbench.experiments.suites.new_program_cases import (
        add_program,
        command_words,
        keep_printed,
    )
    from workbench.experiments.suites.program_tools import tools_called
    from workbench.project.state.references import open_run

    if len(paths) > 1:
        raise UsageError("--add writes to one suite. Give one PATH.")
    command, trace = command_words(new.command), open_run(reference, project.config_path)
    if (tools := one_line(", ".join(tools_called(trace)), 200)) and not new.run_tools:
        warning = f"Each run of this case, offline too, really runs the program's own {tools}."
        if not (can_ask_at_terminal() and _agrees(f"{warning} Add it? [y/N] ")):
            raise UsageError(f"{warning} To allow that, add --run-tools.")
    suite = paths[0] if paths else None
    case = add_program(
        project,
        trace,
        command,
        suite=suite,
        name=new.name,
        contains=new.contains,
        ignore=new.ignore,
    )
    if not output.as_json:
        Printer(sys.stdout).say(f"Added 1 case to {shown_path(case.suite)}.\n")
    if output.junit or output.csv:
        _refuse_overwriting(load_suite(project, case.suite), output)
    note = 'To say what the program must print, add a line: expect.stdout = "words"'
    report = Report(False, 1, notes=[note], root=project.root)
    status = _run(project, report, [case], output)
    for result in report.results:
        keep_printed(result)
    return 0 if status == 1 else status


def _agrees(question: str) -> bool:
    from workbench.repl.turns import ask_line

    return run_sync(ask_line(question)).strip().lower() in ("y", "yes")


def _refuse_overwriting(cases: Sequence[Case], output: ReportOptions) -> None:
    """`--csv questions.csv` is an easy slip for one who means to read that file."""
    reports = {path.resolve() for path in (output.junit, output.csv, output.html) if path}
    read = {file for case in cases for file in (case.suite, case.rows_file)} if reports else set()
    for path in reports & read:
        raise UsageError(f"The report would overwrite {shown_path(path)}. Name another file.")


def _notes(project: Project, cases: Sequence[Case]) -> list[str]:
    notes = []
    if unused := unused_recordings(cases):
        more = f" and {len(unused) - 1:,} more" if unused[1:] else ""
        notes.append(f"No case uses {shown_path(unused[0])}{more}. Was a case renamed or removed?")
    if any(
        not (case.table.as_recorded or case.table.target or case.table.command) for case in cases
    ):
        notes += project.tool_files.problems
    return notes


def _run(
    project: Project,
    report: Report,
    cases: Sequence[Case],
    output: ReportOptions,
    live: LiveOptions | None = None,
) -> int:
    printer = Printer(sys.stdout)
    rows = CaseRows(printer, quiet=output.quiet)

    def show(result: CaseResult) -> None:
        report.results.append(result)
        if not output.as_json and not report.is_comparison:
            rows.print(result)

    async def run() -> None:
        if live is None:
            await check_cases(project, cases, show)
        else:
            await _live(project, cases, live, report, live.policy.run is True, show)

    if output.view:
        grid = suite_grid.view_suites(project, report, cases, live)
    else:
        started = time.perf_counter()
        # What the project's code prints must not mix with the report.
        with diverted_prints(), suppress(KeyboardInterrupt, asyncio.CancelledError):
            run_sync(run())
        report.seconds = time.perf_counter() - started
        if live or output.html:
            grid = suite_grid.finished_grid(project, report, cases)
    order = {case: place for place, case in enumerate(cases)}
    report.results.sort(
        key=lambda one: (order[one.case], report.variants.index(one.variant), one.repeat)
    )

    try:
        if output.as_json:
            print_json(result_files.as_json(report))
        else:
            rows.finish()
            printer.print(*(comparison_lines(report) if report.is_comparison else ()))
            printer.print(*closing_lines(report))
    finally:  # a signal may have ended the reader of our output too
        if output.junit:
            write_atomically(output.junit, result_files.as_junit(report))
        if output.csv:
            write_atomically(output.csv, result_files.as_csv(report))
        if output.html:
            suite_grid.write_page(output.html, grid)
    if not report.is_whole:
        return 130
    if any(result.is_misuse for result in report.results):
        return 2
    return 0 if report.passed else 1


async def _live(
    project: Project,
    cases: Sequence[Case],
    options: LiveOptions,
    report: Report,
    run_tools: bool,
    show: _Show,
) -> None:
    from workbench.experiments.suites.live import run_live
    from workbench.repl.turns import ask_consent

    display = LiveDisplay(sys.stderr)
    label = f"Running {plural(len(cases), 'case')}"
    label += f", {report.planned:,} runs" * report.is_comparison
    held: list[CaseResult] | None = None

    def progress(event: Event) -> None:
        if isinstance(event, Progressed) and held is None:
            display(event)

    def advance(*results: CaseResult) -> None:
        if held is not None:  # a row must not land in the middle of a question
            held.extend(results)
            return
        if not report.is_comparison:
            display.pause()
        for result in results:
            show(result)
        progress(Progressed("", 0, label, len(report.results), report.planned))

    async def ask(name: str, arguments: JsonObject) -> Consent:
        nonlocal held
        waiting: list[CaseResult] = []
        held = waiting
        try:
            return await ask_consent(display, name, arguments)
        finally:
            held = None
            advance(*waiting)

    def introduce(case: str) -> None:
        display.pause()
        display.printer.print([("In the case ", ""), (one_line(case, 200), "bold"), (":", "")])

    asker = Asker(ask, introduce) if can_ask_at_terminal() else None
    policy = RerunPolicy(run=run_tools, ask=asker)
    with closing(display), gate.listening(progress):
        advance()
        report.notes += await run_live(project, cases, replace(options, policy=policy), advance)
