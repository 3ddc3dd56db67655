"""Holding the turns of a case against its expectations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import inf

from workbench.core import gate
from workbench.core.errors import ModelError, ReplayError, UsageError
from workbench.core.failures import describe_failure
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.core.secrets import redact_error
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.checks import Expectation, Turns
from workbench.experiments.suites.recordings import Recorded
from workbench.experiments.suites.results import Outcome, Problem
from workbench.rerun.values import holds_words, quoted
from workbench.traces.recording import Recording
from workbench.view.figures import plural


@dataclass
class Findings:
    """The expectations that failed, those that the recording cannot judge, and those that broke."""

    failed: list[Problem] = field(default_factory=list)
    stale: list[Problem] = field(default_factory=list)
    broken: list[Problem] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        if self.broken:
            return "error"
        return "failed" if self.failed else "stale" if self.stale else "passed"

    @property
    def problems(self) -> tuple[Problem, ...]:
        """The first turn that went wrong comes first, and the whole conversation last."""
        by_turn = sorted((*self.failed, *self.stale), key=lambda problem: problem.turn or inf)
        return (*self.broken, *by_turn)


async def judge_offline(
    case: Case,
    turns: Turns,
    recorded: Recorded,
    *,
    goal_met: bool | None = None,
    has_ended: bool = True,
    stdout: str | None = None,
) -> Findings:
    """Any model that an expectation asks is answered from the recording."""
    with ExitStack() as stack:
        if any(expectation.may_ask for expectation in case.expectations):
            recording = Recording(recorded.trace, recorded.judging, compare_models=True)
            stack.enter_context(gate.answering_from(recording))
        return await judge(case, turns, goal_met=goal_met, has_ended=has_ended, stdout=stdout)


async def judge(
    case: Case,
    turns: Turns,
    *,
    goal_met: bool | None = None,
    has_ended: bool = True,
    stdout: str | None = None,
) -> Findings:
    """Expectations that may ask a model get an invocation of their own, to keep its cost apart.

    Unless the conversation `has_ended`, only what no later turn could mend is held against it.
    `stdout` is what a case's program printed, where that is known.
    """
    findings = Findings()
    failures = dict(_failures(case, turns, has_ended))
    findings.failed += [Problem("run", why, turn=_shown(case, n)) for n, why in failures.items()]
    has_ended = has_ended and not failures
    due = [
        expectation
        for expectation in case.expectations
        if (expectation.turn or 1) <= len(turns)
        and expectation.turn not in failures
        and (has_ended or (case.table.is_conversation and not expectation.needs_end))
    ]
    await _apply(case, [one for one in due if not one.may_ask], turns, findings)
    wanted = case.table.expect.goal_met if case.table.expect else None
    if has_ended and wanted is not None and wanted != goal_met:
        view = "met" if goal_met else f"not met after {plural(len(turns), 'turn')}"
        findings.failed.append(Problem("goal_met", f"The simulated user's goal was {view}."))
    if asking := [expectation for expectation in due if expectation.may_ask]:
        details = InvocationInput(judging=turns[-1].id)
        with gate.invocation("judge", "", {"case": case.name}, details=details) as (step, _):
            await _apply(case, asking, turns, findings)
            said = [f"{problem.about}: {problem.message}" for problem in findings.problems]
            step.output = InvocationOutput(text="\n".join(said) or "Passed.")
    if stdout is not None and not failures:  # that of a program that broke is beside the point
        findings.failed += _not_printed(case, stdout)
    return findings


def _not_printed(case: Case, stdout: str) -> Iterator[Problem]:
    for words in case.table.expect.stdout if case.table.expect else ():
        if not holds_words(stdout, words):
            last = redact_error(stdout[-100_000:]).rstrip().splitlines()[-5:]
            shown = "\n".join(["It ends with:", *last]) if last else "It printed nothing."
            yield Problem("stdout", f"It lacks {quoted(words)}. {shown}")


def _failures(case: Case, turns: Turns, has_ended: bool) -> Iterator[tuple[int, str]]:
    """Yield each turn that failed, and was not expected to."""
    for number, turn in enumerate(turns, 1):
        error = turn.error or turn.incomplete
        if error or turn.status != "ok":
            is_last = has_ended and number == len(turns)
            expected = (one.turn for one in case.expectations if one.key == "error")
            if not any(own == number or (own is None and is_last) for own in expected):
                yield number, error.message if error else "It was cancelled."


def _shown(case: Case, turn: int | None) -> int | None:
    return turn if case.table.is_conversation else None


async def _apply(
    case: Case, expectations: Sequence[Expectation], turns: Turns, findings: Findings
) -> None:
    for expectation in expectations:
        key, own = expectation.key, expectation.turn
        try:
            if miss := await expectation.check(turns[own - 1 : own] if own else turns):
                turn = _shown(case, own or miss.turn)
                findings.failed.append(Problem(key, miss.message, turn=turn))
        except ReplayError:
            message = "The recording has no verdict on this answer by this model and rubric."
            findings.stale.append(Problem(key, message, turn=own))
        except (ModelError, UsageError) as error:
            findings.broken.append(Problem(key, redact_error(str(error)), turn=own))
        except Exception as error:
            failure = describe_failure(error)
            findings.broken.append(Problem(key, f"{failure.type}: {failure.message}", turn=own))
