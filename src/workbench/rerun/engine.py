"""Reruns: a recorded turn checked offline, run again with an edit, or carried on as a chat."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from workbench.core import gate
from workbench.core.errors import ReplayError, ToolError, UsageError
from workbench.core.events import Listener
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.messages import SystemMessage
from workbench.core.running import call_user
from workbench.core.steps import FunctionStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.project.consent import AskConsent, approver_asking
from workbench.project.conversation import Conversation
from workbench.project.overrides import recorded_overrides
from workbench.project.project import Project
from workbench.project.recorded_models import lost_model, no_same_model, same_model
from workbench.rerun.edit import Edit
from workbench.rerun.setup import Setup, set_up
from workbench.tools.execution import Approval
from workbench.traces.addresses import find_step
from workbench.traces.diff import TraceDiff, diff_turn
from workbench.traces.file import Trace
from workbench.traces.fingerprints import canonical
from workbench.traces.history import history_at
from workbench.traces.recording import Live, Recording, refuse_to_run

_NO_EDIT = Edit()


class RerunOptions(TypedDict, total=False):
    """Who hears a rerun's events, and who decides whether its new tool calls run."""

    listener: Listener | None
    ask_consent: AskConsent | None
    run_tools: bool


@dataclass(frozen=True)
class Rerun:
    """The new trace, and how it differs from the old. `remarks` are for the person who asked.

    `left_recording` is set when a step could be neither answered nor performed.
    """

    trace: Trace
    diff: TraceDiff
    left_recording: ReplayError | None = None
    remarks: tuple[str, ...] = ()

    @property
    def invocation(self) -> Invocation:
        return self.trace.turns[-1]

    @classmethod
    def joined(cls, reruns: Sequence[Rerun]) -> Rerun:
        return cls(
            Trace(tuple(event for rerun in reruns for event in rerun.trace.events)),
            TraceDiff(tuple(turn for rerun in reruns for turn in rerun.diff.turns)),
            next(filter(None, (rerun.left_recording for rerun in reruns)), None),
            tuple(dict.fromkeys(remark for rerun in reruns for remark in rerun.remarks)),
        )


async def check(
    project: Project, trace: Trace, edit: Edit = _NO_EDIT, *, turns: Sequence[str] | None = None
) -> Rerun:
    """Run today's code against the recorded answers, up to the first turn that differs.

    No model is loaded or called, no tool runs, and nothing is stored. `diff.first` is the verdict.
    """
    reruns = []
    roots = _roots(trace, turns)
    for turn in roots:
        setup = set_up(project, turn, _share(edit, turn, roots), offline=True)
        recording = Recording(trace, [turn], compare_models=edit.model is not None)
        reruns.append(await _run(setup, recording))
        if reruns[-1].diff.first or reruns[-1].left_recording:
            break
    return Rerun.joined(reruns)


async def rerun(
    project: Project,
    trace: Trace,
    turn: str,
    edit: Edit = _NO_EDIT,
    **options: Unpack[RerunOptions],
) -> Rerun:
    """Run the turn with this address or id again, on its recorded history, and keep the branch.

    Recorded answers are reused where they still fit, and the model is asked for the rest. A tool
    call that the trace has no result for runs only with `run_tools` or a yes from `ask_consent`.
    A turn that fails is returned; a fault that keeps it from starting is raised. Cancel the calling
    task to stop it. `project.traces.branches(id)` lists a turn's branches.
    """
    project.refresh()
    project.require_config()
    turns = trace.tree.roots
    root = _step(trace, turn).root
    start = _find(turns, root, edit.start) if edit.start else None
    approver = approver_asking(options.get("ask_consent"))
    own_start = start if start and start.root is root else None
    setup = set_up(project, root, edit, offline=False, start=own_start, approver=approver)
    ignored = {"model"} if setup.no_model or (start and edit.model) else set()
    if start and edit.settings.as_json():
        ignored.add("settings")

    live = Live(
        start=start or (root if setup.other_model else None),
        ignored=frozenset(ignored),
        permit=_permit(setup, options),
        approve=_permit(setup, options | RerunOptions(run_tools=False)),
        results={_tool_call(turns, root, step).id: text for step, text in edit.results.items()},
        no_model=setup.no_model,
    )
    with ExitStack() as stack:
        stack.enter_context(gate.listening(project.traces.branch_recorder(root.id, edit.label)))
        if listener := options.get("listener"):
            stack.enter_context(gate.listening(listener))
        return await _run(setup, Recording(trace, [setup.turn], live=live))


async def rerun_turns(
    project: Project,
    trace: Trace,
    turns: Sequence[str] | None = None,
    edit: Edit = _NO_EDIT,
    **options: Unpack[RerunOptions],
) -> Rerun:
    """Rerun several turns, or all, each on its own recorded history, until one is broken off.

    A new message goes to the turn that `edit.start` lies in, or else to the last.
    """
    roots = _roots(trace, turns)
    edit = replace(
        edit,
        start=edit.start and find_step(roots, edit.start).id,
        results={find_step(roots, step).id: text for step, text in edit.results.items()},
    )
    reruns = []
    for turn in roots:
        reruns.append(await rerun(project, trace, turn.id, _share(edit, turn, roots), **options))
        if reruns[-1].left_recording or reruns[-1].invocation.status == "cancelled":
            break
    return Rerun.joined(reruns)


def chat_from(project: Project, trace: Trace, step: str) -> Conversation:
    """Start a new conversation that remembers what had been said when `step` ended.

    If the project lacks the turn's model, the conversation sends nothing until one is named.
    """
    found = _step(trace, step)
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


async def _run(setup: Setup, recording: Recording) -> Rerun:
    # In a task of its own, so that a recorded cancel is not taken for the caller's.
    with gate.sealed(offline=recording.offline):
        with gate.answering_from(recording):
            task = asyncio.ensure_future(setup.run())
        (outcome,) = await asyncio.gather(task, return_exceptions=True)
    trace = recording.rerun
    if not trace.tree.roots:
        raise outcome if isinstance(outcome, BaseException) else UsageError("Nothing was run.")
    turn = trace.tree.roots[-1]
    diff = TraceDiff((diff_turn(setup.turn, turn, only=setup.compared_kinds),))
    left = outcome if isinstance(outcome, ReplayError) else None
    return Rerun(trace, diff, next(iter(recording.errors.values()), left), setup.remarks)


def _roots(trace: Trace, turns: Sequence[str] | None) -> list[Step]:
    return trace.tree.roots if turns is None else [_step(trace, turn).root for turn in turns]


def _step(trace: Trace, reference: str) -> Step:
    return trace.tree.steps.get(reference) or find_step(trace.tree.roots, reference)


def _share(edit: Edit, turn: Step, turns: Sequence[Step]) -> Edit:
    """Return the part of an edit to several turns that concerns this one."""
    if edit.message is None:
        return edit
    edited = find_step(turns, edit.start).root if edit.start else turns[-1]
    return edit if turn is edited else replace(edit, message=None)


def _find(turns: Sequence[Step], turn: Step, reference: str) -> Step:
    """Look in `turn` first, for an address that leaves the turn out."""
    return find_step([*(other for other in turns if other is not turn), turn], reference)


def _tool_call(turns: Sequence[Step], turn: Step, reference: str) -> Step:
    step = _find(turns, turn, reference)
    if not isinstance(step, ToolStep | FunctionStep) or not step.start.gated:
        raise UsageError(
            f"{one_line(step.address)} is not a tool call that ran, so it has no result."
        )
    return step


def _permit(setup: Setup, options: RerunOptions) -> Callable[[str, JsonObject], Awaitable[None]]:
    """Return what decides on a call that the trace has no result for."""
    ask = options.get("ask_consent")
    approve, one_at_a_time = approver_asking(ask), asyncio.Lock()

    async def permit(name: str, arguments: JsonObject) -> None:
        if name in setup.codeless_tools:
            call = one_line(f"{name}({canonical(arguments)})", 200)
            message = f"The trace has no result for {call}, and tools/ has no {name} to run."
            raise ReplayError(message, code="no_tool_code")
        if options.get("run_tools") and name not in setup.guarded_tools:
            return
        if ask is None and options.get("run_tools"):
            raise ReplayError(
                f"{name} needs approval. Rerun at a terminal, and answer yes.",
                code="tool_not_allowed",
            )
        if ask is None:
            await refuse_to_run(name, arguments)
        async with one_at_a_time:
            answer: Approval = await call_user(approve, name, arguments)
        if not answer.approved:
            message = f"The user did not allow {name} to run. {answer.reason or ''}"
            raise ToolError(message.rstrip(), code="denied")

    return permit
