"""Checking cases against their recordings. No model is loaded or called, and no tool runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from workbench.core import gate
from workbench.core.errors import FileError, ReplayError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.experiments.suites.answers import OfflineAnswers
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.expectations import answer_of
from workbench.experiments.suites.judging import judge_offline
from workbench.experiments.suites.recordings import Recorded, read_recording
from workbench.experiments.suites.results import CaseResult, Problem, Spent
from workbench.experiments.suites.subjects import subject_of
from workbench.project.project import Project
from workbench.rerun.recorded import COMPARED_KINDS
from workbench.traces.diff import TraceDiff, diff_turn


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
        subject = subject_of(
            project, case, case.overrides, recorded.turn if recorded else None, offline=True
        )
    except UsageError as error:
        return broken(result, error)
    assert recorded is not None
    answers = OfflineAnswers(
        case, recorded.trace, recorded.turn, compare_models=subject.knows_model
    )
    error_raised = await attempt(subject.run, answers)
    left = next(iter(answers.errors.values()), None)
    if answers.turn is None or (
        isinstance(error_raised, UsageError) and not case.expects(error_raised)
    ):
        return broken(result, error_raised)
    if left is not None:
        problem = _staleness(case, recorded, answers.turn, left)
        return replace(result, outcome="stale", problems=(problem,))
    invocation = Invocation(answers.turn)
    findings = await judge_offline(case, invocation, recorded)
    return replace(
        result,
        outcome=findings.outcome,
        problems=findings.problems,
        answer=answer_of(invocation),
        seconds=recorded.turn.seconds,
        spent=Spent.on(recorded.turn),
        judge_spent=Spent.on(*recorded.judging),
    )


async def attempt(
    run: Callable[[], Awaitable[object]], answers: gate.AnswerSource
) -> BaseException | None:
    """Run with `answers` behind the gate, and return what was raised."""
    # In a task of its own, so that a recorded cancel is not taken for the caller's.
    with gate.answering_from(answers):
        task = asyncio.ensure_future(run())
    await asyncio.gather(task, return_exceptions=True)
    return asyncio.CancelledError() if task.cancelled() else task.exception()


def broken(result: CaseResult, error: BaseException | None) -> CaseResult:
    message = gate.describe_failure(error).message if error else "Nothing was run."
    return replace(
        result,
        outcome="error",
        problems=(Problem("run", message),),
        is_misuse=isinstance(error, UsageError),
    )


def _staleness(case: Case, recorded: Recorded, turn: Step, left: ReplayError) -> Problem:
    """Name the first step that differs, which is the cause, rather than the one that it stopped."""
    only = COMPARED_KINDS if case.table.as_recorded else ()
    diff = TraceDiff((diff_turn(recorded.turn, turn, only=only),))
    for step in diff.steps[1:]:
        stopped = step.after is not None and step.after.error is not None and not step.after.reused
        if changes := step.inputs or (() if stopped else step.outputs):
            address = one_line(step.address.partition("/")[2], 200)
            return Problem("recording", f"It differs from today's run at {address}.", changes)
    return Problem("recording", str(left))
