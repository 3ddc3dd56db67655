"""Holding an invocation against the expectations of its case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.core import gate
from workbench.core.errors import ModelError, ReplayError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.core.secrets import redact_error
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.expectations import Expectation
from workbench.experiments.suites.recordings import Recorded
from workbench.experiments.suites.results import Outcome, Problem
from workbench.traces.recording import Recording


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
        return (*self.broken, *self.failed, *self.stale)


async def judge_offline(case: Case, invocation: Invocation, recorded: Recorded) -> Findings:
    """Any model that an expectation asks is answered from the recording."""
    if not any(expectation.may_ask for expectation in case.expectations):
        return await judge(case, invocation)
    with gate.answering_from(Recording(recorded.trace, recorded.judging, compare_models=True)):
        return await judge(case, invocation)


async def judge(case: Case, invocation: Invocation) -> Findings:
    """Expectations that may ask a model get an invocation of their own, to keep its cost apart."""
    findings = Findings()
    expects_error = case.table.expect is not None and case.table.expect.error is not None
    error = invocation.error or invocation.incomplete
    if (error or invocation.status != "ok") and not expects_error:
        message = error.message if error else "It was cancelled."
        findings.failed.append(Problem("run", message))
        return findings
    await _apply([e for e in case.expectations if not e.may_ask], invocation, findings)
    if asking := [expectation for expectation in case.expectations if expectation.may_ask]:
        details = InvocationInput(judging=invocation.id)
        with gate.invocation("judge", "", {"case": case.name}, details=details) as (step, _):
            await _apply(asking, invocation, findings)
            said = [f"{problem.about}: {problem.message}" for problem in findings.problems]
            step.output = InvocationOutput(text="\n".join(said) or "Passed.")
    return findings


async def _apply(
    expectations: Sequence[Expectation], invocation: Invocation, findings: Findings
) -> None:
    for expectation in expectations:
        try:
            if (fault := await expectation.check(invocation)) is not None:
                findings.failed.append(Problem(expectation.key, fault))
        except ReplayError:
            message = "The recording has no verdict on this answer by this model and rubric."
            findings.stale.append(Problem(expectation.key, message))
        except (ModelError, UsageError) as error:
            findings.broken.append(Problem(expectation.key, redact_error(str(error))))
        except Exception as error:
            failure = gate.describe_failure(error)
            findings.broken.append(Problem(expectation.key, f"{failure.type}: {failure.message}"))
