"""Running cases against real models, several at a time."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from workbench.core import gate
from workbench.core.errors import FileError, ModelError, ReplayError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.notes import FallbackNote
from workbench.core.overrides import Overrides
from workbench.core.running import all_of, in_thread
from workbench.core.steps import ChatStep
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.credentials import credentials_in
from workbench.experiments.suites.expectations import answer_of
from workbench.experiments.suites.judging import Findings, judge, judge_offline
from workbench.experiments.suites.offline import broken
from workbench.experiments.suites.quota import Quota
from workbench.experiments.suites.recordings import Recorded, read_recording
from workbench.experiments.suites.results import CaseResult, Movement, Outcome, Spent
from workbench.experiments.suites.updating import update_recording
from workbench.models import factory
from workbench.project.project import LOCAL_MODEL, Project
from workbench.project.recorded_models import server_called, server_of
from workbench.rerun.answers import LiveAnswers, Reuse
from workbench.rerun.engine import rerun
from workbench.rerun.policy import RerunPolicy
from workbench.traces.file import Trace

DEFAULT_JOBS = 4


@dataclass(frozen=True, kw_only=True)
class LiveOptions:
    """With `update`, each run that gets as far as a verdict replaces its case's recording."""

    variants: Sequence[Overrides] = (Overrides(),)
    repeat: int = 1
    jobs: int | None = None
    update: bool = False
    policy: RerunPolicy = field(default_factory=RerunPolicy)


async def run_live(
    project: Project,
    cases: Sequence[Case],
    options: LiveOptions,
    report: Callable[[CaseResult], None],
) -> list[str]:
    """Run each case in each variant, and `report` each result as it comes.

    Return a sentence for each model whose cases were not all run.
    """
    models = await _prepare(project, cases, options.variants)
    # The embedded model answers one request at a time, and waiting would count as its latency.
    jobs = options.jobs or (1 if any(map(factory.is_embedded, models)) else DEFAULT_JOBS)
    # Variants take turns, so that a server's slow minute is not laid at the door of one.
    runs = (
        (case, variant, repeat)
        for repeat in range(1, options.repeat + 1)
        for case in cases
        for variant in options.variants
    )

    quotas: dict[str, Quota] = defaultdict(Quota)

    async def work() -> None:
        for case, variant, repeat in runs:
            result = CaseResult(case=case, outcome="error", variant=variant, repeat=repeat)
            quota = quotas[_model_of(project, case, variant)]
            result = await quota.run(result, partial(_run, project, result, options))
            report(result)
            if result.trace and project.keeps_traces:
                await in_thread(project.traces.set_outcome, [result.trace], result.outcome)

    with gate.sealed(offline=False):
        await all_of(work() for _ in range(jobs))
    return [
        f"The quota is gone, so {quota.skipped:,} of the runs on {name} were not made. {quota.gone}"
        for name, quota in quotas.items()
        if quota.skipped
    ]


def _model_of(project: Project, case: Case, variant: Overrides) -> str:
    if case.table.command:  # its server is its own, and so is any limit there
        return " ".join(case.table.command)
    overrides = case.overrides | variant
    return overrides.model or project.assistant(overrides.assistant)[1].model or LOCAL_MODEL


async def _prepare(
    project: Project, cases: Sequence[Case], variants: Sequence[Overrides]
) -> set[str]:
    """Refuse a wrong name before any token is spent, and keep slow imports out of the latencies."""
    names: dict[str, bool] = {}
    for variant in variants:
        if variant.prompt:
            from workbench.project.prompt_files import find_prompt

            find_prompt(project, variant.prompt)
        for case in (case for case in cases if not case.table.command):
            overrides = case.overrides | variant
            config = project.assistant(overrides.assistant)[1]
            name = _model_of(project, case, variant)
            may_choose = case.table.target or case.table.as_recorded or config.service
            names[name] = names.get(name) or bool(overrides.model) or not may_choose
    for name, is_certain in names.items():
        if is_certain:
            await in_thread(factory.preload, project.chat_model(name))
    described = map(project.model_options, names)
    return {model for model, options in described if "base_url" not in options}


async def _run(project: Project, result: CaseResult, options: LiveOptions) -> CaseResult:
    case = result.case
    if case.table.command:
        return await _run_program(project, result, options)
    try:
        recorded = read_recording(case.recording)
    except FileError:  # recording it again is the very fix
        recorded = None
    policy = case.policy(options.policy)
    try:
        subject = case.subject(recorded.subject if recorded else None, offline=False)
        done = await rerun(project, subject, case.overrides | result.variant, policy)
    except Exception as error:
        return broken(result, error)
    if isinstance(done.error, asyncio.CancelledError):  # Ctrl+C at a tool's question
        raise done.error
    invocation = done.invocation
    result = replace(
        result,
        answer=answer_of(invocation),
        trace=invocation.id[:12],
        seconds=invocation.seconds,
        spent=Spent.on(invocation.step),
        credentials=credentials_in(done.trace),
    )
    if done.denied:  # the model was told of a refusal that no user of the assistant would meet
        return broken(result, ReplayError(f"{done.denied[0]} was not allowed to run. Add a stub."))
    if done.left_recording or _is_outage(case, done.error):
        return broken(result, done.left_recording or done.error)

    if result.variant.model and (stand_in := _stand_in(invocation)):
        return broken(result, stand_in)
    return await _judged(project, result, options, invocation, done.trace, recorded)


async def _run_program(project: Project, result: CaseResult, options: LiveOptions) -> CaseResult:
    from workbench.experiments.suites import program_cases  # and so the proxy

    case = result.case
    try:
        recorded = program_cases.read_run(case)
    except FileError:
        recorded = None
    try:
        result, run, invocation, fault = await program_cases.run_program_live(
            project, result, case.policy(options.policy)
        )
    except UsageError as error:
        return broken(result, error)
    if fault or invocation is None:
        return broken(result, fault)
    printed = partial(program_cases.with_stdout, case=case, exit=run.exit)
    return await _judged(project, result, options, invocation, run.trace, recorded, printed)


async def _judged(
    project: Project,
    result: CaseResult,
    options: LiveOptions,
    invocation: Invocation,
    trace: Trace,
    recorded: Recorded | None,
    amend: Callable[[Findings], Findings] = lambda findings: findings,
) -> CaseResult:
    case, policy = result.case, result.case.policy(options.policy)
    if not result.variant.model and (unchosen := _unchosen_judge(project, case, invocation)):
        return broken(result, unchosen)

    events = trace.events
    judges = LiveAnswers(Trace(()), None, policy, Reuse(history=(), is_case=True))
    with gate.answering_from(judges):
        findings = amend(await judge(case, invocation))
    result = replace(result, outcome=findings.outcome, problems=findings.problems)
    judged = judges.rerun
    for judging in judged.tree.roots:
        if any(step.start.gated for step in judging.walk()):
            events = trace.events + judged.events
            project.traces.add(judged.only(judging))
            result = replace(result, judge_trace=judging.id[:12], judge_spent=Spent.on(judging))
    if result.outcome == "error":
        return result
    result = replace(result, movement=_movement(await _was(case, recorded), result.outcome))
    if options.update:
        result = await update_recording(project, result, events)
    return result


def _stand_in(invocation: Invocation) -> ModelError | None:
    """A model that `--model` puts to the test gets no credit or blame for another's answer."""
    for call in invocation.chat_calls:
        if call.noted(FallbackNote):
            return ModelError(
                f"{call.input.model} was down, and its fallback {call.last_asked} answered, "
                "which is no verdict on the model that was named. Run the case again."
            )
    return None


def _unchosen_judge(project: Project, case: Case, invocation: Invocation) -> UsageError | None:
    """The assistant's model judges by default, but not what was kept to another server."""
    table = case.table
    judges = table.expect.judge if table.expect else []
    if table.judge_model or table.model or all(entry.model for entry in judges):
        return None
    name = project.assistant(table.assistant)[1].model or LOCAL_MODEL
    calls = invocation.chat_calls or [s for s in invocation.step.walk() if isinstance(s, ChatStep)]
    asked = set(map(server_called, calls)) - {None}
    server = server_of(project.chat_model(name))
    if not asked or not server or server in asked:
        return None
    return UsageError(
        f"The case names no judge, and the assistant's model {name!r} is on another server than "
        'the one that answered. Give the case or its suite judge_model = "NAME".',
        code="no_model",
    )


def _is_outage(case: Case, error: BaseException | None) -> bool:
    """A model that is down, or a fault in a file, is no verdict on the case."""
    return isinstance(error, ModelError | UsageError) and not case.expects(error)


async def _was(case: Case, recorded: Recorded | None) -> Outcome | None:
    """Judge the recorded answer as it stands, so that a stale case has a past too."""
    if recorded is None:
        return None
    return (await judge_offline(case, Invocation(recorded.turn), recorded)).outcome


def _movement(before: Outcome | None, now: Outcome) -> Movement:
    if before not in ("passed", "failed"):
        return "new"
    return "unchanged" if before == now else "fixed" if now == "passed" else "regressed"
