"""Checking cases against their recordings. No model is asked, and no tool of ours runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.core import gate
from workbench.core.errors import FileError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.expectations import answer_of
from workbench.experiments.suites.judging import judge_offline
from workbench.experiments.suites.recordings import Recorded, read_recording
from workbench.experiments.suites.results import CaseResult, Problem, Spent
from workbench.project.project import Project
from workbench.rerun.engine import Rerun, rerun
from workbench.rerun.policy import RerunPolicy
from workbench.traces.file import Trace

_NO_FLAGS = RerunPolicy()
_NOTHING_RUN = Problem(
    "run",
    "It holds another program's messages and has no command, so offline it runs nothing of "
    'today\'s code. Add the trace with --command "python app.py", or ask the model with --live.',
)


async def check_cases(
    project: Project, cases: Sequence[Case], report: Callable[[CaseResult], None]
) -> None:
    with gate.sealed(offline=True):
        for case in cases:
            report(await check_case(project, case))


async def check_case(project: Project, case: Case, recorded: Recorded | None = None) -> CaseResult:
    """Run today's code on the recorded answers, and hold what it returns to the expectations.

    The case is stale when today's code asks something that the recording has no answer to.
    """
    if case.table.command:
        return await check_command(project, case)
    path = case.recording
    try:
        recorded = recorded or read_recording(path)
    except FileError as error:
        return CaseResult(case=case, outcome="error", problems=(Problem("recording", str(error)),))
    if recorded is None and not case.table.as_recorded:
        problem = Problem("recording", "It has no recording yet.")
        return CaseResult(case=case, outcome="stale", problems=(problem,))
    result = CaseResult(case=case, outcome="error", trace=shown_path(path) if recorded else None)
    try:
        subject = case.subject(recorded.subject if recorded else None, offline=True)
        done = await rerun(project, subject, case.overrides, case.policy(_NO_FLAGS), offline=True)
    except Exception as error:
        return broken(result, error)
    assert recorded is not None
    if isinstance(done.error, UsageError) and not case.expects(done.error):
        return broken(result, done.error)
    if done.left_recording:
        return replace(result, outcome="stale", problems=(_staleness(done),))
    invocation = done.invocation
    findings = await judge_offline(case, invocation, recorded)
    is_skipped = findings.outcome == "passed" and runs_nothing(case, recorded.turn)
    return replace(
        result,
        outcome="skipped" if is_skipped else findings.outcome,
        problems=(_NOTHING_RUN,) if is_skipped else findings.problems,
        answer=answer_of(invocation),
        seconds=recorded.turn.seconds,
        spent=Spent.on(recorded.turn),
        judge_spent=Spent.on(*recorded.judging),
    )


async def check_command(project: Project, case: Case, trace: Trace | None = None) -> CaseResult:
    from workbench.experiments.suites.program_cases import check_program  # and so the proxy

    try:
        return await check_program(project, case, trace)
    except UsageError as error:
        return broken(CaseResult(case=case, outcome="error"), error)


def runs_nothing(case: Case, recorded: Step) -> bool:
    """Whether the case only compares another program's recording with itself."""
    is_foreign = Invocation(recorded).input.recorded_by is not None
    return case.table.as_recorded and is_foreign and case.table.prompt is None


def broken(result: CaseResult, error: BaseException | None) -> CaseResult:
    message = gate.describe_failure(error).message if error else "Nothing was run."
    return replace(
        result,
        outcome="error",
        problems=(Problem("run", message),),
        is_misuse=isinstance(error, UsageError),
    )


def _staleness(done: Rerun) -> Problem:
    """Name the first step that differs, which is the cause, rather than the one that it stopped."""
    for step in done.diff.steps[1:]:
        stopped = step.after is not None and step.after.error is not None and not step.after.reused
        if changes := step.inputs or (() if stopped else step.outputs):
            address = one_line(step.address.partition("/")[2], 200)
            return Problem("recording", f"It differs from today's run at {address}.", changes)
    return Problem("recording", str(done.left_recording))
