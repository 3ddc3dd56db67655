"""The line in which a phrase to find is typed."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Label

from workbench.tui.widgets.lazy_list import LazyList
from workbench.tui.widgets.line_field import LineField


class FindBar(Horizontal):
    """Searches one list as the phrase is typed. It is hidden until it is opened."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "again(-1)"),
        Binding("down", "again(1)"),
        Binding("escape", "close"),
    ]

    def __init__(self, searched: LazyList) -> None:
        super().__init__()
        self.display = False
        self._searched = searched
        self._field, self._status = LineField(compact=True), Label()
        self._came_from: Widget | None = None
        # A list that follows its end is read from there, so its newest match comes first.
        self._direction = -1 if searched.FOLLOWS else 1

    def compose(self) -> ComposeResult:
        yield from (Label("Find"), self._field, self._status)

    def open(self) -> None:
        if not self.has_focus_within:
            self._came_from, self.display = self.screen.focused, True
            self._report(True)
            self.screen.set_focus(self._field)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._report(self._searched.search(event.value, self._direction, again=False))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.action_again(self._direction)

    def action_again(self, direction: int) -> None:
        self._report(self._searched.search(self._field.value, direction))

    def action_close(self) -> None:
        """The focus goes back where it was, so that a writer's next letters are not keys."""
        self._searched.search("", self._direction)
        self.screen.set_focus(self._came_from or self._searched)
        self.display = False

    def _report(self, found: bool) -> None:
        self._status.update("↑↓ other matches  esc close" if found else "no match  esc close")
        self.set_class(not found, "-wrong")
