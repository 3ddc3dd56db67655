"""The one function that runs something again: a subject, its overrides and a tool policy."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ReplayError, UsageError
from workbench.core.events import Event, Listener, Started
from workbench.core.invocation import Invocation
from workbench.core.messages import SystemMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput, PromptVersion
from workbench.core.steps import CallStep, MemoryStep, Step
from workbench.core.text import one_line
from workbench.project.conversation import Conversation
from workbench.project.overrides import recorded_overrides
from workbench.project.project import Project
from workbench.project.recorded_models import lost_model, no_same_model, same_model
from workbench.rerun.answers import LiveAnswers, OfflineAnswers, Reuse
from workbench.rerun.calls import EditedCall, ask_again
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.setup import Setup, set_up
from workbench.rerun.subjects import NewTurn, RecordedTurn, Subject, step_at
from workbench.traces.diff import TraceDiff, diff_turn
from workbench.traces.file import Trace
from workbench.traces.history import history_at
from workbench.traces.scratch import ScratchMemory

_UNCHANGED = Overrides()
_NO_TOOL_RUNS = RerunPolicy()
_NO_CARRYING = "Leave out --carry-forward."


@dataclass(frozen=True)
class Rerun:
    """The new trace, and how it differs from the old. `remarks` are for the person who asked."""

    trace: Trace
    pairs: tuple[tuple[Step, Step, tuple[type[Step], ...]], ...] = ()
    """Each recorded turn, its rerun, and the only kinds of step to compare, if any."""
    error: BaseException | None = None
    """What the turn raised."""
    left_recording: ReplayError | None = None
    """Set when a step could be neither answered nor performed."""
    denied: tuple[str, ...] = ()
    """The calls that a person kept from running, which nobody would have outside a rerun."""
    remarks: tuple[str, ...] = ()

    @property
    def invocation(self) -> Invocation:
        return self.trace.turns[-1]

    @cached_property
    def diff(self) -> TraceDiff:
        return TraceDiff(tuple(diff_turn(old, new, only=only) for old, new, only in self.pairs))

    @classmethod
    def joined(cls, reruns: Sequence[Rerun]) -> Rerun:
        return cls(
            Trace(tuple(event for one in reruns for event in one.trace.events)),
            tuple(pair for one in reruns for pair in one.pairs),
            reruns[-1].error,
            reruns[-1].left_recording,
            tuple(call for one in reruns for call in one.denied),
            tuple(dict.fromkeys(remark for one in reruns for remark in one.remarks)),
        )


async def rerun(
    project: Project,
    subject: Subject | EditedCall,
    overrides: Overrides = _UNCHANGED,
    policy: RerunPolicy = _NO_TOOL_RUNS,
    *,
    offline: bool = False,
    listener: Listener | None = None,
    store: bool = True,
    memory: ScratchMemory | None = None,
) -> Rerun:
    """Run `subject` as the project is today, with `overrides` over those of a recorded turn.

    Recorded answers are reused where they still fit, and the model is asked for the rest. `offline`
    makes it a check: no model is loaded or called, no tool runs, and nothing is stored. Otherwise
    the trace is stored, that of a recorded turn as one of `project.traces.branches(id)`.

    A turn that fails is returned; a fault that keeps it from starting is raised. Cancel the calling
    task to stop it. No conversation's memory is read or written: reruns that are given one
    `memory` make a conversation of their own.
    """
    if isinstance(subject, EditedCall):
        if offline:
            raise UsageError("A single call cannot be checked: only its model can answer it.")
        kept = project.traces.branch_recorder(subject.call.root.id, subject.label)
        heard = [*([kept] if store else []), *([listener] if listener else [])]
        trace, failure = await ask_again(project, subject, overrides, policy, heard)
        return Rerun(trace, error=failure)
    if not offline and subject.case is None:  # a suite runs on the files as it found them
        await in_thread(project.refresh)
        project.require_config()
    setup = set_up(project, subject, replace(overrides, results={}), policy, offline=offline)
    if memory and isinstance(subject, RecordedTurn) and setup.compared_kinds:
        raise UsageError(f"Recorded messages hold their own history. {_NO_CARRYING}")
    recorded = subject.recording if isinstance(subject, NewTurn) else subject
    answers = (OfflineAnswers if offline else LiveAnswers)(
        recorded.trace if recorded else Trace(()),
        setup.turn,
        policy,
        replace(_reuse(subject, recorded, overrides, setup, offline), memory=memory),
    )
    listeners = [listener] if listener else []
    if store and not offline:
        if isinstance(subject, RecordedTurn) and subject.case is None:
            listeners.insert(0, _branch_recorder(project, subject, overrides))
        else:
            listeners[:0] = project.listeners
    with gate.sealed(offline=offline):
        with ExitStack() as stack:
            for each in listeners:
                stack.enter_context(gate.listening(each))
            stack.enter_context(gate.answering_from(answers))
            if isinstance(subject, NewTurn):
                stack.enter_context(gate.providing(subject.context))
            # In a task of its own, so that a recorded cancel is not taken for the caller's.
            task = asyncio.ensure_future(setup.run())
        await asyncio.gather(task, return_exceptions=True)
    error = asyncio.CancelledError() if task.cancelled() else task.exception()
    trace = answers.rerun
    if not trace.tree.roots:
        raise error or UsageError("Nothing was run.")
    left = next(iter(answers.errors.values()), error if isinstance(error, ReplayError) else None)
    pairs = ((setup.turn, trace.tree.roots[-1], setup.compared_kinds),) if setup.turn else ()
    remarks = (*setup.remarks, *_lost_drafts(recorded, overrides))
    return Rerun(trace, pairs, error, left, tuple(answers.denied), remarks)


async def rerun_turns(
    project: Project,
    subjects: Sequence[RecordedTurn],
    overrides: Overrides = _UNCHANGED,
    policy: RerunPolicy = _NO_TOOL_RUNS,
    *,
    offline: bool = False,
    listener: Listener | None = None,
    carry: bool = False,
    edited: Step | None = None,
) -> Rerun:
    """Rerun each turn on its own recorded history, until one is broken off or a check differs.

    With `carry`, each later turn is sent the new answers before it instead. A new message goes to
    the turn `edited`, or else to the one that the start lies in, or else to the last.
    """
    start = subjects[0].start
    edited = edited or (start.root if start else subjects[-1].turn)
    memory = _carrying_memory(subjects, overrides) if carry else None
    reruns = []
    for subject in subjects:
        own = overrides if subject.turn is edited else replace(overrides, message=None)
        done = await rerun(
            project, subject, own, policy, offline=offline, listener=listener, memory=memory
        )
        reruns.append(done)
        is_over = done.diff.first if offline else done.invocation.status == "cancelled"
        if is_over or done.left_recording:
            break
    return Rerun.joined(reruns)


def _carrying_memory(subjects: Sequence[RecordedTurn], overrides: Overrides) -> ScratchMemory:
    later = (step for subject in subjects[1:] for step in subject.turn.walk())
    if not overrides.memory_on or not any(isinstance(step, MemoryStep) for step in later):
        raise UsageError(f"No later turn reads a memory that could hold an answer. {_NO_CARRYING}")
    return ScratchMemory(carries=True)


def branch_label(
    project: Project, subject: RecordedTurn, overrides: Overrides, ran: PromptVersion | None = None
) -> str:
    """Return a few words that tell this branch from the others. It `ran` that prompt version."""
    change = ""
    if ran and (before := Invocation(subject.turn).prompt_version):
        from workbench.project.prompt_history import change_label

        if change := change_label(project, before, ran):
            overrides = replace(overrides, drafts={}, prompt=None)
    label = ", ".join(filter(None, [change, overrides.label]))
    return label or ("asked again" if subject.start else "unchanged")


def _branch_recorder(project: Project, subject: RecordedTurn, overrides: Overrides) -> Listener:
    """The label waits for the first event, which says what the prompt's file held."""
    recorder: Listener | None = None

    def record(event: Event) -> None:
        nonlocal recorder
        if recorder is None and isinstance(event, Started):
            ran = event.input.prompt_version if isinstance(event.input, InvocationInput) else None
            label = branch_label(project, subject, overrides, ran)
            recorder = project.traces.branch_recorder(subject.turn.id, label)
        if recorder:
            recorder(event)

    return record


def chat_from(project: Project, trace: Trace, step: str) -> Conversation:
    """Start a new conversation that remembers what had been said when `step` ended.

    If the project lacks the turn's model, the conversation sends nothing until one is named.
    """
    found = step_at(trace, step)
    overrides = replace(recorded_overrides(project, found.root), memory=True)
    calls = Invocation(found.root).chat_calls
    turn, no_model = found.root, lost_model(project, found.root)
    is_chat = Invocation(turn).input.assistant is not None
    if not (no_model or is_chat or overrides.model):
        overrides = replace(overrides, model=same_model(project, turn))
        no_model = None if overrides.model else no_same_model(project, turn)
    lost_prompt = Invocation(turn).overrides.prompt and not overrides.prompt
    has_own_prompt = is_chat and overrides.assistant and not lost_prompt
    if not has_own_prompt and overrides.system is None and calls and calls[0].request:
        system = [m.text for m in calls[0].request.messages if isinstance(m, SystemMessage)]
        if system and not project.assistant()[1].service:
            overrides = replace(overrides, system="\n\n".join(system))
    conversation = Conversation(project, overrides)
    conversation.start(history=history_at(found))
    conversation.no_model = no_model
    return conversation


def _reuse(
    subject: Subject,
    recorded: RecordedTurn | None,
    overrides: Overrides,
    setup: Setup,
    offline: bool,
) -> Reuse:
    start = subject.start if isinstance(subject, RecordedTurn) else None
    if offline:
        ignored = set() if overrides.model or setup.checks_model else {"model"}
    else:
        ignored = {"model"} if setup.no_model or (start and overrides.model) else set()
        ignored |= {"settings"} if start and overrides.settings.as_json() else set()
    return Reuse(
        start=start or (setup.turn if setup.other_model else None),
        ignored=frozenset(ignored),
        results={_call_at(recorded, step).id: text for step, text in overrides.results.items()},
        history=subject.history if isinstance(subject, NewTurn) else None,
        other_turns=subject.recorded_turns if isinstance(subject, NewTurn) else (),
        other_caller=isinstance(subject, NewTurn) and _has_other_caller(subject),
        is_case=subject.case is not None,
        no_model=setup.no_model,
        codeless_tools=setup.codeless_tools,
        guarded_tools=setup.guarded_tools,
    )


def _has_other_caller(subject: NewTurn) -> bool:
    if not subject.recorded_turns:
        return False
    was = Invocation(subject.recorded_turns[0]).input
    has_same_id = subject.target or str(was.memory_id or DEFAULT_MEMORY_ID) == subject.memory_id
    return not has_same_id or was.context_digest != subject.context_digest


def _lost_drafts(recorded: RecordedTurn | None, overrides: Overrides) -> list[str]:
    """A trace never chooses a template to run, so its unsaved text gives way to the file."""
    if recorded is None or recorded.as_recorded or overrides.only("system", "prompt"):
        return []
    return [
        f"The turn ran with an edit of {one_line(path)}. This run has the file as it is saved."
        for path in Invocation(recorded.turn).overrides.drafts
        if path not in overrides.drafts
    ]


def _call_at(recorded: RecordedTurn | None, reference: str) -> Step:
    if recorded is None:
        raise UsageError("Only a recorded call's result can be replaced. Use a stub.")
    step = step_at(recorded.trace, reference, recorded.turn)
    if not isinstance(step, CallStep) or not step.start.gated:
        raise UsageError(
            f"{one_line(step.address)} is not a tool call that ran, so it has no result."
        )
    return step
