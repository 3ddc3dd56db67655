"""Checking cases against their recordings. No model is asked, and no tool of ours runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.core import gate
from workbench.core.errors import FileError, ReplayError, UsageError
from workbench.core.failures import describe_failure
from workbench.core.invocation import Invocation
from workbench.core.steps import ApprovalStep, MemoryStep, Step
from workbench.core.text import one_line
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.checks import answer_of
from workbench.experiments.suites.findings import judge_offline
from workbench.experiments.suites.recordings import Recorded, read_recording
from workbench.experiments.suites.results import CaseResult, Problem, Spent
from workbench.experiments.suites.turns import Played, play
from workbench.project.project import Project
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
    if recorded and (ran := Invocation(recorded.turn).prompt_version):
        from workbench.project.prompt_history import local_label

        result = replace(result, prompt_version=local_label(project, ran))
    played = await play(project, case, recorded, case.overrides, _NO_FLAGS, offline=True)
    result = with_turns(result, played, are_stored=False)
    if recorded is None or (played.stop and not isinstance(played.stop, ReplayError)):
        return broken(result, played.stop, stopped_turn(case, played))
    findings = await judge_offline(
        case, played.invocations, recorded, goal_met=played.goal_met, has_ended=not played.stop
    )
    if played.stop:
        findings.stale = [replace(_staleness(played), turn=stopped_turn(case, played))]
        return replace(result, outcome=findings.outcome, problems=findings.problems)
    turns = recorded.turns[: len(played.turns)]
    is_skipped = findings.outcome == "passed" and runs_nothing(case, recorded.turn)
    return replace(
        result,
        outcome="skipped" if is_skipped else findings.outcome,
        problems=(_NOTHING_RUN,) if is_skipped else findings.problems,
        answer=answer_of(played.invocations[-1]),
        seconds=sum(map(_own_seconds, turns)),
        spent=Spent.on(*turns),
        judge_spent=Spent.on(*recorded.judging),
        user_spent=Spent.on(*played.user.tree.roots),
    )


async def check_command(project: Project, case: Case, trace: Trace | None = None) -> CaseResult:
    from workbench.experiments.suites.program_cases import check_program  # and so the proxy

    try:
        return await check_program(project, case, trace)
    except UsageError as error:
        return broken(CaseResult(case=case, outcome="error"), error)


def with_turns(result: CaseResult, played: Played, *, are_stored: bool) -> CaseResult:
    if not result.case.table.is_conversation:
        return result
    return replace(result, turns=played.exchanges(are_stored=are_stored), goal_met=played.goal_met)


def stopped_turn(case: Case, played: Played) -> int | None:
    return len(played.turns) + 1 if case.table.is_conversation else None


def _own_seconds(turn: Step) -> float:
    approvals = (step.seconds or 0 for step in turn.walk() if isinstance(step, ApprovalStep))
    return max(0, (turn.seconds or 0) - sum(approvals))


def runs_nothing(case: Case, recorded: Step) -> bool:
    """Whether the case only compares another program's recording with itself."""
    is_foreign = Invocation(recorded).input.recorded_by is not None
    return case.table.as_recorded and is_foreign and case.table.prompt is None


def broken(result: CaseResult, error: BaseException | None, turn: int | None = None) -> CaseResult:
    message = describe_failure(error).message if error else "Nothing was run."
    return replace(
        result,
        outcome="error",
        problems=(Problem("run", message, turn=turn),),
        is_misuse=isinstance(error, UsageError),
    )


def _staleness(played: Played) -> Problem:
    """Name the first step that differs, which is the cause, rather than the one that it stopped."""
    for step in played.broken_off.diff.steps[1:] if played.broken_off else ():
        if played.turns and isinstance(step.after, MemoryStep):
            continue  # a chat's memory gives only its window, and the request shows what matters
        stopped = step.after is not None and step.after.error is not None and not step.after.reused
        if changes := step.inputs or (() if stopped else step.outputs):
            address = one_line(step.address.partition("/")[2], 200)
            return Problem("recording", f"It differs from today's run at {address}.", changes)
    return Problem("recording", str(played.stop))
