"""A turn's versions: the one that was recorded, and its reruns, which the trace store keeps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.core import gate
from workbench.core.events import Event
from workbench.core.steps import Step
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.rerun.engine import branch_label, chat_from, rerun
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.subjects import RecordedTurn
from workbench.traces.file import Trace
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.branches.edit_form import Edit
from workbench.tui.turns import Turn

ORIGINAL = "original"


@dataclass(frozen=True)
class Version:
    turn: Turn
    label: str

    @property
    def id(self) -> str:
        return self.turn.root.id


def stored_turn(number: int, events: Iterable[Event]) -> Turn:
    turn = Turn(number, events)
    turn.interrupted = turn.running
    return turn


def with_branches(project: Project, original: Turn) -> list[Version]:
    """Return `original` and its branches, the oldest first. This reads the store."""
    versions = [Version(original, ORIGINAL)]
    for branch in project.traces.branches(original.root.id):
        if branch.id != original.root.id:
            turn = stored_turn(original.number, project.traces.load(branch.id).events)
            versions.append(Version(turn, branch.label or "rerun"))
    return versions


def rerun_label(project: Project, base: Version, edit: Edit, new: Turn | None = None) -> str:
    ran = new.invocation.input.prompt_version if new else None
    return branch_label(project, _subject(base, edit), edit.overrides, ran)


def _subject(base: Version, edit: Edit) -> RecordedTurn:
    trace = Trace.of(base.turn.events)
    calls = [trace.tree.steps[id] for id in edit.agent_calls] or None
    return replace(RecordedTurn.at(trace, base.id, start=edit.start), agent_calls=calls)


async def rerun_version(
    session: Session, runner: Runner, base: Version, edit: Edit
) -> Sequence[str]:
    """Rerun `base`, whose events go to the runner, and return what is to be said of it."""
    chat = await session.conversation()
    session.named_models.add(edit.overrides.model)
    overrides = replace(edit.overrides, model=edit.overrides.model or session.own_model(base.turn))
    policy = RerunPolicy(ask=runner.ask_consent)
    with gate.providing(chat.context):
        running = rerun(
            chat.project, _subject(base, edit), overrides, policy, listener=runner.listener
        )
        outcome = await runner.run(running)
    return outcome.remarks if outcome else ()


async def fork(
    session: Session, events: list[Event], turn: Turn, step: Step | None
) -> Conversation:
    """Return a conversation that goes on after `turn`, with which `events` end, or after `step`."""

    def start(chat: Conversation) -> Conversation:
        forked = chat_from(chat.project, Trace.of(turn.events), (step or turn.root).id)
        forked.context = chat.context
        forked.events = events[: -len(turn.events)] if step else events
        if model := session.own_model(turn):
            forked.change(model=model)
        return forked

    return await session.call(start)
