"""A turn's versions: the one that was recorded, and its reruns, which the trace store keeps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.core.events import Event
from workbench.project.project import Project
from workbench.prompts.files import find_prompts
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


def known_names(project: Project) -> tuple[list[str], list[str]]:
    """Return the models and the prompts that an edit can name."""
    return project.model_names(), list(find_prompts(project.prompts_folder))
