"""Running cases against real models, several at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from workbench.core import gate
from workbench.core.concurrency import all_of, in_thread
from workbench.core.errors import FileError, ModelError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.notes import FallbackNote
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.checks import Turns, answer_of
from workbench.experiments.suites.credentials import credentials_in
from workbench.experiments.suites.expectations import default_judge
from workbench.experiments.suites.findings import judge, judge_offline
from workbench.experiments.suites.offline import broken, stopped_turn, with_turns
from workbench.experiments.suites.quota import Quota
from workbench.experiments.suites.recordings import Recorded, read_recording
from workbench.experiments.suites.results import CaseResult, Movement, Outcome, Spent
from workbench.experiments.suites.simulated_user import was_goal_met
from workbench.experiments.suites.turns import play
from workbench.experiments.suites.update import update_recording
from workbench.models import factory
from workbench.project.loading.assistant import open_assistant
from workbench.project.overrides import refuse_overrides
from workbench.project.project import LOCAL_MODEL, Project
from workbench.project.recorded_models import server_called, server_of
from workbench.rerun.answers import LiveAnswers, Reuse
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
            if not result.recorded:
                await _store_outcome(project, result)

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
    assistant = open_assistant(project, overrides)
    if case.table.target or case.table.as_recorded or assistant.config.service:
        return overrides.model or assistant.config.model or LOCAL_MODEL  # a guess
    return assistant.model_name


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
            if case.table.as_recorded:
                refuse_overrides(variant, f"the recorded messages of {case.name!r}", "assistant")
            overrides = case.overrides | variant
            config = project.assistant(overrides.assistant)[1]
            name = _model_of(project, case, variant)
            may_choose = case.table.target or case.table.as_recorded or config.service
            names[name] = names.get(name) or bool(overrides.model) or not may_choose
            if case.table.user and case.table.user.model:
                names[case.table.user.model] = True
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
    asker = options.policy.asker and options.policy.asker.about(case.name)
    flags = replace(options.policy, ask=asker)
    overrides = case.overrides | result.variant
    played = await play(project, case, recorded, overrides, flags, offline=False)
    if played.user.events:
        project.traces.add(played.user)
    result = replace(result, user_spent=Spent.on(*played.user.tree.roots))
    if begun := [turn.invocation for turn in played.begun]:
        waited = asker.waited if asker else 0
        result = replace(
            with_turns(result, played, are_stored=True),
            answer=answer_of(begun[-1]),
            trace=begun[-1].id[:12],
            prompt_version=ran.label if (ran := begun[-1].prompt_version) else None,
            seconds=max(0, sum(turn.seconds or 0 for turn in begun) - waited),
            spent=Spent.on(*(turn.step for turn in begun)),
            credentials=credentials_in(Trace(played.events)),
        )
    if played.stop:
        return broken(result, played.stop, stopped_turn(case, played))
    for stand_in in filter(None, map(_stand_in, begun if result.variant.model else ())):
        return broken(result, stand_in)
    return await _judged(project, result, options, begun, Trace(played.events), recorded)


async def _run_program(project: Project, result: CaseResult, options: LiveOptions) -> CaseResult:
    from workbench.experiments.suites import program_cases  # and so the proxy
    from workbench.experiments.suites.program_recordings import printed_in, with_printed

    case = result.case
    try:
        recorded = program_cases.read_run(case)
    except FileError:
        recorded = None
    try:
        result, run, turns, fault = await program_cases.run_program_live(
            project, result, case.policy(options.policy)
        )
    except UsageError as error:
        return broken(result, error)
    if fault:
        return broken(result, fault)
    if result.outcome == "failed":  # a forbidden call cut the run short
        return result
    stdouts = run.exit.stdout, printed_in(recorded) if recorded else None
    trace = with_printed(run.trace, run.exit.stdout) if options.update else run.trace
    return await _judged(project, result, options, turns, trace, recorded, *stdouts)


async def _judged(
    project: Project,
    result: CaseResult,
    options: LiveOptions,
    turns: Turns,
    trace: Trace,
    recorded: Recorded | None,
    stdout: str | None = None,
    recorded_stdout: str | None = None,
) -> CaseResult:
    case, policy = result.case, result.case.policy(options.policy)
    for turn in () if result.variant.model else turns:
        if unchosen := _unchosen_judge(project, case, turn):
            return broken(result, unchosen)

    events = trace.events
    judges = LiveAnswers(Trace(()), None, policy, Reuse(history=(), is_case=True))
    with gate.answering_from(judges):
        findings = await judge(case, turns, goal_met=result.goal_met, stdout=stdout)
    result = replace(result, outcome=findings.outcome, problems=findings.problems)
    if result.failed_turn:
        result = replace(result, trace=result.turns[result.failed_turn - 1].trace)
    judged = judges.rerun
    for judging in judged.tree.roots:
        if any(step.start.gated for step in judging.walk()):
            events = trace.events + judged.events
            project.traces.add(judged.only(judging))
            result = replace(result, judge_trace=judging.id[:12], judge_spent=Spent.on(judging))
    if result.outcome == "error":
        return result
    before = await _was(case, recorded, recorded_stdout)
    if before == "passed" and recorded_stdout is None and case.table.expect:
        is_unknown = all(problem.about == "stdout" for problem in result.problems)
        before = None if case.table.expect.stdout and is_unknown else before
    result = replace(result, movement=_movement(before, result.outcome))
    if options.update:
        await _store_outcome(project, result)  # while `trace` is still the stored one
        result = await update_recording(project, result, events)
    return result


async def _store_outcome(project: Project, result: CaseResult) -> None:
    if result.trace and project.keeps_traces:
        ids = [turn.trace for turn in result.turns if turn.trace] or [result.trace]
        await in_thread(project.traces.set_outcome, ids, result.outcome)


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
    judges = [entry for expect in table.expects for entry in expect.judges]
    if table.judge_model or table.model or all(entry.model for entry in judges):
        return None
    name = default_judge(project, table)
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


async def _was(case: Case, recorded: Recorded | None, stdout: str | None) -> Outcome | None:
    """Judge the recorded answer as it stands, so that a stale case has a past too."""
    if recorded is None or len(recorded.turns) < len(case.turns):
        return None
    turns = [Invocation(turn) for turn in recorded.turns]
    turns = turns if case.table.user or case.table.command else turns[: len(case.turns)]
    goal_met = was_goal_met(recorded.simulating)
    return (await judge_offline(case, turns, recorded, goal_met=goal_met, stdout=stdout)).outcome


def _movement(before: Outcome | None, now: Outcome) -> Movement:
    if before not in ("passed", "failed"):
        return "new"
    return "unchanged" if before == now else "fixed" if now == "passed" else "regressed"
