"""The panes together: all in sight where there is room, and as tabs where there is not."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.style import Style

from workbench.tui.widgets.strips import FAINT

if TYPE_CHECKING:
    from workbench.tui.panes.pane import Pane, PaneSubject


class Panes(Vertical):
    """A column that `starts_blank` gets its panes with the first thing that it is to show."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "turn_to(-1)", "Previous pane", show=False),
        Binding("right", "turn_to(1)", "Next pane", show=False),
    ]

    def __init__(self, *, starts_blank: bool = False) -> None:
        super().__init__()
        self._all = [] if starts_blank else _new_panes()
        self._front: Pane | None = None
        self._tabbed = False

    @cached_property
    def _subject(self) -> PaneSubject:
        from workbench.tui.panes.pane import PaneSubject
        from workbench.tui.turns import Turns

        return PaneSubject(Turns())

    def compose(self) -> ComposeResult:
        yield from self._all

    def show(self, subject: PaneSubject) -> None:
        if not self._all:
            self._all = _new_panes()
            self.mount(*self._all)
            self.on_resize()
        moved = _number(subject) != _number(self._subject)
        self._subject, resized = subject, False
        for pane in self._all:
            if moved:
                pane.rewind()
            pane.show(pane.describe(subject))
            if pane.has_nothing(subject) != pane.has_class("-empty"):
                pane.toggle_class("-empty")
                resized = True
        if resized:
            self.on_resize()
        self._arrange_panes()

    def show_speed(self) -> None:
        """Refresh the one pane that changes with every piece of a stream."""
        from workbench.tui.panes.usage import UsagePane

        usage = self.query_one(UsagePane)
        usage.show(usage.describe(self._subject))

    def set_tabbed(self, tabbed: bool) -> None:
        self._tabbed = tabbed
        self.set_class(tabbed, "-tabbed")
        self._arrange_panes()

    def action_turn_to(self, direction: int) -> None:
        """Focus the next pane. From outside the panes, focus the one in front."""
        if not self._all:
            self.show(self._subject)
        panes = self._relevant()
        front = panes.index(self._front) if self._front in panes else 0
        step = direction if self.has_focus_within else 0
        self._bring_forward(panes[(front + step) % len(panes)])

    def on_resize(self) -> None:
        if self._all:  # excerpts fill the height
            self.call_after_refresh(lambda: self.show(self._subject))

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._front = next((pane for pane in self._all if pane is event.widget), self._front)

    def on_click(self, event: events.Click) -> None:
        if (tab := event.style.meta.get("tab")) is not None:
            self._bring_forward(self._all[tab])

    def _bring_forward(self, pane: Pane) -> None:
        self._front = pane
        pane.display = True
        self.screen.set_focus(pane)
        self._arrange_panes()

    def _relevant(self) -> list[Pane]:
        return [pane for pane in self._all if pane.is_relevant(self._subject)]

    def _arrange_panes(self) -> None:
        if not (panes := self._relevant()):
            return
        if self._front not in panes:
            self._front = panes[0]
        turn, turns = self._subject.turn, self._subject.turns
        earlier = f"turn {turn.number} of {len(turns)}" if turn and turn is not turns.last else ""
        for pane in self._all:
            shown = pane is self._front if self._tabbed else pane in panes
            if pane.display != shown:
                pane.display = shown
            tabs = panes if self._tabbed else [pane]
            title = Content(" · ").join(self._title(tab, tab is pane) for tab in tabs)
            if pane.border_title != title.markup:
                pane.border_title = title
            if (pane.border_subtitle or "") != earlier:
                pane.border_subtitle = earlier

    def _title(self, pane: Pane, in_front: bool) -> Content:
        badge = pane.badge(self._subject).strip()
        emphasis = "bold underline" if self._tabbed else "bold"
        name = Content.styled(pane.TITLE, emphasis if in_front else FAINT)
        title = name + Content.styled(f" {badge}", FAINT) if badge else name
        return (
            title.stylize(Style.from_meta({"tab": self._all.index(pane)}))
            if self._tabbed
            else title
        )


def _new_panes() -> list[Pane]:
    """To add a pane, subclass `Pane` and list it here."""
    from workbench.tui.panes.guardrails import GuardrailsPane
    from workbench.tui.panes.scope import ScopePane
    from workbench.tui.panes.sources import SourcesPane
    from workbench.tui.panes.tools import ToolsPane
    from workbench.tui.panes.usage import UsagePane

    return [ScopePane(), ToolsPane(), SourcesPane(), GuardrailsPane(), UsagePane()]


def _number(subject: PaneSubject) -> int:
    return subject.turn.number if subject.turn else 0
