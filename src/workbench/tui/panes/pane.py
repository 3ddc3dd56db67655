"""What the panes have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from workbench.core.steps import AgentStep, Step
from workbench.traces.totals import Reruns
from workbench.tui.background.session import ToolSwitch
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.item_list import Item, ItemList


@dataclass(frozen=True)
class PaneSubject:
    """What the panes show: one turn among the others and, in a chat, the tools' switches."""

    turns: Turns
    turn: Turn | None = None
    switches: Mapping[str, ToolSwitch] = field(default_factory=dict)
    tools_on: bool = True
    reruns: Reruns = field(default_factory=Reruns)

    @property
    def has_agents(self) -> bool:
        return bool(self.turn and self.turn.steps(AgentStep))


class Pane(ItemList):
    """A pane turns a subject into items."""

    DEFAULT_CLASSES = "-empty"
    TITLE: ClassVar[str]
    KINDS: ClassVar[tuple[type[Step], ...]] = ()
    """The steps that it shows. In a turn of agents that has none, it makes room for the scope."""

    def describe(self, subject: PaneSubject) -> Iterable[Item]:
        raise NotImplementedError

    def badge(self, subject: PaneSubject) -> str:
        """Return a few characters for the title that tell whether the pane is worth a look."""
        return ""

    def has_nothing(self, subject: PaneSubject) -> bool:
        """Whether it has only a line that says so, and leaves its room to the others."""
        return not (subject.turn and (not self.KINDS or self.has_content(subject.turn)))

    def has_content(self, turn: Turn) -> bool:
        return bool(turn.steps(*self.KINDS))

    def is_relevant(self, subject: PaneSubject) -> bool:
        if not (self.KINDS and subject.turn and subject.has_agents):
            return True
        return self.has_content(subject.turn)
