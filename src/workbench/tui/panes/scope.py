"""The Scope pane: what the agents of a system share, as it changes."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Group

from workbench.core.text import one_line
from workbench.tui.panes.pane import Pane, PaneSubject
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.strips import Excerpt, Target, clipped, spread
from workbench.view.agents import scope_entries
from workbench.view.steps import value_text

_MOST_LINES = 6


class ScopePane(Pane):
    TITLE = "Scope"

    def on_mount(self) -> None:
        self.display = False

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn = subject.turn
        if turn is None or not self.is_relevant(subject):
            return
        entries = scope_entries(turn.root)
        if not entries:
            yield hint("Nothing has been written yet.")
            return
        latest = max(entries, key=lambda entry: entry.time)
        lines = max(1, min(self.size.height // len(entries), _MOST_LINES))
        for entry in entries:
            is_new = entry is latest and entry.writes > 0 and turn.root.end is None
            name = clipped((one_line(entry.key, 60), "bold cyan"), (" ●" * is_new, "yellow"))
            writer = one_line(entry.step.name, 24) if entry.writes else "given"
            times = f" · write {entry.writes}" if entry.writes > 1 else ""
            value = Excerpt(value_text(entry.value, 2_000), lines, "")
            target = Target(entry.step.id, "scope", entry.key)
            yield Item(Group(spread(name, writer + times), value), target)

    def is_relevant(self, subject: PaneSubject) -> bool:
        return subject.has_agents
