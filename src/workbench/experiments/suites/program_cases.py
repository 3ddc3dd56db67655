"""Cases with a `command`: the program itself runs, behind the proxy."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.core.errors import FileError, ReplayError, UsageError
from workbench.core.events import Event
from workbench.core.invocation import Invocation
from workbench.core.messages import ToolCall
from workbench.core.overrides import Overrides
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.checks import answer_of
from workbench.experiments.suites.credentials import credentials_in
from workbench.experiments.suites.findings import judge_offline
from workbench.experiments.suites.program_keys import working_folder
from workbench.experiments.suites.program_process import DEFAULT_SECONDS, ProgramExit, run_to_end
from workbench.experiments.suites.program_recordings import (
    judged_turns,
    miscounts,
    misses,
    outages,
    recorded_run,
    seconds_of,
)
from workbench.experiments.suites.program_tools import (
    ToolGuard,
    forbidden_among,
    not_allowed,
    recorded_calls,
    tools_called,
)
from workbench.experiments.suites.recordings import Recorded, own_turns, read_trace
from workbench.experiments.suites.results import CaseResult, Problem, Spent
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.exchange import Router
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.program import pointed_at, program_name
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.redirect import no_call_message, redirected
from workbench.project.config.prices import ConfiguredPrices
from workbench.project.project import Project
from workbench.rerun.policy import RerunPolicy
from workbench.traces.file import Trace
from workbench.traces.store import TraceStore


@dataclass(frozen=True)
class ProgramRun:
    trace: Trace
    exit: ProgramExit
    conversation: str
    refused: int
    no_call: str
    """What to say if the trace is empty."""


def read_run(case: Case) -> Recorded | None:
    trace = read_trace(case.recording)
    return recorded_run(trace, shown_path(case.recording)) if trace else None


async def check_program(project: Project, case: Case, trace: Trace | None = None) -> CaseResult:
    """Run the program on its recording, or on `trace`. Raise UsageError if it cannot start."""
    name = shown_path(case.recording)
    try:
        recorded = recorded_run(trace, name) if trace else read_run(case)
    except FileError as error:
        return CaseResult(case=case, outcome="error", problems=(Problem("recording", str(error)),))
    if recorded is None:
        problem = Problem("recording", "It has no recording yet.")
        return CaseResult(case=case, outcome="stale", problems=(problem,))
    calls = recorded.trace.only(*own_turns(recorded.trace))
    policy = case.policy(RerunPolicy())
    if problems := forbidden_among(recorded_calls(calls), policy):
        return CaseResult(case=case, outcome="failed", problems=problems, trace=name)
    if forbidden := [tool for tool in tools_called(calls) if not policy.allows(tool)]:
        raise UsageError(not_allowed(forbidden))
    said: list[str] = []
    playback = RecordedServer(calls, name, said.append, ignore=case.table.ignore)
    run = await _run(project, case, said, playback=playback)
    result = CaseResult(case=case, outcome="stale", trace=name)
    # A miss makes most programs fail, and a program that fails leaves calls unasked.
    stale = [*misses(playback, said)]
    failure = run.exit.failure
    if not stale and (not failure or (case.table.expect and case.table.expect.error)):
        stale = [*miscounts(playback)] if run.trace.events else [Problem("run", run.no_call)]
    if stale:
        return replace(result, problems=tuple(stale))
    turns = list(map(Invocation, judged_turns(calls, failure)))
    findings = await judge_offline(case, turns, recorded, stdout=run.exit.stdout)
    return replace(
        result,
        outcome=findings.outcome,
        problems=findings.problems,
        answer=None if failure else answer_of(turns[-1]),
        stdout=run.exit.stdout,
        seconds=seconds_of(calls),
        spent=Spent.on(*calls.tree.roots),
        judge_spent=Spent.on(*recorded.judging),
    )


async def run_program_live(
    project: Project, result: CaseResult, policy: RerunPolicy
) -> tuple[CaseResult, ProgramRun, list[Invocation], Exception | None]:
    """Return the run and its turns, or else the error for which it has no verdict."""
    case = result.case
    _refuse_flags(result.variant)
    said: list[str] = []
    denied: list[ToolCall] = []
    run = await _run(
        project,
        case,
        said,
        store=project.traces,
        wrap=lambda router: ToolGuard(router, policy, denied),
    )
    turns = []
    error: Exception | None
    if run.trace.events:
        turns = list(map(Invocation, judged_turns(run.trace, run.exit.failure)))
        result = replace(
            result,
            answer=answer_of(turns[-1]),
            trace=run.conversation[:12],
            seconds=seconds_of(run.trace),
            spent=Spent.on(*run.trace.tree.roots),
            credentials=credentials_in(run.trace),
        )
    if problems := forbidden_among(denied, policy):
        result, error = replace(result, outcome="failed", problems=problems), None
    elif denied:
        error = ReplayError(not_allowed(dict.fromkeys(call.name for call in denied)))
    elif run.refused:
        error = ReplayError(next(text for text in said if "was refused" in text))
    elif not turns:
        error = ReplayError(run.exit.failure.message if run.exit.failure else run.no_call)
    else:
        error = next((e for e in outages(run.trace.tree.roots) if not case.expects(e)), None)
    return result, run, turns, error


async def _run(
    project: Project,
    case: Case,
    said: list[str],
    *,
    playback: RecordedServer | None = None,
    store: TraceStore | None = None,
    wrap: Callable[[Router], Router] = lambda router: router,
) -> ProgramRun:
    table, events = case.table, list[Event]()
    command, folder = table.command or [], working_folder(project, table)

    def keep(event: Event) -> None:
        events.append(event)
        if store:
            store.record_from_loop(event)

    def settled() -> None:
        if store:
            store.write_now()

    files = find_env_files(command, folder)
    prices = ConfiguredPrices(project.config)
    name = program_name(command, folder)
    recorder = Recorder(keep, name, prices=prices, on_settled=settled)
    async with redirected(recorder, said.append, files=files, playback=playback, wrap=wrap) as to:
        environment = pointed_at(to.variables, os.environ)
        seconds = table.timeout or DEFAULT_SECONDS
        exit = await run_to_end(command, folder, environment, table.stdin or "", seconds)
    return ProgramRun(Trace.of(events), exit, recorder.id, to.refused, no_call_message(files))


def _refuse_flags(variant: Overrides) -> None:
    if variant != Overrides():
        raise UsageError(
            "--model, --prompt, --set and the like cannot reach the program that command runs. "
            "Change it in the program, or leave this case out with PATH or --match."
        )
